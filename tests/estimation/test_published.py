"""MMPK.as_published: what it keeps of the paper, and what it mends."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pysciml as ps
from pysciml.estimation.mmpk.encoders import TimeLSTM


def test_given_covariates_it_predicts_at_eta_zero(published_fluorouracil_fit):
    fit = published_fluorouracil_fit
    values, samples = fit.model.values, fit.data.observations
    clearance = values["CL"] * (1 + values["BSA_ON_CL"] * (samples["BSA"] - 1.94))
    assert_allclose(
        fit.predict(given="covariates")["prediction"], fit.data.doses["RATE"] / clearance, rtol=1e-9
    )


def test_given_history_it_averages_the_earlier_samples_etas(published_fluorouracil_fit):
    tables = {
        given: published_fluorouracil_fit.predict(given=given) for given in ("covariates", "history", "all")
    }
    # At steady state, a prediction is the typical one times exp(-eta).
    own, used = (
        np.log(tables["covariates"]["prediction"] / tables[g]["prediction"]) for g in ("all", "history")
    )
    earlier = own.groupby(tables["all"]["ID"]).transform(
        lambda etas: etas.expanding().mean().shift(fill_value=0)
    )
    assert_allclose(used, earlier, atol=1e-8)


def test_the_headline_error_is_reconstruction(published_fluorouracil_fit):
    unseen = ps.cohorts.fluorouracil(100, seed=9)
    error = {}
    for given in ("history", "all"):
        table = published_fluorouracil_fit.predict(unseen, given)
        error[given] = (table["DV"] - table["prediction"]).abs().mean()
    assert error["all"] < 0.05
    assert error["history"] > 0.18


def test_the_default_loss_has_the_optimum_that_its_formula_implies(julia, fluorouracil_cohort):
    """The raw dose drowns the sample, so f = c t exp(s z), where t is typical and c is free."""
    fit = ps.fit(
        ps.models.fluorouracil, fluorouracil_cohort, ps.MMPK.as_published("fluorouracil"), progress=False
    )
    y = fluorouracil_cohort.observations["DV"].to_numpy()
    t, variance = ps.Solver(ps.models.fluorouracil, fluorouracil_cohort)().numpy(), np.linspace(0.1, 1, 200)
    misfit = y.mean() - np.exp(-variance) * t.mean() ** 2 / (t**2 / y).mean()
    losses = misfit + (variance - 1 - np.log(variance)) / 2
    assert fit.omega.loc["CL", "CL"] == pytest.approx(variance[losses.argmin()], abs=0.2)
    assert fit.training["loss"].tail(30).mean() == pytest.approx(losses.min(), rel=0.15)
    assert "not to dose" in str(fit)


def test_it_solves_to_the_real_sample_time(published_fluorouracil_fit):
    records = published_fluorouracil_fit.data.select([1]).records.head(2).assign(TIME=[0, 0.1])
    values = published_fluorouracil_fit.model.values
    clearance = values["CL"] * (1 + values["BSA_ON_CL"] * (records["BSA"][0] - 1.94))
    exact = records["RATE"][0] / clearance * (1 - np.exp(-clearance / values["V"] * 0.1))
    assert published_fluorouracil_fit.predict(records)["prediction"][0] == pytest.approx(exact)


def test_typical_values_that_the_loss_cannot_see_do_not_move(published_sunitinib_fit):
    estimates, initial = published_sunitinib_fit.estimates["estimate"], ps.models.sunitinib.values
    for name in ("CLM", "QM", "V2M", "V3M", "QH", "V3S", "FM"):
        assert estimates[name] == pytest.approx(initial[name], rel=1e-12)
    assert estimates["CLS"] != pytest.approx(initial["CLS"], rel=1e-3)
    assert "do not determine V2M, CLM, QM, V3M" in str(published_sunitinib_fit)
    assert not (published_sunitinib_fit.omega * (1 - np.eye(4))).any(axis=None)


def test_the_learned_weight_enters_the_allometry(published_sunitinib_fit):
    fit = published_sunitinib_fit
    records = fit.data.select([1]).records
    learned = fit.bind(records.assign(WT=np.nan))[0].fills["WT"].item()
    assert 60 < learned < 100
    expected = ps.Solver(fit.model, records.assign(WT=learned))()
    assert_allclose(fit.predict(records.assign(WT=np.nan), "covariates")["prediction"], expected)


@pytest.mark.parametrize("as_published", [True, False])
def test_time_lstm_follows_its_equations_and_reads_no_padding(as_published):
    torch.manual_seed(0)
    network = TimeLSTM(torch.randn(3, 2), 5, as_published=as_published).double().requires_grad_(False)
    features, gaps = torch.randn(7, 2, dtype=torch.float64), 50 * torch.rand(7, dtype=torch.float64)
    features[[1, 5], 0] = torch.nan
    first, counts = np.array([0, 2, 2, 6]), np.array([2, 0, 4, 1])
    cell = network.cell
    for start, count, result in zip(first, counts, network(features, gaps, first, counts), strict=True):
        h = c = torch.zeros(5, dtype=torch.float64)
        for number in reversed(range(count)) if as_published else range(count):
            x = features[start + number]
            x = torch.where(x.isnan(), network.fill[min(number, 2)], x)
            short = network.short_term(h if as_published else c).tanh()
            fade = short / torch.log(torch.e + gaps[start + number]) - short
            h, c = (h + fade, c) if as_published else (h, c + fade)
            i, f, q, o = (cell.weight_ih @ x + cell.weight_hh @ h + cell.bias_ih + cell.bias_hh).chunk(4)
            c = f.sigmoid() * c + i.sigmoid() * q.tanh()
            h = o.sigmoid() * c.tanh()
        assert_allclose(result, h, atol=1e-12)
