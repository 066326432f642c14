"""Solving linear equations exactly: each event is an affine map of the amounts."""

import numpy as np
import sympy
import torch

from pysciml.solvers.interface import Failure
from pysciml.solvers.pytorch.dosing import Trains
from pysciml.solvers.pytorch.events import Events
from pysciml.solvers.pytorch.exponential import matrix_exp
from pysciml.solvers.pytorch.rows import Rows, apply, not_negative, scan, stack

# Rounding error grows with the rate matrix's norm times the time. Past this it reaches the fourth digit.
MAX_RATE_TIMES_SPAN = 2.0**36


def propagate(rows: Rows, events: Events, added: torch.Tensor) -> torch.Tensor:
    """Return the amounts after each event."""
    off = events.off[events.previous]
    rates, production = _equations(rows, events.row, off, arriving=True)
    if rows.carried:
        # Only to report a bad value at its own row, and not at the next, which is where it would act.
        _equations(rows, np.arange(len(rows.job)), events.off[events.of_row])
    emptied, dropped = rows.tensor(off), rows.tensor(~events.kept)[:, None]
    inflow = (production + events.infusion).masked_fill(emptied, 0)
    decay, gain = _flow(rows, events.row, rates, inflow, events.moment - events.moment[events.previous])
    decay = decay.masked_fill((dropped | emptied)[:, None, :], 0)
    gain = gain.masked_fill(dropped, 0) + added
    return scan(decay, gain[..., None], np.bincount(rows.job[events.row]))[..., 0]


def steady_amounts(rows: Rows, trains: Trains, off: np.ndarray) -> torch.Tensor:
    """Return what each steady-state row sets (SS 1) or adds (SS 2), as [train, state]."""
    rates, production = _equations(rows, trains.row, off)
    on, sinks = rows.tensor(~off), rows.tensor(rows.system.sinks)
    # SS 2 adds only what the doses bring, or an endogenous level would be counted twice.
    replaces = on & rows.tensor(rows.records["steady"][trains.row] == 1)[:, None]
    baseline, production = rows.option("initial", trains.row) * replaces, production * replaces
    target = trains.target(len(sinks))
    bolus, first_end = target * trains.bolus[:, None], trains.first_end

    def cycle(x: torch.Tensor, span: torch.Tensor) -> torch.Tensor:
        x = x + bolus
        crowded = torch.where(span < first_end, span, first_end)
        for length, running in ((crowded, trains.overlap + 1), (span - crowded, trains.overlap)):
            inflow = production + target * (running * trains.rate)[:, None]
            matrix, vector = _flow(rows, trains.row, rates, inflow, length)
            x = apply(matrix, x) + vector
        return x

    # Each pass doubles the number of cycles given, until more of them change nothing.
    change = (cycle(baseline, trains.interval) - baseline).masked_fill(sinks, 0)
    # The limit is summed from `gain`, since ``baseline + change`` could cancel to just under zero.
    gain = cycle(torch.zeros_like(baseline), trains.interval).masked_fill(sinks, 0)
    trough = torch.zeros_like(gain)
    decay = _flow(rows, trains.row, rates, torch.zeros_like(change), trains.interval)[0].masked_fill(
        sinks[:, None], 0
    )
    reach = _norm(rates).clamp(min=1e-30) * trains.interval
    moving = torch.ones(len(change), dtype=torch.bool, device=rows.device)
    while moving.any():
        later = apply(decay, change)
        change, gain = change + later, gain + apply(decay, gain)
        trough = torch.where(moving[:, None], apply(decay, apply(decay, baseline)) + gain, trough)
        moving = moving & ~(later.abs() <= 1e-16 * change.abs()).all(1)
        reach = 2 * reach
        endless = moving & ((reach >= MAX_RATE_TIMES_SPAN) | ~(change.abs().amax(1) < 1e100))
        rows.fail(trains.row, endless, Failure.NO_STEADY_STATE)
        moving = moving & ~endless
        decay = (decay @ decay).masked_fill(~moving[:, None, None], 0)
    return torch.where(sinks, baseline, cycle(trough, trains.since))


def _equations(
    rows: Rows, at: np.ndarray, off: np.ndarray, *, arriving: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return K [row, state, state] and b [row, state], with no change in compartments that are `off`."""
    n, values = len(rows.system.states), rows.inputs(at, arriving=arriving)
    entries = [rows.system.jacobian.get((i, j), sympy.S.Zero) for i in range(n) for j in range(n)]
    still = rows.tensor(off)
    rates = stack(entries, values, len(at), rows.device).view(-1, n, n).masked_fill(still[..., None], 0)
    production = stack(rows.system.production, values, len(at), rows.device).masked_fill(still, 0)
    broken = ~(rates.isfinite().all(2) & production.isfinite()).all(1)
    rows.fail(at, broken, Failure.NOT_FINITE)
    return rates.masked_fill(broken[:, None, None], 0), production


def _flow(
    rows: Rows, at: np.ndarray, rates: torch.Tensor, inflow: torch.Tensor, span: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return A and c such that x becomes ``A x + c`` over `span`."""
    span = not_negative(span)
    too_fast = ~(_norm(rates) * span.detach() < MAX_RATE_TIMES_SPAN)
    rows.fail(at, too_fast, Failure.TOO_FAST)
    span = span.masked_fill(too_fast, 0)
    gain = inflow * span[:, None]
    broken = ~gain.isfinite().all(1)
    rows.fail(at, broken, Failure.NOT_FINITE)
    gain = gain.masked_fill(broken[:, None], 0)
    # Scaled to 1, a large inflow adds no squarings, and so no rounding error.
    scale = gain.detach().abs().sum(1, keepdim=True).clamp(min=1)
    system = torch.cat([rates * span[:, None, None], (gain / scale)[..., None]], 2)
    exponential = matrix_exp(torch.nn.functional.pad(system, (0, 0, 0, 1)))
    return exponential[:, :-1, :-1], exponential[:, :-1, -1] * scale


def _norm(rates: torch.Tensor) -> torch.Tensor:
    return rates.detach().abs().sum(1).amax(1)
