"""Scoring a model, or saved detections, on labelled images."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from gloam.data.coco.writing import write_detections
from gloam.data.conditions import with_conditions
from gloam.data.formats import open_dataset
from gloam.data.leaks import NONE_SEEN, SeenImages
from gloam.data.splits import for_scoring, split_note
from gloam.detectors.opening import ModelSource, device_for
from gloam.evaluation.brightness import with_brightness
from gloam.evaluation.matching import match
from gloam.evaluation.outside.numbering import Numbering
from gloam.evaluation.results import Saved, from_file, title_of
from gloam.evaluation.running import from_model, scored_pairs
from gloam.evaluation.saved import MATCHES_NAME, save_matches
from gloam.evaluation.scores import Metrics, measure
from gloam.evaluation.subject import Subject, data_name, options_of
from gloam.pipeline.detector import Detector, load
from gloam.pipeline.filters import ClassNames
from gloam.report.evaluation import write_report
from gloam.support.defaults import DETECTIONS_NAME, METRICS_NAME, REPORT_NAME, Precision, Tile
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, all_or_none, new_file, write_json
from gloam.support.interrupts import deferred_interrupt
from gloam.support.team import ALONE, Team, joined, launched_together
from gloam.support.wording import split_title


def evaluate(
    data: PathLike,
    model: ModelSource | Detector = None,
    *,
    detections: Saved | None = None,
    numbering: Numbering = None,
    split: str | None = None,
    conditions: PathLike | None = None,
    mapping: Mapping[str, str] | None = None,
    tile: Tile = None,
    stride: int = 1,
    out: PathLike | None = None,
    size: int | None = None,
    classes: ClassNames = None,
    precision: Precision = "auto",
    device: str | None = None,
) -> Metrics:
    """COCO scores on one split. With `out`, also writes them, the report and a model's detections."""
    if model is not None and detections is not None:
        raise GloamError("Give either a model or a file of detections, not both.")
    if detections is not None and (tile or size or classes or precision != "auto"):
        option = "--tile" if tile else "--size" if size else "--classes" if classes else "--precision"
        raise GloamError(f"{option} is for a model, not for saved detections. Use it with 'gloam detect'.")
    if detections is None and numbering is not None:
        raise GloamError("--numbering is for saved detections. Leave it out, or give --detections.")
    notes: list[str] = []
    folder = None if out is None else Path(out)
    names = [METRICS_NAME, REPORT_NAME, MATCHES_NAME, *([DETECTIONS_NAME] if detections is None else [])]
    products = [new_file(folder / name) for name in names] if folder else []
    with ExitStack() as stack:
        team, detector = ALONE, None
        if detections is None:
            team, device = _team(model, device, stack)
            detector = load(model, size=size, classes=classes, precision=precision, device=device)
        whole = open_dataset(data, need_images=detections is None, stride=stride)
        if conditions is not None:
            whole = with_conditions(whole, Path(conditions))
        seen_images = SeenImages.from_notes(detector.traits.notes) if detector else NONE_SEEN
        name, part = for_scoring(whole, split, seen_images)
        coverage = None
        if detections is not None:
            results, labels, coverage = from_file(detections, part, whole, mapping, numbering, notes.append)
        elif detector:
            pairs, digest = scored_pairs(detector, whole, mapping), detector.digest
            team.check_same(
                lambda: {
                    "data": part.signature(),
                    "model": digest(),
                    "classes": [*pairs.items()],
                    "--tile": tile,
                }
            )
            results, labels = from_model(detector, part, pairs, tile, team), sorted(set(pairs.values()))
        lit = with_brightness(part, team)

    def scored() -> Metrics:
        matches = match(lit, results, labels, coverage)
        note = split_note(whole, name, seen_images, stride)
        metrics = measure(matches, name, note, detector.precision if detector else None)
        if folder is None:
            return metrics
        subject: Subject = {
            "model": detector.traits.name if detector else title_of("" if detections is None else detections),
            "precision": metrics.get("precision"),
            "options": options_of(detector, mapping, size, tile),
            "notes": notes,
            "data": data_name(whole),
            "split": split_title(name, note),
        }
        with deferred_interrupt(), all_or_none(products):
            if detections is None:
                write_detections(folder / DETECTIONS_NAME, part, labels, results)
            write_json(folder / METRICS_NAME, metrics, indent=2)
            save_matches(matches, subject, metrics["unscored_classes"], folder)
            write_report(folder / REPORT_NAME, matches, metrics, subject)
        return metrics

    return team.from_leader(scored)


def _team(model: ModelSource | Detector, device: str | None, stack: ExitStack) -> tuple[Team, str | None]:
    """The processes that share the job, and this one's device."""
    if not launched_together():
        return ALONE, device
    import torch  # which takes seconds, and some detectors do without

    wanted = model.traits.device if isinstance(model, Detector) else device_for(model, device)
    team, where = stack.enter_context(joined(torch.device(wanted)))
    return team, str(where)
