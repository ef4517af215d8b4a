"""The object that users call on pictures."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, TypeGuard, Unpack, overload

import numpy as np

from gloam.detections import Detections
from gloam.detectors.opening import ModelSource, open_finder
from gloam.detectors.protocol import Finder, Traits
from gloam.media.images import ImageSource, read_image
from gloam.media.kinds import is_moving
from gloam.media.live import LiveSource, is_live, public_name
from gloam.media.recall import Recall, while_held
from gloam.pipeline.feed import Feed, frame_of
from gloam.pipeline.filters import (
    ClassNames,
    Thresholds,
    chosen_labels,
    of_labels,
    one_box_each,
    thresholds_by_label,
)
from gloam.pipeline.flow import Picture, Request, Result, Skip, results
from gloam.pipeline.sources import find_sources
from gloam.pipeline.tracking import WEAKEST, Tracker
from gloam.support.console import log
from gloam.support.defaults import SCORE, Precision, Tile, check_size
from gloam.support.errors import GloamError
from gloam.support.files import PathLike

_RECENT_PICTURES = 4
_SCORING_BELOW = 0.01  # a threshold this low is for AP, which gains from every likely class


class CallOptions(TypedDict, total=False):
    score: float
    masks: bool
    tile: Tile
    size: int | None
    classes: ClassNames
    white_level: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Finds objects in pictures. Make one with `gloam.load`."""

    finder: Finder
    labels: tuple[int, ...] | None = None  # the only classes that it reports; None: all
    thresholds: Mapping[int, float] = field(default_factory=dict)  # by label, in place of `score`
    # Keeps the latest results' pictures in memory, so that they can be drawn.
    _recent: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=_RECENT_PICTURES))

    @property
    def traits(self) -> Traits:
        return self.finder.traits

    @property
    def classes(self) -> tuple[str, ...]:
        return self.traits.classes

    @property
    def precision(self) -> str:
        return self.traits.precision

    @property
    def model(self) -> Any:
        """The PyTorch module."""
        if not hasattr(type(self.finder), "module"):
            raise GloamError(f"{self.traits.name} has no PyTorch module.")
        return self.finder.module  # type: ignore[attr-defined]

    def digest(self) -> str:
        """Tells this model, as it is set, from any other."""
        return self.finder.digest() + (f" for labels {self.labels}" if self.labels else "")

    def with_options(
        self, size: int | None = None, classes: ClassNames = None, thresholds: Thresholds = None
    ) -> Detector:
        """The same model, seeing a short side of `size` px and reporting only `classes`."""
        if size is not None:
            check_size(size)
        finder = self.finder if size is None else self.finder.at_size(int(size))
        return replace(
            self,
            finder=finder,
            labels=chosen_labels(classes, self.classes) or self.labels,
            thresholds=thresholds_by_label(thresholds, self.classes) or self.thresholds,
        )

    @overload
    def __call__(
        self, source: list[ImageSource] | tuple[ImageSource, ...], **options: Unpack[CallOptions]
    ) -> list[Detections]: ...

    @overload
    def __call__(self, source: ImageSource, **options: Unpack[CallOptions]) -> Detections: ...

    def __call__(
        self,
        source: ImageSource | list[ImageSource] | tuple[ImageSource, ...],
        *,
        score: float = SCORE,
        masks: bool = False,
        tile: Tile = None,
        size: int | None = None,
        classes: ClassNames = None,
        white_level: int | None = None,
    ) -> Detections | list[Detections]:
        """The objects that score above `score`: one result for a picture, a list for a list."""
        detector, request = self.with_options(size, classes), Request(score, masks, tile)
        if isinstance(source, list | tuple):
            return [*detector._found((_picture(one, white_level) for one in source), request)]
        (found,) = detector._found([_picture(source, white_level)], request, ahead=False)
        return found

    def stream(
        self,
        sources: Iterable[ImageSource] | PathLike | int,
        *,
        score: float = SCORE,
        masks: bool = False,
        tile: Tile = None,
        stride: int = 1,
        track: bool = False,
        seconds: float | None = None,
        size: int | None = None,
        classes: ClassNames = None,
        white_level: int | None = None,
    ) -> Iterator[Detections]:
        """One result for each picture of an iterable, a video, a folder, a glob pattern or a camera."""
        detector, feed = self.with_options(size, classes), Feed(stride, seconds, white_level)
        request = Request(score, masks, tile)
        request.check(self.traits)
        if not isinstance(sources, str | os.PathLike | int):
            if not isinstance(sources, Iterable) or _is_one_picture(sources):
                raise GloamError("stream takes many pictures. For one, call detector(picture).")
            return detector._found(_pictures(sources, feed), request, track, white_level=white_level)
        files, live, unread = find_sources([sources])
        if live:
            return detector._from_camera(live[0], feed, request, track)
        for _, message in unread:
            log.warning("%s", message)
        return detector._found(feed.of_files(files), request, track, white_level=white_level)

    def run(
        self,
        pictures: Iterable[Picture],
        request: Request,
        skip: Skip | None = None,
        ahead: bool = True,
        tracked: Callable[[Picture], bool] | None = None,
    ) -> Iterator[Result]:
        """`flow.results`, filtered. Pictures to be `tracked` keep the weak boxes that a tracker uses."""
        request.check(self.traits)
        thresholds = self._thresholds(request)
        least = min(float(thresholds.min()), WEAKEST if tracked else 1)
        distinct = self.traits.one_box_each and request.score >= _SCORING_BELOW
        for result in results(self.finder, pictures, replace(request, score=least), skip, ahead):
            found = result.found
            if tracked and tracked(result.picture):
                found = one_box_each(found)
            else:
                found = one_box_each(found) if distinct else found
                found = found[found.scores > thresholds[found.labels]] if least < thresholds.max() else found
            yield result._replace(found=of_labels(found, self.labels))

    def tracker(self, request: Request) -> Tracker:
        return Tracker(self._thresholds(request))

    def _thresholds(self, request: Request) -> np.ndarray:
        """(classes,)"""
        return np.array([self.thresholds.get(label, request.score) for label in range(len(self.classes))])

    def _from_camera(
        self, source: str | int, feed: Feed, request: Request, track: bool
    ) -> Iterator[Detections]:
        with LiveSource(source, feed.white_level) as camera:
            yield from self._found(feed.of_camera(camera, public_name(source)), request, track, ahead=False)

    def _found(
        self,
        pictures: Iterable[Picture],
        request: Request,
        track: bool = False,
        ahead: bool = True,
        white_level: int | None = None,
    ) -> Iterator[Detections]:
        """Each video is tracked apart. Images that follow each other are one sequence."""
        flow = self.run(pictures, request, None, ahead, (lambda _: True) if track else None)
        for _, own in itertools.groupby(flow, lambda result: result.picture.frame and result.picture.name):
            tracker = self.tracker(request) if track else None
            for picture, found, pixels in own:
                self._recent.append(pixels)
                found = replace(found, recall=_recall(picture, pixels, white_level))
                yield tracker.follow(found, pixels) if tracker else found


