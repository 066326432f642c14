"""Solving doses that have not been given, for every draw of the patient's posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from pysciml.data.dataset import Dataset
from pysciml.dosing.patient import dose_covariates
from pysciml.dosing.posterior import Posterior
from pysciml.dosing.regimen import Course
from pysciml.dosing.targets import quantity
from pysciml.errors import SolveError
from pysciml.estimation.cases import Cases
from pysciml.estimation.problem import Problem
from pysciml.language.expression import Expression
from pysciml.language.model import Compartment, Endpoint, Model
from pysciml.language.system import system_of
from pysciml.solvers.interface import FAILURE_MESSAGES, Failure, Input, Solution

# Records by column.
Rows = dict[str, np.ndarray]

# Names that a user's model is unlikely to hold.
OCCASION, _AREA = "occasion_for_dosing", "area_for_dosing"
_AREA_SO_FAR = Expression("symbol", label=_AREA)
_EVENT_COLUMNS = ("TIME", "EVID", "AMT", "RATE", "TINF", "II", "ADDL", "SS", "CMT", "DVID")


def with_area(model: Model, endpoints: tuple[Endpoint, ...]) -> Model:
    """Return the model with one endpoint: the running integral of the sum of these.

    The solver then integrates it across every dose and lag, where a grid of times would miss some.
    """
    area = _area_under(*(endpoint.prediction for endpoint in endpoints))
    reading = replace(endpoints[0], name=_AREA, prediction=_AREA_SO_FAR)
    return replace(model, compartments=(*model.compartments, area), endpoints=(reading,))


# Equations are analysed once for each compartment object, so the same one is handed out again.
@lru_cache(maxsize=32)
def _area_under(first: Expression, *others: Expression) -> Compartment:
    return Compartment(_AREA, sum(others, first), {}, zero_order=False, on=True)


@dataclass(frozen=True, eq=False)
class Future:
    """A course that begins at `start` as a new occasion, after the patient's records or without them."""

    posterior: Posterior
    course: Course
    start: float
    interval: float = 0.0
    repeats: int = 0
    steady: bool = False
    after_records: bool = False

    @property
    def model(self) -> Model:
        return self.posterior.problem.solver.model

    def solve(
        self,
        doses: np.ndarray,
        times: np.ndarray,
        endpoints: tuple[Endpoint, ...],
        *,
        area: bool = False,
        draws: Tensor | None = None,
        highest: bool = False,
    ) -> Tensor:
        """Return the endpoints' sum [dose, time, draw] at rising times from `start`; NaN where unsolved.

        Args:
            area: Return its running integral instead.
            draws: [dose, draw]: which of the posterior's draws each dose gets. By default, all.
            highest: Keep only the highest over the times, so that many times need little memory.
        """
        if draws is None and len(doses) > 2 and self._superposes(endpoints):
            least, most = self.solve(doses[[0, -1]], times, endpoints, area=area)
            curves = (least.lerp(most, share) for share in (doses - doses[0]) / (doses[-1] - doses[0]))
            return torch.stack([curve.amax(0, keepdim=True) if highest else curve for curve in curves])
        model = with_area(self.model, endpoints) if area else self.model
        numbers = [1] if area else [self.model.endpoints.index(endpoint) + 1 for endpoint in endpoints]
        problem = self.bind(model, self.rows(times, numbers), doses)
        results: list[Tensor] = []
        for solution in self._solutions(problem, draws):
            if not results and solution.failed[0].all():
                source, dose = self.posterior.problem.data.source, quantity(doses[0], model.dose_unit)
                raise SolveError(f"{source}: with {dose}, {FAILURE_MESSAGES[solution.failures[0, 0, 0]]}")
            values = solution.predictions.reshape(len(solution.failures), len(times), len(numbers), -1).sum(2)
            values = values.amax(1, keepdim=True) if highest else values
            results.append(values.masked_fill(solution.failed[:, None], torch.nan))
        return torch.cat(results)

    def _solutions(self, problem: Problem, draws: Tensor | None) -> Iterator[Solution]:
        """Solve the rising doses, a few at a time."""
        cases, effects = Cases.whole(problem.schedule), self.effects
        if draws is None and self.steady and not problem.solver.system.is_linear:
            yield from self._until_saturated(problem, cases)
            return
        for members in problem.parts(cases, len(effects) if draws is None else draws.shape[1]):
            own = effects.expand(len(members), -1, -1) if draws is None else effects[draws[members]]
            yield self.run(problem, cases.take(members), own)

    def _until_saturated(self, problem: Problem, cases: Cases) -> Iterator[Solution]:
        """Give up on a draw once a rising dose has taken its steady state away.

        A vain search costs about as much as two others, whereas effects of NaN fail at once.
        """
        effects, settled = self.effects[None].clone(), np.zeros(len(self.effects), bool)
        for member in np.arange(len(cases))[:, None]:
            solution = self.run(problem, cases.take(member), effects)
            outcomes = solution.failures[0, :, 0]
            effects[0, settled & (outcomes == Failure.NO_STEADY_STATE)] = torch.nan
            settled |= outcomes == Failure.SOLVED
            yield solution

    def _superposes(self, endpoints: tuple[Endpoint, ...]) -> bool:
        """Say whether the equations make the endpoints' sum, at any time, a straight line in the dose."""
        system = system_of(with_area(self.model, endpoints))
        # At a modelled rate, a larger dose takes longer.
        return (
            system.is_linear
            and not {"AMT", "RATE", *self._following} & {*system.inputs}
            and all(part.rate != -1 for part in self.course.parts)
        )

    def run(self, problem: Problem, cases: Cases, effects: Tensor) -> Solution:
        """Solve a problem from `bind`. The posterior's shift applies to the new occasion alone."""
        theta, subjects, shift = problem.population.initial[None], cases.batch.subjects, self.posterior.shift
        inputs = problem.inputs(theta, subjects, effects)
        if shift.any():
            moved = problem.inputs(theta, subjects, effects + pad(shift, (0, effects.shape[2] - len(shift))))
            occasions = problem.solver.occasions
            coming = torch.arange(occasions.max() + 1) == occasions.max()
            for name in self.model.random_effects:
                new, old = (torch.atleast_3d(each[name].values) for each in (moved, inputs))
                inputs[name] = Input(torch.where(coming, new, old), "occasion", groups=occasions)
        return problem.solver.solve(cases.batch, inputs, effects.shape[1])

    @cached_property
    def effects(self) -> Tensor:
        posterior = self.posterior
        kept = posterior.effects if self.after_records else posterior.effects[:, : posterior.problem.n_etas]
        return torch.cat([kept, posterior.next_occasion], 1)

    def rows(self, times: np.ndarray, endpoints: Sequence[int]) -> Rows:
        """Return the records, with AMT NaN where a candidate goes, and DVID as the endpoint's number."""
        parts = self.course.parts
        doses = self._new_rows(
            TIME=self.start + np.array([part.offset for part in parts]),
            EVID=1,
            AMT=[part.amount or np.nan for part in parts],
            RATE=[part.rate for part in parts],
            TINF=[part.duration for part in parts],
            CMT=[part.compartment for part in parts],
            II=self.interval,
            ADDL=self.repeats,
            SS=self.steady,
        )
        samples = self._new_rows(
            TIME=self.start + times.repeat(len(endpoints)), DVID=np.tile(endpoints, len(times))
        )
        rows = join(doses, samples)
        rows = take(rows, np.argsort(rows["TIME"], kind="stable"))
        if not self.after_records:
            return rows
        # A row's occasion applies on the way to it, so the last one has to be closed by a row of its own.
        past = self._past_rows()
        closing = self._new_rows(TIME=np.array([self.start]), EVID=2) | {OCCASION: past[OCCASION][-1:]}
        return join(past, closing, rows)

    def bind(self, model: Model, rows: Rows, doses: np.ndarray) -> Problem:
        """Return the problem in which each candidate dose is a subject with these rows."""
        patient, size = self.posterior.problem, len(rows["TIME"])
        table = take(rows, np.tile(np.arange(size), len(doses)))
        candidate, planned = doses.repeat(size), table[OCCASION] < 0
        table["AMT"] = np.where(np.isnan(table["AMT"]), candidate, table["AMT"])
        by_rate = planned & (table["RATE"] > 0)
        table["RATE"][by_rate] = table["AMT"][by_rate] / table["TINF"][by_rate]
        for name, ratio in self._following.items():
            table[name] = np.where(planned, ratio * candidate, table[name])
        labels = np.array([0, *(endpoint.dvid for endpoint in model.endpoints)], dtype=object)
        table |= {
            "ID": np.arange(len(doses)).repeat(size),
            "DVID": labels[table["DVID"].astype(int)],
            "MDV": table["EVID"] != 0,
        }
        data = Dataset(pd.DataFrame(table), "the planned doses", np.tile(np.arange(size) + 1, len(doses)))
        options = self.posterior.fit.solver_options
        # The area under a nonlinear endpoint is no longer a linear system.
        options = options._replace(algorithm="auto") if options.algorithm == "exact" else options
        problem = Problem(options.solver(replace(model, occasions=OCCASION), data))
        problem.offsets = patient.offsets.expand(len(doses), -1)
        problem.fills = {name: value.expand(len(doses)) for name, value in patient.fills.items()}
        return problem

    @cached_property
    def _following(self) -> dict[str, float]:
        ratios = dose_covariates(self.model, self.posterior.problem.data)
        return {name: ratio for name, ratio in ratios.items() if ratio}

    @cached_property
    def _covariates(self) -> dict[str, pd.Series]:
        data = self.posterior.problem.data
        names = (covariate.name for covariate in self.model.covariates)
        # One that only stands in for another need not be there.
        return {name: data.column(name) for name in names if name not in _EVENT_COLUMNS and data.has(name)}

    def _new_rows(self, **columns: object) -> Rows:
        """Return rows of the new occasion, with each covariate at its latest value."""
        size = np.size(columns["TIME"])  # type: ignore[arg-type]
        rows = {name: np.full(size, columns.get(name, 0), float) for name in _EVENT_COLUMNS}
        for name, cells in self._covariates.items():
            rows[name] = cells.ffill().to_numpy()[-1:].repeat(size)
        return rows | {OCCASION: np.full(size, -1)}

    def _past_rows(self) -> Rows:
        """Return the patient's records. Samples stay, unpredicted, since any row can move a covariate."""
        problem = self.posterior.problem
        records = problem.schedule.records
        return {
            "TIME": records["time"],
            "EVID": np.where(records["dose"] | records["reset"], records["dose"] + 3 * records["reset"], 2),
            "AMT": records["amount"],
            "RATE": records["rate"],
            "TINF": records["duration"],
            "II": records["interval"],
            "ADDL": records["additional"],
            "SS": records["steady"],
            "CMT": records["compartment"] * np.where(records["dose"], 1, records["switch"]),
            "DVID": np.zeros(len(records)),
            OCCASION: problem.solver.occasions,
        } | {name: cells.to_numpy() for name, cells in self._covariates.items()}


def join(*tables: Rows) -> Rows:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def take(rows: Rows, positions: np.ndarray) -> Rows:
    return {name: column[positions] for name, column in rows.items()}
