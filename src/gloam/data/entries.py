"""What every reader does with one entry of a label file: read its values, or say what is wrong."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gloam.support.errors import GloamError

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def bytes_of(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise GloamError(f"Cannot read {file}: {error.strerror}. Check the path.") from error


@contextmanager
def reading(path: Path, entry: str | Callable[[], str]) -> Iterator[None]:
    """Turns a malformed entry into an error that names it. A long loop names it by a function."""
    try:
        yield
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
        fault = (
            f"has no {error}. Add it" if isinstance(error, KeyError) else f"is malformed: {error}. Correct it"
        )
        raise GloamError(
            f"{path}: {entry() if callable(entry) else entry} {fault}, or export the file again."
        ) from error


def bad_line(file: Path, number: int, line: str, fault: str) -> GloamError:
    return GloamError(f"{file}, line {number}: {fault}; found '{line.strip()[:80]}'. Correct the line.")


def number(value: Any, name: str = "a value") -> float:
    try:
        result = float(value)
    except ValueError, TypeError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{name} is {value!r:.80}, not a finite number such as 12 or 12.5")
    return result


def flag(value: Any, name: str) -> bool:
    if (text := str(value or "").strip().lower()) not in _FLAGS:
        raise ValueError(f"{name} is {value!r:.80}, not 0 or 1")
    return _FLAGS[text]


def tidy(name: str) -> str:
    """Two spellings that look the same must not become two classes."""
    return re.sub("[\u00a0\u202f]", " ", unicodedata.normalize("NFC", name)).strip()


def class_name(value: Any, name: str) -> str:
    if not isinstance(value, str | int) or not (text := tidy(str(value))):
        raise ValueError(f"{name} is missing or empty")
    return text


def rotation(value: Any) -> float:
    """The degrees in CVAT's attribute of that name. It writes a turned box as it was before the turn."""
    try:
        return number(value)
    except ValueError:  # absent, or a user's own attribute
        return 0
