"""What defines a model. The defaults are the published HTC's."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
)
from pydantic.dataclasses import dataclass

from gloam.model.backbones import BACKBONES
from gloam.model.backbones.base import Windowed
from gloam.support.defaults import LEAST_SIZE, LEAST_TILE, check_size

_LONGEST_SIDE = 8192
STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=LEAST_SIZE, le=_LONGEST_SIDE)]

if TYPE_CHECKING:
    BackboneName = str
else:
    BackboneName = Literal[*BACKBONES]

# For each cascade stage: the IoU that makes a RoI positive, its weight in the loss, and the units of
# its dx, dy, dw and dh.
STAGE_IOUS = (0.5, 0.6, 0.7)
STAGE_WEIGHTS = (1.0, 0.5, 0.25)
STAGE_STDS = ((0.1, 0.1, 0.2, 0.2), (0.05, 0.05, 0.1, 0.1), (0.033, 0.033, 0.067, 0.067))

SIZE_DIVISOR = 32  # every backbone's coarsest stride
_MOST_CONVS = 64  # a model is built before its file's tensors are held against it


@dataclass(frozen=True, config=STRICT)
class ModelConfig:
    """Stored in the model file: everything but the weights and class names that inference needs."""

    backbone: BackboneName = "resnet50"

    short_side: Side = 800
    long_side: Side = 1333
    antialias: bool = False
    tile: StrictBool | Annotated[int, Field(ge=LEAST_TILE)] = (
        False  # whether it detects in tiles, or their side
    )
    bgr: bool = False
    pixel_mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    pixel_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (58.395, 57.12, 57.375)

    windowed: Windowed = False
    feature_dropout: Fraction = 0.1  # the share of DINOv2's channels hidden from each training image
    channels: PositiveInt = 256
    anchor_scales: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (8.0,)
    anchor_ratios: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.5, 1.0, 2.0)
    # For each class, which of an anchor's objectness scores stands for it. Empty: one stands for all.
    class_groups: tuple[NonNegativeInt, ...] = ()
    finest_roi: PositiveFloat = 56.0  # RoIs under twice this side are pooled from the finest level
    box_channels: PositiveInt = 1024

    mask_heads: bool = True
    mask_channels: PositiveInt = 256
    mask_convs: Annotated[int, Field(ge=1, le=_MOST_CONVS)] = 4
    semantic_branch: bool = True
    semantic_convs: Annotated[int, Field(ge=0, le=_MOST_CONVS)] = 4
    semantic_classes: PositiveInt | None = None  # None: the object classes and background

    proposals_per_level: PositiveInt = 1000
    proposals: PositiveInt = 1000
    proposal_nms: Fraction = 0.7
    least_score: Fraction = 0.001
    detection_nms: Fraction = 0.5
    voting_iou: Fraction | None = None  # each detection becomes the mean of the boxes this close to it
    most_detections: PositiveInt = 100
    one_box_each: bool = False  # users get an object's box for its likeliest class alone

    def at_size(self, size: int | None) -> Self:
        """With that short side, and the longest side in proportion."""
        if size is None:
            return self
        check_size(size)
        long_side = min(round(self.long_side * size / self.short_side), _LONGEST_SIDE)
        return replace(self, short_side=int(size), long_side=long_side)


@dataclass(frozen=True, config=STRICT)
class LossConfig:
    """Which anchors and RoIs are trained on. Counts are for one image."""

    anchors: PositiveInt = 256
    positive_anchors: PositiveInt = 128
    anchor_positive_iou: Fraction = 0.7
    anchor_negative_iou: Fraction = 0.3
    anchors_inside_only: bool = True
    proposals_per_level: PositiveInt = 2000
    proposals: PositiveInt = 2000
    rois: PositiveInt = 512
    positive_rois: PositiveInt = 128
    mask_rois: PositiveInt = 128
    box_beta: PositiveFloat = 1.0
    overlap_weight: NonNegativeFloat = 0.0  # of 1 - GIoU, beside the loss on a box's deltas
    overlap_scores: bool = False  # an object's score is taught to be its box's IoU, and not 1
    mask_weight: PositiveFloat = 1.0
    semantic_weight: PositiveFloat = 0.2
    teacher_weight: PositiveFloat = 1.0  # of all that is learned from a teacher, if there is one
