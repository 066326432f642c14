"""Rate matrices that defeat methods built on eigenvalues."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import exprel
from solvers.support import (
    DEPOT,
    dose,
    infused,
    predict,
    samples,
)

TIMES = np.array([1e-6, 0.3, 1, 7.7, 48, 300])


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-12, 1e-8, 1e-4])
def test_equal_and_nearly_equal_rates(engine, gap):
    expected = 100 * (0.5 + gap) * TIMES * np.exp(-0.5 * TIMES) * exprel(-gap * TIMES)
    assert_allclose(
        predict(engine, dose(0, CMT=DEPOT), samples(*TIMES), K=0.5, KA=0.5 + gap), expected, rtol=1e-11
    )


def test_all_rates_zero(engine):
    predictions = predict(engine, dose(0, RATE=10), samples(*TIMES), K=0, KA=0, KIN=2)
    assert_allclose(predictions, np.minimum(10 * TIMES, 100) + 2 * TIMES, rtol=1e-13)


def test_complex_eigenvalues(engine):
    expected = 100 / 3 * (1 + 2 * np.exp(-1.5 * TIMES) * np.cos(np.sqrt(3) / 2 * TIMES))
    assert_allclose(predict(engine, dose(0), samples(*TIMES), K=0, K12=1, LOOP=1), expected, rtol=1e-11)


def test_rates_a_million_times_apart(engine):
    expected = 100 * 1e4 / (1e4 - 0.01) * (np.exp(-0.01 * TIMES) - np.exp(-1e4 * TIMES))
    assert_allclose(predict(engine, dose(0, CMT=DEPOT), samples(*TIMES), K=0.01, KA=1e4), expected, rtol=1e-7)


@pytest.mark.parametrize("amount", [1e-12, 1e15])
def test_accuracy_does_not_depend_on_the_dose_unit(engine, amount):
    predictions = predict(engine, dose(0, amount, RATE=amount / 5), samples(*TIMES))
    assert_allclose(predictions, infused(amount / 5, 5, TIMES), rtol=1e-11)
