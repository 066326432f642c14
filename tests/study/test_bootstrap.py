"""The bootstrap, on a simulated level whose estimate is the mean of the patients' log values."""

import numpy as np
import pandas as pd
import pytest

import pysciml as ps

# With a clearance near 0, log DV is normal around -log V.
MODEL = ps.models.compartmental(CL=1e-9, V=1, iiv="V", error=ps.LogNormal(0.2)).with_values(
    fix=["CL", "iiv_sd(V)", "lognormal_sd(conc)"]
)
QUIET = {"workers": 1, "cache": None, "progress": False}
LOGS = np.random.default_rng(0).normal(0, 0.4, 30)


def fit_levels(logs, method=None, **columns):
    table = pd.DataFrame({"ID": range(len(logs)), **columns})
    samples = [table.assign(TIME=time, DV=np.exp(-logs)) for time in (1, 2)]
    records = pd.concat([table.assign(TIME=0, AMT=1), *samples]).sort_values(["ID", "TIME"])
    return ps.fit(MODEL, records, method or ps.FOCEI(), progress=False)


@pytest.fixture(scope="module")
def fit(julia):
    return fit_levels(LOGS)


def test_the_spread_is_that_of_a_mean_over_patients(fit):
    result = ps.bootstrap(fit, 60, level=0.8, **QUIET)
    assert result.failures.empty
    assert list(result.table.index) == ["V"]
    # Resampling rows would give 0.71 of this.
    assert np.log(result.replicates["V"]).std() == pytest.approx(LOGS.std() / 30**0.5, rel=0.18)
    assert result.table.loc["V", ["lower", "upper"]].tolist() == pytest.approx(
        np.quantile(result.replicates["V"], [0.1, 0.9])
    )
    assert "from 60 of 60 replicates" in repr(result)
    assert len(result.plot().axes) == 1


def test_strata_keep_their_sizes(julia):
    study = np.arange(12) < 4
    result = ps.bootstrap(fit_levels(study * 1.0, STUDY=study * 1), 4, stratify="STUDY", **QUIET)
    assert np.log(result.replicates["V"]).to_numpy() == pytest.approx(1 / 3, abs=1e-3)


def test_more_replicates_extend_the_cached_ones(fit, tmp_path, capsys):
    few = ps.bootstrap(fit, 2, **QUIET | {"cache": tmp_path})
    more = ps.bootstrap(fit, 3, workers=1, cache=tmp_path)
    assert "2 of 3 jobs are already" in capsys.readouterr().err
    pd.testing.assert_frame_equal(few.replicates, more.replicates[:2])
    assert not few.replicates.equals(ps.bootstrap(fit, 2, seed=1, **QUIET | {"cache": tmp_path}).replicates)


def test_a_fit_saved_without_records_asks_for_them(fit, tmp_path):
    loaded = ps.load(fit.save(tmp_path / "levels.fit"))
    with pytest.raises(ps.DataError, match="data="):
        ps.bootstrap(loaded, 2, **QUIET)
    with pytest.raises(ps.DataError, match="not hold the fitted measurements"):
        ps.bootstrap(loaded, 2, data=fit.data.select(range(10)), **QUIET)
    again, direct = ps.bootstrap(loaded, 2, data=fit.data, **QUIET), ps.bootstrap(fit, 2, **QUIET)
    pd.testing.assert_frame_equal(again.table, direct.table)


def test_replicates_that_fail_or_do_not_converge_are_counted(julia):
    # Only the first patient has measurements, so a replicate without them cannot be fitted.
    stopped = fit_levels(np.array([0.5, np.nan, np.nan]), ps.FOCEI(max_rounds=0))
    result = ps.bootstrap(stopped, 12, **QUIET)
    errors = result.failures["error"].str.contains("no measurement").sum()
    assert 0 < errors < len(result.failures) == 12
    assert result.table[["lower", "upper"]].isna().all(axis=None)
    assert f"{errors} replicates failed" in repr(result)
    kept = ps.bootstrap(stopped, 12, keep_unconverged=True, **QUIET).replicates
    assert len(kept) == 12 - errors


def test_mmpk_is_bootstrapped_on_the_same_patients_as_focei(fit):
    neural = fit_levels(LOGS, ps.MMPK(epochs=2))
    ours, theirs = (ps.bootstrap(each, 2, **QUIET).replicates["V"].to_numpy() for each in (neural, fit))
    assert ours == pytest.approx(theirs, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 1}, "from 2 to 10,000"),
        ({"level": 95}, "such as 0.9"),
        ({"stratify": "TIME"}, "changes within this patient"),
        ({"stratify": "ID"}, "nothing to resample"),
    ],
)
def test_mistakes_are_refused(fit, options, message):
    with pytest.raises(ValueError, match=message):
        ps.bootstrap(fit, **QUIET | options)
