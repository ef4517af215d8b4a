"""DINOv2 for meaning, beside a small trained stem for edges."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.backbones.base import Backbone, Record, Windowed
from gloam.model.backbones.vit import PATCH, VisionTransformer, from_published
from gloam.model.layers import ChannelDropout, FirstConv, PixelNorm

_COARSE, _FINE = 192, 64


class DinoShape(NamedTuple):
    width: int
    taps: tuple[int, ...] = (5, 9, 12)  # the blocks whose outputs the heads read


class DinoBackbone(Backbone):
    channels = (2 * _FINE, _COARSE, _COARSE)
    strides = (8, 16, 32)
    frozen_stride = 16
    trunk: VisionTransformer

    def __init__(self, record: Record[DinoShape], dropout: float, windowed: Windowed) -> None:
        super().__init__()
        self.record, (width, taps) = record, record.shape
        self.trunk = VisionTransformer(width, taps, windowed).requires_grad_(False)
        self.project = nn.Sequential(
            ChannelDropout(dropout),  # frozen features never vary, so the heads would memorise them
            nn.Conv2d(len(taps) * width, _COARSE, 1),
            PixelNorm(_COARSE),
        )
        self.context = nn.Sequential(
            nn.Conv2d(_COARSE, _COARSE, 3, padding=1), nn.GELU(), nn.Conv2d(_COARSE, _COARSE, 1)
        )
        self.finer = nn.Sequential(nn.Conv2d(_COARSE, 4 * _FINE, 1), nn.PixelShuffle(2), nn.GELU())
        self.coarser = nn.Sequential(nn.Conv2d(_COARSE, _COARSE, 2, stride=2), nn.GELU())
        self.stem = nn.Sequential(
            FirstConv(3, _FINE // 2, 4, stride=4),
            PixelNorm(_FINE // 2),
            nn.Conv2d(_FINE // 2, _FINE, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_FINE, _FINE, 3, padding=1),
            PixelNorm(_FINE),
        )

    def trunk_state(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        return from_published(published, len(self.trunk.blocks))

    def step_sizes(self, decay: float, blocks: int | None) -> dict[Tensor, float]:
        return self.trunk.step_sizes(decay, blocks)

    def repeated_blocks(self) -> list[nn.Module]:
        return list(self.trunk.blocks)

    def frozen_features(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, 3 * width, H / 16, W / 16). Shrinking by 14/16 gives patches a stride of 16."""
        size = [side // self.frozen_stride * PATCH for side in images.shape[2:]]
        return self.trunk(F.interpolate(images, size, mode="bilinear"))

    def forward(self, images: Tensor, frozen: Tensor) -> list[Tensor]:
        middle = self.project(frozen)
        middle = middle + self.context(middle)
        return [torch.cat([self.finer(middle), self.stem(images)], 1), middle, self.coarser(middle)]
