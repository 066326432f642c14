"""Which column plays which role, and in which unit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from pysciml.errors import DataError, suggest

ROLES = (
    *("ID", "TIME", "DV", "AMT", "RATE", "TINF", "EVID", "MDV", "CMT", "DVID", "II", "ADDL", "SS"),
    *("CENS", "LIMIT", "BLQ", "LLOQ", "DATE", "EXCLUDE"),
)
# These hold or betray the value that is to be predicted.
MEASUREMENT_COLUMNS = ("DV", "CENS", "LIMIT")
QUANTITIES = ("TIME", "DV", "AMT", "RATE", "TINF", "II")
UNUSED = " (unused)"
# These leave no column behind, so a second candidate must not take the role when the records are read again.
_USED_UP = ("BLQ", "DATE", "EXCLUDE")
# Each group of names is tried only where no column has the role's own name, or one from an earlier group.
_ALIASES = {
    "ID": ("#ID USUBJID", "SUBJID SUBJECT SUBJECTID SUBJ PATIENT PATIENTID"),
    "TIME": ("AFRLT", "DATETIME"),
    "DV": ("OBS OBSERVATION Y CONC CONCENTRATION", "AVAL"),
    "AMT": ("AMOUNT", "DOSE"),
    "RATE": ("INFUSIONRATE",),
    "TINF": ("INFUSIONDURATION INFUSIONTIME", "DUR DOSEDUR"),
    "EVID": ("EVENTID",),
    "MDV": ("IGNOREDOBSERVATION",),
    "CMT": ("COMPARTMENT",),
    "DVID": ("YTYPE OBSID OBSERVATIONID", "DVIDN"),
    "II": ("INTERDOSEINTERVAL",),
    "ADDL": ("ADDITIONALDOSES",),
    "SS": ("STEADYSTATE",),
    "CENS": ("CENSORING",),
    "BLQ": ("BQL BLOQ", "BLQFN", "BLQFL"),
    "LLOQ": ("LOQ ALLOQ",),
    "DATE": ("DAT1 DAT2 DAT3",),
    "EXCLUDE": ("EXCLF", "EXCLFL"),
}
_NAMES = {role: [[role], *(group.split() for group in _ALIASES.get(role, ()))] for role in ROLES}
_ROLE_OF = {name: role for role, groups in _NAMES.items() for group in groups for name in group}
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_TIME_UNITS = {
    spelling: unit
    for unit, spellings in {
        "s": "s sec secs second seconds",
        "min": "min mins minute minutes",
        "h": "h hr hrs hour hours hh:mm h:mm hh:mm:ss",
        "day": "d day days",
        "week": "wk week weeks",
    }.items()
    for spelling in spellings.split()
}

Choices = Mapping[str, str | None]


def match_columns(name: str, columns: Iterable[str]) -> list[str]:
    """Return the column with exactly this name, or else those that differ from it only in case."""
    columns = list(columns)
    return [name] if name in columns else [column for column in columns if column.upper() == name.upper()]


@lru_cache(maxsize=1024)
def bare(name: str) -> str:
    """Return a header without its case, unit, spacing, or the DROP that NONMEM needs on a date."""
    if name.endswith(UNUSED):
        return name
    return re.sub(r"(?<=^DAT[E123])=?DROP$", "", re.sub(r"[\s_./-]", "", _UNIT.sub("", name)).upper())


def roles_named(names: Iterable[str], chosen: Choices) -> set[str]:
    """Return the roles that these names could play, which tells a header from a title."""
    own = {column.upper(): role for role, column in chosen.items() if column}
    return {own.get(name.upper()) or _ROLE_OF.get(bare(name), "") for name in names} - {""}


def check_choices(columns: Choices) -> dict[str, str | None]:
    """Return the user's choice of columns, with the roles in capitals."""
    if not isinstance(columns, Mapping):
        raise DataError(
            "columns maps a role to your column, as in {'DV': 'CONC'}. "
            "For a file without a header, list its columns in names=."
        )
    for role in columns:
        if str(role).upper() not in ROLES:
            raise DataError(
                f"columns maps a role to your column, as in {{'DV': 'CONC'}}; {role!r} is no role. "
                + suggest(role, ROLES)
            )
    return {role.upper(): None if column is None else str(column) for role, column in columns.items()}


