"""Describes the state of the Julia engine, and proves it by running a kernel."""

import ctypes
from collections.abc import Iterator

from pysciml.solvers.julia import installation
from pysciml.solvers.julia.cache import Cache
from pysciml.solvers.julia.kernels import load_kernel

_PROBE = """
using PySciML
threads() = fetch(Threads.@spawn Threads.nthreads())::Int
entry_point() = @cfunction(threads, Int, ())
precompile(threads, ())
precompile(entry_point, ())
"""


def examine() -> Iterator[tuple[str, str]]:
    """Yield each finding as a label and its text, and raise `JuliaError` at the first fault."""
    yield "State folder", str(installation.home())
    julia = installation.current()
    yield "Julia", f"{julia.version} at {julia.executable}"
    if julia.project:
        yield "Started by", f"juliacall, in {julia.project}"
    else:
        yield "Started by", "ctypes"
        yield "Missing", "juliacall's environment, which needs Julia's servers. The core runs without it."
    threads = ctypes.CFUNCTYPE(ctypes.c_ssize_t)(load_kernel(_PROBE))()
    yield "Threads", str(threads)
    yield "Compiled kernels", str(Cache(julia).count_kernels())
    yield "Julia engine", "ready"
