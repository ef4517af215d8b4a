"""The pictures of a detection job that are still to do."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gloam.media.images import read_image, to_bytes
from gloam.media.levels import OVERSHOOT
from gloam.media.live import LiveSource
from gloam.media.video import check_stride
from gloam.pipeline.flow import Picture
from gloam.pipeline.sources import pictures_in
from gloam.support.errors import GloamError

type Edit = Callable[[np.ndarray], np.ndarray | None]


class BadEdit(GloamError):
    """The fault is the program's, and not the file's."""


@dataclass(frozen=True)
class Feed:
    stride: int = 1
    seconds: float | None = None  # of each video or camera
    white_level: int | None = None
    edit: Edit | None = None

    def __post_init__(self) -> None:
        check_stride(self.stride)
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise GloamError(f"--seconds is a time above 0, not {self.seconds}.")

    def of_files(self, names: Mapping[Path, str]) -> Iterator[Picture]:
        for path, name in names.items():
            pictures = pictures_in({path: name}, self.stride, self.white_level)
            yield from self._edited(itertools.takewhile(self._in_time, pictures))

    def of_camera(
        self, camera: LiveSource, name: str, stop: Callable[[], bool] = lambda: False
    ) -> Iterator[Picture]:
        """A camera that has gone quiet ends on time too. A file behind an address goes by its own time."""
        deadline, due = time.monotonic() + (self.seconds or math.inf), 1
        for frame in camera.frames(lambda: stop() or (time.monotonic() > deadline and not camera.finite)):
            if camera.finite and frame.seconds >= (self.seconds or math.inf):
                return
            if frame.number >= due:
                due = frame.number + self.stride
                yield from self._edited([Picture(frame.pixels, None, name, frame)])

    def _in_time(self, picture: Picture) -> bool:
        return picture.frame is None or picture.frame.seconds < (self.seconds or math.inf)

    def _edited(self, pictures: Iterable[Picture]) -> Iterator[Picture]:
        for picture in pictures:
            yield picture._replace(load=partial(_edit, self.edit, picture)) if self.edit else picture


def frame_of(path: Path, number: int, white_level: int | None) -> np.ndarray | None:
    """Slow, since a video is decoded from its start."""
    pictures = pictures_in({path: ""}, 1, white_level)
    return next((one.load() for one in pictures if one.frame and one.frame.number == number), None)


def _edit(edit: Edit, picture: Picture) -> np.ndarray:
    pixels = picture.load().copy()  # a decoder's own buffer may be read-only
    edited = edit(pixels)
    if isinstance(edited, tuple | Mapping):
        raise BadEdit(f"edit returned a {type(edited).__name__}. Return the picture alone.")
    edited = np.asarray(pixels if edited is None else edited)
    if edited.shape[:2] != pixels.shape[:2]:
        raise BadEdit(
            f"edit turned {picture.name} from {pixels.shape} into {edited.shape}, so its boxes would not fit "
            "the file. Keep the size, and use size= to detect at another."
        )
    if edited.dtype != np.uint8:
        # Levels stay on the scale that it was given, unless it has plainly divided them by 255.
        scale = 255 if edited.max() <= min(1 + OVERSHOOT, pixels.max() / 16) else 1
        edited = np.nan_to_num(edited.astype(np.float32) * scale).clip(0, 255)
    return edited if edited.shape == pixels.shape else read_image(to_bytes(edited))
