"""Sharing cores with other programs.

PyTorch's threads wait for one another by spinning, which wastes a core while the awaited thread has none.
Using fewer would change the order of sums, and so the results. They sleep instead, but only under load.
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

_COUNTERS = Path("/proc/stat")  # Linux's alone
_WINDOW = 0.3  # seconds, since the counters tick a hundred times in one
_TAKEN = 0.4  # of a core. A program that wants a whole one gets half or more beside our threads
_SHARED_OUT = 2**17  # numbers: enough for PyTorch to start a team


class _Reading(NamedTuple):
    when: float
    others: float  # seconds that other programs have had on our cores


class Cores:
    def __init__(self) -> None:
        self._ours = os.sched_getaffinity(0) if _COUNTERS.exists() else set()
        self._taken, self._last = 0, self._read()

    @contextmanager
    def shared(self) -> Iterator[None]:
        if time.monotonic() - self._last.when >= _WINDOW:
            before, self._last = self._last, self._read()
            load = (self._last.others - before.others) / (self._last.when - before.when)
            self._taken = max(0, int(load + 1 - _TAKEN))
        threads = torch.get_num_threads()
        if not self._taken or threads <= max(1, len(self._ours) - self._taken):
            yield
            return
        # GNU OpenMP stops spinning while it has more threads than cores. A second, idle team makes it so.
        with ThreadPoolExecutor(1) as leader:
            leader.submit(torch.ones, _SHARED_OUT).result()
            yield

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
