"""NONMEM's rules for records: fill in what a column's absence means, and refuse contradictions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pysciml.data.cells import Notation
from pysciml.data.censoring import Limits, censor, split_text
from pysciml.data.columns import ROLES
from pysciml.data.dataset import Dataset
from pysciml.data.foreign import check_foreign_columns
from pysciml.limits import MAX_ADDL, MAX_DOSES, MAX_OVERLAPPING_COURSES, MIN_DURATION


def complete_records(raw: Dataset, notation: Notation, lloq: Limits) -> Dataset:
    """Return the records with every dosing column present and checked. Rows stay as they are."""
    raw.refuse(raw.column("ID").isna().to_numpy(), "ID is missing. Give every row its subject's ID.")
    raw.refuse(
        np.diff(raw.subject, prepend=0) < 0,
        "this ID comes back after other subjects. Keep a subject's rows together, or give it a new ID.",
    )
    time = raw.numbers("TIME", remedy="Type the elapsed time")
    raw.refuse(np.isnan(time), "TIME is missing. Give every row a time.")
    raw, typed = split_text(raw, notation)
    value = raw.measurements("DV", remedy="Type a number, BLQ or a limit such as <0.05")
    raw = _without_copied_amounts(raw, time, ~np.isnan(value) | (typed != 0))
    amount = _not_negative(raw, "AMT")
    steady = _one_of(raw, "SS", (0, 1, 2), 0)
    evid = _event_types(raw, amount, (np.nan_to_num(value) != 0) | (typed != 0), steady)
    mdv = _one_of(raw, "MDV", (0, 1), (evid != 0) | _without_residual(raw, value))
    dose, observed = np.isin(evid, (1, 4)), (evid == 0) & (mdv == 0)
    columns = {"TIME": time, "AMT": amount, "EVID": evid, "SS": steady, "MDV": np.where(evid == 0, mdv, 1)}
    columns |= _dosing(raw, dose, amount, steady) | censor(raw, observed, value, typed, lloq)
    _check_overlap(raw, columns)
    check_foreign_columns(raw, dose, observed, columns)
    cells = {name: column for name, column in raw._records.items() if name != "BLQ"} | columns
    order = [role for role in ROLES if role in cells] + [name for name in cells if name not in ROLES]
    return replace(raw, _records=pd.DataFrame({name: cells[name] for name in order}))


def _without_copied_amounts(raw: Dataset, time: np.ndarray, measured: np.ndarray) -> Dataset:
    """Clear AMT on samples with EVID 0 where it only repeats a dose row's, and so hides no dose."""
    amount, evid = raw.numbers("AMT"), raw.numbers("EVID")
    copied = (evid == 0) & (amount > 0)
    if not copied.any():
        return raw
    doses = pd.DataFrame({"AMT": amount, "TIME": time})[raw.is_dose].reindex(range(len(time)))
    above, below = doses.groupby(raw.subject).ffill(), doses.groupby(raw.subject).bfill()
    before_dose = (below["AMT"] == amount) & ((time < 0) | (below["TIME"] == time))
    filled_down = copied[evid == 0].all() & ((above["AMT"] == amount) | (below["AMT"] == amount))
    copied &= ((before_dose & measured) | (filled_down & (copied.sum() > 1))).to_numpy()
    note = f"AMT is not a dose on {copied.sum():,} samples with EVID 0, where it repeats a dose row's"
    return replace(
        raw, _records=raw._records.assign(AMT=np.where(copied, 0, amount)), notes=(*raw.notes, note)
    )


def _without_residual(raw: Dataset, value: np.ndarray) -> np.ndarray:
    """A NONMEM table writes a missing DV as 0, and shows it only by a residual of 0 beside a prediction."""
    if raw.has("MDV") or not {"PRED", "RES"} <= set(raw._records):
        return np.zeros(len(value), bool)
    return (value == 0) & ((raw.column("RES") == 0) & (raw.column("PRED") != 0)).to_numpy()


def _not_negative(raw: Dataset, name: str) -> np.ndarray:
    values = raw.numbers(name, 0)
    raw.refuse(values < 0, "{0} is {1}. It must be 0 or more.", name, values)
    return values


def _one_of(raw: Dataset, name: str, allowed: tuple[int, ...], default: int | np.ndarray) -> np.ndarray:
    values = raw.numbers(name)
    values = np.where(np.isnan(values), default, values)
    raw.refuse(~np.isin(values, allowed), "{0} is {1}. Use one of {2}.", name, values, allowed)
    return values.astype(np.int64)


