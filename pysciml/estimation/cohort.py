"""What a fit keeps of its patients without their records, and which new patients are unlike them."""

import hashlib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pysciml.data.dataset import Dataset, show
from pysciml.errors import ExtrapolationWarning

# As a share of the fitted range. Some of any new cohort lie just outside it.
_FAR = 0.5
# The range of n patients leaves out about 2 / n of their population, and 99 times in 100 under 7 / n.
_LEFT_OUT = 7
_FEWEST_IN_A_COHORT = 20
SLIGHT_EXTRAPOLATION = "These predictions reach a little beyond the fitted patients."


class Departure(NamedTuple):
    text: str
    far: bool
    subjects: int  # how many are outside the range


@dataclass(frozen=True)
class Cohort:
    source: str
    n_subjects: int
    n_measurements: int
    evidence: str  # a digest of the measurements, in any order
    # Of each numeric covariate that the fit uses, by its name in capitals.
    ranges: dict[str, tuple[float, float]]
    doses: tuple[float, float] | None  # the smallest and the largest

    @classmethod
    def of(cls, data: Dataset, covariates: Iterable[str]) -> "Cohort":
        columns = {name.upper(): _numbers(data, name) for name in covariates if data.has(name)}
        ranges = {name: (float(x.min()), float(x.max())) for name, x in columns.items() if x.notna().any()}
        measured = _measurements(data)
        digest = hashlib.sha256(measured.tobytes()).hexdigest()
        given = data.numbers("AMT")[data.numbers("AMT") > 0]
        doses = (float(given.min()), float(given.max())) if len(given) else None
        return cls(data.source, data.n_subjects, len(measured), digest, ranges, doses)

    def departure(self, data: Dataset, name: str) -> Departure | None:
        """Return where a covariate lies outside its fitted range, if it does anywhere."""
        if name.upper() not in self.ranges or not data.has(name):
            return None
        (low, high), values = self.ranges[name.upper()], _numbers(data, name).to_numpy(float)
        beyond = np.nan_to_num(np.maximum(low - values, values - high))
        # A wide range, such as that of a creatinine clearance, leaves no room for a margin below it.
        is_far = (beyond > _FAR * (high - low)) | ((low > 0) & (values < low / 2))
        record = int(is_far.argmax() if is_far.any() else beyond.argmax())
        if not beyond[record] > 0:
            return None
        others, far = len(np.unique(data.subject[beyond > 0])) - 1, bool(is_far[record])
        more = f", and outside it in {others} more subject{'s' * (others > 1)}"
        return Departure(
            f"{data.locate(record)}: {name} is {show(values[record])}, {'far ' * far}outside the fitted "
            f"{low:.6g} to {high:.6g}{more * bool(others)}.",
            far,
            others + 1,
        )

    def warn_of_extrapolation(self, data: Dataset) -> None:
        """Warn of any far value, and of slight ones unless a cohort has no more than chance gives."""
        found = [departure for name in self.ranges if (departure := self.departure(data, name))]
        is_cohort = self.n_subjects and data.n_subjects >= _FEWEST_IN_A_COHORT
        expected = _LEFT_OUT * data.n_subjects / self.n_subjects if is_cohort else 0
        by_chance = expected + 2 * expected**0.5
        messages = [
            f"{text} Check its unit, and treat this prediction with caution." for text, far, _ in found if far
        ]
        if near := [text for text, far, subjects in found if not far and subjects > by_chance]:
            messages.append(f"{SLIGHT_EXTRAPOLATION} {' '.join(near)}")
        for message in messages:
            warnings.warn(message, ExtrapolationWarning, stacklevel=4)


def _measurements(data: Dataset) -> np.ndarray:
    """Return DV, CENS and LIMIT in sorted rows. Saved fits hold their digest, so this must not change."""
    value, side = data.numbers("DV"), data.numbers("CENS", 0)
    rows = np.column_stack([value, side, np.where(side != 0, data.numbers("LIMIT", np.inf), np.inf)])
    rows = rows[data.is_observation & ~np.isnan(value)] + 0.0  # -0.0 becomes 0.0
    return rows[np.lexsort(rows.T[::-1])].astype("<f8")


def _numbers(data: Dataset, name: str) -> pd.Series:
    return pd.to_numeric(data.column(name), errors="coerce")
