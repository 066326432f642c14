"""The library against its transfer functions, inverted by partial fractions or by quadrature."""

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import gamma

import pysciml as ps

TIMES = [0.2, 1, 2.5, 9, 40]
DISPOSITION = {"CL": 3.0, "V": 12.0, "Q2": 5.0, "V2": 30.0, "Q3": 0.8, "V3": 70.0}
ROUTES = {"bolus": {}, "infusion": {}, "first_order": {"KA": 1.3}, "zero_order": {"DURATION": 2.0}}
ROUTES["transit"] = {"KA": 1.3, "MTT": 1.5}


def concentration(p, absorption, time):
    s = Polynomial([0, 1])
    above, below = Polynomial([1]), p["V"] * s + p["CL"]
    for flow, volume in ((p[f"Q{n}"], p[f"V{n}"]) for n in (2, 3) if f"Q{n}" in p):
        above, below = above * (s + flow / volume), below * (s + flow / volume) + above * flow * s
    if "KA" in p:
        above, below = above * p["KA"], below * (s + p["KA"])
    poles = below.roots()

    def after_bolus(t):
        return 100 * np.sum(above(poles) / below.deriv()(poles) * np.exp(poles * t))

    if time < 0 or absorption in ("bolus", "first_order"):
        return after_bolus(time) * (time >= 0)
    if absorption == "transit":
        delay = gamma(3, scale=p["MTT"] / 3)
        return quad(lambda u: delay.pdf(u) * after_bolus(time - u), 0, time, epsabs=0, epsrel=1e-11)[0]
    return quad(lambda u: after_bolus(time - u) / 2, 0, min(time, 2), epsabs=0, epsrel=1e-11)[0]


def course(**columns):
    return pd.DataFrame({"ID": 1, "TIME": [0, *TIMES], "AMT": [100] + [0] * len(TIMES), **columns})


@pytest.mark.parametrize("absorption", ROUTES)
@pytest.mark.parametrize("compartments", [1, 2, 3])
def test_every_model(engine, compartments, absorption):
    p = dict(list(DISPOSITION.items())[: 2 * compartments]) | ROUTES[absorption]
    model = ps.models.compartmental(compartments, absorption, **p)
    predictions = ps.Solver(model, course(RATE=50 * (absorption == "infusion")), engine=engine)()
    assert_allclose(predictions, [concentration(p, absorption, time) for time in TIMES], rtol=1e-9)


@pytest.mark.parametrize("absorption", ROUTES)
def test_lag_and_weight(absorption):
    p = DISPOSITION | ROUTES[absorption]
    model = ps.models.compartmental(3, absorption, lag=True, weight="WT", TLAG=0.5, **p)
    scaled = p | {name: p[name] * 0.5 ** (1 if name[0] == "V" else 0.75) for name in DISPOSITION}
    predictions = ps.Solver(model, course(WT=35, RATE=50 * (absorption == "infusion")), engine="torch")()
    assert_allclose(predictions, [concentration(scaled, absorption, time - 0.5) for time in TIMES], rtol=1e-9)


def test_fluorouracil(engine):
    clearance = 219.584 * (1 + 0.852026 * (2.2 - 1.94))
    predictions = ps.Solver(ps.models.fluorouracil, course(BSA=2.2, RATE=2), engine=engine)()
    assert_allclose(predictions, 2 / clearance * -np.expm1(-clearance / 46.1 * np.array(TIMES)), rtol=1e-11)


@pytest.mark.parametrize(("sex", "weight"), [(1, 83), (0, 75)])
def test_sunitinib_fills_a_missing_weight_by_sex(sex, weight):
    filled, given = (
        ps.Solver(ps.models.sunitinib, course(DVID=2, SEX=sex, WT=wt), engine="torch")()
        for wt in (np.nan, weight)
    )
    assert_allclose(filled, given, rtol=1e-14)


def test_iiv_chooses_what_varies():
    assert ps.models.compartmental(CL=1, V=2).random_effects == ["CL", "V"]
    assert ps.models.compartmental(CL=1, V=2, iiv="CL").random_effects == ["CL"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compartments": 4}, "Use 1, 2 or 3"),
        ({"absorption": "first-order"}, "Did you mean 'first_order'"),
        ({"absorption": "first_order"}, "exactly these: CL=..., V=..., KA=..."),
        ({"transits": 0}, "1 or more"),
        ({"iiv": ["KA"]}, "does not have"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ps.ModelError, match=message):
        ps.models.compartmental(CL=1, V=2, **options)


def test_a_long_transit_chain_with_equal_rates(engine):
    model = ps.models.compartmental(1, "transit", transits=10, CL=2, V=1, KA=2, MTT=5)
    expected = 100 * gamma(12, scale=0.5).pdf(TIMES) / 2
    assert_allclose(ps.Solver(model, course(), engine=engine)(), expected, rtol=1e-9)
