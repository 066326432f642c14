"""Solving in Julia: one call per batch on shared memory, behind a torch.autograd function."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from pysciml.data.schedule import Batch
from pysciml.errors import SolveError
from pysciml.language.system import System
from pysciml.solvers.algorithms import Settings
from pysciml.solvers.device import CPU
from pysciml.solvers.interface import Failure, Input, Solution
from pysciml.solvers.julia import calling, sciml
from pysciml.solvers.julia.codegen import kernel_source
from pysciml.solvers.julia.gradients import ByRecord, contract
from pysciml.solvers.pytorch.engine import TorchEngine

_NARROW, _WIDTH = calling.WIDTHS
# For a subject with more records than this, the PyTorch engine finds a gradient by record sooner.
_MOST_RECORDS = {"exact": 400, "explicit": 4000}


class JuliaEngine:
    def __init__(self, system: System, settings: Settings, threads: int | None) -> None:
        self._system, self._settings = system, settings
        self._threads = threads or (1 if system.julia else os.cpu_count() or 1)
        self.algorithm, self.remark = settings.algorithm, ""

    def solve(self, batch: Batch, inputs: Mapping[str, Input], draws: int) -> Solution:
        names = [name for name in self._system.inputs if inputs[name].values.requires_grad]
        if not names or not torch.is_grad_enabled():
            return self.linearise(batch, inputs, draws, ())[0]
        return Solution(
            *_Solve.apply(self, batch, inputs, draws, names, *(inputs[name].values for name in names))
        )

    def linearise(
        self, batch: Batch, inputs: Mapping[str, Input], draws: int, names: Sequence[str]
    ) -> tuple[Solution, torch.Tensor]:
        return self._predict(batch, inputs, draws, names, self._settings.algorithm, self._settings.fallback)

    def differentiate(
        self, batch: Batch, inputs: Mapping[str, Input], draws: int, names: Sequence[str]
    ) -> tuple[Solution, torch.Tensor | None]:
        """As `linearise`, but with no Jacobian if the gradient is better left to `pull_back`."""
        adjoint = self._settings.adjoint
        if adjoint is None or len(names) < self._settings.adjoint_from:
            return self.linearise(batch, inputs, draws, names)
        solution = self._predict(batch, inputs, draws, (), adjoint, None)[0]
        self.algorithm = f"{adjoint} adjoint"
        return solution, None

    def pull_back(
        self, batch: Batch, inputs: Mapping[str, Input], draws: int, names: Sequence[str], weights: np.ndarray
    ) -> torch.Tensor:
        """Return the gradient of the weighted predictions for each [member, draw, direction], by adjoints."""
        views, directions = self._views(inputs, names)
        totals = np.empty((len(batch), draws, directions))
        failures = np.empty((len(batch), draws, 2), np.int64)
        call = self._call(batch, views, np.empty(0), totals, failures)
        call.cotangents = weights.ctypes.data
        source = kernel_source(self._system, str(self._settings.adjoint), _WIDTH, adjoint=True)
        calling.call_kernel(source, call, brief=False)
        for _, record in failures[failures[..., 0] != Failure.SOLVED]:
            raise SolveError(
                f"{batch.schedule.data.locate(record)}: the adjoint equations have no finite solution on the "
                "way back from this row. Use sensitivity='forward'."
            )
        return torch.from_numpy(totals)

    def by_record(self, wanted: ByRecord) -> torch.Tensor:
        most = None if self._system.julia else _MOST_RECORDS.get(self.algorithm)
        if most and (long := wanted.lengths > most).any():
            gradient = wanted.take(long).in_reverse(TorchEngine(self._system, self._settings, CPU))
            if gradient is not None:
                return gradient + wanted.take(~long).in_passes(self)
        return wanted.in_passes(self)

    def _predict(
        self,
        batch: Batch,
        inputs: Mapping[str, Input],
        draws: int,
        names: Sequence[str],
        algorithm: str,
        fallback: str | None,
    ) -> tuple[Solution, torch.Tensor]:
        views, directions = self._views(inputs, names)
        predictions = np.empty((int(batch.counts.sum()), draws))
        jacobian = np.empty((*predictions.shape, directions))
        failures = np.empty((len(batch), draws, 2), np.int64)
        self._run(
            self._call(batch, views, predictions, jacobian, failures), failures[..., 0], algorithm, fallback
        )
        if failures[..., 0].any():
            lost = failures[batch.owner, :, 0] != 0
            predictions[lost], jacobian[lost] = 1.0, 0.0
        return Solution(torch.from_numpy(predictions), failures), torch.from_numpy(jacobian)

    def _views(self, inputs: Mapping[str, Input], names: Sequence[str]) -> tuple[np.ndarray, int]:
        """Return each `Input` of julia/src/records.jl, and how many directions the named ones have."""
        first_direction, directions = {}, 0
        for name in names:
            first_direction[name] = directions
            directions += inputs[name].n_directions
        views = [_view(inputs[name], first_direction.get(name, -1)) for name in self._system.inputs]
        return np.array(views, np.int64), directions

    def _call(
        self,
        batch: Batch,
        views: np.ndarray,
        predictions: np.ndarray,
        slopes: np.ndarray,
        failures: np.ndarray,
    ) -> calling.Batch:
        arrays = (batch.schedule.records, batch.spans, views, predictions, slopes, failures)
        sizes = (len(batch), *slopes.shape[1:], self._threads)
        call = calling.Batch(
            *calling.addresses(*arrays), None, *sizes, self._settings.rtol, self._settings.atol
        )
        if (julia := self._system.julia) and julia.handle is not None:
            call.system = calling.hand_over(julia.handle)[0]
        return call

    def _run(self, call: calling.Batch, outcomes: np.ndarray, first: str, fallback: str | None) -> None:
        """Solve every job, and then by the fallback those that the first algorithm could not."""
        width = 0 if call.directions == 0 else _NARROW if call.directions <= _NARROW else _WIDTH
        call.handover = fallback is not None

        def run(algorithm: str) -> str:
            source = kernel_source(self._system, algorithm, width)
            shared = sciml.shared_source(algorithm, len(self._system.states), width)
            return calling.call_kernel(source, call, brief=algorithm == "exact", shared=shared)

        self.algorithm, self.remark = first, run(first)
        if fallback and (stiff := np.isin(outcomes, (Failure.STIFF, Failure.STEP_LIMIT))).any():
            outcomes[stiff] = Failure.STIFF
            call.handover, call.only_stiff = False, True
            self.remark = run(fallback) or self.remark
            self.algorithm = fallback if stiff.all() else f"{first}+{fallback}"


def _view(source: Input, direction: int) -> tuple[int, ...]:
    values = source.values
    if source.axis == "record":
        strides = (0, 0, values.stride(0), 0)
    else:
        member, draw, *occasion = (
            step * (size > 1) for step, size in zip(values.stride(), values.shape, strict=True)
        )
        strides = (member, draw, 0, occasion[0] if occasion else 0)
    groups = 0 if source.groups is None else source.groups.ctypes.data
    return (values.data_ptr(), *strides, groups, direction, source.variation)


class _Solve(torch.autograd.Function):
    """In forward mode Julia gives the Jacobian with the predictions, and the backward pass only contracts it.

    For an adjoint, the backward pass solves again, so that Julia holds nothing in between.
    """

    @staticmethod
    def forward(
        ctx: Any,
        engine: JuliaEngine,
        batch: Batch,
        inputs: Mapping[str, Input],
        draws: int,
        names: list[str],
        *tensors: torch.Tensor,
    ) -> tuple[torch.Tensor, np.ndarray]:
        eager = [name for name in names if inputs[name].axis != "record"]
        solution, jacobian = engine.differentiate(batch, inputs, draws, eager)
        ctx.call = (engine, batch, inputs, draws, names, eager, solution.failures)
        # The tensors are saved so that autograd notices if they change before the backward pass.
        ctx.save_for_backward(jacobian, *tensors)
        return solution.predictions, solution.failures

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: torch.Tensor, _: None) -> tuple[torch.Tensor | None, ...]:
        engine, batch, inputs, draws, names, eager, failures = ctx.call
        if (jacobian := ctx.saved_tensors[0]) is None:
            weights = np.ascontiguousarray(np.where(failures[batch.owner, :, 0], 0.0, cotangent.numpy()))
            totals = engine.pull_back(batch, inputs, draws, eager, weights)
        else:
            totals = contract(batch, jacobian, cotangent)
        gradients = []
        for name in names:
            source = inputs[name]
            if source.axis == "record":
                gradients.append(engine.by_record(ByRecord(batch, inputs, name, cotangent)))
                continue
            own, totals = totals[..., : source.n_directions], totals[..., source.n_directions :]
            gradients.append(
                (own if source.axis == "occasion" else own[..., 0]).sum_to_size(source.values.shape)
            )
        return (None, None, None, None, None, *gradients)
