"""gloam's own models as detectors, whichever engine runs them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any

import numpy as np

from gloam.detections import Detections
from gloam.detectors.batching import padded, resize
from gloam.detectors.engine import Engine, TorchEngine
from gloam.detectors.protocol import Fitted, Traits
from gloam.model.backbones import BACKBONES
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.model.structures import Predictions
from gloam.support.errors import GloamError

_ACCELERATOR_BATCH = 4
_ACCELERATOR_GAIN = 20
_USUAL_SIDE = 480


class HtcFinder:
    def __init__(
        self,
        engine: Engine,
        name: str = "A gloam model",
        notes: Mapping[str, Any] | None = None,
        config: ModelConfig | None = None,
    ) -> None:
        """`config` is the engine's, at another size."""
        self.engine, self.config = engine, config or engine.config
        on_cpu = engine.device.type == "cpu"
        effort = BACKBONES[self.config.backbone].effort * (self.config.short_side / _USUAL_SIDE) ** 2
        self.traits = Traits(
            name=name,
            classes=engine.classes,
            size=self.config.short_side,
            has_masks=self.config.mask_heads,
            tile=self.config.tile,
            one_box_each=self.config.one_box_each,
            least_score=self.config.least_score,
            same_object_iou=self.config.detection_nms,
            device=str(engine.device),
            precision=engine.precision,
            batch=1 if on_cpu else _ACCELERATOR_BATCH,
            effort=effort if on_cpu else effort / _ACCELERATOR_GAIN,
            notes=notes or {},
        )

    @property
    def module(self) -> HTC:
        if not isinstance(self.engine, TorchEngine):
            raise GloamError("An exported model has no PyTorch module. Load the model that it was made from.")
        return self.engine.lend()

    def fit(self, pixels: np.ndarray) -> Fitted:
        return Fitted(resize(pixels, self.config), pixels.shape[1], pixels.shape[0])

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        # Only pictures of one padded size share a batch, since padding changes a transformer's features.
        alike = defaultdict(list)
        for index, picture in enumerate(pictures):
            alike[*map(padded, picture.pixels.shape[:2])].append(index)
        results: dict[int, Detections] = {}
        for indices in (
            part for same in alike.values() for part in batched(same, self.traits.batch, strict=False)
        ):
            found = self.engine.predict([pictures[index].pixels for index in indices], score, masks)
            results |= {at: self._detections(found, row, pictures[at]) for row, at in enumerate(indices)}
        return [results[index] for index in range(len(pictures))]

    def at_size(self, size: int) -> HtcFinder:
        if size == self.traits.size:
            return self
        if not isinstance(self.engine, TorchEngine):
            raise GloamError(
                f"This export works at {self.config.short_side} px alone. Leave out --size, or export the "
                "model again with it."
            )
        return HtcFinder(self.engine, self.traits.name, self.traits.notes, self.engine.config.at_size(size))

    def digest(self) -> str:
        resized = self.config.short_side != self.engine.config.short_side
        variant = self.traits.notes.get("variant", "")  # which shares its weights with another model
        return (
            self.engine.digest()
            + f" as {variant}" * bool(variant)
            + f" at {self.config.short_side} px" * resized
        )

    def _detections(self, found: Predictions, row: int, picture: Fitted) -> Detections:
        valid = found.valid[row]
        height, width = picture.pixels.shape[:2]
        return Detections(
            boxes=found.boxes[row, valid].numpy(),
            scores=found.scores[row, valid].numpy(),
            labels=found.labels[row, valid].numpy(),
            classes=self.traits.classes,
            width=width,
            height=height,
            mask_grids=None if found.masks is None else found.masks[row, valid].numpy(),
        ).resized(picture.width, picture.height)
