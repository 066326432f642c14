"""Each subject's posterior: its mode, then a normal approximation matched to importance draws.

A member's result never depends on the others in its batch.
"""

import numpy as np
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.problem import Problem
from pysciml.estimation.sampling import Gaussian, spread_uniforms

_SCATTERED = 16
_TIMING_STARTS = torch.tensor([-2, -1, 0, 1, 2], dtype=torch.float64)  # in prior SDs
_MAX_ITERATIONS = 50
_STEP_LENGTHS = torch.tensor([1, 0.5, 0.2, 0.05, 0.01], dtype=torch.float64)
# In log density. The draws correct what is left, so the mode need not be sharp.
_GAIN_TOLERANCE = 1e-3
# No step goes further than this many prior SDs, since far from the mode curvature says little.
_LONGEST_STEP = 3
_MATCHING_DRAWS = 128


@torch.no_grad()
def find_posteriors(
    problem: Problem,
    theta: Tensor,
    cases: Cases,
    start: Tensor,
    *,
    matches: int = 1,
    tolerance: float = _GAIN_TOLERANCE,
) -> Gaussian:
    """Refine `start` [member, effect] into each member's posterior.

    With no `matches` to importance draws, the mean is the mode, found until a step gains under `tolerance`.
    """
    cases, results = cases.evidence, []
    for members in problem.parts(cases, _MATCHING_DRAWS):
        part = cases.take(members)
        posterior = _laplace(problem, theta, part, start[members], tolerance)
        for _ in range(matches):
            posterior = match_moments(problem, theta, part, posterior)
        results.append(posterior)
    return Gaussian(*map(torch.cat, zip(*results, strict=True)))


def gauss_newton(
    problem: Problem, theta: Tensor, cases: Cases, effects: Tensor, *, in_theta: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the log likelihood's gradient and information, in the columns of `Problem.linearise`."""
    solution, jacobian = problem.linearise(theta, cases, effects, in_theta=in_theta)
    _, slope, information, *_ = problem.derivatives(
        problem.residuals(theta, cases), cases, solution.predictions
    )
    products = (information * jacobian)[:, :, None] * jacobian[:, None]
    return cases.total(slope * jacobian), cases.total(products)


def _laplace(problem: Problem, theta: Tensor, cases: Cases, start: Tensor, tolerance: float) -> Gaussian:
    factor = problem.cholesky(theta)[0]
    # A second search, from the best of some prior draws, rescues a start that is impossible or misleading.
    scattered = torch.special.ndtri(spread_uniforms(_SCATTERED, problem.n_effects)) @ factor.T
    scattered = torch.cat([torch.zeros_like(scattered[:, :1]), scattered], 1).expand(len(cases), -1, -1)
    starts = torch.stack([start, _best_of(problem, theta, cases, scattered)[1]], 1)
    best, posterior = _highest_mode(problem, theta, cases, starts, tolerance)
    if not best.isfinite().all():
        problem.explain_impossible(theta, cases.take(np.flatnonzero(~best.isfinite().numpy())))

    # A lag or duration can have a mode on each side of a sample time, with no slope from one to the other.
    for effect in problem.timing_effects:
        starts = posterior.mean[:, None].repeat(1, 1 + len(_TIMING_STARTS), 1)
        starts[:, 1:, effect] = _TIMING_STARTS * factor[effect].norm()
        posterior = _highest_mode(problem, theta, cases, starts, tolerance)[1]
    return posterior


def _highest_mode(
    problem: Problem, theta: Tensor, cases: Cases, starts: Tensor, tolerance: float
) -> tuple[Tensor, Gaussian]:
    """Climb from each of `starts` [member, start, effect], and return the best log density and its mode."""
    members, tries, _ = starts.shape
    copies = cases.take(np.arange(members).repeat(tries))
    values, (modes, precisions) = _climb(problem, theta, copies, starts.flatten(0, 1).clone(), tolerance)
    best, index = values.view(members, tries).max(1)
    index += tries * torch.arange(members)
    return best, Gaussian(modes[index], precisions[index])


def _climb(
    problem: Problem, theta: Tensor, cases: Cases, mode: Tensor, tolerance: float
) -> tuple[Tensor, Gaussian]:
    """Fisher scoring with a line search. It moves `mode` in place."""
    factor, best = problem.cholesky(theta)[0], problem.log_joint(theta, cases, mode[:, None])[:, 0]
    # Steps are taken where the prior is standard normal, so that a tiny variance costs no accuracy.
    whiten = torch.linalg.inv(factor)
    curvature = torch.eye(problem.n_effects, dtype=torch.float64).repeat(len(cases), 1, 1)
    active = np.arange(len(cases))
    for _ in range(_MAX_ITERATIONS):
        part = cases.take(active)
        gradient, information = gauss_newton(problem, theta, part, mode[active])
        curvature[active] = with_unit_prior(factor.T @ information @ factor)
        step = torch.linalg.solve(
            curvature[active], (gradient @ factor - mode[active] @ whiten.T).nan_to_num(0, 0, 0)
        )
        step = step / (step.norm(dim=1, keepdim=True) / _LONGEST_STEP).clamp(min=1)
        value, point = _best_of(
            problem, theta, part, mode[active, None] + _STEP_LENGTHS[:, None] * (step @ factor.T)[:, None]
        )
        gain = (value - best[active]).nan_to_num(0).numpy()
        better = np.flatnonzero(gain > 0)
        best[active[better]], mode[active[better]] = value[better], point[better]
        active = active[gain > tolerance]
        if not len(active):
            break
    return best, Gaussian(mode, whiten.T @ curvature @ whiten)


def _best_of(problem: Problem, theta: Tensor, cases: Cases, candidates: Tensor) -> tuple[Tensor, Tensor]:
    value, index = problem.log_joint(theta, cases, candidates).max(1)
    return value, candidates[torch.arange(len(index)), index]


def with_unit_prior(information: Tensor) -> Tensor:
    """Add a standard normal prior to information whose eigenvalues may be negative or huge."""
    values, vectors = torch.linalg.eigh(information.nan_to_num(0, 0, 0))
    return vectors * (1 + values.clamp(0, 1e8))[..., None, :] @ vectors.mT


def match_moments(problem: Problem, theta: Tensor, cases: Cases, posterior: Gaussian) -> Gaussian:
    """Move towards the draws' weighted mean and covariance, as far as their effective number warrants."""
    effects, density = posterior.propose(spread_uniforms(_MATCHING_DRAWS, problem.n_effects))
    weights = (
        (problem.log_joint(theta, cases, effects) - density)
        .softmax(1)
        .nan_to_num(1 / _MATCHING_DRAWS)[..., None]
    )
    trust = 1 / (1 + 2 * problem.n_effects * weights.square().sum(1))
    mean = torch.lerp(posterior.mean, (weights * effects).sum(1), trust)
    factor = torch.linalg.cholesky(posterior.precision)
    whitened = (effects - mean[:, None]) @ factor
    unit = torch.eye(problem.n_effects, dtype=torch.float64)
    covariance = torch.lerp(unit, (weights * whitened).mT @ whitened, trust[..., None])
    return Gaussian(mean, factor @ torch.linalg.solve(covariance, factor.mT))


def data_precision(factor: Tensor, precision: Tensor) -> Tensor:
    """Return a posterior's precision less that of the prior, whose Cholesky factor is given."""
    whiten, unit = torch.linalg.inv(factor), torch.eye(len(factor), dtype=torch.float64)
    return whiten.T @ (with_unit_prior(factor.T @ precision @ factor - unit) - unit) @ whiten
