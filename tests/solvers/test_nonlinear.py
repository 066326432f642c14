"""Nonlinear equations on every adaptive algorithm, against closed forms and the reference workloads."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import wrightomega
from solvers.support import dose, samples, table

import pysciml as ps
from pysciml.solvers.interface import Input

SATURABLE = ps.models.michaelis_menten.with_values({"V": 1})


def eliminated(start, time, vmax, km):
    return km * wrightomega(np.log(start / km) + (start - vmax * np.asarray(time)) / km)


def trough(amount, interval, vmax, km):
    return amount / torch.expm1((vmax * interval - amount) / km)


@pytest.mark.parametrize("km", [50, 2, 1e-3])
def test_saturable_elimination(stepper, km):
    times = [0.5, 4, 4.99, 5.001] if km < 1 else [0.5, 4, 6, 9]
    solver = stepper.solver(SATURABLE, table(dose(0, CMT=2), samples(*times)))
    stepper.check(solver({"KM": km}), eliminated(100, times, 20, km), atol=1e-5)


def test_no_draw_slips_past_the_default_tolerance_as_saturation_ends(engine):
    vmax, km = np.random.default_rng(0).lognormal(np.log([[20], [2]]), 0.5, (2, 5000))
    solver = ps.Solver(SATURABLE, table(dose(0, CMT=2), samples(5)), engine=engine, algorithm="explicit")
    inputs = {"VMAX": Input(torch.tensor(vmax[None])), "KM": Input(torch.tensor(km[None]))}
    predictions = solver.solve(solver.batch, inputs, len(km)).predictions[0]
    assert_allclose(predictions, eliminated(100, 5, vmax, km), rtol=1e-4, atol=1e-7)


def test_a_long_step_does_not_carry_zero_order_elimination_past_zero(stepper):
    solver = stepper.solver(SATURABLE, table(dose(0, CMT=2), samples(6)), rtol=1e-6, atol=1e-9)
    assert 0 <= solver({"KM": 1e-2}) < 1e-7


@pytest.mark.parametrize(("vmax", "km"), [(20, 100), (8.4, 2), (8.34, 300)])
def test_steady_state_and_its_derivatives(stepper, vmax, km):
    """The last two are near saturation, where the approach takes thousands of cycles or millions."""
    values = {n: torch.tensor(float(v), dtype=torch.float64) for n, v in (("VMAX", vmax), ("KM", km))}
    expected = trough(100, 12, *(value.requires_grad_() for value in values.values()))
    solver = stepper.solver(SATURABLE, table(dose(0, CMT=2, SS=1, II=12), samples(12)))
    actual = solver(values)[0]
    assert_allclose(actual.item(), expected.item(), rtol=1e-5)
    gradients = (torch.autograd.grad(y, list(values.values())) for y in (actual, expected))
    assert_allclose(*gradients, rtol=1e-4)


def test_a_constant_infusion_settles_where_it_is_eliminated(stepper):
    solver = stepper.solver(SATURABLE, table(dose(0, 0, CMT=2, SS=1, RATE=19), samples(0)))
    stepper.check(solver(), [2 * 19 / (20 - 19)])


@pytest.mark.parametrize("columns", [{}, {"RATE": 30}])
def test_steady_state_is_a_long_run_in(stepper, columns):
    run_in = table(dose(-480, II=12, ADDL=41, **columns), samples(1, 5, 20))
    steady = table(dose(0, II=12, SS=1, ADDL=1, **columns), samples(1, 5, 20))
    stepper.check(*(stepper.solver(SATURABLE, frame)({"KM": 60}) for frame in (steady, run_in)))


@pytest.mark.parametrize("vmax", [8.3, 1])
def test_saturation_has_no_steady_state(stepper, vmax):
    frame = table(dose(0), samples(1), dose(3, ID=8, SS=1, II=12), samples(4, ID=8))
    with pytest.raises(ps.SolveError, match=r"row 2 \(subject 8\): by TIME 3.*no steady state.*ADDL"):
        stepper.solver(SATURABLE, frame)({"VMAX": vmax})


def test_ss_2_is_refused_since_steady_states_do_not_add():
    with pytest.raises(ps.DataError, match=r"row 1 .*SS 2 .* not linear in central.*ADDL"):
        ps.Solver(SATURABLE, table(dose(0, SS=1, II=24), dose(12, SS=2, II=24), samples(13)))


def test_accuracy_at_the_defaults_does_not_depend_on_the_dose_unit(engine):
    solver = ps.Solver(SATURABLE, table(dose(0, 1e-10, CMT=2), samples(3, 6)), engine=engine)
    assert_allclose(1e12 * solver({"VMAX": 2e-11, "KM": 2e-11}), eliminated(100, [3, 6], 20, 20), rtol=1e-5)


WORKLOADS = {
    "saturable": (ps.models.michaelis_menten, dose(0, 200, II=24, ADDL=6)),
    "stiff": (ps.models.tmdd, dose(0, 500, II=14, ADDL=3)),
}


def check_workload(shared, name, make_solver):
    reference, gradients, drawn = (
        pd.read_csv(shared / "benchmarks" / name / f"{file}.csv")
        for file in ("reference", "reference_grad", "params")
    )
    model, doses = WORKLOADS[name]
    rows = [doses, *samples(*reference["time"].unique(), DVID=1)]
    solver = make_solver(model, table(*({**row, "ID": i} for i in range(20) for row in rows)))
    given = {c: torch.tensor(drawn[c].to_numpy()[:20], requires_grad=True) for c in drawn.columns[1:]}
    values = {column.upper(): value for column, value in given.items() if column != "ksyn"}
    predictions = solver(values | ({"R0": given["ksyn"] / 0.2} if name == "stiff" else {}))
    assert_allclose(predictions.detach(), reference["conc"], rtol=1e-5)
    predictions.log().square().sum().backward()
    for column, value in given.items():
        assert_allclose(value.grad, gradients[f"d_{column}"], rtol=1e-4)
    return solver


def test_the_saturable_workload(shared, stepper):
    check_workload(shared, "saturable", stepper.solver)


def test_the_stiff_workload(shared, stiff):
    assert check_workload(shared, "stiff", stiff.solver).algorithm == stiff.algorithm


def test_amounts_that_swing_for_ever_have_no_steady_state():
    frame = table(dose(0, 20, SS=1, II=24), samples(12, DVID=2))
    with pytest.raises(ps.SolveError, match="no steady state"):
        ps.Solver(ps.models.friberg, frame, engine="torch")({"GAMMA": 0.7})


def test_a_bioavailability_that_converts_units_loses_nothing():
    @ps.model
    def molar(m):
        amount = m.compartment("amount", bioavailability=1e-11)
        m.ode(amount, -20e-11 * amount / (20e-11 + amount))
        m.observe("amount", amount / 1e-11, ps.Additive(1))

    solver = ps.Solver(molar, table(dose(0), samples(3, 6)), engine="torch")
    assert_allclose(solver(), eliminated(100, [3, 6], 20, 20), rtol=1e-5)
