"""How a model is trained."""

import math
from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from gloam.model.config import STRICT, Fraction, Side
from gloam.support.devices import training_dtype

_WARMUP_START = 0.001
_MOSAICS_UNTIL = 5 / 6
_DROPS = (8 / 12, 11 / 12)  # HTC's twelve-epoch schedule, stretched to the length of the run


@dataclass(frozen=True, config=STRICT)
class Recipe:
    """The defaults are the paper's. They also fill in for settings that a stored run is too old to have."""

    epochs: PositiveInt = 10
    least_epoch_images: PositiveInt = 1  # a smaller set is shown several times in each epoch
    batch_size: PositiveInt = 4
    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: PositiveFloat = 0.0025
    weight_decay: NonNegativeFloat = 1e-4
    schedule: Literal["steps", "cosine"] = "steps"
    warmup_steps: NonNegativeInt = 500
    clip_gradients: PositiveFloat | None = None
    trunk_rate: NonNegativeFloat = 0.0  # of DINOv2's last block, as a share of the heads'; 0 keeps it frozen
    trunk_decay: Fraction = 0.85  # each block's rate, as a share of the next one's
    trunk_blocks: PositiveInt | None = None  # only so many last blocks thaw, which shortens a step
    mixed_precision: bool = True  # 16 bits where the device multiplies them, and INT8 for cached features
    flip: Fraction = 0.5
    second_scale: Annotated[float, Field(ge=0.25, le=2)] = 1.0  # of half the pictures shown
    # Short sides, of which each batch draws one. Its pictures are then random crops in random tones.
    sides: tuple[Side, ...] = ()
    mosaic: Fraction = 0.0  # the share of those that join four pictures, until the last sixth of the run
    crop: Side | None = None  # train on squares of this side, round objects and the model's false alarms
    rare_share: Fraction = 0.0  # classes in fewer images than this share of the commonest one's are repeated
    weather: Fraction = 0.0  # the share of pictures shown under one of `gloam stress`'s challenges
    most_masked: PositiveInt | None = None  # how many images SAM labels; the others teach only boxes
    drop_lookalikes: bool = False  # train images that look the same as a val or test image
    save_seconds: NonNegativeFloat = 300.0  # between saves of the run's state within an epoch
    cache_features: bool = False
    loader_processes: NonNegativeInt = 0  # forked, to prepare batches for a card that outruns threads
    compile: bool = False  # DINOv2's blocks, with torch.compile

    def for_fine_tuning(self) -> Recipe:
        """AdamW's steps stay full-sized where little is left to learn. SGD's shrink by themselves."""
        return replace(self, learning_rate=self.learning_rate / 4) if self.optimizer == "adamw" else self

    def dtype_on(self, device: torch.device) -> torch.dtype:
        return training_dtype(device) if self.mixed_precision else torch.float32

    def shows_mosaics(self, step: int, steps_per_epoch: int) -> bool:
        """A run ends on whole scenes, as detection will meet them."""
        return step < _MOSAICS_UNTIL * self.epochs * steps_per_epoch

    def repeats(self, images: int) -> int:
        return math.ceil(self.least_epoch_images / images)

    def steps_per_epoch(self, images: int) -> int:
        return math.ceil(images * self.repeats(images) / self.batch_size)

    def rate_at(self, step: int, steps_per_epoch: int) -> float:
        total = self.epochs * steps_per_epoch
        warmup = self._warmup(steps_per_epoch)
        factor = _WARMUP_START + (1 - _WARMUP_START) * step / warmup if step < warmup else 1.0
        if self.schedule == "cosine":
            factor *= (1 + math.cos(math.pi * step / total)) / 2
        else:
            factor *= 0.1 ** sum(step // steps_per_epoch >= round(drop * self.epochs) for drop in _DROPS)
        return self.learning_rate * factor

    def thaw_at(self, step: int, steps_per_epoch: int) -> float:
        """From 0 to 1. The trunk warms up after the heads, whose first gradients would only harm it."""
        return min(max(step / max(self._warmup(steps_per_epoch), 1) - 1, 0), 1)

    def _warmup(self, steps_per_epoch: int) -> int:
        return min(
            self.warmup_steps, self.epochs * steps_per_epoch // 5
        )  # a short run must not be all warm-up
