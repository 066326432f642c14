"""Every operation of the language, as each engine evaluates it."""

import numpy as np
import pytest
import torch
from solvers.support import dose, left, samples, table

import pysciml as ps
from pysciml.language.system import system_of
from pysciml.solvers.julia.codegen import kernel_source


def formulas(x, p, amount, time, where, exp, log, sqrt):
    return [
        where(x > 0, log(x * p) + sqrt(x * p), p),
        where((x <= 0) | (x == 49), p, p**2 / x),
        where(~(x >= 2) & (x != 0), exp(-p * x), -p),
        where(x / 49 >= 1, p, 0),
        where(abs(x - 1) ** 3 > exp(p), p, 2**p),
        where(x > 0, 1 / where(x > 0, x * p, 0), 3),
        (x > 0) * p + p * x**-2.0 - (x - p) ** 2 / 3,
        amount**p / (1 + amount**p) + sqrt(amount * p),
        where(time > 1, amount / p, time * p),
        where(amount > 50, log(amount * p), 0) + 7,
    ]


def everything(names):
    def build(m):
        x, p, amount = m.covariate(names[0]), m.parameter(names[1], 0.7), m.compartment(names[2])
        m.ode(amount, ps.where(x > 0, -ps.sqrt(x * p) * amount, -amount))
        for number, formula in enumerate(formulas(x, p, amount, m.time, ps.where, ps.exp, ps.log, ps.sqrt)):
            m.observe(f"{names[3]}{number}", formula, ps.Additive(1))

    return ps.model(build, name=names[3])


PLAIN = everything(["X", "P", "central", "y"])
X = np.array([-3, 0.5, 2, 49])
FRAME = table(
    *(
        [
            {"ID": x, "X": x, **row}
            for row in [
                *samples(0, DVID=8),
                dose(0),
                *(samples(t, DVID=d)[0] for t in (0.5, 2) for d in range(1, 11)),
            ]
        ]
        for x in X
    )
)


def test_values_are_numpys(method):
    rows = ps.read_dataset(FRAME).observations
    x, time = rows["X"].to_numpy(), rows["TIME"].to_numpy()
    with np.errstate(all="ignore"):
        amount = left(100, time, np.where(x > 0, np.sqrt(x * 0.7), 1)) * (time > 0)
        expected = np.choose(
            rows["DVID"].astype(int) - 1, formulas(x, 0.7, amount, time, np.where, np.exp, np.log, np.sqrt)
        )
    method.check(method.solver(PLAIN, FRAME)(), expected, rtol=1e-12)


def test_nan_in_a_branch_that_is_not_chosen_stays_out_of_the_gradient(method):
    solver, p = (
        method.solver(PLAIN, FRAME),
        torch.tensor(0.7, dtype=torch.float64, requires_grad=True),
    )
    propagator = solver if method.is_exact else ps.Solver(PLAIN, FRAME, engine="torch")
    assert torch.autograd.gradcheck(lambda p: propagator({"P": p}), p, fast_mode=True)
    differences = (propagator({"P": 0.7 + 1e-6}) - propagator({"P": 0.7 - 1e-6})) / 2e-6
    method.check(solver.linearise(solver.batch, {}, ["P"])[1][:, 0, 0], differences, atol=1e-5)
    method.check(torch.autograd.grad(solver({"P": p}).sum(), p)[0], differences.sum(), atol=1e-5)


def test_a_logarithm_that_does_not_exist_is_a_failure_with_a_row(method):
    with pytest.raises(ps.SolveError, match=r"row 0 \(subject -3\).*NaN or infinity"):
        method.solver(PLAIN, FRAME)({"P": -1})


@pytest.mark.parametrize(
    "names",
    [
        ['"); exit(); ("', "$(run(`x`))", "end\nend", "{y}"],
        ["p[2]", "x[1]", "q[1]", "T"],
        ["p[2]", "p[1]", "clock[1]", "y"],
        ["c0", "E", "I", "é"],
    ],
)
def test_names_never_reach_julia(names):
    for width in (0, 4):
        assert kernel_source(system_of(everything(names)), "exact", width) == kernel_source(
            system_of(PLAIN), "exact", width
        )


def test_a_hill_term_that_divides_by_an_empty_compartment_has_the_usual_forms_slopes(engine):
    @ps.model
    def both(m):
        drug, half, hill = m.compartment("drug"), m.parameter("C50", 2), m.parameter("HILL", 1.5)
        m.ode(drug, -m.parameter("K", 0.5) * drug)
        forms = (drug**hill / (half**hill + drug**hill), 1 / (1 + (half / drug) ** hill))
        for number, form in enumerate((*forms, 1 / (1 + (drug / half) ** -hill))):
            effect = m.compartment(f"effect{number}")
            m.ode(effect, form - effect)
            m.observe(f"y{number}", effect + form, ps.Additive(1))

    rows = [samples(time, DVID=number) for time in (0, 2, 9) for number in (1, 2, 3)]
    solver = ps.Solver(both, table(*rows[:3], dose(1), *rows[3:]), engine=engine)
    solution, slopes = solver.linearise(solver.batch, {}, ["K", "C50", "HILL"])
    solver.check(solution.failures)
    usual, *others = slopes.view(3, 3, 3).unbind(1)
    for other in others:
        assert torch.allclose(other, usual, rtol=1e-8)
