"""The commands that make, list and convert models."""

from pathlib import Path
from typing import Annotated

import typer

import gloam
from gloam.cli import summaries
from gloam.cli.options import (
    Device,
    Folder,
    Model,
    Size,
    Stride,
    Tile,
    TileSize,
    listed,
    numbers,
    tiling,
)
from gloam.support.defaults import MaskSource
from gloam.support.team import is_follower


def models(
    own: Annotated[list[str] | None, typer.Argument(metavar="[M]...", help="Describe these instead.")] = None,
) -> None:
    """List the packaged models, with their classes, data, terms and scores."""
    from gloam.weights.packaged import packaged

    def described(name: str) -> str:
        if known := packaged(name):
            return summaries.of_model(known)
        return summaries.of_own_model(name, gloam.load(name, precision="float32", device="cpu").traits)

    print("\n\n".join(map(described, own or gloam.models())))


def train(
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA...", help="One data set or several; classes are joined by name."),
    ],
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="Learn only these, in this order. [default: all]")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="1,2", help="How often an epoch shows each DATA. [default: once]")
    ] = None,
    teacher: Annotated[str | None, typer.Option(help="Learn from this model too.")] = None,
    preset: Annotated[
        str | None, typer.Option(help="fast, large, paper, paper-r50 or paper-r101. [default: fast]")
    ] = None,
    out: Folder = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="[default: the preset's]")] = None,
    masks: Annotated[
        MaskSource, typer.Option(help="auto keeps the given masks and makes the rest with SAM 2.1.")
    ] = "auto",
    init: Annotated[
        str | None, typer.Option(help="The model to start from, under its terms, or 'none'. Usually coco.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of changes to the preset.")] = None,
    tile: Tile = None,
    tile_size: TileSize = None,
    stride: Stride = 1,
    seed: int = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out, if there is one.")
    ] = False,
    accumulate: Annotated[
        int, typer.Option(min=1, help="Take each batch in this many parts: less memory, the same gradient.")
    ] = 1,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Write TensorBoard logs too.")] = False,
    size: Size = None,
    device: Device = None,
) -> None:
    """Train a detector from box labels."""
    run = gloam.train(
        data,
        classes=listed(classes),
        weights=numbers("--weights", weights),
        teacher=teacher,
        preset=preset,
        out=out,
        epochs=epochs,
        masks=masks,
        init=init,
        config=config,
        tile=tiling(tile, tile_size),
        stride=stride,
        seed=seed,
        resume=resume,
        accumulate=accumulate,
        tensorboard=tensorboard,
        size=size,
        device=device,
    )
    if not is_follower():
        print(summaries.of_run(run))


def export(
    to: Annotated[str, typer.Option(metavar="onnx|openvino", help="The format to write.")],
    out: Annotated[Path, typer.Option(help="The ONNX file; for OpenVINO, a new folder or an .xml file.")],
    model: Model = None,
    masks: Annotated[bool, typer.Option("--masks", help="Include the mask heads.")] = False,
    int8: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Quantise to 8 bits, calibrating on this data.")
    ] = None,
    size: Size = None,
) -> None:
    """Write a model as one graph, from a picture of any size to its detections."""
    print(f"Wrote {gloam.export(model, to=to, out=out, masks=masks, int8=int8, size=size)}")


def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(metavar="MMDET.pth", help="From MMDetection 2.x or 3.x.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    classes: Annotated[
        str | None, typer.Option(help="Comma-separated names. [default: the checkpoint's]")
    ] = None,
) -> None:
    """Convert an MMDetection HTC checkpoint."""
    print(f"Wrote {gloam.import_mmdet(checkpoint, out, classes=classes.split(',') if classes else None)}")
