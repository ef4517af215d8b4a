"""The values inside a COCO file, as tools really write them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gloam.data.dataset import Id
from gloam.support import rle
from gloam.support.errors import GloamError

_POLYGON_REACH = 10  # in image sides; drawing a polygon takes memory in proportion to its outline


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


def identifier(value: Any) -> Id:
    """1, 1.0 and "1" are the same id."""
    if type(value) is int:
        return value
    if not isinstance(value, int | float | str):
        raise TypeError(f"{value!r} is not an id")
    with suppress(ValueError):
        if float(value).is_integer() and "_" not in str(value):
            return int(value) if str(value).isdecimal() else int(float(value))
    return str(value)


def number(value: Any) -> float:
    if not math.isfinite(result := float(value)):
        raise ValueError(f"{value!r} is not a finite number")
    return result


def bbox(value: Any) -> list[float]:
    if not isinstance(value, list) or len(value) != 4:
        raise ValueError(f"bbox must be [left, top, width, height], not {value!r}")
    return list(map(number, value))


def segmentation(value: Any, width: int, height: int) -> rle.Segmentation | None:
    """None for every way of writing "no mask"."""
    if not value:
        return None
    if isinstance(value, dict):
        if not value.get("counts"):
            return None
        if list(value["size"]) != [height, width] or rle.length(value["counts"]) != width * height:
            raise ValueError(f"its mask does not cover the image's {width}x{height} pixels")
        return value
    outlines = value if isinstance(value[0], list) else [value]
    polygons = [[float(part) for part in outline] for outline in outlines if len(outline) >= 6]
    reach = _POLYGON_REACH * max(width, height)
    for polygon in polygons:
        if len(polygon) % 2 or not math.isfinite(sum(polygon)) or max(max(polygon), -min(polygon)) > reach:
            raise ValueError("a polygon must be x, y pairs in or near the image")
    return polygons or None


def category_names(path: Path, content: dict[str, Any]) -> dict[Id, str]:
    names: dict[Id, str] = {}
    with reading(path, "an entry of 'categories'"):
        for category in content["categories"]:
            key, name = identifier(category["id"]), str(category["name"]).strip()
            if category["name"] is None or not name:
                raise ValueError(f"id {key} has no name")
            if names.setdefault(key, name) != name:
                raise ValueError(f"id {key} stands for both '{names[key]}' and '{name}'")
    return names


def is_data_set(content: Any) -> bool:
    return isinstance(content, dict) and all(
        isinstance(content.get(key), list) for key in ("images", "annotations", "categories")
    )
