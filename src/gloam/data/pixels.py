"""The pixels of samples, be they image files or frames of videos."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from gloam.data.dataset import Sample
from gloam.media.frames import Frame, Frames
from gloam.media.images import read_image
from gloam.media.video import read_frames
from gloam.support.errors import GloamError
from gloam.support.threads import prefetch

OPEN_VIDEOS = 16

Loader = Callable[[], np.ndarray]  # as `read_image` gives them; any thread may call it


class PixelSource:
    """Videos are only ever decoded forwards, which makes frame numbers exact where seeking would not.

    So it is quick while each video's frames are asked for in order, and at most `mixed` videos take turns.
    """

    def __init__(self, mixed: int = OPEN_VIDEOS) -> None:
        self._open: OrderedDict[tuple[Path, int], tuple[Frames, Frame]] = OrderedDict()
        self._most_open = 2 * max(mixed, OPEN_VIDEOS)  # finished ones linger

    def loader(self, sample: Sample) -> Loader:
        if sample.video is None:
            return partial(read_image, sample.path)
        # Two places of a batch may be reading the two ends of one video.
        behind = [
            (path, number) for path, number in self._open if path == sample.path and number <= sample.frame
        ]
        frames, frame = self._open.pop(max(behind)) if behind else (read_frames(sample.path), None)
        while frame is None or frame.number < sample.frame:
            if (frame := next(frames, None)) is None:
                raise GloamError(f"{sample.path} ends before its frame {sample.frame}. Download it again.")
        self._open[sample.path, frame.number] = frames, frame
        if len(self._open) > self._most_open:
            self._open.popitem(last=False)[1][0].close()
        return partial(_as_labelled, frame, sample)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()


def _as_labelled(frame: Frame, sample: Sample) -> np.ndarray:
    """Non-square pixels are stretched along one side, but their labels may describe them as stored."""
    pixels = frame.pixels()
    height, width = pixels.shape[:2]
    if (sample.height == height and 0 < sample.width < width) or (
        sample.width == width and 0 < sample.height < height
    ):
        return cv2.resize(pixels, (sample.width, sample.height), interpolation=cv2.INTER_AREA)
    return pixels


def loaders(samples: Iterable[Sample], mixed: int = OPEN_VIDEOS) -> Iterator[Loader]:
    """One for each sample. Videos are decoded a little ahead, in a thread of their own."""
    with closing(PixelSource(mixed)) as source:
        yield from prefetch(source.loader, samples, workers=1)
