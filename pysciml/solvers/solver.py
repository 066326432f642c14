"""The Solver: a model's predictions for a dataset, as a differentiable function of its parameters."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from pysciml.data.dataset import show
from pysciml.data.reading import DataSource, read_dataset
from pysciml.data.schedule import Batch
from pysciml.errors import JuliaError, ModelError, SolveError, suggest
from pysciml.language.model import Model
from pysciml.language.system import system_of
from pysciml.solvers.algorithms import ATOL, RTOL, choose_settings
from pysciml.solvers.binding import bind_covariate, bind_occasions, bind_schedule, smallest_amount
from pysciml.solvers.branches import find_missed_branch
from pysciml.solvers.device import CPU, choose_device
from pysciml.solvers.interface import FAILURE_MESSAGES, Engine, Failure, Input, Solution, Variation
from pysciml.solvers.julia import runtime
from pysciml.solvers.julia.engine import JuliaEngine
from pysciml.solvers.pytorch.engine import TorchEngine

# An rtol under this has no room to be tightened before rounding takes over.
_TIGHTEST = 1e-9


class Solver:
    """Call it with ``{"CL": tensor[n_subjects], ...}`` to get ``tensor[n_observations]``, in file order.

    Args:
        engine: "julia", "torch", or "auto" for Julia where it is set up and the device is the CPU.
        algorithm: "auto", "exact", "explicit" or "rosenbrock"; or DifferentialEquations.jl's "Rodas5P",
            "FBDF", "Tsit5" or "AutoTsit5", which switches between Tsit5 and Rodas5P.
        sensitivity: "forward", "adjoint" (SciMLSensitivity), or "auto" for the adjoint where that is
            installed and many inputs need gradients. Data with SS rows, and inputs given by record, always
            take forward mode.
        rtol, atol: The error allowed in a step. `atol` is an amount, and shrinks with doses under 1.
            Exact propagation works to rounding error whatever they are.
        threads: The most Julia threads to use; results do not depend on it. By default all, but one for
            equations written in Julia, which may not be safe on several.
        device: Where the PyTorch engine solves and leaves the predictions, such as "cuda". Values may come
            from any device. This has never been run on a GPU.
    """

    def __init__(
        self,
        model: Model,
        data: DataSource,
        *,
        engine: str = "auto",
        algorithm: str = "auto",
        sensitivity: str = "auto",
        rtol: float = RTOL,
        atol: float = ATOL,
        threads: int | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        if not isinstance(model, Model):
            raise ModelError(
                f"{model!r} is not a Model. Decorate a model function with @ps.model, or call a library one."
            )
        if threads is not None and threads < 1:
            raise ValueError("threads must be 1 or more, or None for all.")
        self.device = choose_device(device)
        self.model, self.data = model, read_dataset(data)
        self.engine = choose_engine(engine, self.device)
        self.system = system_of(model)
        settings = choose_settings(self.system, self.engine, algorithm, sensitivity, rtol, atol)
        self.schedule = bind_schedule(model, self.system, self.data)
        if self.schedule.records["steady"].any():
            settings = replace(settings, adjoint=None)
        self.batch = Batch.whole(self.schedule)
        self._defaults = {
            p.name: Input(torch.tensor([[float(p.value)]], dtype=torch.float64)) for p in model.parameters
        }
        self._defaults |= {
            name: bind_covariate(model, self.data, name)
            for name in self.system.inputs
            if name not in self._defaults
        }
        if settings.algorithm != "exact":
            settings = replace(
                settings, atol=atol * smallest_amount(self.system, self.schedule, self._defaults)
            )
        self._defaults = self._on_device(self._defaults)
        self._settings, self._threads = settings, threads
        self._engine = self._make_engine()

    @property
    def algorithm(self) -> str:
        """What the latest solve ran. Two names joined by "+" mean that only some subjects were stiff.

        It ends in " adjoint" if that is how its gradient is found.
        """
        return self._engine.algorithm

    def __call__(self, values: Mapping[str, torch.Tensor | ArrayLike] | None = None) -> torch.Tensor:
        """Predict every observation. A value is one number, one for each subject, or one for each record.

        A name left out takes the model's value. A network takes all its weights under its own name.

        Raises:
            SolveError: Naming the first subject and row at which the equations have no solution.
        """
        given = dict(values or {})
        for network in self.model.networks:
            if network.name in given:
                weights = _as_tensor(given.pop(network.name), self.device)
                if weights.shape != (network.size,):
                    raise ValueError(
                        f"{network.name} has shape {tuple(weights.shape)}. Give its {network.size} weights."
                    )
                given |= zip(network.weights, weights.unbind(), strict=True)
        inputs = {name: self._as_input(name, value) for name, value in given.items()}
        solution = self._solve(self.batch, inputs, 1)
        self.check(solution.failures)
        return solution.predictions.squeeze(1)

    def solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int = 1) -> Solution:
        """For estimators: solve any subjects for several draws at once. Failures are returned, not raised.

        Inputs and results are on the CPU, with the estimators' own algebra, whatever the device.
        """
        predictions, failures = self._solve(batch, self._receive(inputs, batch, draws), draws)
        return Solution(predictions.cpu(), failures)

    def linearise(
        self, batch: Batch, inputs: Mapping[str, Input], names: Sequence[str], draws: int = 1
    ) -> tuple[Solution, torch.Tensor]:
        """As `solve`, but with the Jacobian [prediction, draw, direction] in the named inputs."""
        self._require_derivatives(names)
        inputs = self._complete(self._receive(inputs, batch, draws))
        (predictions, failures), jacobian = self._engine.linearise(batch, inputs, draws, names)
        return Solution(predictions.cpu(), failures), jacobian.cpu()

    def tighten(self) -> bool:
        """Solve 10,000 times more closely from now on, unless that has no meaning. Return whether it will."""
        settings = self._settings
        if settings.algorithm == "exact" or settings.rtol < _TIGHTEST:
            return False
        self._settings = replace(settings, rtol=settings.rtol / 1e4, atol=settings.atol / 1e4)
        self._engine = self._make_engine()
        return True

    def check(self, failures: np.ndarray) -> None:
        """Raise the first of a Solution's failures."""
        if failures[..., 0].any():
            failure, record = failures[failures[..., 0] != 0][0]
            time = show(self.schedule.records["time"][record])
            remark = f"\n{self._engine.remark}" if failure == Failure.OUT_OF_DOMAIN else ""
            raise SolveError(
                f"{self.data.locate(record)}: by TIME {time}, {FAILURE_MESSAGES[failure]}{remark}"
            )

    @cached_property
    def occasions(self) -> np.ndarray:
        """Each record's occasion within its subject, from 0."""
        if self.model.occasions is None:
            return np.zeros(self.data.n_records, np.int64)
        return bind_occasions(self.model.occasions, self.data)

    def _solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int) -> Solution:
        if not self.system.is_linear and torch.is_grad_enabled():
            self._require_derivatives(
                [name for name, source in inputs.items() if source.values.requires_grad]
            )
        return self._engine.solve(batch, self._complete(inputs), draws)

    def _make_engine(self) -> Engine:
        if self.engine == "julia":
            return JuliaEngine(self.system, self._settings, self._threads)
        return TorchEngine(self.system, self._settings, self.device)

    def _require_derivatives(self, names: Sequence[str]) -> None:
        if names and self.system.jump:
            raise ModelError(
                f"A rate of {self.model.name} jumps where {self.system.jump}, so its derivatives would be "
                "wrong. Make the rate continuous there, for instance with a steep Hill function."
            )
        if names and self.system.julia and self._missed_branch:
            raise ModelError(
                f"The derivatives of {self.system.julia.function} in {self._missed_branch} disagree with "
                "differences, as when a rate jumps at a point that it moves. Make the rate continuous there, "
                "or use lag=, or m.ode with a condition on m.time."
            )

    @cached_property
    def _missed_branch(self) -> str | None:
        settings = replace(self._settings, rtol=1e-10, atol=self._settings.atol / 1e4, adjoint=None)
        engine = JuliaEngine(self.system, settings, self._threads)
        return find_missed_branch(engine, self.model, self.batch, self._defaults)

    def _receive(self, inputs: Mapping[str, Input], batch: Batch, draws: int) -> dict[str, Input]:
        for name, source in inputs.items():
            source.check(name, batch, draws)
        return self._on_device(inputs)

    def _on_device(self, inputs: Mapping[str, Input]) -> dict[str, Input]:
        if self.device == CPU:
            return dict(inputs)
        return {
            name: replace(source, values=source.values.to(self.device)) for name, source in inputs.items()
        }

    def _complete(self, inputs: Mapping[str, Input]) -> dict[str, Input]:
        for name in inputs:
            if name not in self._defaults:
                raise ModelError(
                    f"{self.model.name} has no parameter {name!r}. {suggest(name, self._defaults)}"
                )
        return {**self._defaults, **inputs}

    def _as_input(self, name: str, value: torch.Tensor | ArrayLike) -> Input:
        values = _as_tensor(value, self.device)
        if values.shape in ((), (1,), (self.data.n_subjects,)):
            return Input(values.reshape(-1, 1))
        if values.shape != (self.data.n_records,):
            raise ValueError(
                f"{name} has shape {tuple(values.shape)}. Give one number, one for each of the "
                f"{self.data.n_subjects} subjects, or one for each of the {self.data.n_records} records."
            )
        carried = any(
            covariate.name == name and covariate.carry_forward for covariate in self.model.covariates
        )
        return Input(values, "record", Variation.PREVIOUS_VALUE if carried else Variation.NEXT_VALUE)


def _as_tensor(value: torch.Tensor | ArrayLike, device: torch.device) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.to(device, torch.float64)
    return torch.from_numpy(np.array(value, float)).to(device)


def choose_engine(engine: str, device: torch.device = CPU) -> str:
    if engine not in ("auto", "julia", "torch"):
        raise ValueError(f"There is no engine {engine!r}. {suggest(engine, ('auto', 'julia', 'torch'))}")
    if engine == "julia" and device != CPU:
        raise ValueError(
            f"The Julia engine solves on the CPU, not on {str(device)!r}. "
            "Use engine='torch', or leave out device."
        )
    if engine == "torch" or device != CPU:
        return "torch"
    if runtime.is_set_up():
        return "julia"
    if engine == "julia":
        raise JuliaError("Julia is not set up. Run `pysciml setup`, or use engine='torch'.")
    _mention_setup()
    return "torch"


@cache
def _mention_setup() -> None:
    logging.getLogger("pysciml").warning(
        "pysciml is solving in PyTorch. Run `pysciml setup` once for the faster Julia engine."
    )
