"""Fixed shapes on accelerators, no padding work on a CPU.

Asking how many entries are valid stalls an accelerator and breaks a traced graph, but costs a CPU
nothing. The three places that differ (here, NMS and RoIAlign) all ask `may_compact`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

import torch
from torch import Tensor

_fixed = ContextVar("fixed_shapes", default=False)


@contextmanager
def fixed_shapes() -> Iterator[None]:
    """Runs the accelerators' path on a CPU too."""
    token = _fixed.set(True)
    try:
        yield
    finally:
        _fixed.reset(token)


def may_compact(tensor: Tensor) -> bool:
    return tensor.is_cpu and not _fixed.get()


class Packing:
    """Flattens a padded (B, R) batch into N rows: the valid ones on a CPU, else all of them."""

    def __init__(self, valid: Tensor) -> None:
        self._shape = valid.shape
        flat = valid.flatten()
        self._rows = (
            flat.nonzero()[:, 0] if may_compact(valid) else torch.arange(len(flat), device=flat.device)
        )
        self.image = self._rows // valid.shape[1]  # (N,) each row's place in the batch

    def pack(self, padded: Tensor) -> Tensor:
        """(B, R, ...) -> (N, ...)"""
        return padded.flatten(0, 1)[self._rows]

    def unpack(self, packed: Tensor) -> Tensor:
        """(N, ...) -> (B, R, ...)"""
        padded = packed.new_zeros(self._shape.numel(), *packed.shape[1:])
        return padded.index_copy(0, self._rows, packed).unflatten(0, self._shape)


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """(B, N, D) at (B, K) -> (B, K, D)"""
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))


def at_most(count: int, size: int) -> int:
    """`min`, but an exported graph decides it anew for each size."""
    return cast(int, torch.sym_min(count, size))


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest scores of each row, or all if there are fewer, and their columns."""
    return scores.topk(at_most(count, scores.shape[-1]))
