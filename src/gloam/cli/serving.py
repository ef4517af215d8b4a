"""The command that answers other programs over HTTP."""

from typing import Annotated

import typer

import gloam
from gloam.cli.options import Arithmetic, Classes, Device, Model, Size, Thresholds
from gloam.support.defaults import SCORE
from gloam.support.extras import library


def serve(
    model: Model = None,
    host: Annotated[str, typer.Option(help="Any but this computer's loopback needs --key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 5080,
    key: Annotated[
        str | None,
        typer.Option(
            envvar="GLOAM_KEY",
            help="What clients must send. Other users can see an option, but not a variable.",
        ),
    ] = None,
    score: Annotated[
        float, typer.Option(min=0, max=1, help="Keep detections above this, unless a request names its own.")
    ] = SCORE,
    thresholds: Thresholds = None,
    size: Size = None,
    classes: Classes = None,
    precision: Arithmetic = "auto",
    device: Device = None,
) -> None:
    """Answer Frigate, Home Assistant and your own programs over HTTP, with DeepStack's API."""
    for name in ("fastapi", "uvicorn", "python_multipart"):
        library(name)
    from gloam.serve import server

    with server.listen(host, port, key) as listener:  # first, so that a mistake is told at once
        detector = gloam.load(
            model, size=size, classes=classes, thresholds=thresholds, precision=precision, device=device
        )
        server.serve(
            detector,
            listener,
            score,
            key,
            lambda url: print(f"Listening on {url} (its API is at /docs; Ctrl-C stops it)", flush=True),
        )
