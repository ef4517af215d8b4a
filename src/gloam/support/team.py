"""The processes that `torchrun` started for one job. A process that runs alone is a team of one."""

import atexit
import logging
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from gloam.support.errors import GloamError
from gloam.support.wording import differences

if TYPE_CHECKING:
    import torch


# One process may make masks for hours longer than another. Gradients wait only PyTorch's usual minutes.
_PATIENCE = timedelta(days=1)


def launched_together() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_follower() -> bool:
    """Only the leader, rank 0, writes and prints."""
    return launched_together() and os.environ.get("RANK") != "0"


@dataclass(frozen=True)
class Team:
    """Every member must make the same calls in the same order, except for `share`."""

    rank: int = 0
    size: int = 1
    # A gloo group, so that objects never pass through a card. Held weakly, so that `_leave` can end it.
    messages: Any = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """This member's run of the items, which may be empty. Nothing is repeated to even the runs out."""
        return cut(items, self.size)[self.rank]

    def gather[Item](self, items: list[Item], leader_only: bool = False) -> list[Item]:
        """Every member's items, in the order that `share` dealt them."""
        if self.size == 1:
            return items
        runs: list[Any] = [[]] * self.size
        with _in_touch() as distributed:
            if leader_only:
                distributed.gather_object(items, runs if self.leads else None, 0, self.messages())
            else:
                distributed.all_gather_object(runs, items, self.messages())
        return [item for run in runs for item in run]

    def from_leader[Item](self, make: Callable[[], Item]) -> Item:
        made: list[Any] = [make() if self.leads else None]
        if self.size > 1:
            with _in_touch() as distributed:
                distributed.broadcast_object_list(made, 0, self.messages())
        return made[0]

    def summed(self, values: torch.Tensor) -> torch.Tensor:
        if self.size == 1:
            return values
        total = values.clone()
        with _in_touch() as distributed:
            distributed.all_reduce(total)
        return total

    def check_same(self, describe: Callable[[], Mapping[str, Any]]) -> None:
        """Results are joined by position, so members must hold the same data, model and options."""
        if self.size == 1:
            return
        first, *others = self.gather([describe()])
        for rank, other in enumerate(others, 1):
            if changes := differences(first, other):
                raise GloamError(
                    f"Process {rank} differs from process 0: {'; '.join(changes)}. Give every machine the "
                    "same command and files."
                )


ALONE = Team()


def cut[Item](items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """`count` consecutive runs, the longer ones first."""
    size, longer = divmod(len(items), count)
    starts = [index * size + min(index, longer) for index in range(count + 1)]
    return [items[starts[index] : starts[index + 1]] for index in range(count)]


@contextmanager
def joined(device: torch.device) -> Iterator[tuple[Team, torch.device]]:
    """This process's team, and its own card where `device` is CUDA."""
    if not launched_together():
        yield ALONE, device
        return
    if device.type == "mps":
        raise GloamError("Processes cannot share an Apple GPU. Run without torchrun, or use --device cpu.")
    if device.index not in (None, int(os.environ["LOCAL_RANK"])):
        raise GloamError(
            f"Each process takes the card of its LOCAL_RANK, not {device}. Use --device cuda, and choose the "
            "cards with CUDA_VISIBLE_DEVICES."
        )
    from gloam.support.console import log  # brings in tqdm, which `gloam --help` must not wait for

    (team, own), level = _join(device.type == "cpu"), log.level
    if not team.leads:  # its notes would repeat the leader's
        log.setLevel(logging.ERROR)
    try:
        yield team, own
    except BaseException:
        if device.type == "cuda":  # NCCL's orderly end would wait for peers that are waiting for this one
            atexit.unregister(_leave)
        raise
    finally:
        log.setLevel(level)


@cache
def _join(on_cpu: bool) -> tuple[Team, torch.device]:
    import torch

    # Imported later, these would keep the group as a default argument. Its threads would then outlive
    # `_leave`, and now and then abort a process that had finished.
    import torch.distributed.nn
    import torch.distributed.optim

    own = torch.device("cpu") if on_cpu else torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if not on_cpu and own.index >= (cards := torch.cuda.device_count()):
        raise GloamError(f"This machine has {cards} CUDA cards. Use --nproc-per-node {cards} or fewer.")
    if not on_cpu:
        torch.cuda.set_device(own)
    with _in_touch() as distributed:
        if not distributed.is_initialized():  # or else the user's program owns the group
            store, rank, size = next(distributed.rendezvous("env://"))
            # After a restart, torchrun's store still holds the dead processes' addresses. Each machine counts
            # its own restarts, so the count tells attempts apart only where there is one machine.
            if os.environ.get("LOCAL_WORLD_SIZE") == str(size):
                store = distributed.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
            distributed.init_process_group(
                "gloo" if on_cpu else "nccl", store=store, rank=rank, world_size=size
            )
            atexit.register(_leave)
        messages = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    return Team(distributed.get_rank(), distributed.get_world_size(), weakref.ref(messages)), own


def _leave() -> None:
    import torch

    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def _in_touch() -> Iterator[Any]:
    import torch.distributed

    from gloam.support.devices import is_out_of_memory

    try:
        yield torch.distributed
    except RuntimeError as error:  # gloo has no class of its own for a lost connection
        if is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0][:300]
        raise GloamError(
            f"Lost touch with the job's other processes ({cause}). If one has stopped, its own message says "
            "why. Repeat the command, with --resume if it was training."
        ) from error
