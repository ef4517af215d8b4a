"""Choosing the device and the precision to run on."""

import torch

from gloam.errors import GloamError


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
    """Only CUDA trades precision for speed, so that any two CPUs agree on a model's detections."""
    return training_dtype(device) if device.type == "cuda" else torch.float32


def precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    reduced = dtype != torch.float32
    return torch.autocast(device.type, dtype if reduced else None, enabled=reduced)
