"""What runs a model for an `HtcFinder`: PyTorch here, or a runtime in `export.runtimes`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Protocol, cast

import numpy as np
import torch

from gloam.detectors import speedups
from gloam.detectors.batching import stack
from gloam.detectors.changes import Snapshot, snapshot
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.model.structures import Images, Predictions, to_device
from gloam.support.defaults import Precision
from gloam.support.devices import memory_explained, precision, reuse_freed_memory
from gloam.support.errors import GloamError
from gloam.weights.model_file import weights_digest

_HOST = torch.device("cpu")


class Engine(Protocol):
    config: ModelConfig
    classes: tuple[str, ...]
    device: torch.device
    precision: str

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
        precision: Precision = "auto",
    ) -> None:
        """From now on the model may change only through `lend`."""
        reuse_freed_memory()
        self.model, self._make_batch = model, make_batch
        self.config, self.classes, self.device = model.config, model.classes, model.device
        self.precision = speedups.chosen_precision(precision, model)
        shares_cores = self.device.type == "cpu" and speedups.PRESENT
        self._cores = speedups.Cores().shared if shares_cores else nullcontext
        self._replay = replay and self.device.type == "cuda"
        self._as_lent: Snapshot | None = None
        self._as_last_run: Snapshot | None = None
        self._accelerate(speedups.PRESENT)

    def __reduce__(self) -> tuple[object, ...]:
        """Kernels cannot be copied or pickled, so a copy makes its own."""
        return partial(TorchEngine, replay=self._replay, precision=cast(Precision, self.precision)), (
            self.model,
            self._make_batch,
        )

    def lend(self) -> HTC:
        """The plain model, for a user who may change it at any later time."""
        self._as_lent = self._as_lent or snapshot(self.model)
        self._as_last_run = None
        return self.model

    @torch.inference_mode()
    def predict(self, pictures: Sequence[np.ndarray], score: float, masks: bool) -> Predictions:
        self._follow_changes()
        if self.network.training:
            self.network.eval()
        images, network = self._make_batch(pictures), self.network
        if self.replays is None:
            found = self._run_plainly(network, self.precision, images, masks, score)
        else:  # A threshold only drops the end of the list, so one graph serves them all.
            run = partial(self._run, network, self.precision, masks=masks, score=0.0)
            found = self.replays.run(run, masks, images).above(score)
        if not _is_finite(found) and self.precision != "float32":
            found = self._run_plainly(self.model.eval(), "float32", images, masks, score)
        if not _is_finite(found):
            raise GloamError("The model's scores overflow on this picture. Train it again at a lower rate.")
        return found

    def digest(self) -> str:
        return weights_digest(self.model)

    def _accelerate(self, wanted: bool) -> None:
        self.network = speedups.for_inference(self.model, self.precision) if wanted else self.model
        self.replays = speedups.Replays(self.device) if wanted and self._replay else None

    def _follow_changes(self) -> None:
        if self._as_lent and (now := snapshot(self.model)) != self._as_last_run:
            # A hook or a layer of the user's own needs the plain model, for as long as it is there.
            self._accelerate(speedups.PRESENT and now.structure == self._as_lent.structure)
            self._as_last_run = now

    def _run_plainly(self, network: HTC, name: str, images: Images, masks: bool, score: float) -> Predictions:
        return to_device(self._run(network, name, to_device(images, self.device), masks, score), _HOST)

    def _run(self, network: HTC, name: str, images: Images, masks: bool, score: float) -> Predictions:
        # On a CPU, an accelerated model's layers each know their own type.
        dtype = torch.float32 if self.device.type == "cpu" else getattr(torch, name)
        remedy = "Close other programs, or use a lower --size or another --device."
        with memory_explained(self.device, remedy), precision(self.device, dtype), self._cores():
            return network(images, masks, score)


def _is_finite(found: Predictions) -> bool:
    return all(bool(part.isfinite().all()) for part in (found.scores, found.masks) if part is not None)
