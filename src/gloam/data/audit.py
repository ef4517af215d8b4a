"""Counting a data set, and listing everything that is wrong with it."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

from gloam.data.dataset import UNSPLIT, Dataset
from gloam.data.formats import read_dataset
from gloam.data.leaks import copies, fixed_views
from gloam.data.likeness import Likeness, closest
from gloam.data.problems import Kind, Problem, Problems
from gloam.support.console import some_of
from gloam.support.files import PathLike

_SIZES = {"small": 32**2, "medium": 96**2, "large": float("inf")}  # COCO's, by area
_SLACK = 1  # pixel: tools disagree on whether coordinates start at 0 or at 1


class Counts(TypedDict):
    images: int
    boxes: int


class Audit(Counts):
    """`boxes` counts every box read, even of labels with no image. The tables count the rest."""

    format: str
    ignored_boxes: int  # crowds and difficult objects
    by_split: dict[str, Counts]
    by_class: dict[str, int]
    by_size: dict[str, int]
    empty_images: int
    problems: list[dict[str, str]]  # kind, file and message


def check(data: PathLike) -> Audit:
    """Reads every label and every image file of `data`, without stopping at a fault."""
    problems = Problems(set(Kind))
    dataset = read_dataset(data, problems)
    found = [*_box_problems(dataset), *_leaks(dataset, problems)]
    found = sorted([*problems.found, *found], key=lambda problem: list(Kind).index(problem.kind))

    images: Counter[str] = Counter()
    boxes: Counter[str] = Counter()
    by_class, by_size = dict.fromkeys(dataset.classes, 0), dict.fromkeys(_SIZES, 0)
    for sample in dataset.samples:
        images[sample.split or UNSPLIT] += 1
        boxes[sample.split or UNSPLIT] += len(sample.instances)
        for instance in sample.instances:
            by_class[dataset.classes[instance.label]] += 1
            area = instance.scored_area
            by_size[next((size for size, limit in _SIZES.items() if area < limit), "large")] += 1
    return {
        "images": images.total(),
        "boxes": boxes.total() + problems.unplaced_boxes,
        "format": dataset.format,
        "ignored_boxes": sum(one.ignored for sample in dataset.samples for one in sample.instances),
        "by_split": {
            split: {"images": images[split], "boxes": boxes[split]}
            for split in ("train", "val", "test", UNSPLIT)
            if split in images
        },
        "by_class": by_class,
        "by_size": by_size,
        "empty_images": sum(not sample.instances for sample in dataset.samples),
        "problems": [
            {"kind": str(kind), "file": str(file), "message": message} for kind, file, message in found
        ],
    }


def _box_problems(dataset: Dataset) -> Iterator[Problem]:
    seen = set()  # the variants of a video share their labels
    for sample in dataset.samples:
        for number, instance in enumerate(sample.instances if sample.width else (), 1):
            if id(instance) in seen:
                continue
            seen.add(id(instance))
            if not sample.visible_box(instance):
                kind, fault = Kind.IMPOSSIBLE_BOX, "is empty, inverted or outside"
            elif sample.overhang(instance) > _SLACK:
                kind, fault = Kind.OVERHANGING_BOX, "is clipped for training, since it leaves"
            else:
                continue
            place = f"{sample.path}, frame {sample.frame}" if sample.video else sample.path
            box = f"{dataset.classes[instance.label]} at {', '.join(f'{edge:g}' for edge in instance.box)}"
            size = f"{sample.width}x{sample.height}"
            yield Problem(
                kind, sample.path, f"{place}: box {number} ({box}) {fault} the {size} image. Correct it."
            )


def _leaks(dataset: Dataset, problems: Problems) -> Iterator[Problem]:
    """Pictures that two splits share."""
    reported = {p.file for p in problems.found if p.kind in (Kind.UNREADABLE_IMAGE, Kind.MISSING_IMAGE)}
    stills = dataset.having(
        one
        for one in dataset.samples
        if not one.video and one.path not in reported and os.path.exists(one.path)
    )
    likeness = Likeness(stills.samples, problems)
    splits = list(itertools.combinations(map(stills.split, (None, "train", "val", "test")), 2))
    matches = [likeness.matches(later.samples, earlier.samples, both_ways=True) for earlier, later in splits]
    one_view = fixed_views(itertools.chain(*matches), len(stills.samples))
    for (earlier, later), alike in zip(splits, matches, strict=True):
        pairs = {
            pair[0].path: (Kind.NEAR_IDENTICAL, *pair)
            for pair in closest(alike)
            if pair[0].path not in one_view
        }
        pairs |= {pair[0].path: (Kind.IDENTICAL, *pair) for pair in copies(later, earlier)}
        for kind, ours, theirs in pairs.values():
            relation = "is the same file as" if kind == Kind.IDENTICAL else "looks the same as"
            twin = f"{theirs.path} ({theirs.split or UNSPLIT})"
            yield Problem(
                kind, ours.path, f"{ours.path} ({ours.split}) {relation} {twin}. Keep it in one split."
            )
    if one_view:
        message = (
            f"{len(one_view)} images of {dataset.source} show the same view in several splits, as from a "
            f"fixed camera: {some_of(sorted(one_view))}. Scores will say little of other scenes. If those "
            "matter, split by camera or by day."
        )
        yield Problem(Kind.FIXED_CAMERA, dataset.source, message)
