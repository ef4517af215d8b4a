"""One optimiser step, and the state that it carries."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gloam.devices import precision, training_dtype
from gloam.model.config import LossConfig
from gloam.model.htc import HTC
from gloam.model.structures import Images, Targets, to_device
from gloam.training.recipe import Recipe


class Diverged(Exception):
    """The step was not taken."""


class Optimizer:
    def __init__(self, model: HTC, recipe: Recipe, loss: LossConfig) -> None:
        self.model, self._recipe, self._loss = model, recipe, loss
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._dtype = training_dtype(model.device)
        self.scaler = torch.GradScaler(model.device.type, enabled=self._dtype == torch.float16)
        weights = list(self._weights.values())
        self._inner: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self._inner = torch.optim.SGD(weights, momentum=0.9, weight_decay=recipe.weight_decay)
        else:
            groups = [
                {
                    "params": [weight for weight in weights if weight.ndim > 1],
                    "weight_decay": recipe.weight_decay,
                },
                {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
            ]
            self._inner = torch.optim.AdamW(groups, fused=True)

    def step(self, images: Images, targets: Targets, rate: float) -> dict[str, float]:
        """Trains on one batch and returns its losses."""
        device = self.model.device
        self._inner.zero_grad()
        with precision(device, self._dtype):
            losses = self.model.train().losses(
                to_device(images, device), to_device(targets, device), self._loss
            )
        parts = torch.stack(list(losses.values()))
        self.scaler.scale(parts.sum()).backward()
        self.scaler.unscale_(self._inner)
        weights = list(self._weights.values())
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
        # The step's one wait for the device. A scaler expects overflowing gradients, and skips them itself.
        readings = torch.cat([parts.detach(), norm[None]]).cpu()
        if not (readings[:-1] if self.scaler.is_enabled() else readings).isfinite().all():
            raise Diverged
        if self._recipe.clip_gradients:
            torch.nn.utils.clip_grads_with_norm_(weights, self._recipe.clip_gradients, norm)
        for group in self._inner.param_groups:
            group["lr"] = rate
        self.scaler.step(self._inner)
        self.scaler.update()
        return dict(zip(losses, readings[:-1].tolist(), strict=True))

    def tensors(self) -> dict[str, Tensor]:
        """Momenta and the like, named "<weight>/<kind>"."""
        state = self._inner.state
        return {
            f"{name}/{kind}": value
            for name, weight in self._weights.items()
            for kind, value in state.get(weight, {}).items()
        }

    def restore(self, tensors: Mapping[str, Tensor], scaler: dict[str, Any]) -> None:
        state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            name, _, kind = key.partition("/")
            weight = self._weights[name]
            # The fused kernel walks raw memory, so each tensor needs its weight's channels-last layout.
            state[weight][kind] = (
                torch.empty_like(weight).copy_(value) if value.ndim else value.to(weight.device)
            )
        self._inner.state.update(state)
        if scaler:
            self.scaler.load_state_dict(scaler)
