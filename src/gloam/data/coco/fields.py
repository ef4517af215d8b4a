"""The values inside a COCO file, as tools really write them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from gloam.data.dataset import Id
from gloam.data.entries import number, reading, tidy
from gloam.data.geometry import check_outline
from gloam.support import rle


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
    for polygon in polygons:
        check_outline(polygon, width, height)
    return polygons or None


def category_names(path: Path, content: dict[str, Any]) -> dict[Id, str]:
    names: dict[Id, str] = {}
    with reading(path, "an entry of 'categories'"):
        for category in content["categories"]:
            key, name = identifier(category["id"]), tidy(str(category["name"]))
            if category["name"] is None or not name:
                raise ValueError(f"id {key} has no name")
            if names.setdefault(key, name) != name:
                raise ValueError(f"id {key} stands for both '{names[key]}' and '{name}'")
    return names


def is_data_set(content: Any) -> bool:
    return isinstance(content, dict) and all(
        isinstance(content.get(key), list) for key in ("images", "annotations", "categories")
    )
