"""Leaving alone the cores that other programs are using.

PyTorch splits each operation evenly and waits for every thread, so one on a shared core holds up the rest.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

_COUNTERS = Path("/proc/stat")  # Linux's alone
_WINDOW = 0.3  # seconds, since the counters tick a hundred times in one
_TAKEN = 0.4  # of a core. A program that wants a whole one gets half or more beside our threads


class _Reading(NamedTuple):
    when: float
    others: float  # seconds that other programs have had on our cores


class Cores:
    def __init__(self) -> None:
        self._ours = os.sched_getaffinity(0) if _COUNTERS.exists() else set()
        self._taken, self._last = 0, self._read()

    @contextmanager
    def free_ones(self) -> Iterator[None]:
        if time.monotonic() - self._last.when >= _WINDOW:
            before, self._last = self._last, self._read()
            load = (self._last.others - before.others) / (self._last.when - before.when)
            self._taken = max(0, int(load + 1 - _TAKEN))
        wanted, free = torch.get_num_threads(), max(1, len(self._ours) - self._taken)
        if not self._taken or free >= wanted:
            yield
            return
        torch.set_num_threads(free)
        try:
            yield
        finally:
            torch.set_num_threads(wanted)

    def _read(self) -> _Reading:
        if not self._ours:
            return _Reading(time.monotonic(), 0)
        names, rows = (
            {f"cpu{core}" for core in self._ours},
            map(str.split, _COUNTERS.read_text().splitlines()),
        )
        # User and system time. Programs of low priority, which give way to us, are counted apart.
        ticks = sum(int(row[1]) + int(row[3]) for row in rows if row and row[0] in names)
        return _Reading(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())
