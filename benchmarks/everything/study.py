"""Writes the simulated study that the jobs read: `python -m benchmarks.everything.study MODEL SUBJECTS`."""

import sys

import numpy as np
import pandas as pd

import pysciml as ps
from benchmarks.everything import models
from pysciml.estimation.unfitted import as_fit

_PLANNED = (0.5, 1.5, 4, 11, 71, 156.5, 158, 162, 168, 190)


def write_study(model: ps.Model, n: int) -> None:
    """A week of doses twice a day, and ten samples near their planned times."""
    rng = np.random.default_rng(7)
    patients = pd.DataFrame({"ID": np.arange(1, n + 1), "WT": rng.lognormal(4.3, 0.2, n).round(1)})
    patients = patients.assign(AGE=rng.integers(20, 85, n), SEX=rng.integers(2, size=n))
    doses = patients.assign(TIME=0.0, EVID=1, AMT=rng.choice([200, 300], n), II=12, ADDL=13)
    samples = [
        patients.assign(TIME=(time + rng.uniform(-0.25, 0.25, n)).round(2), PLANNED=time, EVID=0)
        for time in _PLANNED
    ]
    records = pd.concat([doses, *samples]).sort_values(["ID", "TIME"], ignore_index=True)
    records = records.assign(MDV=records["EVID"], DV=np.nan)
    measured = as_fit(model).simulate(records)["DV"]
    records.loc[records["EVID"] == 0, "DV"] = [float(f"{value:.4g}") for value in measured]
    records.to_csv("pk.csv", index=False)
    records.query("ID == 1 and TIME < 170").to_csv("patient.csv", index=False)
    ps.fit(model, records, ps.FOCEI(), progress=False).save("model.fit")


if __name__ == "__main__":
    write_study(getattr(models, sys.argv[1]), int(sys.argv[2]))
