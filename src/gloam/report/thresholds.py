"""The charts from which a reader chooses a threshold."""

from typing import NamedTuple

import numpy as np

from gloam.evaluation.matching import Matches
from gloam.evaluation.scores import Metrics
from gloam.evaluation.thresholds import Sweep, Threshold, sweep, sweeps_by_class
from gloam.report.plots import PERCENTS, Plot, round_top, ticks

_STEPS = 100
_TABLED = slice(10, None, 20)  # of the steps: 0.1, 0.3 and so on


class Choice(NamedTuple):
    name: str | None  # None: all classes together
    best: Threshold
    shares: Plot  # precision and recall
    alarms: Plot
    table: list[Threshold]


def choices(matches: Matches, metrics: Metrics) -> list[Choice]:
    together = sweep(matches)
    # Saved detections may score on another scale, such as percentages.
    low, high = together.scores.min(initial=0), together.scores.max(initial=1)
    steps = np.linspace(-round_top(-low) if low else 0, round_top(high), _STEPS + 1).round(8)
    return [
        _choice(None, together, metrics["best_f1"], steps),
        *(
            _choice(name, own, metrics["best_f1_by_class"][name], steps)
            for name, own in sweeps_by_class(matches).items()
        ),
    ]


def _choice(name: str | None, own: Sweep, best: Threshold, steps: np.ndarray) -> Choice:
    scores = np.union1d(steps, [best["score"]])
    points, table = [own.at(score) for score in scores], [own.at(score) for score in steps[_TABLED]]
    across, title = ticks(steps[:: _STEPS // 5]), name or "all classes"
    shares = Plot(f"Precision and recall against the threshold, for {title}", across, PERCENTS)
    kept = scores <= own.scores.max(initial=-np.inf)  # nothing is left to be precise above that
    shares.line("first", scores[kept], np.array([point["precision"] for point in points])[kept])
    shares.line("second", scores, [point["recall"] for point in points])
    # Near a score of 0 there are dozens, which would flatten the part that matters.
    top = round_top(max(table[0]["false_alarms_per_image"], best["false_alarms_per_image"], 1 / own.images))
    alarms = Plot(f"False alarms per image against the threshold, for {title}", across, ticks([0, top]))
    alarms.line("bad", scores, [point["false_alarms_per_image"] for point in points])
    for plot in (shares, alarms) if best["f1"] else ():
        plot.rule(best["score"])
    return Choice(name, best, shares, alarms, table)
