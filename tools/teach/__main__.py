"""Trains teachers on DINOv2-large, and has them teach `coco`, `default` and `large`. It wants an 80 GB card.

python -m tools.teach FOLDER OUT [--minutes 26] [--coco M] [--default M] [--large M]

FOLDER holds exdark, dawn and coco-people. Each model starts from M, or else from the packaged one.
"""

import argparse
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

from gloam.data.formats import open_dataset
from gloam.data.mixture import under_classes
from gloam.data.training_splits import for_training
from gloam.masks.labelling import with_masks
from gloam.model.backbones import BACKBONES
from gloam.model.backbones.vit import from_published
from gloam.support.devices import choose_device
from gloam.support.hub import checked_weights
from gloam.training.lineage import Parent, met_by
from gloam.weights.model_file import save_model
from tools.teach.course import TEACHER, course

_WEIGHTS = {"exdark": 1, "dawn": 1.5, "coco-people": 1.25}
MASKED = {"coco": 1000, "mixture": 2400}  # pictures


def splits(folder, parents):
    """COCO's under its own classes, and the mixture's under the default's."""
    sets = {name: open_dataset(folder / name) for name in _WEIGHTS}
    mixture = under_classes([*sets.values()], parents["default"].model.classes, [*_WEIGHTS.values()])
    coco = under_classes([sets["coco-people"]], parents["coco"].model.classes)
    return {
        "coco": for_training(coco, 0, met_by(parents["coco"])),
        "mixture": for_training(mixture, 0, met_by(*parents.values())),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=26)
    for name in (names := ("coco", "default", "large")):
        parser.add_argument(f"--{name}", default=name, metavar="M")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    device = choose_device()
    torch.backends.cuda.enable_cudnn_sdp(
        False
    )  # it plans anew for each shape, which costs more than it gains
    parents = {name: Parent.of(getattr(arguments, name)) for name in names}
    data = splits(arguments.folder, parents)
    sets = [with_masks(data[name].train, "auto", device, most_images=count) for name, count in MASKED.items()]
    record = BACKBONES[TEACHER]
    trunk = from_published(load_file(checked_weights(record.weights)[0]), record.shape.taps[-1])
    models = {name: parent.model.place(device) for name, parent in parents.items()}
    for name, model in course(models, trunk, *sets, time.time() + 60 * arguments.minutes):
        own, parent = ("coco", "coco") if name.startswith("coco") else ("mixture", "default")
        notes = data[own].seen_images.to_notes() | {"terms": parents[parent].notes.get("terms", [])}
        save_model(model, arguments.out / f"{name}.safetensors", notes)


if __name__ == "__main__":
    main()
