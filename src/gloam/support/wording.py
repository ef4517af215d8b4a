"""Figures and names as people read them, in the terminal and on pages alike."""

import re
from collections.abc import Mapping
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def signed(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def threshold(score: float) -> str:
    """Just under `score`, so that the detections at `score` itself pass it."""
    return f"{Context(3, ROUND_FLOOR).next_minus(Decimal(str(score))):f}" if score else "0"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def split_title(name: str, note: str | None) -> str:
    return f"{name}, {note}" if note else name


def printable(name: str) -> str:
    """A name comes from a file, and must not steer the terminal."""
    return name if name.isprintable() else repr(name)


def file_safe(name: str) -> str:
    """A class's name, as part of a file's."""
    return re.sub(r"[^\w -]", "_", name)[:60].strip() or "_"


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Only in the keys of `before`, so that a later release may add settings."""
    now = _flat(after)
    return [
        f"{key} was {value}, now {now.get(key)}"
        for key, value in _flat(before).items()
        if now.get(key) != value
    ]


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
