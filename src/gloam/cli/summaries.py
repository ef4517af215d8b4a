"""Results as text for the terminal."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gloam.support.wording import counted, percent, printable, signed, threshold

if TYPE_CHECKING:
    from gloam.data.audit import Audit
    from gloam.data.convert import Conversion
    from gloam.demo import Demo
    from gloam.evaluation.scores import Metrics, Scores
    from gloam.pipeline.folders import DetectionSummary
    from gloam.report.comparison import Comparison, Row
    from gloam.report.stress import Stress
    from gloam.training.train import Run
    from gloam.weights.packaged import PackagedModel


def of_run(run: Run) -> str:
    return f"{of_metrics(run.metrics)}\n\nModel (epoch {run.epoch}): {run.model}"


def of_model(model: PackagedModel) -> str:
    def figure(value: float, interval: Sequence[float]) -> str:
        return f"{percent(value)} ({percent(interval[0])} to {percent(interval[1])})"

    facts = {
        "Classes": ", ".join(model.classes),
        "Data": model.data,
        "Terms": model.terms,
        "Download": f"{model.download_bytes / 1e6:.0f} MB on first use ({model.backbone})",
    }
    for condition, score in model.scores.items():
        facts[condition.capitalize()] = (
            f"AP50:95 {figure(score['ap'], score['ap_interval'])}, "
            f"AP50 {figure(score['ap50'], score['ap50_interval'])} on {score['split']} of {score['data']}"
        )
    lines = (
        textwrap.fill(text, 110, initial_indent=f"  {name:<10}", subsequent_indent=" " * 12)
        for name, text in facts.items()
    )
    return "\n".join([f"{model.name}: {model.purpose}", *lines])


def of_metrics(metrics: Metrics) -> str:
    split = f"'{metrics['split']}'" + (f", {metrics['split_note']}" if "split_note" in metrics else "")
    parts = [_of_scores("Boxes", split, metrics)]
    parts += (_of_condition(column, table) for column, table in metrics["by_condition"].items())
    if "best_f1" in metrics:  # a resumed run may have kept an epoch that an earlier release scored
        lost = ", ".join(f"{kind} {percent(loss)}" for kind, loss in metrics["ap50_lost"].items())
        best = f"{percent(metrics['best_f1']['f1'])}, at score {threshold(metrics['best_f1']['score'])}"
        parts.append(f"AP50 lost to errors: {lost}\nBest F1 at IoU 0.5: {best}")
    if "mask" in metrics:
        parts.append(_of_scores("Masks", split, metrics["mask"]))
    if unscored := metrics["unscored_classes"]:
        parts.append(f"Not scored, since the detector lacks them: {', '.join(map(printable, unscored))}")
    return "\n\n".join(parts)


def of_detection(summary: DetectionSummary) -> str:
    counts = ", ".join(f"{count} {printable(name)}" for name, count in summary.objects.most_common())
    seen = [counted(summary.images, "image")] * bool(summary.images or not summary.frames)
    seen += [counted(summary.frames, "frame")] * bool(summary.frames)
    return f"Found in {' and '.join(seen)}: {counts or 'nothing'}\nResults are in {summary.folder}"


def of_demo(demo: Demo) -> str:
    lines = [
        f"{name:<16} "
        + (", ".join(f"{one['name']} {one['score']:.2f}" for one in found.to_records()) or "nothing")
        for name, found in demo.found.items()
    ]
    return "\n".join([*lines, f"\nOpen {demo.sheet} to see them."])


def of_audit(audit: Audit) -> str:
    splits = [
        (name, str(counts["images"]), str(counts["boxes"])) for name, counts in audit["by_split"].items()
    ]
    images = counted(audit["images"], "image")
    parts = [
        f"{audit['format']} data: {images} ({audit['empty_images']} with no objects), "
        f"{audit['boxes']} boxes ({audit['ignored_boxes']} crowd or difficult)",
        _table([("split", "images", "boxes"), *splits]),
        _table([("class", "boxes"), *((name, str(count)) for name, count in audit["by_class"].items())]),
        _table([("size", "boxes"), *((name, str(count)) for name, count in audit["by_size"].items())]),
    ]
    problems = [f"  {problem['kind']}: {printable(problem['message'])}" for problem in audit["problems"]]
    return "\n\n".join([*parts, "\n".join([counted(len(problems), "problem"), *problems])])


def of_conversion(conversion: Conversion) -> str:
    wrote = f"Wrote {counted(conversion.images, 'image')} and {conversion.boxes} boxes to {conversion.folder}"
    return "\n".join([wrote, *(f"  Note: {printable(change)}" for change in conversion.changes)])


def of_comparison(comparison: Comparison) -> str:
    def line(name: str, row: Row) -> list[str]:
        cells = [name, str(row["images"]), percent(row["ap"][0]["value"])]
        for other in row["ap"][1:]:
            low, high = map(signed, other["interval"])
            cells += [
                percent(other["value"]),
                f"{signed(other['difference'])} ({low} to {high})",
            ]
        return cells

    names = comparison["evaluations"]
    header = [
        "images",
        "1",
        *(cell for number in range(2, len(names) + 1) for cell in (f"{number}", f"{number} - 1")),
    ]
    rows = [["", *header], line("overall", comparison["overall"])]
    for title, table in (("class", comparison["by_class"]), *comparison["by_condition"].items()):
        rows += (line(f"{title}: {name}", row) for name, row in table.items())
    title = f"Box AP50:95 on split '{comparison['split']}', with paired 95% intervals on the differences"
    return "\n".join(
        [
            title,
            *(f"  {number}: {printable(name)}" for number, name in enumerate(names, 1)),
            "",
            _table(rows),
        ]
    )


def of_stress(result: Stress) -> str:
    scores = dict(result["scores"])
    clean = scores.pop("clean")["0"]
    rows = [[kind, *(percent(cell["ap"]) for cell in levels.values())] for kind, levels in scores.items()]
    return (
        f"Box AP50:95 on {result['images']} of the {result['of_images']} images of split "
        f"'{result['split']}': {percent(clean['ap'])} clean\n{_table([['level', *'12345'], *rows])}"
    )


def _span(interval: Sequence[float]) -> str:
    return " to ".join(map(percent, interval))


def _of_scores(kind: str, split: str, scores: Scores) -> str:
    sizes = {"small": scores["ap_small"], "medium": scores["ap_medium"], "large": scores["ap_large"]}
    lines = [
        f"{kind} on split {split} ({counted(scores['images'], 'image')}): "
        f"AP50:95 {percent(scores['ap'])}, AP50 {percent(scores['ap50'])}, AP75 {percent(scores['ap75'])}",
        "  AP50:95 by size: " + ", ".join(f"{size} {percent(value)}" for size, value in sizes.items()),
        "  AP by IoU: " + "  ".join(f"{iou}: {percent(value)}" for iou, value in scores["by_iou"].items()),
    ]
    if "ap_interval" in scores:
        whole, loose = _span(scores["ap_interval"]), _span(scores["ap50_interval"])
        lines.insert(1, f"  95% intervals: AP50:95 {whole}, AP50 {loose}")
    rows = [
        (name, percent(ap), percent(scores["by_class_ap50"][name])) for name, ap in scores["by_class"].items()
    ]
    return "\n".join([*lines, _table([("class", "AP50:95", "AP50"), *rows])])


def _of_condition(column: str, table: dict[str, Scores]) -> str:
    rows = [
        (value, percent(one["ap"]), percent(one["ap50"]), str(one["images"])) for value, one in table.items()
    ]
    return _table([(column, "AP50:95", "AP50", "images"), *rows])


def _table(rows: Sequence[Sequence[str]]) -> str:
    rows = [[printable(row[0]), *row[1:]] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        f"  {name:<{first}}"
        + "".join(f"  {cell:>{max(width, 7)}}" for cell, width in zip(cells, widths, strict=True))
        for name, *cells in rows
    )
