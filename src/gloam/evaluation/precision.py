"""COCO's average precision, for any weighting of the images: a bootstrap needs no new matching."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
HIT, WRONG, IGNORED = 1, 0, -1

RESAMPLES = 200
_LEAST_UNITS = 5
_CELLS_AT_ONCE = 2**21  # of resamples times detections


class Ranking(NamedTuple):
    image: np.ndarray  # (D,) of each detection; they are ordered by label and then best first
    label: np.ndarray  # (D,)
    outcome: np.ndarray  # (IoUs, D)
    truth_image: np.ndarray  # (G,) of each object that counts
    truth_label: np.ndarray  # (G,)

    def of_images(self, images: np.ndarray, total: int) -> Ranking:
        """Only these of the `total` images, which are numbered afresh in the order given."""
        number = np.full(total, -1)
        number[images] = np.arange(len(images))
        found, truth = number[self.image], number[self.truth_image]
        kept, counted = found >= 0, truth >= 0
        return Ranking(
            found[kept], self.label[kept], self.outcome[:, kept], truth[counted], self.truth_label[counted]
        )

    def of_label(self, label: int) -> Ranking:
        part, counted = slice(*np.searchsorted(self.label, [label, label + 1])), self.truth_label == label
        return Ranking(
            self.image[part],
            self.label[part],
            self.outcome[:, part],
            self.truth_image[counted],
            self.truth_label[counted],
        )


def average_precision(ranking: Ranking, labels: Iterable[int], weights: np.ndarray) -> np.ndarray:
    """(R, images) times that each image counts -> (R, IoUs, classes). NaN where a class has no object."""
    tables = []
    for part in map(ranking.of_label, labels):
        pieces = -(-len(weights) * max(len(part.image), 1) // _CELLS_AT_ONCE)
        tables.append(
            np.concatenate(
                [_of_class(part, rows) for rows in np.array_split(weights, min(pieces, len(weights)))]
            )
        )
    return np.stack(tables, 2)


def _of_class(ranking: Ranking, weights: np.ndarray) -> np.ndarray:
    objects = weights[:, ranking.truth_image].sum(1, keepdims=True)
    table = np.zeros((len(weights), len(ranking.outcome)))
    last_hit = np.flatnonzero((ranking.outcome == HIT).any(0)).max(initial=-1)
    own = weights[:, ranking.image[: last_hit + 1]]  # nothing after the last hit changes AP
    ranked = own.cumsum(1)
    for column, outcome in enumerate(ranking.outcome[:, : last_hit + 1]):
        recall, precision = _curve(outcome, own, ranked, objects)
        levels = np.diff(
            np.searchsorted(RECALLS, recall, "right"), prepend=0
        )  # that each hit is first to reach
        table[:, column] = (levels * precision).sum(1) / len(RECALLS)
    return np.where(objects > 0, table, np.nan)


def _curve(
    outcome: np.ndarray, weights: np.ndarray, ranked: np.ndarray, objects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(R, hits) each: the recall at each hit, and the best precision from there on."""
    hits, ignored = np.flatnonzero(outcome == HIT), np.flatnonzero(outcome == IGNORED)
    right, counted = weights[:, hits].cumsum(1), ranked[:, hits]
    if len(ignored):
        counted = (
            counted
            - np.pad(weights[:, ignored].cumsum(1), ((0, 0), (1, 0)))[:, np.searchsorted(ignored, hits)]
        )
    precision = np.maximum.accumulate((right / np.maximum(counted, 1))[:, ::-1], 1)[:, ::-1]
    return right / np.maximum(objects, 1), precision


def precision_by_recall(ranking: Ranking, label: int) -> np.ndarray:
    """(101,) at IoU 0.5. Its mean is the class's AP50."""
    part = ranking.of_label(label)
    weights = np.ones((1, len(part.image)))
    (recall,), (precision,) = _curve(
        part.outcome[0], weights, weights.cumsum(1), np.array([[len(part.truth_image)]])
    )
    return np.append(precision, 0)[np.searchsorted(recall, RECALLS)]


def mean_over_classes(table: np.ndarray) -> np.ndarray:
    """(..., classes) -> (...), leaving out NaN."""
    present = ~np.isnan(table)
    with np.errstate(invalid="ignore"):
        return np.where(present, table, 0).sum(-1) / present.sum(-1)


def resamples(units: np.ndarray) -> np.ndarray:
    """(1 + RESAMPLES, images) weights: the sample itself, then draws. Images of one unit go together."""
    _, unit_of = np.unique(units, return_inverse=True)
    count = unit_of.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.vstack([np.ones(count), draws])[:, unit_of]


def interval(values: np.ndarray, units: np.ndarray, widest: tuple[float, float] = (0.0, 1.0)) -> list[float]:
    """The central 95% of a statistic over `resamples`, stretched if need be to hold the sample's own.

    `units` are those of the objects behind it. A few give nearly the same draw every time, so say nothing.
    """
    if len(np.unique(units)) < _LEAST_UNITS:
        return list(widest)
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return [float(min(low, values[0])), float(max(high, values[0]))]
