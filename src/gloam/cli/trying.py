"""The command that opens the app."""

from typing import Annotated

import typer

from gloam.cli.options import Arithmetic, Device, Size


def app(
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A model to offer before the packaged ones, as 'gloam detect' takes it. Repeatable."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="[default: the first free from 7860]")
    ] = None,
    size: Size = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="Open with only these classes chosen.")
    ] = None,
    precision: Arithmetic = "auto",
    device: Device = None,
) -> None:
    """Try and compare models in the browser, on this computer only."""
    from gloam.app import serve
    from gloam.app.shelf import Shelf

    shelf = Shelf.of(model or (), classes, size=size, precision=precision, device=device)
    serve(shelf, port, lambda address: print(f"Open {address} (Ctrl-C stops it)", flush=True))
