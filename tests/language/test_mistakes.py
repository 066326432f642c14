"""A model that cannot mean what it says is refused, with the remedy."""

import math
from types import SimpleNamespace

import pandas as pd
import pytest

import pysciml as ps

ERROR = ps.Additive(1)


def build(extra=lambda m, q: None, rate=lambda m, q: -q.k * q.x):
    def trial(m):
        q = SimpleNamespace(k=m.parameter("K", 0.1, iiv_sd=0.3), v=m.parameter("V", 5, iiv_sd=0.3))
        q.x, q.sex = m.compartment("x"), m.covariate("SEX", levels=["F", "M"])
        m.ode(q.x, rate(m, q))
        m.observe("conc", q.x / q.v, ERROR)
        extra(m, q)

    return ps.model(trial)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m, q: m.parameter("K", 1), "'K' is taken"),
        (lambda m, q: m.parameter(3, 1), "must be text"),
        (lambda m, q: m.parameter("A", 0), "A is 0.*m.coefficient"),
        (lambda m, q: m.parameter("A", 1, distribution="logitnormal"), "between 0 and 1"),
        (lambda m, q: m.parameter("A", 1, distribution="log-normal"), "Did you mean 'lognormal'"),
        (lambda m, q: m.parameter("A", 1, iiv_sd=0), "positive number"),
        (lambda m, q: m.parameter("A", 1, iov_sd=0.1), "m.occasions"),
        (lambda m, q: m.covariate("SEX", carry_forward=True), "declared twice"),
        (lambda m, q: m.covariate("dv"), "DV cannot be a covariate"),
        (lambda m, q: m.covariate("CENS"), "CENS cannot be a covariate"),
        (lambda m, q: m.covariate("ARM", levels=[1, 1]), "levels of ARM repeat"),
        (lambda m, q: m.covariate("ARM", levels=[1, 2], missing=3), "not a level of ARM"),
        (lambda m, q: m.covariate("WT", missing=q.k), "only numbers and other covariates"),
        (lambda m, q: m.covariate("ARM") == "A", "List its levels"),
        (lambda m, q: q.sex == "male", "not a level of SEX"),
        (lambda m, q: q.sex * 2, "SEX is categorical"),
        (lambda m, q: m.correlate("K", "CL"), "parameters with an iiv_sd"),
        (lambda m, q: m.correlate("K", "K"), "two or more"),
        (lambda m, q: m.correlate("K", "V", initial=math.nan), "between -1 and 1"),
        (lambda m, q: m.compartment("y"), "y has no equation"),
        (lambda m, q: m.compartment("y", lag=q.x), "not amounts or time"),
        (lambda m, q: m.compartment("y", zero_order=True), "needs a duration"),
        (lambda m, q: [m.compartment(f"y{i}") for i in range(50)], "at most 50"),
        (lambda m, q: m.ode(q.x, 0), "two equations"),
        (lambda m, q: m.ode(q.k, 0), "what m.compartment returned"),
        (lambda m, q: m.observe("y", q.x, 0.1), "ps.Additive"),
        (lambda m, q: m.observe("y", q.x, ERROR, dvid=1), "share a name, dvid or cmt"),
        (lambda m, q: m.observe("y", q.x, ERROR, cmt="conc"), "share a name, dvid or cmt"),
        (lambda m, q: ps.Combined(0, 0.1), "additive error is 0"),
        (lambda m, q: 1 if q.k > 1 else 2, "ps.where"),
        (lambda m, q: max(q.k, 1), "ps.where"),
        (lambda m, q: math.exp(q.k), "ps.exp"),
        (lambda m, q: ps.where(q.k, 1, 2), "not a condition"),
        (lambda m, q: q.k * math.inf, "finite numbers"),
        (lambda m, q: ps.model(lambda m: None), "at least one m.compartment"),
    ],
)
def test_mistakes_in_the_model_function(mistake, message):
    with pytest.raises(ps.ModelError, match=message):
        build(mistake)


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        (lambda m, q: -q.x / (q.k + q.x), r"d\(x\)/dt = -x / \(K \+ x\) is not linear in x"),
        (lambda m, q: ps.where(q.x > 1, -1, 0), "not linear in x"),
        (lambda m, q: ps.where(1 / q.x > 1, -q.x, 0), "not linear in x"),
        (lambda m, q: -ps.exp(-m.time) * q.x, "changes with time"),
        (lambda m, q: m.time - q.x, "changes with time"),
        (lambda m, q: ps.where(m.time > 1, -q.x, 0), "changes with time"),
        (lambda m, q: q.x / (q.k - q.k), "divides by zero"),
        (lambda m, q: ps.where(ps.log(0) > q.k, q.x, 0), "does not exist"),
        (lambda m, q: q.x * ps.log(-2) ** 0.3, "does not exist"),
        (lambda m, q: q.x * ps.models.fluorouracil.definitions[0], "belongs to another model"),
    ],
)
def test_equations_that_cannot_be_solved(rate, message):
    with pytest.raises(ps.ModelError, match=message):
        ps.Solver(build(rate=rate), pd.DataFrame({"ID": [1], "TIME": 0, "AMT": 1}), algorithm="exact")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": {"CLs": 1}}, "Did you mean 'CLS'"),
        ({"values": {"CLS": -1}}, "CLS is -1"),
        ({"values": {"corr(V2S,V2M)": 0.99}}, "positive definite"),
        ({"fix": "KA", "free": "KA"}, "both fix and free"),
    ],
)
def test_wrong_values(options, message):
    with pytest.raises(ps.ModelError, match=message):
        ps.models.sunitinib.with_values(**options)
