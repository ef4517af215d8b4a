"""The feature pyramid network."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.layers import conv


class Pyramid(nn.Module):
    def __init__(self, inputs: Sequence[int], channels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv(width, channels, 1, "linear") for width in inputs)
        self.outputs = nn.ModuleList(conv(channels, channels, 3, "linear") for _ in inputs)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """The backbone's maps, finest first -> one level for each, and one more at twice the last stride."""
        merged: Tensor | None = None
        levels: list[Tensor] = []
        for index in reversed(range(len(maps))):
            lateral = self.laterals[index](maps[index])
            merged = lateral if merged is None else lateral.add_(F.interpolate(merged, lateral.shape[2:]))
            levels.insert(0, self.outputs[index](merged))
        return [*levels, levels[-1][..., ::2, ::2]]
