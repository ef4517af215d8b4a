"""The object that users call on pictures."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from gloam.detections import Detections
from gloam.detectors.protocol import Finder, Traits
from gloam.media.images import ImageSource, is_image, read_image
from gloam.media.video import check_stride, is_video, read_frames
from gloam.pipeline.filters import ClassNames, chosen_labels, of_labels, one_box_each
from gloam.pipeline.flow import Picture, Request, Result, Skip, results
from gloam.support.defaults import SCORE, Precision, Tile, check_size
from gloam.support.errors import GloamError
from gloam.support.files import PathLike

if TYPE_CHECKING:
    from gloam.detectors.opening import ModelSource

_SCORING_BELOW = 0.01  # a threshold this low is for AP, which gains from every likely class


class CallOptions(TypedDict, total=False):
    score: float
    masks: bool
    tile: Tile
    size: int | None
    classes: ClassNames


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Finds objects in pictures. Make one with `gloam.load`."""

    finder: Finder
    labels: tuple[int, ...] | None = None  # the only classes that it reports; None: all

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

    def with_options(self, size: int | None = None, classes: ClassNames = None) -> Detector:
        """The same model, seeing a short side of `size` px and reporting only `classes`."""
        if size is not None:
            check_size(size)
        finder = self.finder if size is None else self.finder.at_size(int(size))
        return replace(self, finder=finder, labels=chosen_labels(classes, self.classes) or self.labels)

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
    ) -> Detections | list[Detections]:
        """The objects that score above `score`: one result for a picture, a list for a list."""
        detector = self.with_options(size, classes)
        if isinstance(source, list | tuple):
            return list(detector.stream(source, score=score, masks=masks, tile=tile))
        if isinstance(source, str | os.PathLike) and is_video(Path(source)):
            raise GloamError(f"{source} is a video. Loop over detector.stream(path) for its frames.")
        (result,) = detector.run(
            [Picture(partial(read_image, source))], Request(score, masks, tile), ahead=False
        )
        return result.found

    def stream(
        self,
        sources: Iterable[ImageSource] | PathLike,
        *,
        score: float = SCORE,
        masks: bool = False,
        tile: Tile = None,
        stride: int = 1,
        size: int | None = None,
        classes: ClassNames = None,
    ) -> Iterator[Detections]:
        """One result for each picture, or each frame of a video file, decoding a few pictures ahead."""
        check_stride(stride)
        pictures: Iterable[Picture]
        if isinstance(sources, str | os.PathLike) and not is_image(Path(sources)):
            if Path(sources).is_dir():
                raise GloamError(f"{sources} is a folder. Pass a list of its files, or use gloam.detect.")
            frames = read_frames(Path(sources), stride, past_damage=True)
            pictures = (Picture(frame.pixels, frame=frame) for frame in frames)
        else:
            listed = [sources] if isinstance(sources, str | os.PathLike) else sources
            # Arrays are read at once: a camera loop may refill the same buffer for its next frame.
            pictures = (
                Picture(partial(read_image, source.copy() if isinstance(source, np.ndarray) else source))
                for source in itertools.islice(listed, 0, None, stride)
            )
        flow = self.with_options(size, classes).run(pictures, Request(score, masks, tile))
        return (result.found for result in flow)

    def run(
        self, pictures: Iterable[Picture], request: Request, skip: Skip | None = None, ahead: bool = True
    ) -> Iterator[Result]:
        """`flow.results`, filtered."""
        distinct = self.traits.one_box_each and request.score >= _SCORING_BELOW
        for result in results(self.finder, pictures, request, skip, ahead):
            found = one_box_each(result.found) if distinct else result.found
            yield result._replace(found=of_labels(found, self.labels))


def load(
    model: ModelSource | Detector = None,
    *,
    size: int | None = None,
    classes: ClassNames = None,
    precision: Precision = "auto",
    device: str | None = None,
) -> Detector:
    """Opens a packaged model by name (by default `default`), a model file, a run folder or an export.

    It also opens `hf:OWNER/NAME`, an ONNX file from Ultralytics, or a function, whose labels `classes` names.
    """
    if not isinstance(model, Detector):
        from gloam.detectors.opening import open_finder

        names, classes = (classes, None) if callable(model) else (None, classes)
        model = Detector(open_finder(model, device, precision, names))
    elif precision not in ("auto", model.precision):
        raise GloamError(f"This detector was loaded in {model.precision}. Give the precision to gloam.load.")
    return model.with_options(size, classes)
