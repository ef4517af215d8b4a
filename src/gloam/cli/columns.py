"""Rows of text, aligned for the terminal."""

from collections.abc import Sequence

from gloam.support.wording import printable


def aligned(rows: Sequence[Sequence[str]]) -> str:
    rows = [[printable(row[0]), *row[1:]] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        f"  {name:<{first}}"
        + "".join(f"  {cell:>{max(width, 7)}}" for cell, width in zip(cells, widths, strict=True))
        for name, *cells in rows
    )
