"""The model expanded about each subject's effects: the likelihood's gradient and information."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.likelihood import Derivatives, Residuals
from pysciml.estimation.problem import Problem


class Expansion(NamedTuple):
    """At effects [member, draw, effect]. A column is an effect or, after those, one of the parameters."""

    likelihood: Tensor  # [member, draw]
    gradient: Tensor  # [member, draw, column], and then a column for each error
    predictions: Tensor  # [prediction, draw]
    jacobian: Tensor  # [prediction, draw, column]
    residuals: Residuals
    terms: Derivatives
    error_shares: Tensor  # [prediction, draw, error]: the slope of each sample's log SD in each error's

    @classmethod
    def about(cls, problem: Problem, theta: Tensor, cases: Cases, effects: Tensor) -> "Expansion":
        solution, jacobian = problem.linearise_draws(theta[None], cases, effects, in_theta=True)
        residuals = problem.residuals(theta[None], cases)
        terms = problem.derivatives(residuals, cases, solution.predictions)
        constant, proportional = problem.error_parts(cases)
        shares = torch.lerp(proportional[:, None], constant[:, None], terms.constant_share[..., None])
        gradient = torch.cat(
            [cases.total(terms.slope[..., None] * jacobian), cases.total(terms.sd_slope[..., None] * shares)],
            2,
        )
        likelihood = cases.total(terms.density).masked_fill(solution.failed, -math.inf)
        return cls(likelihood, gradient, solution.predictions, jacobian, residuals, terms, shares)

    def information(self, cases: Cases, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's expected information in the columns, and in the errors, at known effects.

        It is an average over the first draws, by their `weights` [member, draw].
        """
        draws, weights = slice(weights.shape[1]), weights[cases.owner]
        jacobian, shares = self.jacobian[:, draws], self.error_shares[:, draws]
        weighted = (self.terms.information[:, draws] * weights).nan_to_num(0, 0, 0)[..., None] * jacobian
        return cases.total(weighted.mT @ jacobian), cases.total((2 * weights[..., None] * shares).mT @ shares)


def expected_information(
    columns: Tensor, errors: Tensor, covariance: Tensor, factor: Tensor, slopes: Tensor
) -> Tensor:
    """Return theta's information [value, value] if the model were linear in its effects.

    It leaves out what links the parameters, Omega and the errors, so it is only for taking steps.

    Args:
        columns, errors: From `Expansion.information`.
        covariance: Each member's posterior covariance, of the whitened effects.
        factor, slopes: From `Population.cholesky_and_slopes`.
    """
    n = len(factor)
    coupling = factor.T @ columns[:, :n, n:]
    parameters = (columns[:, n:, n:] - coupling.mT @ covariance @ coupling).sum(0)
    learned = torch.eye(n, dtype=torch.float64) - covariance
    change = torch.linalg.solve_triangular(factor, slopes, upper=False)
    change = change + change.mT
    seen = learned @ change[:, None]
    omega = seen.flatten(1) @ seen.mT.flatten(1).T / 2
    # Each effect that a subject's samples determine uses up one of them.
    samples = errors.sum((1, 2)).clamp(min=1) / 2
    left = (1 - learned.diagonal(dim1=1, dim2=2).sum(1) / samples).clamp(min=0.2)
    return torch.block_diag(parameters, omega, (left[:, None, None] * errors).sum(0))
