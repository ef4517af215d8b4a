"""What was tested, as every page names it."""

from collections.abc import Mapping
from typing import TypedDict

from gloam.data.dataset import Dataset
from gloam.pipeline.detector import Detector
from gloam.pipeline.flow import Request
from gloam.support.defaults import Tile
from gloam.support.files import short_path


class Subject(TypedDict):
    model: str  # or the file of saved detections
    precision: str | None  # unknown for saved detections
    options: list[str]  # phrases on how it was run
    notes: list[str]  # sentences on how saved detections were read
    data: str
    split: str


def options_of(
    detector: Detector | None, mapping: Mapping[str, str] | None, size: int | None, tile: Tile = None
) -> list[str]:
    options = [] if detector else ["saved detections"]
    if detector:
        options += [f"size {size} px"] * bool(size)
        options += ["in tiles"] * bool(Request(tile=tile).tile_for(detector.traits))
        if detector.labels:
            options.append(f"only {', '.join(detector.classes[label] for label in detector.labels)}")
    return [*options, *(f"its {ours} scored as {theirs}" for ours, theirs in (mapping or {}).items())]


def data_name(dataset: Dataset) -> str:
    """A file's own name, such as data.yaml, says too little."""
    source = dataset.source.resolve()
    return source.name if source.is_dir() else short_path(source)
