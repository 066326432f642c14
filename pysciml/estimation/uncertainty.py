"""Standard errors from a likelihood's curvature and its subjects' gradients, for every method."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, get_args

import torch
from torch import Tensor

from pysciml.errors import suggest
from pysciml.estimation.marginal import FEWEST_DRAWS, Marginal, affordable_draws, is_skewed
from pysciml.estimation.maximisation import Surface, standard_axes
from pysciml.estimation.problem import Problem
from pysciml.estimation.profile import NEAR_QUADRATIC, Plausible, Profiles, Terrain, weak_parameters
from pysciml.estimation.roaming import Roaming

StandardErrors = Literal["sandwich", "hessian", "score"]

# In standard errors. The differences must span the kinks that a lag or duration puts into a likelihood.
SPAN_OVER_KINKS = 0.5
# In standard errors. Where a smooth likelihood is near quadratic, one difference this short does for two.
_ONE_SIDED_SPAN = 0.05
# Subjects times draws. With as many, a standard error's own sampling error is about 1%.
_ENOUGH_DRAWS = 16_384
# Along a direction with less information, the standard error is over 3 on the log scale: a factor of 20.
_LEAST_INFORMATION = 1 / 9
# Curvature per natural step that is too negative to be the rounding of a flat direction.
_SADDLE = -0.5


class _Likelihood(Surface, Protocol):
    def gradients(self, thetas: Tensor) -> Tensor:
        """Return the gradient at each of thetas [point, value]."""


class Uncertainty(NamedTuple):
    covariance: Tensor  # of theta; NaN if there is none
    unidentified: Tensor  # the values that the data do not determine
    saddle: bool = False
    promised: float = 0.0  # the fall in OFV that Newton's step from here expects
    notes: tuple[str, ...] = ()
    plausible: tuple[Plausible, ...] = ()  # along the profiles of weakly informed parameters
    degrees: Tensor | float = math.inf  # by value: the degrees of freedom of its standard error
    by_hessian: Tensor | None = None  # the covariance that the likelihood's curvature gives, if that differs

    @property
    def lowest(self) -> Plausible | None:
        """The best point of any profile, if its OFV is lower than the estimates'."""
        return min((p for p in self.plausible if p.rise < 0), key=lambda point: point.rise, default=None)

    @classmethod
    def unknown(cls, theta: Tensor) -> "Uncertainty":
        return cls(
            theta.new_full((len(theta), len(theta)), math.nan), torch.zeros_like(theta, dtype=torch.bool)
        )


def check_kind(kind: object) -> None:
    if kind is not None and kind not in get_args(StandardErrors):
        raise ValueError(f"standard_errors cannot be {kind!r}. {suggest(kind, get_args(StandardErrors))}")


def is_far_from_maximum(problem: Problem, promised: float) -> bool:
    """Whether Newton's step promises more in OFV than sampling errors can, which give about a tenth of it."""
    return promised > 4 + int(problem.population.free.sum())


