"""RoIAlign from separable weights: as weighted sums on a CPU, and as matrix products on an accelerator."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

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
        batch = len(self._maps[0])
        heights, widths = torch.tensor([features.shape[2:] for features in self._maps]).unbind(1)
        counts = batch * heights * widths
        height, width = heights[level], widths[level]
        origin = (counts.cumsum(0) - counts)[level] + image * height * width
        x1, y1, x2, y2 = (boxes / torch.tensor(self._strides)[level, None] - 0.5).unbind(1)
        rows = _axis_taps(y1, y2, height, size, subdivide)
        columns = _axis_taps(x1, x2, width, size, subdivide)
        row_starts = (rows.cells * width[:, None, None] + origin[:, None, None]).int()
        column_cells = columns.cells.int()

        # RoIs that need equally many taps share a call, so one long thin box does not slow the rest.
        bags = []
        kinds = rows.needed << 16 | columns.needed
        for kind in kinds.unique().tolist():
            members, down, across = (kinds == kind).nonzero()[:, 0], kind >> 16, kind & 0xFFFF
            cells = _paired(torch.add, row_starts[members, :, :down], column_cells[members, :, :across])
            weights = _paired(
                torch.mul, rows.weights[members, :, :down], columns.weights[members, :, :across]
            )
            bags.append(_Bags(members, cells, weights))
        return _SumBags.apply(self._cells, bags, len(boxes), size).permute(0, 3, 1, 2)


def _paired(combine: Callable[[Tensor, Tensor], Tensor], rows: Tensor, columns: Tensor) -> Tensor:
    """(n, bins, down) and (n, bins, across) -> (n * bins * bins, down * across)"""
    # Repeated first, since broadcasting over a last axis of three or four defeats vector instructions.
    down, across = rows.shape[2], columns.shape[2]
    rows, columns = rows.repeat_interleave(across, 2), columns.repeat(1, 1, down)
    return combine(rows[:, :, None], columns[:, None]).flatten(0, 2)


class _Taps(NamedTuple):
    cells: Tensor  # (N, bins, K) consecutive cells along one axis
    weights: Tensor  # (N, bins, K)
    needed: Tensor  # (N,) how many of the K each RoI needs


def _samples(
    start: Tensor, end: Tensor, extent: Tensor, bins: int, subdivide: int, longest: int | None = None
) -> tuple[Tensor, Tensor]:
    """Where each bin samples one axis, and each sample's share of the bin: (N, bins, most samples) each.

    Bilinear sampling is separable, so each axis has its own. `longest` bounds the spans, to fix the shape.
    """
    samples = ((end - start) / (bins * subdivide)).ceil() * subdivide
    most = max([1, *samples.unique().tolist()]) if longest is None else longest // bins + subdivide
    steps, places = (torch.arange(count, dtype=start.dtype, device=start.device) for count in (most, bins))
    start, span, extent, samples = (value[:, None, None] for value in (start, end - start, extent, samples))
    at = start + span / bins * (places[:, None] + (steps + 0.5) / samples.clamp(min=1))
    used = steps < samples
    share = (used & (at >= -1) & (at <= extent)) / samples.clamp(min=1)
    return torch.where(used, at, at[..., :1]).clamp(min=0).minimum(extent - 1), share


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
    at, share = _samples(start, end, extent, bins, subdivide, longest)
    below = at.long() + first[:, None, None]
    weights = at.new_zeros(len(at), bins, cells).scatter_add_(2, below, share * (1 - at.frac()))
    return weights.scatter_add_(2, (below + 1).clamp(max=cells - 1), share * at.frac())


def _axis_taps(start: Tensor, end: Tensor, extent: Tensor, bins: int, subdivide: int) -> _Taps:
    at, share = _samples(start, end, extent, bins, subdivide)
    below = at.floor()
    first = below[..., :1]
    offset = (below - first).long()
    count = offset.amax((1, 2)) + 2
    count = torch.where(count > 6, (count + 3) // 4 * 4, count)  # fewer kinds among the rare long boxes
    weights = at.new_zeros(len(at), bins, max([2, *count.unique().tolist()]))
    weights.scatter_add_(2, offset, share * (1 - (at - below))).scatter_add_(
        2, offset + 1, share * (at - below)
    )
    return _Taps(
        (first.long() + torch.arange(weights.shape[2])).minimum(extent[:, None, None] - 1), weights, count
    )


class _Bags(NamedTuple):
    rois: Tensor  # (n,)
    cells: Tensor  # (n * size * size, taps)
    weights: Tensor  # (n * size * size, taps)


class _SumBags(torch.autograd.Function):
    """The gradient is the same sum read the other way, which beats `embedding_bag`'s own backward."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: list[_Bags], count: int, size: int) -> Tensor:
        ctx.bags, ctx.table_shape = bags, table.shape
        table = table.detach()
        pooled = table.new_empty(count, size, size, table.shape[1])
        for rois, cells, weights in bags:
            sums = F.embedding_bag(cells, table, per_sample_weights=weights.to(table.dtype), mode="sum")
            pooled.index_copy_(0, rois, sums.view(-1, *pooled.shape[1:]))
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        if not ctx.bags:
            return gradient.new_zeros(ctx.table_shape), None, None, None
        bins = torch.arange(gradient.shape[:3].numel(), dtype=torch.int32).view(len(gradient), -1)
        readers = torch.cat([bins[bag.rois].view(-1, 1).expand_as(bag.cells).flatten() for bag in ctx.bags])
        weights = torch.cat([bag.weights.flatten() for bag in ctx.bags])
        cells, order = torch.cat([bag.cells.flatten() for bag in ctx.bags]).sort(stable=True)
        starts = torch.searchsorted(
            cells, torch.arange(ctx.table_shape[0], dtype=torch.int32), out_int32=True
        )
        summed = F.embedding_bag(
            readers.index_select(0, order),
            gradient.flatten(0, 2).contiguous(),
            starts,
            per_sample_weights=weights.index_select(0, order),
            mode="sum",
        )
        return summed, None, None, None
