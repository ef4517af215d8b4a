"""DINOv2's small vision transformer, for inference at any image size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.layers import Linear, attend

PATCH, WIDTH = 14, 384
_HEADS, _DEPTH, _TRAINED_GRID = 6, 12, 37


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH, eps=1e-6)
        self.qkv = Linear(WIDTH, 3 * WIDTH)
        self.mix = Linear(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH, eps=1e-6)
        self.fc1 = Linear(WIDTH, 4 * WIDTH)
        self.fc2 = Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        attended = attend(*self.qkv(self.norm1(tokens)).unflatten(2, (3, _HEADS, -1)).unbind(2))
        tokens = self.mix(attended.flatten(2), add=tokens)
        return self.fc2(self.fc1(self.norm2(tokens), "gelu"), add=tokens)


class VisionTransformer(nn.Module):
    def __init__(self, taps: tuple[int, ...]) -> None:
        """`taps` are the blocks, counted from 1, whose outputs are returned."""
        super().__init__()
        self.taps = taps
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, WIDTH, _TRAINED_GRID, _TRAINED_GRID))
        self.blocks = nn.ModuleList(_Block() for _ in range(_DEPTH))
        self.norm = nn.LayerNorm(WIDTH, eps=1e-6)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, 14h, 14w) -> (B, taps * 384, h, w)"""
        patches = self.patches(images)
        grid = patches.shape[2:]
        patches = patches + F.interpolate(self.positions, grid, mode="bicubic")
        tokens = torch.cat([self.class_token.expand(images.shape[0], -1, -1), patches.flatten(2).mT], 1)
        outputs = []
        for number, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if number in self.taps:
                outputs.append(self.norm(tokens[:, 1:]))
        return torch.cat(outputs, 2).unflatten(1, grid).permute(0, 3, 1, 2)


def from_published(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The hub's tensors as a state dict, folding together what is constant once the network is frozen."""
    positions = weights["embeddings.position_embeddings"]
    state = {
        "class_token": weights["embeddings.cls_token"] + positions[:, :1],
        "positions": positions[:, 1:].mT.unflatten(2, (_TRAINED_GRID, _TRAINED_GRID)),
    }
    for kind in ("weight", "bias"):
        state[f"patches.{kind}"] = weights[f"embeddings.patch_embeddings.projection.{kind}"]
        state[f"norm.{kind}"] = weights[f"layernorm.{kind}"]
        for index in range(_DEPTH):
            block = _block_weights(weights, f"encoder.layer.{index}", kind)
            state |= {f"blocks.{index}.{name}.{kind}": value for name, value in block.items()}
    return state


def _block_weights(weights: dict[str, Tensor], prefix: str, kind: str) -> dict[str, Tensor]:
    def published(name: str, layer_scale: int | None = None) -> Tensor:
        value = weights[f"{prefix}.{name}.{kind}"]
        if layer_scale is None:
            return value
        scale = weights[f"{prefix}.layer_scale{layer_scale}.lambda1"]
        return value * (scale[:, None] if kind == "weight" else scale)

    return {
        "norm1": published("norm1"),
        "qkv": torch.cat([published(f"attention.attention.{part}") for part in ("query", "key", "value")]),
        "mix": published("attention.output.dense", layer_scale=1),
        "norm2": published("norm2"),
        "fc1": published("mlp.fc1"),
        "fc2": published("mlp.fc2", layer_scale=2),
    }
