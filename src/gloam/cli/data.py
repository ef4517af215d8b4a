"""The commands that work on labelled data."""

import json
from pathlib import Path
from typing import Annotated

import typer

import gloam
from gloam.cli import summaries
from gloam.cli.options import (
    Data,
    Device,
    Stride,
)
from gloam.support.team import is_follower


def check(
    data: Data,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with status 1 if there is a problem.")
    ] = False,
) -> None:
    """Count a data set, and list what is wrong with it."""
    audit = gloam.check(data)
    print(json.dumps(audit, indent=2) if as_json else summaries.of_audit(audit))
    raise typer.Exit(int(strict and bool(audit["problems"])))


def convert(
    data: Data,
    to: Annotated[str, typer.Option(metavar="coco|yolo|voc|labelme|cvat", help="The format to write.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    stride: Stride = 1,
) -> None:
    """Copy a data set into another label format."""
    print(summaries.of_conversion(gloam.convert(data, to, out, stride=stride)))


def masks(
    data: Data,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    split: Annotated[str | None, typer.Option(help="train, val or test. [default: all]")] = None,
    stride: Stride = 1,
    device: Device = None,
) -> None:
    """Make a mask for every box, and write COCO JSON."""
    file = gloam.make_masks(data, out, split=split, stride=stride, device=device)
    if not is_follower():
        print(f"Wrote {file}")
