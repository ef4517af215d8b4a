"""Do masks improve boxes? Trains one model four ways, with several seeds. Run it again to resume.

python -m tools.mask_study DATA --out DIR [--images N] [--val-images N] [--epochs N] [--seeds 3] [--config F]
"""

import argparse
import json
import random
import statistics
from pathlib import Path

import gloam
from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.training.presets import read_changes

# name -> (--masks, semantic branch)
ARMS = {
    "no-masks": ("none", False),
    "box-masks": ("box", False),
    "sam-masks": ("sam", False),
    "sam-masks-and-semantic": ("sam", True),
}


def study(data, out, images=None, val_images=None, seeds=3, config=None, **options):
    """Each arm's val scores, one for each seed. They are the last epoch's: the best would flatter noise."""
    labels = out / "labels.json"
    dataset = open_dataset(data)
    chosen = []
    for split, count in (("train", images), ("val", val_images)):
        samples = dataset.split(split).samples
        chosen += random.Random(0).sample(samples, min(count or len(samples), len(samples)))
    write_labels(dataset.having(chosen), labels)

    changes = read_changes(config) if config else {}
    scores = {arm: [] for arm in ARMS}
    for seed in range(seeds):
        for arm, (masks, semantic) in ARMS.items():
            settings = changes | {"model": changes.get("model", {}) | {"semantic_branch": semantic}}
            folder = out / f"{arm}-{seed}"
            gloam.train(
                labels,
                out=folder,
                init="none",
                masks=masks,
                config=settings,
                seed=seed,
                resume=True,
                **options,
            )
            scores[arm].append(json.loads((folder / "log.jsonl").read_text().splitlines()[-1])["val"])
    return scores


def table(scores):
    lines = ["| Training | val AP50:95 | val AP50 |", "|---|---|---|"]
    for arm, runs in scores.items():
        columns = ([100 * run[key] for run in runs] for key in ("ap", "ap50"))
        cells = [f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}" for values in columns]
        lines.append(f"| {arm} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="with a train and a val split")
    parser.add_argument("--out", type=Path, required=True)
    for option in ("--images", "--val-images", "--epochs"):
        parser.add_argument(option, type=int)
    parser.add_argument("--seeds", type=int, choices=range(2, 11), default=3)
    parser.add_argument("--config", type=Path, help="changes to the fast preset, for every arm")
    parser.add_argument("--device")
    print(table(study(**vars(parser.parse_args()))), "± is the standard deviation over seeds.", sep="\n\n")


if __name__ == "__main__":
    main()
