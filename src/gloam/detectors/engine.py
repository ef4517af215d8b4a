"""What runs a model for an `HtcFinder`: PyTorch here, or a runtime in `export.runtimes`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch

from gloam.acceleration.replays import Replays
from gloam.detectors.batching import stack
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.model.structures import Images, Predictions, to_device
from gloam.support.devices import inference_dtype, memory_explained, precision, reuse_freed_memory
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
