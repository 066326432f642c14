"""What a Dataset prints: how each column was understood, and every row that was set aside."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pysciml.data.columns import ROLES

if TYPE_CHECKING:
    from pysciml.data.dataset import Dataset

_MOST_LISTED = 8


def summarise(data: "Dataset") -> str:
    records, dose, observed = data._records, data.is_dose, data.is_observation
    counts = {"subject": data.n_subjects, "dose row": dose.sum(), "observation": data.n_observations}
    lines = [f"Dataset from {data.source}: {', '.join(_count(n, name) for name, n in counts.items())}"]

    lines += _describe_columns(data)
    aside = data.set_aside
    for reason, listed in aside.groupby("reason", sort=False)["row"]:
        lines.append(f"  set aside, {reason}: {_list_rows(listed.tolist())}")
    unmeasured = observed & np.isnan(data.numbers("DV"))
    if unmeasured.any():
        lines.append(
            f"  without a DV, predicted but not fitted: {_list_rows(data.rows[unmeasured].tolist())}"
        )
    if data.has("LLOQ") and records["LLOQ"].dtype.kind != "O":
        low = observed & (data.numbers("CENS", 0) == 0) & (records["DV"] < records["LLOQ"]).to_numpy()
        if low.any():
            rows = _list_rows(data.rows[low].tolist())
            lines.append(f"  below LLOQ but not marked, so measured (lloq='LLOQ' censors them): {rows}")
    ignored = dose & (data.numbers("DV", 0) != 0)
    if ignored.any():
        lines.append(f"  doses whose DV is not a sample: {_list_rows(data.rows[ignored].tolist())}")
    undosed = data.n_subjects - len(np.unique(data.subject[dose]))
    if 0 < undosed < data.n_subjects:
        lines.append(f"  without a dose: {_count(undosed, 'subject')}")
    return "\n".join(lines + [f"  {note}" for note in data.notes])


def _describe_columns(data: "Dataset") -> list[str]:
    """Return a line for each column: where it came from, and its values on the rows where it counts."""
    dose, observed, censored = data.is_dose, data.is_observation, data.numbers("CENS", 0) != 0
    occasional = {n: dose & (data.numbers(n, 0) != 0) for n in ("RATE", "TINF", "II", "ADDL", "SS")}
    occasional["CENS"] = censored
    counted = {
        "DV": observed,
        "AMT": dose,
        "DVID": observed,
        "LIMIT": censored,
        "LLOQ": observed,
    } | occasional
    table = []
    for name, column in data._records.items():
        name = str(name)
        cells = column[counted[name]] if name in counted else column
        if name in ROLES and name not in data.renamed and (name in ("EVID", "MDV") or cells.empty):
            continue
        origin = f"from {data.renamed[name]}" if name in data.renamed else "" if name in ROLES else "other"
        values = (
            _count(data.n_subjects, "subject") if name == "ID" else _describe(cells, data.units.get(name))
        )
        if name in occasional and len(cells):
            values += f", on {_count(len(cells), 'row')}"
        table.append((name, origin, values))
    table += [(role, f"from {column}", "") for role, column in data.renamed.items() if not data.has(role)]
    first, second = (max(len(row[i]) for row in table) for i in (0, 1))
    return [f"  {name:{first}}  {origin:{second}}  {values}".rstrip() for name, origin, values in table]


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _describe(cells: pd.Series, unit: str | None) -> str:
    present = cells.dropna()
    if present.empty:
        return "empty" if len(cells) else ""
    if present.dtype.kind in "iuf":
        text = " to ".join(dict.fromkeys(f"{value:.6g}" for value in (present.min(), present.max())))
    else:
        # Text comes first, since one stray word among numbers is what the reader needs to see.
        levels = sorted(present.unique().tolist(), key=lambda cell: not isinstance(cell, str))
        text = ", ".join(repr(cell[:20]) if isinstance(cell, str) else f"{cell:g}" for cell in levels[:4])
        text += f" and {len(levels) - 4:,} more" * (len(levels) > 4)
    return text + f" {unit}" * bool(unit) + f", {len(cells) - len(present):,} missing" * cells.hasnans


def _list_rows(rows: Sequence[Hashable]) -> str:
    runs: list[list[Hashable]] = []
    for row in rows:
        if runs and isinstance(row, int) and runs[-1][1] == row - 1:
            runs[-1][1] = row
        else:
            runs.append([row, row])
    text = ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in runs[:_MOST_LISTED])
    return f"row{'s' * (len(rows) > 1)} {text}" + f", ... ({len(rows):,} in all)" * (len(runs) > _MOST_LISTED)
