"""Solving by steps: the events as segments, and steady state as the fixed point of one dosing cycle."""

from dataclasses import replace

import numpy as np
import torch

from pysciml.solvers.interface import Failure
from pysciml.solvers.pytorch import exact
from pysciml.solvers.pytorch.dosing import Trains
from pysciml.solvers.pytorch.events import Events
from pysciml.solvers.pytorch.fixed_point import find_fixed_point
from pysciml.solvers.pytorch.rows import Rows
from pysciml.solvers.pytorch.segments import Segments, values_at
from pysciml.solvers.pytorch.sensitivities import advance, change, only_once, try_chains
from pysciml.solvers.pytorch.tensors import pick, varies


def propagate(rows: Rows, events: Events, added: torch.Tensor) -> torch.Tensor:
    """Return the amounts after each row. As what is added at each event, they are [state, any, 1]."""
    segments = Segments(
        chain=rows.job[events.row],
        row=events.row,
        start=pick(events.moment, events.previous),
        end=events.moment,
        dosed_at=pick(events.dosed_at, events.previous),
        values=values_at(rows, events.row, events.infusion, events.infused, arriving=True),
        off=events.off[events.previous],
        kept=events.kept,
        added=added[..., 0].T,
    )
    amounts = pick(advance(rows, segments), events.of_row).T[..., None]
    return amounts if rows.first_order else only_once(amounts)


def steady_amounts(rows: Rows, trains: Trains, off: np.ndarray) -> torch.Tensor:
    """Return what each steady-state row sets (SS 1) or adds (SS 2), as [state, train, 1]."""
    adds = rows.records["steady"][trains.row] == 2
    amounts = torch.zeros(*off.T.shape, 1, dtype=torch.float64, device=rows.device)
    # SS 2 is superposition, which only linear equations allow.
    for which, solve in ((np.flatnonzero(adds), exact.steady_amounts), (np.flatnonzero(~adds), _settle)):
        if len(which):
            amounts = amounts.index_copy(1, rows.tensor(which), solve(rows, trains.take(which), off[which]))
    return amounts


def _settle(rows: Rows, trains: Trains, off: np.ndarray) -> torch.Tensor:
    initial = rows.evaluate(rows.system.options["initial"], trains.row)[..., 0].T
    initial = initial.masked_fill(rows.tensor(off), 0)
    sinks = rows.tensor(rows.system.sinks)
    baseline = initial.masked_fill(sinks, 0)
    cycle = _cycle(rows, trains, off, trains.interval)

    def try_cycle(which: np.ndarray, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
        chains = cycle.take(np.isin(cycle.chain, which).nonzero()[0])
        result, jacobian, failures = try_chains(rows, _given(chains, x.to(rows.device)))
        return result.cpu(), jacobian.cpu(), failures

    fixed = find_fixed_point(try_cycle, baseline.detach().cpu(), rows.settings)
    rows.fail_as(trains.row, fixed.failures)

    def after(amounts: torch.Tensor, span: torch.Tensor) -> torch.Tensor:
        span = span.masked_fill(rows.tensor(fixed.failures != Failure.SOLVED), 0)
        return advance(rows, _given(_cycle(rows, trains, off, span), amounts))[2::3]

    trough = fixed.amounts.to(rows.device)
    if any(map(varies, (cycle.end, cycle.added, baseline, *cycle.values.values()))):
        trough = trough + fixed.follow(change(after(trough, trains.interval)), change(baseline))
    return torch.where(sinks, initial, after(trough, trains.since)).T[..., None]


def _cycle(rows: Rows, trains: Trains, off: np.ndarray, span: torch.Tensor) -> Segments:
    """Three segments for each train: a dose's arrival, until the oldest infusion ends, and on to `span`."""
    chain, zero, target = (
        np.arange(len(span)).repeat(3),
        torch.zeros_like(span),
        trains.target(off.shape[1]).T,
    )
    crowded = torch.where(span < trains.first_end, span, trains.first_end)
    running = torch.stack([zero, trains.overlap + 1, trains.overlap], 1).flatten()
    infusion = target[chain] * (running * trains.rate[chain])[:, None]
    bolus = target * trains.bolus[:, None]
    return Segments(
        chain=chain,
        row=trains.row[chain],
        start=torch.stack([zero, zero, crowded], 1).flatten(),
        end=torch.stack([zero, crowded, span], 1).flatten(),
        dosed_at=zero[chain],
        values=values_at(rows, trains.row[chain], infusion, trains.infused),
        off=(off | rows.system.sinks)[chain],
        kept=np.ones(len(chain), bool),
        added=torch.stack([bolus, torch.zeros_like(bolus), torch.zeros_like(bolus)], 1).flatten(0, 1),
    )


def _given(cycle: Segments, amounts: torch.Tensor) -> Segments:
    arrivals = torch.arange(0, len(cycle.row), 3, device=amounts.device)
    return replace(cycle, added=cycle.added.index_add(0, arrivals, amounts))