def _event_types(raw: Dataset, amount: np.ndarray, measured: np.ndarray, steady: np.ndarray) -> np.ndarray:
    gives_drug = (amount > 0) | ((steady > 0) & (raw.numbers("RATE", 0) != 0))
    raw.refuse(
        np.isnan(raw.numbers("EVID")) & gives_drug & measured & (raw.numbers("MDV") != 1),
        "the row has both AMT and DV, and no EVID to say which counts. "
        "Split it into a dose and a sample row or, if AMT gives no doses, read with columns={{'AMT': None}}.",
    )
    # As in NONMEM, a row that is neither a dose nor a sample is EVID 2, and so can turn a compartment on.
    evid = _one_of(raw, "EVID", (0, 1, 2, 3, 4), np.where(gives_drug, 1, 2 * (raw.numbers("MDV") == 1)))
    raw.refuse(
        ~np.isin(evid, (1, 4)) & (amount > 0),
        "AMT is {0} but EVID is {1}, which gives no dose. Use EVID 1 or 4 for a dose, or clear AMT.",
        *(amount, evid),
    )
    raw.refuse(
        np.isin(evid, (1, 4)) & np.isnan(raw.numbers("AMT")) & ~gives_drug,
        "AMT is missing on a dose row. Give the amount (0 for placebo), "
        "or name its column with columns={{'AMT': ...}}.",
    )
    raw.refuse(
        (evid != 0) & (raw.numbers("MDV") == 0) & measured,
        "MDV is 0 but EVID is {0}, which takes no sample. "
        "Put the DV on a row of its own with EVID 0, or set MDV 1.",
        evid,
    )
    return evid


def _dosing(raw: Dataset, dose: np.ndarray, amount: np.ndarray, steady: np.ndarray) -> dict[str, np.ndarray]:
    rate = raw.numbers("RATE", 0)
    raw.refuse(
        (rate < 0) & ~np.isin(rate, (-1, -2)),
        "RATE is {0}. Use a positive rate, 0 for a bolus, -1 for the model's rate or -2 for its duration.",
        rate,
    )
    interval, additional, duration = (_not_negative(raw, name) for name in ("II", "ADDL", "TINF"))
    endless = (steady > 0) & (amount == 0) & (rate != 0) & (interval == 0)

    def refuse(broken: np.ndarray, message: str) -> None:
        raw.refuse(dose & broken, message, additional, steady, rate, duration)

    refuse(additional % 1 != 0, "ADDL is {0}. It must be a whole number.")
    refuse(
        additional > MAX_ADDL, f"ADDL is {{0}}, over the limit of {MAX_ADDL:,}. Use SS 1 for endless dosing."
    )
    refuse(
        np.cumsum(dose * (additional + 1)) > MAX_DOSES,
        f"with ADDL, the doses so far are over the limit of {MAX_DOSES:,}. Use SS 1 for long dosing.",
    )
    raw.refuse(
        dose
        & (additional + steady > 0)
        & (interval > 0)
        & ((interval < MIN_DURATION) | (interval > 1 / MIN_DURATION)),
        "II is {0}, which no dosing has. Give the time between doses, or an infusion.",
        interval,
    )
    refuse(
        (additional > 0) & (interval == 0),
        "ADDL is {0} but II is 0 or missing. Give the time between doses in II.",
    )
    refuse(
        (steady > 0) & (interval == 0) & ~endless,
        "SS is {1} but II is 0 or missing. "
        "Give the time between doses in II, or AMT 0 and a RATE for a constant infusion.",
    )
    refuse(
        (rate > 0) & (amount == 0) & ~endless,
        "RATE is {2} but AMT is 0. Give the amount, or SS 1 and II 0 for a constant infusion.",
    )
    refuse(
        endless & (rate == -2),
        "RATE is -2, but a constant infusion has no duration. Give its rate, or use -1.",
    )
    refuse(
        (amount > 0) & (amount < rate * MIN_DURATION),
        f"RATE is {{2}}, so the infusion lasts under {MIN_DURATION}. Use RATE 0 for a bolus.",
    )
    refuse((duration > 0) & (duration < MIN_DURATION), "TINF is {3}, which is too short. Use 0 for a bolus.")
    refuse(
        (rate > 0) & (duration > 0) & ~np.isclose(rate * duration, amount, rtol=0.01, atol=0),
        "RATE is {2} and TINF is {3}, which do not multiply to AMT. Correct one, or give only one.",
    )
    columns = {"RATE": rate, "II": interval, "ADDL": np.where(dose, additional, 0).astype(np.int64)}
    return columns | ({"TINF": duration} if raw.has("TINF") else {})


def _check_overlap(raw: Dataset, columns: dict[str, np.ndarray]) -> None:
    """Each course of ADDL doses costs time at every row that it spans, so their overlap is limited."""
    courses = columns["ADDL"] > 0
    if courses.sum() <= MAX_OVERLAPPING_COURSES:
        return
    cancels = (columns["EVID"] >= 3) | (columns["SS"] == 1)
    start = (raw.subject + np.cumsum(cancels) + 1j * columns["TIME"])[courses]
    end = np.sort(start + 1j * (columns["ADDL"] * columns["II"])[courses])
    under_way = np.zeros(raw.n_records, int)
    under_way[courses] = np.arange(1, len(start) + 1) - np.searchsorted(end, start)
    raw.refuse(
        under_way > MAX_OVERLAPPING_COURSES,
        f"the ADDL doses of {{0}} rows overlap, over the limit of {MAX_OVERLAPPING_COURSES}. "
        "Give ADDL only on the first row of a course.",
        under_way,
    )
