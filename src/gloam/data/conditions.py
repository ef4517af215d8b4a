"""A user's table of the conditions under which each image was taken."""

import csv
import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from gloam.data.dataset import Dataset, Sample
from gloam.data.pairing import plain
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError
from gloam.support.files import read_lines, writing_csv

CONDITIONS_NAME = "conditions.csv"
_MOST_NUMBERS, _MOST_VALUES = 12, 50  # different ones in a column
_SUFFIX = re.compile(r"\.[a-z]\w*$", re.IGNORECASE)
_IMAGE_TITLE = re.compile(r"((image|img|photo|picture|video|file|name|path)s?[ _-]?)+(id)?", re.IGNORECASE)


def with_conditions(dataset: Dataset, file: Path) -> Dataset:
    """One column names images or videos, and each other one is a condition."""
    known: dict[str, set[Path]] = defaultdict(set)
    for path, name in {sample.path: sample.name for sample in dataset.samples}.items():
        for alias in {*_endings(name), *_endings(os.path.abspath(path)), plain(path.stem)}:
            known[alias].add(path)

    def named(cell: str) -> set[Path]:
        return next((known[ending] for ending in _endings(cell) if ending in known), set())

    # The separator is the one under which the most rows name an image and say something of it.
    lines = read_lines(file)
    tables = [_rows(file, lines, separator) for separator in ",;\t|"]
    choices = [(rows, column) for rows in tables for column in range(max(map(len, rows.values()), default=0))]
    hits = [
        [number for number, row in rows.items() if len(row) > max(column, 1) and named(row[column])]
        for rows, column in choices
    ]

    def merit(index: int) -> tuple[int, int]:
        """A column of row numbers can match 0.jpg and 1.jpg too, but neither by a suffix nor by its title."""
        rows, column = choices[index]
        cells = (row[column] for row in rows.values() if len(row) > column)
        return len(hits[index]), sum(
            bool(_SUFFIX.search(cell) or _IMAGE_TITLE.search(cell)) for cell in cells
        )

    best = max(range(len(hits)), key=merit, default=None)
    if best is None or not hits[best]:
        raise GloamError(
            f"{file} names no image of {dataset.source}. It needs a header such as 'image,weather', "
            f"then rows such as '{dataset.samples[0].path.name},fog'."
        )
    (rows, column), numbers = choices[best], hits[best]
    width = max(len(rows[number]) for number in numbers)
    header = _header(
        file, {number: row for number, row in rows.items() if number < numbers[0]}, column, width
    )

    spellings: dict[tuple[str, str], str] = {}  # Fog and fog are one condition
    given: dict[Path, dict[str, str]] = {}
    for number in numbers:
        row = rows[number]
        conditions = {
            title.lower(): spellings.setdefault((title, value.casefold()), value)
            for index, (title, value) in enumerate(zip(header, row, strict=False))
            if index != column and title and value
        }
        path, *rivals = named(row[column])
        if rivals:
            raise GloamError(
                f"{file}, line {number}: several images are named {row[column]}. Add its folder."
            )
        if given.setdefault(path, conditions) != conditions:
            raise GloamError(
                f"{file}, line {number}: {row[column]} is listed twice, differently. Keep one row."
            )
    if absent := [sample.name for sample in dataset.samples if sample.path not in given]:
        log.warning("%s has no conditions for %d images: %s", file, len(absent), some_of(absent))
    return dataset.having(
        replace(sample, conditions={**sample.conditions, **given.get(sample.path, {})})
        for sample in dataset.samples
    )


def _endings(path: str) -> list[str]:
    """The path from each of its parts on, the longest first."""
    parts = plain(path).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _header(file: Path, above: dict[int, list[str]], column: int, width: int) -> list[str]:
    """Of the rows `above` the first image's, among which may be a title, and images that are gone."""
    cells = {number: row[column] for number, row in above.items() if len(row) >= width}
    cells = {number: cell for number, cell in cells.items() if not _SUFFIX.search(cell)}
    wordy = [number for number, cell in cells.items() if not re.search(r"\d", cell)]
    titled = [number for number in wordy if _IMAGE_TITLE.fullmatch(cells[number])]
    likeliest = titled[:1] or wordy or list(cells)
    if not likeliest:
        raise GloamError(f"{file} needs a header above its images that names all {width} columns. Add one.")
    if len(likeliest) > 1:
        raise GloamError(
            f"{file}: lines {likeliest[0]} and {likeliest[1]} could each be the header. Name the column of "
            "images 'image', or remove the title."
        )
    return above[likeliest[0]]


def simplified(dataset: Dataset) -> Dataset:
    """A measurement becomes its quarter of the images, and a column of remarks goes."""
    columns: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in dataset.samples:
        for column, value in sample.conditions.items():
            columns[column][value] += 1
    renamed: dict[str, dict[str, str]] = {}
    for column, counts in columns.items():
        if len(counts) > _MOST_NUMBERS and (quarters := _quarters(counts)):
            renamed[column] = quarters
        elif len(counts) > _MOST_VALUES:
            log.warning("Not scoring by %r, which has %d different values", column, len(counts))
            renamed[column] = {}

    def changed(sample: Sample) -> Sample:
        pairs = (
            (key, renamed[key].get(value) if key in renamed else value)
            for key, value in sample.conditions.items()
        )
        return replace(sample, conditions={key: value for key, value in pairs if value})

    return dataset.having(map(changed, dataset.samples)) if renamed else dataset


def _quarters(counts: Counter[str]) -> dict[str, str]:
    """Each value's range, in the user's own spelling. Empty unless all are numbers or NA."""
    values = [value for value in counts if value.lower() not in ("na", "n/a", "nan", "null", "none", "-")]
    grouped = all(re.fullmatch(r"-?\d{1,3}(,\d{3})*(\.\d+)?", value) for value in values)  # 1,200
    try:
        values.sort(key=lambda value: float(value.replace(",", "" if grouped else ".")))
    except ValueError:
        return {}
    images = np.array([counts[value] for value in values])
    quarters = defaultdict(list)
    for value, quarter in zip(values, 4 * (images.cumsum() - images) // images.sum(), strict=True):
        quarters[quarter].append(value)
    return {value: f"{group[0]} to {group[-1]}" for group in quarters.values() for value in group}


def _rows(file: Path, lines: list[str], separator: str) -> dict[int, list[str]]:
    """By line number, without blank rows or empty cells at the end."""
    rows = {}
    try:
        for number, row in enumerate(
            csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True), 1
        ):
            cells = [re.sub(r"^'(?=[-+=@])", "", cell.strip()) for cell in row]  # `writing_csv`'s apostrophe
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[number] = cells
    except csv.Error as error:
        raise GloamError(f"{file} is not a CSV file ({error}). Save it as one.") from error
    return rows


def write_conditions(dataset: Dataset, file: Path) -> None:
    columns = sorted({column for sample in dataset.samples for column in sample.conditions})
    with writing_csv(file) as write:
        write(["image", *columns])
        for sample in dataset.samples:
            write([sample.path.name, *(sample.conditions.get(column, "") for column in columns)])
