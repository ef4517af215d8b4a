"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from gloam.support.defaults import LEAST_SIZE, MOST_SIZE, Precision
from gloam.support.errors import GloamError

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A folder of labelled data, a COCO JSON file or a YOLO data.yaml.",
    ),
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. [default: the best one present]")]
Model = Annotated[
    str | None,
    typer.Option(
        help="A name from 'gloam models', a model file, run folder or export, hf:OWNER/NAME, or an ONNX "
        "file from Ultralytics. [default: default]"
    ),
]
Size = Annotated[
    int | None,
    typer.Option(
        metavar="PX",
        min=LEAST_SIZE,
        max=MOST_SIZE,
        help="The short side that pictures are scaled to: less is faster. [default: the model's]",
    ),
]
Classes = Annotated[
    str | None, typer.Option(metavar="A,B", help="Report only these classes, such as person,car.")
]
Thresholds = Annotated[
    Path | None,
    typer.Option(
        metavar="METRICS.json", help="Use each class's best score from this evaluation, not --score."
    ),
]
Arithmetic = Annotated[
    Precision, typer.Option(help="auto is the fastest that keeps the accuracy on this processor.")
]
Folder = Annotated[Path | None, typer.Option(help="Where to write. [default: a new folder in runs/]")]
Stride = Annotated[int, typer.Option(min=1, help="Take one video frame in this many.")]
Tile = Annotated[
    bool | None,
    typer.Option(
        "--tile/--no-tile",
        help="Work in overlapping tiles too, for small objects. [default: as the model was trained]",
    ),
]
TileSize = Annotated[int | None, typer.Option(metavar="PX", help="The side of a tile; implies --tile.")]
Split = Annotated[
    str | None, typer.Option(help="train, val, test or all. [default: val, else test, else everything]")
]
ClassMap = Annotated[
    list[str] | None,
    typer.Option(
        "--map", metavar="ITS=YOURS", help="Score a detector's class as one of the data's. Repeatable."
    ),
]


def class_map(entries: list[str] | None) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in entries or ()]
    for name, sign, _ in pairs:
        if not sign:
            raise GloamError(f"--map {name} has no '='. Write it as --map truck=Car.")
    return {ours.strip(): theirs.strip() for ours, _, theirs in pairs}


def tiling(tile: bool | None, size: int | None) -> bool | int | None:
    if tile is False and size is not None:
        raise GloamError("--tile-size has no use with --no-tile. Leave one of the two out.")
    return tile if size is None else size


def listed(text: str | None) -> list[str] | None:
    return None if text is None else [entry.strip() for entry in text.split(",")]


def numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(entry) for entry in text.split(",")]
    except ValueError as error:
        raise GloamError(f"{option} {text} is not a list of numbers. Write it as {option} 1,2.5.") from error
