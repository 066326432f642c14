"""How the patient has been dosed, and the doses that may come next."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from pysciml.data.clock import SECONDS
from pysciml.data.columns import time_unit
from pysciml.data.dataset import show
from pysciml.data.schedule import Schedule
from pysciml.dosing.targets import check_positive, quantity
from pysciml.errors import suggest
from pysciml.language.model import Model

# Rows that start within this share of an infusion's length are given with it, as 5FU's bolus is.
_TOGETHER = 0.1
_GAPS_USED = 3
# In hours. Recorded times stray from these by up to about a tenth, and nobody prescribes "every 11.9 h".
_USUAL_INTERVALS = np.array([1, 2, 3, 4, 6, 8, 12, 24, 36, 48, 72, *168 * np.array([1, 2, 3, 4, 6, 8, 12])])
_STRAY = 0.1


class Part(NamedTuple):
    """One dose row of an administration. Without an `amount` it gives the dose that is being chosen."""

    compartment: int = 1
    duration: float = 0.0
    rate: float = 0.0  # as in the records, but a positive one is recomputed to keep the duration
    offset: float = 0.0
    amount: float | None = None


@dataclass(frozen=True)
class Course:
    """The latest administration: its `dose`, the `time` it was given, and the `gaps` that led to it."""

    now: float  # the time of the last record
    parts: tuple[Part, ...] = (Part(),)
    dose: float | None = None
    time: float = -math.inf  # also if a reset has come since, and may have restarted the clock
    gaps: tuple[float, ...] = ()
    interval: float | None = None

    @classmethod
    def read(cls, schedule: Schedule, unit: str) -> "Course":
        records, period = schedule.records, schedule.data.period
        now, groups, last = (
            float(records["time"][-1]),
            administrations(schedule),
            records[records["dose"]][-1:],
        )
        # An endless infusion has a rate but no dose to adjust.
        if not groups or ((last["amount"] == 0) & (last["rate"] != 0)).any():
            return cls(now)
        latest = max(groups, key=lambda group: (period[group[0]], max(map(_last_time, records[group]))))
        # A row that is not repeated with the others, such as a loading dose, is over.
        rows = records[latest][records["additional"][latest] == records["additional"][latest].max()]
        first = rows[0]
        # Rows alike but for their amounts, such as two sizes of tablet, are one dose.
        amounts: dict[Part, float] = {}
        for row, duration in zip(rows, _durations(rows), strict=True):
            rate, offset = (1.0 if row["rate"] > 0 else float(row["rate"])), row["time"] - first["time"]
            part = Part(int(row["compartment"]), float(duration), rate, float(offset))
            amounts[part] = amounts.get(part, 0) + float(row["amount"])
        main = max(amounts, key=amounts.__getitem__)
        # A dose that the model splits between compartments is written once for each.
        parts = tuple(
            part
            if part == main or (amount == amounts[main] and part.compartment != main.compartment)
            else part._replace(amount=amount)
            for part, amount in amounts.items()
        )
        time = _last_time(first) if period[latest[0]] == period[-1] else -math.inf
        gaps = _gaps(schedule, groups, first)
        stated = gaps == (first["interval"],)
        return cls(now, parts, amounts[main], time, gaps, gaps[0] if stated else _interval(gaps, unit))

    @property
    def events(self) -> np.ndarray:
        """When the parts start and end, from the start of the first."""
        return np.unique([(part.offset, part.offset + part.duration) for part in self.parts])

    def next_time(self, start: float | None, interval: float) -> float:
        """Return `start` if it is after the records, or else when the next dose is due."""
        if start is None:
            return max(self.now, self.time + (self.interval or interval))
        end = max(self.now, self.time)
        if not isinstance(start, Real) or not end <= start < math.inf:
            raise ValueError(
                f"start is {start!r}, but the records and their doses run to TIME {show(end)}. "
                "Give a later time, or remove the doses that will not be given, ADDL included."
            )
        return start

    def given(self, model: Model, duration: float | None, compartment: str | int | None) -> "Course":
        """Return the course with another infusion time or route for the dose that is being chosen."""
        changes: dict[str, float] = {}
        chosen = [part for part in self.parts if part.amount is None]
        if duration is not None:
            if duration != 0:
                check_positive("duration (0 for a bolus)", duration)
            # As with TINF, bioavailability leaves the time alone, unless the records give doses by rate.
            changes |= {"duration": duration, "rate": float(duration > 0 and chosen[0].rate > 0)}
        if compartment is not None:
            known = {key: i for i, c in enumerate(model.compartments, 1) for key in (i, c.name)}
            if compartment not in known:
                raise ValueError(f"There is no compartment {compartment!r}. {suggest(compartment, known)}")
            if len(chosen) > 1:
                raise ValueError("The last dose is split between compartments. Leave compartment out.")
            if duration is None and known[compartment] != chosen[0].compartment and chosen[0].rate:
                raise ValueError(
                    f"The last dose was an infusion. Say how long one into {compartment} takes, "
                    "as in duration=0 for a tablet or a bolus."
                )
            changes["compartment"] = known[compartment]
        parts = (p if p.amount else p._replace(**changes) for p in self.parts)  # type: ignore[arg-type]
        return replace(self, parts=tuple(parts))

    def describe(self, model: Model) -> str:
        def route(part: Part) -> str:
            compartment = model.compartments[part.compartment - 1]
            if part.duration:
                return f"over {quantity(part.duration, model.time_unit, 4)} into {compartment.name}"
            modelled = part.rate or compartment.zero_order
            return f"{'at the modelled rate' if modelled else 'all at once'} into {compartment.name}"

        kept = (
            f", with {quantity(p.amount, model.dose_unit)} {route(p)} as before"
            for p in self.parts
            if p.amount
        )
        return " and ".join(route(part) for part in self.parts if not part.amount) + "".join(kept)


def administrations(schedule: Schedule) -> list[list[int]]:
    """Return the dose rows, in groups that were given together."""
    records, period = schedule.records, schedule.data.period
    times, durations = records["time"], _durations(records)
    groups: list[list[int]] = []
    for row in np.flatnonzero(records["dose"] & (records["amount"] > 0)).tolist():
        first = groups[-1][0] if groups else row
        reach = _TOGETHER * max(durations[row], durations[first])
        if groups and period[row] == period[first] and times[row] - times[first] <= reach:
            groups[-1].append(row)
        else:
            groups.append([row])
    return groups


def hours_in(unit: str) -> float:
    """Return the length of a model's unit of time. Most models that name none are in hours."""
    return SECONDS[time_unit(unit) or "h"] / SECONDS["h"]


