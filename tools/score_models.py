"""Scores the packaged models by night, in bad weather and by day, on three val splits.

python -m tools.score_models FOLDER [--models default large] [--sizes 288 800] [--precisions float32 int8]
                             [--every N] [--record]

FOLDER holds exdark, dawn and coco-people. --record keeps the scores for `gloam models`.
"""

import argparse
import itertools
import logging
from pathlib import Path

import gloam
from gloam.data.formats import open_dataset
from gloam.data.leaks import SeenImages
from gloam.data.splits import for_scoring
from gloam.evaluation.matching import match
from gloam.evaluation.results import shared_classes
from gloam.evaluation.running import from_model
from gloam.evaluation.scores import measure
from gloam.support.console import log
from gloam.support.files import read_json, write_json
from gloam.support.wording import percent
from gloam.weights.packaged import SCORES_FILE, Score

# The folder, the classes that are scored (None: all), and what to call them.
CONDITIONS = {
    "night": ("exdark", None, "ExDark"),
    "weather": ("dawn", ("person", "car", "motorcycle", "bus", "truck"), "DAWN, vehicles and people"),
    "day": ("coco-people", ("person",), "COCO, person"),
}


def score(detector, folder, condition, every):
    name, classes, title = CONDITIONS[condition]
    split, val = for_scoring(open_dataset(folder / name), "val", SeenImages.from_notes(detector.traits.notes))
    val = val.having(val.samples[::every])
    pairs = shared_classes(detector.classes, val)
    pairs = {
        ours: theirs for ours, theirs in pairs.items() if val.classes[theirs] in (classes or val.classes)
    }
    metrics = measure(match(val, from_model(detector, val, pairs), sorted(pairs.values())), split)
    return {key: (metrics | {"data": title})[key] for key in Score.__annotations__}


def cell(scores):
    figures = [[scores[key], *scores[f"{key}_interval"]] for key in ("ap", "ap50")]
    return " / ".join("{} ({}-{})".format(*map(percent, three)) for three in figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=list(gloam.models()))
    parser.add_argument("--sizes", nargs="+", type=int, default=[None])
    parser.add_argument("--precisions", nargs="+", default=["auto"])
    parser.add_argument("--every", type=int, default=1, help="score only every Nth picture")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    as_shipped = (arguments.sizes, arguments.precisions, arguments.every) == ([None], ["auto"], 1)
    if arguments.record and not (as_shipped and {*arguments.models} <= gloam.models().keys()):
        parser.error("--record is for packaged models at their own size and precision, on all of val")
    log.setLevel(logging.WARNING)
    print("Box AP50:95 / AP50 on val, with 95% intervals\n")
    print(
        "| Model | Size | Precision |", " | ".join(map(str.capitalize, CONDITIONS)), "|\n" + "|---" * 6 + "|"
    )
    for name, size, precision in itertools.product(arguments.models, arguments.sizes, arguments.precisions):
        detector = gloam.load(name, size=size, precision=precision, device=arguments.device)
        row = {one: score(detector, arguments.folder, one, arguments.every) for one in CONDITIONS}
        print(
            f"| {name} | {detector.finder.config.short_side} | {detector.precision} |",
            *(f"{cell(one)} |" for one in row.values()),
            flush=True,
        )
        if arguments.record:
            write_json(SCORES_FILE, read_json(SCORES_FILE) | {name: row}, indent=2)


if __name__ == "__main__":
    main()
