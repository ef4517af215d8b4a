"""Letting a job reach a safe point before a signal ends it. A program's own handlers are kept."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

STOPS = (KeyboardInterrupt, SystemExit)
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def terminate(number: int = signal.SIGTERM, _: object = None) -> NoReturn:
    raise SystemExit(128 + number)


@contextmanager
def orderly_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP raise SystemExit, so that files are closed and scratch files removed."""
    with _handled(_ENDINGS, terminate, instead_of=signal.SIG_DFL):
        yield


class Stop:
    """Call it to learn whether a stop was asked for."""

    def __init__(self, impatient: bool) -> None:
        # Whether a second Ctrl-C acts at once. A second SIGTERM never does: launchers each send their own.
        self.impatient = impatient
        self.signals: list[int] = []

    def __call__(self) -> bool:
        return bool(self.signals)

    @contextmanager
    def impatience(self) -> Iterator[None]:
        before, self.impatient = self.impatient, True
        try:
            yield
        finally:
            self.impatient = before

    def forget_ctrl_c(self) -> None:
        self.signals = [number for number in self.signals if number != signal.SIGINT]

    def note(self, number: int, _: object) -> None:
        if self.impatient and number == signal.SIGINT and number in self.signals:
            raise KeyboardInterrupt
        self.signals.append(number)


@contextmanager
def deferred_interrupt(impatient: bool = True) -> Iterator[Stop]:
    """If a stop is asked for in the block, one of `STOPS` follows it."""
    stop = Stop(impatient)
    with (
        orderly_termination(),
        _handled(_ENDINGS, stop.note, instead_of=terminate),
        _handled([signal.SIGINT], stop.note, instead_of=signal.default_int_handler),
    ):
        yield stop
    if signal.SIGINT in stop.signals:
        raise KeyboardInterrupt
    if stop():
        terminate(stop.signals[0])


@contextmanager
def _handled(numbers: list[int], handler: Callable[..., Any], instead_of: Any) -> Iterator[None]:
    with ExitStack() as restore:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is instead_of:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
