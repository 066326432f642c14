"""The inner problem: each subject's joint density, and its mode as theta moves.

Effects are whitened, so that their prior is standard normal and a tiny variance costs no accuracy.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pysciml.estimation.cases import Cases
from pysciml.estimation.expansion import Expansion
from pysciml.estimation.problem import Problem

# In prior SDs, for forward differences of first derivatives. An adaptive solver's are the rougher.
_NUDGE, _ADAPTIVE_NUDGE = 1e-6, 1e-4
_MAX_ITERATIONS = 40
# In posterior SDs. Newton's method converges quadratically, so after the longer step the shorter one is left.
_LAST_STEP, _SHARP = 0.02, 1e-3
_LONGEST_STEP = 2  # in prior SDs


class Stencil(NamedTuple):
    """The joint density near some whitened effects, from one solve there and at a nudge in each."""

    whitened: Tensor  # [member, effect]
    expansion: Expansion  # whose draws are the point and then the nudges
    nudge: float
    density: Tensor
    pull: Tensor  # its gradient in the whitened effects
    cross: Tensor  # [member, whitened effect, column]: the likelihood's second derivatives
    observed: Tensor  # [member, effect, effect]: the density's curvature
    inverse: Tensor  # of that or, where it is not positive definite, of the expected curvature
    newton: Tensor  # the step to the mode
    slack: Tensor  # its length, in posterior SDs


class Conditional:
    """Some subjects' joint densities at one theta, whose Omega has the Cholesky `factor`."""

    def __init__(self, problem: Problem, cases: Cases, theta: Tensor, factor: Tensor) -> None:
        self.problem, self.cases, self.theta, self.factor = problem, cases, theta, factor
        self.unit = torch.eye(problem.n_effects, dtype=torch.float64)
        self._nudge = _NUDGE if problem.solver.algorithm == "exact" else _ADAPTIVE_NUDGE
        self._nudges = self._nudge * torch.cat([torch.zeros_like(self.unit[:1]), self.unit])

    def expand(self, whitened: Tensor) -> Expansion:
        """At whitened effects [member, draw, effect]."""
        return Expansion.about(self.problem, self.theta, self.cases, whitened @ self.factor.T)

    def stencil(self, whitened: Tensor) -> Stencil:
        factor, n = self.factor, len(self.factor)
        local = self.expand(whitened[:, None] + self._nudges)
        gradient = local.gradient[:, 0]
        cross = (local.gradient[:, 1:] - gradient[:, None]) / self._nudge
        second = cross[..., :n] @ factor
        observed = self.unit - (second + second.mT) / 2
        root, failed = torch.linalg.cholesky_ex(observed)
        if failed.any():
            columns = local.information(self.cases, whitened.new_ones(len(whitened), 1))[0]
            expected = torch.linalg.cholesky_ex(self.unit + factor.T @ columns[:, :n, :n] @ factor)[0]
            root = torch.where(failed[:, None, None] > 0, expected, root)
        half = torch.linalg.solve_triangular(root, self.unit, upper=False)
        inverse, pull = half.mT @ half, gradient[:, :n] @ factor - whitened
        newton = (inverse @ pull[..., None])[..., 0]
        density = local.likelihood[:, 0] - whitened.square().sum(1) / 2
        slack = (newton * pull).sum(1).abs().sqrt()
        return Stencil(whitened, local, self._nudge, density, pull, cross, observed, inverse, newton, slack)

    def sharpen(self, start: Tensor) -> Stencil:
        """Return the stencil at the modes nearest to `start` [member, effect].

        The objective's determinant is not stationary at the mode, so it needs many more digits of it than
        Fisher scoring gives in a few steps.
        """
        here = self.stencil(start)
        if (here.slack < _SHARP).all():
            return here
        mode, step = start.clone(), torch.zeros_like(start)
        best = start.new_full((len(start),), -torch.inf)
        active, part, length = torch.arange(len(start)), self, torch.zeros_like(best)
        last = torch.full_like(best, _LAST_STEP)
        for _ in range(_MAX_ITERATIONS):
            better = (here.density > best[active]) & here.slack.isfinite()
            moved, refused, newton = active[better], active[~better], here.newton[better]
            # A refused step may have crossed a kink, which only ever shorter steps close in on.
            step[refused], length[refused], last[refused] = step[refused] / 4, length[refused] / 4, _SHARP
            mode[moved], best[moved], length[moved] = (
                x[better] for x in (here.whitened, here.density, here.slack)
            )
            step[moved] = newton / (newton.norm(dim=1, keepdim=True) / _LONGEST_STEP).clamp(min=1)
            remaining = (length > last).nonzero()[:, 0]
            if not len(remaining):
                break
            if len(remaining) < len(active):
                active = remaining
                part = Conditional(self.problem, self.cases.take(active.numpy()), self.theta, self.factor)
            here = part.stencil(mode[active] + step[active])
        return self.stencil(mode + step * (length <= last)[:, None])
