"""3x3 convolution on a CPU with a quarter of the multiplications: Winograd's F(4x4, 3x3).

Each 6x6 tile of the input goes to 36 points, where convolving is one matrix product a point, and comes back
as 4x4 pixels. Both transforms are short weighted sums of whole pixels, which `embedding_bag` computes
straight from a channels-last map, with no padded copy.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gloam.acceleration import onednn

_OUT, _IN = 4, 6
_POINTS = _IN * _IN
_TILES_AT_ONCE = 256  # so that a band's points stay in the processor's cache
# Opposite pairs make the transforms sparse. Roots near 1 keep their entries, and the rounding, small.
_ROOTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)


def _powers(terms: int) -> np.ndarray:
    """(6, terms): evaluates a polynomial at each root, and at infinity."""
    return np.vstack([np.vander(_ROOTS, terms, increasing=True), np.eye(terms)[-1]])


# Toom-Cook's matrices, for both axes at once.
_INPUT, _KERNEL, _OUTPUT = (
    np.kron(matrix, matrix).round(12).astype(np.float32)
    for matrix in (np.linalg.inv(_powers(_IN)).T, _powers(3), _powers(_OUT).T)
)


class Convolution:
    """Of stride 1 and padding 1, by (outputs, inputs, 3, 3) weights as they are now. Without a gradient."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._outputs, inputs = weight.shape[:2]
        self._bias = 0 if bias is None else bias
        kernels = torch.tensor(_KERNEL) @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        # The 36 products as the groups of one 1x1 convolution, which oneDNN runs a fifth faster than `bmm`.
        self._products = onednn.Convolution(
            kernels.view(-1, inputs, 1, 1), None, onednn.Geometry(groups=_POINTS)
        )

    def __call__(self, features: Tensor, add: Tensor | None, relu: bool) -> Tensor:
        """(B, inputs, H, W) -> (B, outputs, H, W)"""
        assert add is None
        batch, inputs, height, width = features.shape
        pixels = _pixels(features)
        result = torch.empty(batch, self._outputs, height, width, memory_format=torch.channels_last)
        for read, written, shape in _bands(features):
            points = _entering(*shape)(pixels[read]).view(1, 1, -1, _POINTS * inputs).permute(0, 3, 1, 2)
            products = _pixels(self._products(points, None, False)).view(-1, self._outputs)
            band = torch.add(_leaving(*shape)(products), self._bias, out=_pixels(result)[written])
            if relu:
                band.relu_()
        return result


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(features, weight)
        return Convolution(weight, bias)(features, None, False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        features, weight = ctx.saved_tensors
        pixels, slopes = _pixels(features), _pixels(gradient)
        for_kernels = weight.new_zeros(_POINTS, *weight.shape[:2])
        for read, written, shape in _bands(features):
            points = _points(_entering(*shape), pixels[read])
            for_kernels.baddbmm_(_points(_returning(*shape), slopes[written]).mT, points)
        for_weight = torch.tensordot(for_kernels, torch.tensor(_KERNEL), ([0], [0])).view(weight.shape)
        for_features, _, for_bias = ctx.needs_input_grad
        # The input's gradient is a convolution too, by the same taps turned half a circle.
        turned = weight.flip(2, 3).transpose(0, 1)
        return (
            Convolution(turned, None)(gradient, None, False) if for_features else None,
            for_weight,
            slopes.sum(0) if for_bias else None,
        )


convolve = _Differentiable.apply  # features, weight and bias


class _Shape(NamedTuple):
    images: int
    height: int
    width: int
    above: int  # rows to read beyond the band's own: one, or none at the image's edge
    below: int


def _bands(features: Tensor) -> Iterator[tuple[slice, slice, _Shape]]:
    """Whole rows of tiles, or whole images: the pixels that each reads and writes lie together."""
    batch, _, height, width = features.shape
    down, across = -(-height // _OUT), -(-width // _OUT)
    images = max(1, _TILES_AT_ONCE // (down * across))
    rows = -(-down // max(1, round(down * across / _TILES_AT_ONCE))) * _OUT
    for first in range(0, batch, images):
        count = min(images, batch - first)
        for top in range(0, height, rows):
            bottom = min(top + rows, height)
            shape = _Shape(count, bottom - top, width, int(top > 0), int(bottom < height))
            start, end = (first * height + top) * width, ((first + count - 1) * height + bottom) * width
            yield slice(start - shape.above * width, end + shape.below * width), slice(start, end), shape


class _Sums(NamedTuple):
    rows: Tensor
    weights: Tensor
    starts: Tensor

    def __call__(self, table: Tensor) -> Tensor:
        return F.embedding_bag(self.rows, table, self.starts, per_sample_weights=self.weights, mode="sum")


def _sums(rows: np.ndarray, weights: np.ndarray) -> _Sums:
    """One sum along each last axis, without the terms that are zero or, as row -1, in the padding."""
    rows, weights = np.broadcast_arrays(rows.astype(np.int32), weights)
    used = (weights != 0) & (rows >= 0)
    terms = used.sum(-1).ravel()
    return _Sums(*map(torch.from_numpy, (rows[used], weights[used], np.int32(terms.cumsum() - terms))))


def _tiles(images: int, height: int, width: int, above: int, below: int, margin: int) -> np.ndarray:
    """(images, down, across, side, side): the pixels of each tile and of its margin."""
    pixels = np.arange(images * (above + height + below) * width).reshape(images, -1, width)
    padding = ((0, 0), (margin - above, -height % _OUT + margin - below), (margin, -width % _OUT + margin))
    side = _OUT + 2 * margin
    padded = np.pad(pixels, padding, constant_values=-1)
    return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))[:, ::_OUT, ::_OUT]


@lru_cache(maxsize=64)
def _entering(images: int, height: int, width: int, above: int, below: int) -> _Sums:
    """The pixels read -> (tiles * 36, C)"""
    return _sums(_tiles(images, height, width, above, below, margin=1).reshape(-1, 1, _POINTS), _INPUT)


@lru_cache(maxsize=64)
def _leaving(images: int, height: int, width: int, *_: int) -> _Sums:
    """(tiles * 36, C) -> the pixels written"""
    pixels = _tiles(images, height, width, 0, 0, margin=0).ravel()
    tile, place = np.divmod(pixels.argsort()[(pixels < 0).sum() :], _OUT**2)
    return _sums(tile[:, None] * _POINTS + np.arange(_POINTS), _OUTPUT[place])


@lru_cache(maxsize=64)
def _returning(images: int, height: int, width: int, *_: int) -> _Sums:
    """`_leaving`, transposed: the pixels written -> (tiles * 36, C)"""
    return _sums(_tiles(images, height, width, 0, 0, margin=0).reshape(-1, 1, _OUT**2), _OUTPUT.T)


def _points(sums: _Sums, pixels: Tensor) -> Tensor:
    """(36, tiles, C)"""
    return sums(pixels).unflatten(0, (-1, _POINTS)).transpose(0, 1)


def _pixels(features: Tensor) -> Tensor:
    """(B, C, H, W) -> (B * H * W, C)"""
    return features.detach().permute(0, 2, 3, 1).contiguous().flatten(0, 2)
