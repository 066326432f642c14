"""Reading the lists, pairs and numbers that are typed as an option's value."""

import math
import re
from collections.abc import Mapping

from pysciml.cli.messages import Refusal, flag

Many = list[str] | None

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_AROUND_A_COMMA = re.compile(r"(?<![^, ])(\d+),(?=(\d+)(?![^, ]))")


def items(typed: Many) -> list[str] | None:
    """Return a list that was given with commas, by repeating its option, or both."""
    # A comma in brackets belongs to a name, as in corr(CL,V).
    return [item.strip() for text in typed for item in re.split(r",(?![^()]*\))", text)] if typed else None


def numbers(name: str, typed: Many) -> list[float] | None:
    """Return a list of numbers, unless one of its commas may belong to a number."""
    check_ungrouped(name, typed)
    for text in typed or ():
        # A number cut at its comma mostly shows as a fall or a leading zero: 750,1,500 or 12,5 or 1,000.
        for before, after in _AROUND_A_COMMA.findall(text):
            if int(after) < int(before) or after.startswith("0"):
                raise _doubtful_comma(name, text)
    return [number(name, item) for item in items(typed) or ()] or None


def check_ungrouped(name: str, typed: Many) -> None:
    for text in typed or ():
        if _GROUPED.fullmatch(text.strip()):
            raise _doubtful_comma(name, text)


def _doubtful_comma(name: str, text: str) -> Refusal:
    return Refusal(
        f"{flag(name)} has {text!r}, where a comma may be part of a number. Write one as in 1500 or 12.5. "
        f'If each comma parts two numbers, put a space after it, as in {flag(name)} "250, 500".'
    )


def pairs(name: str, typed: Many) -> Mapping[str, str]:
    """Return the items of a list of NAME=VALUE."""
    found: dict[str, str] = {}
    for item in (item for text in typed or () for item in re.split(r",(?![^()]*\))(?=[^=]*=)", text)):
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or not value:
            raise Refusal(f"{flag(name)} has {item!r}. Write each item as NAME=VALUE.")
        if found.setdefault(key, value) != value:
            raise Refusal(f"{flag(name)} gives {key} two values. Keep one.")
    return found


def number(name: str, text: str) -> float:
    value = number_or_text(text)
    if isinstance(value, str):
        raise Refusal(f"{flag(name)} has {text!r} where a number is needed. Write it as in 1250 or 0.05.")
    return value


def number_or_text(text: str) -> float | str:
    try:
        return float(text) if math.isfinite(float(text)) else text
    except ValueError:
        return text
