"""The marginal likelihood by importance sampling, with its gradient."""

import math

import numpy as np
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.posterior import data_precision, find_posteriors, gauss_newton, match_moments
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import Gaussian, log_mean_exp, pareto_k, spread_uniforms, standard_draws

FEWEST_DRAWS = 32
_SHARED = 70_000  # records times draws: up to this, a solve's time is mostly overhead


def affordable_draws(problem: Problem, most: int, records: int) -> int:
    """Return a power of two: fewer in a large cohort, over which sampling errors average out."""
    return 2 ** int(math.log2(min(most, max(FEWEST_DRAWS, records / problem.data.n_records))))


def is_skewed(problem: Problem) -> bool:
    """Whether posteriors may be far from normal, as a lag, a duration or censoring makes them."""
    return bool(problem.timing_effects) or len(problem.observations.censored_rows) > 0


@torch.no_grad()
def sample_ofv(problem: Problem, theta: Tensor, laplace: Gaussian) -> tuple[float, Tensor]:
    """Return the OFV at theta, and each subject's Pareto k, given the modes and their curvature."""
    everyone = Cases.whole(problem.schedule)
    most = 4096 if is_skewed(problem) or problem.n_effects > 4 else 1024
    draws = affordable_draws(problem, most, 40_000_000)
    total, shapes = 0.0, []
    for members in problem.parts(everyone, draws):
        cases, posterior = everyone.take(members), Gaussian(laplace.mean[members], laplace.precision[members])
        for _ in range(3):
            posterior = match_moments(problem, theta[None], cases, posterior)
        effects, density = posterior.place(*_draws(problem, cases, draws, _widening(problem)))
        log_weights = problem.log_joint(theta[None], cases, effects) - density
        total += log_mean_exp(log_weights).sum().item()
        shapes.append(pareto_k(log_weights))
    return -2 * total, torch.cat(shapes)


class Marginal:
    """The importance-sampled log likelihood near `theta`, as a smooth and deterministic function.

    Each subject's proposal follows theta as its posterior would if the model were linear. That cancels
    most of the sampling noise in the gradient, and avoids the slow crawl of an EM algorithm.
    """

    def __init__(
        self, problem: Problem, theta: Tensor, start: Tensor, draws: int, wide: bool = False
    ) -> None:
        """A curvature, which rests on the posteriors' tails, needs about half as many `wide` draws."""
        self.problem, self.theta, widening = problem, theta, _widening(problem) ** 0.4 if wide else 1
        everyone = Cases.whole(problem.schedule)
        self._parts = [(members, everyone.take(members)) for members in problem.parts(everyone, draws)]
        self._draws = [_draws(problem, cases, draws, widening) for _, cases in self._parts]
        posterior = find_posteriors(problem, theta[None], everyone, start, matches=2)
        factor, n = problem.cholesky(theta[None])[0], problem.n_effects
        information = torch.cat(
            [
                gauss_newton(problem, theta[None], cases, posterior.mean[members], in_theta=True)[1]
                for members, cases in self._parts
            ]
        ).nan_to_num(0, 0, 0)
        # How a posterior moves comes from the derivatives alone. The matched precision less the prior's would
        # be mostly sampling noise where a variance is small, so it only sets the shape.
        prior = torch.cholesky_inverse(factor)
        self._precision = data_precision(factor, information[:, :n, :n] + prior)
        self._coupling = information[:, :n, n:]
        self._pull = (self._precision + prior) @ posterior.mean[..., None]
        root = torch.linalg.cholesky(self._precision + prior)
        self._shape = torch.linalg.solve_triangular(
            root, torch.linalg.cholesky(posterior.precision), upper=False
        )

    def follow(self, theta: Tensor, members: np.ndarray | slice = slice(None)) -> Gaussian:
        """Return where the posteriors move to at theta [member, value]."""
        prior = torch.cholesky_inverse(self.problem.cholesky(theta))
        root = torch.linalg.cholesky(self._precision[members] + prior)
        change = (theta - self.theta)[:, : self._coupling.shape[2], None]
        mean = torch.cholesky_solve(self._pull[members] - self._coupling[members] @ change, root)
        shaped = root @ self._shape[members]
        return Gaussian(mean[..., 0], shaped @ shaped.mT)

    @torch.no_grad()
    def resample(self, pool: int) -> None:
        """Pick the draws from a wider `pool` of them, each as often as the posterior at theta warrants.

        Where a posterior is far from normal a few draws would otherwise carry it, and fake a curvature.
        """
        problem, theta = self.problem, self.theta[None]
        for (members, cases), (steps, density) in zip(self._parts, self._draws, strict=True):
            levels = (torch.arange(steps.shape[1], dtype=torch.float64) + 0.5) / steps.shape[1]
            for some in problem.parts(cases, pool):
                part = cases.take(some)
                candidates, own = _draws(problem, part, pool, _widening(problem) ** 1.5)
                effects, placed = self.follow(theta, members[some]).place(candidates, own)
                weights = (problem.log_joint(theta, part, effects) - placed).softmax(1).nan_to_num(1 / pool)
                picked = torch.searchsorted(weights.cumsum(1), levels.repeat(len(some), 1)).clamp(
                    max=pool - 1
                )
                steps[some] = candidates.take_along_dim(picked[..., None], 1)
                density[some] = (own + (pool * weights).log()).gather(1, picked)

    def scores(self, theta: Tensor) -> tuple[float, Tensor]:
        """Return the log likelihood, and each subject's gradient [subject, value]."""
        total, (each,) = self._evaluate(theta[None])
        return total - float(self.problem.population.penalty(theta)), each

    def gradients(self, thetas: Tensor) -> Tensor:
        """Return the gradient at each of thetas [point, value]. In a small cohort they share a solve."""
        cost = self.problem.data.n_records * self._draws[0][0].shape[1]
        return torch.cat([self._evaluate(some)[1].sum(1) for some in thetas.split(max(1, _SHARED // cost))])

    @torch.enable_grad()
    def _evaluate(self, thetas: Tensor) -> tuple[float, Tensor]:
        """Return the sum of the points' log likelihoods, and the gradients [point, subject, value]."""
        total, scores = 0.0, []
        for (members, cases), (steps, density) in zip(self._parts, self._draws, strict=True):
            if len(thetas) > 1:
                copies = np.tile(np.arange(len(members)), len(thetas))
                members, cases = members[copies], cases.take(copies)
                steps, density = steps[copies], density[copies]
            own = thetas.repeat_interleave(len(members) // len(thetas), 0).requires_grad_()
            effects, density = self.follow(own, members).place(steps, density)
            likelihood = log_mean_exp(self.problem.log_joint(own, cases, effects) - density).sum()
            total += likelihood.item()
            scores.append(torch.autograd.grad(likelihood, own)[0].unflatten(0, (len(thetas), -1)))
        each = torch.cat(scores, 1)
        return total, each - self.problem.population.decay * thetas[:, None] / each.shape[1]


def _widening(problem: Problem) -> float:
    """Wider draws reach the long side of a skewed posterior, but waste more in each dimension."""
    return min(2, 1 + 6 / problem.n_effects)


def _draws(problem: Problem, cases: Cases, draws: int, widening: float = 1) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(int(cases.batch.subjects[0]))
    shifts = torch.rand(len(cases), problem.n_effects, dtype=torch.float64, generator=generator)
    return standard_draws(spread_uniforms(draws, problem.n_effects, shifts), widening)