def assess(
    surface: _Likelihood,
    terrain: Callable[[], Terrain],
    steps: Tensor,
    kind: StandardErrors,
    span: float = SPAN_OVER_KINKS,
    one_sided: bool = False,
) -> Uncertainty:
    """Return the uncertainty at the surface's theta, from gradients `span` standard errors each way.

    Args:
        terrain: Gives the same likelihood in a form that a profile may move, if one is needed.
        one_sided: Whether to save a gradient along each well-informed direction.
    """
    free = surface.problem.population.free
    if not free.any():
        return Uncertainty.unknown(surface.theta)
    scores = surface.scores(surface.theta)[1].nan_to_num(0, 0, 0)
    axes, gradient = standard_axes(scores, steps, free), scores.sum(0)
    short = ((axes / steps[:, None]).norm(dim=0) < NEAR_QUADRATIC) & one_sided
    information = _observed_information(surface, gradient, axes, steps, span, short)
    inverse, flat, unidentified = _invert(information, steps, free)
    saddle = bool(torch.linalg.eigvalsh(information)[0] < _SADDLE)
    promised = float(gradient @ inverse @ gradient)
    result = Uncertainty(inverse + flat, unidentified, saddle, promised)
    weak = [i for i in weak_parameters(surface.problem.population, inverse, steps) if not unidentified[i]]
    if weak and not is_far_from_maximum(surface.problem, promised):
        profiles = Profiles(terrain(), steps, inverse)
        points = (point for i in weak for side in (-1, 1) for point in profiles.trace(i, side))
        result = result._replace(plausible=tuple(points))
    if kind == "hessian":
        return result
    # Scores sum to 0 at the minimum, so it takes more subjects than values to span every direction.
    if int(scores.any(1).sum()) <= int(free.sum()):
        note = f"Standard errors are from the Hessian: {kind} ones need more subjects than estimates."
        return result._replace(notes=(note,))
    result = result._replace(by_hessian=result.covariance)
    if kind == "sandwich":
        influence = scores[scores.any(1)] @ inverse
        # Satterthwaite's, as a few subjects can carry a sandwich (Pan and Wall 2002, doi:10.1002/sim.1142).
        squares = influence.square()
        degrees = (2 * len(squares) * squares.mean(0).square() / squares.var(0)).nan_to_num(math.inf)
        return result._replace(covariance=influence.T @ influence + flat, degrees=degrees)
    scaled = (scores * steps)[:, free]
    inverse, flat, uninformed = _invert(scaled.T @ scaled, steps, free)
    return result._replace(covariance=inverse + flat, unidentified=unidentified | uninformed)


def assess_by_sampling(
    problem: Problem,
    theta: Tensor,
    effects: Tensor,
    steps: Tensor,
    kind: StandardErrors,
    draws: int = 0,
) -> Uncertainty:
    """As `assess`, for the importance-sampled likelihood. `effects` are near each subject's posterior.

    Args:
        draws: More than the default for each subject, to be used unless the cohort is large.
    """
    if not is_skewed(problem):
        few = affordable_draws(problem, 64, 100_000)
        enough = 2 ** int(math.log2(max(FEWEST_DRAWS, _ENOUGH_DRAWS / len(problem.measured_subjects))))
        draws = max(few, min(draws, enough))
        marginal = Marginal(problem, theta, effects, draws, wide=True)

        def terrain() -> Roaming:
            return Roaming(Marginal(problem, theta, effects, few) if draws > few else marginal, steps, few)

        return assess(marginal, terrain, steps, kind, one_sided=not problem.timing_inputs)
    marginal = Marginal(problem, theta, effects, affordable_draws(problem, 512, 500_000))
    marginal.resample(16 * affordable_draws(problem, 512, 500_000))
    # Picking draws anew at each point of a profile would take longer than the fit.
    return assess(marginal, lambda: Roaming(marginal, steps, None), steps, kind)


def _observed_information(
    surface: _Likelihood, gradient: Tensor, axes: Tensor, steps: Tensor, span: float, one_sided: Tensor
) -> Tensor:
    """Return the curvature in the free values, per step. `gradient` is that at the surface's theta."""
    theta, free = surface.theta, surface.problem.population.free
    up = theta.new_full((len(one_sided), 1), span).masked_fill(one_sided[:, None], _ONE_SIDED_SPAN)
    found = surface.gradients(theta + torch.cat([-span * axes.T[~one_sided], up * axes.T]))
    below, above = gradient.repeat(len(up), 1), found[-len(up) :]
    below[~one_sided] = found[: -len(up)]
    curvature = ((below - above) @ axes / up.where(one_sided[:, None], 2 * up)).nan_to_num(0, 0, 0)
    to_axes = torch.linalg.inv(axes[free] / steps[free, None])
    return to_axes.T @ (curvature + curvature.T) / 2 @ to_axes


def _invert(matrix: Tensor, steps: Tensor, free: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return theta's covariance along the informed directions and the flat ones, and the values along those.

    A flat direction counts as barely informed. Taken as known, it would lend its neighbours false precision.
    """
    information, directions = torch.linalg.eigh(matrix)
    informed = information > _LEAST_INFORMATION
    unidentified = torch.zeros_like(free)
    unidentified[free] = directions[:, ~informed].square().sum(1) > 0.1
    root = torch.diag(steps)[:, free] @ directions / information.clamp(min=_LEAST_INFORMATION).sqrt()
    return root[:, informed] @ root[:, informed].T, root[:, ~informed] @ root[:, ~informed].T, unidentified
