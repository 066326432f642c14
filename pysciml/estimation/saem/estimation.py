"""SAEM's iterations: explore with annealing, then average until the Monte Carlo error is small."""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.context import Report
from pysciml.estimation.maximisation import natural_steps
from pysciml.estimation.outcome import Outcome
from pysciml.estimation.posterior import find_posteriors, with_unit_prior
from pysciml.estimation.problem import Problem
from pysciml.estimation.saem.chains import Chains
from pysciml.estimation.sampling import Gaussian
from pysciml.estimation.start import widened
from pysciml.estimation.uncertainty import (
    StandardErrors,
    Uncertainty,
    assess_by_sampling,
    is_far_from_maximum,
)

_CHAINS_IN_ALL, _FEWEST_CHAINS = 400, 2
# While exploring: the share of each scoring step that is taken, and how fast the proposals adapt.
_GAIN, _ADAPTATION = 0.6, 0.4
_LONGEST_STEP = 0.4  # in natural steps
# Annealing: in an iteration, no SD falls by more than this on the log scale, so the chains roam early on.
_COOLING = 0.15
_HALVINGS = 20
_DAMPINGS = torch.cat([torch.zeros(1), 2 ** torch.arange(0, 24, 0.75)]).double()
# Iterations over which to look for a trend. A lag or duration gives posteriors long tails, which fill slowly.
_WINDOW, _WINDOW_WITH_KINKS = 10, 80
# In standard errors: the mean steps under which the search is near the optimum and then at it, and the Monte
# Carlo error that ends the averaging.
_ARRIVED, _SETTLED, _PRECISION = 0.5, 0.1, 0.05


