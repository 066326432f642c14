"""Rows, dose arrivals and infusion ends as one sorted list of events."""

from dataclasses import dataclass

import numpy as np
import torch

from pysciml.data.schedule import TIE, ragged
from pysciml.errors import SolveError
from pysciml.solvers.pytorch.dosing import Trains
from pysciml.solvers.pytorch.rows import Rows
from pysciml.solvers.pytorch.tensors import inverse, pick

MAX_DOSES = 2_000_000


@dataclass(frozen=True, eq=False)
class Events:
    """Job after job, in the order in which things happen."""

    row: np.ndarray  # the row that the event is, or comes before
    of_row: np.ndarray  # each row's event
    previous: np.ndarray  # the event before, or itself at a restart
    moment: torch.Tensor
    dosed_at: torch.Tensor  # once the event has happened, when the time after dose was 0
    kept: np.ndarray  # whether the amounts outlast the event
    infused: np.ndarray  # the compartments that are ever infused
    infusion: torch.Tensor  # [event, state]: the rate on the way to the event
    bolus: torch.Tensor  # [event, state]
    off: np.ndarray  # [event, state]: once the event has happened


def order_events(rows: Rows, trains: Trains) -> Events:
    n_rows, n_states = len(rows.job), len(rows.system.states)
    time = rows.tensor(rows.records["time"].copy())
    final = _final_row(rows, trains)
    train, number, past = _expand(rows, trains, final, pick(time, final))
    doses, final = trains.take(train), final[train]
    arrival = doses.start + rows.tensor(number) * doses.interval
    infused = np.flatnonzero((doses.duration > 0).cpu().numpy())
    tie = TIE * arrival.detach().abs() + doses.slack

    # The steady-state amounts hold all that came before their row, and nothing after the final row counts.
    end, horizon = arrival + doses.duration, pick(time, final)
    end = torch.where(end > horizon + tie, horizon, end)
    end = pick(torch.where(end < doses.time, doses.time, end), infused)
    arrival = torch.where(rows.tensor(past), doses.time, arrival)
    moment, dose = torch.cat([arrival, end]), np.concatenate([np.arange(len(train)), infused])

    # As in NONMEM, a lagged or additional dose due just at a row's time comes before the row.
    period = np.cumsum(rows.restarts)
    due = period[doses.row[dose]] + 1j * (moment.detach() - pick(tie, dose)).cpu().numpy()
    before = np.clip(
        np.searchsorted(period + 1j * rows.records["time"], due), doses.row[dose] + 1, final[dose]
    )

    row, moment = np.concatenate([before, np.arange(n_rows)]), torch.cat([moment, time])
    order = np.lexsort((moment.detach().cpu().numpy(), np.arange(len(row)) >= len(dose), row))
    of_arrival, of_end, of_row = np.split(inverse(order), [len(train), len(dose)])
    previous, kept = np.arange(len(row)) - 1, np.ones(len(row), bool)
    previous[of_row[rows.restarts]] += 1
    kept[of_row[rows.restarts | (rows.records["steady"] == 1)]] = False
    # What ties with a row is at the row's very time, so that no clock runs backwards.
    moment = pick(moment - (moment.detach() - pick(time, row)).clamp(min=0), order)
    dosed_at = _dosed_at(rows, trains, moment, of_row, of_arrival[~past])

    def into_compartments(events: np.ndarray, which: np.ndarray, values: torch.Tensor) -> torch.Tensor:
        cells = rows.tensor(events * n_states + doses.compartment[which])
        total = values.new_zeros(len(row) * n_states).index_add_(0, cells, pick(values, which))
        return total.view(-1, n_states)

    # Summed interval by interval: a running total would leave a trickle after the last infusion.
    running, step = ragged(np.maximum(of_end - of_arrival[infused], 0))
    infusion = into_compartments(of_arrival[infused][running] + step + 1, infused[running], doses.rate)
    given = np.flatnonzero((doses.duration == 0).cpu().numpy())
    bolus = into_compartments(of_arrival[given], given, doses.amount)
    off = _switched_off(rows, of_row, of_arrival, doses.compartment, len(row))
    return Events(row[order], of_row, previous, moment, dosed_at, kept, trains.infused, infusion, bolus, off)


def _final_row(rows: Rows, trains: Trains) -> np.ndarray:
    """The last row that each train's doses can come before: a reset or SS 1 cancels the rest."""
    next_restart = np.append(np.flatnonzero(rows.restarts), len(rows.job))
    next_steady = np.append(np.flatnonzero(rows.records["steady"] == 1), len(rows.job))
    return np.minimum(
        next_restart[np.searchsorted(next_restart, trains.row, "right")] - 1,
        next_steady[np.searchsorted(next_steady, trains.row, "right")],
    )


def _expand(
    rows: Rows, trains: Trains, final: np.ndarray, horizon: torch.Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each dose's train and number, and whether it arrived within the steady state before its row."""
    start, steady = trains.start.detach(), rows.records["steady"][trains.row] > 0
    reached = (horizon - start + TIE * horizon.abs() + trains.slack) / trains.interval
    last = np.minimum(trains.last, reached.floor().cpu().numpy())
    latest = trains.latest.cpu().numpy()
    first = np.where(steady, latest - (trains.overlap - (trains.duration == 0).double()).cpu().numpy(), 0)
    counts = np.maximum(last - first + 1, 0) * (final > trains.row)
    if counts.sum() > MAX_DOSES:
        where = rows.schedule.data.locate(rows.record[trains.row[counts.argmax()]])
        raise SolveError(
            f"{where}: the PyTorch engine writes out at most {MAX_DOSES:,} doses. Use SS, or engine='julia'."
        )
    train, position = ragged(counts.astype(np.int64))
    number = first[train] + position
    return train, number, steady[train] & (number <= latest[train])


def _dosed_at(
    rows: Rows, trains: Trains, moment: torch.Tensor, of_row: np.ndarray, arrivals: np.ndarray
) -> torch.Tensor:
    steady = trains.take(np.flatnonzero(rows.records["steady"][trains.row]))
    origin = moment.index_add(0, rows.tensor(of_row[steady.row]), -steady.since)
    starts = np.concatenate([of_row[rows.restarts], of_row[steady.row], arrivals])
    latest = np.zeros(len(moment), np.int64)
    latest[starts] = starts
    return pick(origin, np.maximum.accumulate(latest))


def _switched_off(
    rows: Rows, of_row: np.ndarray, arrivals: np.ndarray, dosed: np.ndarray, count: int
) -> np.ndarray:
    records = rows.records
    switch = np.zeros((count, len(rows.system.states)), np.int8)
    if not (any(rows.system.starts_off) or (records["switch"] < 0).any()):
        return switch < 0
    switch[of_row[rows.restarts]] = np.where(rows.system.starts_off, -1, 1)
    by_row = np.where(records["steady"] > 0, 1, records["switch"])
    switch[of_row[by_row != 0], records["compartment"][by_row != 0] - 1] = by_row[by_row != 0]
    switch[arrivals, dosed] = 1
    latest = np.maximum.accumulate(np.arange(count)[:, None] * (switch != 0))
    return np.take_along_axis(switch, latest, 0) < 0
