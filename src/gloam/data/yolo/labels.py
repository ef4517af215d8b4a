"""Reading YOLO labels: a row for each object, in fractions of the upright image."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gloam.data.dataset import (
    Dataset,
    Id,
    Instance,
    Sample,
    image_folder,
    most_guarded,
    splits_by_folder,
)
from gloam.data.pairing import Partners
from gloam.data.problems import Kind, Problems
from gloam.data.sizes import stored_frame
from gloam.data.yolo.layout import CLASS_LIST, YAML_SUFFIXES, Layout, find_layout
from gloam.media.images import is_image
from gloam.support.console import progress, some_of
from gloam.support.errors import GloamError
from gloam.support.files import read_lines
from gloam.support.listing import visible_files

_LARGEST_FRACTION = 2  # a box may overhang its image, but beyond this the numbers are pixels


def read(source: Path, files: Sequence[Path], problems: Problems) -> Dataset | None:
    """None if nothing among `files` names YOLO classes."""
    if (layout := find_layout(source, files, problems)) is None:
        return None
    classes = tuple(dict.fromkeys(layout.names.values()))
    categories: dict[Id, int] = {key: classes.index(name) for key, name in layout.names.items()}
    texts, others = _files_around(layout)
    partners = Partners(texts)
    images = sorted({*layout.splits, *_unlisted(layout, others, partners)})
    if not any(map(partners.beside, images)):
        if layout.file.name.lower() == CLASS_LIST:  # other formats keep such a list too
            return None
        raise GloamError(
            f"{layout.file} leads to no image with a label file. The labels of images/train/a.jpg belong in "
            "labels/train/a.txt, or beside it."
        )

    samples: list[Sample] = []
    used: set[Path] = set()
    listed = {split for splits in layout.splits.values() for split in splits}
    names = [image.relative_to(layout.root) for image in images]
    for image, name, split in zip(
        progress(images, "Reading labels"), names, splits_by_folder(names), strict=True
    ):
        width, height, _ = stored_frame(image, problems)
        used.update(found := partners.beside(image))
        instances: tuple[Instance, ...] = ()
        if not found:
            message = (
                f"{image} has no label file, so it counts as background. Add an empty one to confirm that."
            )
            problems.add(Kind.NO_LABEL_FILE, image, message)
        with problems.guard(Kind.UNREADABLE_LABELS, found[0] if found else image):
            if len(found) > 1:
                raise GloamError(f"{image} has several label files ({some_of(found)}). Keep one.")
            instances = _read_rows(found[0], layout, categories, width, height) if found else ()
        if image in layout.splits:
            split = most_guarded(layout.splits[image], image, problems)
        elif split in listed:
            split = None  # that split's list leaves it out
        samples.append(
            Sample(image, name.as_posix(), len(samples) + 1, width, height, instances, categories, split)
        )

    label_folders = {file.parent for file in used}
    if left_out := [image for image in sorted({*others} - {*images}) if partners.beside(image)]:
        message = (
            f"{layout.file} leaves {len(left_out)} labelled images out of its splits: {some_of(left_out)}. "
            "To use them, list them there."
        )
        problems.add(Kind.UNREAD_LABELS, layout.file, message)
        used.update(file for image in left_out for file in partners.beside(image))
    for file in texts:
        if file not in used and file.parent in label_folders and (rows := _count_rows(file)) is not None:
            problems.orphan(file, rows)
    return Dataset(source, classes, tuple(samples), "YOLO")


def _unlisted(layout: Layout, images: Sequence[Path], partners: Partners) -> list[Path]:
    """Those of `images` that belong to the data even where no split lists them."""
    if not layout.splits:
        return list(images)
    if layout.file.suffix.lower() not in YAML_SUFFIXES:
        return [image for image in images if partners.beside(image)]
    # A YAML file may lie among other data sets, so only the images that `gloam convert` set apart.
    return [image for image in images if image.parent == layout.root / image_folder(None)]


def _files_around(layout: Layout) -> tuple[list[Path], list[Path]]:
    """The text files and images below the data's own folder, and the labels of any images outside it."""
    own = Path(os.path.abspath(layout.file.parent)) if layout.splits else layout.root
    own = layout.root if layout.root.is_relative_to(own) else own
    files = visible_files(own)
    texts = set(files)
    for folder in {image.parent for image in layout.splits if not image.is_relative_to(own)}:
        twin = Path(re.sub(r"(.*/)images(/|$)", r"\1labels\2", folder.as_posix()))
        texts.update(folder.glob("[!.]*"), twin.glob("[!.]*"))
    return sorted(file for file in texts if file.suffix.lower() == ".txt"), list(filter(is_image, files))


def _count_rows(file: Path) -> int | None:
    """None for a list of classes or images, or a read-me."""
    rows = file.read_bytes().strip().splitlines()
    return (
        sum(map(bool, map(bytes.strip, rows)))
        if not rows or re.match(rb"\W*\d+[\s,;]+[\d.]", rows[0])
        else None
    )


def _read_rows(
    file: Path, layout: Layout, categories: Mapping[Id, int], width: int, height: int
) -> tuple[Instance, ...]:
    instances = []
    for number, line in enumerate(map(str.strip, read_lines(file)), 1):
        if not (fields := _fields(line)) or line.startswith("#"):
            continue
        try:
            instances.append(_instance(fields, layout, categories, width, height))
        except ValueError as error:
            raise GloamError(
                f"{file}, line {number}: {error}; found '{line[:80]}'. Correct the line."
            ) from error
    return tuple(instances)


def _fields(line: str) -> list[str]:
    """A comma is a decimal point wherever something else separates the numbers."""
    fields = [field.strip(",") for field in re.findall(r'[^\s;"]+', line)]
    if len(fields) < 5:
        fields = re.findall(r'[^\s;",]+', line)
    return [field.replace(",", ".") for field in fields if field]


def _instance(
    fields: list[str], layout: Layout, categories: Mapping[Id, int], width: int, height: int
) -> Instance:
    # A sixth number is a score or a track's id.
    is_box = len(fields) in (5, 6) or layout.keypoints
    try:
        key, *values = map(float, fields[:5] if is_box else fields)
    except ValueError:
        key, values = 0, []
    if len(values) < 4 or len(values) % 2 or not math.isfinite(sum(values, key)):
        raise ValueError(
            "expected a class number, then centre x, centre y, width and height, or a polygon's x y pairs"
        )
    if not key.is_integer() or int(key) not in categories:
        raise ValueError(f"class {key:g} is not among the names in {layout.file}, which count from 0")
    if max(map(abs, values)) > _LARGEST_FRACTION:
        raise ValueError("coordinates must be fractions of the image's width and height, not pixels")
    scaled = [round(value * (height if index % 2 else width), 4) for index, value in enumerate(values)]
    if is_box:
        x, y, across, down = scaled
        return Instance((x - across / 2, y - down / 2, x + across / 2, y + down / 2), categories[int(key)])
    xs, ys = scaled[::2], scaled[1::2]
    return Instance((min(xs), min(ys), max(xs), max(ys)), categories[int(key)], mask=[scaled])
