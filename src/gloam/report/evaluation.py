"""report.html: where one detector fails on one data set."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.evaluation.brightness import LEVELS
from gloam.evaluation.errors import confusion, false_alarms
from gloam.evaluation.matching import Matches
from gloam.evaluation.precision import IOUS, RECALLS, precision_by_recall
from gloam.evaluation.scores import Metrics, Scores, condition_groups, units_of
from gloam.report.charts import as_image, chart
from gloam.report.gallery import worst_images
from gloam.report.pages import write_page

_ERRORS = {
    "class": "an object found in the right place but given the wrong class",
    "location": "the right class in a box that overlaps the object too little",
    "both": "the wrong class in a box that overlaps an object too little",
    "duplicate": "a second detection of an object that is already found",
    "background": "a detection where no object is labelled",
    "miss": "an object that nothing was detected near",
}
_LEAST_TO_RANK = 10  # images or sequences; a rarer condition would be the worst by luck
_CURVES, _CONFUSED = 10, 20  # the most classes that each can show legibly


class Weakness(NamedTuple):
    column: str
    value: str
    scores: Scores


def write_report(path: Path, matches: Matches, metrics: Metrics, detector: str, options: list[str]) -> None:
    """`options` are sentences on how the detector was run."""
    ranking = matches.ranking()
    labels, objects = np.unique(ranking.truth_label, return_counts=True)
    counts = {
        matches.classes[label]: (count, len(set(ranking.truth_image[ranking.truth_label == label])))
        for label, count in zip(labels.tolist(), objects.tolist(), strict=True)
    }
    by_size = {}
    for size in ("small", "medium", "large"):
        images = matches.ranking(size).truth_image
        by_size[size] = len(images), len(set(images))
    commonest = labels[np.argsort(-objects, kind="stable")].tolist()
    score = metrics["best_f1"]["score"]
    samples = matches.dataset.samples
    groups, units = condition_groups([sample.conditions for sample in samples]), units_of(samples)
    alarms = np.bincount(matches.found.image[false_alarms(matches, score)], minlength=len(samples))
    empty = [
        (column, value, len(images), alarms[images].sum())
        for (column, value), images in groups.items()
        if value not in metrics["by_condition"].get(column, ()) and alarms[images].any()
    ]
    write_page(
        path,
        "report.html",
        metrics=metrics,
        detector=detector,
        data=matches.dataset.source.absolute().name,
        unit="sequences" if any(sample.video for sample in matches.dataset.samples) else "images",
        options=options,
        weaknesses=_weaknesses(metrics, {key: len(set(units[images])) for key, images in groups.items()}),
        empty_conditions=empty,
        class_counts=counts,
        size_counts=by_size,
        errors=_ERRORS,
        measured=LEVELS,
        recall_chart=_recall_chart(
            {matches.classes[label]: precision_by_recall(ranking, label) for label in commonest}
        ),
        iou_chart=_iou_chart(metrics),
        confusion=_confusion_table(matches, score),
        gallery=worst_images(matches, score),
    )


def _weaknesses(metrics: Metrics, units: dict[tuple[str, str], int]) -> list[Weakness]:
    """Each column's worst value, where that is below both the overall score and another value's."""
    worst = []
    for column, table in metrics["by_condition"].items():
        ranked = [
            Weakness(column, *entry) for entry in table.items() if units[column, entry[0]] >= _LEAST_TO_RANK
        ]
        ranked.sort(key=lambda weakness: weakness.scores["ap"])
        if ranked and ranked[0].scores["ap"] < min(ranked[-1].scores["ap"], metrics["ap"]):
            worst.append(ranked[0])
    return sorted(worst, key=lambda weakness: weakness.scores["ap"])[:3]


def _recall_chart(curves: dict[str, np.ndarray]) -> str:
    shown = dict(list(curves.items())[:_CURVES])
    with chart(5.4, 3.6) as figure:
        axes = figure.subplots()
        lines = [axes.plot(RECALLS, curve, linewidth=1)[0] for curve in shown.values()]
        lines += axes.plot(RECALLS, np.mean(list(curves.values()), 0), color="black", linewidth=2.5)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        names = ["".join(filter(str.isprintable, name))[:18] for name in shown]
        figure.legend(lines, [*names, "all classes"], loc="outside right center")
        return as_image(figure)


def _iou_chart(metrics: Metrics) -> str:
    with chart(5.4, 3.6) as figure:
        axes = figure.subplots()
        for name, scores in (("boxes", metrics), ("masks", metrics.get("mask"))):
            if scores:
                axes.plot(IOUS, [100 * ap for ap in scores["by_iou"].values()], "o-", label=name)
        axes.set(xlabel="IoU threshold", ylabel="AP", ylim=(0, 102))
        axes.legend()
        return as_image(figure)


def _confusion_table(matches: Matches, score: float) -> list[tuple[str, list[int]]]:
    """Rows with their names; the columns are the same. The rarest classes of many are put together."""
    table = confusion(matches, score)
    busy = sorted(matches.classes, key=lambda label: -table[label].sum() - table[:, label].sum())
    busy = [label for label in busy if table[label].any() or table[:, label].any()]
    groups = [(matches.classes[label], [label]) for label in sorted(busy[:_CONFUSED])]
    groups += [("(others)", busy[_CONFUSED:])] * (len(busy) > _CONFUSED) + [("(nothing)", [-1])]
    return [
        (name, [int(table[np.ix_(rows, columns)].sum()) for _, columns in groups]) for name, rows in groups
    ]
