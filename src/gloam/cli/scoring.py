"""The commands that find where a model fails."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import gloam
from gloam.cli import score_summaries
from gloam.cli.options import (
    Arithmetic,
    Classes,
    ClassMap,
    Data,
    Device,
    Folder,
    Model,
    Size,
    Split,
    Stride,
    Tile,
    TileSize,
    class_map,
    tiling,
)
from gloam.support.defaults import METRICS_NAME, REPORT_NAME
from gloam.support.team import is_follower


def evaluate(
    data: Data,
    model: Model = None,
    detections: Annotated[
        Path | None,
        typer.Option(help="Score this JSON file, or folder of YOLO text files, instead of a model."),
    ] = None,
    numbering: Annotated[
        str | None,
        typer.Option(
            help="What the class numbers in --detections mean: labels, labels+1, order, coco80, coco80+1, "
            "coco91, or a file of class names. [default: as the numbers show]"
        ),
    ] = None,
    split: Split = None,
    mapping: ClassMap = None,
    conditions: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Also score by each column of this table of images.")
    ] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    stride: Stride = 1,
    out: Folder = None,
    size: Size = None,
    classes: Classes = None,
    precision: Arithmetic = "auto",
    device: Device = None,
) -> None:
    """Score a model or saved detections with COCO's AP, and report where it fails."""
    from gloam.support.files import output_folder

    with nullcontext() if is_follower() else output_folder(out, "eval") as folder:
        metrics = gloam.evaluate(
            data,
            model,
            detections=detections,
            numbering=numbering,
            split=split,
            conditions=conditions,
            mapping=class_map(mapping),
            tile=tiling(tile, tile_size),
            stride=stride,
            out=folder,
            size=size,
            classes=classes,
            precision=precision,
            device=device,
        )
    if folder:
        print(
            score_summaries.of_metrics(metrics),
            f"Wrote {folder / METRICS_NAME} and {folder / REPORT_NAME}",
            sep="\n\n",
        )


def compare(
    evaluations: Annotated[
        list[Path], typer.Argument(metavar="EVAL_DIR EVAL_DIR...", help="Folders that eval wrote.")
    ],
    out: Folder = None,
) -> None:
    """Set evaluations side by side, with paired intervals on their differences."""
    from gloam.support.files import output_folder

    with output_folder(out, "compare") as folder:
        comparison = gloam.compare(evaluations, out=folder)
    print(score_summaries.of_comparison(comparison), f"Results are in {folder}", sep="\n\n")


def stress(
    data: Data,
    model: Model = None,
    out: Folder = None,
    challenges: Annotated[
        str | None, typer.Option(metavar="A,B", help="Such as haze,rain,lens-blur. [default: all twelve]")
    ] = None,
    levels: Annotated[
        str | None, typer.Option(metavar="1,3,5", help="From 1, the mildest, to 5. [default: all five]")
    ] = None,
    split: Split = None,
    images: Annotated[
        int | None, typer.Option(min=1, help="How many to use. [default: 15 minutes' worth for a whole test]")
    ] = None,
    mapping: ClassMap = None,
    stride: Stride = 1,
    seed: int = 0,
    size: Size = None,
    classes: Classes = None,
    precision: Arithmetic = "auto",
    device: Device = None,
) -> None:
    """Score a model under simulated darkness, weather and camera faults. The same --out resumes or widens."""
    from gloam.support.files import output_folder

    with output_folder(out, "stress") as folder:
        result = gloam.stress(
            data,
            model,
            out=folder,
            challenges=challenges,
            levels=levels,
            split=split,
            images=images,
            mapping=class_map(mapping),
            stride=stride,
            seed=seed,
            size=size,
            classes=classes,
            precision=precision,
            device=device,
        )
    print(score_summaries.of_stress(result), f"Results are in {folder}", sep="\n\n")
