"""Training several models for a set time on the same batches, so that one pass of a teacher serves all."""

import gc
import itertools
import math
import time
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from gloam.model.teaching import feature_imitation
from gloam.support.console import log
from gloam.support.devices import precision
from gloam.training.batches import collate
from gloam.training.examples import Example, Mask
from gloam.training.feeding import Feeder
from gloam.training.optimizer import Diverged, Optimizer, quickened
from gloam.training.views import COLLAGE_OBJECTS, epoch_plan, shown
from tools.teach.replay import Replayed

_MOST_CROWDS, _MASK_SIDE = 32, 56
_MOST_PICTURES_A_SECOND = 320  # of a card, which bounds the plan
_TOKEN_SHARE = 0.25  # of the weight that a level of the pyramid has
_REPORTS = 10


class Pupil:
    """A model with its own rates. With a teacher, its trunk also learns to predict the teacher's tokens."""

    def __init__(self, model, recipe, loss, teacher=None):
        self.model, self.recipe, self._loss = model, recipe, loss
        self._optimizer = Optimizer(model, recipe, loss)
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        if teacher:
            widths = model.backbone.project[1].in_channels, teacher.backbone.record.shape.width
            self._reader = nn.Conv2d(*widths, 1, device=model.device)
            nn.init.zeros_(self._reader.weight)  # so that the trunk gets no gradient from noise
            self._readers_optimizer = torch.optim.AdamW(self._reader.parameters(), fused=True)
            self._weights += self._reader.parameters()
        for weight in self._weights:  # a recorded graph goes on writing to these very tensors
            weight.grad = torch.zeros_like(weight)

    def backward(self, images, targets, teacher, taught):
        """Leaves each weight with its gradient. `taught` is the teacher's `Images.frozen`."""
        network, device = self._optimizer.network.train(), self.model.device
        torch._foreach_zero_([weight.grad for weight in self._weights])
        with precision(device, self.recipe.dtype_on(device)):
            tokens = network.frozen_features(images)
            terms = network.loss_terms(images._replace(frozen=tokens), targets, self._loss, teacher, taught)
            if teacher:
                last = taught[:, -self._reader.out_channels :]
                imitation = feature_imitation([self._reader(tokens)], [last], self._loss)
                terms["teacher.tokens"] = imitation.times(_TOKEN_SHARE)
        self.names = list(terms)
        losses = torch.stack([total / among.clamp(min=1) for total, among in terms.values()])
        losses.sum().backward()
        return losses.detach()

    def update(self, losses, step, done):
        """`done` is the share of the time that has passed."""
        warm = step / self.recipe.warmup_steps
        rate = self.recipe.learning_rate * min(warm, 1) * (1 + math.cos(math.pi * done)) / 2
        readings = self._optimizer.update(losses, rate, thaw=min(warm / 2, 1))
        if "teacher.tokens" in self.names:
            self._readers_optimizer.param_groups[0]["lr"] = rate
            self._readers_optimizer.step()
        return readings


def recorded(pupils, teacher, sizes, labelled):
    """All the pupils' passes, for each (width, height). `labelled` is an example of an `Example`'s."""
    model, recipe = pupils[0].model, pupils[0].recipe
    guide = teacher and quickened(teacher.requires_grad_(False).eval(), recipe)

    def work(images, targets):
        with torch.no_grad(), precision(model.device, recipe.dtype_on(model.device)):
            taught = guide and guide.frozen_features(images)
        return [pupil.backward(images, targets, guide, taught) for pupil in pupils]

    def fullest(width, height):
        boxes = np.tile(np.float32([0, 0, _MASK_SIDE, _MASK_SIDE]), (COLLAGE_OBJECTS, 1))
        masks = [Mask(np.ones((_MASK_SIDE, _MASK_SIDE), np.uint8)), *[None] * (len(boxes) - 1)]
        picture = np.zeros((height, width, 3), np.uint8)
        example = Example(picture, boxes, [0] * len(boxes), masks, boxes[:_MOST_CROWDS], labelled)
        images, targets = collate([example] * recipe.batch_size, model)
        return images, targets._replace(
            masks=targets.masks.repeat(len(boxes), 1, 1),
            mask_frames=targets.mask_frames.repeat(len(boxes), 1),
        )

    return Replayed(work, itertools.starmap(fullest, sizes), model.device)


def planned(samples, config, recipe, seconds, seed):
    """More batches than the time allows, all of them full, and with mosaics to the end."""
    recipe = replace(
        recipe, epochs=2, least_epoch_images=max(seconds * _MOST_PICTURES_A_SECOND, shown(samples))
    )
    return [one for one in epoch_plan(samples, config, recipe, seed, 0) if len(one) == recipe.batch_size]


def teach(pupils, teacher, plan, deadline):
    """Until that `time.time()`. The first pupil's recipe says how the batches are loaded."""
    model, recipe, origin = pupils[0].model, pupils[0].recipe, plan[0][0].sample.origin
    sizes = {views[0].size(model.config) for views in plan}
    passes = recorded(pupils, teacher, sizes, origin and origin.labelled)
    gc.collect()  # or a forked loader might try to free what lies on the card
    start, reports, history = time.time(), 1, [[] for _ in pupils]
    for step, (part,) in enumerate(Feeder(model, recipe).batches(plan), 1):
        done = max((time.time() - start) / (deadline - start), step / len(plan))
        for pupil, losses, past in zip(pupils, passes(part.images, part.targets), history, strict=True):
            try:
                past.append(pupil.update(losses, step, min(done, 1)))
            except Diverged:
                log.warning("Step %d overflowed, and is left out", step)
        if done >= reports / _REPORTS:
            log.info("%d views in %.0f s", step * recipe.batch_size, time.time() - start)
            for pupil, past in zip(pupils, history, strict=True):
                means = zip(pupil.names, np.mean(past, 0), strict=True)
                log.info("  %s", ", ".join(f"{name} {loss:.3f}" for name, loss in means))
                past.clear()
            reports += 1
        if done >= 1:
            break
