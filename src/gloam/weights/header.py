"""The JSON that a model file and an export both carry. Only this file knows of earlier versions."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from gloam.model.config import ModelConfig
from gloam.support.files import check_version

FORMAT_VERSION = 2

type _Json = dict[str, Any]


class Header(NamedTuple):
    config: ModelConfig
    classes: tuple[str, ...]
    notes: Mapping[str, Any]  # how the model was made
    trunk_sha256: str | None = None  # of the published trunk, where the file leaves it out
    masks: bool | None = None  # whether an export gives them

    def text(self) -> str:
        entries = {key: value for key, value in self._asdict().items() if value is not None}
        return json.dumps({"format_version": FORMAT_VERSION, **entries, "config": asdict(self.config)})


def read_header(path: Path, text: str) -> Header:
    """In today's form. Raises KeyError, TypeError or ValueError if it is damaged."""
    stored = json.loads(text)
    check_version(path, version := stored["format_version"], FORMAT_VERSION)
    for earlier in range(version, FORMAT_VERSION):
        stored = _MIGRATIONS[earlier](stored)
    if not all(isinstance(name, str) for name in stored["classes"]):
        raise TypeError("a class name is not text")
    config, classes = ModelConfig(**stored["config"]), tuple(stored["classes"])
    return Header(config, classes, stored["notes"], stored.get("trunk_sha256"), stored.get("masks"))


def _from_first(stored: _Json) -> _Json:
    """Its models had global attention and one objectness score, whatever the defaults now are."""
    config = {"windowed": False, "class_groups": ()} | stored["config"]
    # Only the default model, which was trained on ExDark, left out its trunk.
    terms = {"terms": ["For non-commercial research only, as ExDark is"]} if "trunk_sha256" in stored else {}
    return stored | {"config": config, "notes": stored["notes"] | terms}


_MIGRATIONS: dict[int, Callable[[_Json], _Json]] = {1: _from_first}  # each to the next version
