"""Weights in a few bits each: rounded differences from a base, entropy-coded."""

from collections.abc import Mapping
from compression import zstd

import torch
from torch import Tensor

_CODES, _STEPS = "/codes", "/steps"
_LEAST_PACKED = 2**14  # numbers; smaller tensors, the last layers among them, stay exact
_LARGEST_CODE = 127
# The codes are noise, in which a search for repeats only spoils the entropy coder's work.
_NO_REPEATS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.min_match: 7,
}


def pack(
    tensors: Mapping[str, Tensor], base: Mapping[str, Tensor], step: float, base_step: float
) -> dict[str, Tensor]:
    """Leaves out what equals the base. A step is a share of each row's root mean square.

    `base_step` is for differences from the base, which bear far coarser rounding than weights do.
    """
    packed = {}
    for name, tensor in tensors.items():
        if name in base and tensor.equal(base[name]):
            continue
        if tensor.ndim < 2 or tensor.numel() < _LEAST_PACKED:
            packed[name] = tensor
            continue
        rows = (tensor - base.get(name, 0)).flatten(1)
        steps = rows.square().mean(1).sqrt() * (base_step if name in base else step)
        steps = steps.maximum(rows.abs().amax(1) / _LARGEST_CODE).clamp(min=1e-12)
        codes = (rows / steps[:, None]).round().to(torch.int8).contiguous()
        content = bytearray(zstd.compress(codes.numpy().tobytes(), options=_NO_REPEATS))
        packed |= {name + _CODES: torch.frombuffer(content, dtype=torch.uint8), name + _STEPS: steps}
    return packed


def unpack(
    packed: Mapping[str, Tensor], base: Mapping[str, Tensor], shapes: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """`shapes` are the model's own tensors, which may be empty of values."""
    tensors = dict(base) | {name: one for name, one in packed.items() if not name.endswith((_CODES, _STEPS))}
    for name, like in shapes.items():
        if name + _CODES in packed:
            try:
                content = zstd.ZstdDecompressor().decompress(packed[name + _CODES].numpy().data, like.numel())
            except zstd.ZstdError as error:
                raise ValueError(f"{name} is damaged") from error
            codes = torch.frombuffer(bytearray(content), dtype=torch.int8).view(len(like), -1)
            tensors[name] = (codes * packed[name + _STEPS][:, None]).view(like.shape).add_(base.get(name, 0))
    return tensors
