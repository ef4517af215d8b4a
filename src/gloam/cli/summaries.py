"""Results as text for the terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gloam.cli.columns import aligned
from gloam.cli.score_summaries import of_metrics
from gloam.support.wording import counted, percent, printable

if TYPE_CHECKING:
    from gloam.data.audit import Audit
    from gloam.data.convert import Conversion
    from gloam.demo import Demo
    from gloam.detectors.protocol import Traits
    from gloam.pipeline.summary import DetectionSummary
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
    return _card(f"{model.name}: {model.purpose}", facts)


def of_own_model(name: str, traits: Traits) -> str:
    facts = {
        "Classes": ", ".join(traits.classes),
        "Start": traits.notes.get("started_from"),
        "Teacher": traits.notes.get("taught_by"),
        "Terms": "; ".join(traits.notes.get("terms", ()))
        or "None are recorded, beyond those of its own data",
    }
    return _card(name, {key: printable(text) for key, text in facts.items() if text})


def _card(title: str, facts: Mapping[str, str]) -> str:
    lines = (
        textwrap.fill(text, 110, initial_indent=f"  {name:<10}", subsequent_indent=" " * 12)
        for name, text in facts.items()
    )
    return "\n".join([title, *lines])


def of_detection(summary: DetectionSummary) -> str:
    def by_class(counts: Mapping[str, int]) -> str:
        ordered = sorted(counts.items(), key=lambda pair: -pair[1])
        return ", ".join(f"{count} {printable(name)}" for name, count in ordered) or "nothing"

    seen = [counted(summary.images, "image")] * bool(summary.images or not summary.frames)
    seen += [counted(summary.frames, "frame")] * bool(summary.frames)
    dropped = f" ({summary.dropped} more dropped to keep up)" * bool(summary.dropped)
    lines = [f"Found in {' and '.join(seen)}{dropped}: {by_class(summary.objects)}"]
    if summary.frames > 1 and summary.objects and not summary.tracked:
        lines.append("That counts an object in each of its frames. --track counts it once.")
    for number, line in enumerate(summary.lines, 1):
        ways = (f"{way}: {by_class(counts)}" for way, counts in line["crossings"].items())
        lines.append(f"Line {number}, going {'; going '.join(ways)}")
    for number, zone in enumerate(summary.zones, 1):
        stay = sum(zone["seconds"].values())
        lines.append(f"Zone {number}: {by_class(zone['entries'])} entered, for {stay:.1f} s in all")
    return "\n".join([*lines, f"Results are in {summary.folder}"])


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
        aligned([("split", "images", "boxes"), *splits]),
        aligned([("class", "boxes"), *((name, str(count)) for name, count in audit["by_class"].items())]),
        aligned([("size", "boxes"), *((name, str(count)) for name, count in audit["by_size"].items())]),
    ]
    problems = [f"  {problem['kind']}: {printable(problem['message'])}" for problem in audit["problems"]]
    return "\n\n".join([*parts, "\n".join([counted(len(problems), "problem"), *problems])])


def of_conversion(conversion: Conversion) -> str:
    wrote = f"Wrote {counted(conversion.images, 'image')} and {conversion.boxes} boxes to {conversion.folder}"
    return "\n".join([wrote, *(f"  Note: {printable(change)}" for change in conversion.changes)])
