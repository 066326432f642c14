"""Lag times."""

import numpy as np
from solvers.support import dose, left, predict, samples


def test_each_pending_dose_keeps_its_own_lag_and_bioavailability(method):
    lags, shares = [9, 2, 6.5, 0], [1, 0.5, 0.2, 0.7]
    doses = [dose(i, LAG=lags[i], F=shares[i]) for i in range(4)]
    times = np.array([3, 8, 8.5, 9, 12])
    expected = sum(left(100 * shares[i], times - i - lags[i]) for i in range(4))
    method.check(predict(method, doses, samples(*times, LAG=50, F=9)), expected, rtol=1e-12)


def test_repeats_keep_their_rows_lag_and_bioavailability(method):
    predictions = predict(method, dose(0, II=5, ADDL=1, LAG=1, F=0.5), samples(2, 5.5, 7, LAG=0, F=1))
    method.check(predictions, left(50, [1, 4.5, 6]) + left(50, [-4, -0.5, 1]), rtol=1e-12)


def test_hundreds_of_doses_can_be_pending(method):
    predictions = predict(method, [dose(time) for time in range(300)], samples(450.5), LAG=300)
    method.check(predictions, left(100, 150.5 - np.arange(300)).sum(), rtol=1e-12)
