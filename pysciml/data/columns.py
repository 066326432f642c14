"""Which column plays which role."""

import re
from collections.abc import Iterable, Mapping, Sequence

from pysciml.errors import DataError, suggest

ROLES = (
    *("ID", "TIME", "DV", "AMT", "RATE", "TINF", "EVID", "MDV", "CMT", "DVID", "II", "ADDL", "SS"),
    *("CENS", "LIMIT", "BLQ"),
)
# These hold or betray the value that is to be predicted.
MEASUREMENT_COLUMNS = ("DV", "CENS", "LIMIT")
# Used only where no column has the role's own name.
_ALIASES = {
    "DV": ("OBS", "Y", "CONC"),
    "AMT": ("AMOUNT", "DOSE"),
    "DVID": ("YTYPE", "OBSID"),
    "TINF": ("DUR",),
    "BLQ": ("BQL",),
}


def match_columns(name: str, columns: Iterable[str]) -> list[str]:
    """Return the column with exactly this name, or else those that differ from it only in case."""
    columns = list(columns)
    return [name] if name in columns else [column for column in columns if column.upper() == name.upper()]


def check_choices(columns: Mapping[str, str]) -> dict[str, str]:
    """Return the user's choice of columns, with the roles in capitals."""
    for role in columns:
        if str(role).upper() not in ROLES:
            raise DataError(
                f"columns maps a role to your column, as in {{'DV': 'CONC'}}; {role!r} is no role. "
                + suggest(role, ROLES)
            )
    return {role.upper(): str(column) for role, column in columns.items()}


def find_roles(source: str, names: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Return the column for each role that has one."""
    # CMT may pick the endpoints, and must then still route the doses.
    taken = {column.upper() for role, column in chosen.items() if (role, column.upper()) != ("DVID", "CMT")}
    free = [name for name in names if name.upper() not in taken]
    found: dict[str, str] = {}
    for role in ROLES:
        if role in chosen:
            matches = match_columns(chosen[role], names)
            if not matches:
                raise DataError(
                    f"{source} has no column {chosen[role]!r} for {role}. {suggest(chosen[role], names)}"
                )
        else:
            # Beside RATE, DUR is usually the covariate that gives RATE -2 its duration.
            aliases = () if role == "TINF" and "RATE" in found else _ALIASES.get(role, ())
            matches = match_columns(role, free) or [
                n for alias in aliases for n in match_columns(alias, free)
            ]
        if len(matches) > 1:
            raise DataError(
                f"{source}: {' and '.join(matches)} could both be {role}. "
                f"Choose with columns={{{role!r}: {matches[0]!r}}}."
            )
        if matches:
            found[role] = matches[0]
        else:
            _check_absence(source, role, free)
    for name in names:
        if name.upper() in ("DATE", "DAT1", "DAT2", "DAT3"):
            raise DataError(
                f"{source}: dates ({name}) are not read. Give elapsed time in TIME, and remove {name}."
            )
    return found


def _check_absence(source: str, role: str, names: Sequence[str]) -> None:
    # Passing over "Rate (mg/h)" would turn every infusion into a bolus.
    for name in names:
        if re.match(rf"{role}\s*[(\[]", name, re.IGNORECASE):
            raise DataError(
                f"{source}: is {name!r} the {role} column? If so, read with columns={{{role!r}: {name!r}}}. "
                "If not, rename it."
            )
    if role in ("ID", "TIME"):
        raise DataError(
            f"{source} has no {role} column among: {', '.join(names[:30]) or 'none'}. "
            f"Add a header row, or name the column with columns={{{role!r}: ...}}."
        )
