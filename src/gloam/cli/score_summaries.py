"""What eval, compare and stress print."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gloam.cli.columns import aligned
from gloam.support.wording import counted, percent, printable, signed, threshold

if TYPE_CHECKING:
    from gloam.evaluation.scores import Metrics, Scores
    from gloam.report.comparison import Comparison, Row
    from gloam.report.stress import Stress


def of_metrics(metrics: Metrics) -> str:
    split = f"'{metrics['split']}'" + (f", {metrics['split_note']}" if "split_note" in metrics else "")
    parts = [_of_scores("Boxes", split, metrics)]
    if "absent_images" in metrics:
        rest = metrics["without_absent"]
        parts.append(
            f"The detections lack {counted(metrics['absent_images'], 'image')}, counted as missed above and "
            "left out below.\n"
            f"Without them: AP50:95 {percent(rest['ap'])}, AP50 {percent(rest['ap50'])}"
        )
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
            aligned(rows),
        ]
    )


def of_stress(result: Stress) -> str:
    scores = dict(result["scores"])
    clean = scores.pop("clean")["0"]
    levels = sorted({level for cells in scores.values() for level in cells})
    rows = [
        [kind, *(percent(cells[level]["ap"]) if level in cells else "-" for level in levels)]
        for kind, cells in scores.items()
    ]
    return (
        f"Box AP50:95 on {result['images']} of the {result['of_images']} images of split "
        f"'{result['split']}': {percent(clean['ap'])} clean\n{aligned([['level', *levels], *rows])}"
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
    return "\n".join([*lines, aligned([("class", "AP50:95", "AP50"), *rows])])


def _of_condition(column: str, table: dict[str, Scores]) -> str:
    rows = [
        (value, percent(one["ap"]), percent(one["ap50"]), str(one["images"])) for value, one in table.items()
    ]
    return aligned([(column, "AP50:95", "AP50", "images"), *rows])
