"""Cameras and streams, read so that delay never builds up."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from gloam.media.connections import PATIENCE, Connection, connected, unreachable
from gloam.media.frames import Frame
from gloam.media.levels import check_white_level
from gloam.support.addresses import is_live, public_name
from gloam.support.console import log
from gloam.support.errors import GloamError

__all__ = ["LiveSource", "is_live", "public_name"]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10  # seconds before reconnecting
_GLANCE = 0.05  # seconds between two looks at `stop`
_PARTING = 0.5  # seconds; a thread that is stuck in a read ends by itself, when that times out


class LiveSource:
    """Entering it connects, or raises a GloamError. From then on it reconnects for as long as it takes."""

    def __init__(self, source: str | int, white_level: float | None = None) -> None:
        check_white_level(white_level)
        self.name = public_name(source)
        self.dropped = self.reconnections = self._given = 0
        self.finite = False  # a file behind an address
        self._source, self._white_level = source, white_level
        self._changed, self._leaving = threading.Condition(), threading.Event()
        self._newest: Frame | None = None
        self._last: Frame | None = None  # to arrive, and `_last_time` is when
        self._last_time = 0.0
        self._connected = self._ended = False
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._reader.start()
        try:
            with self._changed:
                # FFmpeg's own timeout starts afresh at each step, and misses a name that does not resolve.
                self._changed.wait_for(lambda: self._connected or self._ended, PATIENCE + 2)
            if not self._connected:
                raise self._failure or unreachable(self.name, "no answer")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._leaving.set()
            self._changed.notify_all()
        self._reader.join(_PARTING)

    def frames(self, stop: Callable[[], bool] = lambda: False) -> Iterator[Frame]:
        """The newest frame each time, and none twice. A file behind an address gives all of its own."""
        while not stop():
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._ended, _GLANCE)
                frame, self._newest, ended = self._newest, None, self._ended
                self._changed.notify_all()
            if frame:
                self._given += 1
                self.dropped = frame.number - self._given
                yield frame
            elif self._failure:
                raise self._failure
            elif ended:
                return

    def _read(self) -> None:
        failure = None
        try:
            self._keep_connected()
        except Exception as error:
            failure = error
            failure.__context__ = None  # FFmpeg's error holds the address
        with self._changed:
            self._failure, self._ended = failure, True
            self._changed.notify_all()

    def _keep_connected(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began, before, finite = time.monotonic(), self._last, False
            try:
                with connected(self._source, self._white_level, self._leaving) as connection:
                    finite = connection.finite and not before
                    if finite or not connection.finite:
                        self._pass_on(connection)
                    elif not connection.may_be_snapshot:  # the broadcast is over, and has become a recording
                        return
                if finite or (
                    connection.may_be_snapshot and not before and self._last and self._last.number == 1
                ):
                    return
            except GloamError:
                if finite or not self._last:
                    raise
            if self._leaving.is_set():
                return
            if not self._last:
                raise unreachable(self.name, "it sent no picture")
            if self._last is not before:
                log.warning("Lost %s. Reconnecting.", self.name)
                if self._last_time - began > _LONGEST_PAUSE:  # and not for one that fails at once each time
                    pause = _FIRST_PAUSE
            if self._leaving.wait(pause):
                return
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _pass_on(self, connection: Connection) -> None:
        with self._changed:
            self._connected, self.finite = True, connection.finite
            self._changed.notify_all()
        before, numbers, seconds = self._last, 0, 0.0
        for frame in connection.frames:
            if before and self._last is before:
                numbers, seconds = before.number, before.seconds + time.monotonic() - self._last_time
                self.reconnections += 1
                log.info("%s is back.", self.name)
            with self._changed:
                self._changed.wait_for(
                    lambda: not (connection.finite and self._newest) or self._leaving.is_set()
                )
                if self._leaving.is_set():
                    return
                self._newest = frame._replace(number=numbers + frame.number, seconds=seconds + frame.seconds)
                self._last, self._last_time = self._newest, time.monotonic()
                self._changed.notify_all()
