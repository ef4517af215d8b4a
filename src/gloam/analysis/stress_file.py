"""stress.json, from which a stress test resumes or widens."""

from pathlib import Path
from typing import Any

import pydantic

from gloam.report.stress import CLEAN, Stress
from gloam.support.errors import GloamError
from gloam.support.files import check_version, read_json
from gloam.weather.challenges import CHALLENGES, LEVELS

FORMAT_VERSION = 1
CELLS = [(CLEAN, 0), *((kind, level) for kind in CHALLENGES for level in LEVELS)]
_FREE_TO_CHANGE = ("format_version", "model_name", "data_name", "scores")


def read_stress(file: Path) -> Stress:
    content = read_json(file)
    if isinstance(content, dict) and "format_version" in content:
        check_version(file, content["format_version"], FORMAT_VERSION)
    foreign = GloamError(f"{file} is not from 'gloam stress'. Choose another --out.")
    try:
        stored = pydantic.TypeAdapter(Stress).validate_python(content)
    except pydantic.ValidationError as error:
        raise foreign from error
    if len(finished(stored)) != sum(map(len, stored["scores"].values())) or not all(
        stored["scores"].values()
    ):
        raise foreign
    return stored


def finished(result: Stress) -> list[tuple[str, int]]:
    return [(kind, level) for kind, level in CELLS if str(level) in result["scores"].get(kind, {})]


def continued(folder: Path, stored: Stress, fresh: Stress) -> Stress:
    before: dict[str, Any] = {**stored}
    changed = [
        f"{key} ({before[key]}, now {value})" if key in ("precision", "images", "seed") else key
        for key, value in fresh.items()
        if key not in _FREE_TO_CHANGE and before.get(key, value) != value
    ]
    if changed:
        raise GloamError(
            f"{folder} holds a stress test that differs in its {', '.join(changed)}. Choose another --out."
        )
    return fresh | {"scores": stored["scores"]}


def in_order(result: Stress) -> Stress:
    """So that a widened test's file is the one that a single run would have written."""
    scores: dict[str, Any] = {}
    for kind, level in finished(result):
        scores.setdefault(kind, {})[str(level)] = result["scores"][kind][str(level)]
    return result | {"scores": scores}
