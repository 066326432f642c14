"""One job of a comparison: train one method on one split, and predict that split's test patients."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple, get_args
from uuid import UUID

import numpy as np
import pandas as pd

from pysciml.baselines.augmentation import Augmented, repeat_patients, virtual_patients
from pysciml.baselines.learner import GIVEN, Learner
from pysciml.baselines.preparation import remembered
from pysciml.data.dataset import Dataset
from pysciml.data.reading import DataSource, read_dataset
from pysciml.diagnostics.effects import random_effects
from pysciml.diagnostics.vpc import vpc
from pysciml.errors import PyscimlError
from pysciml.estimation.cohort import SLIGHT_EXTRAPOLATION
from pysciml.estimation.fitting import fit
from pysciml.estimation.outcome import named_covariates
from pysciml.estimation.prediction import Given
from pysciml.estimation.result import Fit, SolverOptions
from pysciml.language.model import Model

_SIMULATIONS = 1000
_VALUES = ["prediction", "lower", "upper"]


class Settings(NamedTuple):
    """What all of a comparison's jobs share."""

    model: Model
    endpoints: Sequence[str]
    population: str
    solving: SolverOptions
    seed: int


def evaluate(
    study: UUID,
    settings: Settings,
    method: Any,
    training: Dataset,
    test: Dataset,
    with_vpc: bool,
    workers: int | None,
) -> dict[str, Any]:
    """Return plain data. `predictions` has [test observation, (prediction, lower, upper)] by `given`.

    Only jobs of one `study` share virtual patients, since the user's code may change before the next.
    """
    model, virtual = settings.model, None
    if isinstance(method, Augmented):
        labels = getattr(method.method, "categorical", ())
        columns = [name for name in named_covariates(method.method) if name not in labels]
        source, converged = _fit_for_augmentation(study, settings, method.by, training.records)
        if not converged:
            warnings.warn("Its virtual patients come from a fit that did not converge.", stacklevel=2)
        virtual = _augment(
            study, settings._replace(model=source), method.patients, tuple(columns), training.records
        )
        method = method.method

    if isinstance(method, Learner):
        trained = method.train(
            model,
            training,
            virtual=virtual,
            endpoints=settings.endpoints,
            engine=settings.solving.engine,
            workers=workers,
        )
        predictions = {given: trained.predict(test, given)[_VALUES].to_numpy() for given in GIVEN}
        return {"predictions": predictions, "seconds": trained.seconds, "tuning": trained.settings}

    if virtual is not None:
        real = repeat_patients(training, np.arange(training.n_subjects))
        training = read_dataset(pd.concat([real, virtual.assign(ID=virtual["ID"] + training.n_subjects)]))
    # Starting Julia and compiling the model are no part of a method's time.
    settings.solving.solver(model, training)()
    start = perf_counter()
    result = fit_in_study(model, training, method, settings.solving)
    seconds = perf_counter() - start
    # Some test patients always lie just outside the range of the others.
    warnings.filterwarnings("ignore", SLIGHT_EXTRAPOLATION)
    predictions = {
        given: result.predict(test, given)[_VALUES].to_numpy(copy=True) for given in get_args(Given)
    }
    if settings.population == "mean":
        simulated = result.simulate(test, replicates=_SIMULATIONS, seed=settings.seed)
        predictions["covariates"][:, 0] = simulated.groupby("observation")["individual"].mean()
    outcome = {"predictions": predictions, "seconds": seconds, "converged": result.converged}
    outcome["notes"] = result.notes
    outcome["estimates"] = {name: float(value) for name, value in result.model.values.items()}
    return outcome | _diagnose(settings, result, test, with_vpc)


def fit_in_study(model: Model, data: DataSource, method: Any, solving: SolverOptions) -> Fit:
    result = fit(model, data, method, **solving._replace(threads=1)._asdict(), progress=False)
    # A fit takes Ctrl-C to mean "stop here", but a study must not go on, or keep a fit that was cut short.
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def workers_for(model: Model, workers: int | None) -> int | None:
    """A function in the user's own Julia session exists in no other process."""
    return 1 if model.julia is not None and model.julia.handle is not None else workers


@remembered(4)
def _augment(
    study: UUID, settings: Settings, n: int, columns: Sequence[str], records: pd.DataFrame
) -> pd.DataFrame:
    return virtual_patients(
        settings.model, records, n, covariates=columns, seed=settings.seed, engine=settings.solving.engine
    ).records


@remembered(4)
def _fit_for_augmentation(
    study: UUID, settings: Settings, by: Any, records: pd.DataFrame
) -> tuple[Model, bool]:
    result = fit_in_study(settings.model, records, by, settings.solving)
    return result.model, result.converged


def _diagnose(settings: Settings, result: Fit, test: Dataset, with_vpc: bool) -> dict[str, Any]:
    """Return what the report draws, with no IDs or records in it."""
    found: dict[str, Any] = {}
    try:
        found["etas"] = random_effects(result, test, covariates=()).table.drop(columns="ID")
        if with_vpc:
            only = settings.endpoints[0] if len(settings.endpoints) == 1 else None
            check = vpc(result, test, prediction_corrected=True, endpoint=only, level=0.9, seed=settings.seed)
            found["vpc"] = vars(replace(check, points=check.points[:0]))
    except (PyscimlError, ValueError) as error:
        warnings.warn(f"The report lacks a figure. {error}", stacklevel=2)
    return found
