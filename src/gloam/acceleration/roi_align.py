"""RoIAlign from separable weights: as weighted sums on a CPU, and as matrix products on an accelerator."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gloam.model.ops.roi_align import RoiPooler
from gloam.model.ops.shapes import may_compact

_WIDEST_ROW = 160 * 128  # columns times channels; past this, matrix products would hold too much


def pooler(maps: Sequence[Tensor], strides: Sequence[int], finest_roi: float) -> RoiPooler:
    narrow = maps[0].shape[1] * maps[0].shape[3] <= _WIDEST_ROW
    kind = _BySums if may_compact(maps[0]) else _ByProducts if narrow else RoiPooler
    return kind(maps, strides, finest_roi)


class _ByProducts(RoiPooler):
    def _laid_out(self, maps: Sequence[Tensor]) -> list[Tensor]:
        width = -(-maps[0].shape[3] // 8) * 8  # which the matrix units want
        rows = [F.pad(level.permute(0, 2, 3, 1), (0, 0, 0, width - level.shape[3])) for level in maps]
        self._atlas = torch.cat(rows, 1)  # (B, all levels' rows, width, C)
        return list(maps)

    def _pooled(self, boxes: Tensor, image: Tensor, level: Tensor, size: int, subdivide: int) -> Tensor:
        """One matrix product down the levels' rows, and one across. Each image has equally many boxes."""
        atlas = self._atlas
        batch, rows, width, channels = atlas.shape

        def of_level(values: Iterable[int]) -> Tensor:
            # Python numbers, since making a tensor of them would copy from the host on every call.
            return torch.stack([(level == index) * value for index, value in enumerate(values)]).sum(0)

        heights, widths = (of_level(one.shape[axis] for one in self._maps) for axis in (2, 3))
        tops = of_level(itertools.accumulate((one.shape[2] for one in self._maps[:-1]), initial=0))
        strides = of_level(self._strides)
        x1, y1, x2, y2 = (boxes / strides[:, None] - 0.5).unbind(1)
        tallest, widest = self._maps[0].shape[2:]
        down = _dense_weights(y1, y2, heights, size, subdivide, tallest, rows, tops).to(atlas.dtype)
        across = _dense_weights(x1, x2, widths, size, subdivide, widest, width, 0 * tops).to(atlas.dtype)
        bands = down.view(batch, -1, rows) @ atlas.flatten(2)  # (B, R * size, width * C)
        return (across[:, None] @ bands.view(-1, size, width, channels)).permute(0, 3, 1, 2)


class _BySums(RoiPooler):
    def _laid_out(self, maps: Sequence[Tensor]) -> list[Tensor]:
        cells = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps])
        self._cells = cells.float() if cells.requires_grad else cells  # a gradient sums far more terms
        return [level.to("meta") for level in maps]  # only their shapes are needed now

    def _pooled(self, boxes: Tensor, image: Tensor, level: Tensor, size: int, subdivide: int) -> Tensor:
        """A bin is a weighted sum of whole cells, which `embedding_bag` computes on every core."""
        batch, levels = len(self._maps[0]), level.numpy()
        shapes = np.array([features.shape[2:] for features in self._maps])
        counts = batch * shapes.prod(1)
        height, width = shapes[levels].T
        origin = (counts.cumsum() - counts)[levels] + image.numpy() * height * width
        x1, y1, x2, y2 = boxes.detach().numpy().T / np.array(self._strides, np.float32)[levels] - 0.5
        rows = _axis_taps(y1, y2, height, size, subdivide)
        rows = rows._replace(cells=rows.cells * width + origin)
        pooled = _SumBags.apply(self._cells, _bags(rows, _axis_taps(x1, x2, width, size, subdivide)))
        return pooled.view(len(boxes), size, size, self._cells.shape[1]).permute(0, 3, 1, 2)


def _samples[Array: (Tensor, np.ndarray)](
    start: Array, end: Array, extent: Array, bins: int, subdivide: int, longest: int | None = None
) -> tuple[Array, Array]:
    """Where each bin samples one axis, and each sample's share of the bin: (most samples, bins, N) each.

    Bilinear sampling is separable, so each axis has its own. `longest` bounds the spans, to fix the shape.
    """
    xp: Any = torch if isinstance(start, Tensor) else np
    span = end - start
    samples: Any = xp.ceil(span / (bins * subdivide)) * subdivide
    most = int(max([1, *samples.tolist()])) if longest is None else longest // bins + subdivide
    steps, places = (xp.arange(count, dtype=start.dtype, device=start.device) for count in (most, bins))
    steps, divisor = steps[:, None, None], samples.clip(min=1)
    at = start + span / bins * (places[:, None] + (steps + 0.5) / divisor)
    used = steps < samples
    share = (used & (at >= -1) & (at <= extent)) / divisor
    return xp.minimum(xp.where(used, at, at[:1]).clip(min=0), extent - 1), share


