"""The importance-sampled likelihood far from the estimates, where a profile needs it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pysciml.errors import DataError, SolveError
from pysciml.estimation.cases import Cases
from pysciml.estimation.expansion import Expansion, expected_information
from pysciml.estimation.marginal import Marginal
from pysciml.estimation.posterior import with_unit_prior

_NEAR = 0.6  # in natural steps: as far as proposals follow their posteriors well
# A subject has no likelihood at this theta, or Omega is not positive definite.
_IMPOSSIBLE = (DataError, SolveError, torch.linalg.LinAlgError)


class _Sampled(NamedTuple):
    theta: Tensor
    log_likelihood: float
    scores: Tensor
    information: Tensor
    marginal: Marginal


class Roaming:
    """A `Terrain` that starts from a marginal.

    Args:
        draws: For the new proposals that it makes as it goes. With None it keeps the first ones, and so
            understates the likelihood far away.
    """

    def __init__(self, marginal: Marginal, steps: Tensor, draws: int | None) -> None:
        self.problem, self._steps, self._draws = marginal.problem, steps, draws
        everyone = Cases.whole(self.problem.schedule)
        self._parts = [(members, everyone.take(members)) for members in self.problem.parts(everyone, 1)]
        self.centre = _sample(marginal, marginal.theta, self._information(marginal, marginal.theta))

    def at(self, theta: Tensor) -> _Sampled:
        try:
            return _sample(self.centre.marginal, theta, self.centre.information)
        except _IMPOSSIBLE:
            return self.centre._replace(theta=theta, log_likelihood=-math.inf)

    def move_to(self, theta: Tensor) -> None:
        marginal = self.centre.marginal
        try:
            if self._draws and ((theta - marginal.theta) / self._steps).abs().max() > _NEAR:
                marginal = Marginal(self.problem, theta, marginal.follow(theta[None]).mean, self._draws)
            self.centre = _sample(marginal, theta, self._information(marginal, theta))
        except _IMPOSSIBLE:
            self.centre = self.centre._replace(theta=theta, log_likelihood=-math.inf)

    def _information(self, marginal: Marginal, theta: Tensor) -> Tensor:
        problem, means = self.problem, marginal.follow(theta[None]).mean
        factor, slopes = problem.population.cholesky_and_slopes(theta, problem.n_occasions)
        total, n = problem.population.decay.diag(), problem.n_effects
        for members, cases in self._parts:
            local = Expansion.about(problem, theta, cases, means[members, None])
            columns, errors = local.information(cases, theta.new_ones(len(cases), 1))
            covariance = torch.linalg.inv(with_unit_prior(factor.T @ columns[:, :n, :n] @ factor))
            total = total + expected_information(columns, errors, covariance, factor, slopes)
        return total


def _sample(marginal: Marginal, theta: Tensor, information: Tensor) -> _Sampled:
    total, scores = marginal.scores(theta)
    finite = math.isfinite(total + float(scores.sum()))
    return _Sampled(theta, total if finite else -math.inf, scores, information, marginal)
