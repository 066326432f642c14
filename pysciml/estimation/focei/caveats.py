"""What a reader should know about the point where the search ended."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from pysciml.data.dataset import show
from pysciml.estimation.focei.objective import Objective
from pysciml.estimation.problem import Problem

_LOOSE_MODE = 0.01  # in posterior SDs
_SINGULAR = 0.01  # the least eigenvalue of the correlation matrix


def caveats(objective: Objective) -> Iterator[str]:
    problem, centre, population = objective.problem, objective.centre, objective.problem.population
    if vanished := [population.names[sd] for sd in objective.vanished()]:
        yield f"The data show no variability for {', '.join(vanished)}. Remove it from the model."
    if np.linalg.eigvalsh(population.to_model(centre.theta).correlation_matrix)[0] < _SINGULAR:
        yield "Omega is at its boundary: one random effect follows from the others. Remove a correlation."
    if (loose := centre.slack > _LOOSE_MODE).any():
        yield (
            f"The objective is not smooth for {name_subjects(problem, loose)}, as when a lag ends at a "
            "sample's time. ps.MMPK(covariates=[]) does not need it to be."
        )
    if objective.laplace:
        yield "Some samples are censored, so the objective is Laplace's approximation."
    if centre.flat.any():
        yield (
            f"The posterior of {name_subjects(problem, centre.flat)} is nearly flat at its mode, where that "
            "approximation fails, so its curvature was raised. Standard errors may be too small: compare "
            "with ps.MMPK(covariates=[])."
        )


def name_subjects(problem: Problem, chosen: Tensor) -> str:
    first, *others = problem.data.ids[chosen.numpy()]
    return f"subject {show(first)}" + (f" and {len(others)} more" if others else "")
