"""The PyTorch engine on simulated patients: a large cohort on a device, or one very long subject."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch

import pysciml as ps
from benchmarks import markdown, timing
from pysciml.solvers.device import CPU, choose_device

LINEAR = ps.models.compartmental(2, "first_order", CL=3, V=30, Q2=2, V2=50, KA=1)
# Each algorithm's model, and the parameter that differs between subjects.
MODELS = {"exact": (LINEAR, "CL"), "explicit": (ps.models.michaelis_menten, "VMAX")}
TIMES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 18, 24])
# Rounding may change one device's steps, and then the two agree only to the solver's tolerance.
LIMIT = 1e-5


def design(subjects: int, long_records: int = 0) -> pd.DataFrame:
    """Subjects with a dose and nine samples, and one more with a daily dose and a record every half hour."""
    ids = np.append(np.arange(subjects).repeat(len(TIMES)), np.full(long_records, subjects))
    times = np.append(np.tile(TIMES, subjects), np.arange(long_records) / 2)
    dosed = np.where(ids < subjects, times, times % 24) == 0
    return pd.DataFrame({"ID": ids, "TIME": times, "AMT": 100 * dosed})


def solving(
    algorithm: str, data: pd.DataFrame, device: torch.device, gradient: bool
) -> Callable[[], torch.Tensor]:
    model, name = MODELS[algorithm]
    solver = ps.Solver(model, data, engine="torch", device=device)
    spread = np.random.default_rng(0).lognormal(0, 0.3, solver.data.n_subjects)
    values = torch.from_numpy(model.values[name] * spread).to(device).requires_grad_(gradient)

    def call() -> torch.Tensor:
        predictions = solver({name: values})
        # A device returns before it has finished. Fetching the answer waits for it.
        return (torch.autograd.grad(predictions.sum(), values)[0] if gradient else predictions).cpu()

    return call


def fitting(subjects: int, device: torch.device) -> Callable[[], torch.Tensor]:
    data = ps.cohorts.fluorouracil(subjects, seed=0)
    method = ps.MMPK(epochs=5, standard_errors=None, calibrate=False)

    def call() -> torch.Tensor:
        fit = ps.fit(ps.models.fluorouracil, data, method, engine="torch", device=device, progress=False)
        return torch.tensor(fit.training["loss"].to_numpy())

    return call


def cohort(device: torch.device, subjects: int, fitted: int, seconds: float) -> list[dict[str, str]]:
    jobs = {
        f"{'gradient' if gradient else 'solve'}, {algorithm}, {subjects:,} subjects": partial(
            solving, algorithm, design(subjects), gradient=gradient
        )
        for algorithm in MODELS
        for gradient in (False, True)
    }
    jobs[f"MMPK on 5FU, 5 epochs, {fitted:,} subjects"] = partial(fitting, fitted)
    rows = []
    for name, job in jobs.items():
        baseline, expected = timing.measure(partial(job, CPU), seconds)
        rows.append({"job": name, "device": "cpu"} | markdown.timing_cells(baseline))
        if device != CPU:
            times, actual = timing.measure(partial(job, device), seconds)
            gap = float((actual - expected).abs().max() / expected.abs().max())
            rows.append(
                {"job": name, "device": str(device)}
                | markdown.timing_cells(times)
                | {"speed": markdown.ratio(baseline.seconds / times.seconds)}
                | {"gap to the CPU": markdown.error(gap, LIMIT)}
            )
    return rows


def long_subject(device: torch.device, records: int, seconds: float) -> list[dict[str, str]]:
    batches = {
        "1,000 of 10 records": design(1000),
        f"one of {records:,}": design(0, records),
        "both": design(1000, records),
    }
    return [
        {"gradient": algorithm, "subjects": name, "device": str(device)}
        | markdown.timing_cells(timing.measure(partial(solving, algorithm, data, device, True), seconds)[0])
        for algorithm in MODELS
        for name, data in batches.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("part", choices=("cohort", "long"))
    parser.add_argument("--device", default="cpu", help="such as cuda")
    parser.add_argument("--subjects", type=int, default=20_000, help="in the cohort that is solved")
    parser.add_argument("--fitted", type=int, default=200, help="subjects in the cohort that is fitted")
    parser.add_argument("--records", type=int, default=10_000, help="of the long subject")
    parser.add_argument("--seconds", type=float, default=2, help="how long to repeat each job")
    options = parser.parse_args()
    try:
        device = choose_device(options.device)
    except ValueError as error:
        parser.error(str(error))
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"PyTorch {torch.__version__} on {hardware}; CPU threads: {torch.get_num_threads()}.\n")
    if options.part == "cohort":
        print(markdown.table(cohort(device, options.subjects, options.fitted, options.seconds)))
    else:
        print(markdown.table(long_subject(device, options.records, options.seconds)))


if __name__ == "__main__":
    main()
