"""MMPK() on the virtual cohorts."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import pysciml as ps


@pytest.mark.parametrize("drug", ["fluorouracil", "sunitinib"])
def test_recovers_the_truth_within_sampling_error(request, drug):
    fit = request.getfixturevalue(f"{drug}_fit")
    table = fit.estimates[~fit.estimates["fixed"]]
    truth = pd.Series(getattr(ps.models, drug).values)[table.index]
    assert fit.converged
    assert_allclose((table["estimate"] - truth) / table["se"], 0, atol=3)


def test_omega_keeps_its_band(sunitinib_fit):
    omega = sunitinib_fit.omega
    assert list(omega) == ["V2S", "V2M", "CLS", "FM"]
    assert not np.triu(omega, 2).any()
    assert np.diagonal(omega, 1).all()


def test_held_out_subjects_stop_the_encoder(fluorouracil_fit):
    curve = fluorouracil_fit.training
    assert len(curve) < fluorouracil_fit.method.epochs
    assert curve["held_out_loss"].min() < curve["held_out_loss"].iloc[0] - 1


def test_a_volume_that_steady_state_cannot_show_is_named(julia, fluorouracil_cohort):
    model = ps.models.fluorouracil.with_values(free="V")
    fit = ps.fit(model, fluorouracil_cohort, ps.MMPK(covariates=[], epochs=5), progress=False)
    assert "The data do not determine V:" in str(fit)
    assert fit.estimates["se"].isna()[["V", "CL"]].tolist() == [True, False]


@pytest.mark.parametrize(
    "method", [ps.MMPK(covariates=["WT"], epochs=5), ps.MMPK.as_published("sunitinib", epochs=5)]
)
def test_a_seed_gives_one_result_whatever_the_threads(julia, method):
    model = ps.models.sunitinib.with_values(fix=["KA", "QS", "CLM", "QM", "V3M"])
    data, original, results = ps.cohorts.sunitinib(12, seed=0), torch.get_num_threads(), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        state = torch.manual_seed(threads).get_state()
        fit = ps.fit(model, data, method, threads=threads, progress=False)
        results.append(
            (fit.estimates, fit.predict(), fit.training.drop(columns="seconds"), pd.Series(fit.ofv))
        )
        assert torch.get_num_threads() == threads
        assert torch.get_rng_state().equal(state)
    torch.set_num_threads(original)
    assert all(one.equals(two) for one, two in zip(*results, strict=True))


def test_progress_goes_to_standard_error(julia, level_model, level_records, capsys):
    records = level_records(np.random.default_rng(0).normal(size=(5, 3)))
    ps.fit(level_model, records, ps.MMPK(epochs=2))
    shown = capsys.readouterr()
    assert "epoch 2" in shown.err
    assert not shown.out
    ps.fit(level_model, records, ps.MMPK(epochs=2), progress=False)
    assert not capsys.readouterr().err


def test_values_that_no_sample_depends_on_stay_where_they_began(julia):
    parent_only = ps.cohorts.sunitinib(20, seed=1).records.query("DVID != 2")
    fit = ps.fit(ps.models.sunitinib, parent_only, ps.MMPK(covariates=[], epochs=30), progress=False)
    unseen = [
        "V2M",
        "CLM",
        "QM",
        "V3M",
        "iiv_sd(V2M)",
        "iiv_sd(FM)",
        "corr(CLS,FM)",
        "lognormal_sd(metabolite)",
    ]
    assert_allclose(fit.estimates["estimate"][unseen], pd.Series(ps.models.sunitinib.values)[unseen])
    assert fit.estimates["se"][unseen].isna().all()
    assert not fit.estimates["fixed"][unseen].any()
    assert "do not determine V2M, CLM" in str(fit)


def test_a_cohort_from_the_fitted_population_is_not_warned_of(fluorouracil_fit, recwarn):
    cohort = ps.cohorts.fluorouracil(1000, seed=7)
    assert any(fluorouracil_fit.cohort.departure(cohort, name) for name in fluorouracil_fit.cohort.ranges)
    fluorouracil_fit.simulate(cohort)
    assert not recwarn
    records = cohort.records
    with pytest.warns(ps.ExtrapolationWarning, match="a little beyond.*AGE"):
        fluorouracil_fit.simulate(records.assign(AGE=records["AGE"].clip(upper=80) + 15))
    with pytest.warns(ps.ExtrapolationWarning, match=r"subject 9\): WT is 10, far"):
        fluorouracil_fit.simulate(records.assign(WT=records["WT"].mask(records["ID"] == 9, 10)))


def test_a_patient_unlike_the_fitted_ones_is_named(fluorouracil_fit, recwarn):
    patient = ps.cohorts.fluorouracil(1, seed=7).records
    fluorouracil_fit.predict(patient)
    assert not recwarn
    for call in (fluorouracil_fit.predict, fluorouracil_fit.simulate):
        with pytest.warns(ps.ExtrapolationWarning, match=r"subject 1\): WT is 10, far outside the fitted"):
            call(patient.assign(WT=10))
    oldest = fluorouracil_fit.data.records["AGE"].max()
    with pytest.warns(ps.ExtrapolationWarning, match=rf"a little beyond.*AGE is {oldest + 1:g}, outside the"):
        fluorouracil_fit.predict(patient.assign(AGE=oldest + 1))
    # The linear effect of BSA would make this child's clearance negative.
    with pytest.raises(ps.SolveError, match=r"subject 1\).*not positive"):
        fluorouracil_fit.predict(patient.assign(BSA=0.5))
