"""Takes a few optimiser steps with a paper preset at full size, and checks every gradient.

python -m tools.paper_steps DATA [--preset paper] [--steps 2] [--seeded-backbone]
"""

import argparse
import sys
import time

import torch

from gloam.data.formats import open_dataset
from gloam.masks.labelling import with_masks
from gloam.model.backbones import BACKBONES
from gloam.model.htc import HTC
from gloam.support.devices import choose_device
from gloam.support.hub import load_pretrained
from gloam.training.feeding import Feeder
from gloam.training.optimizer import Optimizer
from gloam.training.presets import PRESETS
from gloam.training.views import epoch_plan


def seeded_backbone(name):
    """A stand-in for a ResNet's ImageNet file."""
    torch.manual_seed(0)
    weights = BACKBONES[name].build().trunk.state_dict()
    for key, weight in weights.items():
        if key.endswith("bn3.weight"):  # with no real statistics, activations would grow block by block
            weight.fill_(0.2)
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--preset", choices=PRESETS, default="paper")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--seeded-backbone", action="store_true", help="instead of downloading ImageNet's")
    arguments = parser.parse_args()
    preset, device = PRESETS[arguments.preset], choose_device()
    dataset = with_masks(open_dataset(arguments.data).split("train"), "auto", device)

    torch.manual_seed(0)
    model = HTC(preset.model, dataset.classes)
    if arguments.seeded_backbone:
        model.backbone.load_pretrained(seeded_backbone(preset.model.backbone))
    else:
        load_pretrained(model.backbone.record.weights, model.backbone.load_pretrained)
    optimizer = Optimizer(model.place(device), preset.recipe, preset.loss)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    initial = {name: weight.detach().clone() for name, weight in trained.items()}

    plan = epoch_plan(dataset.samples, preset.model, preset.recipe, seed=0, epoch=0)
    with_gradient = set()
    for step, parts in enumerate(Feeder(model, preset.recipe).batches(plan[: arguments.steps])):
        start = time.perf_counter()
        rate = preset.recipe.rate_at(step, len(plan))
        losses = optimizer.step(parts, rate, seed=step)  # raises unless finite
        seconds = time.perf_counter() - start
        shape = tuple(parts[0].images.pixels.shape)
        print(f"step {step + 1}: batch {shape}, loss {sum(losses.values()):.3f}, {seconds:.0f} s")
        with_gradient |= {
            name for name, weight in trained.items() if weight.grad is not None and weight.grad.any()
        }
    moved = sum(not weight.equal(initial[name]) for name, weight in trained.items())
    print(
        f"Of {len(trained)} trained tensors, {len(with_gradient)} had a non-zero gradient and {moved} moved."
    )
    sys.exit(
        0 if len(with_gradient) == len(trained) else f"No gradient: {sorted(trained.keys() - with_gradient)}"
    )


if __name__ == "__main__":
    main()
