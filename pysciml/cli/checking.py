"""`check`: the report, or one of its parts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pysciml as ps
from pysciml.cli import options
from pysciml.cli.messages import Refusal, say
from pysciml.cli.options import Engine, OtherData, Overwrite, Seed, chosen, option
from pysciml.cli.outputs import FIGURE, PAGE, TABLE, Outputs
from pysciml.cli.parsing import Many, items, numbers
from pysciml.cli.reading import Reading
from pysciml.cli.sources import Source

_PANEL = "The checks"


@dataclass(frozen=True)
class Settings:
    x: Annotated[str | None, option("AXIS", "TIME, TAD, PRED or a column.", _PANEL)] = None
    bins: Annotated[str | None, option("BINS", "Their number, their edges, or a column.", _PANEL)] = None
    stratify: Annotated[Many, option("COLUMN,...", "Each value gets a panel.", _PANEL)] = None
    nominal: Annotated[str | None, option("COLUMN", "The planned times of the samples.", _PANEL)] = None
    schedule: Annotated[Many, option("TIME,...", "The planned times, or rows.", _PANEL)] = None
    endpoint: Annotated[str | None, option("NAME", "The one to check; by default, all.", _PANEL)] = None
    prediction_corrected: Annotated[
        bool, typer.Option("--prediction-corrected", help="The report has both.", rich_help_panel=_PANEL)
    ] = False
    replicates: Annotated[int | None, option("N", "Simulated studies; by default, 1000.", _PANEL)] = None

    def parse(self) -> dict[str, Any]:
        bins: Any = self.bins
        if bins and ("," in bins or bins.isdecimal()):
            bins = int(bins) if bins.isdecimal() else numbers("bins", [bins])
        parsed = {
            "bins": bins,
            "stratify": items(self.stratify),
            "schedule": "rows" if self.schedule == ["rows"] else numbers("schedule", self.schedule),
            "prediction_corrected": self.prediction_corrected or None,
        }
        return chosen(**vars(self) | parsed)


def check(
    *,
    source: Source,
    data: OtherData = None,
    kind: Annotated[
        Literal["report", "vpc", "qvpc", "bvpc", "residuals", "effects"],
        option("KIND", "report, which has them all; or vpc, qvpc, bvpc, residuals or effects."),
    ] = "report",
    output: Annotated[
        Path | None, options.output("The page or the figure; by default, report.html or KIND.png.")
    ] = None,
    table: Annotated[Path | None, option("PATH", "One check's numbers.")] = None,
    overwrite: Overwrite = False,
    settings: Settings,
    log: Annotated[bool, typer.Option("--log/--no-log", help="Logarithmic axes for the endpoints.")] = False,
    seed: Seed = 0,
    reading: Reading,
    engine: Engine = None,
) -> None:
    """Run the predictive checks, on the fitted patients or on new ones."""
    whole = kind == "report"
    output = output or Path("report.html" if whole else f"{kind}.png")
    outputs = Outputs(
        (output, PAGE if whole else FIGURE), (table, TABLE), inputs=[source.file, data], overwrite=overwrite
    )
    if whole and table:
        raise Refusal("--table holds one check's numbers. Choose which, as with --kind vpc.")
    if log and kind in ("qvpc", "residuals", "effects"):
        raise Refusal(f"--log does not apply to --kind {kind}. Leave it out.")
    run: Any
    if kind == "effects":
        run, arguments = ps.covariate_effects, settings.parse()
    else:
        run, arguments = getattr(ps, kind), settings.parse() | {"seed": seed}
    options.check_applies(arguments, run, f"--kind {kind}")
    fit = source.to_rely_on(engine)
    if kind == "effects" and not isinstance(getattr(fit, "method", None), ps.MMPK):
        raise Refusal(f"{source.model} has no covariate network. Fit with --method mmpk and --covariates.")
    patients = reading.read_or_recall(data, fit)
    if not isinstance(fit, ps.Fit):
        fit = ps.fit(
            fit, patients, ps.FOCEI(max_rounds=0, standard_errors=None), engine=engine, progress=False
        )
    if whole:
        outputs.write(output, lambda draft: run(fit, draft, patients, log=log, **arguments))
        return
    result = run(fit, patients, **arguments)
    outputs.table(table, lambda: result.table)
    # Where no covariate matters there is no curve to draw, and the shares show that.
    draw = result.plot_importance if kind == "effects" and not result.table["matters"].any() else result.plot
    outputs.figure(output, lambda: draw(**chosen(log=log or None)))
    say(result, result.notes)
