"""Amounts along segments, differentiable through the sensitivities that are stepped beside them.

Autograd never sees a step, so memory does not grow with their number, and derivatives are error-controlled.
"""

from typing import Any

import numpy as np
import torch

from pysciml.language.expression import CLOCKS, TIME
from pysciml.solvers.pytorch.expressions import symbols_in
from pysciml.solvers.pytorch.fading import fading_rates
from pysciml.solvers.pytorch.field import Slopes, field_of, inflow_name
from pysciml.solvers.pytorch.matrices import apply, scan
from pysciml.solvers.pytorch.rows import Rows
from pysciml.solvers.pytorch.segments import Segments, split_at_switches
from pysciml.solvers.pytorch.tensors import pick, varies
from pysciml.solvers.pytorch.walking import Walk, walk


def advance(rows: Rows, segments: Segments) -> torch.Tensor:
    """Return the amounts [segment, state] after each segment. A chain that cannot be solved fails its job."""
    pieces, last = split_at_switches(rows, segments)
    inputs, span, n = pieces.inputs, pieces.span, len(rows.system.states)
    used = {*symbols_in(*rows.system.derivatives), *map(inflow_name, pieces.infused)}
    moves = {name: change(value) for name, value in inputs.items() if name in used and varies(value)}
    # Where every direction holds along its whole chain, derivatives run on from one segment to the next.
    restarts = varies(span) or varies(pieces.added) or not rows.constant.issuperset(moves)
    # Moving every clock at once needs no column, which is as well: a Weibull rate has no slope at its start.
    clocks = [clock for clock in CLOCKS if clock in used]
    shift = moves.pop(clocks[-1], None) if clocks else None
    if shift is not None and len(clocks) > 1:
        moves[TIME] = change(inputs[TIME]) - shift
    walked = _walk(rows, pieces, tuple(moves), restarts=restarts)
    rows.fail_as(pieces.row, walked.failures)
    amounts = _amounts(rows, pieces, walked)
    if not (moves or restarts):
        return pick(amounts, last)

    columns = walked.columns.transpose(0, 1).masked_fill(rows.tensor(~pieces.kept), 0)
    gain = (
        apply(columns[:, -len(moves) :], torch.stack(list(moves.values())))
        if moves
        else columns.new_zeros(1, 1)
    )
    if not restarts:
        return pick(amounts + gain.T, last)
    transition, gain = columns[:, 1 : 1 + n], gain + change(pieces.added).T
    if varies(span) or shift is not None:
        final = _slope(rows, pieces, span, walked.columns[0])
        gain = gain + final * change(span)
    if shift is not None:
        starts = rows.tensor(np.diff(pieces.chain, prepend=-1) > 0)
        first = _slope(rows, pieces, torch.zeros_like(span), amounts.roll(1, 0).T.masked_fill(starts, 0))
        gain = gain + (final - apply(transition, first)) * shift
    moved = scan(transition[..., None], np.arange(len(span)), gain[..., None], pieces.lengths)
    return pick(amounts + moved[..., 0].T, last)


def try_chains(rows: Rows, segments: Segments) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
    """Return each chain's final amounts, their Jacobian in what its first segment adds, and its failure."""
    pieces, n = split_at_switches(rows, segments)[0], len(rows.system.states)
    walked, lengths = _walk(rows, pieces, (), restarts=True), pieces.lengths
    first = np.cumsum(lengths) - lengths
    seeds = walked.columns.new_zeros(n, len(pieces.row), n)
    seeds[:, first] = torch.eye(n, dtype=torch.float64, device=rows.device)[:, None]
    transition = walked.columns[1:].transpose(0, 1)[..., None]
    jacobian = scan(transition, np.arange(len(pieces.row)), seeds, lengths).transpose(0, 1)
    final = first + lengths - 1
    return _amounts(rows, pieces, walked)[final], jacobian[final], np.maximum.reduceat(walked.failures, first)


def change(value: torch.Tensor) -> torch.Tensor:
    """Return zeros with the value's first derivatives."""
    return _Change.apply(value)


def only_once(amounts: torch.Tensor) -> torch.Tensor:
    """Return the amounts, which refuse a second derivative since it would be wrong."""
    return _Once.apply(amounts)


class _Change(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(value)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> torch.Tensor:
        return cotangents[0]

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        return tangents[0].clone()


class _Once(_Change):
    @staticmethod
    def forward(ctx: Any, value: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(value)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> torch.Tensor:
        # The value is passed too, or nothing would be refused where the cotangent is constant.
        refusing = torch.autograd.function.once_differentiable(lambda _, cotangent, value: cotangent)
        return refusing(ctx, cotangents[0], ctx.saved_tensors[0])


def _amounts(rows: Rows, pieces: Segments, walked: Walk) -> torch.Tensor:
    return walked.columns[0].T.masked_fill(rows.tensor(~pieces.kept)[:, None], 0) + pieces.added.detach()


def _walk(rows: Rows, pieces: Segments, directions: tuple[str, ...], *, restarts: bool) -> Walk:
    system, infused = rows.system, pieces.infused
    field = field_of(system, infused, directions, restarts, fading_rates(system, infused), rows.device)
    return walk(system, field, pieces, rows.settings)


def _slope(rows: Rows, pieces: Segments, elapsed: torch.Tensor, amounts: torch.Tensor) -> torch.Tensor:
    """Return the rates [state, segment] this far into each segment, or 0 where its amounts are dropped."""
    field, off = field_of(rows.system, pieces.infused, (), False, (), rows.device), rows.tensor(pieces.off.T)
    # Detached, since no_grad would leave forward mode's tangents, which a Program cannot carry.
    inputs = {name: value.detach() for name, value in pieces.inputs.items()}
    slopes = Slopes(field, field.program.constants(inputs, len(elapsed)), off)
    rates = slopes(elapsed.detach(), amounts.masked_fill(off, 0))[0]
    return rates.nan_to_num(0, 0, 0).masked_fill(rows.tensor(~pieces.kept), 0)
