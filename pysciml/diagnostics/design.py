"""The samples that a study's design expects, and why some of them are missing."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from pysciml.diagnostics.bins import assign_bins
from pysciml.diagnostics.correction import correct, correctable
from pysciml.diagnostics.samples import Limit, Samples, Strata
from pysciml.diagnostics.style import with_unit
from pysciml.errors import DataError

# The times at which every subject is expected, or "rows" to expect only the data's own sample rows.
Plan = Sequence[float] | np.ndarray | Literal["rows"] | None

MAX_TIMES = 200
KEYS = ["endpoint", "stratum", "time"]


class Design(NamedTuple):
    """`slots` has a row for each expected sample, with the columns:

    endpoint, stratum, time, subject
    status: "available", "below_limit", "above_limit", "dropout" or "random".
    value: The measurement, or the limit if it is censored; corrected if the check is.
    predicted: The median of the simulations at that time.
    above: The chance that it lies above `predicted`: 1 or 0 where that is known.

    `simulated_below` has, by `KEYS`, how many of the measured samples each replicate puts below `predicted`.
    """

    slots: pd.DataFrame
    simulated_below: dict[tuple[Hashable, ...], np.ndarray]
    x_label: str


def expect(
    samples: Samples,
    nominal: str | None,
    schedule: Plan,
    stratify: Strata,
    limits: tuple[Limit, Limit],
    lower_bound: float | None,
    replicates: int,
    seed: int,
) -> Design:
    """Lay the samples on the design, set each against the simulated median, and note any assumption."""
    times = _check_schedule(schedule)
    strata = samples.strata(stratify)
    rows = samples.with_limits(*limits)
    rows = rows.assign(
        endpoint=pd.Categorical(rows["endpoint"], list(samples.labels)),
        stratum=strata[samples.records[rows.index]],
        time=_nominal_times(samples, nominal, times),
        PRED=samples.binding.typical if lower_bound is not None else np.nan,
    )
    # A sample that cannot be corrected was taken all the same, so it must not come back as missing.
    rows["usable"] = True if lower_bound is None else correctable(rows, lower_bound, samples.notes)
    panels = []
    for (endpoint, stratum), own in rows.groupby(["endpoint", "stratum"], observed=True):
        subjects = np.unique(samples.data.subject[strata == stratum])
        everyone = not isinstance(schedule, str)
        if nominal is None and times is None:
            everyone = everyone and _share_times(own, len(subjects))
            if schedule is None:
                samples.notes.append(
                    _describe_assumption(", ".join(filter(None, map(str, (endpoint, stratum)))), everyone)
                )
            if not everyone:
                own = own.assign(
                    time=own["time"].groupby(assign_bins(own["time"].to_numpy())).transform("median")
                )
        expected = own["time"].unique() if times is None else times
        if len(expected) > MAX_TIMES:
            raise DataError(
                f"{nominal} has {len(expected):,} values, over the limit of {MAX_TIMES} times. "
                "Name the column of planned times, or give them in schedule."
            )
        panels.append(_add_absent(own, subjects, expected) if everyone else own)
    slots = pd.concat(panels)
    slots = slots[slots["usable"].astype(bool)].reset_index(names="observation")
    # A time at which nothing can be corrected, such as before the first dose, is no part of the check.
    void = ~rows.groupby(KEYS, observed=True)["usable"].any()
    slots = slots[~pd.MultiIndex.from_frame(slots[KEYS]).isin(void.index[void])]
    if slots["DV"].isna().all():
        raise DataError(f"No sample is left to check. {' '.join(samples.notes)} Choose another lower_bound.")

    simulated, compared, below = samples.binding.simulate(replicates, seed), [], {}
    for key, own in slots.groupby(KEYS, observed=True):
        own, below[key] = _compare(own, simulated, lower_bound)
        compared.append(own)
    planned = nominal is not None or times is not None
    label = with_unit("Nominal time" if planned else "Time", samples.model.time_unit)
    label += ", design assumed" * (not planned and schedule is None)
    return Design(_explain_missing(pd.concat(compared)), below, label)


def _check_schedule(schedule: Plan) -> np.ndarray | None:
    if schedule is None or (isinstance(schedule, str) and schedule == "rows"):
        return None
    times = np.asarray(schedule)
    if (
        times.ndim != 1
        or times.dtype.kind not in "iuf"
        or not 0 < len(times) <= MAX_TIMES
        or not np.isfinite(times).all()
    ):
        raise ValueError(
            f"schedule must be 1 to {MAX_TIMES} planned times, or 'rows'. Give a column's name as nominal."
        )
    return np.unique(times).astype(float)


def _nominal_times(samples: Samples, nominal: str | None, schedule: np.ndarray | None) -> pd.Series:
    times = samples.numbers(nominal or "TIME")[samples.table.index]
    samples.refuse(
        times.isna(), "{0} is missing on a sample. Fill it in, or leave the row out with MDV 1.", nominal
    )
    if schedule is None:
        return times
    nearest = pd.Series(schedule[np.searchsorted((schedule[1:] + schedule[:-1]) / 2, times)], times.index)
    if moved := int((nearest != times).sum()):
        samples.notes.append(
            f"Samples counted at the nearest scheduled time: {moved:,}, from as far as "
            f"{(nearest - times).abs().max():.4g} away."
        )
    return nearest


def _share_times(rows: pd.DataFrame, n_subjects: int) -> bool:
    """Whether the subjects look to have had one schedule: on average, each time has over half of them."""
    n_times, visits = rows["time"].nunique(), len(rows.drop_duplicates(["subject", "time"]))
    return n_times <= MAX_TIMES and 2 * visits > n_times * n_subjects


def _describe_assumption(panel: str, everyone: bool) -> str:
    assumed = (
        "every subject is expected at each time at which any was sampled"
        if everyone
        else "the times differ between subjects, so they are binned and only the data's sample rows are "
        "expected; a row that is absent or has MDV 1 does not count as missing"
    )
    return f"No design was given for {panel}: {assumed}. State it with nominal or schedule."


def _add_absent(rows: pd.DataFrame, subjects: np.ndarray, times: np.ndarray) -> pd.DataFrame:
    expected = pd.MultiIndex.from_product([subjects, times], names=["subject", "time"])
    absent = expected.difference(pd.MultiIndex.from_frame(rows[["subject", "time"]])).to_frame(index=False)
    keys = rows[["endpoint", "stratum"]].iloc[np.zeros(len(absent), int)].reset_index(drop=True)
    return pd.concat([rows, absent.join(keys).assign(CENS=0, usable=True)]) if len(absent) else rows


def _compare(
    slots: pd.DataFrame, simulated: np.ndarray, lower_bound: float | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Set one time's samples against the median of their simulations, and count each replicate's below it."""
    # Only rows with a measurement are simulated: the records of one who left may lack the later doses.
    rows = slots.dropna(subset="DV")
    if rows.empty:
        return slots.assign(value=np.nan, predicted=np.nan, above=np.nan), np.zeros(simulated.shape[1])
    side, lloq, uloq = (rows[name].to_numpy() for name in ("CENS", "lloq", "uloq"))
    value = correct(np.select([side > 0, side < 0], [lloq, uloq], rows["DV"]), rows, lower_bound)
    draws = correct(simulated[rows["observation"]].T, rows, lower_bound)
    median = np.median(draws)
    # Where the median is itself beyond the limit, only the model can say which side a censored value is on.
    hidden = side * draws < side * value
    chance = np.divide(
        (hidden & (draws > median)).sum(0), hidden.sum(0), out=(side < 0).astype(float), where=hidden.any(0)
    )
    above = np.where(side == 0, (np.sign(value - median) + 1) / 2, chance)
    slots = slots.assign(
        value=pd.Series(value, rows.index), predicted=median, above=pd.Series(above, rows.index)
    )
    return slots, (1 - np.sign(draws - median)).sum(1) / 2


def _explain_missing(slots: pd.DataFrame) -> pd.DataFrame:
    """A subject with no later measurement has dropped out, and stays on the side of the last one."""
    slots = slots.sort_index().sort_values(KEYS, kind="stable")
    measured = slots["value"].notna()
    subject = [slots[name] for name in ("endpoint", "stratum", "subject")]
    left = slots["time"] > slots["time"].where(measured).groupby(subject, observed=True).transform("max")
    last_side = slots["above"].groupby(subject, observed=True).transform("last")
    status = np.select(
        [slots["CENS"] > 0, slots["CENS"] < 0, measured, left],
        ["below_limit", "above_limit", "available", "dropout"],
        "random",
    )
    slots = slots.assign(status=status, above=slots["above"].mask(left, last_side).fillna(0.5))
    return slots[[*KEYS, "subject", "status", "value", "predicted", "above"]]


def by_time(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table that is indexed by `KEYS` as a plain one."""
    return table.reset_index().astype({"endpoint": str, "stratum": str})
