"""One VOC XML file. The devkit's coordinates count pixels from 1 and include both ends; CVAT's do neither."""

import math
import re
from enum import Enum, auto
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from gloam.data.dataset import Sample
from gloam.data.entries import class_name, flag, number, rotation
from gloam.data.geometry import turned_box
from gloam.data.markup import add_texts, read_xml, text_of, write_xml
from gloam.data.shapes import Annotation, Shape
from gloam.support.errors import GloamError

_EDGES = ("xmin", "ymin", "xmax", "ymax")


class Hand(Enum):
    """What a file shows of how it counts."""

    CVAT = auto()  # it bears the marks of that tool, or of another that turns boxes
    FRACTIONS = auto()  # which are positions, and no pixels' numbers
    DECIMALS = auto()  # 6.0, which may be either
    WHOLE = auto()


def read_annotation(file: Path) -> tuple[Annotation, Hand] | None:
    """With its coordinates as written. None for XML of another kind."""
    if (root := read_xml(file)).tag != "annotation":
        return None
    shapes, place = [], "its <size>"
    try:
        width, height = (round(_number(root, f"size/{side}", "0")) for side in ("width", "height"))
        for position, element in enumerate(root.findall("object"), 1):
            place = f"object number {position}"
            shapes.append(_shape(element))
    except ValueError as error:
        raise GloamError(f"{file}, {place}: {error}. Correct it.") from error
    return Annotation(text_of(root, "filename").replace("\\", "/"), (width, height), shapes), _hand(root)


def counted_from_one(annotation: Annotation) -> Annotation:
    """Tools write a 0 where a box was dragged to the picture's edge."""
    shapes = [
        shape._replace(box=(box[0] - (box[0] != 0), box[1] - (box[1] != 0), box[2], box[3]))
        for shape in annotation.shapes
        if (box := shape.box)
    ]
    return annotation._replace(shapes=shapes)


def _hand(root: Element) -> Hand:
    if {text_of(root, f"source/{tag}") for tag in ("database", "annotation", "image")} == {"Unknown"} or any(
        root.find(path) is not None for path in ("object/attributes/attribute", "object/robndbox")
    ):
        return Hand.CVAT
    texts = [text_of(box, edge) for box in root.iterfind("object/bndbox") for edge in _EDGES]
    # 6.0 may be a pixel's number, but 0.0 is not.
    if any(re.fullmatch(r".*\.\d*[1-9].*|0\.0+", text) for text in texts):
        return Hand.FRACTIONS
    return Hand.DECIMALS if any("." in text for text in texts) else Hand.WHOLE


def _shape(element: Element) -> Shape:
    name = class_name(text_of(element, "name"), "<name>")
    difficult = flag(text_of(element, "difficult"), "<difficult>")
    if element.find("robndbox") is not None:  # roLabelImg's
        x, y, w, h, angle = (_number(element, f"robndbox/{tag}") for tag in ("cx", "cy", "w", "h", "angle"))
        box, degrees = (x - w / 2, y - h / 2, x + w / 2, y + h / 2), math.degrees(angle % math.tau)
    else:
        x1, y1, x2, y2 = (_number(element, f"bndbox/{edge}") for edge in _EDGES)
        turn = element.find("attributes/attribute[name='rotation']")
        box, degrees = (x1, y1, x2, y2), 0 if turn is None else rotation(text_of(turn, "value"))
    return Shape(name, turned_box(box, degrees), difficult=difficult)


def _number(element: Element, path: str, default: str = "") -> float:
    return number(text_of(element, path) or default, f"<{path.rpartition('/')[2]}>")


def write_annotation(file: Path, sample: Sample, classes: tuple[str, ...]) -> None:
    root = Element("annotation")
    add_texts(root, filename=sample.path.name)
    add_texts(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    for instance in sample.instances:
        element = SubElement(root, "object")
        add_texts(element, name=classes[instance.label], difficult=int(instance.ignored))
        x1, y1, x2, y2 = (math.floor(edge + 0.5) for edge in instance.box)
        add_texts(SubElement(element, "bndbox"), **dict(zip(_EDGES, (x1 + 1, y1 + 1, x2, y2), strict=True)))
    write_xml(file, root)
