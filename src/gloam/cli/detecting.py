"""The commands that run a model on a user's pictures."""

from pathlib import Path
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
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Images, videos and folders.")],
    model: Model = None,
    out: Folder = None,
    score: Annotated[float, typer.Option(min=0, max=1, help="Keep detections above this score.")] = SCORE,
    masks: Annotated[bool, typer.Option("--masks", help="Outline each object too.")] = False,
    tile: Tile = None,
    tile_size: TileSize = None,
    stride: Stride = 1,
    pictures: Annotated[bool, typer.Option(help="Draw the detections.")] = True,
    csv: Annotated[bool, typer.Option("--csv", help="Write detections.csv too.")] = False,
    yolo: Annotated[bool, typer.Option("--yolo", help="Write YOLO label files too.")] = False,
    size: Size = None,
    classes: Classes = None,
    precision: Arithmetic = "auto",
    device: Device = None,
) -> None:
    """Find objects, and write detections.json and pictures."""
    found = gloam.detect(
        sources,
        model=model,
        out=out,
        score=score,
        masks=masks,
        tile=tiling(tile, tile_size),
        stride=stride,
        pictures=pictures,
        csv=csv,
        yolo=yolo,
        size=size,
        classes=classes,
        precision=precision,
        device=device,
    )
    print(summaries.of_detection(found))
    if found.unreadable:
        raise gloam.GloamError(
            f"{len(found.unreadable)} of the files could not be read; each is named above."
        )


def app(
    model: Model = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="[default: the first free from 7860]")
    ] = None,
    size: Size = None,
    classes: Classes = None,
    precision: Arithmetic = "auto",
    device: Device = None,
) -> None:
    """Try a model in the browser, on this computer only."""
    from gloam.app import serve as run_server

    run_server(
        gloam.load(model, size=size, classes=classes, precision=precision, device=device),
        port,
        lambda url: print(f"Open {url} (Ctrl-C stops it)", flush=True),
    )
