"""Matching detections to true objects by COCO's rules. Done once: every score and chart reads the result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gloam.data.dataset import Dataset, Sample
from gloam.evaluation.precision import HIT, IGNORED, IOUS, WRONG, Ranking
from gloam.support import rle

# For each image, COCO results whose `category_id` is the data set's label plus 1.
Results = Sequence[list[dict[str, Any]]]

AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
LEAST_OVERLAP = 0.1  # under this, a detection has nothing to do with an object
NOTHING = -1
RUNNER_UP = "runner_up"  # marks an object's box for a less likely class: AP counts it, but `detect` drops it
MOST_DETECTIONS = 100  # that COCO's AP counts for each image and class


class Coverage(IntEnum):
    """What saved detections say of an image."""

    SEARCHED = 0
    ABSENT = 1  # the file lists its images, and not this one
    SILENT = 2  # the file lists no images and has no detection here, so it may be either


class Found(NamedTuple):
    """(D,) each, ordered by label and then best first."""

    image: np.ndarray
    label: np.ndarray
    score: np.ndarray
    area: np.ndarray
    position: np.ndarray  # among its image's results


class Truth(NamedTuple):
    """(G,) each, ordered by image."""

    image: np.ndarray
    label: np.ndarray
    area: np.ndarray
    ignored: np.ndarray  # a crowd or a difficult object, which absorbs any number of detections
    position: np.ndarray  # among its sample's instances


class Overlaps(NamedTuple):
    """(P,) each: the pairs of a detection and an object, of any class, that overlap."""

    found: np.ndarray
    truth: np.ndarray
    iou: np.ndarray


@dataclass(frozen=True)
class Matches:
    dataset: Dataset
    results: Results
    classes: Mapping[int, str]  # the scored ones, by label
    coverage: np.ndarray  # (images,) of `Coverage`
    found: Found
    truth: Truth
    overlaps: Overlaps
    outcome: np.ndarray  # (areas, IoUs, D)
    partner: np.ndarray  # (D,) the object matched at IoU 0.5, or NOTHING

    @cached_property
    def present(self) -> Matches:
        """Without the absent images, which tell nothing of where or how a detector fails."""
        kept = np.flatnonzero(self.coverage != Coverage.ABSENT).tolist()
        if len(kept) == len(self.coverage):
            return self
        dataset = self.dataset.having(self.dataset.samples[image] for image in kept)
        return match(
            dataset, [self.results[image] for image in kept], self.classes, self.coverage[kept].tolist()
        )

    @cached_property
    def shown(self) -> Matches:
        """`present`, with the boxes that `detect` would give: no runner-up, and no limit on their number."""
        whole = self.present
        if not whole.has_runners_up and len(whole.found.image) == sum(map(len, whole.results)):
            return whole
        results = [[record for record in records if RUNNER_UP not in record] for records in whole.results]
        return match(whole.dataset, results, self.classes, whole.coverage.tolist(), most=np.inf)

    @property
    def has_runners_up(self) -> bool:
        return any(RUNNER_UP in record for records in self.results for record in records)

    def ranking(self, area: str = "all") -> Ranking:
        index = list(AREAS).index(area)
        counted = _within_areas(self.truth.area)[index] & ~self.truth.ignored
        found, truth, outcome = self.found, self.truth, self.outcome[index]
        kept = (outcome != IGNORED).any(0)
        return Ranking(
            found.image[kept], found.label[kept], outcome[:, kept], truth.image[counted], truth.label[counted]
        )


def match(
    dataset: Dataset,
    results: Results,
    labels: Iterable[int],
    coverage: Sequence[Coverage] | None = None,
    kind: Literal["bbox", "segmentation"] = "bbox",
    most: float = MOST_DETECTIONS,
) -> Matches:
    """Only the classes in `labels` take part."""
    # Equal scores are ranked by image id, as in COCO's own tools.
    ids = [sample.id for sample in dataset.samples]
    order = sorted(range(len(ids)), key=lambda image: (isinstance(ids[image], str), ids[image]))
    dataset, results = (
        dataset.having(dataset.samples[image] for image in order),
        [results[image] for image in order],
    )
    covered = np.array([coverage[image] if coverage else Coverage.SEARCHED for image in order], np.int8)
    classes = {label: dataset.classes[label] for label in sorted(labels)}
    found, truth = _found(results, kind, most), _truth(dataset.samples, classes)
    overlaps = _overlaps(dataset.samples, results, found, truth, kind)
    return Matches(
        dataset, results, classes, covered, found, truth, overlaps, *_assign(found, truth, overlaps)
    )


def _found(results: Results, kind: str, most: float) -> Found:
    def area(record: dict[str, Any]) -> float:
        return record["bbox"][2] * record["bbox"][3] if kind == "bbox" else rle.area(record[kind])

    rows = (
        (image, record["category_id"] - 1, record["score"], area(record), position)
        for image, records in enumerate(results)
        for position, record in enumerate(records)
    )
    table = np.fromiter(rows, "i4, i4, f8, f8, i4")
    image, label, score = (table[name] for name in ("f0", "f1", "f2"))
    by_group = np.lexsort((-score, label, image))
    kept = by_group[_places(image[by_group], label[by_group]) < most]
    table = table[kept[np.lexsort((-score[kept], label[kept]))]]
    return Found(*(np.ascontiguousarray(table[f"f{column}"]) for column in range(5)))


def _truth(samples: Sequence[Sample], classes: Mapping[int, str]) -> Truth:
    rows = (
        (image, instance.label, instance.scored_area, instance.ignored, position)
        for image, sample in enumerate(samples)
        for position, instance in enumerate(sample.instances)
        if instance.label in classes
    )
    table = np.fromiter(rows, "i4, i4, f8, ?, i4")
    return Truth(*(table[f"f{column}"] for column in range(5)))


def _overlaps(samples: Sequence[Sample], results: Results, found: Found, truth: Truth, kind: str) -> Overlaps:
    by_image = np.argsort(found.image, kind="stable")
    found_starts, truth_starts = (
        np.searchsorted(images, range(len(samples) + 1)) for images in (found.image[by_image], truth.image)
    )
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for image, (sample, records) in enumerate(zip(samples, results, strict=True)):
        ours, first = by_image[found_starts[image] : found_starts[image + 1]], truth_starts[image]
        objects = [sample.instances[position] for position in truth.position[first : truth_starts[image + 1]]]
        if not (len(ours) and objects):
            continue
        shapes: list[Any] = [
            one.xywh if kind == "bbox" else sample.mask_of(one) or rle.empty(sample.width, sample.height)
            for one in objects
        ]
        detected = [records[position][kind] for position in found.position[ours].tolist()]
        ious = rle.iou(detected, shapes, [one.crowd for one in objects])
        rows, columns = np.nonzero(ious >= LEAST_OVERLAP)
        parts.append((ours[rows], columns + first, ious[rows, columns]))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def _assign(found: Found, truth: Truth, overlaps: Overlaps) -> tuple[np.ndarray, np.ndarray]:
    """Best first, each detection takes the closest free object of its class, one that counts if it can.

    Each turn serves one detection of every image and class, at every area and IoU.
    """
    outcome = (
        np.where(_within_areas(found.area), WRONG, IGNORED).astype(np.int8)[:, None].repeat(len(IOUS), 1)
    )
    partner = np.full(len(found.image), NOTHING)
    counted = (_within_areas(truth.area) & ~truth.ignored)[:, None]  # (areas, 1, G)
    taken = np.zeros((len(AREAS), len(IOUS), len(truth.image)), bool)

    close = (overlaps.iou >= IOUS[0]) & (found.label[overlaps.found] == truth.label[overlaps.truth])
    ours, theirs, iou = (column[close] for column in overlaps)
    rivals = np.unique(ours)
    rivals = rivals[np.argsort(found.image[rivals], kind="stable")]
    turn = np.zeros(len(found.image), int)
    turn[rivals] = _places(found.image[rivals], found.label[rivals])
    order = np.lexsort((theirs, iou, ours, turn[ours]))  # so a detection's last pair is its closest
    for pairs in np.split(order, np.flatnonzero(np.diff(turn[ours[order]])) + 1) if len(order) else ():
        detections, starts = np.unique(ours[pairs], return_index=True)
        objects, count = theirs[pairs], len(pairs)
        free = (iou[pairs] >= IOUS[:, None]) & (~taken[..., objects] | truth.ignored[objects])
        merit = np.where(free, np.arange(count) + count * counted[..., objects], -1)
        best = np.maximum.reduceat(merit, starts, axis=2)  # (areas, IoUs, detections)
        area, threshold, column = np.nonzero(best >= 0)
        chosen = best[area, threshold, column]
        taken[area, threshold, objects[chosen % count]] = True
        outcome[area, threshold, detections[column]] = np.where(chosen >= count, HIT, IGNORED)
        partner[detections] = np.where(best[0, 0] >= 0, objects[best[0, 0] % count], NOTHING)
    return outcome, partner


def _within_areas(areas: np.ndarray) -> np.ndarray:
    """(N,) -> (areas, N)"""
    return np.stack([(least <= areas) & (areas <= most) for least, most in AREAS.values()])


def _places(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each entry's place, from 0, within its run of one image and label."""
    index = np.arange(len(images))
    starts = (np.diff(images, prepend=-1) != 0) | (np.diff(labels, prepend=-1) != 0)
    return index - np.maximum.accumulate(index * starts)
