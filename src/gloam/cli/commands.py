"""One function for each command. Nothing heavy is imported until one runs."""

from pathlib import Path
from typing import Annotated

import typer

import gloam
from gloam.cli import summaries
from gloam.defaults import METRICS_NAME, SCORE, MaskSource

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="An ExDark folder, or a COCO JSON file or folder.")
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. [default: the best one present]")]
Model = Annotated[str | None, typer.Option(help="A model file or a run folder. [default: the ExDark model]")]
Folder = Annotated[Path | None, typer.Option(help="Where to write. [default: a new folder in runs/]")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gloam {version('gloam')}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find objects in dark, hazy and bad-weather pictures."""


@app.command()
def demo(out: Folder = None, device: Device = None) -> None:
    """Train, score and detect on generated night scenes."""
    from gloam.demo import demo as run_demo

    run, found = run_demo(out, device)
    print(summaries.of_run(run), summaries.of_detection(found), sep="\n")


@app.command()
def detect(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Image files and folders.")],
    model: Model = None,
    out: Folder = None,
    score: Annotated[float, typer.Option(min=0, max=1, help="Keep detections above this score.")] = SCORE,
    masks: Annotated[bool, typer.Option("--masks", help="Outline each object too.")] = False,
    pictures: Annotated[bool, typer.Option(help="Draw the detections.")] = True,
    device: Device = None,
) -> None:
    """Find objects, and write detections.json and pictures."""
    found = gloam.detect(
        sources, model=model, out=out, score=score, masks=masks, pictures=pictures, device=device
    )
    print(summaries.of_detection(found))
    if found.unreadable:
        raise gloam.GloamError(
            f"{len(found.unreadable)} of the files could not be read; each is named above."
        )


@app.command()
def train(
    data: Data,
    preset: Annotated[
        str | None, typer.Option(help="fast, paper, paper-r50 or paper-r101. [default: fast]")
    ] = None,
    out: Folder = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="[default: the preset's]")] = None,
    masks: Annotated[
        MaskSource, typer.Option(help="auto keeps the given masks and makes the rest with SAM 2.1.")
    ] = "auto",
    init: Annotated[
        str | None, typer.Option(help="Fine-tune this model, or 'default' (non-commercial).")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of changes to the preset.")] = None,
    seed: int = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out, if there is one.")
    ] = False,
    device: Device = None,
) -> None:
    """Train a detector from box labels."""
    run = gloam.train(
        data,
        preset=preset,
        out=out,
        epochs=epochs,
        masks=masks,
        init=init,
        config=config,
        seed=seed,
        resume=resume,
        device=device,
    )
    print(summaries.of_run(run))


@app.command("eval")
def evaluate(
    data: Data,
    model: Model = None,
    detections: Annotated[Path | None, typer.Option(help="Score this file instead of a model.")] = None,
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. [default: val, else test, else everything]")
    ] = None,
    out: Folder = None,
    device: Device = None,
) -> None:
    """Score a model or saved detections with COCO's AP."""
    from gloam.files import output_folder

    with output_folder(out, "eval") as folder:
        metrics = gloam.evaluate(data, model, detections=detections, split=split, out=folder, device=device)
    print(summaries.of_metrics(metrics), f"Wrote {folder / METRICS_NAME}", sep="\n\n")


@app.command()
def masks(
    data: Data,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    split: Annotated[str | None, typer.Option(help="train, val or test. [default: all]")] = None,
    device: Device = None,
) -> None:
    """Make a mask for every box, and write COCO JSON."""
    print(f"Wrote {gloam.make_masks(data, out, split=split, device=device)}")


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
