"""ADDL and II."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from solvers.support import URINE, Method, dose, infused, left, predict, samples

import pysciml as ps


@pytest.mark.parametrize("additional", [1, 15, 16, 17, 100])
@pytest.mark.parametrize(("rate", "lag"), [(0, 0), (0, 5), (100, 0), (50, 0.5), (25, 0), (19, 3)])
def test_addl_is_a_sum_of_single_doses(method, additional, rate, lag):
    times = np.array([1, 33, 34, 199.3, 200, 260])
    elapsed = times[:, None] - lag - 2 * np.arange(additional + 1)
    each = infused(rate, 100 / rate, elapsed) if rate else left(100, elapsed)
    predictions = predict(method, dose(0, II=2, ADDL=additional, RATE=rate), samples(*times), LAG=lag)
    method.check(predictions, each.sum(1), rtol=1e-11)


def test_a_repeat_meets_its_sample_despite_rounding(method):
    method.check(predict(method, dose(0, II=0.1, ADDL=99), samples(0.3, 4.6), K=0), [400, 4700], rtol=1e-12)


def test_many_cycles_keep_production_and_what_was_collected(method):
    rows = (
        {"TIME": 0, "EVID": 2, "CMT": URINE},
        dose(0, II=2, ADDL=499),
        samples(999),
        samples(999, CMT=URINE),
    )
    method.check(predict(method, *rows, KIN=3).sum(), 500 * 100 + 3 * 999, rtol=1e-11)


def test_repeats_after_the_last_sample_change_nothing(method):
    predictions = predict(method, dose(0, II=24, ADDL=1_000_000, RATE=6000), samples(1 / 120, 25))
    method.check(
        predictions, [infused(6000, 1 / 60, 1 / 120), infused(6000, 1 / 60, [1, 25]).sum()], rtol=1e-11
    )


def test_a_million_repeats_in_closed_form(julia):
    predictions = predict(
        Method(julia, "exact"), dose(0, II=1, ADDL=1_000_000), samples(1_000_003), K=1e-6, KA=1e-6
    )
    assert_allclose(predictions, left(100, 3 + np.arange(1_000_001), 1e-6).sum(), rtol=1e-9)


def test_torch_refuses_to_write_out_millions_of_doses():
    with pytest.raises(ps.SolveError, match=r"row 0 \(subject 1\).*Use SS, or engine='julia'"):
        predict(Method("torch", "exact"), [dose(0, II=1, ADDL=1_000_000)] * 3, samples(1e6))
