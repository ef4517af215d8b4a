"""Preparing batches in other processes, where Python's lock would hold threads back."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from typing import Any

import cv2
from torch.utils.data import DataLoader

from gloam.support.errors import GloamError


def forked[Batch](load: Callable[[int], Batch], count: int, processes: int, pin: bool) -> Iterator[Batch]:
    """`map(load, range(count))`, run ahead. Unless forked, a process would run the user's script again."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise GloamError("This system cannot fork. Set loader_processes = 0 under [recipe] in --config.")

    def attempt(index: Any) -> Batch | GloamError:
        try:
            return load(index)
        except GloamError as error:  # PyTorch would put a traceback into its message
            return error

    steps: Any = range(count)
    for batch in DataLoader(
        steps,
        batch_size=None,
        collate_fn=attempt,
        num_workers=processes,
        multiprocessing_context="fork",
        worker_init_fn=_settle,
        pin_memory=pin,
    ):
        if isinstance(batch, GloamError):
            raise batch
        yield batch


def _settle(_: int) -> None:
    cv2.setNumThreads(0)  # its threads did not come through the fork
    # A signal to the whole group is the parent's to act on, once it has saved the run.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
