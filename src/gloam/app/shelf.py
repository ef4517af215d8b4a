"""The models on offer. Each is loaded on first use, and then serves every tab."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gloam.data.classes import match_classes
from gloam.detections import Detections
from gloam.detectors.protocol import Finder, Fitted
from gloam.pipeline.detector import Detector, load
from gloam.pipeline.filters import ClassNames
from gloam.support.errors import GloamError
from gloam.weights.packaged import models


class Shelf:
    """The page opens with the first model, and with `classes` of it chosen."""

    def __init__(self, loaders: Mapping[str, Callable[[], Detector]], classes: ClassNames = None) -> None:
        self.names = [*loaders]
        self._loaders, self._loading = loaders, {name: threading.Lock() for name in loaders}
        self._loaded: dict[str, Detector] = {}
        self._turn = threading.Lock()
        first = self[self.names[0]].with_options(classes=classes)
        self.first_classes = [first.classes[label] for label in first.labels or ()]

    @classmethod
    def of(cls, sources: Sequence[str], classes: ClassNames = None, **options: Any) -> Shelf:
        """The user's own models, then the packaged ones. `options` are those of `gloam.load`."""
        packaged = [*models()]
        return cls({name: partial(load, name, **options) for name in [*sources, *packaged]}, classes)

    def __getitem__(self, name: str) -> Detector:
        with self._loading[name]:
            if name not in self._loaded:
                detector = self._loaders[name]()
                self._loaded[name] = replace(detector, finder=_InTurn(detector.finder, self._turn))
            return self._loaded[name]

    def is_loaded(self, name: str) -> bool:
        return name in self._loaded

    def classes_of(self, names: Sequence[str], first: Sequence[str] = ()) -> list[str]:
        """Each once, though one model may say People and another person."""
        joined = [*first]
        for model in names:
            with suppress(GloamError):  # told in place of its results
                classes = self[model].classes
                known = match_classes(classes, joined)
                joined += [name for label, name in enumerate(classes) if label not in known]
        return joined


class _InTurn:
    """A model keeps state between calls, and one call already takes every core."""

    def __init__(self, finder: Finder, turn: threading.Lock) -> None:
        self._finder, self._turn = finder, turn
        self.traits, self.fit, self.digest = finder.traits, finder.fit, finder.digest

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        with self._turn:
            return self._finder.find(pictures, score, masks)

    def at_size(self, size: int) -> _InTurn:
        return _InTurn(self._finder.at_size(size), self._turn)
