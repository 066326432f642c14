"""Covariates and parameters that change, are categorical or are missing."""

import numpy as np
import pandas as pd
import pytest
from solvers.support import Method, dose, infused, predict, samples

import pysciml as ps


def test_an_interval_uses_the_row_at_its_end(method):
    predictions = predict(method, dose(0, WT=700), samples(2, WT=70), samples(5, WT=140))
    method.check(predictions, 100 * np.exp([-0.2, -0.8]), rtol=1e-12)


def test_a_carried_covariate_uses_the_row_at_its_start(method):
    predictions = predict(method, dose(0, CRCL=100), samples(2, CRCL=200), samples(5, CRCL=900))
    method.check(predictions, 100 * np.exp([-0.2, -0.8]), rtol=1e-12)


def test_a_parameter_given_by_record_uses_the_row_at_the_end(method):
    method.check(
        predict(method, dose(0), samples(2, 5), K=[9, 0.1, 0.2]), 100 * np.exp([-0.2, -0.8]), rtol=1e-12
    )


@pytest.mark.parametrize(("name", "first", "last", "k"), [("WT", 70, 140, 0.2), ("CRCL", 300, 100, 0.3)])
def test_infusion_ends_repeats_and_gaps_do_not_change_a_covariate(method, name, first, last, k):
    rows = dose(0, RATE=50, II=3, ADDL=1, **{name: first}), samples(4), samples(8, **{name: last})
    times = np.array([4, 8])
    method.check(predict(method, *rows), infused(50, 2, times, k) + infused(50, 2, times - 3, k), rtol=1e-12)


def test_gaps_are_filled_within_a_period_first(method):
    rows = dose(0, WT=70), samples(1), dose(0, EVID=4, WT=140), samples(1), dose(0, EVID=4), samples(1)
    method.check(predict(method, *rows), 100 * np.exp([-0.1, -0.2, -0.2]), rtol=1e-12)


@ps.model
def grouped(m):
    sex = m.covariate("SEX", levels=["F", "M"], missing="F")
    weight = m.covariate("WT", missing=ps.where(sex == "M", 80, 60))
    central = m.compartment("central")
    m.ode(central, -m.parameter("K", 0.1) * ps.where(sex == "M", 2, 1) * central)
    m.observe("conc", central / weight, ps.Additive(1))


def patients(**columns):
    return pd.DataFrame({"ID": [1, 1, 2, 2, 3, 3], "TIME": [0, 1] * 3, "AMT": [100, 0] * 3, **columns})


def test_categorical_and_missing_covariates(method):
    frame = patients(sex=["M", None, "M", "M", None, None], WT=[50, *[None] * 5])
    expected = 100 * np.exp([-0.2, -0.2, -0.1]) / [50, 80, 60]
    method.check(method.solver(grouped, frame)(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"SEX": [*"FFmmFF"], "WT": 70}, r"row 2 \(subject 2\): SEX is 'm'.*Use one of: F, M"),
        ({"SEX": "F", "WT": [70, 70, -99, 70, 70, 70]}, r"row 2 \(subject 2\): WT is -99.*missing=\[-99\]"),
        ({"SEX": "F", "WT": "70 kg"}, r"row 0 \(subject 1\): WT is '70 kg'"),
        ({"SEX": "F", "WGT": 70}, "no column 'WT'. Did you mean 'WGT'"),
        ({"SEX": "F", "wt": 70, "Wt": 80}, "wt and Wt could both be WT"),
    ],
)
def test_covariates_that_cannot_be_used(columns, message):
    with pytest.raises(ps.DataError, match=message):
        ps.Solver(grouped, patients(**columns), engine="torch")


def test_a_covariate_is_never_borrowed_from_another_subject():
    with pytest.raises(ps.DataError, match=r"row 2 \(subject 2\): WT is missing on all.*missing="):
        predict(Method("torch", "exact"), dose(0, WT=70), samples(1), dose(0, ID=2), samples(1, ID=2))
