"""Cameras and streams."""

import os
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Self

from gloam.media.video import Frame, displayed
from gloam.support.errors import GloamError


def is_live(source: object) -> bool:
    if isinstance(source, str):
        number = source.isdecimal() and not os.path.exists(source)
        return number or bool(re.match(r"(?i)(rtsp|http)s?://", source))
    return isinstance(source, int)


def public_name(source: str | int) -> str:
    return re.sub(r"//.*@", "//", str(source)).partition("?")[0]


class LiveSource:
    def __init__(self, source: str | int, white_level: int | None = None) -> None:
        self._source = source
        self.dropped = self.reconnections = 0

    def __enter__(self) -> Self:
        import av

        try:
            self._container = av.open(str(self._source), timeout=10)
        except av.FFmpegError as error:
            raise GloamError(f"Cannot open {public_name(self._source)} ({error.strerror}).") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def frames(self, stop: Callable[[], bool]) -> Iterator[Frame]:
        for number, coded in enumerate(self._container.decode(video=0), 1):
            if stop():
                return
            yield Frame(number, coded.time or 0, 0.04, Fraction(1), partial(displayed, coded, 1))
