"""The `pysciml` command. Each command imports what it needs, so that `--help` is instant."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.callback()
def main() -> None:
    """Population pharmacokinetics with scientific machine learning."""


@app.command()
def setup() -> None:
    """Install Julia if need be, and compile the Julia engine."""
    from pysciml.solvers.julia.setup import set_up

    set_up()
