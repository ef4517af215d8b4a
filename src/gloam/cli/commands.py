"""One function for each command. Nothing heavy is imported until one runs."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import gloam
from gloam.cli import summaries
from gloam.cli.options import (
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
    listed,
    numbers,
    tiling,
)
from gloam.defaults import METRICS_NAME, REPORT_NAME, SCORE, MaskSource
from gloam.team import is_follower, launched_together

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gloam {version('gloam')}")
        raise typer.Exit


@app.callback()
def root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find objects in dark, hazy and bad-weather pictures and video."""
    if launched_together() and context.invoked_subcommand not in ("train", "eval", "masks"):
        raise gloam.GloamError(
            f"Only train, eval and masks share their work. Run {context.invoked_subcommand} without torchrun."
        )


@app.command()
def demo(out: Folder = None, size: Size = None, device: Device = None) -> None:
    """Run the default model on real photos: clean, darkened and hazed."""
    from gloam.demo import demo as run_demo

    print(summaries.of_demo(run_demo(out, size, device)))


@app.command()
def models() -> None:
    """List the packaged models, with their classes, data, terms and scores."""
    print("\n\n".join(map(summaries.of_model, gloam.models().values())))


@app.command()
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
        device=device,
    )
    print(summaries.of_detection(found))
    if found.unreadable:
        raise gloam.GloamError(
            f"{len(found.unreadable)} of the files could not be read; each is named above."
        )


@app.command()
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
        str | None, typer.Option(help="Fine-tune this model, or one from 'gloam models', under its terms.")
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


@app.command("eval")
def evaluate(
    data: Data,
    model: Model = None,
    detections: Annotated[Path | None, typer.Option(help="Score this file instead of a model.")] = None,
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
    device: Device = None,
) -> None:
    """Score a model or saved detections with COCO's AP, and report where it fails."""
    from gloam.files import output_folder

    with nullcontext() if is_follower() else output_folder(out, "eval") as folder:
        metrics = gloam.evaluate(
            data,
            model,
            detections=detections,
            split=split,
            conditions=conditions,
            mapping=class_map(mapping),
            tile=tiling(tile, tile_size),
            stride=stride,
            out=folder,
            size=size,
            device=device,
        )
    if folder:
        print(
            summaries.of_metrics(metrics),
            f"Wrote {folder / METRICS_NAME} and {folder / REPORT_NAME}",
            sep="\n\n",
        )


@app.command()
def compare(
    evaluations: Annotated[
        list[Path], typer.Argument(metavar="EVAL_DIR EVAL_DIR...", help="Folders that eval wrote.")
    ],
    out: Folder = None,
) -> None:
    """Set evaluations side by side, with paired intervals on their differences."""
    from gloam.files import output_folder

    with output_folder(out, "compare") as folder:
        comparison = gloam.compare(evaluations, out=folder)
    print(summaries.of_comparison(comparison), f"Results are in {folder}", sep="\n\n")


@app.command()
def stress(
    data: Data,
    model: Model = None,
    out: Folder = None,
    split: Split = None,
    images: Annotated[
        int | None, typer.Option(min=1, help="How many to use. [default: about 15 minutes' worth]")
    ] = None,
    mapping: ClassMap = None,
    stride: Stride = 1,
    seed: int = 0,
    size: Size = None,
    device: Device = None,
) -> None:
    """Score a model under twelve kinds of simulated trouble, at five levels. The same --out resumes."""
    from gloam.files import output_folder

    with output_folder(out, "stress") as folder:
        result = gloam.stress(
            data,
            model,
            out=folder,
            split=split,
            images=images,
            mapping=class_map(mapping),
            stride=stride,
            seed=seed,
            size=size,
            device=device,
        )
    print(summaries.of_stress(result), f"Results are in {folder}", sep="\n\n")


@app.command("app")
def serve(
    model: Model = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="[default: the first free from 7860]")
    ] = None,
    size: Size = None,
    device: Device = None,
) -> None:
    """Try a model in the browser, on this computer only."""
    from gloam.app import serve as run_server

    run_server(
        gloam.load(model, size=size, device=device),
        port,
        lambda url: print(f"Open {url} (Ctrl-C stops it)", flush=True),
    )


@app.command()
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


@app.command()
def convert(
    data: Data,
    to: Annotated[str, typer.Option(metavar="coco|yolo|voc", help="The format to write.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    stride: Stride = 1,
) -> None:
    """Copy a data set into another label format."""
    print(summaries.of_conversion(gloam.convert(data, to, out, stride=stride)))


@app.command()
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


@app.command()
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


@app.command("import")
def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(metavar="MMDET.pth", help="From MMDetection 2.x or 3.x.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    classes: Annotated[
        str | None, typer.Option(help="Comma-separated names. [default: the checkpoint's]")
    ] = None,
) -> None:
    """Convert an MMDetection HTC checkpoint."""
    print(f"Wrote {gloam.import_mmdet(checkpoint, out, classes=classes.split(',') if classes else None)}")
