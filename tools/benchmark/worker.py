"""The measurements, made inside one contender's process."""

import time
import warnings
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

from gloam.support.devices import inference_dtype, reuse_freed_memory
from tools.everyday import peak_resident_bytes

_SETTLING_SECONDS = 0.5  # the other contender's threads spin for a moment after its turn
_state = {}


class Report(NamedTuple):
    setting: str
    peak_bytes: int
    seconds: float = 0.0  # of the one run that the rest describes
    stages: dict[str, float] | None = None
    products: int = 0  # multiply-adds really done, so Winograd's and not the plain formula's
    products_per_second: float = 0.0


def start(make, job):
    """Builds a contender, reads its peak memory as it comes, and leaves it in its fastest setting."""
    warnings.filterwarnings("ignore", module="mm(det|engine|cv)")
    contender, on_card = make(job), job.device.type == "cuda"
    _state.update(contender=contender, device=job.device)
    for _ in range(1 + (job.kind == "training")):  # the second step is the first with an optimiser's state
        time_turn(0)
    _state["peak"] = peak_resident_bytes()
    reuse_freed_memory()  # gloam's own setting, which the peer gets too
    trials = {}
    for setting in contender.settings:
        contender.use(setting)
        # On a card, kernels are tuned and graphs recorded for each size when it is first met.
        for turn in 4 * [*range(contender.turns)] if on_card else []:
            time_turn(turn)
        # The first run after a change of layout pays for new kernels.
        trials[setting] = min(time_turn(0), time_turn(0)) if len(contender.settings) > 1 else 0
    _state["setting"] = min(trials, key=trials.get)
    contender.use(_state["setting"])


def time_turn(turn):
    if _state["device"].type == "cpu":
        time.sleep(_SETTLING_SECONDS)
    start = _clock()
    count = _state["contender"].run(turn)
    return (_clock() - start) / count


def report():
    contender, device, peak = _state["contender"], _state["device"], _state["peak"]
    if device.type == "cuda":  # graphs included
        peak = torch.cuda.max_memory_reserved(device)
    if not (parts := contender.stages()):
        return Report(_state["setting"], peak)
    stages = Counter()
    with ExitStack() as patches:
        for stage, owner, method in parts:
            patches.enter_context(patch.object(owner, method, _timed(getattr(owner, method), stages, stage)))
        seconds = time_turn(0)
    stages["rest"] = seconds - stages.total()
    with FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter:
        contender.run(0)
    return Report(_state["setting"], peak, seconds, stages, counter.get_total_flops() // 2, _limit(device))


def _clock():
    if _state["device"].type == "cuda":
        torch.cuda.synchronize(_state["device"])
    return time.perf_counter()


def _timed(function, totals, stage):
    def timed(*arguments, **options):
        start = _clock()
        result = function(*arguments, **options)
        totals[stage] += _clock() - start
        return result

    return timed


def _limit(device):
    """Multiply-adds a second in a large matrix product, by the better of PyTorch's two libraries."""
    side = 2048 if device.type == "cpu" else 8192
    square = torch.randn(side, side, device=device, dtype=inference_dtype(device))
    as_image = square.view(1, side, 1, side).permute(0, 3, 1, 2)
    times = []
    for product in 5 * [lambda: square @ square, lambda: torch.conv2d(as_image, square[..., None, None])]:
        start = _clock()
        product()
        times.append(_clock() - start)
    return side**3 / min(times)


def _fused_flops(_, *shapes, out_shape, **options):
    """The weight comes second or, where there is a sum, third."""
    weight = shapes[1] if isinstance(shapes[1], torch.Size) and len(shapes[1]) > 1 else shapes[0]
    return 2 * out_shape.numel() * weight[1:].numel()


_UNCOUNTED = {
    torch.ops.mkldnn._convolution_pointwise: _fused_flops,
    torch.ops.mkldnn._convolution_pointwise_: _fused_flops,
    torch.ops.mkldnn._linear_pointwise: _fused_flops,
    torch.ops.onednn.qlinear_pointwise: lambda features, *_, out_shape, **__: (
        2 * out_shape.numel() * features[-1]
    ),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda query, key, *_, **__: (
        4 * query.numel() * key[2]
    ),
}
