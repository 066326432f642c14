"""Omega's estimate, averaged over simulated cohorts, without and with covariates of pure noise."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import pysciml as ps
from benchmarks.forecasting import hidden
from benchmarks.forecasting.accuracy import trial
from pysciml.parallel import run_jobs

SIMULATED = ("renal", "hepatic", "fluorouracil", "sunitinib")
_MOST_ERROR = 0.15


def measure_omega(name: str, seeds: range, workers: int | None) -> Iterator[dict[str, str]]:
    """Yield a row for each variance that is estimated."""
    truth = (hidden.true_model if name in hidden.EFFECTS else getattr(ps.models, name)).values
    ratios = {}
    for noise in (0, 10):
        jobs = {seed: partial(_estimate_sds, name, seed, noise) for seed in seeds}
        attempts = dict(run_jobs(jobs, workers)).values()
        for error in filter(None, (attempt.error for attempt in attempts)):
            raise RuntimeError(error)
        sds = pd.DataFrame([attempt.value for attempt in attempts])
        ratios[f"with {noise} noise covariates"] = (sds / [truth[value] for value in sds]) ** 2
    for value in sds:
        row = {"variance of": value.removeprefix("iiv_sd(")[:-1], "truth": f"{truth[value] ** 2:.3g}"}
        for heading, table in ratios.items():
            error = table[value].mean() - 1
            verdict = "met" if abs(error) <= _MOST_ERROR else "MISSED"
            row[heading] = f"{error:+.1%} (SE {table[value].sem():.1%}; {verdict})"
        yield row


def _estimate_sds(name: str, seed: int, noise: int) -> pd.Series:
    model, records, covariates, *_ = trial(name, Path(), seed)
    subject, ids = pd.factorize(records["ID"])
    draws = np.random.default_rng([seed, 1]).normal(size=(noise, len(ids)))
    columns = {f"NOISE{number}": values[subject] for number, values in enumerate(draws)}
    method = ps.MMPK(covariates=[*covariates, *columns], standard_errors=None)
    table = ps.fit(model, records.assign(**columns), method, threads=1, progress=False).estimates
    return table["estimate"][table.index.str.startswith("iiv_sd") & ~table["fixed"]]
