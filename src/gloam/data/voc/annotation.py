"""One VOC XML file. Its coordinates count pixels from 1, and include both ends."""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from gloam.data.dataset import Sample
from gloam.media.orientation import Box
from gloam.support.errors import GloamError

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_EDGES = ("xmin", "ymin", "xmax", "ymax")


class Object(NamedTuple):
    name: str
    box: Box
    difficult: bool


class Annotation(NamedTuple):
    image_name: str
    size: tuple[int, int]  # zeros where not stated
    objects: list[Object]


def read_annotation(file: Path) -> Annotation | None:
    """None for XML of another kind."""
    try:
        root = ElementTree.fromstring(file.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:  # the last two: its stated encoding
        raise GloamError(
            f"{file} is not valid XML ({error}). Repair it, or save it again as UTF-8."
        ) from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        return None
    objects, place = [], "its <size>"
    try:
        width, height = (round(_number(root, f"size/{side}", "0")) for side in ("width", "height"))
        for number, element in enumerate(root.findall("object"), 1):
            place = f"object number {number}"
            objects.append(_object(element))
    except ValueError as error:
        raise GloamError(f"{file}, {place}: {error}. Correct it.") from error
    return Annotation(_text(root, "filename").replace("\\", "/"), (width, height), objects)


def _object(element: Element) -> Object:
    if not (name := _text(element, "name")):
        raise ValueError("<name> is missing or empty")
    if (flag := _text(element, "difficult").lower()) not in _FLAGS:
        raise ValueError(f"<difficult> is '{flag}', not 0 or 1")
    x1, y1, x2, y2 = (_number(element, f"bndbox/{edge}") for edge in _EDGES)
    return Object(name, (x1 - 1, y1 - 1, x2, y2), _FLAGS[flag])


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _number(element: Element, path: str, default: str = "") -> float:
    text = _text(element, path) or default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"<{path.rpartition('/')[2]}> is '{text}', not a number such as 12 or 12.5")
    return value


def write_annotation(file: Path, sample: Sample, classes: tuple[str, ...]) -> None:
    def add(parent: Element, **texts: object) -> None:
        for tag, text in texts.items():
            SubElement(parent, tag).text = str(text)

    root = Element("annotation")
    add(root, filename=sample.path.name)
    add(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    for instance in sample.instances:
        element = SubElement(root, "object")
        add(element, name=classes[instance.label], difficult=int(instance.ignored))
        x1, y1, x2, y2 = (math.floor(edge + 0.5) for edge in instance.box)
        add(SubElement(element, "bndbox"), **dict(zip(_EDGES, (x1 + 1, y1 + 1, x2, y2), strict=True)))
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, encoding="utf-8")
