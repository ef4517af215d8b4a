"""Find objects in dark, hazy and bad-weather pictures."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gloam.analysis.compare import compare
    from gloam.analysis.evaluate import evaluate
    from gloam.analysis.stress import stress
    from gloam.data.audit import check
    from gloam.data.convert import convert
    from gloam.detections import Detections
    from gloam.detectors.export.writing import export
    from gloam.masks.export import make_masks
    from gloam.pipeline.detector import Detector, load
    from gloam.pipeline.job import detect
    from gloam.support.errors import GloamError
    from gloam.training.train import Run, train
    from gloam.weights.mmdet.convert import import_mmdet
    from gloam.weights.packaged import models

__all__ = [
    "Detections",
    "Detector",
    "GloamError",
    "Run",
    "check",
    "compare",
    "convert",
    "detect",
    "evaluate",
    "export",
    "import_mmdet",
    "load",
    "make_masks",
    "models",
    "stress",
    "train",
]

# Imported on first use: PyTorch takes seconds to load, and `gloam --help` must not wait for it.
_HOMES = {
    "Detections": "detections",
    "Detector": "pipeline.detector",
    "GloamError": "support.errors",
    "Run": "training.train",
    "check": "data.audit",
    "compare": "analysis.compare",
    "convert": "data.convert",
    "detect": "pipeline.job",
    "evaluate": "analysis.evaluate",
    "export": "detectors.export.writing",
    "import_mmdet": "weights.mmdet.convert",
    "load": "pipeline.detector",
    "make_masks": "masks.export",
    "models": "weights.packaged",
    "stress": "analysis.stress",
    "train": "training.train",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'gloam' has no attribute '{name}'")
        return getattr(importlib.import_module(f"gloam.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
