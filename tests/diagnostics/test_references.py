"""Against what tidyvpc, PsN, Monolix and NONMEM wrote."""

import json
from dataclasses import replace
from math import exp, sqrt

import numpy as np
import pandas as pd
import pytest
from diagnostics.studies import at_values
from numpy.testing import assert_allclose

import pysciml as ps
from pysciml.diagnostics.bins import assign_bins
from pysciml.diagnostics.npde import npde
from pysciml.diagnostics.vpc import summarise

UNCENSORED = {"endpoint": "conc", "stratum": "", "CENS": 0, "lloq": -np.inf, "uloq": np.inf}


def read(folder, *names):
    return [pd.read_csv(folder / f"{name}.csv") for name in names]


def test_pcvpc_matches_tidyvpc(shared):
    rows, simulated, expected = read(shared / "data/vpc/tidyvpc", "observed", "simulated", "expected_pcvpc")
    rows = rows.assign(**UNCENSORED).assign(stratum=rows["GENDER"], bin=rows["NTIME"], x=rows["TIME"])
    # Shuffled, since simulations must be joined by key and not by position.
    rows = rows.sample(frac=1, random_state=0)
    table, _, _ = summarise(rows, simulated.to_numpy(), (5, 50, 95), 0.95, "linear", 0.0)
    expected = expected.sort_values(["GENDER", "bin", "qname"])
    assert list(table["stratum"]) == list(expected["GENDER"])
    ours = table[["x", "observed", "lower", "median", "upper"]]
    assert_allclose(ours, expected[["xbin", "y", "lo", "md", "hi"]], rtol=0, atol=1e-8)


def test_npde_matches_tidyvpc(shared):
    rows, simulated, expected = read(shared / "data/vpc/tidyvpc", "observed", "simulated", "expected_npde")
    ours = npde(rows.assign(**UNCENSORED, subject=rows["ID"]), simulated.to_numpy(), np.random.default_rng(0))
    assert_allclose(ours, expected["npde"], rtol=0, atol=1e-8)


def test_percentiles_and_intervals_match_psn(shared):
    rows, simulated, expected = read(shared / "data/vpc/psn", "observed", "simulated", "expected_vpc")
    edges = [expected["bin_from"][0], *expected["bin_to"]]
    rows = rows.assign(**UNCENSORED, x=rows["TIME"], bin=assign_bins(rows["TIME"].to_numpy(), edges))
    percentiles = (2.5, 5, 10, 30, 50, 70, 90, 95, 97.5)
    table, _, _ = summarise(rows, simulated.to_numpy(), percentiles, 0.95, "psn", None)
    for p in percentiles:
        theirs = ["median.idv", "no. of obs", f"{p}% real", f"95%CI for {p}% from", f"95%CI for {p}% to"]
        ours = table.loc[table["percentile"] == p, ["x", "n", "observed", "lower", "upper"]]
        assert_allclose(ours, expected[theirs], rtol=0, atol=1e-8)


def test_observed_percentiles_match_monolix(shared):
    rows, expected = read(shared / "data/vpc/monolix_theophylline", "observed", "expected_vpc")
    bins = assign_bins(rows["time"].to_numpy(), [expected["bin_from"][0], *expected["bin_to"]])
    rows = rows.assign(**UNCENSORED, x=rows["time"], DV=rows["CONC"], bin=bins)
    table, _, _ = summarise(rows, np.ones((len(rows), 2)), (10, 50, 90), 0.9, "hazen", None)
    assert_allclose(table["observed"].to_numpy().reshape(-1, 3), expected[["obs_p10", "obs_p50", "obs_p90"]])


def stored(shared, folder, run, table):
    folder = shared / "data/fits" / folder
    estimates = json.loads((folder / "reference.json").read_text())[run].get("estimates")
    data = ps.read_dataset(folder / "data.csv")
    return data, estimates, pd.read_csv(folder / f"{table}.csv")[data.is_observation]


def check_table(model, data, expected, columns, **options):
    fit = at_values(model, data.select(data.ids[:3]), **options)
    table = ps.residuals(fit, data, replicates=100).table
    for ours, theirs in columns.items():
        assert_allclose(table[ours], expected[theirs], rtol=0, atol=1e-3, err_msg=ours)
    return fit


