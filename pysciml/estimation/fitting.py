"""`fit`: the one way in to every estimator."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.reading import DataSource
from pysciml.errors import DataError, ModelError
from pysciml.estimation.cases import Cases
from pysciml.estimation.caveats import caveats
from pysciml.estimation.cohort import Cohort
from pysciml.estimation.context import Report, progress_lines, reproducible
from pysciml.estimation.flip_flop import is_flip_flop, is_intended, mirrored
from pysciml.estimation.individuals import shrinkage
from pysciml.estimation.marginal import sample_ofv
from pysciml.estimation.maximisation import natural_steps
from pysciml.estimation.mmpk.options import MMPK, PublishedMMPK
from pysciml.estimation.outcome import Method, Outcome, named_covariates
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.problem import Problem
from pysciml.estimation.result import Fit, SolverOptions
from pysciml.estimation.table import condition_number, natural_covariance, tabulate_estimates
from pysciml.language.model import Model
from pysciml.language.residual import Fixed
from pysciml.solvers.device import CPU, choose_device

_DECISIVE = 2  # in OFV for each subject: what the side that was not expected must gain to be chosen
_INTERRUPTED = (
    "The fit was interrupted, and this is its best point so far. Pass it to ps.fit to go on from here."
)


def fit(
    model: Model | Fit,
    data: DataSource,
    method: Method,
    *,
    engine: str | None = None,
    algorithm: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    threads: int | None = None,
    device: str | torch.device = "cpu",
    progress: bool = True,
) -> Fit:
    """Estimate a model's population values from data. A seed gives one Fit on any number of threads.

    Ctrl-C ends the search and returns its best point so far, with `interrupted` set and `converged` not.

    Args:
        model: A model at its initial values, or an earlier Fit to start from its estimates.
        method: Such as ``ps.FOCEI()``, ``ps.SAEM()`` or ``ps.MMPK(covariates=["WT", "AGE"])``.
        engine, algorithm, rtol, atol, threads: As for `Solver`. An earlier Fit passes on its own.
        device: Where the PyTorch engine solves and MMPK's encoder trains, such as "cuda". With
            engine="julia" only the encoder goes there. The Fit is on the CPU, and keeps no device. This has
            never been run on a GPU.
        progress: Whether to show each stage on standard error.
    """
    if isinstance(method, type) or not hasattr(method, "estimate"):
        raise TypeError(f"{method!r} is not a method. Pass one such as ps.FOCEI(), ps.SAEM() or ps.MMPK().")
    model, options = (
        (model.model, model.solver_options) if isinstance(model, Fit) else (model, SolverOptions())
    )
    given = {"engine": engine, "algorithm": algorithm, "rtol": rtol, "atol": atol, "threads": threads}
    options = options._replace(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
    device = choose_device(device)
    if device != CPU and options.engine == "julia" and not isinstance(method, MMPK | PublishedMMPK):
        raise ValueError(
            f"Nothing would run on {str(device)!r}: the Julia engine solves on the CPU, and {method} has no "
            "encoder. Use engine='torch', or leave out device."
        )
    problem = _pose(model, data, options, device)
    options = options._replace(engine=problem.solver.engine)
    _check(problem)
    with reproducible(method.seed), torch.enable_grad(), progress_lines(progress) as report:
        result, theta = _estimate(problem, method, options, report)
        if theta is not None and is_flip_flop(problem, theta):
            return _settle_flip_flop(problem, theta, result, method, report)
        return result


def _pose(model: Model, data: DataSource, options: SolverOptions, device: torch.device) -> Problem:
    return Problem(options.solver(model, data, CPU if options.engine == "julia" else device), device)


def _settle_flip_flop(problem: Problem, theta: Tensor, result: Fit, method: Method, report: Report) -> Fit:
    """Fit again with absorption and elimination exchanged, and return the side to believe."""
    options = result.solver_options
    try:
        with torch.no_grad():
            start = mirrored(problem, theta, natural_steps(problem))
        if start is None:
            return result
        report.so_far = None
        second = _pose(start, problem.data, options, problem.encoder_device)
        other, other_theta = _estimate(second, method, options, report)
        if other.interrupted:
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        return replace(result, converged=False, interrupted=True, notes=(_INTERRUPTED, *result.notes))
    exchanged = other_theta is not None and not is_flip_flop(second, other_theta)
    allowance = _DECISIVE * problem.data.n_subjects * (-1 if is_intended(problem, theta) else 1)
    if exchanged and other.ofv < result.ofv + allowance:
        values = ", ".join(
            f"{p.name} {p.value:.3g}" for p in result.model.parameters if not isinstance(p.value, Fixed)
        )
        note = (
            "These are from a second search. The first ended with absorption slower than elimination "
            f"(flip-flop), at an OFV of {result.ofv:.2f}. If that is what you expect, start from {values}."
        )
        return replace(other, notes=(*other.notes, note))
    note = (
        "Absorption is slower than elimination (flip-flop). A second search, with the two rates exchanged, "
        f"ended at an OFV of {other.ofv:.2f}. Check which is plausible: the volume depends on it."
    )
    return replace(result, notes=(*result.notes, note))


def _estimate(
    problem: Problem, method: Method, options: SolverOptions, report: Report
) -> tuple[Fit, Tensor | None]:
    """Return the Fit and, if that is a maximum of the likelihood, its theta."""
    try:
        outcome = method.estimate(problem, report)
        report.so_far = lambda: outcome
        if not report.interrupted:
            result = _assemble(problem, method, options, outcome, *_measure(problem, outcome, report))
            searched = outcome.maximum_likelihood and not outcome.theta.equal(problem.population.initial)
            return result, outcome.theta if searched else None
    except KeyboardInterrupt:
        if report.so_far is None:
            raise
    # Nothing more is solved, since the user is waiting.
    best = report.so_far()
    best = best._replace(converged=False, notes=[_INTERRUPTED, *best.notes])
    ofv, unknown = math.nan if best.ofv is None else best.ofv, np.full(len(best.theta), np.nan)
    return _assemble(problem, method, options, best, ofv, None, unknown, interrupted=True), None


@torch.no_grad()
def _measure(problem: Problem, outcome: Outcome, report: Report) -> tuple[float, Tensor | None, np.ndarray]:
    """Return the OFV, each subject's Pareto k if it was sampled, and the shrinkage."""
    theta, everyone = outcome.theta, Cases.whole(problem.schedule)
    if outcome.ofv is not None:
        return outcome.ofv, None, shrinkage(problem, theta, outcome.effects)
    report("Sampling the likelihood", "")
    laplace = find_posteriors(problem, theta[None], everyone, outcome.effects, matches=0)
    ofv, pareto_k = sample_ofv(problem, theta, laplace)
    report("Sampling the likelihood", f"OFV {ofv:.2f}")
    return ofv, pareto_k, shrinkage(problem, theta, laplace.mean)


def _assemble(
    problem: Problem,
    method: Method,
    options: SolverOptions,
    outcome: Outcome,
    ofv: float,
    pareto_k: Tensor | None,
    shrunk: np.ndarray,
    interrupted: bool = False,
) -> Fit:
    population, theta = problem.population, outcome.theta
    shapes = theta.new_full((problem.data.n_subjects,), math.nan) if pareto_k is None else pareto_k
    covariance = natural_covariance(population, theta, outcome.uncertainty)
    subjects = len(problem.measured_subjects)
    covariates = [*(c.name for c in population.model.covariates), *named_covariates(method)]
    return Fit(
        model=population.to_model(theta),
        data=problem.data,
        cohort=Cohort.of(problem.data, covariates),
        method=method,
        estimates=tabulate_estimates(population, theta, covariance, outcome.uncertainty, shrunk, subjects),
        covariance=covariance,
        ofv=ofv,
        pareto_k=pd.Series(shapes.numpy(), pd.Index(problem.data.ids, name="ID"), name="pareto_k"),
        converged=outcome.converged,
        interrupted=interrupted,
        training=outcome.training,
        notes=(*outcome.notes, *caveats(problem, outcome, shrunk, condition_number(covariance), shapes)),
        solver_options=options,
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
