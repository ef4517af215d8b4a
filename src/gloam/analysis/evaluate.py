"""Scoring a model, or saved detections, on labelled images."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from gloam.data.coco.writing import write_detections
from gloam.data.conditions import with_conditions
from gloam.data.formats import open_dataset
from gloam.data.leaks import NO_EXPOSURE, Exposure
from gloam.data.splits import for_scoring, split_note
from gloam.defaults import DETECTIONS_NAME, METRICS_NAME, REPORT_NAME, Tile
from gloam.errors import GloamError
from gloam.evaluation.brightness import with_brightness
from gloam.evaluation.matching import match
from gloam.evaluation.results import from_file, shared_classes
from gloam.evaluation.saved import MATCHES_NAME, save_matches
from gloam.evaluation.scores import Metrics, measure
from gloam.files import PathLike, all_or_none, new_file, write_json
from gloam.interrupts import deferred_interrupt
from gloam.report.evaluation import write_report
from gloam.report.pages import short_path
from gloam.team import ALONE, Team, joined
from gloam.weights.packaged import packaged
from gloam.wording import split_title

if TYPE_CHECKING:
    from gloam.inference.detector import Detector


def evaluate(
    data: PathLike,
    model: PathLike | Detector | None = None,
    *,
    detections: PathLike | None = None,
    split: str | None = None,
    conditions: PathLike | None = None,
    mapping: Mapping[str, str] | None = None,
    tile: Tile = None,
    stride: int = 1,
    out: PathLike | None = None,
    size: int | None = None,
    device: str | None = None,
) -> Metrics:
    """COCO scores on one split. With `out`, also writes them, the report and a model's detections."""
    if model is not None and detections is not None:
        raise GloamError("Give either a model or a file of detections, not both.")
    if detections is not None and (tile or size):
        option = "--tile" if tile else "--size"
        raise GloamError(f"{option} is for a model, not for saved detections. Use it with 'gloam detect'.")
    folder = None if out is None else Path(out)
    names = [METRICS_NAME, REPORT_NAME, MATCHES_NAME, *([] if detections else [DETECTIONS_NAME])]
    products = [new_file(folder / name) for name in names] if folder else []
    with ExitStack() as stack:
        team, detector = (ALONE, None) if detections is not None else _detector(model, size, device, stack)
        whole = open_dataset(data, need_images=detections is None, stride=stride)
        if conditions is not None:
            whole = with_conditions(whole, Path(conditions))
        exposure = Exposure.from_notes(detector.notes) if detector else NO_EXPOSURE
        name, part = for_scoring(whole, split, exposure)
        if detections is not None:
            results, labels = from_file(Path(detections), part, whole, mapping)
        elif detector:
            from gloam.evaluation.running import from_model

            pairs, digest = shared_classes(detector.classes, whole, mapping), detector.digest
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
        matches = match(lit, results, labels)
        metrics = measure(matches, name, split_note(whole, name, exposure, stride))
        if folder is None:
            return metrics
        options = [f"Its {ours} is scored as {theirs}." for ours, theirs in (mapping or {}).items()]
        options += ["It detects in tiles."] * bool(tile)
        options += [f"It sees pictures with a short side of {size} px."] * bool(size)
        with deferred_interrupt(), all_or_none(products):
            if detections is None:
                write_detections(folder / DETECTIONS_NAME, part, labels, results)
            write_json(folder / METRICS_NAME, metrics, indent=2)
            save_matches(matches, split_title(name, metrics.get("split_note")), folder)
            write_report(folder / REPORT_NAME, matches, metrics, _title(detections or model), options)
        return metrics

    return team.from_leader(scored)


def _detector(
    model: PathLike | Detector | None, size: int | None, device: str | None, stack: ExitStack
) -> tuple[Team, Detector]:
    # Saved detections are scored without PyTorch, which takes seconds to import.
    from gloam.inference.detector import Detector, device_for, load

    if isinstance(model, Detector):
        return stack.enter_context(joined(model.engine.device))[0], model.at_size(size)
    team, where = stack.enter_context(joined(device_for(model, device)))
    return team, load(model, size=size, device=str(where))


def _title(source: PathLike | Detector | None) -> str:
    if source is not None and not isinstance(source, str | os.PathLike):
        return "A gloam model"
    return f"gloam's {known.name} model" if (known := packaged(source)) else short_path(source or "")
