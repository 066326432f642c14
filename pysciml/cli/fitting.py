"""`fit`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pysciml as ps
from pysciml.cli import options
from pysciml.cli.messages import INTERRUPTED, remark, say
from pysciml.cli.options import Data, Overwrite, Solving, Threads, chosen, option
from pysciml.cli.outputs import FIT, TABLE, Outputs
from pysciml.cli.parsing import Many, items
from pysciml.cli.reading import Reading
from pysciml.cli.sources import Source

ESTIMATORS = {"mmpk": "MMPK", "focei": "FOCEI", "saem": "SAEM"}
_PANEL = "The method"


@dataclass(frozen=True)
class Method:
    method: Annotated[
        Literal["mmpk", "focei", "saem"] | None,
        typer.Option(
            help="By default, mmpk; or a saved fit's own, with its options.", rich_help_panel=_PANEL
        ),
    ] = None
    standard_errors: Annotated[
        Literal["sandwich", "hessian", "score", "none"] | None,
        option("KIND", "sandwich, hessian, score or none.", _PANEL),
    ] = None
    covariates: Annotated[
        Many, option("COLUMN,...", "For mmpk's networks, or none. By default, the model's.", _PANEL)
    ] = None
    categorical: Annotated[Many, option("COLUMN,...", "Covariates whose numbers are labels.", _PANEL)] = None
    biomarkers: Annotated[Many, option("COLUMN,...", "Measured over time, for mmpk.", _PANEL)] = None
    epochs: Annotated[int | None, option("N", "The most for mmpk.", _PANEL)] = None
    max_rounds: Annotated[int | None, option("N", "The most for focei; 0 is MAXEVAL=0.", _PANEL)] = None
    max_iterations: Annotated[int | None, option("N", "The most for saem.", _PANEL)] = None
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**31 - 1, metavar="N", help="A seed gives one result.", rich_help_panel=_PANEL
        ),
    ] = None

    def build(self, start: "ps.Fit | ps.Model") -> Any:
        """Return a saved fit's method, or a new one if another is named, with the options that were typed."""
        base: Any = getattr(ps, ESTIMATORS[self.method or "mmpk"])()
        if isinstance(start, ps.Fit) and (self.method is None or type(start.method) is type(base)):
            base = start.method
        lists = {name: items(getattr(self, name)) for name in ("covariates", "categorical", "biomarkers")}
        settings = chosen(**vars(self) | lists | {"method": None})
        settings |= {name: [] for name, columns in lists.items() if columns == ["none"]}
        if self.standard_errors == "none":
            settings["standard_errors"] = None
        if isinstance(base, ps.FOCEI):
            settings.pop("seed", None)
        options.check_applies(settings, type(base), f"--method {self.method}" if self.method else str(base))
        if "covariates" in settings and isinstance(base, ps.MMPK):
            settings.setdefault("categorical", [c for c in base.categorical if c in settings["covariates"]])
        # A limit of 0 only evaluated the model, and going on with it would never move.
        for limit in ("max_rounds", "max_iterations"):
            if getattr(base, limit, None) == 0:
                settings.setdefault(limit, getattr(type(base), limit))
        return replace(base, **settings)


def fit(
    *,
    source: Source,
    data: Data,
    output: Annotated[Path, options.output("The saved fit.")] = Path("model.fit"),
    estimates: Annotated[Path | None, option("PATH", "A table of the estimates.")] = None,
    individuals: Annotated[Path | None, option("PATH", "A table of each patient's parameters.")] = None,
    records: Annotated[
        bool, typer.Option("--records", help="Keep the patients' records in the fit.")
    ] = False,
    overwrite: Overwrite = False,
    fix: Annotated[Many, option("NAME,...", "Values that are not to be estimated.", "The model")] = None,
    method: Method,
    reading: Reading,
    solving: Solving,
    threads: Threads = None,
    device: Annotated[
        str,
        option(
            "NAME", "For the PyTorch engine and mmpk's encoder, as in cuda. Untested on a GPU.", "Solving"
        ),
    ] = "cpu",
) -> None:
    """Estimate a model's population values, and save the fit."""
    outputs = Outputs(
        (output, FIT),
        (estimates, TABLE),
        (individuals, TABLE),
        inputs=[source.file, data],
        overwrite=overwrite,
    )
    start = source.to_start_from(fix, solving.engine)
    how = method.build(start)
    if isinstance(start, ps.Fit):
        remark(f"Going on from {source.model} with {how!r}\n")
    result = ps.fit(start, reading.read(data), how, threads=threads, device=device, **vars(solving))
    if result.interrupted:
        # Ctrl-C often means that the command was a mistake, and half a fit is no replacement for a whole one.
        outputs.keep_earlier()
    outputs.write(output, lambda draft: result.save(draft, records=records))
    outputs.table(estimates, lambda: result.estimates)
    outputs.table(individuals, result.individuals)
    say(result, result.notes)
    if not result.converged:
        remark(
            "Warning: the fit did NOT converge, so these are not final estimates. It is saved all the same: "
            "to go on from it, give it as MODEL, with the same options for the data and another --output."
        )
    if isinstance(start, ps.Fit) and start.cohort.evidence != result.cohort.evidence:
        remark(
            f"Note: these are not the measurements that {source.model} was fitted to. If they should be, "
            "repeat its options for the data, such as --where."
        )
    if result.interrupted:
        raise typer.Exit(INTERRUPTED)
