"""Which cells are numbers, which are text, and which are missing."""

import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pysciml.data.columns import QUANTITIES, ROLES

_MISSING = ("", ".", "NA", "N/A", "#N/A", "NAN", "NULL", "<NA>", "#NV", "#N/D", "#N/B")
# A code above this, such as 99 or -1, could be a real ID, time, amount or rate.
_HIGHEST_CODE_IN_EVENTS = -99
_FLAGS = ("SS", "CENS", "BLQ")
_SPACES = " \u00a0\u202f'\u2019"
_EXPONENT = r"([eEdD][-+]?\d+)?$"
_LABEL = r"^0\d|^\d{16}|[,\s]|[A-Za-z]([^-+]|$)"
# A comparison sign may lead, as in <0,05.
_SIGN = r"^([<>]=? ?)?[-+]?"


def _decimal(mark: str) -> str:
    return rf"{_SIGN}\d*[{mark}]\d+{_EXPONENT}"


def _either_way(mark: str) -> str:
    """A number such as 1,250, whose mark may part decimals or thousands."""
    return rf"{_SIGN}[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    """Return which cells hold the regular expression."""
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _distinct(cells: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Return each cell's position among the distinct ones, and those as trimmed text."""
    # Single precision goes through text too, where 0.1 stays 0.1 and so still ties with other times.
    text = cells if cells.dtype == pd.ArrowDtype(pa.large_string()) else cells.astype(str).mask(cells.isna())
    encoded = pa.chunked_array(pa.array(text, pa.large_string(), from_pandas=True)).combine_chunks()
    encoded = encoded.fill_null("").dictionary_encode()
    return encoded.indices.to_numpy(), pc.utf8_trim_whitespace(encoded.dictionary)


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """Return the mark of the first column to have a number that can be read only one way."""
    for cells in columns:
        for part in (cells[:1000], cells[1000:]):
            text = _distinct(part)[1]
            counts = {m: (matching(text, _decimal(m)) & ~matching(text, _either_way(m))).sum() for m in ".,"}
            if any(counts.values()):
                return max(counts, key=counts.__getitem__)
    return None


@dataclass(frozen=True)
class Notation:
    """How one source writes its numbers."""

    missing: Collection[float | str] = ()
    decimal: str | None = "."  # None where nothing tells 1.250 from 1250
    stated: bool = False  # whether the caller named the mark, so that the other one parts thousands
    from_file: bool = False

    @cached_property
    def _missing(self) -> tuple[np.ndarray, list[str]]:
        """The codes for "missing" that are numbers, and those that are words."""
        given = pd.to_numeric(np.array(list(self.missing), object), errors="coerce").astype(float)
        words = [str(word).upper() for word, code in zip(self.missing, given, strict=True) if np.isnan(code)]
        return given[~np.isnan(given)], words

    def parse(self, cells: pd.Series, column: str) -> np.ndarray:
        """Return numbers if every cell is one. Otherwise return objects: numbers, text and NaN."""
        codes, words = self._missing
        if column in _FLAGS:
            codes = codes[np.abs(codes) > 2]
        elif column in ROLES and column not in ("DV", "LIMIT", "LLOQ"):
            codes = codes[codes <= _HIGHEST_CODE_IN_EVENTS]

        if cells.dtype.kind in "iub" and not cells.hasnans and not np.isin(cells.to_numpy(), codes).any():
            return cells.to_numpy(dtype=np.int64, copy=True)
        if (
            cells.dtype.kind in "iubf"
            and "32" not in str(cells.dtype)
            and str(cells.dtype) != "float[pyarrow]"
        ):
            values = cells.to_numpy(dtype=float, na_value=np.nan)
            values = np.where(np.isin(values, codes), np.nan, values)
            return _narrow(values) if self.from_file else values

        position, text = _distinct(cells)
        absent = pc.is_in(pc.ascii_upper(text), pa.array([*_MISSING, *words])).to_numpy(zero_copy_only=False)
        numbers = self.numbers(pc.if_else(absent, None, text))
        absent = absent | np.isin(numbers, codes)
        numbers = np.where(absent, np.nan, numbers)
        is_text = np.isnan(numbers) & ~absent
        # Among IDs, 007 and 1E3 are labels, and so is one too long for a float to tell apart.
        if column == "ID" and (is_text.any() or matching(text, _LABEL)[~absent].any()):
            is_text = ~absent
        elif column == "TIME" and pc.all(pc.equal(pc.binary_length(text), 4)).as_py():
            is_text |= matching(text, r"^0\d{3}$")  # 0830 is a clock time, and not 830 hours
        if not is_text.any():
            return _narrow(numbers)[position]
        objects = numbers.astype(object)
        # Labels that look alike are one label, however an accent or a space was stored.
        labels = pc.replace_substring(text.filter(is_text), "\u00a0", " ").to_pylist()
        objects[is_text] = [unicodedata.normalize("NFC", label) for label in labels]
        if column not in ("ID", *QUANTITIES) and all(label.upper() in ("TRUE", "FALSE") for label in labels):
            numbers[is_text] = [label.upper() == "TRUE" for label in labels]
            return _narrow(numbers)[position]
        return objects[position]

    def numbers(self, text: pa.Array) -> np.ndarray:
        """Return each cell's value, or NaN where it is not a number or could be either of two."""
        if self.decimal == ".":
            with suppress(pa.ArrowInvalid):
                pc.cast(text[:100], pa.float64())  # a column of words fails here, and not at its end
                return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
        mark, other = (",", ".") if self.decimal == "," else (".", ",")
        text = pc.replace_substring(text.fill_null(""), "\u2212", "-")
        grouped = matching(text, rf"^[-+]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d+)?$")
        valid = grouped | matching(text, rf"^[-+]?(\d+[{mark}]?\d*|[{mark}]\d+){_EXPONENT}")
        if not self.stated:
            valid &= ~matching(text, _either_way(other if self.decimal else ".,"))
        plain = pc.replace_substring_regex(pc.if_else(valid, text, None), f"[{other}{_SPACES}]", "")
        plain = pc.replace_substring(pc.replace_substring(pc.ascii_lower(plain), "d", "e"), ",", ".")
        return pc.cast(plain, pa.float64()).to_numpy(zero_copy_only=False)


def _narrow(values: np.ndarray) -> np.ndarray:
    """Return whole numbers as integers, since some formats cannot tell 1 from 1.0."""
    whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return values.astype(np.int64) if whole else values
