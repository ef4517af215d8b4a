"""The chart and the page of a stress test."""

from pathlib import Path
from typing import TypedDict

import numpy as np

from gloam.report.charts import chart, save_chart
from gloam.report.pages import embedded, thumbnail, write_page
from gloam.weather.challenges import CHALLENGES, LEVELS, challenged

CLEAN = "clean"


class Cell(TypedDict):
    ap: float
    ap50: float
    ap_interval: list[float]


class Stress(TypedDict):
    format_version: int
    model: str  # digests, which tell whether a folder holds the same test
    data: str
    split: str
    images: int
    of_images: int
    seed: int
    scores: dict[str, dict[str, Cell]]  # kind -> level -> scores; "clean" has the one level "0"


def write_stress(page: Path, picture: Path, result: Stress, example: np.ndarray) -> None:
    scores, clean = result["scores"], result["scores"][CLEAN]["0"]
    kinds = sorted(CHALLENGES, key=lambda kind: sum(cell["ap"] for cell in scores[kind].values()))
    with chart(9.5, 6.2) as figure:
        panels = figure.subplots(3, 4, sharex=True, sharey=True).ravel()
        for axes, kind in zip(panels, kinds, strict=True):
            cells = [clean, *(scores[kind][str(level)] for level in LEVELS)]
            axes.plot([100 * cell["ap50"] for cell in cells], ".-", color="C1", label="AP50")
            axes.plot(
                [100 * cell["ap"] for cell in cells], ".-", color="C0", label="AP50:95, with its 95% interval"
            )
            low, high = 100 * np.transpose([cell["ap_interval"] for cell in cells])
            axes.fill_between([0, *LEVELS], low, high, color="C0", alpha=0.15, linewidth=0)
            axes.set(title=kind, xticks=[0, *LEVELS], ylim=(0, 102))
        figure.suptitle(
            f"Box AP on {result['images']} {result['split']} images, most harmful challenge first"
        )
        figure.supxlabel("level (0 is the clean picture)", fontsize="medium")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="lower right", ncols=2)
        save_chart(figure, picture)
    samples = {
        kind: [thumbnail(challenged(example, kind, level, result["seed"]), 260) for level in LEVELS]
        for kind in kinds
    }
    drawn = embedded(picture.read_bytes(), "image/png")
    write_page(page, "stress.html", result=result, clean=clean, chart=drawn, samples=samples)
