"""DINOv2's vision transformer, at any image size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.backbones.base import Windowed
from gloam.model.layers import FirstConv

PATCH = 14
HEAD_WIDTH, _TRAINED_GRID = 64, 37
_GLOBAL_EVERY = 3  # blocks, where the others attend within windows
_USUAL_SPREAD = 0.015  # of the published weights, before layer scales are folded into them


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, T, width) -> the same"""
        query, key, value = (
            self.qkv(self.norm1(tokens)).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        )
        attended = F.scaled_dot_product_attention(query, key, value)  # (B, heads, T, HEAD_WIDTH)
        tokens = tokens + self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.fc2(F.gelu(self.fc1(self.norm2(tokens))))


class VisionTransformer(nn.Module):
    def __init__(self, width: int, taps: tuple[int, ...], windowed: Windowed = False) -> None:
        """`taps` are the blocks, counted from 1, whose outputs are returned. It ends at the last."""
        super().__init__()
        self.taps, self.windows = taps, {False: 1, "finely": 4}.get(windowed, 2)  # along each side
        self.apart = isinstance(windowed, str)  # each window is then a picture of its own
        self.patches = FirstConv(3, width, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, width, _TRAINED_GRID, _TRAINED_GRID))
        self.blocks = nn.ModuleList(Block(width) for _ in range(taps[-1]))
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, 14h, 14w), with h and w even -> (B, taps * width, h, w)"""
        if self.windows <= 2:
            return self._in_windows(images)
        side, (height, width) = PATCH * self.windows, images.shape[2:]
        right, below = ((one + side - 1) // side * side - one for one in (width, height))
        return self._in_windows(F.pad(images, (0, right, 0, below)))[..., : height // PATCH, : width // PATCH]

    def _in_windows(self, images: Tensor) -> Tensor:
        patches = self.patches(images)
        batch, width, rows, columns = patches.shape
        count, down, across = self.windows, rows // self.windows, columns // self.windows
        places = F.interpolate(
            self.positions, (down, across) if self.apart else (rows, columns), mode="bicubic"
        )
        patches = patches + (places.repeat(1, 1, count, count) if self.apart else places)
        grid = patches.permute(0, 2, 3, 1).reshape(batch, count, down, count, across, width)
        tokens = grid.transpose(2, 3).reshape(batch * count**2, down * across, width)
        # Each window has a class token of its own.
        tokens = torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], 1)
        outputs = []
        for number, block in enumerate(self.blocks, 1):
            whole = number % _GLOBAL_EVERY == 0 and not self.apart
            tokens = block(tokens.reshape(batch, -1, width) if whole else tokens).reshape(tokens.shape)
            if number in self.taps:
                outputs.append(self.norm(tokens[:, 1:]))
        grid = torch.cat(outputs, 2).reshape(batch, count, count, down, across, -1)
        return grid.transpose(2, 3).reshape(batch, rows, columns, -1).permute(0, 3, 1, 2)

    def step_sizes(self, decay: float, blocks: int | None) -> dict[Tensor, float]:
        """The weights that fine-tuning changes, each with its share of the last block's rate.

        Each block gets `decay` times the next one's. Adam's steps do not grow with a weight, so the layers
        that hold a layer scale, which runs from 0.1 to 10, get theirs in proportion.
        `blocks` leaves out all but that many last ones.
        """
        depth = len(self.blocks)
        sizes: dict[Tensor, float] = dict.fromkeys(() if blocks else self.patches.parameters(), decay**depth)
        for number, block in list(enumerate(self.blocks, 1))[-(blocks or depth) :]:
            for name, layer in block.named_children():
                scale = layer.get_parameter("weight").detach().std() if name in ("mix", "fc2") else None
                size = decay ** (depth - number) * (1 if scale is None else float(scale) / _USUAL_SPREAD)
                sizes |= dict.fromkeys(layer.parameters(), size)
        return sizes | dict.fromkeys(self.norm.parameters(), 1.0)


def from_published(weights: dict[str, Tensor], depth: int) -> dict[str, Tensor]:
    """The hub's tensors as a state dict, with each layer scale folded into its layer."""
    positions = weights["embeddings.position_embeddings"]
    state = {
        "class_token": weights["embeddings.cls_token"] + positions[:, :1],
        "positions": positions[:, 1:].mT.unflatten(2, (_TRAINED_GRID, _TRAINED_GRID)),
    }
    for kind in ("weight", "bias"):
        state[f"patches.{kind}"] = weights[f"embeddings.patch_embeddings.projection.{kind}"]
        state[f"norm.{kind}"] = weights[f"layernorm.{kind}"]
        for index in range(depth):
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
