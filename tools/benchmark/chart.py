"""Accuracy against time. A detector whose score has not been measured is a line, at its time."""

from contextlib import suppress

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

import gloam


def draw(file, models, peers):
    """`models` and `peers` map each name to its seconds for a picture."""
    figure = Figure((7, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, seconds in (models | peers).items():
        time, score = 1000 * seconds, None
        with suppress(KeyError):
            score = gloam.models()[name].scores["night"]
        if score is None:
            axes.axvline(time, color="0.55", linestyle=":")
            axes.text(
                time, 0.02, name, transform=axes.get_xaxis_transform(), rotation=90, ha="right", va="bottom"
            )
            continue
        middle, low, high = (100 * one for one in (score["ap"], *score["ap_interval"]))
        axes.errorbar(time, middle, [[middle - low], [high - middle]], fmt="o", color="C0", capsize=3)
        axes.annotate(name, (time, middle), (7, 0), textcoords="offset points", va="center", color="C0")
    axes.set(xscale="log", xlabel="Milliseconds for a picture", ylabel="Box AP50:95 on ExDark val")
    axes.set_title("Bars are 95% intervals. A dotted line is a time with no measured score", fontsize=9)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=ScalarFormatter(),
        minor_formatter=NullFormatter(),
    )
    axes.margins(0.12, 0.35)
    figure.savefig(file)
