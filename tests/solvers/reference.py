"""The `body` model solved the plain way, sharing no code with the engines.

Every dose is written out, times are exact fractions, and steady state is a long run-in.
"""

from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm
from solvers.support import DEFAULTS

# Long enough for the slowest of `random_records` to forget its start.
RUN_IN = 220
_ABSENT = dict.fromkeys(("AMT", "RATE", "TINF", "II", "ADDL", "SS", "MDV"), 0) | DEFAULTS


class Dose(NamedTuple):
    start: Fraction
    duration: Fraction
    amount: float
    compartment: int


def exact(number):
    return Fraction(str(number))


def write_out(row, numbers):
    amount = exact(row["AMT"]) * exact(row["F"])
    if row["TINF"] or row["RATE"] == -2:
        duration = exact(row["TINF"] or row["D"])
    else:
        duration = amount / exact(row["R"] if row["RATE"] == -1 else row["RATE"]) if row["RATE"] else 0
    start, interval = exact(row["TIME"]) + exact(row["LAG"]), exact(row["II"])
    return [Dose(start + n * interval, duration, float(amount), int(row["CMT"]) - 1) for n in numbers]


def run(x, on, doses, start, stop, p):
    """Move the amounts to `stop`. Return them and the doses that are not over; `on` is updated."""
    k = p["K"] * p["WT"] / 70 * p["CRCL"] / 100

    @cache
    def flow(span, inflow, on):
        system = np.zeros((5, 5))
        system[0] = [-k - p["K12"], p["KA"], p["K21"], 0, p["KIN"]]
        system[1] = [0, -p["KA"], p["LOOP"], 0, 0]
        system[2] = [p["K12"], 0, -p["K21"] - p["LOOP"], 0, 0]
        system[3, 0] = k
        system[:4, 4] += inflow
        system[:4] *= np.array(on)[:, None]
        return expm(system * float(span))[:4]

    waiting, running, x = sorted(doses, reverse=True), [], x.copy()
    moments = {t for d in doses for t in (d.start, d.start + d.duration) if start < t < stop}
    for begin, end in pairwise([start, *sorted(moments), stop, stop]):
        while waiting and waiting[-1].start <= begin:
            dose = waiting.pop()
            on[dose.compartment] |= dose.start == begin
            x[dose.compartment] += 0 if dose.duration else dose.amount
            running.append(dose)
        running = [d for d in running if d.start + d.duration > begin]
        inflow = [sum(d.amount / d.duration for d in running if d.compartment == c) for c in range(4)]
        x = flow(end - begin, tuple(inflow), tuple(on)) @ np.append(x, 1)
    # An infusion that has begun must not turn its compartment on again.
    return x, waiting + [
        Dose(d.start - 1, d.duration + 1, d.amount * (1 + 1 / d.duration), d[3]) for d in running
    ]


def steady_state(row, on):
    time = exact(row["TIME"])
    if row["II"]:
        doses = write_out(row, range(-int(RUN_IN / row["II"]), 1 + int(row["ADDL"])))
    else:
        rate = row["R"] if row["RATE"] == -1 else row["RATE"]
        doses = [Dose(time - RUN_IN, RUN_IN, rate * RUN_IN, int(row["CMT"]) - 1)]
    x, doses = run(np.zeros(4), on, doses, time - RUN_IN, time, row | {"KIN": row["KIN"] * (row["SS"] == 1)})
    return x * [1, 1, 1, 0], doses


def reference(frame):
    predictions, previous = [], None
    for row in frame.select_dtypes("number").astype(float).to_dict("records"):
        row = _ABSENT | {name: cell for name, cell in row.items() if not np.isnan(cell)}
        compartment = abs(int(row["CMT"])) - 1
        if previous is None or row["ID"] != previous["ID"] or row["EVID"] >= 3:
            x, on, doses = np.array([row["A0"], 0, 0, 0], float), [True, True, True, False], []
        else:
            span = exact(previous["TIME"]), exact(row["TIME"])
            x, doses = run(x, on, doses, *span, row | {"CRCL": previous["CRCL"]})
        if row["EVID"] in (1, 4) and row["SS"]:
            on[compartment] = True
            steady, later = steady_state(row, on)
            x, doses = (steady, later) if row["SS"] == 1 else (x + steady, doses + later)
        elif row["EVID"] in (1, 4):
            doses += write_out(row, range(1 + int(row["ADDL"])))
        elif row["EVID"] == 0 and not row["MDV"]:
            predictions.append(x[compartment])
        if row["CMT"] < 0 or (row["CMT"] > 0 and row["EVID"] == 2):
            on[compartment] = row["CMT"] > 0
            x = x * on
        previous = row
    return np.array(predictions)
