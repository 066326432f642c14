"""The patient's posterior as weighted draws, which every forecast and candidate dose shares."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pysciml.data.dataset import Dataset
from pysciml.dosing.patient import learned_shift
from pysciml.estimation.cases import Cases
from pysciml.estimation.posterior import find_posteriors
from pysciml.estimation.prediction import PosteriorPredictor
from pysciml.estimation.problem import Problem
from pysciml.estimation.result import Fit
from pysciml.estimation.sampling import spread_uniforms, weighted_quantiles

_ENOUGH = 400  # effective draws
# With more effects than this, 1,024 draws can leave a chance over 3 points out.
_FEW_EFFECTS = 4


@dataclass(frozen=True, eq=False)
class Posterior:
    fit: Fit
    problem: Problem
    mode: Tensor  # [effect]
    effects: Tensor  # [draw, effect]
    next_occasion: Tensor  # [draw, effect]: new draws for the parameters that vary between occasions
    weights: Tensor  # [draw], which sum to 1
    shift: Tensor  # [eta]: what a covariate network adds for the coming doses, since covariates have changed

    @classmethod
    def find(cls, fit: Fit, data: Dataset) -> "Posterior":
        problem, predictor = fit.bind(data)
        population, cases = problem.population, Cases.whole(problem.schedule)
        theta, n = population.initial[None], problem.n_effects
        problem.check_evidence(cases)
        factor, shift = problem.cholesky(theta)[0], learned_shift(fit, problem)
        last_occasion = slice(n - len(population.iov), n)
        measured = bool(problem.observations.measured.any())
        mode = torch.zeros(1, n, dtype=torch.float64)
        if measured:
            start = predictor.start(cases) if isinstance(predictor, PosteriorPredictor) else mode
            proposal = find_posteriors(problem, theta, cases, start, matches=0)
            mode = proposal.mean
        dimensions = n + len(population.iov)
        first = 1024 if dimensions <= _FEW_EFFECTS else 2048
        for draws, matches in ((first, 0), (first, 2), (4096, 4)):
            own, fresh = spread_uniforms(draws, dimensions).tensor_split([n], 2)
            if measured:
                if matches:
                    proposal = find_posteriors(problem, theta, cases, mode, matches=matches)
                effects, density = proposal.propose(own)
                weights = (problem.log_joint(theta, cases, effects) - density)[0].softmax(0)
            else:
                effects = torch.special.ndtri(own) @ factor.T
                weights = torch.full((draws,), 1 / draws, dtype=torch.float64)
            kappas = torch.special.ndtri(fresh[0]) @ factor[last_occasion, last_occasion].T
            posterior = cls(fit, problem, mode[0], effects[0], kappas, weights, shift)
            if posterior.effective_draws >= _ENOUGH:
                break
        return posterior

    @property
    def effective_draws(self) -> float:
        return float(1 / self.weights.square().sum())

    def summarise(self, values: Tensor, level: float = 0.9) -> Tensor:
        """Return the median and interval [row, 3] of values [row, draw]."""
        levels = torch.tensor([0.5, (1 - level) / 2, (1 + level) / 2], dtype=torch.float64)
        return weighted_quantiles(values, self.weights.expand(len(values), -1), levels)
