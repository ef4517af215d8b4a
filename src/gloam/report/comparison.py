"""comparison.html."""

from pathlib import Path
from typing import TypedDict

from gloam.report.pages import write_page
from gloam.support.files import short_path


class Contrast(TypedDict):
    value: float
    difference: float  # from the first evaluation
    interval: list[float]  # 95%, of the difference


class Row(TypedDict):
    """One entry in each list for each evaluation."""

    images: int
    ap: list[Contrast]
    ap50: list[Contrast]


class Comparison(TypedDict):
    evaluations: list[str]
    split: str
    overall: Row
    by_class: dict[str, Row]
    by_condition: dict[str, dict[str, Row]]


def write_comparison(path: Path, comparison: Comparison) -> None:
    write_page(
        path, "comparison.html", names=[short_path(name) for name in comparison["evaluations"]], **comparison
    )
