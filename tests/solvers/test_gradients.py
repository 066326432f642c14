"""Derivatives against finite differences and closed forms."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from solvers.support import (
    DEPOT,
    STEPPERS,
    URINE,
    Method,
    body,
    by_record,
    dose,
    random_records,
    samples,
    table,
)
from torch.autograd.functional import jacobian

POINT = {"K": 0.3, "KA": 0.9, "K12": 0.2, "K21": 0.4, "LOOP": 0.1, "KIN": 1.5, "A0": 4.0}
POINT |= {"LAG": 0.73, "F": 0.8, "D": 1.9, "R": 17.0, "WT": 75.0, "CRCL": 90.0}
REGIMENS = {
    "bolus": [dose(0), dose(0, CMT=DEPOT)],
    "infusions": [dose(0, RATE=30), dose(0, RATE=-1, CMT=DEPOT), dose(0, RATE=-2), dose(0, TINF=3)],
    "many cycles": [dose(0, RATE=-2, II=1.1, ADDL=60)],
    "steady state": [dose(0, SS=1, II=6, ADDL=1, CMT=DEPOT), dose(0, SS=2, II=4, RATE=-2)],
    "lag and infusion over II": [dose(0, SS=1, II=0.6, RATE=-1)],
    "infusion as long as II": [dose(0, SS=1, II=1.9, ADDL=30, RATE=-2)],
    "constant infusion": [dose(0, 0, SS=1, RATE=-1)],
    "reset": [dose(0), dose(0, EVID=4, RATE=-2), {"TIME": 0, "EVID": 2, "CMT": URINE}],
}


def gradcheck(method, frame, values):
    """Differences of adaptive solves are noisy, so those are held to the exact derivatives instead."""
    tensors = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values()]

    def function(method):
        solver = method.solver(body, frame)
        return lambda *given: solver(dict(zip(values, given, strict=True)))

    if method.is_exact:
        return torch.autograd.gradcheck(function(method), tensors, atol=1e-5, rtol=1e-5)
    jacobians = [jacobian(function(each), tuple(tensors)) for each in (method, Method("torch", "exact"))]
    for name, actual, expected in zip(values, *jacobians, strict=True):
        assert_allclose(actual, expected, atol=1e-5, rtol=1e-5, equal_nan=False, err_msg=name)
    return True


@pytest.mark.parametrize("regimen", REGIMENS)
def test_thirteen_directions_at_once(method, regimen):
    frame = table(REGIMENS[regimen], samples(0.5, 2), samples(7, CMT=-URINE), samples(45))
    assert gradcheck(method, frame, POINT)


def test_values_by_subject_by_record_and_shared_together(method):
    rows = [dose(0, SS=1, II=6, ADDL=2, RATE=-2), samples(1, 2, 3, 5, 8), dose(9), samples(10, 12, 15)]
    frame = table(*rows, dose(0, ID=2), dose(0, ID=3, CMT=DEPOT), samples(2, 4, ID=3))
    ramp = np.linspace(0.9, 1.2, len(frame))
    values = {"K": 0.3 * ramp, "LAG": 0.73 * ramp, "CRCL": 90 * ramp, "F": [0.8, 0.5, 0.6], "D": 1.9}
    assert gradcheck(method, frame, values)


def test_a_value_by_record_for_a_long_subject_beside_a_short_one(exact):
    frame = table(dose(0), samples(*range(1, 501)), dose(0, ID=2), samples(1, 2, ID=2))
    k = torch.full((len(frame),), 0.01, dtype=torch.float64, requires_grad=True)
    exact.solver(body, frame)({"K": k}).log().sum().backward()
    # A row's rate acts for an hour on its own sample and on every later one.
    exact.check(k.grad, [0, *range(-500, 0), 0, -2, -1], atol=1e-9)


def test_equal_and_zero_rates(method):
    frame = table(dose(0, CMT=DEPOT, RATE=40), samples(1, 5))
    assert gradcheck(method, frame, {"K": 0.5, "KA": 0.5, "K12": 0.0, "KIN": 0.0, "A0": 0.0})
    assert gradcheck(method, frame, {"K": 0.0, "KA": 0.0, "K12": 0.0, "KIN": 0.0, "A0": 0.0})


def test_the_logarithm_of_a_tiny_concentration(exact):
    k = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    solver = exact.solver(body, table(dose(0), samples(1, 200)))
    solver({"K": k, "KA": 0.0, "K12": 0.0, "KIN": 0.0}).log().sum().backward()
    exact.check(k.grad, -201, rtol=1e-10)


@pytest.mark.parametrize("method", ["julia-exact", *STEPPERS], indirect=True)
def test_engines_agree_on_random_schedules(method):
    frame, rng = random_records(3, 6 if method.is_slow else 60), np.random.default_rng(3)
    # Off the grid, where events would tie and the derivatives be one-sided.
    point = {name: column + rng.uniform(0.01, 0.05, len(frame)) for name, column in by_record(frame).items()}
    gradients = []
    for each in (method, Method("torch", "exact")):
        values = {name: torch.tensor(column, requires_grad=True) for name, column in point.items()}
        each.solver(body, frame)(values).sin().sum().backward()
        gradients.append(torch.stack([value.grad for value in values.values()]))
    rtol, atol = (1e-6, 1e-7) if method.is_exact else (1e-4, 1e-4)
    assert_allclose(*gradients, rtol=rtol, atol=atol)
