"""Attention through oneDNN's products, for processors on which PyTorch's own is slow."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from gloam.acceleration import onednn
from gloam.acceleration.arithmetic import has

_SCORES_AT_ONCE = 2**21  # which stay in the processor's cache
# PyTorch's attention multiplies through MKL, which on AMD (SSE4a) keeps to 256-bit vectors. In float32 that
# costs nothing on Zen 4, and half the speed on Zen 5, the first to have AVX-VNNI.
_SLOW_IN = {
    torch.float32: has("sse4a", "avx512_f", "avx_vnni"),
    torch.bfloat16: has("sse4a", "avx512_bf16"),
}


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """(B, T, heads, C) each, and the result."""
    if not (_SLOW_IN.get(query.dtype) and onednn.suits(query)):
        query, key, value = (one.transpose(1, 2) for one in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2)
    return (_by_heads if query.dtype == torch.float32 else _in_batches)(query, key, value)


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


def _in_batches(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """`bmm` takes many small windows in one call, but goes through oneDNN only in bfloat16."""
    batch, tokens, heads, channels = query.shape
    # Scores round to 8 bits, so what they all share is taken out first. A softmax does not see it.
    key = (key - key.mean(1, keepdim=True)).mul_(channels**-0.5)
    query, key, value = (one.transpose(1, 2).reshape(-1, tokens, channels) for one in (query, key, value))
    result = query.new_empty(query.shape)
    rows = max(1, _SCORES_AT_ONCE // tokens)
    count = max(1, rows // tokens)
    for first, top in itertools.product(range(0, batch * heads, count), range(0, tokens, rows)):
        some, part = slice(first, first + count), slice(top, top + rows)
        scores = query[some, part] @ key[some].mT
        torch.bmm(torch.softmax(scores, 2, out=scores), value[some], out=result[some, part])
    return result.view(batch, heads, tokens, channels).transpose(1, 2)
