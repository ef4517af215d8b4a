"""Scoring a model, or saved detections, on labelled images."""

from pathlib import Path

from gloam.data.coco.writing import sample_entry, write_detections
from gloam.data.formats import open_dataset
from gloam.data.splits import Exposure, for_scoring
from gloam.defaults import DETECTIONS_NAME, METRICS_NAME
from gloam.errors import GloamError
from gloam.evaluation.results import from_file, from_model, shared_classes
from gloam.evaluation.scores import Metrics, measure
from gloam.files import PathLike, new_file, write_json
from gloam.inference.detector import Detector, load


def evaluate(
    data: PathLike,
    model: PathLike | Detector | None = None,
    *,
    detections: PathLike | None = None,
    split: str | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> Metrics:
    """COCO scores on one split. With `out`, also writes metrics.json and a model's detections.json."""
    if model is not None and detections is not None:
        raise GloamError("Give either a model or a file of detections, not both.")
    folder = None if out is None else Path(out)
    if folder:
        for product in [METRICS_NAME] if detections else [METRICS_NAME, DETECTIONS_NAME]:
            new_file(folder / product)
    whole = open_dataset(data, need_images=detections is None)
    if detections is not None:
        name, part = for_scoring(whole, split)
        metrics = measure(part, name, *from_file(Path(detections), part, whole))
    else:
        detector = model if isinstance(model, Detector) else load(model, device=device)
        name, part = for_scoring(whole, split, Exposure.from_notes(detector.notes))
        pairs = shared_classes(detector.classes, whole)
        results = from_model(detector, part, pairs)
        metrics = measure(part, name, results, list(pairs.values()))
        if folder:
            file = folder / DETECTIONS_NAME
            entries = [sample_entry(sample, file) for sample in part.samples]
            known = {label + 1: whole.classes[label] for label in sorted(pairs.values())}
            write_detections(file, known, list(zip(entries, results, strict=True)))
    if folder:
        write_json(folder / METRICS_NAME, metrics, indent=2)
    return metrics