def _is_one_picture(sources: object) -> bool:
    """Its rows would pass for narrow grey pictures."""
    shape: tuple[int, ...] = getattr(sources, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] in (1, 3, 4))


def _has_frames(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike) and os.path.exists(source) and is_moving(Path(source))


def _pictures(sources: Iterable[ImageSource], feed: Feed) -> Iterator[Picture]:
    for index, source in enumerate(sources):
        if _has_frames(source):
            yield from feed.of_files({Path(source).absolute(): os.fspath(source)})
        elif index % feed.stride == 0:
            # Arrays are read at once: a camera loop may refill the same buffer for its next frame.
            yield _picture(source.copy() if isinstance(source, np.ndarray) else source, feed.white_level)


def _picture(source: ImageSource, white_level: int | None) -> Picture:
    if is_live(source) or _has_frames(source):
        name = public_name(str(source))
        raise GloamError(f"{name} is a video. Loop over detector.stream(source) for its frames.")
    if isinstance(source, str | os.PathLike):
        return Picture(partial(read_image, source, None, white_level), Path(source).absolute())
    return Picture(partial(read_image, source, None, white_level), load_again=while_held(source, white_level))


def _recall(picture: Picture, pixels: np.ndarray, white_level: int | None) -> Recall:
    if picture.path is None:
        return Recall(pixels, picture.load_again)
    again = (
        partial(frame_of, picture.path, picture.frame.number, white_level) if picture.frame else picture.load
    )
    return Recall(pixels, again, picture.path)


def load(
    model: ModelSource | Detector = None,
    *,
    size: int | None = None,
    classes: ClassNames = None,
    thresholds: Thresholds = None,
    precision: Precision = "auto",
    device: str | None = None,
) -> Detector:
    """Opens a packaged model by name (by default `default`), a model file, a run folder or an export.

    It also opens `hf:OWNER/NAME`, an ONNX file from Ultralytics, or a function, whose labels `classes` names.
    """
    if not isinstance(model, Detector):
        names, classes = (classes, None) if callable(model) else (None, classes)
        model = Detector(open_finder(model, device, precision, names))
    elif precision not in ("auto", model.precision):
        raise GloamError(f"This detector was loaded in {model.precision}. Give the precision to gloam.load.")
    return model.with_options(size, classes, thresholds)
