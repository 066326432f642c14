"""Derivatives against finite differences and closed forms."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from solvers.support import (
    DEPOT,
    URINE,
    body,
    by_record,
    dose,
    random_records,
    samples,
    table,
)

import pysciml as ps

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


def gradcheck(solver, values):
    tensors = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values()]
    return torch.autograd.gradcheck(
        lambda *given: solver(dict(zip(values, given, strict=True))), tensors, atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize("regimen", REGIMENS)
def test_thirteen_directions_at_once(engine, regimen):
    frame = table(REGIMENS[regimen], samples(0.5, 2), samples(7, CMT=-URINE), samples(45))
    assert gradcheck(ps.Solver(body, frame, engine=engine), POINT)


def test_values_by_subject_by_record_and_shared_together(engine):
    rows = [dose(0, SS=1, II=6, ADDL=2, RATE=-2), samples(1, 2, 3, 5, 8), dose(9), samples(10, 12, 15)]
    frame = table(*rows, dose(0, ID=2), dose(0, ID=3, CMT=DEPOT), samples(2, 4, ID=3))
    ramp = np.linspace(0.9, 1.2, len(frame))
    values = {"K": 0.3 * ramp, "LAG": 0.73 * ramp, "CRCL": 90 * ramp, "F": [0.8, 0.5, 0.6], "D": 1.9}
    assert gradcheck(ps.Solver(body, frame, engine=engine), values)


def test_equal_and_zero_rates(engine):
    solver = ps.Solver(body, table(dose(0, CMT=DEPOT, RATE=40), samples(1, 5)), engine=engine)
    assert gradcheck(solver, {"K": 0.5, "KA": 0.5, "K12": 0.0, "KIN": 0.0, "A0": 0.0})
    assert gradcheck(solver, {"K": 0.0, "KA": 0.0, "K12": 0.0, "KIN": 0.0, "A0": 0.0})


def test_the_logarithm_of_a_tiny_concentration(engine):
    k = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    solver = ps.Solver(body, table(dose(0), samples(1, 200)), engine=engine)
    solver({"K": k, "KA": 0.0, "K12": 0.0, "KIN": 0.0}).log().sum().backward()
    assert_allclose(k.grad, -201, rtol=1e-10)


def test_engines_agree_on_random_schedules(julia):
    frame, rng = random_records(3, 60), np.random.default_rng(3)
    # Off the grid, where events would tie and the derivatives be one-sided.
    point = {name: column + rng.uniform(0.01, 0.05, len(frame)) for name, column in by_record(frame).items()}
    gradients = []
    for engine in (julia, "torch"):
        values = {name: torch.tensor(column, requires_grad=True) for name, column in point.items()}
        ps.Solver(body, frame, engine=engine)(values).sin().sum().backward()
        gradients.append(torch.stack([value.grad for value in values.values()]))
    assert_allclose(*gradients, rtol=1e-6, atol=1e-7)
