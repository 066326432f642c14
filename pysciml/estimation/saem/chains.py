"""SAEM's E step: Markov chains on each subject's posterior, and the gradient in theta that they give."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.expansion import Expansion, expected_information
from pysciml.estimation.posterior import with_unit_prior
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import Gaussian

_TARGET_ACCEPTANCE = 0.3
_REDRAWN = 0.25  # each effect's chance of a fresh draw, with one effect at least
# The independent proposal is Student's t, whose tails let a chain leave the far side of a skewed posterior.
_DEGREES = 6
_REACH = 2  # in prior SDs: the most that the gradient may correct the chains' mean by


class Summary(NamedTuple):
    """Running averages over each member's chains."""

    mean: Tensor  # of the effects
    spread: Tensor  # their covariance
    columns: Tensor  # this and the next are `Expansion.information`
    errors: Tensor
    stride: Tensor  # of the random walk, in posterior SDs


class Chains:
    """The chains [member, chain, effect] of some subjects.

    Their moves and their gradient are tuned by an earlier `Summary`, the guide. One that had seen the present
    draws would bias them, so while estimates are averaged it lags behind the `latest`.
    """

    def __init__(
        self, problem: Problem, theta: Tensor, cases: Cases, posterior: Gaussian, chains: int
    ) -> None:
        self._problem, self._cases = problem, cases
        self._unit = torch.eye(problem.n_effects, dtype=torch.float64)
        self._effects = posterior.mean[:, None].repeat(1, chains, 1)
        at_mode = Expansion.about(problem, theta, cases, posterior.mean[:, None])
        self.latest = self._waiting = self._guide = Summary(
            posterior.mean,
            torch.linalg.inv(posterior.precision),
            *at_mode.information(cases, theta.new_ones(len(cases), 1)),
            theta.new_full((len(cases), 1, 1), 2 / math.sqrt(problem.n_effects)),
        )
        self._drift = theta.new_zeros(len(cases), problem.n_effects, len(problem.population.model.parameters))
        self._covariance, self._lagging = self.latest.spread, False

    def renew_guide(self, lagging: bool) -> None:
        """Go over to the latest summary or, if `lagging`, to the one that was latest at the call before."""
        self._lagging = lagging
        self._guide, self._waiting = self._waiting if lagging else self.latest, self.latest

    def walk(self, theta: Tensor, factor: Tensor, rate: float) -> None:
        """Make two Metropolis-Hastings moves, whose proposals go through one solve.

        The first is a random walk shaped like the posterior or, by a toss, a fresh draw of some effects from
        the prior, which reaches other modes and long tails. The second is an independent draw of that shape.
        """
        problem, cases, effects, guide = self._problem, self._cases, self._effects, self._guide
        (members, chains, n), mean = effects.shape, guide.mean[:, None]
        root, whiten = torch.linalg.cholesky_ex(guide.spread)[0], torch.linalg.inv(factor)
        stride, leap, fresh = torch.randn(3, members, chains, n).double()
        leap = leap * torch.randn(members, chains, _DEGREES).square().mean(2, keepdim=True).rsqrt()
        toss, first_bar, second_bar = torch.rand(3, members, chains)
        walks, chosen = toss < 0.5, torch.rand(members, chains, n)
        chosen = chosen <= chosen.amin(2, keepdim=True).clamp(min=_REDRAWN)
        redrawn = torch.where(chosen, fresh, effects @ whiten.T) @ factor.T
        near = torch.where(walks[..., None], effects + guide.stride * stride @ root.mT, redrawn)
        points = torch.cat([effects, near, mean + leap @ root.mT], 1)

        # Each move accepts by the ratio of the posterior to its own proposal's density.
        likelihood = problem.log_likelihood(theta[None], cases, problem.solve(theta[None], cases, points))
        prior = -(points @ whiten.T).square().sum(2) / 2
        distance = torch.linalg.solve_triangular(root, (points - mean).mT, upper=False).square().sum(1)
        weights = (likelihood + prior + (_DEGREES + n) / 2 * torch.log1p(distance / _DEGREES)).chunk(3, 1)
        stay, move, _ = (likelihood + prior * walks.repeat(1, 3)).chunk(3, 1)
        moved = move > stay + first_bar.log()
        leapt = weights[2] > torch.where(moved, weights[1], weights[0]) + second_bar.log()
        self._effects = points[:, 2 * chains :].where(leapt[..., None], near.where(moved[..., None], effects))
        surplus = ((moved.double() - _TARGET_ACCEPTANCE) * walks).mean(1)[:, None, None]
        self.latest = self.latest._replace(
            stride=self.latest.stride.lerp(guide.stride * (2 * surplus).exp(), rate)
        )

    def gradient(self, theta: Tensor, factor: Tensor, slopes: Tensor, rate: float) -> tuple[Tensor, Tensor]:
        """Return an estimate of the marginal likelihood's gradient in theta, and the expected information.

        By Fisher's identity that gradient is the posterior mean of the joint density's. The joint density's
        gradient in the effects has mean 0, and adding the right multiples of it leaves no noise where the
        model is linear. For a covariate's coefficient, that does what mu-referencing does in NONMEM.

        Args:
            rate: The weight of these draws in the running summary.
        """
        guide, n = self._guide, len(factor)
        local = Expansion.about(self._problem, theta, self._cases, self._effects)
        usable = local.likelihood.isfinite() & local.gradient.sum(2).isfinite()
        weights = usable / usable.sum(1, keepdim=True).clamp(min=1).double()
        gradient = local.gradient.masked_fill(~usable[..., None], 0)

        whiten = torch.linalg.inv(factor)
        covariance = torch.linalg.inv(with_unit_prior(factor.T @ guide.columns[:, :n, :n] @ factor))
        drift = -covariance @ factor.T @ guide.columns[:, :n, n:]
        whitened, mean = self._effects @ whiten.T, (guide.mean @ whiten.T)[:, None]
        pull = weights[..., None] * (gradient[..., :n] @ factor - whitened)
        direct, split = (weights[..., None] * gradient[..., n:]).sum((0, 1)), drift.shape[2]
        parameters = direct[:split] + (pull @ drift).sum((0, 1))
        # These two have mean 0, and take the noise out of the effects' squares and the errors'.
        in_effects = covariance @ (pull.mT @ (whitened + mean) + self._unit)
        in_errors = (pull * (whitened - mean)).sum((1, 2)) + n - in_effects.diagonal(dim1=1, dim2=2).sum(1)
        squares = (weights[..., None] * whitened).mT @ whitened + (in_effects + in_effects.mT) / 2
        omega = (whiten @ slopes * (squares - self._unit).sum(0)).sum((1, 2))
        shares = guide.errors.sum(2)
        # Before the guide lags, the errors' correction would be biased enough to lead the search astray.
        errors = direct[split:] + self._lagging * in_errors @ (
            shares / shares.sum(1, keepdim=True).clamp(min=1)
        )

        self._drift, self._covariance = factor @ drift, factor @ covariance @ factor.T
        newton = (covariance @ pull.sum(1)[..., None])[..., 0]
        centre = (
            whitened.mean(1) + newton / (newton.norm(dim=1, keepdim=True) / _REACH).clamp(min=1)
        ) @ factor.T
        self._summarise(centre, *local.information(self._cases, weights), rate)
        information = expected_information(guide.columns, guide.errors, covariance, factor, slopes)
        return torch.cat([parameters, omega, errors]), information

    def follow(self, change: Tensor, loosening: Tensor) -> None:
        """Move the chains as normal posteriors move when theta changes, so that they need not catch up.

        Args:
            loosening: The fall in the inverse of the effects' covariance.
        """
        shift = self._drift @ change[: self._drift.shape[2]]
        growth = self._covariance @ loosening
        growth = torch.linalg.solve_ex(self._unit - growth, growth)[0].nan_to_num(0, 0, 0)
        stretch = self._unit + growth / 2

        def moved(summary: Summary) -> Summary:
            mean = summary.mean + shift + (growth @ summary.mean[..., None])[..., 0]
            return summary._replace(mean=mean, spread=stretch @ summary.spread @ stretch.mT)

        deviations = self._effects - self._guide.mean[:, None]
        self.latest, self._waiting, self._guide = map(moved, (self.latest, self._waiting, self._guide))
        self._effects = self._guide.mean[:, None] + deviations @ stretch.mT

    def _summarise(self, centre: Tensor, columns: Tensor, errors: Tensor, rate: float) -> None:
        latest, (_, chains, n) = self.latest, self._effects.shape
        deviations = self._effects - latest.mean[:, None]
        # A few chains cannot show a covariance, so the linearised model's counts as some more.
        spread = (deviations.mT @ deviations + self._covariance * (n / 2)) / (chains + n / 2)
        now = (centre, spread, columns, errors)
        mean, spread, columns, errors = (old.lerp(new, rate) for old, new in zip(latest, now, strict=False))
        self.latest = Summary(mean, spread, columns, errors, latest.stride)
