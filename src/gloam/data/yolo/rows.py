"""The rows of YOLO label files. Only their neighbours tell what the numbers past the fourth are."""

import math
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gloam.data.dataset import Id, Instance
from gloam.data.entries import bad_line
from gloam.data.geometry import bounds, is_oriented_box
from gloam.data.yolo.layout import Layout
from gloam.support.errors import GloamError
from gloam.support.files import read_lines

LARGEST_FRACTION = 2  # a box may overhang its image, but beyond this the numbers are pixels
_EXPECTED = "expected a class number, then centre x, centre y, width and height, or a polygon's x y pairs"


class Row(NamedTuple):
    line: int
    key: int  # the class number
    values: Sequence[float]
    decimal_id: bool  # where a track id would stand, there are decimals that the class number lacks

    @property
    def track_id(self) -> float | None:
        """If the row could end in a score and an id: a whole number, beside one from 0 to 1."""
        if len(self.values) < 6 or len(self.values) % 2:
            return None
        before, last = self.values[-2:]
        if last.is_integer() and 0 <= before <= 1:
            return last
        return before if len(self.values) == 6 and before.is_integer() and 0 <= last <= 1 else None


class Habits(NamedTuple):
    """What the label files of a data set show, taken together."""

    tracked: bool  # some rows end in a number that can only be a track id
    outlined: bool  # some rows can only be bare x y pairs
    oriented: bool  # the outlines are turned boxes
    posed: bool  # the long rows look like a box and keypoints


def read_rows(file: Path, layout: Layout) -> list[Row]:
    rows: list[Row] = []
    lines = read_lines(file)
    # A title or a header has no number, and rows below it.
    first = next((index for index, line in enumerate(lines) if re.search(r"(?<![a-zA-Z])\d", line)), 0)
    for number, line in enumerate(map(str.strip, lines[first:]), first + 1):
        if not (fields := fields_of(line)) or line.startswith("#"):
            continue
        try:
            key, *values = map(float, fields[:5] if layout.keypoints or len(fields) == 6 else fields)
        except ValueError:
            key, values = 0, []
        if len(values) < 4 or not math.isfinite(sum(values, key)):
            raise bad_line(file, number, line, _EXPECTED)
        if key not in layout.names:
            fault = f"class {key:g} is not among the names in {layout.file}, which count from 0"
            raise bad_line(file, number, line, fault)
        if len(fields) == 6 and not layout.keypoints and not _is_score_or_id(fields[5]):
            fault = "the number after the box is no score or track id. For an angle, write the four corners"
            raise bad_line(file, number, line, fault)
        decimal_id = "." not in fields[0] and all("." in field for field in fields[-2:])
        rows.append(Row(number, int(key), array("d", values), decimal_id))
    return rows


def habits_of(files: Iterable[Sequence[Row]]) -> Habits:
    long_files = [[row for row in rows if len(row.values) >= 6] for rows in files]
    long = [row for rows in long_files for row in rows]
    tracked = any(map(_shows_track_ids, long_files))
    outlined = any(len(row.values) % 2 == 0 and row.track_id is None for row in long)
    outlines = [row.values for row in long if len(row.values) > 6 or row.track_id is None]
    four_corners = (8, 9, 10) if tracked else (8, 9)  # with any score and id
    oriented = all(len(outline) in four_corners for outline in outlines)
    # Some may have been clipped to the image.
    oriented = oriented and 2 * sum(is_oriented_box(outline[:8]) for outline in outlines) >= len(outlines)
    return Habits(tracked, outlined, oriented, _look_like_poses(long))


