"""Time after dose, total dose and visits."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from solvers.support import body, dose, random_records, samples, table

import pysciml as ps


def schedule(frame):
    return ps.Solver(body, frame, engine="torch").schedule


def test_time_after_dose_counts_every_kind_of_dose():
    rows = (
        samples(-1),
        dose(0),
        samples(1),
        dose(2, RATE=5, II=10, ADDL=2),
        samples(3, 12, 40),
        dose(0, EVID=4),
    )
    history = schedule(table(*rows)).dose_history
    assert_allclose(history["since_dose"], [np.nan, 0, 1, 0, 1, 0, 18, 0])
    assert history["total_dose"].tolist() == [0, 100, 100, 200, 200, 300, 400, 500]


def test_repeats_due_before_a_reset_count_without_a_sample_to_show_them():
    history = schedule(table(dose(0, II=24, ADDL=6), {"TIME": 100, "EVID": 3}, samples(200))).dose_history
    assert history["total_dose"].tolist() == [100, 500, 500]
    assert_allclose(history["since_dose"], [0, np.nan, np.nan])


def written_out(frame):
    for _, rows in frame.groupby("ID"):
        total, latest, pending = 0, np.nan, []
        for row in rows.itertuples():
            time = Fraction(str(row.TIME))
            for when, amount in sorted(pending):
                if when <= time:
                    total, latest = total + amount, when
            pending = [due for due in pending if due[0] > time and row.EVID < 3 and row.SS != 1]
            latest = np.nan if row.EVID >= 3 else latest
            if row.EVID in (1, 4):
                total, latest = total + row.AMT, time
                pending += [(time + n * Fraction(str(row.II)), row.AMT) for n in range(1, int(row.ADDL) + 1)]
            yield float(time - latest), total


@pytest.mark.parametrize("seed", range(3))
def test_dose_history_is_that_of_the_doses_written_out(seed):
    frame = random_records(seed, 200)
    assert_allclose(schedule(frame).dose_history, list(written_out(frame)), atol=1e-11)


def test_samples_share_a_visit_only_in_one_subject_period_and_time():
    rows = dose(0), samples(1, 1, 2), dose(0, EVID=4), samples(2), samples(2, ID=2)
    assert schedule(table(*rows)).visit.tolist() == [0, 0, 1, 2, 3]
