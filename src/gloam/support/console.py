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


def progress(items: Iterable[Any] | None, title: str, *, unit: str = "image", **options: Any) -> tqdm:
    """A bar with the time left. Short jobs show none, and a log file gets a line every 30 s."""
    if sys.stderr.isatty():
        options |= {"delay": 1, "leave": False, "dynamic_ncols": True}
    else:
        options |= {"delay": 30, "mininterval": 30, "maxinterval": 60, "file": _AsLines()}
        options |= {"position": 0, "bar_format": "{desc}: {n}/{total}, {remaining} left{postfix}"}
    return tqdm(
        items, desc=title, unit=unit, smoothing=0, disable=not log.isEnabledFor(logging.INFO), **options
    )


def some_of(names: Sequence[object], most: int = 5) -> str:
    """The first few names, and how many were left out."""
    shown = ", ".join(printable(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
