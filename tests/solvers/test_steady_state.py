"""SS 1 and SS 2."""

import numpy as np
import pytest
from solvers.support import PERIPHERAL, URINE, dose, infused, left, predict, samples


@pytest.mark.parametrize("lag", [0, 2, 6, 14.5])
@pytest.mark.parametrize("duration", [0, 1, 6, 12, 15])
def test_ss_1_is_a_very_long_run_in(method, lag, duration):
    times = np.array([0, 1, 2, 5.9, 6, 14.5, 20, 45])
    elapsed = times[:, None] - lag - 6 * np.arange(-100, 2)
    each = infused(100 / duration, duration, elapsed) if duration else left(100, elapsed)
    predictions = predict(method, dose(0, SS=1, II=6, ADDL=1, TINF=duration), samples(*times), LAG=lag)
    method.check(predictions, each.sum(1), rtol=1e-11)


def test_a_half_life_of_thousands_of_cycles(method):
    predictions = predict(method, dose(0, SS=1, II=12), samples(3), K=1e-5)
    method.check(predictions, left(100, 3, 1e-5) / -np.expm1(-12e-5), rtol=1e-8)


def test_ss_1_wipes_earlier_doses(method):
    earlier = [dose(0, II=4, ADDL=9), dose(0, RATE=1), dose(0, LAG=12)]
    predictions = predict(method, earlier, dose(10, SS=1, II=12), samples(10, 15))
    method.check(predictions, left(100, [0, 5]) / -np.expm1(-1.2), rtol=1e-12)


def test_ss_2_adds_a_second_regimen(method):
    predictions = predict(method, dose(0, SS=1, II=24, ADDL=1), dose(12, 50, SS=2, II=24), samples(13, 25))
    steady = (left(100, [13, 25]) + left(50, [1, 13])) / -np.expm1(-2.4)
    method.check(predictions, steady + left(100, [-11, 1]), rtol=1e-12)


@pytest.mark.parametrize(("code", "rate"), [(5, 5), (-1, 25)])
def test_a_constant_infusion_ends_at_its_row_and_has_no_lag_or_bioavailability(method, code, rate):
    predictions = predict(method, dose(0, 0, SS=1, RATE=code), samples(0, 4), LAG=3, F=0.5)
    method.check(predictions, left(rate / 0.1, [0, 4]), rtol=1e-12)


@pytest.mark.parametrize("initial", [0, 30, 500])
def test_endogenous_production_is_counted_once(method, initial):
    rows = dose(0, SS=1, II=12), samples(0), dose(0, SS=2, II=12), samples(0)
    peak = 100 / -np.expm1(-1.2)
    method.check(predict(method, *rows, KIN=3, A0=initial), [30 + peak, 30 + 2 * peak], rtol=1e-12)


def test_a_collecting_compartment_starts_afresh(method):
    rows = {"TIME": 0, "EVID": 2, "CMT": URINE}, dose(0), dose(5, SS=1, II=12), samples(5, 17, CMT=URINE)
    method.check(predict(method, *rows), [0, 100], rtol=1e-12)


def test_an_initial_amount_that_washes_out_leaves_nothing_negative(method):
    rows = [
        [dose(0, 0, ID=i, SS=1, II=3), *samples(0, ID=i), *samples(0, ID=i, CMT=PERIPHERAL)]
        for i in range(50)
    ]
    predictions = predict(method, *rows, A0=7, K12=0.3, K21=0.5, K=np.linspace(0.1, 2, 50))
    assert predictions.min() >= 0
    method.check(predictions, 0, atol=1e-14)
