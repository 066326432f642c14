"""Where the search begins: at the initial values or, if those are far off, at a rough correction of them."""

import torch
from torch import Tensor

from pysciml.estimation.focei.objective import Objective
from pysciml.estimation.maximisation import climb
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.problem import Cases, Problem

# The subjects' average mode, in prior SDs. From any nearer, the direct search is the safer one.
_FAR = 3
_TOO_NARROW = 2  # the errors' root mean square, in their SDs
_POOLED_ROUNDS = 6
_POOLED_TOLERANCE = 1.0  # in OFV


class Pooled:
    """The `Surface` of a model without random effects."""

    def __init__(self, problem: Problem, theta: Tensor) -> None:
        self.problem, self.theta = problem, theta
        self._cases = Cases.whole(problem.schedule)

    @torch.enable_grad()
    def scores(self, theta: Tensor) -> tuple[float, Tensor]:
        problem, cases = self.problem, self._cases
        own = theta.repeat(len(cases), 1).requires_grad_()
        solution = problem.solve(own, cases, theta.new_zeros(len(cases), 1, problem.n_effects))
        total = problem.log_likelihood(own, cases, solution).sum()
        return total.item(), torch.autograd.grad(total, own)[0]


def begin_at(problem: Problem, steps: Tensor, theta: Tensor) -> Objective:
    """Return the objective at theta, with each subject's mode sought afresh."""
    everyone = Cases.whole(problem.schedule)
    typical = theta.new_zeros(len(everyone), problem.n_effects)
    return Objective(
        problem, steps, theta, find_posteriors(problem, theta[None], everyone, typical, matches=0).mean
    )


def improve_start(objective: Objective, steps: Tensor) -> Objective:
    return _pool(_widen_errors(objective, steps), steps)


def _widen_errors(objective: Objective, steps: Tensor) -> Objective:
    """Return the objective with residual errors of about the size that the data show, if they were far less.

    Errors that are too small make the first steps bend the structure to fit the noise.
    """
    problem, theta = objective.problem, objective.theta.clone()
    errors = [position for position in problem.population.errors if problem.population.free[position]]
    # A sample's score in its log SD is its squared standardised error less 1.
    ratio = (1 + objective.centre.scores[:, errors].sum() / problem.observations.measured.sum()).sqrt()
    if not ratio > _TOO_NARROW:
        return objective
    theta[errors] += ratio.log()
    return _better(objective, begin_at(problem, steps, theta))


def _pool(objective: Objective, steps: Tensor) -> Objective:
    """Return the objective at pooled estimates of the parameters, if that is better than a distant start.

    Far from the data, subjects settle on either side of an ambiguity such as flip-flop, and drag the typical
    values with them. A pooled fit has only the one side to start from.
    """
    problem, theta = objective.problem, objective.theta
    if objective.centre.modes.mean(0).norm() < _FAR:
        return objective
    pooled = Pooled(problem, theta)
    if not pooled.scores(theta)[1].isfinite().all():
        return objective
    for _ in range(_POOLED_ROUNDS):
        pooled.theta, gain, _ = climb(pooled, steps, lambda _: None, _POOLED_TOLERANCE)
        if not gain > _POOLED_TOLERANCE:
            break
    # A value that ran off to where it no longer matters, such as an instant absorption, could not return.
    informed = (pooled.scores(pooled.theta)[1] * steps).norm(dim=0) > 1
    # The pooled errors have taken up the variability between subjects, so the initial ones are kept.
    informed[problem.population.errors] = False
    return _better(objective, begin_at(problem, steps, pooled.theta.where(informed, theta)))


def _better(objective: Objective, other: Objective) -> Objective:
    return other if other.centre.log_likelihood > objective.centre.log_likelihood else objective
