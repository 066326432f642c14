"""The Fit: what every method returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pysciml.data.dataset import Dataset
from pysciml.data.reading import DataSource
from pysciml.estimation import prediction
from pysciml.estimation.context import reproducible
from pysciml.estimation.extrapolation import warn_of_extrapolation
from pysciml.estimation.population import Population
from pysciml.estimation.prediction import Given, Predictor
from pysciml.estimation.problem import Problem
from pysciml.language.model import Model
from pysciml.solvers.solver import Solver


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model.

    Attributes:
        model: The model at its estimates. A covariate network's effects are not in it.
        estimates: By name: `estimate`, `se`, `rse` (percent), `fixed` and `unit`.
        ofv: -2 log likelihood, without n log(2 pi) as in NONMEM. FOCE-I gives its own approximation. MMPK's
            is by importance sampling, with each subject under a covariate network that never saw them.
        pareto_k: By subject. Over 0.7, that subject's share of a sampled OFV is unreliable. NaN for FOCE-I.
        training: A row for each epoch of MMPK's encoder, or each step of FOCE-I.
        notes: What to know before trusting the numbers.
    """

    model: Model
    data: Dataset
    method: object
    estimates: pd.DataFrame
    ofv: float
    pareto_k: pd.Series
    converged: bool
    training: pd.DataFrame
    notes: tuple[str, ...]
    engine: str
    threads: int | None
    _predictor: Callable[[Problem], Predictor]

    @property
    def omega(self) -> pd.DataFrame:
        """The covariance of the random effects between subjects."""
        names = self.model.random_effects
        sds = np.array([self.model.values[f"iiv_sd({name})"] for name in names])
        return pd.DataFrame(self.model.correlation_matrix * np.outer(sds, sds), names, names)

    def predict(
        self, data: DataSource | None = None, given: Given = "history", *, level: float = 0.9
    ) -> pd.DataFrame:
        """Return a row for each observation, with the predictive median and interval of its measured value.

        Args:
            data: By default, the fitted data. Leave DV empty on a row to forecast it.
            given: "covariates" uses no measurement of the patient, and "history" only earlier ones.
                "all" uses every one, the predicted one included: that is reconstruction, not prediction.
        """
        with reproducible(), torch.no_grad():
            problem, predictor = self._bind_new(data)
            groups = problem.by_occasions()
            if not groups:
                return prediction.predict(problem, predictor, given, level)
            tables = [
                prediction.predict(*self.bind(problem.data.select(ids)), given, level).set_axis(rows)
                for ids, rows in groups
            ]
            return pd.concat(tables).sort_index()

    def simulate(self, data: DataSource | None = None, *, replicates: int = 1, seed: int = 0) -> pd.DataFrame:
        """Return new, simulated patients with the doses, sample times and covariates of `data`.

        `individual` is without residual error, `DV` is with it, and `observation` is the row in
        `data.observations`.
        """
        with reproducible(), torch.no_grad():
            return prediction.simulate(*self._bind_new(data), replicates, seed)

    def bind(self, data: DataSource | None = None) -> tuple[Problem, Predictor]:
        """For diagnostics: the fitted model joined to `data`. The estimates are its initial theta."""
        data = self.data if data is None else data
        problem = Problem(Solver(self.model, data, engine=self.engine, threads=self.threads))
        return problem, self._predictor(problem)

    def _bind_new(self, data: DataSource | None) -> tuple[Problem, Predictor]:
        problem, predictor = self.bind(data)
        columns = [
            *(c.name for c in self.model.covariates),
            *(getattr(self.method, "covariates", None) or ()),
        ]
        warn_of_extrapolation(self.data, problem.data, columns)
        return problem, predictor

    def __repr__(self) -> str:
        shown = pd.DataFrame(
            [
                (f"{estimate:.4g}", "fixed" if fixed else _two_digits(se), _two_digits(rse), unit)
                for estimate, se, rse, fixed, unit in self.estimates.itertuples(index=False)
            ],
            list(self.estimates.index),
            ["estimate", "se", "rse %", "unit"],
        )
        measured = self.data.observations["DV"].count()
        return "\n".join(
            [
                f"{self.model.name} fitted by {self.method} on the {self.engine} engine",
                f"{self.data.source}: {self.data.n_subjects} subjects, {measured} measurements",
                f"OFV {self.ofv:.2f}, {'converged' if self.converged else 'NOT converged'}",
                shown.to_string(),
                *(f"Note: {note}" for note in self.notes),
            ]
        )


def _two_digits(value: float) -> str:
    return "-" if np.isnan(value) else f"{float(f'{value:.2g}'):g}"


def tabulate_estimates(
    population: Population, theta: Tensor, covariance: Tensor, unidentified: Tensor
) -> pd.DataFrame:
    """Return `Fit.estimates`, with standard errors by the delta method."""
    jacobian = torch.autograd.functional.jacobian(population.values, theta)
    se = (
        (jacobian @ covariance @ jacobian.T)
        .diagonal()
        .sqrt()
        .masked_fill(unidentified | ~population.free, torch.nan)
    )
    model = population.to_model(theta)
    units = {parameter.name: parameter.unit for parameter in model.parameters}
    units |= {f"additive_sd({endpoint.name})": endpoint.unit for endpoint in model.endpoints}
    table = pd.DataFrame(
        {"estimate": map(float, model.values.values()), "se": se}, pd.Index(population.names, name="name")
    )
    return table.assign(
        rse=100 * table["se"] / table["estimate"].abs(),
        fixed=(~population.free).numpy(),
        unit=[units.get(name, "") for name in population.names],
    )
