"""report.html: where one detector fails on one data set."""

from collections import Counter
from pathlib import Path

import numpy as np

from gloam.evaluation.brightness import LEVELS
from gloam.evaluation.matching import MOST_DETECTIONS, Coverage, Matches
from gloam.evaluation.mistakes import review
from gloam.evaluation.precision import IOUS, RECALLS, Ranking, precision_by_recall
from gloam.evaluation.scores import Metrics
from gloam.evaluation.subject import Subject
from gloam.report.conditions import conditions_of
from gloam.report.confusion import confusion
from gloam.report.gallery import worst_images
from gloam.report.pages import write_page
from gloam.report.plots import PERCENTS, Plot, ticks
from gloam.report.thresholds import choices

_CURVE_STYLES = ("first", "second", "third", "fourth", "fifth", "sixth")


def write_report(path: Path, matches: Matches, metrics: Metrics, subject: Subject) -> None:
    ranking, shown, score = matches.ranking(), matches.shown, metrics["best_f1"]["score"]
    samples, reviewed = matches.dataset.samples, review(shown, score)
    objects = Counter(ranking.truth_label.tolist())
    commonest = {matches.classes[label]: label for label, _ in objects.most_common()}
    errors, lost = Counter(mistake.kind for mistake in reviewed.mistakes), metrics["ap50_lost"]
    write_page(
        path,
        "report.html",
        _rate,
        subject=subject,
        metrics=metrics,
        unit="sequence" if any(sample.video for sample in samples) else "image",
        absent=[samples[image].name for image in np.flatnonzero(matches.coverage == Coverage.ABSENT)],
        silent=int((matches.coverage == Coverage.SILENT).sum()),
        conditions=conditions_of(matches, metrics, reviewed),
        measured=LEVELS,
        class_counts={name: _counts(ranking.of_label(label)) for name, label in commonest.items()},
        size_counts={size: _counts(matches.ranking(size)) for size in ("small", "medium", "large")},
        choices=choices(shown, metrics),
        has_runners_up=matches.has_runners_up,
        crowded=_crowded_images(shown, score),
        most_detections=MOST_DETECTIONS,
        error_counts=errors,
        error_kinds=sorted(lost, key=lambda kind: (-errors[kind], -lost[kind])),
        confusion=confusion(shown, reviewed),
        recall_plot=_recall_plot(ranking, [*commonest.values()]),
        curve_styles=[*zip(_CURVE_STYLES, commonest, strict=False)],
        iou_plot=_iou_plot(metrics),
        gallery=worst_images(shown, reviewed, score),
    )


def _rate(per_image: float) -> str:
    """Short, and never 0 for a rare event."""
    if per_image < 0.01:
        return np.format_float_positional(per_image, 1, fractional=False, trim="-")
    return f"{per_image:.{2 if per_image < 1 else 1 if per_image < 10 else 0}f}"


def _crowded_images(shown: Matches, score: float) -> int:
    """Those with more detections of one class than AP counts."""
    kept = shown.found.score >= score
    counts = Counter(zip(shown.found.image[kept].tolist(), shown.found.label[kept].tolist(), strict=True))
    return len({image for (image, _), count in counts.items() if count > MOST_DETECTIONS})


def _counts(ranking: Ranking) -> tuple[int, int]:
    """Of objects, and of the images that hold them."""
    return len(ranking.truth_image), len(np.unique(ranking.truth_image))


def _recall_plot(ranking: Ranking, labels: list[int]) -> Plot:
    plot = Plot("Precision against recall", ticks(np.linspace(0, 1, 6), 100), PERCENTS)
    curves = [precision_by_recall(ranking, label) for label in labels]
    for style, curve in zip(_CURVE_STYLES, curves, strict=False):
        plot.line(style, RECALLS, curve)
    plot.line("whole", RECALLS, np.mean(curves, 0))
    return plot


def _iou_plot(metrics: Metrics) -> Plot:
    plot = Plot("AP against the IoU that a match needs", ticks(IOUS[::3]), PERCENTS)
    for style, scores in (("first", metrics), ("second", metrics.get("mask"))):
        if scores:
            plot.line(style, IOUS, [*scores["by_iou"].values()], dotted=True)
    return plot
