"""Letting a job reach a safe point before Ctrl-C or SIGTERM ends it. A program's own handlers are kept."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

STOPS = (KeyboardInterrupt, SystemExit)


def terminate(*_: object) -> NoReturn:
    raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def orderly_termination() -> Iterator[None]:
    """SIGTERM raises SystemExit, so that files are closed and scratch files removed."""
    with _handled(signal.SIGTERM, terminate, instead_of=signal.SIG_DFL):
        yield


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether a stop was asked for. One of `STOPS` then follows the block.

    A second Ctrl-C acts at once. A second SIGTERM does not: schedulers and launchers each send their own.
    """
    asked: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in asked:
            raise KeyboardInterrupt
        asked.append(number)

    with (
        orderly_termination(),
        _handled(signal.SIGTERM, note, instead_of=terminate),
        _handled(signal.SIGINT, note, instead_of=signal.default_int_handler),
    ):
        yield lambda: bool(asked)
    if signal.SIGINT in asked:
        raise KeyboardInterrupt
    if asked:
        terminate()


@contextmanager
def _handled(number: int, handler: Callable[..., Any], instead_of: Any) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is instead_of:
            restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
