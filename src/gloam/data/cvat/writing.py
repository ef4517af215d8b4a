"""Writing annotations.xml as CVAT exports a project, with a subset for each split."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from gloam.data.cvat.labels import CORNERS
from gloam.data.dataset import UNSPLIT, Dataset
from gloam.data.markup import add_texts, write_xml
from gloam.data.shapes import Shape, losses, shapes_of

_MARKS = ("difficult", "crowd")


def write(dataset: Dataset, folder: Path) -> Iterator[tuple[int, str]]:
    root = Element("annotations")
    add_texts(root, version="1.1")
    subsets = list(dict.fromkeys(sample.split or UNSPLIT for sample in dataset.samples))
    _describe(SubElement(SubElement(root, "meta"), "project"), dataset, subsets)
    for number, sample in enumerate(dataset.samples):
        subset = sample.split or UNSPLIT
        image = SubElement(root, "image", id=str(number), name=sample.name, subset=subset)
        numbers = {"task_id": subsets.index(subset) + 1, "width": sample.width, "height": sample.height}
        image.attrib |= {key: str(value) for key, value in numbers.items()}
        image.extend(map(_element, shapes_of(sample, dataset.classes)))
    write_xml(folder / "annotations.xml", root)
    yield from losses(dataset)


def _describe(project: Element, dataset: Dataset, subsets: list[str]) -> None:
    tasks = SubElement(project, "tasks")
    for number, subset in enumerate(subsets, 1):
        add_texts(SubElement(tasks, "task"), id=number, name=subset, mode="annotation", subset=subset)
    add_texts(project, subsets="\n".join(subsets))
    instances = [instance for sample in dataset.samples for instance in sample.instances]
    marks = [mark for mark in _MARKS if any(getattr(instance, mark) for instance in instances)]
    labels = SubElement(project, "labels")
    for name in dataset.classes:
        add_texts(label := SubElement(labels, "label"), name=name, type="any")
        attributes = SubElement(label, "attributes")
        for mark in marks:
            checkbox = {
                "mutable": False,
                "input_type": "checkbox",
                "default_value": "false",
                "values": "false",
            }
            add_texts(SubElement(attributes, "attribute"), name=mark, **checkbox)


def _element(shape: Shape) -> Element:
    if shape.bitmap:
        pixels, left, top = shape.bitmap()
        changes = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
        runs = ", ".join(map(str, np.diff(changes, prepend=0, append=pixels.size)))
        place = {"left": left, "top": top, "width": pixels.shape[1], "height": pixels.shape[0]}
        element = Element("mask", {key: str(value) for key, value in place.items()}, rle=runs)
    elif shape.outline:
        points = batched(map(_decimal, shape.outline), 2, strict=True)
        element = Element("polygon", points=";".join(map(",".join, points)))
    else:
        element = Element("box", dict(zip(CORNERS, map(_decimal, shape.box or ()), strict=True)))
    element.attrib = {
        "label": shape.name,
        "source": "file",
        "occluded": "0",
        **element.attrib,
        "z_order": "0",
    }
    if shape.group:
        element.set("group_id", str(shape.group))
    for mark in _MARKS:
        if getattr(shape, mark):
            SubElement(element, "attribute", name=mark).text = "true"
    return element


def _decimal(value: float) -> str:
    return str(round(value, 6))
