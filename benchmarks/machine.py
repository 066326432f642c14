"""Holds the process to one thread, and says what it runs on."""

import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("JULIA_NUM_THREADS", "PYTHON_JULIACALL_THREADS"),
)


def use_one_core() -> bool:
    """Call before any numerical library loads. Return whether the system could also pin the process."""
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"))
    os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")
    if not hasattr(os, "sched_setaffinity"):
        return False
    # That flag covers only some of XLA's thread pools; pinning covers all of them, and R inherits it.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    return True


def describe(pinned: bool) -> str:
    from pysciml.solvers.julia.installation import current

    versions = [f"Python {platform.python_version()}", f"Julia {current().version}"]
    for package in ("pysciml", "torch", "numpy", "torchdiffeq", "diffrax", "jax"):
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    core = "pinned to one core" if pinned else "not pinned to a core, so XLA may use several"
    return (
        f"# Benchmarks\n\n{_processor()}, {platform.system()} {platform.machine()}, {core}.\n"
        f"{', '.join(versions)}.\n\n"
        "Every contender runs once to warm up and then repeatedly; its time is the median wall time of the "
        "repeats. CPU/wall is above 1 if it used more than one thread, and below 1 if the machine was busy."
    )


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "Unknown processor"