def _durations(records: np.ndarray) -> np.ndarray:
    rate = records["rate"]
    return np.divide(records["amount"], rate, out=records["duration"].copy(), where=rate > 0)


def _last_time(row: np.void) -> float:
    return float(row["time"] + row["additional"] * row["interval"])


def _interval(gaps: tuple[float, ...], unit: str) -> float | None:
    """Return the middle gap, so that one late or missed dose does not set it, or a usual interval near it."""
    if not gaps:
        return None
    middle = sorted(gaps)[(len(gaps) - 1) // 2]
    if len(gaps) > 1 and min(gaps) == max(gaps):
        return middle
    usual = _USUAL_INTERVALS / hours_in(unit)
    # Doses at 8:00 and 18:00 are twice a day, as the mean of two gaps shows.
    for gap in (middle, np.mean(gaps[-2:])):
        strays = np.abs(gap / usual - 1)
        if strays.min() <= _STRAY:
            return float(usual[strays.argmin()])
    return middle


def _gaps(schedule: Schedule, groups: list[list[int]], latest: np.void) -> tuple[float, ...]:
    leaders = [max(group, key=schedule.records["additional"].__getitem__) for group in groups]
    rows = schedule.records[leaders]
    # Trains that interleave, such as a morning and an evening dose, are not the last one's II apart.
    alone = len(rows) == 1 or _last_time(rows[-2]) <= latest["time"]
    repeated = latest["additional"] or latest["steady"] == 1
    if latest["interval"] and alone and (repeated or len(rows) == 1):
        return (float(latest["interval"]),)
    restarts = schedule.data.period[np.flatnonzero(np.diff(schedule.records["time"]) < 0) + 1]
    rows = rows[schedule.data.period[leaders] >= restarts.max(initial=0)]
    times = [
        _last_time(row) - row["interval"] * back
        for row in rows
        for back in range(min(row["additional"], _GAPS_USED) + 1)
    ]
    return tuple(float(f"{gap:.10g}") for gap in np.diff(np.unique(times))[-_GAPS_USED:])
