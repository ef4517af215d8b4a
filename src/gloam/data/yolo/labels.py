"""Reading YOLO labels: a row for each object, in fractions of the upright image."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gloam.data.dataset import (
    Dataset,
    Id,
    Instance,
    Sample,
    image_folder,
    most_guarded,
    split_name,
    splits_by_folder,
)
from gloam.data.pairing import Partners
from gloam.data.problems import Kind, Problems
from gloam.data.sizes import stored_frame
from gloam.data.source import Source
from gloam.data.yolo.layout import CLASS_LIST, YAML_SUFFIXES, Layout, find_layout
from gloam.data.yolo.rows import Row, habits_of, instances_of, read_rows
from gloam.media.images import is_image
from gloam.support.console import progress, some_of
from gloam.support.errors import GloamError
from gloam.support.listing import visible_files


def read(source: Source, problems: Problems) -> Dataset | None:
    """None if nothing in `source` gives YOLO classes."""
    try:
        layout = find_layout(source, problems)
        return layout and _read_layout(source.path, layout, problems)
    except GloamError as error:
        if source.path.is_file() or any(map(source.partners.anywhere, source.ending_in(".txt"))):
            raise
        # With no label file here, the YAML file may be a leftover beside another format's labels.
        problems.suspect(source.path, error)
        return None


def _read_layout(source: Path, layout: Layout, problems: Problems) -> Dataset | None:
    classes = tuple(dict.fromkeys(layout.names.values()))
    categories: dict[Id, int] = {key: classes.index(name) for key, name in layout.names.items()}
    texts, others = _files_around(layout)
    partners = Partners(texts)
    images = sorted({*layout.splits, *_unlisted(layout, others, partners, problems)})
    if not any(map(partners.beside, images)):
        if layout.file.name.lower() == CLASS_LIST:  # other formats keep such a list too
            return None
        raise GloamError(
            f"{layout.file} leads to no image with a label file. The labels of images/train/a.jpg belong in "
            "labels/train/a.txt, or beside it."
        )

    rows: dict[Path, list[Row]] = {}
    for image in images:
        found = partners.beside(image)
        with problems.guard(Kind.UNREADABLE_LABELS, found[0] if found else image):
            if len(found) > 1:
                raise GloamError(f"{image} has several label files ({some_of(found)}). Keep one.")
            rows |= {file: read_rows(file, layout) for file in found}
    habits = habits_of(rows.values())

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
        elif found[0] in rows:
            with problems.guard(Kind.UNREADABLE_LABELS, found[0]):
                instances = instances_of(found[0], rows[found[0]], habits, categories, width, height)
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
        if file not in used and file.parent in label_folders and (count := _count_rows(file)) is not None:
            problems.orphan(file, count)
    return Dataset(source, classes, tuple(samples), "YOLO")


def _unlisted(layout: Layout, images: Sequence[Path], partners: Partners, problems: Problems) -> list[Path]:
    """Those of `images` that belong to the data even where no split lists them."""
    if not (layout.splits or layout.lists_images):
        return _without_strays(layout.root, images, partners, problems)
    if layout.file.suffix.lower() not in YAML_SUFFIXES:
        return [image for image in images if partners.beside(image)]
    # A YAML file may lie among other data sets, so only the images that `gloam convert` set apart.
    return [image for image in images if image.parent == layout.root / image_folder(None)]


def _without_strays(root: Path, images: Sequence[Path], partners: Partners, problems: Problems) -> list[Path]:
    """Plots and previews are no background: they lie apart from every labelled image."""
    labelled = {image.parent for image in images if partners.beside(image)}
    kept = []
    for image in images:
        folders = image.relative_to(root).parts[:-1]
        if image.parent in labelled or any(name.lower() == "images" or split_name(name) for name in folders):
            kept.append(image)
        else:
            problems.unlabelled(image)
    return kept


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
