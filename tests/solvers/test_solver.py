"""The Solver's arguments."""

import numpy as np
import pandas as pd
import pytest
import torch
from solvers.support import body, dose, left, samples, table

import pysciml as ps

FRAME = table(dose(0), samples(1), dose(0, ID=2), samples(1, ID=2))


@pytest.mark.parametrize(
    "value", [0.25, [0.25], [0.25] * 2, np.full(4, 0.25), pd.Series([0.25] * 2), torch.full((2,), 0.25)]
)
def test_a_value_is_one_number_or_one_for_each_subject_or_record(method, value):
    solver = method.solver(body, FRAME)
    assert (solver.engine, solver.algorithm) == (method.engine, method.algorithm)
    method.check(solver({"K": value}), left(100, [1, 1], 0.25), rtol=1e-12)


@pytest.mark.parametrize(
    ("values", "message"), [({"LAGG": 1}, "Did you mean 'LAG'"), ({"K": [1, 2, 3]}, "2 subjects.*4 records")]
)
def test_wrong_values(values, message):
    with pytest.raises(ValueError, match=message):
        ps.Solver(body, FRAME, engine="torch")(values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "pytorch"}, "Did you mean 'torch'"),
        ({"algorithm": "Euler"}, "Choose from: auto, exact"),
        ({"rtol": 0}, "rtol must be positive"),
        ({"threads": 0}, "threads must be 1 or more"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        ps.Solver(body, FRAME, **options)


def test_an_undecorated_function():
    with pytest.raises(ps.ModelError, match=r"@ps\.model"):
        ps.Solver(ps.models.compartmental, FRAME)
