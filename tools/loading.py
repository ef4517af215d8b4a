"""How fast one process turns files into padded batches, and what a step on video costs beside that.

python -m tools.loading EXDARK CURE_TSD

CURE_TSD needs only labels/ and one still picture, from which the videos are made.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from gloam.data.formats import open_dataset
from gloam.masks.labelling import with_masks
from gloam.media.images import is_image, read_image
from gloam.media.video import writing_video
from gloam.model.htc import HTC
from gloam.support.listing import visible_files
from gloam.training.feeding import Feeder
from gloam.training.optimizer import Optimizer
from gloam.training.presets import PRESETS
from gloam.training.views import epoch_plan

CPU = torch.device("cpu")


def measure(title, dataset, preset, steps=0):
    """With box-shaped masks, and no feature cache, as on a card."""
    model = HTC(preset.model, dataset.classes).place(CPU)
    feeder = Feeder(model, replace(preset.recipe, cache_features=False))
    plan = epoch_plan(with_masks(dataset, "box", CPU).samples, preset.model, preset.recipe, 0, 0)
    start = time.perf_counter()
    with patch.object(feeder, "_with_features", lambda part, *_: part):  # the backbone is part of the step
        count = sum(part.batch for (part,) in feeder.batches(plan))
    print(f"{title}: loads {count / (time.perf_counter() - start):.0f} images a second", flush=True)
    optimizer, times = Optimizer(model, preset.recipe, preset.loss), []
    start = time.perf_counter()
    for parts in feeder.batches(plan[:steps]):
        optimizer.step(parts, 1e-6, seed=0)
        times.append((time.perf_counter() - start) / parts[0].batch)
        start = time.perf_counter()
    if times:
        print(f"{title}: a step takes {statistics.median(times):.2f} s an image")


def made_videos(source, folder):
    picture = read_image(next(filter(is_image, visible_files(source))))
    with writing_video(folder / "01_01_00_00_00.mp4", 0.1) as writer:
        for number in range(300):
            writer.write(np.roll(picture, 5 * number, 1), number / 10)
    for level in range(1, 4):
        shutil.copy(folder / "01_01_00_00_00.mp4", folder / f"01_01_01_01_0{level}.mp4")
    shutil.copy(source / "labels/01_01.txt", folder)
    return open_dataset(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exdark", type=Path)
    parser.add_argument("cure_tsd", type=Path)
    arguments = parser.parse_args()
    photos = open_dataset(arguments.exdark).split("train")
    for name in ("fast", "paper-r50"):
        measure(f"ExDark, {name}", photos.having(photos.samples[::5]), PRESETS[name])
    with tempfile.TemporaryDirectory() as folder:
        tiled = replace(PRESETS["fast"], model=replace(PRESETS["fast"].model, tile=True))
        measure("CURE-TSD, fast with tiles", made_videos(arguments.cure_tsd, Path(folder)), tiled, steps=9)


if __name__ == "__main__":
    main()
