"""What a model holds, and how it prints."""

import operator

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pysciml as ps
from pysciml.language.expression import Expression
from pysciml.language.symbolic import evaluate, to_sympy


@ps.model
def oral(m):
    m.units(time="h", dose="mg")
    m.occasions("VISIT")
    sex = m.covariate("SEX", levels=["F", "M"], missing="F")
    ka = m.parameter("KA", 1, iov_sd=0.2, fixed=True)
    cl = m.parameter("CL", 2, iiv_sd=0.3, unit="L/h")
    v = m.parameter("V", 8, iiv_sd=ps.Fixed(0.1))
    m.correlate("V", "CL", initial=0.5)
    k = m.define("k", cl * ps.where(sex == "M", 1.2, 1) / v)
    depot, central = (
        m.compartment("depot", lag=m.covariate("LAG", carry_forward=True)),
        m.compartment("central"),
    )
    m.ode(depot, -ka * depot)
    m.ode(central, ka * depot - k * central)
    m.observe("conc", central / v, ps.Combined(0.5, 0.1, add_sds=True), cmt=2, unit="mg/L")


def test_a_model_prints_as_its_equations():
    assert repr(oral).splitlines() == [
        "Model oral (time in h, doses in mg)",
        "Parameters",
        "  KA = 1 (fixed), lognormal, iov_sd 0.2",
        "  CL = 2 L/h, lognormal, iiv_sd 0.3",
        "  V = 8, lognormal, iiv_sd 0.1 (fixed)",
        "  corr(CL,V) = 0.5",
        "Covariates",
        "  SEX, one of ['F', 'M'], 'F' if missing",
        "  LAG, carried forward",
        "  VISIT marks occasions",
        "Definitions",
        "  k = CL * where(SEX == 'M', 1.2, 1) / V",
        "Compartments",
        "  1: d(depot)/dt = -KA * depot    [lag = LAG]",
        "  2: d(central)/dt = KA * depot - k * central",
        "Endpoints",
        "  1: conc = central / V in mg/L    [CMT 2, error SD: additive 0.5 plus proportional 0.1]",
    ]


def test_with_values_changes_a_copy():
    new = {"KA": 3, "iov_sd(KA)": 0.4, "corr(CL,V)": -0.2, "additive_sd(conc)": 2}
    changed = oral.with_values(new, fix=["CL"], free="iiv_sd(V)")
    assert changed.values == oral.values | new
    assert [name for name, value in changed.values.items() if isinstance(value, ps.Fixed)] == ["KA", "CL"]
    assert changed.endpoints[0].error.add_sds
    assert oral.values["KA"] == 1


def test_overlapping_pairs_give_a_band():
    model = ps.models.sunitinib
    assert model.random_effects == ["V2S", "V2M", "CLS", "FM"]
    assert ((model.correlation_matrix != 0) == (abs(np.subtract.outer(range(4), range(4))) <= 1)).all()


VALUES = {"a": 1.3, "b": 0.7, "c": 2.9}


def random_formula(rng, depth):
    """Return an expression and its value by Python's own arithmetic."""
    if depth == 0:
        name = str(rng.choice(list(VALUES)))
        return Expression("symbol", label=name), VALUES[name]
    (x, first), (y, second) = random_formula(rng, depth - 1), random_formula(rng, rng.integers(depth))
    operations = [
        *(operator.add, operator.sub, operator.mul, operator.truediv),
        *(lambda x, y: y / -x, lambda x, y: y - x, lambda x, y: -x, lambda x, y: x**-2 + y),
        lambda x, y: (-1.5 * x) ** 2 / 49,
    ]
    operation = operations[rng.integers(len(operations))]
    if min(abs(first), abs(second)) < 1e-9:
        operation = operator.add
    return operation(x, y), operation(first, second)


@pytest.mark.parametrize("seed", range(3))
def test_an_expression_prints_and_evaluates_as_it_was_typed(seed):
    rng = np.random.default_rng(seed)
    tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in VALUES.items()}
    for _ in range(60):
        expression, value = random_formula(rng, 3)
        assert_allclose(eval(str(expression).replace("^", "**"), dict(VALUES)), value, rtol=1e-10, atol=1e-12)
        assert_allclose(evaluate(to_sympy(expression), tensors), value, rtol=1e-10, atol=1e-12)
