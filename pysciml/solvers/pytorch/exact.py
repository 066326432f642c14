"""Solving linear equations exactly: each event is an affine map of the amounts.

Amounts are [state, event or train, lane], and matrices have another axis of states in front.
"""

import numpy as np
import sympy
import torch

from pysciml.solvers.interface import Failure
from pysciml.solvers.pytorch.dosing import Trains
from pysciml.solvers.pytorch.events import Events
from pysciml.solvers.pytorch.expressions import symbols_in
from pysciml.solvers.pytorch.matrices import apply, matrix_exp, norm, product, scan
from pysciml.solvers.pytorch.rows import Rows
from pysciml.solvers.pytorch.tensors import inverse, not_negative, pick, varies

# Rounding error grows with the rate matrix's norm times the time. Past this it reaches the fourth digit.
MAX_RATE_TIMES_SPAN = 2.0**36


def propagate(rows: Rows, events: Events, added: torch.Tensor) -> torch.Tensor:
    """Return the amounts after each row.

    Only the events that change something are taken in turn. The other rows branch off those, all at once.
    """
    off = events.off[events.previous]
    begins = _new_equations(rows, events, off)
    stretch = np.cumsum(begins) - 1
    rates, production = _equations(rows, events.row[begins], off[begins], arriving=True)
    if rows.carried:
        # Only to report a bad value at its own row, and not at the next, which is where it would act.
        _equations(rows, np.arange(len(rows.job)), events.off[events.of_row])

    # A row acts only if it sets the amounts, or if the equations change after it.
    acts = np.ones(len(begins), bool)
    acts[events.of_row] = rows.restarts | (rows.records["steady"] > 0)
    acts[:-1] |= begins[1:] & (events.previous[1:] < np.arange(1, len(acts)))
    chain, origin = np.flatnonzero(acts), (np.cumsum(acts) - 1)[events.previous]
    span = events.moment - pick(events.moment, chain[origin])

    first, flow = _distinct([stretch, events.kept], span, events.infusion[:, events.infused])
    emptied, dropped = off[first].T[..., None], ~events.kept[first, None]
    inflow = None
    if len(events.infused) or any(rows.system.production):
        inflow = pick(production, stretch[first], 1) + pick(events.infusion, first).T[..., None]
        inflow = inflow.masked_fill(rows.tensor(emptied | dropped), 0)
    decay, gain = _flow(rows, events.row[first], pick(rates, stretch[first], 2), inflow, pick(span, first))
    decay = decay.masked_fill(rows.tensor(dropped | emptied), 0)

    def gained(at: np.ndarray) -> torch.Tensor:
        return pick(added, at, 1) if inflow is None else pick(added, at, 1) + pick(gain, flow[at], 1)

    lengths = np.bincount(rows.job[events.row[chain]])
    amounts = scan(decay, flow[chain], gained(chain).expand(-1, -1, rows.lanes), lengths)
    at = events.of_row
    return apply(pick(decay, flow[at], 2), pick(amounts, origin[at], 1)) + gained(at)


