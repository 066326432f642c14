"""A fit joined to data, and what it solves there. The diagnostics of one report share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.reading import DataSource
from pysciml.estimation import simulation
from pysciml.estimation.cases import Cases
from pysciml.estimation.context import reproducible
from pysciml.estimation.individuals import find_modes
from pysciml.estimation.result import Fit

# Fewer cannot place the ends of an interval.
_FEWEST_REPLICATES = 20
_shared: ContextVar["Binding | None"] = ContextVar("binding", default=None)


class Binding:
    def __init__(self, fit: Fit, data: DataSource | None) -> None:
        self._fit, (self.problem, self.predictor) = fit, fit.bind(data)
        self._simulated: dict[tuple[int, int], np.ndarray] = {}

    @classmethod
    def of(cls, fit: Fit, data: DataSource | None) -> "Binding":
        """Return the one that is being shared if it is of these two, and otherwise a new one."""
        shared = _shared.get()
        return shared if shared and shared._fit is fit and shared.problem.data is data else cls(fit, data)

    @contextmanager
    def sharing(self) -> Iterator[None]:
        token = _shared.set(self)
        try:
            yield
        finally:
            _shared.reset(token)

    def simulate(self, replicates: int, seed: int) -> np.ndarray:
        """Return [observation, replicate]: new patients' measurements, as `Fit.simulate` draws them."""
        simulation.check_replicates(self.problem, replicates, _FEWEST_REPLICATES)
        if (replicates, seed) not in self._simulated:
            values = np.empty((self.problem.data.n_observations, replicates))
            parts = simulation.simulate_in_parts(self.problem, self.predictor, replicates, seed)
            with reproducible(), torch.no_grad():
                for rows, _, part in parts:
                    values[rows] = part.numpy()
            values.flags.writeable = False
            self._simulated = {(replicates, seed): values}
        return self._simulated[replicates, seed]

    @cached_property
    def typical(self) -> pd.Series:
        """PRED: each observation's prediction with every random effect at 0."""
        problem = self.problem
        with reproducible(), torch.no_grad():
            solution = problem.solve_typical(problem.population.initial[None], Cases.whole(problem.schedule))
        problem.solver.check(solution.failures)
        return pd.Series(solution.predictions[:, 0].numpy())

    @cached_property
    def modes(self) -> Tensor:
        """[subject, effect]: the most probable random effects, given all of a subject's samples."""
        with reproducible():
            return find_modes(self.problem).mean
