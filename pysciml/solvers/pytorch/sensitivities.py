"""Amounts along segments, differentiable through the sensitivities that are stepped beside them.

Autograd never sees a step, so memory does not grow with their number, and derivatives are error-controlled.
"""

from typing import Any

import numpy as np
import sympy
import torch
from torch.autograd import forward_ad

from pysciml.language.expression import CLOCKS, TIME
from pysciml.solvers.pytorch.field import field_of, inflow_name
from pysciml.solvers.pytorch.rows import Rows, apply, scan
from pysciml.solvers.pytorch.segments import Segments, split_at_switches
from pysciml.solvers.pytorch.stepping import Walk, walk


def advance(rows: Rows, segments: Segments) -> torch.Tensor:
    """Return the amounts [segment, state] after each segment. A chain that cannot be solved fails its job."""
    pieces, last = split_at_switches(rows, segments)
    inputs, span, n = pieces.inputs, pieces.span, len(rows.system.states)
    used = {symbol.name for rate in rows.system.derivatives for symbol in rate.free_symbols}
    used |= set(map(inflow_name, range(n)))
    moves = {name: change(value) for name, value in inputs.items() if name in used and varies(value)}
    clocks = [clock for clock in CLOCKS if any(r.has(sympy.Symbol(clock)) for r in rows.system.derivatives)]
    if not (moves or varies(span) or varies(pieces.added)):
        walked = _walk(rows, pieces, None)
        rows.fail_as(pieces.row, walked.failures)
        return _amounts(rows, pieces, walked)[last]

    # Moving every clock at once needs no column, which is as well: a Weibull rate has no slope at its start.
    shift = moves.pop(clocks[-1], None) if clocks else None
    if shift is not None and len(clocks) > 1:
        moves[TIME] = change(inputs[TIME]) - shift
    walked = _walk(rows, pieces, tuple(moves))
    rows.fail_as(pieces.row, walked.failures)
    transition = walked.columns[..., 1 : 1 + n]
    first, final = (slope.nan_to_num(0, 0, 0) for slope in (walked.first_slope, walked.last_slope))
    gain = final * change(span)[:, None]
    if moves:
        gain = gain + apply(walked.columns[..., 1 + n :], torch.stack(list(moves.values()), 1))
    if shift is not None:
        gain = gain + (final - apply(transition, first)) * shift[:, None]
    dropped = rows.tensor(~pieces.kept)[:, None]
    gain = gain.masked_fill(dropped, 0) + change(pieces.added)
    moved = scan(transition.masked_fill(dropped[..., None], 0), gain[..., None], pieces.lengths)[..., 0]
    return (_amounts(rows, pieces, walked) + moved)[last]


def try_chains(rows: Rows, segments: Segments) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
    """Return each chain's final amounts, their Jacobian in what its first segment adds, and its failure."""
    pieces = split_at_switches(rows, segments)[0]
    walked, lengths, n = _walk(rows, pieces, ()), pieces.lengths, len(rows.system.states)
    final = np.cumsum(lengths) - 1
    seeds = torch.zeros(len(pieces.row), n, n, dtype=torch.float64, device=rows.device)
    seeds[final + 1 - lengths] = torch.eye(n, dtype=torch.float64, device=rows.device)
    jacobian = scan(walked.columns[..., 1:], seeds, lengths)[final]
    return (
        _amounts(rows, pieces, walked)[final],
        jacobian,
        np.maximum.reduceat(walked.failures, final + 1 - lengths),
    )


def varies(value: torch.Tensor) -> bool:
    return (value.requires_grad and torch.is_grad_enabled()) or forward_ad.unpack_dual(
        value
    ).tangent is not None


def change(value: torch.Tensor) -> torch.Tensor:
    """Return zeros with the value's first derivatives."""
    return _Change.apply(value)


class _Change(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(value)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *cotangents: torch.Tensor) -> torch.Tensor:
        return cotangents[0]

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        return tangents[0].clone()


def _amounts(rows: Rows, pieces: Segments, walked: Walk) -> torch.Tensor:
    dropped = rows.tensor(~pieces.kept)[:, None]
    return walked.columns[..., 0].masked_fill(dropped, 0) + pieces.added.detach()


def _walk(rows: Rows, pieces: Segments, directions: tuple[str, ...] | None) -> Walk:
    infused = tuple(state for state in range(len(rows.system.states)) if inflow_name(state) in pieces.values)
    field = field_of(rows.system, infused, directions, rows.device)
    if rows.copies == 1:
        return walk(rows.system, field, pieces, rows.settings)
    # A job's copies differ only in their derivatives, so the first is stepped for all that are alike.
    job = rows.job[pieces.row]
    sizes = np.bincount(job)
    first, twin = np.cumsum(sizes) - sizes, job - job % rows.copies
    twin = np.where(sizes[twin] == sizes[job], twin, job)
    own, source = np.unique(np.arange(len(job)) - first[job] + first[twin], return_inverse=True)
    return Walk._make(part[source] for part in walk(rows.system, field, pieces.take(own), rows.settings))
