"""Errors and coverage on held-out patients, beside a reference that was told the covariate model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pysciml as ps
from benchmarks.forecasting import hidden
from benchmarks.studies import studies
from pysciml.demo import INITIAL_VALUES
from pysciml.language.builder import ModelBuilder

DATA = ("renal", "hepatic", "fluorouracil", "sunitinib", "phenobarbital", "warfarin", "propofol")
_RESAMPLES = 2000
_SMALL = 200  # patients


class Trial(NamedTuple):
    model: ps.Model
    records: pd.DataFrame
    covariates: list[str]
    reference: tuple[ps.Model, ps.FOCEI] | None
    most: float  # as a ratio to the reference's MAE, or without one as a log error


@ps.model
def phenobarbital(m: ModelBuilder) -> None:
    """NONMEM's usual model of these data."""
    weight = m.covariate("WT")
    cl = m.parameter("CL", 0.005, iiv_sd=0.2) * weight
    v = m.parameter("V", 1.0, iiv_sd=0.2) * weight
    v = v * (1 + m.coefficient("APGAR_ON_V", 0.1) * ps.where(m.covariate("APGAR") < 5, 1, 0))
    central = m.compartment("central")
    m.ode(central, -cl / v * central)
    m.observe("conc", central / v, ps.Proportional(0.15))


def trial(name: str, shared: Path, seed: int) -> Trial:
    if name in hidden.EFFECTS:
        truth = (hidden.true_model, ps.FOCEI(max_rounds=0, standard_errors=None))
        return Trial(hidden.PLAIN_MODEL, hidden.cohort(name, seed=seed), hidden.COVARIATES, truth, 1.1)
    if name in INITIAL_VALUES:
        model = getattr(ps.models, name).with_values(INITIAL_VALUES[name])
        records, covariates = (
            getattr(ps.cohorts, name)(seed=seed).records,
            ps.MMPK.as_published(name).covariates,
        )
    else:
        model, records, covariates, _ = studies(shared)[name]
    if name == "propofol":
        return Trial(model, records, list(covariates), None, 0.255)
    model = phenobarbital if name == "phenobarbital" else model
    return Trial(model, records, list(covariates), (model, ps.FOCEI(standard_errors=None)), 1.02)


def measure_accuracy(trial: Trial, **options: Any) -> Iterator[dict[str, str]]:
    """Yield a row for each endpoint and `given`. `options` go to `ps.compare`."""

    def forecasts(model: ps.Model, method: object) -> pd.DataFrame:
        comparison = ps.compare(model, trial.records, methods={"it": method}, **options)
        table = comparison.predictions.query("given != 'all'")
        if table["split"].nunique() < options["splits"]:
            raise RuntimeError(f"{method} failed on a split: {comparison.notes}")
        return table.assign(error=(table["prediction"] - table["DV"]).abs())

    ours = forecasts(trial.model, ps.MMPK(covariates=trial.covariates, standard_errors=None))
    theirs = trial.reference and forecasts(*trial.reference).groupby(["endpoint", "given"])["error"].mean()
    for (endpoint, given), own in ours.groupby(["endpoint", "given"], sort=False):
        row = {"endpoint": str(endpoint), "given": str(given), "MAE": f"{own['error'].mean():#.3g}"}
        if theirs is not None:
            ratio = own["error"].mean() / theirs[endpoint, given]
            row |= {"reference": f"{theirs[endpoint, given]:#.3g}", "ratio": _judged(ratio, trial.most)}
        else:
            errors = np.log(own["prediction"] / own["DV"]).abs()
            by_split = errors.groupby([own["split"], own["ID"]]).median().groupby("split").mean()
            row["log error"] = _judged(by_split.mean(), trial.most if given == "covariates" else None)
            row["by split"] = " ".join(f"{value:.3f}" for value in by_split)
        yield row | {"90% interval holds": _coverage(own)}


def _judged(value: float, most: float | None) -> str:
    return f"{value:.4f}" + (f" ({'met' if value <= most else 'MISSED'}: {most})" if most else "")


def _coverage(table: pd.DataFrame) -> str:
    """The splits' test sets overlap, so a resampled patient brings their rows from every split."""
    sums = table["DV"].between(table["lower"], table["upper"]).groupby(table["ID"]).agg(["sum", "size"])
    picks = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.quantile(np.divide(*sums.to_numpy()[picks].sum(1).T), [0.025, 0.975])
    share = sums["sum"].sum() / sums["size"].sum()
    met = 0.87 <= share <= 0.93 or (len(sums) < _SMALL and low <= 0.9 <= high)
    return f"{share:.1%} ({low:.1%} to {high:.1%}; {'met' if met else 'MISSED'})"
