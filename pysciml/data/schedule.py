"""What the records mean for one model: the events that both engines walk."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pysciml.data.dataset import Dataset, show
from pysciml.data.endpoints import has_dvids, split_sign

# The layout of `Record` in julia/src/records.jl. Compartments and endpoints count from 1; 0 is none.
RECORD = np.dtype(
    [
        *[(name, "f8") for name in ("time", "amount", "rate", "duration", "interval")],
        *[(name, "i4") for name in ("additional", "compartment", "endpoint")],
        *[("reset", "?"), ("dose", "?"), ("steady", "i1"), ("switch", "i1")],
    ]
)
# Times this close, relative to their size, are one time: 0.1 + 0.2 must meet a sample at 0.3.
TIE = 1e-14

Keys = Mapping[str | int, int]


def ragged(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes laid end to end, return each item's group and its position in it."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def partition(costs: np.ndarray, budget: int) -> list[np.ndarray]:
    """Split the positions of `costs` into runs that each cost about `budget` at most, or hold one item."""
    part = (np.cumsum(costs) - costs) // budget
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(part)) + 1)


@dataclass(frozen=True, eq=False)
class Schedule:
    """A dataset's records, with compartments and endpoints resolved."""

    data: Dataset
    records: np.ndarray

    @classmethod
    def build(cls, data: Dataset, compartments: Keys, by_dvid: Keys, by_cmt: Keys) -> "Schedule":
        """The mappings give the compartment or endpoint for each number or name that the data may use."""
        records = np.zeros(data.n_records, RECORD)
        evid = data.numbers("EVID")
        records["time"] = data.numbers("TIME")
        records["reset"] = evid >= 3
        records["dose"] = dose = data.is_dose
        dosing = {"amount": "AMT", "rate": "RATE", "interval": "II", "additional": "ADDL", "steady": "SS"}
        for field, column in dosing.items():
            records[field] = np.where(dose, data.numbers(column), 0)
        # An infusion time is not turned into a rate, since bioavailability must leave it as it is.
        duration = data.numbers("TINF", 0)
        timed = dose & (duration > 0) & np.isin(records["rate"], (0, -2)) & (records["amount"] > 0)
        records["rate"][timed], records["duration"][timed] = -2, duration[timed]

        cmt, negative = split_sign(data)
        data.refuse(dose & negative, "CMT is negative on a dose row. Turn a compartment off with EVID 2.")
        compartment = _look_up(cmt, {0: 1, **compartments})
        data.refuse(
            (dose | negative) & (compartment == 0),
            "CMT is {0}, but the model's compartments are {1}. Use one of their numbers or names.",
            *(cmt, _list(compartments)),
        )
        records["compartment"] = compartment
        records["switch"] = np.where(negative, -1, (evid == 2) & (cmt != 0) & (compartment > 0))
        records["endpoint"] = np.where(data.is_observation, _endpoints(data, cmt, by_dvid, by_cmt), 0)
        return cls(data, records)

    @cached_property
    def observed(self) -> np.ndarray:
        """Each observation's record."""
        return np.flatnonzero(self.records["endpoint"])

    @cached_property
    def endpoint(self) -> np.ndarray:
        """Each observation's endpoint, counted from 0."""
        return self.records["endpoint"][self.observed].astype(np.int64) - 1

    @cached_property
    def first_observation(self) -> np.ndarray:
        return np.searchsorted(self.observed, self.data.first_record)

    @cached_property
    def observation_counts(self) -> np.ndarray:
        return np.diff(self.first_observation, append=len(self.observed))

    @cached_property
    def visit(self) -> np.ndarray:
        """Each observation's visit, counted over the dataset: samples of one period and time share one."""
        return np.unique(self._clock[self.observed], return_inverse=True)[1]

    @cached_property
    def _clock(self) -> np.ndarray:
        # Complex numbers sort by period and then by time, with no rounding.
        return self.data.period + 1j * self.records["time"]

    @cached_property
    def dose_history(self) -> pd.DataFrame:
        """For each record, the time since the latest dose (NaN before a period's first) and the total given.

        Every kind of dose counts, ADDL included, from when it is given rather than when a lag ends.
        """
        records, period = self.records, self.data.period
        time, given = records["time"], records["amount"].copy()
        latest = np.where(records["dose"], time, -np.inf)

        # A row's repeats matter as far as the first row after the last of them, or until SS 1 cancels them.
        trains = np.flatnonzero(records["additional"])
        end = self._clock[trains] + 1j * records["additional"][trains] * records["interval"][trains]
        cancels = np.append(np.flatnonzero(records["steady"] == 1), len(records))
        last = np.minimum(
            np.searchsorted(self._clock, end), cancels[np.searchsorted(cancels, trains, "right")]
        )
        # A reset cancels them too. Those due by then count only if its time carries on from the row before.
        reset = np.searchsorted(period, period[trains], "right")
        carries_on = np.append(records["reset"] & (time >= np.roll(time, 1)), False)
        carries_on[self.data.first_record] = False
        last = np.minimum(last, reset - 1 + carries_on[reset])
        owner, position = ragged(last - trains)
        train, row = records[trains[owner]], trains[owner] + position + 1

        def repeats_by(until: np.ndarray) -> np.ndarray:
            elapsed = until - train["time"] + TIE * (np.abs(until) + np.abs(train["time"]))
            return np.minimum(elapsed // train["interval"], train["additional"])

        repeats = repeats_by(time[row])
        np.maximum.at(
            latest, row, np.where(records["reset"][row], -np.inf, train["time"] + repeats * train["interval"])
        )
        np.add.at(given, row, (repeats - repeats_by(time[row - 1])) * train["amount"])
        since = (time - pd.Series(latest).groupby(period).cummax()).clip(lower=0).replace(np.inf, np.nan)
        return pd.DataFrame(
            {"since_dose": since, "total_dose": pd.Series(given).groupby(self.data.subject).cumsum()}
        )


def _look_up(cells: np.ndarray, keys: Keys) -> np.ndarray:
    position, distinct = pd.factorize(cells)
    return np.array([*(keys.get(cell, 0) for cell in distinct.tolist()), 0])[position]


def _list(keys: Keys) -> str:
    spellings = [[show(key) for key in keys if keys[key] == number] for number in sorted(set(keys.values()))]
    return ", ".join(" or ".join(spelling) for spelling in spellings)


def _endpoints(data: Dataset, cmt: np.ndarray, by_dvid: Keys, by_cmt: Keys) -> np.ndarray:
    observed, only_one = data.is_observation, max(by_dvid.values()) == 1
    if has_dvids(data, observed) or (data.has("DVID") and 0 in by_dvid):
        name, cells, keys = "DVID", data.column("DVID").to_numpy(), by_dvid
    elif only_one and len(by_cmt) == 1 and len(pd.unique(cmt[observed & (cmt != 0)])) <= 1:
        # The model names no CMT, and the samples are all of one kind.
        return np.ones(data.n_records, int)
    else:
        name, cells, keys = "CMT", cmt, {0: 1, **by_cmt} if only_one else by_cmt
    endpoint = _look_up(cells, keys)
    data.refuse(
        observed & (endpoint == 0) & (not data.has(name)),
        "nothing says which endpoint this sample is. Add a DVID column with one of: {0}.",
        _list(by_dvid),
    )
    data.refuse(
        observed & (endpoint == 0),
        "{0} is {1}, which picks none of the model's endpoints ({2}). "
        "Use one of those, say which it picks with m.observe(..., {3}=), or leave these rows out.",
        *(name, cells, _list(by_dvid if name == "DVID" else by_cmt), name.lower()),
    )
    return endpoint


@dataclass(frozen=True, eq=False)
class Batch:
    """Subjects to solve, each as far as one of its observations. A subject may appear many times.

    Predictions come back subject after subject, `counts` of each.
    """

    schedule: Schedule
    subjects: np.ndarray
    counts: np.ndarray

    @classmethod
    def whole(cls, schedule: Schedule) -> "Batch":
        return cls(schedule, np.arange(schedule.data.n_subjects), schedule.observation_counts)

    def __len__(self) -> int:
        return len(self.subjects)

    def take(self, members: np.ndarray) -> "Batch":
        return Batch(self.schedule, self.subjects[members], self.counts[members])

    @cached_property
    def _outputs(self) -> tuple[np.ndarray, np.ndarray]:
        return ragged(self.counts)

    @property
    def owner(self) -> np.ndarray:
        """Each prediction's member of the batch."""
        return self._outputs[0]

    @property
    def position(self) -> np.ndarray:
        """Each prediction's place among its member's."""
        return self._outputs[1]

    @cached_property
    def observations(self) -> np.ndarray:
        """Each prediction's observation in the dataset."""
        return self.schedule.first_observation[self.subjects][self.owner] + self.position

    @cached_property
    def spans(self) -> np.ndarray:
        """For each member: its first record, the record after its last, and its first prediction."""
        first = self.schedule.data.first_record[self.subjects]
        stop, sampled = first.copy(), self.counts > 0
        last = self.schedule.first_observation[self.subjects] + self.counts - 1
        stop[sampled] = self.schedule.observed[last[sampled]] + 1
        return np.column_stack([first, stop, np.cumsum(self.counts) - self.counts]).astype(np.int64)
