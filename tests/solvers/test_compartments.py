"""Where doses go and what samples measure: CMT, DVID, and turning compartments off."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from solvers.support import DEPOT, URINE, body, dose, left, predict, samples, table

import pysciml as ps


def test_urine_is_collected_between_turning_on_and_its_sample(method):
    on = {"EVID": 2, "CMT": URINE}
    rows = [dose(0), samples(1, CMT=URINE), {"TIME": 2, **on}, samples(4, CMT=-URINE), {"TIME": 4, **on}]
    rows += [samples(9, CMT=-URINE), samples(12, CMT=URINE)]
    method.check(predict(method, *rows), [0, *-np.diff(left(100, [2, 4, 9])), 0], rtol=1e-12)


def test_without_evid_a_row_with_mdv_1_turns_a_compartment_on(method):
    frame = table(dose(0), samples(0, CMT=URINE, MDV=1), samples(4, CMT=URINE)).drop(columns="EVID")
    method.check(predict(method, frame), 100 - left(100, [4]), rtol=1e-12)


def test_a_dose_turns_an_emptied_compartment_on(method):
    rows = dose(0, CMT=DEPOT), {"TIME": 1, "EVID": 2, "CMT": "-depot"}, samples(2, CMT=DEPOT)
    predictions = predict(method, *rows, dose(3, CMT="depot"), samples(4, CMT="depot"))
    method.check(predictions, [0, left(100, 1, 1)], rtol=1e-12)


@pytest.mark.parametrize(
    "picks",
    [
        {"DVID": 2},
        {"DVID": "depot"},
        {"CMT": 2},
        {"CMT": "depot"},
        {"DVID": 2, "CMT": 1},
        {"DVID": 0, "CMT": 2},
    ],
)
def test_endpoints_are_picked_by_dvid_or_else_cmt(method, picks):
    predictions = predict(method, dose(0, CMT=DEPOT), samples(2, **picks))
    method.check(predictions, left(100, [2], 1), rtol=1e-12)


def test_cmt_still_routes_doses_when_it_is_named_as_dvid(method):
    data = ps.read_dataset(table(dose(0, CMT=DEPOT), samples(0, CMT=DEPOT)), columns={"DVID": "CMT"})
    assert_array_equal(method.solver(body, data)(), [100])


def single(**picks):
    def build(m):
        central = m.compartment("central")
        m.ode(central, -0.1 * central)
        m.observe("amount", central, ps.Additive(1), **picks)

    return ps.model(build)


@pytest.mark.parametrize("picks", [{}, {"cmt": 2}])
def test_a_lone_endpoint_takes_samples_without_a_cmt(picks):
    frame = table(dose(0), samples(1, CMT=2), samples(2, CMT=0))
    assert_allclose(ps.Solver(single(**picks), frame, engine="torch")(), left(100, [1, 2]), rtol=1e-12)


@pytest.mark.parametrize(
    ("model", "frame", "message"),
    [
        (body, table(samples(0), dose(0, CMT=7)), "CMT is 7, but the model's compartments are 1 or central"),
        (body, table(samples(0), dose(0, CMT=-1)), "CMT is negative on a dose row"),
        (body, table(dose(0), samples(1, CMT=-9)), "CMT is 9, but"),
        (body, table(dose(0), samples(1, DVID=5)), "DVID is 5, which picks none.*dvid="),
        (body, table(dose(0), samples(1), samples(1, DVID=1)), "DVID is .*, which picks none"),
        (body, table(dose(0), samples(1)).drop(columns="CMT"), "Add a DVID column"),
        (single(), table(dose(0), samples(1, CMT=1), samples(1, CMT=2)), "CMT is 1, which picks none.*cmt="),
        (single(cmt=2), table(dose(0), samples(1, CMT=3)), "CMT is 3, which picks none"),
        (single(), table(samples(0), dose(0, RATE=-1)), "RATE is -1.*add rate="),
        (single(), table(samples(0), dose(0, RATE=-2)), "RATE is -2.*add duration="),
    ],
)
def test_rows_that_do_not_fit_the_model(model, frame, message):
    with pytest.raises(ps.DataError, match=rf"row 1 \(subject 1\): .*{message}"):
        ps.Solver(model, frame, engine="torch")


def test_data_without_any_dose():
    with pytest.raises(ps.DataError, match="no dose rows"):
        ps.Solver(single(), table(samples(1)), engine="torch")
