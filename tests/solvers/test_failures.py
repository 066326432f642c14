"""Solves that cannot succeed name the same subject, row and cause on every engine."""

import numpy as np
import pytest
from solvers.support import DEFAULTS, URINE, dose, infused, left, predict, samples

import pysciml as ps


@pytest.mark.parametrize(
    ("columns", "values", "row", "message"),
    [
        ({}, {"K": np.nan}, 2, "NaN or infinity"),
        ({}, {"KIN": np.inf}, 2, "NaN or infinity"),
        ({}, {"A0": np.nan}, 2, "NaN or infinity"),
        ({}, {"F": np.nan}, 3, "NaN or infinity"),
        ({}, {"K": -100}, 4, "NaN or infinity"),
        ({}, {"LAG": -1}, 3, "the lag is negative"),
        ({}, {"F": -1}, 3, "the bioavailability is negative"),
        ({"RATE": -2}, {"D": 0}, 3, "duration or rate is not positive"),
        ({"RATE": -1}, {"R": -5}, 3, "duration or rate is not positive"),
        ({"SS": 1, "II": 12}, {"K": 0}, 3, "no steady state"),
        ({"SS": 2, "II": 12}, {"K": -0.1}, 3, "no steady state"),
        ({"SS": 1, "II": 12}, {"K": 0, "K12": 1, "K21": 1}, 3, "no steady state"),
        ({"SS": 1, "II": 12, "CMT": URINE}, {}, 3, "no steady state"),
        ({"SS": 1, "II": 12}, {"LAG": 1e30}, 3, "over 1,000 dosing intervals"),
        ({"SS": 1, "II": 12, "RATE": -2}, {"D": 1e30}, 3, "over 1,000 dosing intervals"),
    ],
)
def test_a_failure_names_its_subject_row_and_cause(method, columns, values, row, message):
    rows = dose(0), samples(1), samples(0, ID=17), dose(0, ID=17, **columns), samples(24, 48, ID=17)
    by_subject = {name: [DEFAULTS[name], value] for name, value in values.items()}
    if row == 2 and not method.is_exact and "A0" not in values:
        row = "[24]"  # a stepper may meet a bad rate only at the first row that needs a step
    with pytest.raises(ps.SolveError, match=rf"data frame, row {row} \(subject 17\): by TIME .*{message}"):
        predict(method, *rows, **by_subject)


def test_a_rate_too_fast_for_the_matrix_exponential(exact):
    with pytest.raises(
        ps.SolveError, match=r"row 1 \(subject 1\): by TIME 24.*too large to solve accurately"
    ):
        predict(exact, dose(0), samples(24, 48), KA=1e12)


@pytest.mark.parametrize("name", ["WT", "CRCL"])
def test_a_failure_is_at_the_row_that_brings_the_bad_value(method, name):
    row = "[12]" if name == "CRCL" and not method.is_exact else "1"
    with pytest.raises(
        ps.SolveError, match=rf"row {row} \(subject 1\): by TIME {row}, the equations give NaN"
    ):
        predict(method, dose(0), samples(1, 2), **{name: [70, np.nan, 70]})


def test_a_duration_or_rate_that_no_dose_uses_cannot_fail(method):
    method.check(predict(method, dose(0), samples(1), D=np.nan, R=-1), left(100, [1]), rtol=1e-12)


@pytest.mark.parametrize("rate", [-1, -2])
def test_absurd_but_finite_values_end(method, rate):
    predictions = predict(method, dose(0, RATE=rate, II=1, ADDL=50), samples(99), D=1e300, R=1e-298)
    method.check(predictions, infused(1e-298, 1e300, 99 - np.arange(51)).sum(), rtol=1e-11)
