"""Saved detections, and any detector's classes, in the terms of a data set."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gloam.data.classes import match_classes
from gloam.data.coco.names import COCO_GAPS
from gloam.data.dataset import NO_CLASS, Dataset, Id
from gloam.evaluation.matching import Coverage, Results
from gloam.evaluation.outside.coco_results import read_coco
from gloam.evaluation.outside.in_memory import Given, read_given
from gloam.evaluation.outside.listing import Listing
from gloam.evaluation.outside.numbering import (
    COCO_NUMBERINGS,
    OWN,
    TITLES,
    Numbering,
    Table,
    listed_names,
    own_tables,
    told_numbering,
)
from gloam.evaluation.outside.yolo_text import read_yolo
from gloam.support.console import log, some_of
from gloam.support.defaults import DETECTIONS_NAME
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, read_json, short_path

type Saved = PathLike | Given


def shared_classes(
    known: Sequence[str], dataset: Dataset, mapping: Mapping[str, str] | None = None
) -> dict[int, int]:
    """A detector's label -> the data set's: by name, or as the user's `mapping` of names says."""
    pairs = match_classes(known, dataset.classes)
    for ours, theirs in (mapping or {}).items():
        pairs[_label_of(ours, known, "the detector")] = _label_of(theirs, dataset.classes, dataset.source)
    if not pairs:
        raise GloamError(
            f"The detector's classes ({some_of(known)}) match none of {dataset.source} "
            f"({some_of(dataset.classes)}). Pair them with --map, or use another model."
        )
    renamed = [
        f"{known[a]} as {dataset.classes[b]}" for a, b in pairs.items() if known[a] != dataset.classes[b]
    ]
    if renamed:
        log.info("Scoring %s", some_of(renamed, 100))
    if unmatched := [name for label, name in enumerate(known) if label not in pairs]:
        log.info("Not in the labels, so not scored: %s", some_of(unmatched, 100))
    return pairs


def _label_of(name: str, classes: Sequence[str], owner: object) -> int:
    if not (found := match_classes([name], classes)):
        raise GloamError(
            f"--map names '{name}', which is no class of {owner}. Choose from {some_of(classes, 30)}."
        )
    return found[0]


def title_of(saved: Saved) -> str:
    return short_path(saved) if isinstance(saved, str | os.PathLike) else "The given detections"


def from_file(
    saved: Saved,
    split: Dataset,
    whole: Dataset,
    mapping: Mapping[str, str] | None = None,
    numbering: Numbering = None,
    note: Callable[[str], object] = lambda _: None,
) -> tuple[Results, list[int], list[Coverage]]:
    """Results for each image of `split`, the labels that the detector knows, and each image's coverage.

    `note` is given each sentence that a reader of the scores must know.
    """
    listing = _read(saved, split, whole)
    table, is_own = _labels(listing, split, whole, mapping or {}, numbering)
    for category, place in listing.first_uses.items():
        if category not in table:
            raise GloamError(
                f"{place} has the class number {category}, which stands for no class. Correct it, or state "
                "what the numbers mean with --numbering."
            )
    results: dict[int, list[dict[str, Any]]] = {id(sample): [] for sample in split.samples}
    for sample, category, record in listing.entries:
        # Each of several COCO files has ids of its own.
        label = sample.categories.get(category, table[category]) if is_own else table[category]
        if label != NO_CLASS:
            results[id(sample)].append(record | {"category_id": label + 1})

    unlisted = Coverage.ABSENT if listing.lists_images else Coverage.SILENT
    coverage = [Coverage.SEARCHED if key in listing.searched else unlisted for key in results]
    if listing.lists_images and (
        absent := [one.name for one in split.samples if id(one) not in listing.searched]
    ):
        log.warning(
            "%s lacks %d images, whose objects count as missed: %s",
            listing.source,
            len(absent),
            some_of(absent),
        )
    for sentence in listing.notes:
        log.warning("%s", sentence)
        note(sentence)
    known = range(len(whole.classes)) if is_own else set(table.values()) - {NO_CLASS}
    return list(results.values()), sorted(known), coverage


def _read(saved: Saved, split: Dataset, whole: Dataset) -> Listing:
    if not isinstance(saved, str | os.PathLike):
        return read_given(saved, split, whole)
    path = Path(saved, DETECTIONS_NAME) if Path(saved, DETECTIONS_NAME).is_file() else Path(saved)
    return read_yolo(path, split, whole) if path.is_dir() else read_coco(path, read_json(path), split, whole)


def _labels(
    listing: Listing, split: Dataset, whole: Dataset, mapping: Mapping[str, str], numbering: Numbering
) -> tuple[Table, bool]:
    """Each category's label, and whether the categories are the ids of the label files themselves."""

    def by_names(names: Mapping[Id, str]) -> Table:
        distinct = list(dict.fromkeys(names.values()))
        pairs = {distinct[ours]: theirs for ours, theirs in shared_classes(distinct, whole, mapping).items()}
        return {category: pairs.get(name, NO_CLASS) for category, name in names.items()}

    if listing.names is not None and numbering is None:
        return by_names(listing.names), False
    if listing.lists_images:
        raise GloamError(f"{listing.source} names its classes itself. Leave out --numbering.")
    if numbering is not None and not (isinstance(numbering, str) and numbering in TITLES):
        return by_names(listed_names(numbering)), False
    own = own_tables(listing, split, whole)
    key = numbering or told_numbering(listing, own, whole, mapping)
    if key in COCO_NUMBERINGS:
        listing.notes.append(f"The class numbers are read as {TITLES[key]} (--numbering {key}).")
        gaps: Table = dict.fromkeys(COCO_GAPS if key == "coco91" else (), NO_CLASS)
        return {**gaps, **by_names(COCO_NUMBERINGS[key])}, False
    if mapping:
        raise GloamError(
            f"{listing.source} has no class names for --map to act on. Give them with --numbering."
        )
    if numbering is None:
        log.info("Reading the class numbers as %s; --numbering changes that", TITLES[key])
    return own[key], key == OWN and not listing.is_text and whole.has_ids
