"""Scores `gloam detect --track` against a clip's true tracks, with py-motmetrics.

python -m tools.tracking CLIP TRUTH.txt [--model M] [--stride N]

TRUTH is in MOTChallenge's format. Crossings are counted on three upright lines, for both sets of tracks.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import motmetrics
import numpy as np

import gloam
from gloam.detectors.overlaps import iou
from gloam.media.video import read_video_header


def corners(rows):
    return np.c_[rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]


def identity_scores(truth, ours, frames):
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for frame in frames:
        real, found = (rows[rows[:, 0] == frame] for rows in (truth, ours))
        overlaps = iou(corners(real)[:, None], corners(found))
        accumulator.update(real[:, 1], found[:, 1], np.where(overlaps >= 0.5, 1 - overlaps, np.nan))
    return motmetrics.metrics.create().compute(accumulator, metrics=["idf1", "mota"]).iloc[0]


def true_crossings(truth, x):
    """By each track's two ends, which needs none of gloam's counting."""
    ways = Counter()
    for track in np.unique(truth[:, 1]):
        first, last = corners(truth[truth[:, 1] == track])[[0, -1], ::2].mean(1) > x
        ways["right"] += int(last and not first)
        ways["left"] += int(first and not last)
    return ways


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--stride", type=int, default=1)
    arguments = parser.parse_args()
    truth, header = np.loadtxt(arguments.truth, delimiter=","), read_video_header(arguments.clip)
    places = [header.width * share for share in (0.25, 0.5, 0.75)]
    with tempfile.TemporaryDirectory() as out:
        summary = gloam.detect(
            arguments.clip,
            model=arguments.model,
            out=out,
            classes="person",
            lines=[(x, 0, x, header.height) for x in places],
            stride=arguments.stride,
            pictures=False,
        )
        ours = np.loadtxt(next(Path(out, "mot").iterdir()), delimiter=",")
    scores = identity_scores(truth, ours, range(1, header.frames + 1, arguments.stride))
    print(f"IDF1 {100 * scores.idf1:.1f}, MOTA {100 * scores.mota:.1f}")
    print(f"{summary.objects.total()} people counted, of {len(np.unique(truth[:, 1]))}")
    for x, line in zip(places, summary.lines, strict=True):
        counted = {way: sum(counts.values()) for way, counts in line["crossings"].items()}
        print(f"Crossings at x = {x:g}: {counted}; true {dict(sorted(true_crossings(truth, x).items()))}")


if __name__ == "__main__":
    main()
