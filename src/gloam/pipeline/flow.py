"""The one loop behind `detect`, `Detector`, `eval`, `stress`, the app and the server."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.detections import Detections
from gloam.detectors.protocol import Finder, Fitted, Traits
from gloam.detectors.tiling import Window, merge, windows
from gloam.media.frames import Frame
from gloam.support.defaults import SCORE, Tile
from gloam.support.errors import GloamError
from gloam.support.threads import errors_deferred, prefetch


class Picture(NamedTuple):
    """An image, or one frame of a video, that may be yet to decode."""

    load: Callable[[], np.ndarray]  # in any thread; raises GloamError if it is unreadable
    path: Path | None = None
    name: str = ""  # of its source, in the results
    frame: Frame | None = None
    load_again: Callable[[], np.ndarray | None] | None = None  # of one in memory, without keeping it there


class Result(NamedTuple):
    picture: Picture
    found: Detections
    pixels: np.ndarray


@dataclass(frozen=True)
class Request:
    score: float = SCORE
    masks: bool = False
    tile: Tile = None

    def check(self, traits: Traits) -> None:
        if not 0 <= self.score <= 1:
            raise GloamError(f"A score threshold lies between 0 and 1, not at {self.score}.")
        if self.masks and not traits.has_masks:
            raise GloamError(
                "This model has no mask heads. Leave out --masks, or use a model that was trained with "
                "masks; an export needs --masks too."
            )

    def tile_for(self, traits: Traits) -> bool | int:
        return traits.tile if self.tile is None or (self.tile is True and traits.tile) else self.tile


class _Decoded(NamedTuple):
    picture: Picture
    pixels: np.ndarray
    whole: Fitted
    tiles: Sequence[Window]


type Skip = Callable[[Picture, GloamError], None]


def results(
    finder: Finder,
    pictures: Iterable[Picture],
    request: Request,
    skip: Skip | None = None,
    ahead: bool = True,
) -> Iterator[Result]:
    """In order. An unreadable picture goes to `skip`, or else ends the results with its error.

    With `ahead`, a few pictures are decoded early, in threads. A live source must not wait like that.
    """
    request.check(finder.traits)
    waiting: deque[_Decoded] = deque()

    def views() -> Iterator[Fitted]:
        for item in (prefetch if ahead else map)(partial(_decode, finder, request), pictures):
            if isinstance(item, _Decoded):
                waiting.append(item)
                yield item.whole
                yield from (finder.fit(tile.crop(item.pixels)) for tile in item.tiles)
            elif skip:
                skip(*item)
            else:
                raise item[1]

    each = _batched(finder, views(), request, finder.traits.batch if ahead else 1)
    for found in each:
        picture, pixels, _, tiles = waiting.popleft()
        if tiles:
            found = merge(found, [(tile, next(each)) for tile in tiles], finder.traits.same_object_iou)
        if picture.frame:
            found = replace(found, frame=picture.frame.number, seconds=picture.frame.seconds)
        yield Result(picture, found, pixels)


def _decode(finder: Finder, request: Request, picture: Picture) -> _Decoded | tuple[Picture, GloamError]:
    try:
        pixels = picture.load()
    except GloamError as error:
        return picture, error
    tiles = windows(pixels.shape[1], pixels.shape[0], finder.traits.size, request.tile_for(finder.traits))
    return _Decoded(picture, pixels, finder.fit(pixels), tiles)


def _batched(finder: Finder, views: Iterable[Fitted], request: Request, size: int) -> Iterator[Detections]:
    with errors_deferred(views) as sound:
        for batch in itertools.batched(sound, size, strict=False):
            yield from finder.find(batch, request.score, request.masks)