def find_columns(source: str, names: Sequence[str], chosen: Choices) -> dict[str, str]:
    """Return the user's column for each of the Dataset's: first the roles, and then the others."""
    # CMT may pick the endpoints, and must then still route the doses.
    taken = {c.upper() for role, c in chosen.items() if c and (role, c.upper()) != ("DVID", "CMT")}
    free = [name for name in names if name.upper() not in taken]
    found: dict[str, str] = {}
    declined: set[str] = set()
    for role in ROLES:
        choice = chosen.get(role, "")
        if choice is None or role in _USED_UP:
            declined |= {name for name in free if _ROLE_OF.get(bare(name)) == role}
        if choice is None:
            matches = []
        elif choice:
            matches = match_columns(choice, names)
            if not matches:
                raise DataError(f"{source} has no column {choice!r} for {role}. {suggest(choice, names)}")
        else:
            matches = _candidates(role, free, "RATE" in found)
        if len(matches) > 1:
            raise DataError(
                f"{source}: {' and '.join(matches)} could both be {role}. "
                f"Choose with columns={{{role!r}: {matches[0]!r}}}."
            )
        if matches:
            found[role] = matches[0]
        elif choice is not None or role in ("ID", "TIME"):
            _check_absence(source, role, free, "RATE" in found)
    others = [name for name in names if name not in found.values()]
    return found | {name + UNUSED if name in ROLES or name in declined else name: name for name in others}


def _candidates(role: str, names: Sequence[str], has_rate: bool) -> list[str]:
    # Beside RATE, DUR is usually the covariate that gives RATE -2 its duration.
    groups = _NAMES[role][:-1] if role == "TINF" and has_rate else _NAMES[role]
    tries = [match_columns(role, names), *([n for n in names if bare(n) in group] for group in groups)]
    return next((matches for matches in tries if matches), [])


def _check_absence(source: str, role: str, names: Sequence[str], has_rate: bool) -> None:
    # Passing over RATE_MG_H would turn every infusion into a bolus.
    for name in names if role in ("AMT", "RATE", "ADDL", "SS") or (role == "TINF" and not has_rate) else ():
        if re.match(rf"{role}[\W_]", name, re.IGNORECASE):
            raise DataError(
                f"{source}: is {name!r} the {role} column? If so, read with columns={{{role!r}: {name!r}}}, "
                f"and if not, with columns={{{role!r}: None}}."
            )
    if role in ("ID", "TIME"):
        wide = sum(bool(re.match(r"\d[\d.,]*\s*[a-z]+$", name, re.IGNORECASE)) for name in names) > 1
        raise DataError(
            f"{source} has no {role} column among: {', '.join(n[:40] for n in names[:30]) or 'none'}. "
            + (
                "It has a column for each time. Reshape it to a row for each dose and sample (pandas.melt)."
                if wide
                else f"Name the column with columns={{{role!r}: ...}}. "
                "If there is no header row, list the columns in names=; "
                "if cells run together, give delimiter=."
            )
        )


def header_unit(name: str) -> str:
    match = _UNIT.search(name)
    return match[1].strip() if match else ""


def time_unit(unit: str) -> str | None:
    """Return the one spelling of a unit of time, or None if it is no such unit."""
    return _TIME_UNITS.get(unit.strip("()[]. ").lower())


def check_units(source: str, units: Mapping[str, str], columns: Mapping[str, str], chosen: Choices) -> None:
    """Refuse an interval, duration or rate whose stated unit does not go with those of TIME and AMT."""
    time = time_unit(units.get("TIME", ""))
    for role in ("II", "TINF", "RATE"):
        if role not in units or role in chosen:
            continue
        amount, _, per = units[role].rpartition("/")
        agrees = time is not None and time_unit(per) == time
        if not agrees or (role == "RATE" and amount.strip().lower() != units.get("AMT", "").lower()):
            stated = ", ".join(f"{r} in {units.get(r, 'no stated unit')}" for r in ("TIME", "AMT"))
            raise DataError(
                f"{source}: {role} is in {units[role]}, with {stated}. Units are not converted. Convert it, "
                f"or read with columns={{{role!r}: {columns[role]!r}}} if they do agree."
            )


def as_columns(option: str, columns: str | Sequence[str]) -> tuple[str, ...]:
    """Return the columns that an option names, each once. None may be part of the measurement itself."""
    columns = (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns))
    for name in columns:
        if not isinstance(name, str) or name.upper() in MEASUREMENT_COLUMNS:
            raise ValueError(f"{option} cannot hold {name!r}. List columns other than the measurement's own.")
    return columns