def _dense_weights(
    start: Tensor,
    end: Tensor,
    extent: Tensor,
    bins: int,
    subdivide: int,
    longest: int,
    cells: int,
    first: Tensor,
) -> Tensor:
    """(N, bins, cells) for boxes within a level that begins at cell `first` of the axis."""
    at, share = (one.permute(2, 1, 0) for one in _samples(start, end, extent, bins, subdivide, longest))
    below = at.long() + first[:, None, None]
    weights = at.new_zeros(len(at), bins, cells).scatter_add_(2, below, share * (1 - at.frac()))
    return weights.scatter_add_(2, (below + 1).clamp(max=cells - 1), share * at.frac())


class _Taps(NamedTuple):
    """In NumPy, whose calls cost a fraction of PyTorch's on so few numbers."""

    cells: np.ndarray  # (K, bins, N) consecutive cells along one axis
    weights: np.ndarray  # (K, bins, N)
    needed: np.ndarray  # (bins, N) how many of the K each bin needs


def _axis_taps(start: np.ndarray, end: np.ndarray, extent: np.ndarray, bins: int, subdivide: int) -> _Taps:
    at, share = _samples(start, end, extent.astype(start.dtype), bins, subdivide)
    first = np.floor(at[0])
    needed = (np.ceil(at.max(0)) - first).astype(np.intp) + 1
    cells = first + np.arange(needed.max(initial=1), dtype=at.dtype)[:, None, None]
    weights = np.zeros_like(cells)
    for place, part in zip(at, share, strict=True):
        weights += part * (1 - abs(place - cells)).clip(min=0)
    return _Taps(cells.astype(np.intp), weights, needed)


class _Bags(NamedTuple):
    cells: Tensor  # (taps,) bin after bin
    weights: Tensor  # (taps,)
    edges: Tensor  # (N * bins * bins + 1,) where each bin's taps start, and the last one's end


def _bags(rows: _Taps, columns: _Taps) -> _Bags:
    """Each of a bin's rows with each of its columns."""
    bins, count = rows.needed.shape
    places = np.arange(count * bins).reshape(count, bins)
    first_row, down = (one.repeat(bins, 1).ravel() for one in (places * len(rows.cells), rows.needed.T))
    first_column, across = (
        one.repeat(bins, 0).ravel() for one in (places * len(columns.cells), columns.needed.T)
    )
    bin_of_line, row = _ranges(first_row, down)
    line, column = _ranges(_take(first_column, bin_of_line), _take(across, bin_of_line))
    cells = _take(_take(rows.cells.T.astype(np.int32), row), line)
    cells += _take(columns.cells.T.astype(np.int32), column)
    weights = _take(_take(rows.weights.T, row), line)
    weights *= _take(columns.weights.T, column)
    edges = np.cumulative_sum(down * across, dtype=np.int32, include_initial=True)
    return _Bags(*map(torch.from_numpy, (cells, weights, edges)))


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges laid end to end: which one each member is from, and the member."""
    owners = np.arange(len(starts)).repeat(lengths)
    members = _take(starts + lengths - lengths.cumsum(), owners)
    members += np.arange(len(owners))
    return owners, members


_take = partial(np.take, mode="wrap")  # nothing wraps, but this mode is twice as fast


def _summed(table: Tensor, bags: _Bags) -> Tensor:
    cells, weights, edges = bags
    return F.embedding_bag(
        cells, table, edges, mode="sum", per_sample_weights=weights.to(table.dtype), include_last_offset=True
    )


class _SumBags(torch.autograd.Function):
    """The gradient is the same sum read the other way, which beats `embedding_bag`'s own backward."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: _Bags) -> Tensor:
        ctx.bags, ctx.cells = bags, len(table)
        return _summed(table.detach(), bags)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        readers = torch.repeat_interleave(ctx.bags.edges.diff())
        cells, order = ctx.bags.cells.sort(stable=True)
        edges = torch.searchsorted(cells, torch.arange(ctx.cells + 1, dtype=torch.int32), out_int32=True)
        turned = _Bags(readers.index_select(0, order), ctx.bags.weights.index_select(0, order), edges)
        return _summed(gradient.contiguous(), turned), None
