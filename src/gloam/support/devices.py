"""Choosing the device and the precision to run on."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from gloam.support.errors import GloamError

_OUT_OF_MEMORY = re.compile("out of memory|allocate memory|not enough memory|bad_alloc|ALLOC_FAILED")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_REUSED, _MOST_KEPT = 256 << 20, 1536 << 20


def choose_device(name: str | None = None) -> torch.device:
    """The named device or, by default, the first of CUDA, MPS and CPU that is there."""
    # The count alone includes cards whose driver is too old for this PyTorch, which then warns by itself.
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    counts = {"cuda": cards, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    if name in (None, "auto"):
        return torch.device(present[0])
    kind, _, index = str(name).lower().partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= counts.get(kind, 0):
        raise GloamError(f"This machine has no device '{name}'. Use --device {' or '.join(present)}.")
    return torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)


def training_dtype(device: torch.device) -> torch.dtype:
    """The narrowest type that the device multiplies in hardware."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def inference_dtype(device: torch.device) -> torch.dtype:
    """Only CUDA trades precision for speed, so that any two CPUs agree on a model's detections.

    Not bfloat16: its 8 bits merge the grey levels of a dark picture.
    """
    return torch.float16 if device.type == "cuda" else torch.float32


def precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    reduced = dtype != torch.float32
    # Cached casts would outlive the CUDA graph that recorded them.
    return torch.autocast(device.type, dtype if reduced else None, enabled=reduced, cache_enabled=False)


def is_out_of_memory(error: Exception) -> bool:
    # PyTorch reports it as a RuntimeError, worded by each allocator in its own way.
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def memory_explained(device: torch.device, remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise GloamError(
            f"The {'computer' if device.type == 'cpu' else 'GPU'} ran out of memory. {remedy}"
        ) from error


@cache
def reuse_freed_memory() -> None:
    """Stops glibc from handing each freed feature map back to Linux, which must then zero it again.

    That costs a CPU a sixth of its time. The setting holds for the whole process.
    """
    if platform.libc_ver()[0] == "glibc" and ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED):
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
