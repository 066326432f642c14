"""A model joined to a dataset: predictions and likelihood as functions of theta and the random effects."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pysciml.data.schedule import partition
from pysciml.estimation.cases import Cases, Gathered
from pysciml.estimation.likelihood import Derivatives, Observations, Residuals
from pysciml.estimation.population import LINKS, Population
from pysciml.language.model import Parameter
from pysciml.language.residual import Fixed
from pysciml.solvers.device import CPU
from pysciml.solvers.interface import Input, Solution, Variation
from pysciml.solvers.solver import Solver

# Work is done in parts of about this many records times draws, to bound memory.
_RECORDS_AT_ONCE = {"julia": 1_000_000, "torch": 100_000}


class Problem:
    """Random effects are [member, draw, effect]: the etas, then each occasion's effects.

    Attributes:
        offsets: [subject, eta]: what a covariate network adds to each subject's typical values.
        fills: Per-subject values that replace a covariate.
        encoder_device: Where an encoder trains. Every tensor here is on the CPU.
    """

    def __init__(self, solver: Solver, encoder_device: torch.device = CPU) -> None:
        self.solver, self.schedule, self.data = solver, solver.schedule, solver.data
        self.population = Population(solver.model)
        self.observations = Observations.read(solver.model, solver.schedule)
        self.n_etas = len(self.population.between_subjects)
        self.n_occasions = int(solver.occasions.max()) + 1 if self.population.between_occasions else 0
        self.n_effects = self.n_etas + self.n_occasions * len(self.population.between_occasions)
        self.offsets = torch.zeros(self.data.n_subjects, self.n_etas, dtype=torch.float64)
        self.fills: dict[str, Tensor] = {}
        self.encoder_device = encoder_device

    @property
    def measurements(self) -> np.ndarray:
        """Each observation's DV as it was recorded, or NaN."""
        return self.data.numbers("DV")[self.schedule.observed]

    @property
    def measured_records(self) -> np.ndarray:
        return self.schedule.observed[self.observations.measured[:, 0].numpy()]

    @property
    def measured_subjects(self) -> np.ndarray:
        return np.unique(self.data.subject[self.measured_records])

    @cached_property
    def timing_inputs(self) -> set[str]:
        """The parameters and covariates that move when a dose starts or ends."""
        options = self.solver.system.options
        timings = [*options["lag"], *options["duration"], *options["rate"]]
        return {symbol.name for timing in timings for symbol in timing.free_symbols}

    @cached_property
    def timing_effects(self) -> list[int]:
        """The random effects of those parameters."""
        owners = self.population.between_subjects + self.population.between_occasions * self.n_occasions
        return [effect for effect, name in enumerate(owners) if name in self.timing_inputs]

    def by_occasions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the IDs and the observations of the sampled subjects with each number of occasions.

        Every subject here has as many effects as the one with most, which would change a prediction's draws.
        If all have the same number there is nothing to split, and the list is empty.
        """
        if not self.n_occasions:
            return []
        counts = np.maximum.reduceat(self.solver.occasions, self.data.first_record)
        if counts.min() == counts.max():
            return []
        sampled = counts[self.solver.batch.owner]
        return [(self.data.ids[counts == n], np.flatnonzero(sampled == n)) for n in np.unique(sampled)]

    @contextmanager
    def shifted(self, shifts: Tensor | float) -> Iterator[None]:
        """Add to the offsets for a while."""
        offsets, self.offsets = self.offsets, self.offsets + shifts
        try:
            yield
        finally:
            self.offsets = offsets

    def cholesky(self, theta: Tensor) -> Tensor:
        return self.population.cholesky(theta, self.n_occasions)

    def parts(self, cases: Cases, draws: int) -> list[np.ndarray]:
        """Split the members into runs that fit in memory."""
        first, stop, _ = cases.batch.spans.T
        costs = (stop - first + self.n_effects) * draws + cases.batch.counts * self.n_effects**2
        return partition(costs, _RECORDS_AT_ONCE[self.solver.engine])

    def inputs(self, theta: Tensor, subjects: np.ndarray, effects: Tensor) -> dict[str, Input]:
        """Return the individual values of every parameter that is estimated or varies."""
        population = self.population
        etas, offsets = effects.unbind(2), self.offsets[subjects, None].unbind(2)
        inputs = {name: Input(values[subjects, None]) for name, values in self.fills.items()}
        for parameter, normal in zip(population.model.parameters, theta[:, None].unbind(2), strict=False):
            name, to_value = parameter.name, LINKS[parameter.distribution].to_value
            if parameter.iiv_sd is not None:
                eta = population.between_subjects.index(name)
                normal = normal + offsets[eta] + etas[eta]
            if parameter.iov_sd is not None:
                values = to_value(normal[..., None] + effects[..., self._kappas(name)])
                inputs[name] = Input(values, "occasion", Variation.NEXT_VALUE, self.solver.occasions)
            elif parameter.iiv_sd is not None or not isinstance(parameter.value, Fixed):
                inputs[name] = Input(to_value(normal))
        return inputs

    def solve(self, theta: Tensor, cases: Cases, effects: Tensor) -> Solution:
        return self.solver.solve(
            cases.batch, self.inputs(theta, cases.batch.subjects, effects), effects.shape[1]
        )

    def solve_typical(self, theta: Tensor, cases: Cases) -> Solution:
        """Solve with every random effect at 0."""
        return self.solve(theta, cases, theta.new_zeros(len(cases), 1, self.n_effects))

    def linearise(
        self, theta: Tensor, cases: Cases, effects: Tensor, *, in_theta: bool = False
    ) -> tuple[Solution, Tensor]:
        """At effects [member, effect], return the solution for one draw, and its Jacobian.

        Its columns are the effects and then, if `in_theta`, the model's parameters.
        """
        solution, jacobian = self.linearise_draws(theta, cases, effects[:, None], in_theta=in_theta)
        return solution, jacobian[:, 0]

    def linearise_draws(
        self, theta: Tensor, cases: Cases, effects: Tensor, *, in_theta: bool = False
    ) -> tuple[Solution, Tensor]:
        """As `linearise`, at effects [member, draw, effect]. The Jacobian is [prediction, draw, column]."""
        inputs = self.inputs(theta, cases.batch.subjects, effects)
        wanted, columns = self._directions[in_theta]
        solution, raw = self.solver.linearise(cases.batch, inputs, [p.name for p in wanted], effects.shape[1])
        slopes = [LINKS[p.distribution].slope(inputs[p.name].values) for p in wanted]
        by_member = torch.cat([torch.atleast_3d(x).expand(*effects.shape[:2], -1) for x in slopes], 2)
        return solution, (raw * by_member.index_select(0, cases.owner)) @ columns

    def residuals(self, theta: Tensor, cases: Cases) -> Residuals:
        samples = self._samples(cases)
        cells = (cases.owner if len(theta) > 1 else 0, samples.endpoint)
        constant, proportional = (sds[..., None][cells] for sds in self.population.error_sds(theta))
        return Residuals(samples.observations, constant, proportional)

    def is_evidence(self, cases: Cases) -> Tensor:
        """Return [prediction, 1]: whether each sample counts in the likelihood."""
        return self._samples(cases).is_evidence

    def derivatives(self, residuals: Residuals, cases: Cases, predictions: Tensor) -> Derivatives:
        """Return the likelihood's derivatives, which are 0 for a sample that is not evidence."""
        terms, ignored = residuals.derivatives(predictions), self._samples(cases).ignored
        return terms if ignored is None else Derivatives(*(x.masked_fill(ignored, 0) for x in terms))

    def error_parts(self, cases: Cases) -> tuple[Tensor, Tensor]:
        """Return which error is each evidence sample's constant part, and which its proportional part.

        Both are [prediction, error], of 0 and 1.
        """
        return self._samples(cases).error_parts

    def log_likelihood(self, theta: Tensor, cases: Cases, solution: Solution) -> Tensor:
        """Return log p(evidence | effects) as [member, draw]. A draw that cannot be solved is impossible."""
        densities = self.residuals(theta, cases).log_likelihood(solution.predictions)
        if (ignored := self._samples(cases).ignored) is not None:
            densities.masked_fill_(ignored, 0)
        return cases.total(densities).masked_fill(solution.failed, -math.inf)

    def log_prior(self, theta: Tensor, effects: Tensor) -> Tensor:
        """Return the normalised log density of the effects, as [member, draw]."""
        factor = self.cholesky(theta)
        inverse = torch.linalg.solve_triangular(
            factor, torch.eye(self.n_effects, dtype=torch.float64), upper=False
        )
        constant = (
            factor.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
            + self.n_effects * math.log(2 * math.pi) / 2
        )
        # With the draws innermost, the sum is several times as fast.
        return -0.5 * (inverse @ effects.mT).square().sum(1) - constant

    def log_joint(self, theta: Tensor, cases: Cases, effects: Tensor) -> Tensor:
        return self.log_likelihood(theta, cases, self.solve(theta, cases, effects)) + self.log_prior(
            theta, effects
        )

    def refuse_samples(self, samples: np.ndarray, message: str) -> None:
        """Raise at the first of these observations, if there is one. `message` may show its DV as {0}."""
        wrong = np.zeros(self.data.n_records, bool)
        wrong[self.schedule.observed[samples]] = True
        self.data.refuse(wrong, message, self.data.column("DV"))

    def check_evidence(self, cases: Cases) -> None:
        samples = cases.batch.observations
        self.refuse_samples(
            samples[(self.is_evidence(cases) & self.observations.unusable[samples])[:, 0].numpy()],
            "DV is {0}, which a proportional or log-normal error cannot give. Put the assay's limit in "
            "DV with CENS 1, set MDV 1, or use ps.Combined.",
        )

    def explain_impossible(self, theta: Tensor, cases: Cases) -> None:
        """Raise the reason why these cases have no likelihood at their typical values."""
        solution = self.solve_typical(theta, cases)
        self.solver.check(solution.failures)
        densities = self.residuals(theta, cases).log_likelihood(solution.predictions)
        self.refuse_samples(
            cases.batch.observations[(self.is_evidence(cases) & ~densities.isfinite())[:, 0].numpy()],
            "DV is {0} where the model predicts 0, as before the first dose or within a lag, and its error "
            "shrinks to 0 there. Set MDV 1, use ps.Combined, or check the initial values.",
        )

    def _samples(self, cases: Cases) -> Gathered:
        if self.observations not in cases.gathered:
            batch = cases.batch
            observations = self.observations.take(torch.from_numpy(batch.observations))
            known = torch.from_numpy(batch.position < cases.known[batch.owner])[:, None]
            evidence = known & observations.measured
            endpoint = torch.from_numpy(self.schedule.endpoint[batch.observations]).long()
            ignored = None if evidence.all() else ~evidence
            parts = (
                self.population.constant[endpoint] * evidence,
                self.population.proportional[endpoint] * evidence,
            )
            cases.gathered[self.observations] = Gathered(observations, endpoint, evidence, ignored, parts)
        return cases.gathered[self.observations]

    @cached_property
    def _directions(self) -> list[tuple[list[Parameter], Tensor]]:
        """Without and with theta: what to differentiate in, and how that sums into `linearise`'s columns."""
        population, n = self.population, self.n_effects
        parameters = population.model.parameters
        wanted, blocks = [], []
        for position, parameter in enumerate(parameters):
            block = torch.zeros(self.n_occasions if parameter.iov_sd else 1, n + len(parameters)).double()
            block[:, n + position] = 1
            if parameter.iiv_sd is not None:
                block[:, population.between_subjects.index(parameter.name)] = 1
            if parameter.iov_sd is not None:
                block[:, self._kappas(parameter.name)] = torch.eye(self.n_occasions)
            if parameter.sds or not isinstance(parameter.value, Fixed):
                wanted.append(parameter)
                blocks.append(block)
        varying = torch.cat([block[:, :n] for p, block in zip(wanted, blocks, strict=True) if p.sds])
        return [([p for p in wanted if p.sds], varying), (wanted, torch.cat(blocks))]

    def _kappas(self, name: str) -> slice:
        varying = self.population.between_occasions
        return slice(self.n_etas + varying.index(name), self.n_effects, len(varying))
