"""The jobs, and a process that runs one: `python -m benchmarks.everything.jobs JOB MODEL ENGINE SECONDS`.

It reads pk.csv, patient.csv and model.fit from its folder.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import pysciml as ps

_COVARIATES, _DOSES = ["WT", "AGE", "SEX"], [100, 150, 200, 300, 400, 600]
_METHOD = {
    "focei": "--method focei",
    "saem": "--method saem",
    "mmpk": f"--covariates {','.join(_COVARIATES)}",
}
# Each job's command, where it has one.
COMMANDS = {
    **dict.fromkeys(("read", "solve", "gradient")),
    **{name: f"fit {{model}} pk.csv {options} --output new.fit" for name, options in _METHOD.items()},
    "predict": "predict model.fit pk.csv",
    "simulate": "simulate model.fit pk.csv --replicates 100",
    "vpc": "check model.fit pk.csv --kind vpc",
    "pcvpc": "check model.fit pk.csv --kind vpc --prediction-corrected",
    **{name: f"check model.fit pk.csv --kind {name} --nominal PLANNED" for name in ("qvpc", "bvpc")},
    "residuals": "check model.fit pk.csv --kind residuals",
    "report": "check model.fit pk.csv --nominal PLANNED",
    "compare": "compare {model} pk.csv --methods focei,lightgbm --splits 2 --trials 2 "
    "--workers 1 --cache none",
    "dose": f"dose model.fit patient.csv --auc 25:45 --doses '{', '.join(map(str, _DOSES))}'",
    **dict.fromkeys(("save", "load")),
}


def prepare(job: str, name: str, engine: str) -> Callable[[], object]:
    """A check is drawn and saved, as the command does."""
    if job == "read":
        return partial(ps.read_dataset, "pk.csv")
    if job == "load":
        return partial(ps.load, "model.fit", engine=engine)
    data = ps.read_dataset("patient.csv" if job == "dose" else "pk.csv")
    if job in ("solve", "gradient", "compare", *_METHOD):
        from benchmarks.everything import models

        return _from_model(job, getattr(models, name), data, engine)
    fit = ps.load("model.fit", engine=engine)
    return {
        "predict": lambda: fit.predict(data),
        "simulate": lambda: fit.simulate(data, replicates=100),
        "vpc": lambda: ps.vpc(fit, data).plot().savefig("a.png"),
        "pcvpc": lambda: ps.vpc(fit, data, prediction_corrected=True).plot().savefig("a.png"),
        "qvpc": lambda: ps.qvpc(fit, data, nominal="PLANNED").plot().savefig("a.png"),
        "bvpc": lambda: ps.bvpc(fit, data, nominal="PLANNED").plot().savefig("a.png"),
        "residuals": lambda: ps.residuals(fit, data).plot().savefig("a.png"),
        "report": lambda: ps.report(fit, "a.html", data, nominal="PLANNED"),
        "dose": lambda: ps.individualise(fit, data).dose_for(ps.AUC(25, 45), doses=_DOSES),
        "save": lambda: fit.save("new.fit"),
    }[job]


def _from_model(job: str, model: "ps.Model", data: "ps.Dataset", engine: str) -> Callable[[], object]:
    if job == "compare":
        methods = {"focei": ps.FOCEI(), "lightgbm": ps.baselines.Learner("lightgbm", trials=2)}
        options = {"splits": 2, "workers": 1, "cache": None, "engine": engine, "progress": False}
        return lambda: ps.compare(model, data, methods=methods, **options).report("a.html")
    if job in _METHOD:
        method = ps.MMPK(covariates=_COVARIATES) if job == "mmpk" else getattr(ps, job.upper())()
        return lambda: ps.fit(model, data, method, engine=engine, progress=False)
    import torch

    solver, wanted = ps.Solver(model, data, engine=engine), job == "gradient"
    spread = torch.linspace(-0.5, 0.5, data.n_subjects, dtype=torch.float64).exp()
    values = {name: (model.values[name] * spread).requires_grad_(wanted) for name in model.random_effects}
    return (lambda: solver(values).sum().backward()) if wanted else lambda: solver(values)


if __name__ == "__main__":
    call = prepare(*sys.argv[1:4])
    call()
    # Written at once, so that a limit on the repeats does not lose it.
    print(json.dumps({"done": time.time()}), flush=True)
    started, repeats = time.perf_counter(), []
    while not repeats or time.perf_counter() - started < float(sys.argv[4]):
        before = time.perf_counter()
        call()
        repeats.append(time.perf_counter() - before)
    print(json.dumps({"repeats": repeats}))
