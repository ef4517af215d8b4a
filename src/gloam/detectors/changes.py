"""Noticing what a user has done to a module since it last ran."""

from typing import NamedTuple

import torch
from torch import nn

# A write through `.data` leaves no trace but the values. This prime is shorter than a large layer's rows.
_EVERY = 127
_READ_WHOLE = 4096  # numbers


class Snapshot(NamedTuple):
    structure: list[object]  # the kinds of layers, their hooks, and methods that have been replaced
    values: list[object]  # settings and weights


@torch.no_grad()
def snapshot(model: nn.Module) -> Snapshot:
    structure: list[object] = []
    values: list[object] = []
    samples = []
    for module in model.modules():
        own = vars(module)
        structure.append((type(module), len(own), len(module._forward_hooks), len(module._forward_pre_hooks)))
        values += [repr(value) for name, value in own.items() if name[0] != "_" and name != "training"]
        for tensor in (*module._parameters.values(), *module._buffers.values()):
            if tensor is not None:
                values.append((tensor.data_ptr(), tensor.is_inference() or tensor._version))
                step = 1 if tensor.numel() <= _READ_WHOLE else _EVERY
                count = tensor.numel() // step
                samples.append(tensor.as_strided((count,), (step,)).float())
    return Snapshot(structure, [*values, torch.cat(samples).cpu().numpy().tobytes()])
