"""What runs a model for a `Detector`: PyTorch here, or a runtime in `export.runtimes`."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch

from gloam.devices import inference_dtype, memory_explained, precision, reuse_freed_memory
from gloam.inference.batching import stack
from gloam.inference.replays import Replays
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.model.structures import Images, Predictions, to_device
from gloam.weights.model_file import weights_digest


class Engine(Protocol):
    config: ModelConfig
    classes: tuple[str, ...]
    device: torch.device

    def predict(self, pictures: Sequence[np.ndarray], score: float, masks: bool) -> Predictions:
        """For resized pictures of one padded size. The result is on the host."""

    def digest(self) -> str:
        """Tells this model's weights from any other's."""


class TorchEngine:
    def __init__(
        self,
        model: HTC,
        make_batch: Callable[[Sequence[np.ndarray]], Images] = stack,
        *,
        replay: bool = False,
    ) -> None:
        """With `replay`, the weights must not change any more."""
        reuse_freed_memory()
        self.model, self._make_batch = model, make_batch
        self.config, self.classes, self.device = model.config, model.classes, model.device
        self.replays = Replays(model.device) if replay and model.device.type == "cuda" else None

    @torch.inference_mode()
    def predict(self, pictures: Sequence[np.ndarray], score: float, masks: bool) -> Predictions:
        images = self._make_batch(pictures)
        if self.replays is None:
            return to_device(self._network(to_device(images, self.device), masks, score), torch.device("cpu"))
        # A threshold only drops the end of the list, so one graph serves them all.
        found = self.replays.run(partial(self._network, masks=masks, score=0.0), masks, images)
        return found.above(score)

    def digest(self) -> str:
        return weights_digest(self.model)

    def _network(self, images: Images, masks: bool, score: float) -> Predictions:
        if self.model.training:
            self.model.eval()
        remedy = "Close other programs, use another --device, or train with a lower short_side in --config."
        with memory_explained(self.device, remedy), precision(self.device, inference_dtype(self.device)):
            return self.model(images, masks, score)


class RememberingEngine:
    """Answers for its last `size` batches without running them again, at any score from `least_score` up."""

    def __init__(self, engine: Engine, least_score: float, size: int) -> None:
        self._engine, self._least_score, self._size = engine, least_score, size
        self.config, self.classes, self.device = engine.config, engine.classes, engine.device
        self._answers: dict[object, Predictions] = {}  # least recently used first

    def predict(self, pictures: Sequence[np.ndarray], score: float, masks: bool) -> Predictions:
        least = min(score, self._least_score)
        key = (least, masks, *((one.shape, hashlib.sha256(one.tobytes()).digest()) for one in pictures))
        found = self._answers.pop(key, None) or self._engine.predict(pictures, least, masks)
        self._answers[key] = found
        if len(self._answers) > self._size:
            del self._answers[next(iter(self._answers))]
        return found.above(score)

    def digest(self) -> str:
        return self._engine.digest()