class Search:
    """Theta and the chains as they move, with every theta so far."""

    def __init__(self, problem: Problem, steps: Tensor, theta: Tensor, chains: int | None) -> None:
        self._problem, self._steps, self.theta = problem, steps, theta
        # Plain lists: a small tensor kept from each iteration would pin the memory freed around it.
        self.path: list[list[float]] = [theta.tolist()]
        self.explored: int | None = None
        everyone = Cases.whole(problem.schedule)
        chains = chains or max(_FEWEST_CHAINS, math.ceil(_CHAINS_IN_ALL / len(everyone)))
        typical = theta.new_zeros(len(everyone), problem.n_effects)
        mean, precision = find_posteriors(problem, theta[None], everyone, typical, matches=0, tolerance=0.1)
        self._parts = [
            Chains(problem, theta, everyone.take(part), Gaussian(mean[part], precision[part]), chains)
            for part in problem.parts(everyone, 3 * chains)
        ]
        population = problem.population
        self._factor, self._slopes = population.cholesky_and_slopes(theta, problem.n_occasions)

    @property
    def effects(self) -> Tensor:
        return torch.cat([part.latest.mean for part in self._parts])

    @property
    def estimate(self) -> Tensor:
        """The latest theta while exploring, and then the average of those since."""
        return self.theta if self.explored is None else _table(self.path[self.explored :]).mean(0)

    @torch.inference_mode()
    def run(self, iterations: int, report: Report) -> bool:
        """Iterate until the estimates are precise, and return whether they are."""
        window = _WINDOW_WITH_KINKS if self._problem.timing_effects else _WINDOW
        moves: list[list[float]] = []
        arrived: int | None = None
        for number in range(1, iterations + 1):
            # Near the optimum the guides steady and lag. The bias that they had until then must die out too.
            steadied = 0 if arrived is None else number - arrived
            averaged = 0 if self.explored is None else number - self.explored
            if steadied % (window // 2) == 0:
                for part in self._parts:
                    part.renew_guide(lagging=steadied > 0)
            # Gains that fall far more slowly than 1/k, with averaging, suit any share of missing information.
            move, errors = self._iterate(
                _GAIN * (1 + averaged / window) ** -0.5, _ADAPTATION / (1 + steadied / 4)
            )
            moves.append(move.tolist())
            report("Exploring" if self.explored is None else "Averaging", f"iteration {number}")
            if arrived is None:
                if number >= window and _is_level(_table(moves[-window // 2 :]) / errors, _ARRIVED):
                    arrived = number
            elif self.explored is None:
                if steadied >= window and _is_level(_table(moves[-window:]) / errors, _SETTLED):
                    self.explored = number
            elif averaged >= 2 * window and averaged % 5 == 0:
                recent, starts = _table(moves[-averaged:]), _table(self.path[-averaged - 1 : -1])
                if not _is_level(recent / errors, _PRECISION / 2):
                    # The estimates were still on their way, so the average drops its first half.
                    self.explored += averaged // 2
                elif _monte_carlo_error((starts + recent) / errors).max() < _PRECISION:
                    return True
        return False

    def _iterate(self, gain: float, rate: float) -> tuple[Tensor, Tensor]:
        """An E step, then a share of one scoring step as the M step.

        Returns the whole step, and each value's rough standard error.
        """
        population, theta, factor = self._problem.population, self.theta, self._factor
        score, information = -population.decay * theta, population.decay.diag()
        for part in self._parts:
            part.walk(theta, factor, rate)
            own = part.gradient(theta, factor, self._slopes, rate)
            score, information = score + own[0], information + own[1]
        # A unit of information for each natural step holds still a value that the data say nothing of.
        free = population.free
        scale = self._steps * self._steps[:, None]
        information = with_unit_prior(information * scale * (free & free[:, None]))
        covariance, information = torch.linalg.inv(information) * scale, information / scale
        scoring = covariance @ (score * free)
        pull = gain * (score * free).nan_to_num(0, 0, 0)
        self._move(self._limit(covariance @ pull, pull, information))
        self.path.append(self.theta.tolist())
        return scoring, covariance.diagonal().sqrt()

    def _move(self, change: Tensor) -> None:
        """Take the step, but shorter in Omega if that bends far from its tangent, as near a boundary."""
        problem, whiten = self._problem, torch.linalg.inv(self._factor)
        unit = torch.eye(len(whiten), dtype=torch.float64)
        for _ in range(_HALVINGS):
            factor, slopes = problem.population.cholesky_and_slopes(self.theta + change, problem.n_occasions)
            growth = (whiten @ factor @ (whiten @ factor).T - unit) / 2
            tangent = whiten @ torch.tensordot(change[problem.population.omega], self._slopes, 1)
            if (
                slopes.isfinite().all()
                and (growth - (tangent + tangent.T) / 2).norm() <= growth.norm() / 2 + 1e-6
            ):
                loosening = whiten.T @ whiten - torch.cholesky_inverse(factor)
                for part in self._parts:
                    part.follow(change, loosening)
                self.theta, self._factor, self._slopes = self.theta + change, factor, slopes
                return
            change[problem.population.omega] /= 2

    def _limit(self, change: Tensor, pull: Tensor, information: Tensor) -> Tensor:
        """Shorten a step to where the chains can follow, and anneal the variances."""
        population = self._problem.population
        parameters, omega, errors = change.split(
            [len(population.model.parameters), len(population.omega), len(population.errors)]
        )
        # The parameters shorten their step together, since they may have to follow a narrow valley.
        parameters /= ((parameters / self._steps[: len(parameters)]).abs().max() / _LONGEST_STEP).clamp(min=1)
        errors.clamp_(-_COOLING, _LONGEST_STEP)
        # With correlations, no single value says how far Omega moves. So its step is damped, towards EM's
        # own, until it is short enough along each of its axes.
        own = slice(len(parameters), len(parameters) + len(omega))
        relative = torch.linalg.solve_triangular(self._factor, self._slopes, upper=False)
        relative = ((relative + relative.mT) / 2).flatten(1) * population.free[own, None]
        damped = information[own, own] + _DAMPINGS[:, None, None] * (relative @ relative.T)
        candidates = torch.linalg.solve_ex(damped, pull[own].expand(len(damped), -1))[0].nan_to_num(0, 0, 0)
        growth = torch.linalg.eigvalsh((candidates @ relative).view(-1, *self._factor.shape))
        too_long = (growth[:, 0] < -_COOLING) | (growth[:, -1] > _LONGEST_STEP)
        omega[:] = candidates[too_long[:-1].sum()]
        return change * population.free


def _table(rows: list[list[float]]) -> Tensor:
    return torch.tensor(rows, dtype=torch.float64)


def _is_level(steps: Tensor, slight: float) -> bool:
    """Whether these steps [iteration, value] show no trend, beyond their noise or one too slight to count."""
    return bool((steps.mean(0).abs() < steps.std(0) / math.sqrt(len(steps)) + slight).all())


def _monte_carlo_error(series: Tensor) -> Tensor:
    """Return the error of the mean of [iteration, value], allowing for each one's likeness to the last."""
    centred = series - series.mean(0)
    likeness = ((centred[1:] * centred[:-1]).sum(0) / centred.square().sum(0)).nan_to_num(0).clamp(0, 0.95)
    return (series.var(0) * (1 + likeness) / (1 - likeness) / len(series)).sqrt()


def estimate(
    problem: Problem, kind: StandardErrors | None, chains: int | None, iterations: int, report: Report
) -> Outcome:
    report("Exploring", "preparing the model")
    population = problem.population
    with torch.no_grad():
        steps, theta = natural_steps(problem), population.initial
        moving = iterations > 0 and bool(population.free.any())
        if moving:
            theta = widened(problem, theta, steps)
        search = Search(problem, steps, theta, chains)

        def outcome() -> Outcome:
            theta = search.estimate.clone()
            return Outcome(
                theta, search.effects, Uncertainty.unknown(theta), False, _history(problem, search), []
            )

        report.so_far = outcome
        converged = search.run(iterations, report) if moving else not population.free.any()
        result = outcome()
    if kind is not None:
        report("Standard errors", "")
        result = result._replace(
            uncertainty=assess_by_sampling(problem, result.theta, result.effects, steps, kind)
        )
    failure = ""
    if not converged:
        # A new fit starts new chains, and so loses the tails that these have filled.
        failure = f"SAEM had not settled by max_iterations={iterations}. Raise that, or use more chains."
    elif is_far_from_maximum(problem, result.uncertainty.promised):
        failure = (
            "SAEM settled where the importance-sampled likelihood is still rising. "
            "Fit again from this fit, or with more chains."
        )
    if failure:
        result.notes.append(f"{failure} These are not final estimates.")
    return result._replace(converged=not failure)


def _history(problem: Problem, search: Search) -> pd.DataFrame:
    """Return the estimated values at each iteration."""
    population, iterations = problem.population, np.arange(len(search.path))
    values = population.values(_table(search.path))
    table = pd.DataFrame(values.numpy(), columns=population.names).loc[:, population.free.numpy()]
    averaging = iterations >= (math.inf if search.explored is None else search.explored)
    phases = pd.DataFrame({"iteration": iterations, "phase": np.where(averaging, "averaging", "exploring")})
    return pd.concat([phases, table], axis=1)
