import runpy
from pathlib import Path

import pytest
from scipy.stats import binom

import pysciml as ps

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/missing_data.py"))


@pytest.mark.parametrize("study", ["quantification_limit", "informative_dropout"])
def test_a_right_model_fails_only_the_plain_vpc(study):
    model, records, measured, times = EXAMPLE[study]()
    fit = ps.fit(model, records, ps.MMPK(epochs=1), progress=False)
    plain, shares, band = (check.table for check in EXAMPLE["check"](fit, measured, times))
    medians = plain[plain["percentile"] == 50]
    assert not medians["observed"].between(medians["lower"], medians["upper"]).iloc[-3:].any()
    n = shares["expected"][0]
    assert (shares["all_below"] * n / 100).between(*binom.interval(0.95, n, 0.5)).all()
    band = band.dropna()
    assert band["predicted"].between(band["lower"], band["upper"]).mean() > 0.8
