"""`MMPK()`: train the encoder, refine its posteriors, then maximise the likelihood with the covariate network."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pysciml.errors import DataError
from pysciml.estimation.context import Report
from pysciml.estimation.fitting import Outcome
from pysciml.estimation.marginal import Maximiser, Optimum, natural_steps
from pysciml.estimation.mmpk.amortised import Encoder, train_encoder
from pysciml.estimation.mmpk.features import Covariates
from pysciml.estimation.mmpk.prior import FOLDS, CovariatePrior, train_prior
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.prediction import Draws
from pysciml.estimation.problem import Cases, Problem

# Omega shrinks once the network explains part of it, which changes what the network should learn.
_NETWORK_ROUNDS = 2
_ROUGH_DRAWS, _ROUGH_TOLERANCE = 32, 1.0


class RefinedPredictor:
    """The encoder starts each posterior, and the likelihood finishes it."""

    by_visit = False

    def __init__(self, encoder: Encoder, prior: CovariatePrior | None, problem: Problem) -> None:
        self._encoder, self._problem, self._features = encoder, problem, encoder.read(problem)
        self.simulation_mean = torch.zeros(problem.n_effects, dtype=torch.float64)
        if prior is not None:
            problem.offsets = prior(self._features.covariates)

    def draw(self, cases: Cases, uniforms: Tensor) -> Draws:
        problem, theta = self._problem, self._problem.population.initial[None]
        start, _ = self._encoder.encode(problem, theta, self._features, cases)
        effects, density = find_posteriors(problem, theta, cases, start).propose(uniforms)
        solution = problem.solve(theta, cases, effects)
        return Draws(
            solution,
            problem.log_likelihood(theta, cases, solution) + problem.log_prior(theta, effects) - density,
        )


def estimate(
    problem: Problem,
    covariates: Sequence[str],
    categorical: Sequence[str],
    biomarkers: Sequence[str],
    epochs: int,
    report: Report,
) -> Outcome:
    population, everyone = problem.population, Cases.whole(problem.schedule)
    n_sampled = int((everyone.total(problem.observations.measured.double()) > 0).sum())
    if n_sampled < 2:
        raise DataError(
            f"{problem.data.source} has one subject with measurements. MMPK needs more, to hold some out."
        )
    report("Training the encoder", "preparing the model")
    encoder = Encoder(problem, Covariates.learn(problem.data, covariates, categorical), biomarkers)
    features = encoder.read(problem)
    # This names a sample that no parameter values can explain, before any time goes into training.
    typical = torch.zeros(len(everyone), problem.n_effects, dtype=torch.float64)
    find_posteriors(problem, population.initial[None], everyone, typical, matches=0)
    maximiser = Maximiser(problem, natural_steps(problem, population.initial))
    theta, training = train_encoder(problem, encoder, maximiser.steps, epochs, report)

    def show(stage: str, ofv: float) -> None:
        report(stage, f"OFV about {ofv:.1f}")

    with torch.no_grad():
        start, _ = encoder.encode(problem, theta[None], features, everyone)
    optimum = maximiser.maximise(
        theta, start, _ROUGH_DRAWS, partial(show, "Refining the posteriors"), _ROUGH_TOLERANCE
    )

    prior, notes = None, []
    if covariates and n_sampled >= 2 * FOLDS:
        folds, sds = torch.randperm(len(everyone)) % FOLDS, optimum.theta[population.iiv].exp()
        for _ in range(_NETWORK_ROUNDS):
            report("Training the covariate network", "")
            better = train_prior(problem, optimum.theta, optimum.posterior, features.covariates, folds, sds)
            if better is None:
                break
            prior = better
            start = _shift(
                problem, optimum, prior.by_fold(features.covariates)[folds, torch.arange(len(folds))]
            )
            optimum = maximiser.maximise(
                optimum.theta,
                start,
                _ROUGH_DRAWS,
                partial(show, "Training the covariate network"),
                _ROUGH_TOLERANCE,
            )
    if covariates:
        notes.append(_describe_prior(prior, covariates, n_sampled))

    draws = maximiser.draws(256, 2_000_000)
    optimum = maximiser.maximise(
        optimum.theta, optimum.posterior.mean, draws, partial(show, "Maximising the likelihood")
    )
    if not optimum.converged:
        notes.append("The likelihood was still rising. Fit again from fit.model, or simplify the model.")
    report("Standard errors", "")
    covariance, unidentified = maximiser.covariance(
        maximiser.marginal(optimum.theta, optimum.posterior.mean, draws)
    )
    effects = (
        optimum.posterior.mean if prior is None else _shift(problem, optimum, prior(features.covariates))
    )
    predictor = partial(RefinedPredictor, encoder, prior)
    return Outcome(
        optimum.theta, effects, covariance, unidentified, optimum.converged, training, notes, predictor
    )


def _shift(problem: Problem, optimum: Optimum, offsets: Tensor) -> Tensor:
    """Give the problem new offsets, and return the effects that leave each subject's values as they were."""
    effects = optimum.posterior.mean.clone()
    effects[:, : problem.n_etas] += problem.offsets - offsets
    problem.offsets = offsets
    return effects


def _describe_prior(prior: CovariatePrior | None, covariates: Sequence[str], n_sampled: int) -> str:
    names = ", ".join(covariates)
    if prior is not None:
        return f"A network on {names} shifts each patient's typical values. The estimates are the cohort's average."
    if n_sampled < 2 * FOLDS:
        return f"The covariate network is off: it needs {2 * FOLDS} subjects with measurements."
    return f"The covariate network is off: on held-out subjects, {names} added nothing clear to the model's equations."
