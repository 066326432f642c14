"""`fit`: the one way in to every estimator."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import pandas as pd
import torch
from torch import Tensor

from pysciml.data.reading import DataSource
from pysciml.errors import DataError, ModelError
from pysciml.estimation.context import Report, progress_lines, reproducible
from pysciml.estimation.marginal import sample_ofv
from pysciml.estimation.prediction import Predictor
from pysciml.estimation.problem import Cases, Problem
from pysciml.estimation.result import Fit, tabulate_estimates
from pysciml.language.model import Model
from pysciml.solvers.solver import Solver

_RELIABLE_PARETO_K = 0.7


class Outcome(NamedTuple):
    """What a method found. It leaves its Problem with the offsets at which the OFV is to be taken."""

    theta: Tensor
    effects: Tensor  # [subject, effect]: near each posterior
    covariance: Tensor  # of theta; NaN if the method gives none
    unidentified: Tensor
    converged: bool
    training: pd.DataFrame
    notes: list[str]
    predictor: Callable[[Problem], Predictor]
    ofv: float | None = None  # the method's own, in place of an importance-sampled one


class Method(Protocol):
    @property
    def seed(self) -> int: ...

    def estimate(self, problem: Problem, report: Report) -> Outcome: ...


def fit(
    model: Model,
    data: DataSource,
    method: Method,
    *,
    engine: str = "auto",
    threads: int | None = None,
    progress: bool = True,
) -> Fit:
    """Estimate a model's population values from data. A seed gives one Fit on any number of threads.

    Args:
        method: Such as ``ps.MMPK(covariates=["WT", "AGE"])``.
        engine, threads: As for `Solver`.
        progress: Whether to show each stage on standard error.
    """
    if isinstance(method, type) or not hasattr(method, "estimate"):
        raise TypeError(f"{method!r} is not a method. Pass one such as ps.MMPK().")
    problem = Problem(Solver(model, data, engine=engine, threads=threads))
    _check(problem)
    with reproducible(method.seed), torch.enable_grad(), progress_lines(progress) as report:
        outcome = method.estimate(problem, report)
        if outcome.ofv is None:
            report("Sampling the likelihood", "")
            ofv, shapes = sample_ofv(problem, outcome.theta, outcome.effects)
            report("Sampling the likelihood", f"OFV {ofv:.2f}")
        else:
            ofv, shapes = outcome.ofv, outcome.theta.new_full((problem.data.n_subjects,), torch.nan)
        estimates = tabulate_estimates(
            problem.population, outcome.theta, outcome.covariance, outcome.unidentified
        )
    notes = list(outcome.notes)
    if outcome.unidentified.any():
        names = ", ".join(estimates.index[outcome.unidentified.numpy()])
        notes.append(
            f"The data do not determine {names}: do not read these as estimates. Fix or remove them."
        )
    if unreliable := int((shapes > _RELIABLE_PARETO_K).sum()):
        notes.append(
            f"The OFV is approximate: Pareto k is over {_RELIABLE_PARETO_K} in {unreliable} "
            f"of {len(shapes)} subjects."
        )
    return Fit(
        model=problem.population.to_model(outcome.theta),
        data=problem.data,
        method=method,
        estimates=estimates,
        ofv=ofv,
        pareto_k=pd.Series(shapes, pd.Index(problem.data.ids, name="ID"), name="pareto_k"),
        converged=outcome.converged,
        training=outcome.training,
        notes=tuple(notes),
        engine=problem.solver.engine,
        threads=threads,
        _predictor=outcome.predictor,
    )


def _check(problem: Problem) -> None:
    model = problem.solver.model
    if not problem.n_etas:
        raise ModelError(f"{model.name} has no random effects. Give at least one parameter an iiv_sd.")
    if not problem.observations.measured.any():
        raise DataError(
            f"{problem.data.source} has no measurement to fit. Name its column with columns={{'DV': ...}}."
        )
    problem.check_evidence(Cases.whole(problem.schedule))