def instances_of(
    file: Path, rows: Sequence[Row], habits: Habits, categories: Mapping[Id, int], width: int, height: int
) -> tuple[Instance, ...]:
    has_ids = _has_track_ids(file, rows, habits)
    instances = []
    for row in rows:
        values = row.values
        if len(values) >= 6 and habits.posed:
            fault = f"{_EXPECTED}. If these are keypoints, give kpt_shape in the YAML file"
            raise _bad(file, row, fault)
        if len(values) % 2:  # a score or an id, unless the other outlines have none
            if habits.outlined:
                raise _bad(file, row, _EXPECTED)
            values = values[:-1]
        elif has_ids and row.track_id is not None:
            values = values[:-2]
        if max(map(abs, values)) > LARGEST_FRACTION:
            raise _bad(file, row, "coordinates must be fractions of the image's width and height, not pixels")
        scaled = [round(value * (height if index % 2 else width), 4) for index, value in enumerate(values)]
        if len(scaled) == 4:
            x, y, across, down = scaled
            box, mask = (x - across / 2, y - down / 2, x + across / 2, y + down / 2), None
        else:
            box, mask = bounds(scaled), None if habits.oriented and len(scaled) == 8 else [scaled]
        instances.append(Instance(box, categories[row.key], mask=mask))
    return tuple(instances)


def fields_of(line: str) -> list[str]:
    """A comma is a decimal point wherever something else separates the numbers."""
    fields = [field.strip(",") for field in re.findall(r'[^\s;"]+', line)]
    if len(fields) < 5:
        fields = re.findall(r'[^\s;",]+', line)
    return [field.replace(",", ".") for field in fields if field]


def _is_score_or_id(field: str) -> bool:
    try:
        return 0 <= float(field) <= 1 or float(field).is_integer()
    except ValueError:  # a remark, such as the class's name
        return True


def _track_ids(rows: Sequence[Row]) -> list[float | None]:
    return [row.track_id for row in rows if len(row.values) >= 6 and len(row.values) % 2 == 0]


def _shows_track_ids(rows: Sequence[Row]) -> bool:
    """An outline may end at 0 or 1, on the image's edge, but at no other whole number."""
    ids = set(_track_ids(rows))
    if not ids or None in ids or _look_like_poses(rows):
        return False
    return bool(ids - {0, 1}) or all(map(_is_oriented_box_with_id, rows))


def _is_oriented_box_with_id(row: Row) -> bool:
    closed = row.values[:2] == row.values[-2:]
    return len(row.values) == 10 and is_oriented_box(row.values[:8]) and not (closed or row.decimal_id)


def _has_track_ids(file: Path, rows: Sequence[Row], habits: Habits) -> bool:
    ids = _track_ids(rows)
    if not ids or None in ids:
        return False
    if _shows_track_ids(rows) or (habits.tracked and not habits.outlined):
        return True
    ending = [row for row in rows if row.track_id is not None]
    if any(len(row.values) > 6 for row in ending):
        # An edge that cuts an outline leaves two of its corners there.
        on_edge = any(row.decimal_id or row.values[-1] in row.values[1:-1:2] for row in ending)
        if on_edge or habits.outlined or habits.posed:
            return False
        raise GloamError(
            f"{file}, line {ending[0].line}: the last two numbers could be a corner, or a score and a track "
            "id. Remove a score and an id; after a corner, repeat the first one."
        )
    # Boxes with the ids 0 and 1, or triangles that end on an edge: the set and the spelling must agree.
    if all(row.decimal_id == habits.outlined for row in ending):
        return not habits.outlined
    raise GloamError(
        f"{file}, line {ending[0].line}: this could be a triangle, or a box with a score and a track id. For "
        "a box, remove the last two numbers; for a triangle, repeat its first corner at the end."
    )


def _look_like_poses(rows: Sequence[Row]) -> bool:
    """Rows of one length: a box, then x, y and a visibility for each keypoint."""
    lengths = {len(row.values) for row in rows if len(row.values) >= 6}
    if len(lengths) != 1 or (length := lengths.pop()) % 3 != 1:
        return False
    flags = {flag for row in rows for flag in row.values[6::3]}
    return bool(length % 2) or (flags <= {0, 1, 2} and 2 in flags)


def _bad(file: Path, row: Row, fault: str) -> GloamError:
    return bad_line(file, row.line, read_lines(file)[row.line - 1], fault)
