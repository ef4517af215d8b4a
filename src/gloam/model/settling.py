"""Keeping what a layer derives from its weights, for as long as they stay the same."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gloam.model.ops import fused

# Outside the modules, so that a model which has run can still be copied and pickled.
_kept: WeakKeyDictionary[Settling, tuple[object, dict[object, Any]]] = WeakKeyDictionary()


class Settling(nn.Module):
    def derived[Derived](
        self, make: Callable[[bool], Derived], features: Tensor, *parts: nn.Module
    ) -> Derived:
        """`make(settled)`, which is kept in inference until a tensor of this layer or of `parts` changes.

        What it returns must not refer to the layer, which could then never be freed.
        """
        if torch.compiler.is_compiling():
            return make(False)
        if self.training or torch.is_grad_enabled():
            _kept.pop(self, None)  # a fused optimiser changes weights without raising their version
            return make(False)
        sources = [source for part in (self, *parts) for source in (*part.parameters(), *part.buffers())]
        versions = [(source.data_ptr(), source.is_inference() or source._version) for source in sources]
        if self not in _kept or _kept[self][0] != versions:
            _kept[self] = versions, {}
        # One for each mode, since a recorded CUDA graph goes on reading its own.
        kind = features.device.type
        halved = kind != "meta" and torch.is_autocast_enabled(kind)
        by_mode, mode = _kept[self][1], (fused.suits(features), halved and torch.get_autocast_dtype(kind))
        if mode not in by_mode:
            by_mode[mode] = make(True)
        return by_mode[mode]

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        _kept.pop(self, None)  # a weight made in inference mode has no version
        super()._load_from_state_dict(*arguments, **options)


def as_multiplied(weight: Tensor) -> Tensor:
    """Cast as CUDA's autocast would otherwise do on every call."""
    halved = weight.is_cuda and torch.is_autocast_enabled("cuda")
    return weight.to(torch.get_autocast_dtype("cuda")) if halved else weight
