"""Turns generated Julia source into the address of a native function."""

from functools import cache

from pysciml.solvers.julia import installation, runtime
from pysciml.solvers.julia.cache import Cache


def load_kernel(body: str, shared: str = "") -> int:
    """Return the C function pointer that `entry_point()` gives in a Julia module with this body.

    The module is compiled once and kept on disk. The pointer may be called from any thread, after
    `runtime.check_process()`. `shared` is the body of a module whose compiled code several kernels use.
    """
    runtime.check_process()
    return _load(body, shared)


@cache
def _load(body: str, shared: str) -> int:
    compiled = _process_cache()
    compiled.compile_core()
    # Julia starts while the kernel compiles.
    runtime.start(compiled.julia, compiled.folder)
    if shared:
        body = f"import {compiled.compile_kernel(shared)}\n{body}"
    return runtime.load(compiled.compile_kernel(body))


@cache
def _process_cache() -> Cache:
    # A process can load the core only once, so it keeps to the sources that it saw first.
    return Cache(installation.current())
