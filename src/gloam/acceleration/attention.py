"""Attention a head at a time through oneDNN, for processors on which PyTorch's own is slow."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from gloam.acceleration import onednn

_SCORES_AT_ONCE = 2**21  # 8 MB, which stays in the processor's cache
# PyTorch's attention multiplies through MKL, which on AMD keeps to 256-bit vectors. That costs nothing on
# Zen 4, and half the speed on Zen 5, the first of AMD's (SSE4a) to have AVX-VNNI.
_BY_HEADS = all(map(torch.cpu.get_capabilities().get, ("sse4a", "avx512_f", "avx_vnni")))


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """(B, T, heads, C) each, and the result."""
    if _BY_HEADS and onednn.suits(query):
        return _by_heads(query, key, value)
    query, key, value = (one.transpose(1, 2) for one in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2)


def _by_heads(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    batch, tokens, heads, channels = query.shape
    result = query.new_empty(query.shape)
    rows = max(1, _SCORES_AT_ONCE // tokens)
    for image, head in itertools.product(range(batch), range(heads)):
        keys, values = key[image, :, head] * channels**-0.5, value[image, :, head].contiguous().T
        for first in range(0, tokens, rows):
            part = image, slice(first, first + rows), head
            scores = onednn.linear(query[part], keys, None, "none", None)
            result[part] = onednn.linear(torch.softmax(scores, 1, out=scores), values, None, "none", None)
    return result
