"""The bootstrap by patient, for a fit from any method."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pysciml.baselines.augmentation import repeat_patients
from pysciml.data.dataset import Dataset
from pysciml.data.reading import DataSource, read_dataset
from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import describe_patients
from pysciml.errors import DataError
from pysciml.estimation.cohort import Cohort
from pysciml.estimation.prediction import check_level
from pysciml.estimation.result import Fit, SolverOptions
from pysciml.language.model import Model
from pysciml.limits import check_whole
from pysciml.parallel import count_workers
from pysciml.study.evaluation import fit_in_study, workers_for
from pysciml.study.store import DEFAULT_FOLDER, Folder, Job, digest, fingerprint, run_study

MAX_REPLICATES = 10_000
# An interval's end needs about this many replicates beyond it.
_BEYOND_AN_END = 5


def bootstrap(
    fit: Fit,
    replicates: int = 200,
    *,
    data: DataSource | None = None,
    stratify: str | None = None,
    level: float = 0.95,
    keep_unconverged: bool = False,
    seed: int = 0,
    workers: int | None = None,
    cache: Folder = DEFAULT_FOLDER,
    progress: bool = True,
) -> "Bootstrap":
    """Fit resampled patients again from the fit's estimates, and return percentile intervals.

    Args:
        data: The fitted data, for a fit that was saved without them.
        stratify: A column, such as the study. Each of its values keeps its number of patients.
        keep_unconverged: Count the replicates that did not converge, too.
        workers, cache: As for `compare`. Asking for more replicates later reuses the earlier ones.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"The bootstrap needs what ps.fit returns, not a {type(fit).__name__}.")
    check_whole("replicates", replicates, 2, MAX_REPLICATES)
    check_whole("seed", seed, 0)
    check_level(level)
    workers = workers_for(fit.model, workers)
    count_workers(workers)
    data = read_dataset(fit.own_data() if data is None else data)
    if Cohort.of(data, ()).evidence != fit.cohort.evidence:
        raise DataError(
            f"{data.source} does not hold the fitted measurements. Give those of {fit.cohort.source}."
        )
    strata = _strata(data, stratify)
    method: Any = fit.method
    if getattr(method, "standard_errors", None):
        method = replace(method, standard_errors=None)
    inputs = (fit.model, method, fit.solver_options._replace(threads=1), strata, seed)
    key = fingerprint("bootstrap", inputs, digest(data))
    jobs = {n: Job(partial(_refit, data, *inputs, n), key and f"{key}-{n}") for n in range(1, replicates + 1)}
    attempts, _ = run_study(
        jobs, f"Bootstrapping {fit.model.name}", cache=cache, workers=workers, progress=progress
    )

    weights = fit.model.network_weights
    estimates = fit.estimates.loc[~fit.estimates["fixed"], "estimate"].drop(weights, errors="ignore")
    finished = {number: attempt.value for number, attempt in attempts.items() if not attempt.error}
    values = pd.DataFrame([v["estimates"] for v in finished.values()], list(finished), estimates.index, float)
    values = values.rename_axis(index="replicate", columns=None)
    errors = {number: attempt.error for number, attempt in attempts.items() if attempt.error}
    unconverged = {number: "It did not converge." for number, v in finished.items() if not v["converged"]}
    kept = values if keep_unconverged else values.drop(index=list(unconverged))
    usable = kept if len(kept) > 1 else kept[:0]
    table = pd.DataFrame(
        {
            "estimate": estimates,
            "median": usable.median(),
            "se": usable.std(),
            "lower": usable.quantile((1 - level) / 2),
            "upper": usable.quantile((1 + level) / 2),
        }
    )
    notes = []
    if errors:
        notes.append(
            f"{len(errors)} replicates failed, and are left out. The first: {next(iter(errors.values()))}"
        )
    if unconverged:
        fate = (
            "are counted" if keep_unconverged else "are left out. See whether keep_unconverged changes much"
        )
        notes.append(f"{len(unconverged)} replicates did not converge, and {fate}.")
    if len(kept) < (needed := round(2 * _BEYOND_AN_END / (1 - level))):
        notes.append(f"The ends of these intervals are rough: they need about {needed:,} replicates.")
    if not fit.converged:
        notes.append("The fit itself did not converge.")
    failures = pd.DataFrame(sorted((errors | unconverged).items()), columns=["replicate", "error"])
    patients = describe_patients(data, fitted=False)
    title = (
        f"{fit.method} on {patients}: {100 * level:g}% intervals from {len(kept)} of {replicates} replicates"
    )
    return Bootstrap(table.rename_axis("name"), tuple(notes), title, kept, failures)


def _strata(data: Dataset, column: str | None) -> list[np.ndarray]:
    if column is None:
        strata = [np.arange(data.n_subjects)]
    else:
        cells = data.column(column)
        first = cells.groupby(data.subject).transform("first")
        data.refuse(
            (cells.notna() & (cells != first)).to_numpy(),
            "{0} changes within this patient. Stratify by a column with one value for each.",
            column,
        )
        codes = first.iloc[data.first_record].factorize()[0]
        strata = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    if 2 * len(strata) > data.n_subjects:
        raise ValueError(
            f"{data.n_subjects} patients in {len(strata)} strata leave almost nothing to resample. "
            "Use more patients, or a column with a few groups."
        )
    return strata


def _refit(
    data: Dataset,
    model: Model,
    method: Any,
    solving: SolverOptions,
    strata: list[np.ndarray],
    seed: int,
    number: int,
) -> dict[str, Any]:
    rng = np.random.default_rng([seed, number])
    records = repeat_patients(data, np.concatenate([rng.choice(own, len(own)) for own in strata]))
    result = fit_in_study(model, records, method, solving)
    return {"estimates": result.estimates["estimate"].to_dict(), "converged": result.converged}


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    """What `bootstrap` returns.

    Attributes:
        table: By name: the fit's `estimate`, and the replicates' `median`, `se`, `lower` and `upper`.
        replicates: The estimates of each one that counts.
        failures: Each one that raised an error or did not converge.
    """

    replicates: pd.DataFrame
    failures: pd.DataFrame

    def plot(self, ax: style.Target = None) -> Figure:
        """Draw each value's replicates, with the fit's estimate and the interval."""
        canvas = style.Canvas(len(self.table), ax, columns=4, size=(2.9, 2.3))
        for axes, (name, row) in zip(canvas.axes, self.table.iterrows(), strict=True):
            axes.hist(self.replicates[name], "sqrt", color=style.SKY, label="Replicates")
            axes.axvline(row["estimate"], color=style.INK, label="Estimate")
            for end in ("lower", "upper"):
                axes.axvline(row[end], color=style.RED, linestyle="--", label="Interval")
            style.label(axes, str(name))
        return canvas.finish(self.title)

    def __repr__(self) -> str:
        return repr(Result(self.table.reset_index(), self.notes, self.title))