def steady_amounts(rows: Rows, trains: Trains, off: np.ndarray) -> torch.Tensor:
    """Return what each steady-state row sets (SS 1) or adds (SS 2)."""
    rates, production = _equations(rows, trains.row, off)
    sinks = rows.tensor(rows.system.sinks)[:, None, None]
    # SS 2 adds only what the doses bring, or an endogenous level would be counted twice.
    replaces = rows.tensor(~off.T & (rows.records["steady"][trains.row] == 1))[..., None]
    baseline = rows.evaluate(rows.system.options["initial"], trains.row) * replaces
    target, production = trains.target(len(sinks))[..., None], production * replaces
    bolus, first_end = target * trains.bolus[:, None], trains.first_end

    def cycle(span: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return A and c such that x, just before a dose, is ``A x + c`` a span later."""
        crowded = torch.where(span < first_end, span, first_end)
        (early, during), (late, after) = (
            _flow(rows, trains.row, rates, production + target * (running * trains.rate)[:, None], length)
            for length, running in ((crowded, trains.overlap + 1), (span - crowded, trains.overlap))
        )
        return product(late, early), apply(late, apply(early, bolus) + during) + after

    decay, gain = cycle(trains.interval)
    decay, gain = decay.masked_fill(sinks[:, None], 0), gain.masked_fill(sinks, 0)
    # The limit is summed from `gain`, since ``baseline + change`` could cancel to just under zero.
    change = (apply(decay, baseline) + gain - baseline).masked_fill(sinks, 0)
    trough = torch.zeros_like(change)
    reach = norm(rates).clamp(min=1e-30) * trains.interval[:, None]
    moving = torch.ones_like(change[0], dtype=torch.bool)
    # Each pass doubles the number of cycles given, until more of them change nothing.
    while moving.any():
        later = apply(decay, change)
        change, gain = change + later, gain + apply(decay, gain)
        trough = torch.where(moving, apply(decay, apply(decay, baseline)) + gain, trough)
        moving = moving & ~(later.abs() <= 1e-16 * change.abs()).all(0)
        reach = 2 * reach
        endless = moving & ((reach >= MAX_RATE_TIMES_SPAN) | ~(change.abs().amax(0) < 1e100))
        rows.fail(trains.row, endless, Failure.NO_STEADY_STATE)
        moving = moving & ~endless
        decay = product(decay, decay).where(moving, 0)
    decay, gain = cycle(trains.since)
    return torch.where(sinks, baseline, apply(decay, trough) + gain)


def _new_equations(rows: Rows, events: Events, off: np.ndarray) -> np.ndarray:
    """Return whether the equations on the way to each event may differ from those before."""
    begins = events.previous == np.arange(len(off))
    for name in set(symbols_in(*rows.system.derivatives)) - set(rows.system.states):
        entry = rows.entries(name, events.row, arriving=True)
        begins[1:] |= entry[1:] != entry[:-1]
    if off.any():
        begins[1:] |= (off[1:] != off[:-1]).any(1)
    return begins


def _distinct(
    kinds: list[np.ndarray], span: torch.Tensor, infusion: torch.Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first event with each distinct flow, shortest first, and each event's flow.

    Regular doses repeat a few flows, but values that are equal need not have equal derivatives.
    """
    if varies(span) or varies(infusion):
        kinds = [np.arange(len(span))]
    keys = (*kinds, *infusion.detach().cpu().numpy().T, span.detach().cpu().numpy())
    order = np.lexsort(keys)
    new = np.append(True, np.any([np.diff(key[order]) != 0 for key in keys], 0))
    return order[new], (np.cumsum(new) - 1)[inverse(order)]


def _equations(
    rows: Rows, at: np.ndarray, off: np.ndarray, *, arriving: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return K and b, with no change in compartments that are `off` [row, state]."""
    system, n = rows.system, len(rows.system.states)
    entries = [system.jacobian.get((i, j), sympy.S.Zero) for i in range(n) for j in range(n)]
    both = rows.evaluate([*entries, *system.production], at, arriving=arriving)
    if off.any():
        both = both.masked_fill(rows.tensor(np.concatenate([off.T.repeat(n, 0), off.T]))[..., None], 0)
    rates, production = rows.finite(at, both).split([n * n, n])
    return rates.unflatten(0, (n, n)), production


def _flow(
    rows: Rows, at: np.ndarray, rates: torch.Tensor, inflow: torch.Tensor | None, span: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return A and c such that x becomes ``A x + c`` over `span`."""
    n, span = len(rates), not_negative(span)[:, None]
    system = rates * span
    too_fast = ~(norm(system) < MAX_RATE_TIMES_SPAN)
    if too_fast.any():
        rows.fail(at, too_fast, Failure.TOO_FAST)
        system = system.masked_fill(too_fast, 0)
    if inflow is None:
        return matrix_exp(system, first_order=rows.first_order), system.new_zeros(())
    gain = rows.finite(at, inflow * span)
    # Scaled to 1, a large inflow adds no squarings, and so no rounding error.
    scale = gain.detach().abs().sum(0).clamp(min=1)
    system = torch.cat([system, (gain / scale)[:, None]], 1)
    system = torch.cat([system, torch.zeros_like(system[:1])])
    exponential = matrix_exp(system, first_order=rows.first_order)
    return exponential[:n, :n], exponential[:n, n] * scale
