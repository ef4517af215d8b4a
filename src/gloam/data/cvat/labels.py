"""Reading CVAT's XML, whose coordinates are positions from 0."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from gloam.data.dataset import Dataset, Sample, split_in, splits_by_folder
from gloam.data.entries import class_name, flag, number, reading, tidy
from gloam.data.geometry import bounds, ellipse, turned_box
from gloam.data.locating import Finder, image_folders, split_of
from gloam.data.markup import read_xml, text_of
from gloam.data.pairing import plain
from gloam.data.problems import Kind, Problems
from gloam.data.shapes import Annotation, Classes, Shape, name_unread
from gloam.data.sizes import label_frame
from gloam.data.source import Source, mentions
from gloam.detections import MaskPatch
from gloam.media.images import is_image
from gloam.support.console import progress
from gloam.support.errors import GloamError

CORNERS = ("xtl", "ytl", "xbr", "ybr")
_AREAS = ("box", "polygon", "ellipse", "mask", "cuboid")
_AREA_LABELS = ("", "any", "rectangle", "bbox", "polygon", "ellipse", "mask", "cuboid")


class _Entry(NamedTuple):
    file: Path
    subset: str
    annotation: Annotation


def read(source: Source, problems: Problems) -> Dataset | None:
    """None if `source` has no CVAT file."""
    listed: list[str] = []
    entries: list[_Entry] = []
    for file in source.ending_in(".xml"):
        if file.name != "annotations.xml" and not mentions(file, b"<annotations"):
            continue
        with problems.guard(Kind.UNREADABLE_LABELS, file):
            if (root := read_xml(file)).tag == "annotations":
                entries += _entries(file, root, problems)
                listed += _listed_classes(root)
    if not entries:
        return None
    classes = Classes(listed, [entry.annotation for entry in entries])
    samples = list(_samples(entries, classes, problems))
    if not any(sample.split for sample in samples):
        splits = splits_by_folder([Path(sample.name) for sample in samples])
        samples = [replace(sample, split=split) for sample, split in zip(samples, splits, strict=True)]
    name_unread(((entry.file, entry.annotation) for entry in entries), problems)
    return Dataset(source.path, classes.names, tuple(samples), "CVAT", has_ids=False)


def _listed_classes(root: Element) -> list[str]:
    """Without the labels of tags, lines, skeletons and a skeleton's points."""
    return [
        name
        for label in root.iterfind("meta//labels/label")
        if (name := tidy(text_of(label, "name")))
        and text_of(label, "type").lower() in _AREA_LABELS
        and not text_of(label, "parent")
    ]


def _entries(file: Path, root: Element, problems: Problems) -> list[_Entry]:
    if root.find("track") is not None:
        raise GloamError(
            f"{file} holds video tracks, which gloam does not read. Export the task as 'CVAT for images 1.1' "
            "with 'Save images' on: that gives each frame its boxes."
        )
    entries = []
    subset = text_of(root, "meta/*/subset")  # a task's or a job's; a project gives each image's
    for position, image in enumerate(root.iterfind("image"), 1):
        with problems.guard(Kind.UNREADABLE_LABELS, file):
            with reading(file, f"image number {position}"):
                name = image.attrib["name"].replace("\\", "/")
                width, height = (round(number(image.get(side) or 0, side)) for side in ("width", "height"))
            shapes, unread = [], []
            for place, element in enumerate(image, 1):
                with reading(file, f"shape number {place} of {name}"):
                    if element.tag == "tag" or flag(element.get("outside"), "'outside'"):
                        continue
                    if element.tag in _AREAS:
                        shapes.append(_shape(element, width * height))
                    else:
                        unread.append(element.tag)
            annotation = Annotation(name, (width, height), shapes, unread)
            entries.append(_Entry(file, image.get("subset", subset), annotation))
    return entries


def _samples(entries: list[_Entry], classes: Classes, problems: Problems) -> Iterator[Sample]:
    finder, owners = Finder(), dict[Path, Path]()
    homes = {file: (image_folders(file), split_of(file)) for file in {entry.file for entry in entries}}
    for position, (file, subset, annotation) in enumerate(progress(entries, "Reading labels"), 1):
        name, (folders, file_split) = annotation.image_name, homes[file]
        folders = [*(folder / subset for folder in folders if subset), *folders]
        # The frames of a video are listed without their suffix.
        frames = [] if is_image(Path(name)) else [folder / f"{name}.png" for folder in folders]
        image = finder.image(file, name, folders, problems, frames)
        if image in owners:
            problems.add(
                Kind.UNREADABLE_LABELS, file, f"{owners[image]} and {file} both label {image}. Keep one."
            )
            continue
        if image:
            owners[image] = file
        header = label_frame(file, annotation.size, image, problems)
        labels = classes.instances(file, annotation, header, problems), classes.categories
        name += image.suffix if image and plain(image.stem) == plain(Path(name).name) else ""
        split = split_in(subset) or file_split
        yield Sample(image or folders[0] / name, name, position, header.width, header.height, *labels, split)


def _shape(element: Element, image_area: int) -> Shape:
    def values(*names: str) -> list[float]:
        return [number(element.attrib[name], name) for name in names]

    marks = {one.get("name"): (one.text or "").strip().lower() for one in element.iterfind("attribute")}
    shape = Shape(
        class_name(element.attrib["label"], "its label"),
        None,
        group=round(number(element.get("group_id") or 0, "group_id")) or None,
        difficult=marks.get("difficult") in ("true", "1"),
        crowd=marks.get("crowd") in ("true", "1"),
    )
    degrees = number(element.get("rotation") or 0, "rotation")
    match element.tag:
        case "box":
            x1, y1, x2, y2 = values(*CORNERS)
            return shape._replace(box=turned_box((x1, y1, x2, y2), degrees))
        case "ellipse":
            x, y, across, down = values("cx", "cy", "rx", "ry")
            box, outline = ellipse((x - across, y - down, x + across, y + down), degrees)
            return shape._replace(box=box, outline=outline)
        case "polygon":
            points = [point.split(",") for point in element.attrib["points"].split(";") if point.strip()]
            if not points or any(len(point) != 2 for point in points):
                raise ValueError("its points must be written x,y;x,y")
            outline = [number(value, "a coordinate") for point in points for value in point]
            return shape._replace(box=bounds(outline), outline=outline if len(points) > 2 else None)
        case "cuboid":
            corners = (f"{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br"))
            return shape._replace(box=bounds(values(*(axis + corner for corner in corners for axis in "xy"))))
    left, top, width, height = map(round, values("left", "top", "width", "height"))
    if width * height > 4 * image_area:
        raise ValueError("its mask is far larger than the image's width and height")
    return shape._replace(bitmap=partial(_bitmap, element.attrib["rle"], left, top, width, height))


def _bitmap(text: str, left: int, top: int, width: int, height: int) -> MaskPatch:
    """The runs go along the rows of the mask's own box, and start with one that is not set."""
    runs = [int(run) for run in text.split(",")]
    if min(*runs, width, height) < 0 or sum(runs) != width * height:
        raise ValueError(f"its rle does not cover {width}x{height} pixels")
    return MaskPatch((np.arange(len(runs)) % 2 > 0).repeat(runs).reshape(height, width), left, top)
