"""Random numbers that an image gets alike, whether its batch is taken whole or in parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_place: ContextVar[tuple[int, int] | None] = ContextVar("place_in_batch", default=None)


@contextmanager
def drawing(seed: int, first: int, batch: int) -> Iterator[None]:
    """For a part that starts at image `first` of a `batch`."""
    torch.manual_seed(seed)
    token = _place.set((first, batch))
    try:
        yield
    finally:
        _place.reset(token)


def uniform(images: int, count: int, device: torch.device) -> Tensor:
    """(images, count) from 0 to 1. The whole batch's are drawn, and the other parts' dropped."""
    first, batch = _place.get() or (0, images)
    return torch.rand(batch, count, device=device)[first : first + images]
