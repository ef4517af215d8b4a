"""One optimiser step, and the state that it carries."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gloam.detectors.speedups import for_training
from gloam.model.config import LossConfig
from gloam.model.htc import HTC
from gloam.model.ops.chance import drawing
from gloam.model.structures import to_device
from gloam.support.devices import precision, reuse_freed_memory
from gloam.support.team import ALONE, Team
from gloam.training.batches import Part
from gloam.training.recipe import Recipe

_SIZE = "step_size"


class Diverged(Exception):
    """The step was not taken."""


class Optimizer:
    def __init__(
        self, model: HTC, recipe: Recipe, loss: LossConfig, team: Team = ALONE, teacher: HTC | None = None
    ) -> None:
        reuse_freed_memory()
        self.model, self._recipe, self._loss, self._team = model, recipe, loss, team
        sizes = _thawed(model, recipe)
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._step_sizes = {name: sizes[weight] for name, weight in self._weights.items() if weight in sizes}
        self._dtype = recipe.dtype_on(model.device)
        self.scaler = torch.GradScaler(model.device.type, enabled=self._dtype == torch.float16)
        self._inner = self._new_inner()
        self._network, self._teacher = for_training(model), teacher and for_training(teacher)
        for one in filter(None, (self._network, self._teacher)) if recipe.compile else ():
            for block in one.backbone.repeated_blocks():
                block.compile(dynamic=True)

    def _new_inner(self) -> torch.optim.Optimizer:
        sgd, decay = self._recipe.optimizer == "sgd", self._recipe.weight_decay
        alike = defaultdict(list)
        for name, weight in self._weights.items():
            # Decay would pull the trunk toward zero, and not toward what it knew.
            decays = name not in self._step_sizes and (sgd or weight.ndim > 1)
            alike[self._step_sizes.get(name), decay * decays].append(weight)
        groups = [{"params": own, "size": key[0], "weight_decay": key[1]} for key, own in alike.items()]
        return torch.optim.SGD(groups, momentum=0.9) if sgd else torch.optim.AdamW(groups, fused=True)

    def step(self, parts: Sequence[Part], rate: float, seed: int, thaw: float = 1.0) -> dict[str, float]:
        """Trains on one batch, of which this process has `parts`, and returns the whole batch's losses."""
        names, losses = self.backward(parts, seed)
        self.scaler.unscale_(self._inner)
        norm = torch.nn.utils.get_total_norm(self._gradients())
        # The step's one wait for the device. A scaler expects overflowing gradients, and skips them itself.
        readings = torch.cat([losses, norm[None]]).cpu()
        if not (readings[:-1] if self.scaler.is_enabled() else readings).isfinite().all():
            raise Diverged
        if self._recipe.clip_gradients:
            torch.nn.utils.clip_grads_with_norm_(self._weights.values(), self._recipe.clip_gradients, norm)
        for group in self._inner.param_groups:
            group["lr"] = rate if group["size"] is None else rate * group["size"] * thaw
        self.scaler.step(self._inner)
        self.scaler.update()
        return dict(zip(names, readings[:-1].tolist(), strict=True))

    def backward(self, parts: Sequence[Part], seed: int) -> tuple[list[str], Tensor]:
        """Leaves each weight with the whole batch's gradient. Returns the losses' names and values.

        A loss is a mean over the batch's RoIs, so all parts' RoIs are counted before any part goes backward.
        """
        self._inner.zero_grad()
        *earlier, last = parts
        with torch.no_grad():
            counted = [self._forward(part, seed)[2] for part in earlier]
        names, totals, counts = self._forward(last, seed)
        counts = self._team.summed(sum(counted, counts)).clamp(min=1)

        def descend(totals: Tensor) -> Tensor:
            self.scaler.scale((totals / counts).sum()).backward()
            return totals.detach() / counts

        losses = descend(totals)
        for part in earlier:
            losses += descend(self._forward(part, seed)[1])
        if self._team.size == 1:
            return names, losses
        # One exchange of one shape, whatever a member's images held, so that none waits for another.
        shared = [losses, *self._gradients()]
        sums = self._team.summed(torch.cat([values.flatten() for values in shared]))
        for values, summed in zip(shared, sums.split([values.numel() for values in shared]), strict=True):
            values.copy_(summed.view(values.shape))
        return names, losses

    def weights_are_finite(self) -> bool:
        return bool(torch.stack([weight.isfinite().all() for weight in self._weights.values()]).all())

    def _forward(self, part: Part, seed: int) -> tuple[list[str], Tensor, Tensor]:
        device = self.model.device
        images, targets = to_device(part.images, device), to_device(part.targets, device)
        with drawing(seed, part.first, part.batch), precision(device, self._dtype):
            network = self._network.train()
            terms = network.loss_terms(images, targets, self._loss, self._teacher, part.teacher_frozen)
        totals, counts = (torch.stack(column) * part.counts for column in zip(*terms.values(), strict=True))
        return list(terms), totals, counts

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self._weights.values() if weight.grad is not None]

    def tensors(self) -> dict[str, Tensor]:
        """Momenta and the like, named "<weight>/<kind>"."""
        state = self._inner.state
        sizes = {
            f"{name}/{_SIZE}": torch.tensor(size, dtype=torch.float64)
            for name, size in self._step_sizes.items()
        }
        return sizes | {
            f"{name}/{kind}": value
            for name, weight in self._weights.items()
            for kind, value in state.get(weight, {}).items()
        }

    def restore(self, tensors: Mapping[str, Tensor], scaler: dict[str, Any]) -> None:
        state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            name, _, kind = key.partition("/")
            if kind == _SIZE:  # taken from the weights as they were at the start
                self._step_sizes[name] = value.item()
                continue
            weight = self._weights[name]
            # The fused kernel walks raw memory, so each tensor needs its weight's channels-last layout.
            state[weight][kind] = (
                torch.empty_like(weight).copy_(value) if value.ndim else value.to(weight.device)
            )
        self._inner = self._new_inner()
        self._inner.state.update(state)
        if scaler:
            self.scaler.load_state_dict(scaler)


def _thawed(model: HTC, recipe: Recipe) -> dict[Tensor, float]:
    """Frees the trunk if the recipe says so, and returns its weights' shares of the learning rate."""
    if not recipe.trunk_rate:
        return {}
    sizes = model.backbone.step_sizes(recipe.trunk_decay, recipe.trunk_blocks)
    # To the nearest third of an octave, since each distinct rate costs the optimiser a call.
    return {
        weight.requires_grad_(): recipe.trunk_rate * 2 ** (round(3 * math.log2(size)) / 3)
        for weight, size in sizes.items()
        if size
    }
