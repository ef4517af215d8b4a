"""Trains on a few pictures drawn from a set's train split, and scores one class on its whole val split.

python -m tools.few_pictures DATA CLASS [--pictures 40] [--draws 3] [any options of gloam train]

Each draw has an empty cache, so its time includes masks and features. None holds a copy of a val picture.
"""

import argparse
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gloam
from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.data.training_splits import for_training
from gloam.support.console import log
from gloam.support.wording import percent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name")
    parser.add_argument("--pictures", type=int, default=40)
    parser.add_argument("--draws", type=int, default=3)
    arguments, options = parser.parse_known_args()
    log.setLevel(logging.ERROR)
    train = for_training([open_dataset(arguments.data)], seed=0).train
    for seed in range(arguments.draws):
        with tempfile.TemporaryDirectory() as folder:
            labels, run = Path(folder, "labels.json"), Path(folder, "run")
            write_labels(train.having(random.Random(seed).sample(train.samples, arguments.pictures)), labels)
            command = [sys.executable, "-m", "gloam", "train", labels, "--out", run, *options]
            start = time.monotonic()
            subprocess.run(command, env=os.environ | {"GLOAM_CACHE": f"{folder}/cache"}, check=True)
            seconds = time.monotonic() - start
            scores = gloam.evaluate(arguments.data, run, classes=arguments.name)
        figures = f"AP50:95 {percent(scores['ap'])}, AP50 {percent(scores['ap50'])}"
        print(f"Draw {seed}: {figures} on val, after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
