import numpy as np
import pytest
from numpy.testing import assert_allclose

import pysciml as ps


@pytest.mark.parametrize(("drug", "size"), [("fluorouracil", 157), ("sunitinib", 47)])
def test_cohorts_are_seeded_and_labelled_as_simulated(drug, size):
    cohort = getattr(ps.cohorts, drug)
    data = cohort(seed=3)
    assert data.n_subjects == size
    assert data.records.equals(cohort(size, 3).records)
    assert not data.records.equals(cohort(size, 4).records)
    assert "simulated" in str(data)
    assert "simulated" in str(data.select([1]))
    assert (data.records["SIMULATED"] == 1).all()
    assert cohort(1, 0).n_subjects == 1
    with pytest.raises(ValueError, match="n is 0"):
        cohort(0)


def test_fluorouracil_matches_the_papers_table():
    data = ps.cohorts.fluorouracil(3000, seed=0)
    patients = data.doses.groupby("ID").first()
    assert patients["SEX"].mean() == pytest.approx(97 / 157, abs=0.02)
    assert data.n_observations / 3000 == pytest.approx(549 / 157, rel=0.03)
    for column, (median, low, high) in {
        "AGE": (64, 35, 83),
        "BSA": (1.92, 1.35, 2.85),
        "AMT": (4000, 2700, 5720),
    }.items():
        assert patients[column].median() == pytest.approx(median, rel=0.03)
        assert patients[column].between(low, high).all()
    assert 24 * data.observations["DV"].median() == pytest.approx(18.7, rel=0.05)
    assert data.observations["DV"].min() >= 0.052


def test_sunitinib_matches_the_papers_table():
    data = ps.cohorts.sunitinib(940, seed=0)
    patients = data.records.groupby("ID").first()
    studies = patients.groupby("STUDY")
    assert studies.size().to_dict() == {"colorectal": 21 * 20, "renal": 26 * 20}
    assert_allclose(studies["SEX"].mean(), [12 / 21, 25 / 26], atol=0.05)
    assert_allclose(studies[["AGE", "WT", "HT"]].median(), [[61, 73, 172], [64, 83, 180]], rtol=0.03)
    assert 0 < patients["WT"].isna().mean() < 0.1
    assert (data.observations["DVID"] == 1).sum() / 940 == pytest.approx(308 / 47, rel=0.05)


def test_biomarkers_fall_as_the_published_turnover_model_does():
    samples = ps.cohorts.sunitinib(1500, seed=1).observations
    renal = samples[samples["STUDY"] == "renal"]
    medians = renal.groupby(np.ceil(renal["TIME"] / 24))[["SVEGFR2", "SVEGFR3"]].median()
    assert_allclose(medians.loc[1], [9000, 63500], rtol=0.06)
    # The figures are for 70 kg and 50 mg, which is a little more exposure than this cohort's.
    assert_allclose(medians.loc[28], [4213, 32659], rtol=0.12)
    assert renal["SVEGFR2"].isna().any()