def test_phenobarbital_matches_nonmem(shared):
    data, e, expected = stored(shared, "phenobarbital_nonmem", "covariates", "covariates_table")

    @ps.model
    def phenobarbital(m):
        weight = m.covariate("WGT")
        cl = m.parameter("CL", e["THETA1"], iiv_sd=sqrt(e["OMEGA(1,1)"])) * weight
        v = m.parameter("V", e["THETA2"], iiv_sd=sqrt(e["OMEGA(2,2)"])) * weight
        v = v * (1 + e["THETA3"] * (m.covariate("APGR") < 5))
        central = m.compartment("central")
        m.ode(central, -cl / v * central)
        m.observe("conc", central / v, ps.Proportional(sqrt(e["SIGMA(1,1)"])))

    fit = check_table(phenobarbital, data, expected, {name: name for name in ("PRED", "IPRED", "CWRES")})
    etas = pd.read_csv(shared / "data/fits/phenobarbital_nonmem/covariates_individuals.csv")
    effects = ps.random_effects(fit, data)
    assert_allclose(effects.table, etas[["ID", "ETA(1)", "ETA(2)"]], rtol=0, atol=1e-4)
    spread = etas[["ETA(1)", "ETA(2)"]].std() / np.sqrt([e["OMEGA(1,1)"], e["OMEGA(2,2)"]])
    assert_allclose(effects.summary["shrinkage"], 100 * (1 - spread), atol=0.01)


def test_correlated_effects_match_nonmem(shared):
    data, e, expected = stored(shared, "bauer_504_foce_saem", "focei", "focei_table")
    sds = sqrt(e["OMEGA(1,1)"]), sqrt(e["OMEGA(2,2)"])

    @ps.model
    def tutorial(m):
        weight, age, sex = m.covariate("WT") / 70, m.covariate("AGE") / 50, m.covariate("SEX")
        cl, v = (
            m.parameter(name, exp(e[f"THETA{k}"]), iiv_sd=sds[k - 1])
            * weight ** e[f"THETA{k + 2}"]
            * age ** e[f"THETA{k + 4}"]
            * ps.exp(e[f"THETA{k + 6}"] * sex)
            for k, name in enumerate(("CL", "V"), 1)
        )
        m.correlate("CL", "V", initial=e["OMEGA(2,1)"] / np.prod(sds))
        central = m.compartment("central")
        m.ode(central, -cl / v * central)
        m.observe("conc", central / v, ps.Proportional(sqrt(e["SIGMA(1,1)"])))

    # A correlation cannot be fixed, so it is put back after the fit.
    fit = replace(at_values(tutorial, data.select(data.ids[:6])), model=tutorial)
    table = ps.residuals(fit, data, replicates=100).table
    ours, theirs = table[["PRED", "IPRED", "IWRES", "CWRES"]], expected[["PRED", "CIPRED", "CIWRES", "CWRES"]]
    assert_allclose(ours, theirs, rtol=0, atol=1e-3)


def test_warfarin_matches_nonmem(shared):
    data, e, expected = stored(shared, "warfarin_nonmem", "no_lag", "no_lag_table")
    names = dict(enumerate(("KA", "CL", "V"), 1))
    model = ps.models.compartmental(
        1,
        "first_order",
        error=ps.Combined(e["THETA5"], e["THETA4"]),
        **{name: exp(e[f"THETA{k}"]) for k, name in names.items()},
    ).with_values({f"iiv_sd({name})": sqrt(e[f"OMEGA({k},{k})"]) for k, name in names.items()})
    check_table(model, data, expected, {"PRED": "PRED", "IPRED": "IPRED"})


@pytest.fixture(scope="module")
def wang(shared):
    @ps.model
    def decay(m):
        amount = m.compartment("amount", initial=10)
        m.ode(amount, -m.parameter("KE", 0.5, iiv_sd=0.2) * amount)
        m.observe("conc", amount, ps.Proportional(sqrt(0.1)))

    data, _, expected = stored(shared, "wang2007", "fixed", "fixed_focei_table")
    return decay, data, expected


def test_wang_matches_nonmem_on_both_engines(wang, engine):
    check_table(*wang, {"PRED": "PRED", "IPRED": "IPRE", "IWRES": "IWRES", "CWRES": "CWRES"}, engine=engine)
