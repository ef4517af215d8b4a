"""comparison.html."""

import itertools
from pathlib import Path
from typing import TypedDict

from gloam.evaluation.gaps import VISIBLE, Gap
from gloam.evaluation.subject import Subject
from gloam.report.pages import write_page


class Contrast(TypedDict):
    value: float
    difference: float  # from the first evaluation
    interval: list[float]  # 95%, of the difference


class Row(TypedDict):
    """One entry in each list for each evaluation."""

    images: int
    ap: list[Contrast]
    ap50: list[Contrast]


class Unevenness(Gap):
    """How much lower the difference from the first evaluation is under `value` than under `against`."""

    value: str


class Entrant(TypedDict):
    subject: Subject | None  # 0.2.0 recorded neither this nor the images' names
    lacks_classes: list[str]
    absent_images: list[str]  # from its saved detections
    unshared_images: list[str]  # that it has, and another evaluation has not
    silent_images: int  # compared, though its plain list has no detection in them
    uneven: dict[str, Unevenness]  # by column, where that is beyond chance


class Comparison(TypedDict):
    evaluations: list[str]
    entrants: list[Entrant]
    split: str
    overall: Row
    by_class: dict[str, Row]
    by_condition: dict[str, dict[str, Row]]


def write_comparison(path: Path, comparison: Comparison) -> None:
    names = _distinct_names([Path(folder).resolve() for folder in comparison["evaluations"]])
    widest = [_widest(comparison, number) for number in range(len(names))]
    rows = [comparison["overall"], *comparison["by_class"].values()]
    rows += (row for table in comparison["by_condition"].values() for row in table.values())
    ends = (
        abs(end)
        for row in rows
        for contrast in row["ap"]
        for end in (contrast["difference"], *(end for end in contrast["interval"] if abs(end) < 1))
    )
    reach = max(0.01, *ends)
    write_page(path, "comparison.html", _verdict, names=names, widest=widest, reach=reach, **comparison)


def _verdict(contrast: Contrast) -> str:
    low, high = contrast["interval"]
    return "higher" if low >= VISIBLE else "lower" if high <= -VISIBLE else "unclear"


def _widest(comparison: Comparison, number: int) -> tuple[str, str, Contrast] | None:
    """The largest clear difference under any condition that only some of the images have."""
    clear = [
        (column, value, row["ap"][number])
        for column, table in comparison["by_condition"].items()
        for value, row in table.items()
        if row["images"] < comparison["overall"]["images"] and _verdict(row["ap"][number]) != "unclear"
    ]
    return max(clear, key=lambda entry: abs(entry[2]["difference"]), default=None)


def _distinct_names(folders: list[Path]) -> list[str]:
    """With no more of the folders above than tells them apart, since pages get passed on."""
    tails = (["/".join(folder.parts[1:][-depth:]) for folder in folders] for depth in itertools.count(1))
    longest = itertools.islice(tails, max(len(folder.parts) for folder in folders))
    return next((names for names in longest if len({*names}) == len({*folders})), [*map(str, folders)])
