"""Options that commands share, and how they are declared to Typer."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from pysciml.cli.messages import Refusal, flag

Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="The records: text, a spreadsheet, Parquet or SAS.")
]
OtherData = Annotated[
    Path | None,
    typer.Argument(metavar="DATA", help="The records. A fit that was saved with --records has its own."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace results that exist.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="A seed gives one result.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes; by default, one a core.")]

Engine = Annotated[
    Literal["auto", "julia", "torch"] | None,
    typer.Option(help="auto is Julia, where it is set up.", rich_help_panel="Solving"),
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Julia's threads; by default, all.", rich_help_panel="Solving"),
]


def option(metavar: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def output(text: str) -> Any:
    return typer.Option("--output", "-o", metavar="PATH", help=text)


@dataclass(frozen=True)
class Solving:
    """The options of `Solver`."""

    engine: Engine = None
    algorithm: Annotated[str | None, option("NAME", "By default, chosen from the equations.", "Solving")] = (
        None
    )
    rtol: Annotated[float | None, option("X", "The relative error allowed in a step.", "Solving")] = None
    atol: Annotated[float | None, option("X", "The absolute error allowed in a step.", "Solving")] = None


class Command(TyperCommand):
    """Refuses a second value for an option that takes one, where Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = self.make_parser(ctx).parse_args(list(args))[2]
        for parameter in typed:
            if typed.count(parameter) > 1 and not (
                parameter.multiple or getattr(parameter, "is_flag", False)
            ):
                ctx.fail(f"{parameter.opts[0]} takes one value. Give it once.")
        return super().parse_args(ctx, args)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options, which Typer then sees one by one."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{member: options.pop(member) for member in members[name]})
        command(**options)

    parameters = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in own
        for member in members.get(parameter.name, {"": parameter}).values()
    ]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def chosen(**options: Any) -> dict[str, Any]:
    """Return the options that were typed. The others are left to the package's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def check_applies(options: Iterable[str], function: Callable[..., Any], choice: str) -> None:
    """Refuse an option that `function` does not take, rather than pass over it."""
    for name in options:
        if name not in inspect.signature(function).parameters:
            raise Refusal(f"{flag(name)} does not apply to {choice}. Leave it out.")
