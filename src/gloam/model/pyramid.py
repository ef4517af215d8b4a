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
        merged = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(merged) - 1)):
            merged[index] = merged[index] + F.interpolate(merged[index + 1], merged[index].shape[2:])
        levels = [output(features) for output, features in zip(self.outputs, merged, strict=True)]
        return [*levels, levels[-1][..., ::2, ::2]]
