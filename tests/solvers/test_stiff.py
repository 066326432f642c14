"""Stiff equations: the standard problems, and how "auto" finds them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from solvers.support import dose, samples, table

import pysciml as ps


def robertson(y):
    slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [back - slow, slow - back - fast, fast]


def hires(y):
    bound = 280 * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


@pytest.mark.parametrize(
    ("equations", "start", "times"),
    [(robertson, [1, 0, 0], [0.4, 40, 1e5]), (hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], [5, 321.8122])],
)
def test_standard_problems(stiff, equations, start, times):
    @ps.model
    def problem(m):
        states = [m.compartment(f"y{i}", initial=amount) for i, amount in enumerate(start)]
        for state, rate in zip(states, equations(states), strict=True):
            m.ode(state, rate)
            m.observe(str(state), state, ps.Additive(1))

    rows = [samples(time, DVID=i + 1) for time in times for i in range(len(start))]
    solver = stiff.solver(problem, table({"TIME": 0, "EVID": 2, "CMT": 0}, *rows), atol=1e-14)
    truth = solve_ivp(
        lambda _, y: equations(y), (0, times[-1]), start, "LSODA", times, rtol=1e-12, atol=1e-18
    )
    assert_allclose(solver(), truth.y.T.ravel(), rtol=1e-6)


FRAME = table(*(row for i in range(3) for row in [dose(0, ID=i, CMT=1), *samples(1, 24, ID=i)]))
RATES = torch.tensor([1, 1e6, 2], dtype=torch.float64)


def test_auto_moves_only_the_stiff_subjects(julia):
    solver = ps.Solver(ps.models.michaelis_menten, FRAME, engine=julia)
    plain = solver({"KA": [1, 1, 2]})
    assert solver.algorithm == "explicit"
    mixed = solver({"KA": RATES})
    assert solver.algorithm in ("explicit+rosenbrock", "explicit+Rodas5P")
    assert torch.equal(mixed[[0, 1, 4, 5]], plain[[0, 1, 4, 5]])
    instant = ps.Solver(ps.models.michaelis_menten, FRAME.assign(CMT=2), engine=julia)()
    assert_allclose(mixed[2:4], instant[2:4], rtol=1e-4, atol=1e-9)
    solver({"KA": 1e6})
    assert solver.algorithm in ("rosenbrock", "Rodas5P")


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("julia", "If the equations are stiff, use algorithm="), ("torch", "stiff.*engine='julia'")],
)
def test_an_explicit_method_refuses_with_the_remedy(julia, name, remedy):
    solver = ps.Solver(ps.models.michaelis_menten, FRAME, engine=name, algorithm="explicit")
    with pytest.raises(ps.SolveError, match=rf"row 4 \(subject 1\): by TIME 1, .*{remedy}"):
        solver({"VMAX": [20, 2e8, 20]})


def test_no_subject_depends_on_its_lane_or_thread(julia):
    frame = table(*(row for i in range(300) for row in [dose(0, ID=i, II=7, ADDL=i % 5), *samples(30, ID=i)]))
    rates = np.geomspace(0.01, 1e5, 300)
    whole = ps.Solver(ps.models.michaelis_menten, frame, engine=julia, threads=2)({"KA": rates})
    part = ps.Solver(ps.models.michaelis_menten, frame[frame["ID"] % 7 == 0], engine=julia, threads=1)
    assert torch.equal(part({"KA": rates[::7]}), whole[::7])


@pytest.mark.parametrize("rtol", [1e-4, 1e-8, 1e-11])
def test_stiffness_is_seen_at_any_tolerance(julia, rtol):
    frame = table(dose(0, 500), samples(1, 14, DVID=1))
    solver = ps.Solver(ps.models.tmdd, frame, engine=julia, rtol=rtol, atol=rtol / 1000)
    solver.linearise(solver.batch, {}, ["CL", "V", "R0"])
    assert solver.algorithm in ("rosenbrock", "Rodas5P")
