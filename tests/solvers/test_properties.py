"""What must hold on any schedule, checked on seeded random ones."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from solvers.reference import reference
from solvers.support import body, predict, random_records

import pysciml as ps

records = cache(random_records)


@cache
def truth(*sample):
    return reference(records(*sample))


@pytest.fixture(params=[0, 1])
def sample(request, method):
    return request.param, 4 if method.is_slow else 80


@pytest.fixture
def frame(sample):
    return records(*sample)


def test_engines_agree_with_the_plain_reference(method, frame, sample):
    method.check(predict(method, frame), truth(*sample), rtol=1e-9, atol=1e-11)


def test_amounts_are_never_negative(method, frame):
    assert predict(method, frame).min() >= 0


def test_a_subject_does_not_depend_on_the_others(method, frame):
    kept = ps.read_dataset(frame).observations["ID"] % 3 == 0
    method.check(predict(method, frame[frame["ID"] % 3 == 0]), predict(method, frame)[kept], rtol=1e-12)


def test_adding_samples_changes_no_other_prediction(method, frame):
    before = frame.shift()
    follows = (frame["ID"] == before["ID"]) & (frame["EVID"] < 3)
    time = before["TIME"] + np.random.default_rng(0).random(len(frame)) * (frame["TIME"] - before["TIME"])
    extra = frame.assign(TIME=time, CRCL=before["CRCL"], EVID=0, MDV=0, AMT=0, CMT=1, EXTRA=1)[follows]
    both = pd.concat([extra, frame.assign(EXTRA=0)]).sort_index(kind="stable")
    original = ps.read_dataset(both).observations["EXTRA"] == 0
    method.check(predict(method, both)[original], predict(method, frame), rtol=1e-9, atol=1e-11)


def test_a_reset_is_a_fresh_start(method, frame):
    periods = ((frame["EVID"] >= 3) | (frame["ID"].diff() != 0)).cumsum()
    method.check(predict(method, frame.assign(ID=periods)), predict(method, frame), rtol=1e-12)


def test_predictions_are_proportional_to_the_doses(method, frame):
    scaled = frame.assign(**{name: 8 * frame[name] for name in ("AMT", "R", "KIN", "A0")})
    scaled.loc[frame["RATE"] > 0, "RATE"] *= 8
    method.check(predict(method, scaled), 8 * predict(method, frame), rtol=1e-10, atol=1e-11)


def test_the_thread_count_changes_nothing(julia):
    frame, results = random_records(2, 600), []
    for threads in (1, 2, 64):
        k = torch.linspace(0.3, 1, 600, dtype=torch.float64).requires_grad_()
        predictions = ps.Solver(body, frame, engine=julia, threads=threads)({"K": k})
        predictions.sum().backward()
        results.append(torch.cat([predictions.detach(), k.grad]))
    assert all(torch.equal(results[0], result) for result in results[1:])
