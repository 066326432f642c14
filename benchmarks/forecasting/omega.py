"""Omega's estimate, averaged over simulated cohorts, without and with covariates of pure noise."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import pysciml as ps
from benchmarks.forecasting import hidden
from benchmarks.forecasting.accuracy import trial
from benchmarks.forecasting.curves import judge_effects
from pysciml.parallel import run_jobs

SIMULATED = ("renal", "hepatic", "fluorouracil", "sunitinib")
_MOST_ERROR = 0.15


def measure_omega(name: str, seeds: range, workers: int | None) -> Iterator[dict[str, str]]:
    """Yield a row for each variance that is estimated, and for each figure of the learned effects."""
    truth = (hidden.true_model if name in hidden.EFFECTS else getattr(ps.models, name)).values
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for heading, noise in {"own covariates": 0, "and 10 of noise": 10}.items():
        attempts = dict(
            run_jobs({seed: partial(_fit, name, seed, noise) for seed in seeds}, workers)
        ).values()
        for error in filter(None, (attempt.error for attempt in attempts)):
            raise RuntimeError(error)
        sds, counts = map(pd.DataFrame, zip(*(attempt.value for attempt in attempts), strict=True))
        for value, own in sds.items():
            errors = (own / truth[value]) ** 2 - 1
            verdict = "met" if abs(errors.mean()) <= _MOST_ERROR else "MISSED"
            figure = f"error of the variance of {value.removeprefix('iiv_sd(')[:-1]}"
            rows[figure][heading] = f"{errors.mean():+.1%} (SE {errors.sem():.1%}; {verdict})"
        for figure, own in counts.items():
            count, total = np.sum(own.tolist(), 0)
            rows[figure][heading] = f"{count / total:.1%} of {total}"
    yield from ({"figure": figure} | row for figure, row in rows.items())


def _fit(name: str, seed: int, noise: int) -> tuple[pd.Series, dict[str, tuple[int, int]]]:
    model, records, covariates, *_ = trial(name, Path(), seed)
    subject, ids = pd.factorize(records["ID"])
    draws = np.random.default_rng([seed, 1]).normal(size=(noise, len(ids)))
    columns = {f"NOISE{number}": values[subject] for number, values in enumerate(draws)}
    # Neither option touches the estimates.
    method = ps.MMPK(covariates=[*covariates, *columns], standard_errors=None, calibrate=False)
    fit = ps.fit(model, records.assign(**columns), method, threads=1, progress=False)
    table = fit.estimates
    sds = table["estimate"][table.index.str.startswith("iiv_sd") & ~table["fixed"]]
    return sds, judge_effects(fit, name) if name in hidden.EFFECTS else {}
