"""`MMPK()`: train the encoder, refine its posteriors, add covariates, and maximise the likelihood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pysciml.errors import DataError
from pysciml.estimation.cases import Cases
from pysciml.estimation.context import Report
from pysciml.estimation.marginal import FEWEST_DRAWS, affordable_draws
from pysciml.estimation.maximisation import Optimum, maximise, natural_steps
from pysciml.estimation.mmpk.amortised import Encoder, train_encoder
from pysciml.estimation.mmpk.calibration import Corrections, calibrate
from pysciml.estimation.mmpk.ensemble import FOLDS, Ensemble, unseen
from pysciml.estimation.mmpk.features import Covariates
from pysciml.estimation.mmpk.prior import Prior, cost_of_gaps, train_prior
from pysciml.estimation.outcome import Outcome
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.prediction import PosteriorPredictor
from pysciml.estimation.problem import Problem
from pysciml.estimation.start import reopened, unseen_values, widened
from pysciml.estimation.uncertainty import Uncertainty, assess_by_sampling

if TYPE_CHECKING:
    from pysciml.estimation.mmpk.options import MMPK

# Omega shrinks once the network explains part of it, which changes what the network should learn.
_NETWORK_ROUNDS = 2
_NETWORK_STAGE = "Training the covariate network"
# In OFV. A round that gains under 0.1 has moved the estimates by under a third of a standard error.
_ROUGH_TOLERANCE, _TOLERANCE = 1.0, 0.1


class RefinedPredictor(PosteriorPredictor):
    """The encoder starts each posterior, and the likelihood finishes it."""

    def __init__(self, networks: "RefinedNetworks", problem: Problem) -> None:
        super().__init__(problem)
        self.networks, self._features = networks, networks.encoder.read(problem)
        if networks.prior is not None:
            problem.offsets = networks.prior(self._features.covariates).mean(0)
        if networks.gap_costs is not None:
            self.added_variances = self._features.covariates.isnan().double() @ networks.gap_costs
        if networks.corrections is not None:
            self.calibration = networks.corrections.of(self._features.covariates)

    def start(self, cases: Cases) -> Tensor:
        theta = self._problem.population.initial[None]
        return self.networks.encoder.encode(self._problem, theta, self._features, cases)[0]


@dataclass(frozen=True, eq=False)
class RefinedNetworks:
    """What `MMPK()` learns beyond the population values. It holds no patient."""

    encoder: Encoder
    prior: Ensemble | None = None
    gap_costs: Tensor | None = None  # as from `cost_of_gaps`
    corrections: Corrections | None = None

    def __call__(self, problem: Problem) -> RefinedPredictor:
        return RefinedPredictor(self, problem)


def estimate(problem: Problem, options: "MMPK", report: Report) -> Outcome:
    population, everyone = problem.population, Cases.whole(problem.schedule)
    n_sampled = len(problem.measured_subjects)
    if n_sampled < 2:
        raise DataError(
            f"{problem.data.source} has one subject with measurements. MMPK needs more, to hold some out."
        )
    report("Training the encoder", "preparing the model")
    own, covariates = problem.solver.model.covariates, options.covariates
    if covariates is None:
        covariates = [c.name for c in own if c.name in problem.solver.system.inputs]
    reader = Covariates.learn(
        problem.data, covariates, [*options.categorical, *(c.name for c in own if c.levels)]
    )
    encoder = Encoder.scaled_to(problem, reader, options.biomarkers)
    features = encoder.read(problem)
    # This names a sample that no parameter values can explain, before any time goes into training.
    typical = torch.zeros(len(everyone), problem.n_effects, dtype=torch.float64)
    find_posteriors(problem, population.initial[None], everyone, typical, matches=0, tolerance=math.inf)
    steps = natural_steps(problem)
    theta, training = train_encoder(problem, encoder, steps, options.epochs, report)

    with torch.no_grad():
        start, _ = encoder.encode(problem, theta[None], features, everyone)
    best = Outcome(theta, start, Uncertainty.unknown(theta), False, training, [], RefinedNetworks(encoder))
    report.so_far, lowest = lambda: best, math.inf
    if report.interrupted:
        return best
    blind = unseen_values(problem, theta, start, steps)

    def climb(
        stage: str,
        theta: Tensor,
        start: Tensor,
        draws: int = FEWEST_DRAWS,
        tolerance: float = _ROUGH_TOLERANCE,
    ) -> Optimum:
        def show(ofv: float, theta: Tensor) -> None:
            nonlocal best, lowest
            # While the network trains, theta suits a network that `best` does not have yet.
            if ofv < lowest and stage != _NETWORK_STAGE:
                best, lowest = best._replace(theta=theta), ofv
            report(stage, f"OFV about {ofv:.1f}")

        return maximise(problem, theta, start, steps, show, draws=draws, tolerance=tolerance)

    with population.holding(blind):
        stage, theta = "Refining the posteriors", torch.where(blind, population.initial, theta)
        optimum = climb(stage, widened(problem, theta, steps), start)
        if (second := reopened(problem, optimum.theta, steps)) is not None:
            optimum = min(optimum, climb(stage, second, optimum.posterior.mean), key=attrgetter("ofv"))

        prior = None
        if covariates and n_sampled >= 2 * FOLDS:
            prior, optimum = _add_covariates(problem, optimum, features.covariates, climb, report)
        notes = [_describe_prior(prior, covariates, n_sampled)] if covariates else []
        predictor = RefinedNetworks(encoder)
        if prior is not None:
            costs = cost_of_gaps(prior.ensemble, features.covariates, encoder.covariates.columns)
            predictor = RefinedNetworks(encoder, prior.ensemble, costs)
        best, lowest = best._replace(theta=optimum.theta, notes=notes, predictor=predictor), math.inf

        draws = affordable_draws(problem, 256, 2_000_000)
        theta, (effects, _), _, converged = climb(
            "Maximising the likelihood", optimum.theta, optimum.posterior.mean, draws, _TOLERANCE
        )
        uncertainty = best.uncertainty
        if options.standard_errors is not None:
            report("Standard errors", "")
            uncertainty = assess_by_sampling(problem, theta, effects, steps, options.standard_errors, draws)

    if not converged:
        notes.append("The likelihood was still rising. Fit again from this fit, or simplify the model.")
    uncertainty = uncertainty._replace(unidentified=uncertainty.unidentified | blind)
    # Ctrl-C during the calibration must not cost the standard errors.
    best = best._replace(theta=theta, effects=effects, uncertainty=uncertainty, converged=converged)
    if options.calibrate and (found := calibrate(problem, theta, features.covariates, prior, report)):
        notes.append(found.note)
        best = best._replace(predictor=replace(predictor, corrections=found.corrections))
    return best


def _add_covariates(
    problem: Problem,
    optimum: Optimum,
    covariates: Tensor,
    climb: Callable[[str, Tensor, Tensor], Optimum],
    report: Report,
) -> tuple[Prior | None, Optimum]:
    """Train the network, and leave each subject with the shift of the members that never saw them."""
    prior, stage = None, _NETWORK_STAGE
    sds = optimum.theta[problem.population.iiv].exp()
    for _ in range(_NETWORK_ROUNDS):
        report(stage, "")
        better = train_prior(problem, optimum.theta, optimum.posterior, covariates, sds)
        if better is None:
            break
        prior, offsets = better, unseen(better.ensemble(covariates), better.held_out)
        optimum = climb(stage, optimum.theta, _shift(problem, optimum, offsets))
    return prior, optimum


def _shift(problem: Problem, optimum: Optimum, offsets: Tensor) -> Tensor:
    """Give the problem new offsets, and return the effects that leave each subject's values as they were."""
    effects = optimum.posterior.mean.clone()
    effects[:, : problem.n_etas] += problem.offsets - offsets
    problem.offsets = offsets
    return effects


def _describe_prior(prior: Prior | None, covariates: Sequence[str], n_sampled: int) -> str:
    names = ", ".join(covariates)
    if prior is not None:
        return (
            f"A network on {names} shifts typical values, so the estimates are the cohort's average; "
            "ps.covariate_effects shows how. The OFV then varies with the seed: do not use it for a "
            "likelihood-ratio test."
        )
    if n_sampled < 2 * FOLDS:
        return f"The covariate network is off: it needs {2 * FOLDS} subjects with measurements."
    return f"The covariate network is off: {names} did not improve the equations on held-out subjects."
