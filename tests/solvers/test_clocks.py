"""Rates that change with the time or the time after dose, and conditions in rates."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from solvers.support import dose, samples, table

import pysciml as ps


@ps.model
def timed(m):
    """Weibull decay, a short pulse of extra loss after each dose, and a root that empties its compartment."""
    rate, shape, start = m.parameter("K", 0.2), m.parameter("SHAPE", 2.5), m.parameter("START", 3.0)
    since = m.time_after_dose
    amount, rooted = m.compartment("amount", lag=m.coefficient("LAG", 0.5)), m.compartment("rooted")
    pulse = ps.where((since > start) & (since - 0.01 < start), 50, 0)
    m.ode(amount, -(rate * shape * (rate * since) ** (shape - 1) + pulse) * amount)
    transit = m.coefficient("INPUT", 0) * 42 * (42 * since) ** 20 * ps.exp(-42 * since) / math.factorial(20)
    m.ode(rooted, transit - ps.sqrt(rooted) * m.coefficient("ROOT", 1))
    for name, value in (("amount", amount), ("since", since), ("rooted", rooted)):
        m.observe(name, value, ps.Additive(1))


def survival(since, rate=0.2, shape=2.5, start=3.0):
    return torch.exp(-((rate * since) ** shape) - 50 * (since - start).clamp(0, 0.01))


def test_each_dose_restarts_the_clock_and_no_pulse_is_missed(stepper):
    frame = table(dose(10, II=6, ADDL=1), samples(12, 16, 21, DVID=1), samples(21, DVID=2))
    values = {"K": 0.2, "SHAPE": 2.5, "START": 3.0, "LAG": 0.5}
    tensors = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in values.values()]
    *kinetics, lag = tensors
    since = torch.tensor([2, 6, 5]) - lag
    kept = 100 * survival(since, *kinetics)
    expected = torch.stack([*kept[:2], kept[2] * (1 + survival(torch.tensor(6.0), *kinetics)), since[2]])
    actual = stepper.solver(timed, frame)(dict(zip(values, tensors, strict=True)))
    stepper.check(actual.detach(), expected.detach())
    for i in range(4):
        gradients = [
            torch.autograd.grad(y[i].log(), tensors, retain_graph=True, materialize_grads=True)
            for y in (actual, expected)
        ]
        assert_allclose(*gradients, rtol=1e-5, atol=1e-6)


def test_steady_state_follows_the_time_after_dose(stepper):
    predictions = stepper.solver(timed, table(dose(0, II=4, SS=1), samples(0.25, 2, DVID=1)))()
    kept = survival(torch.tensor([3.75, 1.5, 4], dtype=torch.float64))
    stepper.check(predictions, 100 * kept[:2] / (1 - kept[2]))


def test_a_brief_smooth_input_is_seen_from_far_away(stepper):
    solver = stepper.solver(timed, table(dose(0), samples(168, DVID=3)))
    stepper.check(solver({"INPUT": 100, "ROOT": 0, "SHAPE": 1, "LAG": 0}), [100])


def test_a_root_empties_its_compartment_and_stays_there(stepper):
    solver = stepper.solver(timed, table(dose(0, CMT=2), samples(10, 30, DVID=3)))
    stepper.check(solver(), [25, 0], atol=1e-6)


def one_state(rate):
    def build(m):
        amount = m.compartment("amount")
        m.ode(amount, rate(amount, m.parameter("K", 0.1), m.time))
        m.observe("amount", amount, ps.Additive(1))

    return ps.model(build)


def test_a_switch_at_no_time_fails_its_subject(stepper):
    with pytest.raises(ps.SolveError, match="NaN"):
        stepper.solver(timed, table(dose(0), samples(5, DVID=1)))({"START": math.nan})


def test_a_switch_at_a_sample_keeps_its_derivative(engine):
    model = one_state(lambda x, k, t: ps.where(t < 40 * k, 0, -0.5 * x))
    solver = ps.Solver(model, table(dose(1), samples(4, 6)), engine=engine)
    solution, jacobian = solver.linearise(solver.batch, {}, ["K"])
    assert_allclose(solution.predictions[:, 0], [100, 100 / np.e], rtol=1e-5)
    assert_allclose(jacobian[1, 0, 0], 20 * 100 / np.e, rtol=1e-5)


def test_a_jump_that_cannot_be_an_event_is_refused():
    with pytest.raises(ps.ModelError, match="a step could pass over"):
        ps.Solver(one_state(lambda x, k, t: ((t - 12) ** 2 < 0.25) - k * x), table(dose(0), samples(1)))


def test_a_negative_state_under_a_power_is_left_alone():
    solver = ps.Solver(
        one_state(lambda x, k, t: -ps.sqrt(4 + x)), table(dose(0, 0), samples(2)), engine="torch"
    )
    assert_allclose(solver(), -3, rtol=1e-5)


def test_steady_state_is_refused_where_rates_follow_the_time():
    with pytest.raises(ps.DataError, match=r"row 0 .*change with m.time"):
        ps.Solver(one_state(lambda x, k, t: -k * t * x), table(dose(0, SS=1, II=6), samples(1)))


@pytest.mark.parametrize(
    ("rate", "jumps"),
    [
        (lambda x, k, t: ps.where(x > 50, -k, -2 * k) * x, True),
        (lambda x, k, t: -x * ps.where((k > 60) & (x > 500 * k), 3, 1), True),
        (lambda x, k, t: -ps.where(x > 50, 3e-7, 1e-7), True),
        (lambda x, k, t: -ps.where(x < 1, x, ps.where(x < 2, 2 * x - 1, 3)), False),
        (lambda x, k, t: -ps.where(k * x > 5, 5, k * x), False),
        (lambda x, k, t: -ps.where(x > 0, x**k, 0), False),
        (lambda x, k, t: -k * abs(x - 50), False),
        (lambda x, k, t: -ps.where(x > 2, (x - 2) ** 2 * k, 0), False),
        (lambda x, k, t: -ps.where(k > 1, 1, 2) * x**2, False),
    ],
)
def test_derivatives_across_a_jump_in_a_rate_are_refused(rate, jumps):
    solver = ps.Solver(one_state(rate), table(dose(0), samples(1)), engine="torch")
    assert (solver.system.jump is not None) == jumps
    if jumps:
        assert solver() > 0
        with pytest.raises(ps.ModelError, match=r"jumps where .* continuous"):
            solver({"K": torch.tensor(0.1, requires_grad=True)})


@pytest.mark.parametrize("rate", [lambda x, k, t: k * x**2, lambda x, k, t: -(ps.log(x - 95) ** 2) - 1])
def test_a_solution_that_ends_is_never_a_number(rate):
    with pytest.raises(ps.SolveError, match=r"row 2 \(subject 1\): by TIME 9, "):
        ps.Solver(one_state(rate), table(dose(0), samples(0.01, 9)), engine="torch")()
