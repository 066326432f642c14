"""`predict` and `simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pysciml.cli import options
from pysciml.cli.messages import remark
from pysciml.cli.options import Engine, OtherData, Overwrite, Seed, option
from pysciml.cli.outputs import TABLE, Outputs
from pysciml.cli.reading import Reading
from pysciml.cli.sources import Source


def predict(
    *,
    source: Source,
    data: OtherData = None,
    output: Annotated[Path, options.output("The table, in CSV or Parquet.")] = Path("predictions.csv"),
    overwrite: Overwrite = False,
    given: Annotated[
        Literal["covariates", "history", "all"],
        option("WHAT", "covariates; history, the patient's earlier measurements; or all of them."),
    ] = "history",
    level: Annotated[float, option("P", "The probability of the interval.")] = 0.9,
    reading: Reading,
    engine: Engine = None,
) -> None:
    """Predict each sample, with an interval. Leave DV empty on a row to forecast it."""
    outputs = Outputs((output, TABLE), inputs=[source.file, data], overwrite=overwrite)
    fit = source.to_rely_on(engine)
    patients = reading.read_or_recall(data, fit)

    from pysciml.estimation.unfitted import as_fit

    table = as_fit(fit, engine).predict(patients, given, level=level)
    outputs.table(output, lambda: table)
    if given == "all":
        remark("Note: each value has used the measurement beside it, so this is reconstruction.")


def simulate(
    *,
    source: Source,
    data: OtherData = None,
    output: Annotated[Path, options.output("The table, in CSV or Parquet.")] = Path("simulations.csv"),
    overwrite: Overwrite = False,
    replicates: Annotated[int, typer.Option(min=1, metavar="N", help="Repeats of the whole study.")] = 1,
    seed: Seed = 0,
    reading: Reading,
    engine: Engine = None,
) -> None:
    """Simulate new patients on the data's doses, sample times and covariates."""
    outputs = Outputs((output, TABLE), inputs=[source.file, data], overwrite=overwrite)
    fit = source.to_rely_on(engine)
    design = reading.read_or_recall(data, fit)

    from pysciml.estimation.unfitted import as_fit

    table = as_fit(fit, engine).simulate(design, replicates=replicates, seed=seed)
    outputs.table(output, lambda: table)
