"""The `pysciml` command. Commands reach the package through its lazy names, so that `--help` is instant."""

import atexit
import gc
from typing import Annotated

import typer

import pysciml
from pysciml.cli import checking, dosing, engine, fitting, predicting, studies
from pysciml.cli.messages import plainly
from pysciml.cli.options import Command, with_groups

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_PANELS: dict[str, list] = {
    "With your data": [
        fitting.fit,
        predicting.predict,
        predicting.simulate,
        checking.check,
        studies.compare,
        dosing.dose,
        studies.benchmark,
    ],
    "With simulated patients": [studies.demo, studies.reproduce],
    "The Julia engine": [engine.setup, engine.doctor],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(cls=Command, rich_help_panel=_panel, no_args_is_help=_panel == "With your data")(
            with_groups(plainly(_command))
        )


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"pysciml {pysciml.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Population pharmacokinetics with scientific machine learning."""
    # A command has closed its files by the end, and Python's last searches for garbage take 0.3 s.
    atexit.register(gc.freeze)
