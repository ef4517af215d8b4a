"""All that the rest of gloam knows of a detector: pictures in, detections out, and class names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from gloam.detections import Detections


class Fitted(NamedTuple):
    """A picture at the size at which a model sees it."""

    pixels: np.ndarray  # (h, w, 3) as `read_image` gives them, with no padding
    width: int  # of the original
    height: int


@dataclass(frozen=True, kw_only=True)
class Traits:
    name: str  # for reports
    classes: tuple[str, ...]
    size: int = 640  # the short side at which it sees a picture, and so the side of a tile
    has_masks: bool = False
    tile: bool | int = False  # whether it was trained on tiles, or their side
    one_box_each: bool = False  # whether to drop an object's boxes for its less likely classes
    least_score: float = 0.001  # down to which detections count towards AP
    same_object_iou: float = 0.5  # between two tiles' boxes
    device: str = "cpu"
    precision: str = "float32"
    batch: int = 1  # the most pictures that are worth handing over at once
    effort: float = 1.0  # a picture's cost beside the fast preset's on a CPU; a guess, and not a timing
    notes: Mapping[str, Any] = field(default_factory=dict)  # how it was made


class Finder(Protocol):
    @property
    def traits(self) -> Traits: ...

    def fit(self, pixels: np.ndarray) -> Fitted:
        """Any thread may call it. Fitting the result's pixels again leaves their size as it is."""

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        """What scores above `score`, in the originals' pixels. No picture changes another's result."""

    def at_size(self, size: int) -> Finder:
        """The same model with another `Traits.size`, or a GloamError that says why there is none."""

    def digest(self) -> str:
        """Tells this model, as it is set, from any other."""
