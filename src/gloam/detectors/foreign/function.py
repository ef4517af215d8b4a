"""A user's own function as a detector."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from gloam.detections import Detections
from gloam.detectors.foreign.answers import read_answer
from gloam.detectors.foreign.common import detections, limits_for, scaled_size
from gloam.detectors.protocol import Fitted, Traits
from gloam.media.images import to_bytes
from gloam.support.errors import GloamError

type Function = Callable[[np.ndarray], Any]  # takes (H, W, 3) uint8 RGB


class FunctionFinder:
    def __init__(self, function: Function, classes: Any, size: int | None = None) -> None:
        """Without `size`, the function sees each picture as it is."""
        self._function, self._given, self._size = function, _class_names(classes), size
        # A list with gaps repeats a name such as N/A, and each class counts once.
        distinct = tuple(dict.fromkeys(self._given))
        self._places = np.array([distinct.index(name) for name in self._given])
        inner = function.func if isinstance(function, partial) else function
        name = getattr(inner, "__name__", type(inner).__name__)
        self.traits = Traits(name=f"The function {name}", classes=distinct, size=size or Traits.size)

    def fit(self, pixels: np.ndarray) -> Fitted:
        height, width = pixels.shape[:2]
        if self._size:
            size = scaled_size(pixels, limits_for(pixels, self._size))
            pixels = cv2.resize(
                pixels, size, interpolation=cv2.INTER_AREA if size[0] < width else cv2.INTER_LINEAR
            )
        return Fitted(pixels, width, height)

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        return [self._find(picture, score) for picture in pictures]

    def at_size(self, size: int) -> FunctionFinder:
        return FunctionFinder(self._function, self._given, size)

    def digest(self) -> str:
        described = repr((_description(self._function), self._given, self._size))
        return hashlib.sha256(described.encode()).hexdigest()[:12]

    def _find(self, picture: Fitted, score: float) -> Detections:
        height, width = picture.pixels.shape[:2]
        given = self._function(to_bytes(picture.pixels).copy())  # which it may draw on
        try:
            boxes, scores, labels = read_answer(given, self._given, width, height)
        except ValueError as error:
            raise GloamError(f"{self.traits.name} returned {error}.") from error
        return detections(boxes, scores, self._places[labels], self.traits.classes, picture, score)


def _class_names(classes: Any) -> tuple[str, ...]:
    if isinstance(classes, str):
        classes = [name.strip() for name in classes.split(",")]
    elif isinstance(classes, Mapping):  # as Ultralytics and transformers keep them
        classes = [classes.get(label) for label in range(len(classes))]
    names = list(classes) if isinstance(classes, Sequence | np.ndarray) else []
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise GloamError(
            "A function needs the names of its labels, in order from 0. Pass classes=['person', 'car']."
        )
    return tuple(map(str, names))


def _description(value: Any, depth: int = 3) -> Any:
    """A function's code and the plain values bound to it, alike in any process. Weights are not seen."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        parts = [value.__func__]
    elif inspect.isfunction(value):
        bound = inspect.getclosurevars(value).nonlocals.values()
        parts = [value.__qualname__, value.__code__, *(value.__defaults__ or ()), *bound]
    elif inspect.iscode(value):
        parts = [value.co_code, *value.co_names, *value.co_consts]
    else:
        return type(value).__qualname__
    return [_description(part, depth - 1) for part in parts] if depth else None
