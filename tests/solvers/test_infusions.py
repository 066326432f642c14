"""Infusions, and what bioavailability does to them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from solvers.support import dose, infused, left, predict, samples

TIMES = np.array([0, 0.5, 1, 2, 3, 4, 9])


@pytest.mark.parametrize(
    ("columns", "rate", "duration"),
    [
        ({"RATE": 20}, 20, 2.5),
        ({"RATE": -1}, 25, 2),
        ({"RATE": -2}, 25, 2),
        ({"RATE": -2, "D": 4}, 12.5, 4),
        ({"TINF": 4}, 12.5, 4),
        ({"DUR": 4}, 12.5, 4),
        ({"RATE": 20, "TINF": 5}, 20, 2.5),
    ],
)
def test_bioavailability_changes_whichever_of_rate_and_duration_is_not_given(method, columns, rate, duration):
    predictions = predict(method, dose(0, **columns), samples(*TIMES), F=0.5)
    method.check(predictions, infused(rate, duration, TIMES), rtol=1e-12)


def test_overlapping_infusions_add(method):
    predictions = predict(
        method, dose(0, RATE=10), dose(0, RATE=50), dose(1, 30, RATE=10), samples(*TIMES + 1)
    )
    expected = infused(10, 10, TIMES + 1) + infused(50, 2, TIMES + 1) + infused(10, 3, TIMES)
    method.check(predictions, expected, rtol=1e-12)


def test_nothing_trickles_in_after_the_last_infusion(exact):
    predictions = predict(exact, dose(0, 0.1, RATE=0.1), dose(0, 0.4, RATE=0.2), samples(2000))
    exact.check(predictions, infused(0.1, 1, 2000) + infused(0.2, 2, 2000), rtol=1e-10)


def test_a_very_short_infusion_keeps_its_amount(method):
    method.check(predict(method, dose(1e6, RATE=-2), samples(1e6 + 1), D=1e-12), left(100, 1), rtol=1e-11)


@pytest.mark.parametrize("rate", [0, 10, -1, -2])
def test_no_bioavailability_gives_nothing(method, rate):
    assert_array_equal(predict(method, dose(0, RATE=rate, SS=1, II=6, ADDL=2), samples(1, 20), F=0), [0, 0])
