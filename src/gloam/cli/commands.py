"""The table of commands. Nothing heavy is imported until one runs."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import gloam
from gloam.cli import data, detecting, scoring, serving, training, trying
from gloam.support.addresses import without_secrets
from gloam.support.team import launched_together


class _Discreet(TyperGroup):
    """A usage error quotes its argument, which may be a camera's address."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = without_secrets(error.message)
            raise


app = typer.Typer(
    cls=_Discreet,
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


_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": detecting.demo,
    "models": training.models,
    "detect": detecting.detect,
    "app": trying.app,
    "serve": serving.serve,
    "train": training.train,
    "eval": scoring.evaluate,
    "compare": scoring.compare,
    "stress": scoring.stress,
    "check": data.check,
    "convert": data.convert,
    "masks": data.masks,
    "export": training.export,
    "import": training.import_checkpoint,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
