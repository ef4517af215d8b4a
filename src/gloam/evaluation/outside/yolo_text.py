"""Saved detections as a folder of YOLO text files: one for each image in which something was found."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gloam.data.dataset import Dataset, Sample
from gloam.data.yolo.layout import CLASS_LIST
from gloam.data.yolo.rows import LARGEST_FRACTION, fields_of
from gloam.evaluation.outside.images import Mention, match_images
from gloam.evaluation.outside.listing import Entry, Listing
from gloam.evaluation.outside.numbering import listed_names
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError
from gloam.support.files import read_lines
from gloam.support.listing import visible_files

_UNSCORED = (
    "The detections have no scores, so they cannot be ranked and AP reads low. Ultralytics writes them with "
    "save_conf=True conf=0.001."
)


def read_yolo(folder: Path, split: Dataset, whole: Dataset) -> Listing:
    texts = [file for file in visible_files(folder) if file.suffix.lower() == ".txt"]
    lists = [file for file in texts if file.name.lower() == CLASS_LIST]
    if not (files := [file for file in texts if file not in lists]):
        raise GloamError(
            f"{folder} holds no YOLO text files. Give the folder with a .txt file for each image."
        )
    names = listed_names(lists[0]) if lists else None
    if any(listed_names(other) != names for other in lists[1:]):
        raise GloamError(f"{some_of(lists)} name different classes. Give the folder of one detector.")
    mentions = (Mention(place, [file.absolute()]) for place, file in enumerate(files))
    owners = match_images(folder, mentions, split, whole, by_stem=True)
    stems = {sample.path.stem for sample in whole.samples}
    if strays := [file for file in files if file.stem not in stems]:
        log.warning("Not scored, since no labelled image has their names: %s", some_of(strays))

    listing = Listing(folder, names=names, searched=set(map(id, owners.values())), is_text=True)
    first_of_kind: dict[bool, str] = {}  # with a score and without
    for place, sample in owners.items():
        file = files[int(place)]
        for number, line in enumerate(map(str.strip, read_lines(file)), 1):
            if not (fields := fields_of(line)) or line.startswith("#"):
                continue
            where = f"{file}, line {number}"
            try:
                category, record = _row(fields, sample)
            except ValueError as error:
                raise GloamError(f"{where}: {error}; found {line[:80]!r}. Correct the line.") from error
            listing.entries.append(Entry(sample, category, record))
            listing.first_uses.setdefault(category, where)
            first_of_kind.setdefault(len(fields) > 5, where)
    if len(first_of_kind) > 1:
        raise GloamError(
            f"{first_of_kind[True]} has a score, and {first_of_kind[False]} has none. Give the folder of one "
            "detector, without the true labels."
        )
    listing.notes += [_UNSCORED] * (False in first_of_kind)
    return listing


def _row(fields: Sequence[str], sample: Sample) -> tuple[int, dict[str, Any]]:
    """A class, a box, and perhaps a score and then a track's id."""
    try:
        values = list(map(float, fields))
    except ValueError:
        values = []
    whole_numbers = values[:1] + values[6:]
    if not (
        5 <= len(values) <= 7 and math.isfinite(sum(values)) and all(map(float.is_integer, whole_numbers))
    ):
        raise ValueError("expected a class number, then centre x, centre y, width, height and score")
    category, x, y, across, down, score, *_ = *values, 1.0
    if max(map(abs, values[1:5])) > LARGEST_FRACTION:
        raise ValueError("coordinates must be fractions of the image's width and height, not pixels")
    if not 0 <= score <= 1:
        raise ValueError("the sixth number must be a score from 0 to 1")
    box = np.array([x - across / 2, y - down / 2, across, down]) * ([sample.width, sample.height] * 2)
    return int(category), {"score": score, "bbox": box.round(4).tolist()}
