"""The command that opens the app."""

from typing import Annotated

import typer

import gloam
from gloam.cli.options import Arithmetic, Classes, Device, Model, Size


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
