"""The commands that run a model on a user's pictures."""

from typing import Annotated

import typer

import gloam
from gloam.cli import summaries
from gloam.cli.options import (
    Arithmetic,
    Classes,
    Device,
    Folder,
    Model,
    Size,
    Stride,
    Thresholds,
    Tile,
    TileSize,
    tiling,
)
from gloam.support.defaults import SCORE


def demo(out: Folder = None, size: Size = None, device: Device = None) -> None:
    """Run the default model on real photos: clean, darkened and hazed."""
    from gloam.demo import demo as run_demo

    print(summaries.of_demo(run_demo(out, size, device)))


def detect(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="Images, videos, folders and patterns; or a webcam's number or a URL."
        ),
    ],
    model: Model = None,
    out: Folder = None,
    score: Annotated[float, typer.Option(min=0, max=1, help="Keep detections above this score.")] = SCORE,
    thresholds: Thresholds = None,
    classes: Classes = None,
    masks: Annotated[bool, typer.Option("--masks", help="Outline each object too.")] = False,
    track: Annotated[bool, typer.Option("--track", help="Follow and count the objects in a video.")] = False,
    line: Annotated[
        list[str] | None, typer.Option(metavar="X1,Y1,X2,Y2", help="Count what crosses it. Repeatable.")
    ] = None,
    zone: Annotated[
        list[str] | None,
        typer.Option(metavar="X1,Y1,X2,Y2,X3,Y3...", help="Count what enters it. Repeatable."),
    ] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    stride: Stride = 1,
    seconds: Annotated[float | None, typer.Option(help="End a camera or each video after this long.")] = None,
    white_level: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The value of white in 16-bit input. [default: judged from it]"),
    ] = None,
    pictures: Annotated[bool, typer.Option(help="Draw the detections.")] = True,
    line_width: Annotated[
        int | None, typer.Option(metavar="PX", min=0, max=100, help="Of the drawn boxes.")
    ] = None,
    labels: Annotated[bool, typer.Option(help="Name the drawn boxes.")] = True,
    brighten: Annotated[bool, typer.Option(help="Brighten dark drawings for the eye.")] = True,
    crops: Annotated[bool, typer.Option("--crops", help="Save each object's part of its picture.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Write detections.csv too.")] = False,
    yolo: Annotated[bool, typer.Option("--yolo", help="Write YOLO label files too.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the job in --out, if there is one.")
    ] = False,
    size: Size = None,
    precision: Arithmetic = "auto",
    device: Device = None,
) -> None:
    """Find, follow and count objects, and write detections.json and pictures."""
    found = gloam.detect(
        sources,
        model=model,
        out=out,
        score=score,
        thresholds=thresholds,
        classes=classes,
        masks=masks,
        track=track,
        lines=line or (),
        zones=zone or (),
        tile=tiling(tile, tile_size),
        stride=stride,
        seconds=seconds,
        white_level=white_level,
        pictures=pictures,
        line_width=line_width,
        labels=labels,
        brighten=brighten,
        crops=crops,
        csv=csv,
        yolo=yolo,
        resume=resume,
        size=size,
        precision=precision,
        device=device,
    )
    print(summaries.of_detection(found))
    if found.unreadable:
        raise gloam.GloamError(
            f"{len(found.unreadable)} of the files could not be read; each is named above."
        )
