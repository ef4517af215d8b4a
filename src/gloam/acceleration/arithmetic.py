"""Which arithmetic is fast on this processor. Its features decide and not a timing, so that runs repeat."""

import torch

from gloam.acceleration import int8, onednn


def has(*features: str) -> bool:
    return all(map(torch.cpu.get_capabilities().get, features))


def bfloat16_pays() -> bool:
    """With Intel's matrix units, or on AMD (SSE4a). Intel's vector instructions for it gain nothing."""
    return onednn.takes(torch.bfloat16) and (has("amx_bf16") or has("sse4a", "avx512_bf16"))


def fastest() -> str:
    """For a transformer."""
    return "int8" if int8.is_available() else "float32"
