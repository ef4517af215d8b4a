"""The content of metrics.json."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from gloam.data.dataset import Sample
from gloam.evaluation.brightness import LEVELS
from gloam.evaluation.errors import lost_precision
from gloam.evaluation.matching import AREAS, Matches, match
from gloam.evaluation.precision import (
    IOUS,
    Ranking,
    average_precision,
    interval,
    mean_over_classes,
    resamples,
)
from gloam.evaluation.thresholds import Threshold, sweep, sweeps_by_class
from gloam.support import rle
from gloam.support.errors import GloamError


class Scores(TypedDict):
    """Fractions of 1 over IoU 0.50:0.95, unless the name gives an IoU. None: nothing there to find."""

    images: int
    ap: float
    ap50: float
    ap75: float
    ap_interval: list[float]  # 95%
    ap50_interval: list[float]
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    by_iou: dict[str, float]
    by_class: dict[str, float]
    by_class_ap50: dict[str, float]
    by_class_interval: dict[str, list[float]]


class Metrics(Scores):
    """The scores at its top level are for boxes."""

    split: str
    split_note: NotRequired[str]  # how it differs from the data's own
    precision: NotRequired[str]  # of the model's arithmetic; unknown for saved detections
    by_size_interval: dict[str, list[float]]
    unscored_classes: list[str]  # in the labels, but unknown to the detector
    by_condition: dict[str, dict[str, Scores]]  # such as light -> Twilight -> scores
    ap50_lost: dict[str, float]  # to each kind of error
    best_f1: Threshold
    best_f1_by_class: dict[str, Threshold]
    absent_images: NotRequired[int]  # from saved detections; conditions, errors and thresholds leave them out
    without_absent: NotRequired[Scores]
    mask: NotRequired[Scores]


def measure(matches: Matches, split: str, note: str = "", precision: str | None = None) -> Metrics:
    """Scores boxes, and masks where both sides have them."""
    dataset, boxes, scorer = matches.dataset, box_scores(matches, split), _Scorer(matches.present)
    by_condition: dict[str, dict[str, Scores]] = {}
    for (column, value), images in condition_groups(
        [sample.conditions for sample in matches.present.dataset.samples]
    ).items():
        if scores := scorer.scores(images):
            by_condition.setdefault(column, {})[value] = scores
    labelled = {instance.label for sample in dataset.samples for instance in sample.instances}
    best = sweep(matches.shown).best()
    metrics: Metrics = {
        "split": split,
        **boxes,
        "by_size_interval": _Scorer(matches).size_intervals(),
        "unscored_classes": [dataset.classes[label] for label in sorted(labelled - matches.classes.keys())],
        "by_condition": by_condition,
        "ap50_lost": lost_precision(matches.present),
        "best_f1": best,
        "best_f1_by_class": {
            name: own.best(best["score"]) for name, own in sweeps_by_class(matches.shown).items()
        },
    }
    if note:
        metrics["split_note"] = note
    if absent := len(dataset.samples) - len(matches.present.dataset.samples):
        metrics["absent_images"], metrics["without_absent"] = absent, box_scores(matches.present, split)
    if precision:
        metrics["precision"] = precision
    if masks := _mask_scores(matches):
        metrics["mask"] = masks
    return metrics


def box_scores(matches: Matches, split: str) -> Scores:
    if (scores := _Scorer(matches).scores()) is None or matches.present.truth.ignored.all():
        where = "" if scores is None else " in the images that the detections cover"
        raise GloamError(
            f"Split '{split}' of {matches.dataset.source} has no objects of the detector's classes{where}, "
            "other than any crowds or difficult ones. Choose another --split, or labels with matching class "
            "names."
        )
    return scores


def has_true_masks(sample: Sample) -> bool:
    """Whether every object has a mask that no model made. Elsewhere a right mask could count as wrong."""
    return all(
        instance.ignored or (not instance.model_labelled and sample.mask_of(instance))
        for instance in sample.instances
    )


def condition_groups(conditions: Sequence[Mapping[str, str]]) -> dict[tuple[str, str], np.ndarray]:
    """(column, value) -> its images, in the order in which a reader expects the values."""

    def order(key: tuple[str, str]) -> tuple[object, ...]:
        column, value = key
        number = re.match(r"-?\d+(\.\d+)?", value)
        level = list(LEVELS[column]).index(value) if value in LEVELS.get(column, ()) else np.inf
        return column in LEVELS, column, float(number[0]) if number else level, value

    groups = defaultdict(list)
    for image, own in enumerate(conditions):
        for condition in own.items():
            groups[condition].append(image)
    return {key: np.array(groups[key]) for key in sorted(groups, key=order)}


def units_of(samples: Sequence[Sample]) -> np.ndarray:
    """What a bootstrap draws: images or, since frames of one scene are far from independent, sequences."""
    numbers: dict[object, int] = {}
    keys = (sample.video.sequence if sample.video else image for image, sample in enumerate(samples))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _mask_scores(matches: Matches) -> Scores | None:
    masks = [record.get("segmentation") for records in matches.results for record in records]
    if not (all(masks) and any(map(rle.area, filter(None, masks)))):
        return None
    pairs = [
        pair for pair in zip(matches.dataset.samples, matches.results, strict=True) if has_true_masks(pair[0])
    ]
    dataset = matches.dataset.having(sample for sample, _ in pairs)
    return _Scorer(
        match(dataset, [records for _, records in pairs], matches.classes, kind="segmentation")
    ).scores()


class _Scorer:
    def __init__(self, matches: Matches) -> None:
        self._classes, self._units = matches.classes, units_of(matches.dataset.samples)
        self._rankings = {area: matches.ranking(area) for area in AREAS}

    def scores(self, images: np.ndarray | None = None) -> Scores | None:
        """None if those images, by default all, hold nothing to find."""
        rankings, units = self._rankings, self._units
        if images is not None:
            rankings = {area: ranking.of_images(images, len(units)) for area, ranking in rankings.items()}
            units = units[images]
        if not (labels := np.unique(rankings["all"].truth_label).tolist()):
            return None
        names, whole = [self._classes[label] for label in labels], rankings["all"]
        holders = units[whole.truth_image]
        table = average_precision(rankings["all"], labels, resamples(units))  # (resamples, IoUs, classes)
        by_iou, by_class = mean_over_classes(table), table.mean(1)
        small, medium, large = (
            _plain_ap(rankings[area], len(units)) for area in ("small", "medium", "large")
        )
        return {
            "images": len(units),
            "ap": float(by_iou[0].mean()),
            "ap50": float(by_iou[0, 0]),
            "ap75": float(by_iou[0, 5]),
            "ap_interval": interval(by_iou.mean(1), holders),
            "ap50_interval": interval(by_iou[:, 0], holders),
            "ap_small": small,
            "ap_medium": medium,
            "ap_large": large,
            "by_iou": {f"{iou:.2f}": ap for iou, ap in zip(IOUS, by_iou[0].tolist(), strict=True)},
            "by_class": dict(zip(names, by_class[0].tolist(), strict=True)),
            "by_class_ap50": dict(zip(names, table[0, 0].tolist(), strict=True)),
            "by_class_interval": {
                name: interval(values, holders[whole.truth_label == label])
                for name, label, values in zip(names, labels, by_class.T, strict=True)
            },
        }

    def size_intervals(self) -> dict[str, list[float]]:
        intervals, weights = {}, resamples(self._units)
        for size, ranking in self._rankings.items():
            if size != "all" and (labels := np.unique(ranking.truth_label).tolist()):
                values = mean_over_classes(average_precision(ranking, labels, weights)).mean(1)
                intervals[size] = interval(values, self._units[ranking.truth_image])
        return intervals


def _plain_ap(ranking: Ranking, images: int) -> float | None:
    labels = np.unique(ranking.truth_label).tolist()
    return float(average_precision(ranking, labels, np.ones((1, images))).mean()) if labels else None
