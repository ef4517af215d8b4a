"""Each mistake that a user would see at one threshold. The counts, matrix and gallery all read it."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gloam.data.dataset import Instance
from gloam.evaluation.errors import false_alarms, unfound
from gloam.evaluation.matching import LEAST_OVERLAP, Matches
from gloam.evaluation.precision import IOUS
from gloam.support import rle


class Mistake(NamedTuple):
    kind: str  # one of TIDE's six
    image: int
    box: list[float]  # left, top, width, height of the detection or, for a miss, of the object
    label: int  # likewise
    score: float | None = None
    target: Instance | None = None  # the object that a wrong detection lies on or near, of any class


class Review(NamedTuple):
    """An object that counts is found, given a wrong class, boxed loosely or missed."""

    mistakes: list[Mistake]  # by image; within one, wrong detections best first and then misses
    found: Counter[int]  # objects, by label
    loose: Counter[int]


def review(matches: Matches, score: float) -> Review:
    found, truth, samples = matches.found, matches.truth, matches.dataset.samples
    wrong, lost = np.flatnonzero(false_alarms(matches, score)), unfound(matches, score)
    wrong = wrong[np.lexsort((-found.score[wrong], found.image[wrong]))]
    mistakes = [
        mistake
        for detections in np.split(wrong, np.flatnonzero(np.diff(found.image[wrong])) + 1)
        if len(detections)
        for mistake in _of_image(matches, detections)
    ]
    aimed = {(one.kind, one.image, id(one.target)) for one in mistakes}
    loose: Counter[int] = Counter()
    for image, position in zip(truth.image[lost].tolist(), truth.position[lost].tolist(), strict=True):
        instance = samples[image].instances[position]
        if ("class", image, id(instance)) in aimed:
            continue
        if ("location", image, id(instance)) in aimed:
            loose[instance.label] += 1
        else:
            mistakes.append(Mistake("miss", image, instance.xywh, instance.label))
    mistakes.sort(key=lambda mistake: mistake.image)
    return Review(mistakes, Counter(truth.label[~lost & ~truth.ignored].tolist()), loose)


def _of_image(matches: Matches, detections: np.ndarray) -> list[Mistake]:
    found, image = matches.found, int(matches.found.image[detections[0]])
    # Objects of unscored classes too: a bus on a truck is a mix-up, and no ghost.
    objects = [one for one in matches.dataset.samples[image].instances if not one.crowd]
    labels = np.array([one.label for one in objects], int)
    boxes = [matches.results[image][position]["bbox"] for position in found.position[detections].tolist()]
    ious = np.zeros((len(boxes), 0))
    if objects:
        ious = rle.iou(boxes, [one.xywh for one in objects], [False] * len(objects))
    mistakes = []
    for box, label, score, overlaps in zip(
        boxes, found.label[detections].tolist(), found.score[detections].tolist(), ious, strict=True
    ):
        kind, target = _kind(overlaps, labels == label)
        mistakes.append(Mistake(kind, image, box, label, score, None if target is None else objects[target]))
    return mistakes


def _kind(overlaps: np.ndarray, same_class: np.ndarray) -> tuple[str, int | None]:
    """Both are (objects,)."""
    if overlaps.max(initial=0) < LEAST_OVERLAP:
        return "background", None
    closest, own = int(overlaps.argmax()), int((overlaps * same_class).argmax())
    if overlaps[closest] >= IOUS[0]:
        return "duplicate" if same_class[closest] else "class", closest
    return ("location", own) if same_class[own] and overlaps[own] >= LEAST_OVERLAP else ("both", closest)
