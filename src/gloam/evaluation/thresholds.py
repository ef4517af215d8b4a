"""What each score threshold keeps, at IoU 0.5, and which keeps the best balance."""

from typing import NamedTuple, TypedDict

import numpy as np

from gloam.evaluation.matching import Matches
from gloam.evaluation.precision import HIT, IGNORED
from gloam.support.defaults import SCORE


class Threshold(TypedDict):
    """For the detections that score at least `score`."""

    score: float
    f1: float
    precision: float
    recall: float
    false_alarms_per_image: float
    objects: int


class Sweep(NamedTuple):
    scores: np.ndarray  # (D,) best first
    right: np.ndarray  # (D + 1,) the hits among the first 0, 1, 2... detections
    objects: int
    images: int

    def at(self, score: float) -> Threshold:
        kept = len(self.scores) - int(np.searchsorted(self.scores[::-1], score))
        right = int(self.right[kept])
        return {
            "score": float(score),
            "f1": 2 * right / max(kept + self.objects, 1),
            "precision": right / max(kept, 1),
            "recall": right / max(self.objects, 1),
            "false_alarms_per_image": (kept - right) / self.images,
            "objects": self.objects,
        }

    def best(self, otherwise: float = SCORE) -> Threshold:
        """The highest score with the best F1. Where nothing is right, none is better than `otherwise`."""
        if not self.right[-1]:
            return self.at(otherwise)
        f1 = self.right[1:] / (np.arange(1, len(self.right)) + self.objects)
        ends_a_tie = np.diff(self.scores, append=-np.inf) < 0
        return self.at(self.scores[(f1 * ends_a_tie).argmax()])


def sweep(matches: Matches, label: int | None = None) -> Sweep:
    """Of one class, or of all together."""
    found, truth, outcome = matches.found, matches.truth, matches.outcome[0, 0]
    counted, objects = outcome != IGNORED, ~truth.ignored
    if label is not None:
        counted, objects = counted & (found.label == label), objects & (truth.label == label)
    order = np.flatnonzero(counted)[np.argsort(-found.score[counted], kind="stable")]
    right = np.append(0, (outcome[order] == HIT).cumsum())
    return Sweep(found.score[order], right, int(objects.sum()), len(matches.dataset.samples))


def sweeps_by_class(matches: Matches) -> dict[str, Sweep]:
    """Of the classes that have objects."""
    labels = np.unique(matches.truth.label[~matches.truth.ignored]).tolist()
    return {matches.classes[label]: sweep(matches, label) for label in labels}
