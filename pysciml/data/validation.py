"""NONMEM's rules for records: fill in what a column's absence means, and refuse contradictions."""

import numpy as np
import pandas as pd

from pysciml.data.columns import ROLES
from pysciml.data.dataset import Dataset

MAX_ADDL = 1_000_000
MIN_DURATION = 1e-9


def complete_records(raw: Dataset) -> pd.DataFrame:
    """Return the records with every dosing column present and checked. Rows stay as they are."""
    raw.refuse(raw.column("ID").isna().to_numpy(), "ID is missing. Give every row its subject's ID.")
    raw.refuse(
        np.diff(raw.subject, prepend=0) < 0,
        "this ID comes back after other subjects. Keep a subject's rows together, or give it a new ID.",
    )
    amount = _not_negative(raw, "AMT")
    value = raw.measurements("DV", remedy="Type a number (the limit, with CENS 1, if it is below the limit)")
    steady = _one_of(raw, "SS", (0, 1, 2), 0)
    evid = _event_types(raw, amount, value, steady)
    mdv = _one_of(raw, "MDV", (0, 1), evid != 0)
    columns = {"TIME": _times(raw, evid), "DV": value, "AMT": amount, "EVID": evid, "SS": steady}
    columns["MDV"] = np.where(evid == 0, mdv, 1)
    columns |= _dosing(raw, np.isin(evid, (1, 4)), amount, steady)
    columns |= _censoring(raw, (evid == 0) & (mdv == 0), value)
    _check_foreign_columns(raw, np.isin(evid, (1, 4)), columns["RATE"])
    records = raw.records.drop(columns="BLQ", errors="ignore").assign(**columns)
    return records[
        [role for role in ROLES if role in records] + [c for c in records.columns if c not in ROLES]
    ]


def _not_negative(raw: Dataset, name: str) -> np.ndarray:
    values = raw.numbers(name, 0)
    raw.refuse(values < 0, "{0} is {1}. It must be 0 or more.", name, values)
    return values


def _one_of(raw: Dataset, name: str, allowed: tuple[int, ...], default: int | np.ndarray) -> np.ndarray:
    values = raw.numbers(name)
    values = np.where(np.isnan(values), default, values)
    raw.refuse(~np.isin(values, allowed), "{0} is {1}. Use one of {2}.", name, values, allowed)
    return values.astype(np.int64)


def _event_types(raw: Dataset, amount: np.ndarray, value: np.ndarray, steady: np.ndarray) -> np.ndarray:
    gives_drug = (amount > 0) | ((steady > 0) & (raw.numbers("RATE", 0) != 0))
    raw.refuse(
        np.isnan(raw.numbers("EVID")) & gives_drug & (np.nan_to_num(value) != 0) & (raw.numbers("MDV") != 1),
        "the row has both AMT and DV, and no EVID to say which counts. "
        "Split it into a dose and a sample row.",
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
        (evid != 0) & (raw.numbers("MDV") == 0) & (np.nan_to_num(value) != 0),
        "MDV is 0 but EVID is {0}, which takes no sample. "
        "Put the DV on a row of its own with EVID 0, or set MDV 1.",
        evid,
    )
    return evid


def _times(raw: Dataset, evid: np.ndarray) -> np.ndarray:
    time = raw.numbers("TIME", remedy="Type the elapsed time")
    raw.refuse(np.isnan(time), "TIME is missing. Give every row a time.")
    previous = np.roll(time, 1)
    backwards = (time < previous) & (evid < 3)
    backwards[raw.first_record] = False
    raw.refuse(
        backwards,
        "TIME goes back from {0} to {1} without a reset. Sort the rows, or start a new occasion with EVID 4.",
        *(previous, time),
    )
    return time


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


def _check_foreign_columns(raw: Dataset, dose: np.ndarray, rate: np.ndarray) -> None:
    """Refuse columns that would change the doses in another program but do nothing here."""
    if raw.has("DUR") and not raw.has("TINF"):
        raw.refuse(
            dose & (rate == 0) & (pd.to_numeric(raw.column("DUR"), errors="coerce") > 0).to_numpy(),
            "RATE says bolus but DUR is {0}. "
            "Read with columns={{'TINF': 'DUR'}} if that is the infusion time, or else rename DUR.",
            raw.column("DUR"),
        )
    if raw.has("ADM") and not raw.has("CMT"):
        route = pd.factorize(raw.column("ADM").where(dose))[0]
        raw.refuse(
            route > 0,
            "ADM gives a second route, but there is no CMT, so every dose would enter compartment 1. "
            "Add a CMT column with each dose's compartment.",
        )


def _censoring(raw: Dataset, observed: np.ndarray, value: np.ndarray) -> dict[str, np.ndarray]:
    censored = _one_of(raw, "CENS", (-1, 0, 1), 0) * observed
    if raw.has("BLQ"):
        raw.refuse(
            observed & (raw.numbers("BLQ", 0) != 0) & (censored == 0),
            "BLQ is set, so DV is not a measurement. Put the limit in DV and read with "
            "columns={{'CENS': '{0}'}}, or leave the row out with MDV 1.",
            raw.renamed.get("BLQ", "BLQ"),
        )
    raw.refuse((censored != 0) & np.isnan(value), "CENS is set but DV is missing. Put the limit in DV.")
    limit = raw.numbers("LIMIT")
    raw.refuse(
        (censored != 0) & (censored * (value - limit) <= 0),
        "LIMIT is {0} and DV is {1}, which leaves no interval. "
        "LIMIT lies below DV for CENS 1, and above for -1.",
        *(limit, value),
    )
    return {name: column for name, column in (("CENS", censored), ("LIMIT", limit)) if raw.has(name)}
