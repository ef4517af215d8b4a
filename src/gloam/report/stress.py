"""The chart and the page of a stress test."""

import math
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from gloam.evaluation.gaps import VISIBLE
from gloam.evaluation.subject import Subject
from gloam.report.charts import chart, save_chart
from gloam.report.pages import thumbnail, write_page
from gloam.report.plots import Plot, round_top, ticks
from gloam.weather.challenges import LEVELS, challenged
from gloam.weather.strengths import meaning

CLEAN = "clean"
_SAMPLE_SIDE = 320


class Cell(TypedDict):
    ap: float
    ap50: float
    ap_interval: list[float]


class Stress(TypedDict):
    format_version: int
    model: str  # digests, which tell whether a folder holds the same test
    data: str
    model_name: NotRequired[str]  # 0.2.0 wrote none of these three
    data_name: NotRequired[str]
    precision: NotRequired[str]
    split: str
    images: int
    of_images: int
    seed: int
    scores: dict[str, dict[str, Cell]]  # kind -> level -> scores; "clean" has the one level "0"


class Curve(NamedTuple):
    kind: str
    cells: dict[int, Cell]  # by level, from the clean pictures at 0
    mean: float | None  # over the levels at which every challenge was run, if there are any
    halved: int | None  # the first level that leaves half of the clean score or less

    @property
    def lowest(self) -> float:
        return min(cell["ap"] for level, cell in self.cells.items() if level)

    @property
    def highest(self) -> float:
        """Of all that its chart draws."""
        _, loose, _, interval = self.values()
        return float(max(loose.max(), 0 if interval is None else interval.max()))

    def values(self) -> tuple[list[int], np.ndarray, np.ndarray, np.ndarray | None]:
        """Levels, AP50, AP50:95 and, unless the images are too few, its (2, levels) interval."""
        table = np.array([(cell["ap50"], cell["ap"], *cell["ap_interval"]) for cell in self.cells.values()]).T
        return [*self.cells], table[0], table[1], None if (table[3] - table[2] == 1).all() else table[2:]


def write_stress(page: Path, picture: Path, result: Stress, subject: Subject, example: np.ndarray) -> None:
    clean = result["scores"][CLEAN]["0"]
    tested = [{*map(int, levels)} for kind, levels in result["scores"].items() if kind != CLEAN]
    shared = sorted(set.intersection(*tested))
    curves = [_curve(kind, result, shared) for kind in result["scores"] if kind != CLEAN]
    curves.sort(key=lambda curve: curve.lowest if curve.mean is None else curve.mean)
    _save_chart(picture, curves, f"{subject['model']} on {subject['data']}")
    top = round_top(max(0.1, *(curve.highest for curve in curves)))
    as_is = thumbnail(example, _SAMPLE_SIDE)
    write_page(
        page,
        "stress.html",
        meaning,
        subject=subject,
        result=result,
        clean=clean,
        curves=curves,
        levels=sorted(set.union(*tested)),
        shared=shared,
        harmful=[one for one in curves if one.mean is not None and one.mean < clean["ap"] - VISIBLE],
        plots={curve.kind: _plot(curve, top) for curve in curves},
        samples={
            kind: {
                level: thumbnail(challenged(example, kind, level, result["seed"]), _SAMPLE_SIDE)
                if level
                else as_is
                for level in cells
            }
            for kind, cells, *_ in curves
        },
    )


def _curve(kind: str, result: Stress, shared: list[int]) -> Curve:
    clean = result["scores"][CLEAN]["0"]
    cells = {0: clean} | {int(level): cell for level, cell in sorted(result["scores"][kind].items())}
    mean = float(np.mean([cells[level]["ap"] for level in shared])) if shared else None
    halved = next((level for level, cell in cells.items() if level and cell["ap"] <= clean["ap"] / 2), None)
    return Curve(kind, cells, mean, halved)


def _plot(curve: Curve, top: float) -> Plot:
    plot = Plot(f"AP against the level of {curve.kind}", ticks([0, *LEVELS]), ticks([0, top / 2, top], 100))
    levels, loose, strict, interval = curve.values()
    if interval is not None:
        plot.band("first", levels, *interval)
    plot.line("second", levels, loose, dotted=True)
    plot.line("first", levels, strict, dotted=True)
    return plot


def _save_chart(path: Path, curves: list[Curve], title: str) -> None:
    rows = math.ceil(len(curves) / 4)
    columns = math.ceil(len(curves) / rows)
    with chart(max(2.4 * columns, 6), 1.3 + 1.8 * max(rows, 1.4)) as figure:
        first = None
        for place, curve in enumerate(curves, 1):
            axes = figure.add_subplot(rows, columns, place, sharey=first)
            first = first or axes
            levels, loose, strict, interval = curve.values()
            axes.plot(levels, 100 * loose, ".-", color="C1", label="AP50")
            axes.plot(levels, 100 * strict, ".-", color="C0", label="AP50:95")
            if interval is not None:
                low, high = 100 * interval
                axes.fill_between(
                    levels, low, high, color="C0", alpha=0.15, linewidth=0, label="95% interval"
                )
            axes.set(title=curve.kind, xticks=[0, *LEVELS], xticklabels=[CLEAN, *LEVELS])
        axes.set_ylim(bottom=0)
        figure.suptitle("".join(filter(str.isprintable, f"AP by level: {title}")), wrap=True)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        save_chart(figure, path)
