"""Columns that would change the records' meaning for their author, but play no role here."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pysciml.data.columns import ROLES, UNUSED
from pysciml.data.dataset import Dataset, show
from pysciml.data.endpoints import endpoint_labels, has_dvids


def check_foreign_columns(
    raw: Dataset, dose: np.ndarray, observed: np.ndarray, columns: Mapping[str, np.ndarray]
) -> None:
    """Refuse those that would otherwise be passed over. `columns` holds the completed RATE and CENS."""

    def named(pattern: str) -> list[str]:
        names = (name for name in raw._records.columns if name not in ROLES and not name.endswith(UNUSED))
        return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]

    def second_value(name: str, rows: np.ndarray) -> np.ndarray:
        return pd.factorize(raw.column(name).where(rows))[0] > 0

    for name in () if raw.has("TINF") else named(r"(DUR|DOSEDUR|DURATION|INFDUR)( ?\(.*\))?"):
        lasts = (pd.to_numeric(raw.column(name), errors="coerce") > 0).to_numpy()
        raw.refuse(
            dose & (columns["RATE"] == 0) & lasts,
            "the dose would be a bolus, but {0} is {1}. "
            "Read with columns={{'TINF': '{0}'}} if that is the infusion time, or else rename {0}.",
            *(name, raw.column(name)),
        )
    for name in () if raw.has("CMT") else named("ADM|ROUTE"):
        raw.refuse(
            second_value(name, dose),
            "{0} gives a second route, but there is no CMT, so every dose would enter compartment 1. "
            "Add a CMT column with each dose's compartment.",
            name,
        )
    for name in named(r"CENSOR(ED)?|(IS_?)?(BLQ|BQL|BLOQ|ALQ)[_ ]?(FLAG|FL|FN|YN)?"):
        cells = raw.column(name)
        marks = [cell for cell in cells.dropna().unique() if show(cell).upper() in ("1", "Y", "YES")]
        raw.refuse(
            observed & cells.isin(marks).to_numpy() & (columns.get("CENS", 0) == 0),
            "{0} is set, but DV would count as measured. Read with columns={{'BLQ': '{0}'}} if it means "
            "below the limit, type an upper limit in DV as in >500, or else rename {0}.",
            name,
        )

    for name in named("PARAMCD|ANALYTE|ENDPOINT"):
        if not has_dvids(raw, observed) and endpoint_labels(raw, observed).nunique() <= 1:
            raw.refuse(
                second_value(name, observed),
                "{0} gives a second kind of sample, but no DVID does. Read with columns={{'DVID': '{0}'}}.",
                name,
            )
    for name in named(r"AVALU|(DV|CONC)?[_ ]?UNITS?"):
        units = raw.column(name).astype(str).str.lower()
        units = units.where(observed & units.str.contains("/"))
        first = units.groupby(endpoint_labels(raw, observed), dropna=False).transform("first")
        raw.refuse(
            (units.notna() & first.notna() & (units != first)).to_numpy(),
            "{0} is {1}, but {2} on earlier samples. Convert DV to one unit.",
            *(name, units, first),
        )
