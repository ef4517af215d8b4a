"""The confusion matrix, laid out so that its parts add up to the counts of each kind of error."""

from collections import Counter
from typing import NamedTuple

from gloam.evaluation.matching import Matches
from gloam.evaluation.mistakes import Review


class Cell(NamedTuple):
    heading: str
    number: int
    right: bool


class Row(NamedTuple):
    name: str
    cells: dict[int, Cell]  # by column, without the empty ones
    is_class: bool
    scored: bool = True


class Confusion(NamedTuple):
    headings: list[str]
    rows: list[Row]


def confusion(matches: Matches, review: Review) -> Confusion:
    """Rows are what is there and columns what was detected. Either may be a label or a kind of error."""
    counts: Counter[tuple[int | str, int | str]] = Counter()
    counts.update({(label, label): count for label, count in review.found.items()})
    counts.update({(label, "loose box"): count for label, count in review.loose.items()})
    for kind, _, _, label, _, target in review.mistakes:
        if kind == "miss":
            counts[label, kind] += 1
        else:
            counts[target.label if target and kind == "class" else kind, label] += 1
    names = matches.dataset.classes
    labels = sorted({key for pair in counts for key in pair if isinstance(key, int)})
    scored = [label for label in labels if label in matches.classes]
    columns: list[int | str] = [*scored, "loose box", "miss"]
    keys: list[int | str] = [*scored, *(label for label in labels if label not in matches.classes)]
    keys += ["location", "both", "duplicate", "background"]
    headings = [names[key] if isinstance(key, int) else key for key in columns]

    def row(key: int | str) -> Row:
        cells = {
            index: Cell(headings[index], count, key == column)
            for index, column in enumerate(columns)
            if (count := counts[key, column])
        }
        return Row(names[key], cells, True, key in scored) if isinstance(key, int) else Row(key, cells, False)

    return Confusion(headings, [*map(row, keys)])
