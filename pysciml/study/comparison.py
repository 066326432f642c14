"""`compare`: any methods, trained on the same patients and scored on the same held-out samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal
from uuid import uuid4

import numpy as np
import pandas as pd

from pysciml.baselines.augmentation import Augmented, is_estimator
from pysciml.baselines.features import own_covariates
from pysciml.baselines.learner import Learner, check_endpoints, is_regressor
from pysciml.data.columns import as_columns
from pysciml.data.dataset import Dataset
from pysciml.data.reading import DataSource
from pysciml.estimation.focei.options import FOCEI
from pysciml.estimation.mmpk.options import MMPK
from pysciml.estimation.outcome import named_covariates
from pysciml.estimation.prediction import label_samples
from pysciml.estimation.result import SolverOptions
from pysciml.estimation.saem.options import SAEM
from pysciml.language.model import Model
from pysciml.limits import check_whole
from pysciml.parallel import Attempt, count_workers
from pysciml.solvers.algorithms import ATOL, RTOL
from pysciml.solvers.solver import Solver
from pysciml.study.evaluation import Settings, evaluate, workers_for
from pysciml.study.results import Comparison
from pysciml.study.splits import make_splits
from pysciml.study.store import DEFAULT_FOLDER, Folder, Job, digest, fingerprint, run_study


def compare(
    model: Model,
    data: DataSource,
    *,
    methods: Mapping[str, Any] | None = None,
    splits: Any = None,
    folds: int | None = None,
    covariates: Sequence[str] | None = None,
    endpoints: str | Sequence[str] | None = None,
    population: Literal["median", "mean"] = "median",
    seed: int = 0,
    engine: str = "auto",
    algorithm: str = "auto",
    rtol: float = RTOL,
    atol: float = ATOL,
    workers: int | None = None,
    cache: Folder = DEFAULT_FOLDER,
    progress: bool = True,
) -> Comparison:
    """Train each method on each split's training patients, and score it on the others.

    Args:
        methods: By label: methods of `fit`, Learners, Augmented ones and scikit-learn regressors. By default
            FOCE-I, SAEM, MMPK-SciML, LightGBM and a random forest.
        splits: How many 80/20 splits of the patients; by default 10. Or a scikit-learn splitter, or a list
            with, for each split, its test IDs, its (training, test) IDs, or a column that is 1 for testing.
        folds: In place of `splits`, test each patient once in this many folds.
        covariates: Columns for every method that does not name its own. Learners get the model's as well.
        endpoints: Those to score; by default, all. Population models are fitted to all in any case.
        population: A population model's prediction given "covariates": the predictive median, or as in
            the paper the mean of 1,000 simulations.
        seed: Of the splits, the simulations, and the methods that you did not build yourself.
        engine, algorithm, rtol, atol: As for `Solver`.
        workers: How many processes to use; by default one for each core, or all of a Dask cluster.
        cache: The folder where finished jobs are kept for a later call to reuse, or None for nowhere.
    """
    solver = Solver(model, data, engine=engine, algorithm=algorithm, rtol=rtol, atol=atol)
    data, workers = solver.data, workers_for(model, workers)
    solving, count = SolverOptions(solver.engine, algorithm, rtol, atol, threads=1), count_workers(workers)
    check_whole("seed", seed, 0)
    if population not in ("median", "mean"):
        raise ValueError(f'population is {population!r}. Use "median" or "mean".')
    methods = _resolve_methods(methods, covariates, model, data, seed)
    samples = _scored_samples(solver, check_endpoints(model, endpoints))
    chosen = make_splits(data, samples["ID"].unique(), splits, folds, seed)
    settings = Settings(
        model, check_endpoints(model, samples["endpoint"].unique()), population, solving, seed
    )

    # With many more workers than jobs, the learners' trials are what is shared out.
    only_learners = all(isinstance(getattr(method, "method", method), Learner) for method in methods.values())
    outer, inner = (1, workers) if only_learners and 2 * len(methods) * len(chosen) <= count else (workers, 1)
    jobs, study = {}, uuid4()
    for number, split in enumerate(chosen, 1):
        training, test = map(data.select, split)
        digests = (digest(training), digest(test))
        for label, method in methods.items():
            key = fingerprint("compare", settings, solver.algorithm, method, digests, number == 1)
            jobs[label, number] = Job(
                partial(evaluate, study, settings, method, training, test, number == 1, inner), key
            )
    attempts, reused = run_study(
        jobs, f"Comparing {model.name}", cache=cache, workers=outer, progress=progress
    )

    predictions = []
    for label in methods:
        for number, split in enumerate(chosen, 1):
            if not (attempt := attempts[label, number]).error:
                rows = _attach(attempt, samples, np.flatnonzero(data.observations["ID"].isin(split.test)))
                if wrong := int((~np.isfinite(rows["prediction"])).sum()):
                    attempts[label, number] = Attempt(
                        None, f"{wrong} of its predictions are not finite numbers."
                    )
                else:
                    predictions.append(rows.assign(method=label, split=number))
    return Comparison(settings, data, methods, chosen, _stack(predictions), attempts, reused)


def _resolve_methods(
    methods: Mapping[str, Any] | None,
    covariates: Sequence[str] | None,
    model: Model,
    data: Dataset,
    seed: int,
) -> dict[str, Any]:
    if methods is None:
        learners = [Learner(name, seed=seed) for name in ("lightgbm", "random_forest")]
        methods = {
            str(m): m
            for m in (
                FOCEI(standard_errors=None),
                SAEM(standard_errors=None, seed=seed),
                MMPK(seed=seed),
                *learners,
            )
        }
    if (
        not isinstance(methods, Mapping)
        or not methods
        or not all(isinstance(label, str) for label in methods)
    ):
        raise TypeError("methods maps labels to methods, as in {'FOCE-I': ps.FOCEI(), 'MMPK': ps.MMPK()}.")
    columns = None if covariates is None else as_columns("covariates", covariates)

    def resolve(method: Any) -> Any:
        if isinstance(method, Augmented):
            return replace(method, method=resolve(method.method))
        if is_regressor(method):
            method = Learner(method, seed=seed)
        if not (isinstance(method, Learner) or is_estimator(method)):
            raise TypeError(
                f"{method!r} is not a method. Pass one such as ps.FOCEI(), ps.baselines.Learner('lightgbm') "
                "or a scikit-learn regressor."
            )
        if isinstance(method, Learner | MMPK) and method.covariates is None and columns is not None:
            # MMPK has the model's own covariates in its equations, so a learner must have them too.
            others = own_covariates(model, data) if isinstance(method, Learner) else ()
            method = replace(method, covariates=[str(data.column(c).name) for c in (*columns, *others)])
        # A mistyped column would otherwise fail on every split, after the other methods had run.
        for name in (*named_covariates(method), *getattr(method, "biomarkers", ())):
            data.column(name)
        return method

    return {label: resolve(method) for label, method in methods.items()}


def _scored_samples(solver: Solver, endpoints: Sequence[str]) -> pd.DataFrame:
    """Return the measured samples that are not censored, indexed by their row of `data.observations`."""
    data = solver.data
    table = label_samples(solver.model, data, solver.schedule.endpoint)
    exact = data.numbers("CENS", 0)[data.is_observation] == 0
    return table[exact & table["DV"].notna() & table["endpoint"].isin(endpoints)].rename_axis("observation")


def _attach(attempt: Attempt, samples: pd.DataFrame, observations: np.ndarray) -> pd.DataFrame:
    """Return a job's predictions of these observations beside the samples that are scored."""
    tables = [
        pd.DataFrame(values, observations, ["prediction", "lower", "upper"]).assign(given=given)
        for given, values in attempt.value["predictions"].items()
    ]
    return (
        pd.concat([samples.join(table, how="inner") for table in tables])
        .rename_axis("observation")
        .reset_index()
    )


def _stack(predictions: Sequence[pd.DataFrame]) -> pd.DataFrame:
    labels = ["method", "split", "observation", "ID", "TIME", "endpoint", "given"]
    values = ["DV", "prediction", "lower", "upper"]
    table = pd.concat(predictions, ignore_index=True) if predictions else pd.DataFrame()
    return table.reindex(columns=labels + values).astype(dict.fromkeys(values, float))
