"""Notes and progress bars, all on standard error."""

import logging
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from gloam.support.wording import printable


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # after SIGHUP the terminal is gone, and the work must still be saved
            tqdm.write(self.format(record), file=sys.stderr)


log = logging.getLogger("gloam")
log.addHandler(_AboveBars())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


class _AsLines:
    """A log file cannot redraw a bar, so it gets each state as a line."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


class _Bar(tqdm):
    then = 0.0

    @property
    def format_dict(self) -> Any:
        shown = super().format_dict
        if self.then and self.total and self.n:
            whole = shown["elapsed"] / self.n * ((1 + self.then) * self.total - self.n)
            shown["postfix"] = f"about {self.format_interval(whole)} for the whole job"
        return shown


def progress(
    items: Iterable[Any] | None, title: str, *, unit: str = "image", then: float = 0, **options: Any
) -> tqdm:
    """A bar with the time left. Short jobs show none, and a log file gets a line every 30 s.

    `then` is the work that follows, as a multiple of this bar's.
    """
    if sys.stderr.isatty():
        options |= {"delay": 1, "leave": False, "dynamic_ncols": True}
    else:
        options |= {"delay": 30, "mininterval": 30, "maxinterval": 60, "file": _AsLines()}
        options |= {"position": 0, "bar_format": "{desc}: {n}/{total}, {remaining} left{postfix}"}
    bar = _Bar(
        items, desc=title, unit=unit, smoothing=0, disable=not log.isEnabledFor(logging.INFO), **options
    )
    bar.then = then
    return bar


def some_of(names: Sequence[object], most: int = 5) -> str:
    """The first few names, and how many were left out."""
    shown = ", ".join(printable(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
