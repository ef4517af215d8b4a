"""Results as text for the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gloam.evaluation.scores import Metrics, Scores
    from gloam.inference.folders import DetectionSummary
    from gloam.training.train import Run


def of_run(run: Run) -> str:
    return f"{of_metrics(run.metrics)}\n\nModel (epoch {run.epoch}): {run.model}"


def of_metrics(metrics: Metrics) -> str:
    parts = [_of_scores("Boxes", metrics["split"], metrics)]
    parts += (_of_condition(column, table) for column, table in metrics["by_condition"].items())
    if "mask" in metrics:
        parts.append(_of_scores("Masks", metrics["split"], metrics["mask"]))
    if unscored := metrics["unscored_classes"]:
        parts.append(f"Not scored, since the detector lacks them: {', '.join(map(_printable, unscored))}")
    return "\n\n".join(parts)


def of_detection(summary: DetectionSummary) -> str:
    counts = ", ".join(f"{count} {_printable(name)}" for name, count in summary.objects.most_common())
    images = f"{summary.images} image{'' if summary.images == 1 else 's'}"
    return f"Found in {images}: {counts or 'nothing'}\nResults are in {summary.folder}"


def _of_scores(kind: str, split: str, scores: Scores) -> str:
    sizes = {"small": scores["ap_small"], "medium": scores["ap_medium"], "large": scores["ap_large"]}
    lines = [
        f"{kind} on split '{split}' ({scores['images']} images): AP50:95 {_percent(scores['ap'])}, "
        f"AP50 {_percent(scores['ap50'])}, AP75 {_percent(scores['ap75'])}",
        "  AP50:95 by size: " + ", ".join(f"{size} {_percent(value)}" for size, value in sizes.items()),
        "  AP by IoU: " + "  ".join(f"{iou}: {_percent(value)}" for iou, value in scores["by_iou"].items()),
    ]
    rows = [
        (name, _percent(ap), _percent(scores["by_class_ap50"][name]))
        for name, ap in scores["by_class"].items()
    ]
    return "\n".join([*lines, _table([("class", "AP50:95", "AP50"), *rows])])


def _of_condition(column: str, table: dict[str, Scores]) -> str:
    rows = [
        (value, _percent(one["ap"]), _percent(one["ap50"]), str(one["images"]))
        for value, one in table.items()
    ]
    return _table([(column, "AP50:95", "AP50", "images"), *rows])


def _table(rows: Sequence[Sequence[str]]) -> str:
    width = max(len(_printable(row[0])) for row in rows)
    return "\n".join(
        f"  {_printable(name):<{width}}" + "".join(f"{cell:>9}" for cell in cells) for name, *cells in rows
    )


def _percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def _printable(name: str) -> str:
    """A class name comes from a file, and must not steer the terminal."""
    return name if name.isprintable() else repr(name)
