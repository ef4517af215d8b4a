"""Find objects in dark, hazy and bad-weather pictures."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gloam.detections import Detections
    from gloam.errors import GloamError
    from gloam.evaluation.evaluate import evaluate
    from gloam.inference.detector import Detector, load
    from gloam.inference.folders import detect
    from gloam.masks.export import make_masks
    from gloam.training.train import Run, train
    from gloam.weights.mmdet.convert import import_mmdet

__all__ = [
    "Detections",
    "Detector",
    "GloamError",
    "Run",
    "detect",
    "evaluate",
    "import_mmdet",
    "load",
    "make_masks",
    "train",
]

# Imported on first use: PyTorch takes seconds to load, and `gloam --help` must not wait for it.
_HOMES = {
    "Detections": "detections",
    "Detector": "inference.detector",
    "GloamError": "errors",
    "Run": "training.train",
    "detect": "inference.folders",
    "evaluate": "evaluation.evaluate",
    "import_mmdet": "weights.mmdet.convert",
    "load": "inference.detector",
    "make_masks": "masks.export",
    "train": "training.train",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'gloam' has no attribute '{name}'")
        return getattr(importlib.import_module(f"gloam.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
