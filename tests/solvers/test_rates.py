"""Rate matrices that defeat methods built on eigenvalues."""

import numpy as np
import pytest
from scipy.special import exprel
from solvers.support import DEPOT, dose, infused, predict, samples

TIMES = np.array([1e-6, 0.3, 1, 7.7, 48, 300])


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-12, 1e-8, 1e-4])
def test_equal_and_nearly_equal_rates(method, gap):
    expected = 100 * (0.5 + gap) * TIMES * np.exp(-0.5 * TIMES) * exprel(-gap * TIMES)
    method.check(
        predict(method, dose(0, CMT=DEPOT), samples(*TIMES), K=0.5, KA=0.5 + gap), expected, rtol=1e-11
    )


def test_all_rates_zero(method):
    predictions = predict(method, dose(0, RATE=10), samples(*TIMES), K=0, KA=0, KIN=2)
    method.check(predictions, np.minimum(10 * TIMES, 100) + 2 * TIMES, rtol=1e-13)


def test_complex_eigenvalues(method):
    expected = 100 / 3 * (1 + 2 * np.exp(-1.5 * TIMES) * np.cos(np.sqrt(3) / 2 * TIMES))
    method.check(predict(method, dose(0), samples(*TIMES), K=0, K12=1, LOOP=1), expected, rtol=1e-11)


def test_rates_a_million_times_apart(exact):
    expected = 100 * 1e4 / (1e4 - 0.01) * (np.exp(-0.01 * TIMES) - np.exp(-1e4 * TIMES))
    exact.check(predict(exact, dose(0, CMT=DEPOT), samples(*TIMES), K=0.01, KA=1e4), expected, rtol=1e-7)


@pytest.mark.parametrize("amount", [1e-12, 1e15])
def test_accuracy_does_not_depend_on_the_dose_unit(method, amount):
    predictions = predict(method, dose(0, amount, RATE=amount / 5), samples(*TIMES))
    method.check(predictions, infused(amount / 5, 5, TIMES), rtol=1e-11, unit=min(amount, 1))
