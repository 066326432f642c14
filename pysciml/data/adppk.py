"""Placeholders that CDISC ADPPK templates leave in columns which have a meaning in NONMEM."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pysciml.data.columns import UNUSED, Choices
from pysciml.data.dataset import Dataset


def without_placeholders(data: Dataset, chosen: Choices) -> Dataset:
    """Clear SS and II where both are 1 on every dose, as the admiral package's template writes them."""
    records = data._records
    kept = [name for name in records.columns if name.upper() == "AFRLT"]
    if not kept and data.renamed.get("TIME", "").upper() != "AFRLT":
        return data
    dose = data.is_dose
    if not dose.any() or not (records.loc[dose, ["SS", "II"]] == 1).all(axis=None):
        return data
    if chosen.get("SS"):
        # The choice must hold when these records are read again.
        return replace(data, _records=records.rename(columns={name: name + UNUSED for name in kept}))

    # Daily dosing at steady state, with time in days, looks the same but for the drug before the first dose.
    value = data.numbers("DV")
    before = data.is_observation & ~np.isnan(value)
    before &= ~pd.Series(dose).groupby(data.subject).cummax().to_numpy()
    drug_free = before & ((value == 0) | (data.numbers("CENS") == 1))
    data.refuse(
        dose & (2 * drug_free.sum() <= before.sum() or records["ADDL"].any()),
        "SS and II are 1 on every dose, as some ADPPK templates fill them whatever the dosing. If the rows "
        "list every dose, read with columns={{'SS': None}}. If each is at steady state, with a dose in "
        "every unit of TIME, read with columns={{'SS': 'SS'}}.",
    )
    note = "SS and II are not used: both are 1 on every dose, but samples before the first show no drug"
    return replace(data, _records=records.assign(SS=0, II=0.0), notes=(*data.notes, note))
