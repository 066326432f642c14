"""Turns generated Julia source into the address of a native function."""

from functools import cache

from pysciml.solvers.julia import installation, runtime
from pysciml.solvers.julia.cache import Cache


def load_kernel(body: str) -> int:
    """Return the C function pointer that `entry_point()` gives in a Julia module with this body.

    The module is compiled once and kept on disk. The pointer may be called from any thread, after
    `runtime.check_process()`.
    """
    runtime.check_process()
    return _load(body)


@cache
def _load(body: str) -> int:
    compiled = _process_cache()
    compiled.compile_core()
    # Julia starts while the kernel compiles.
    runtime.start(compiled.julia, compiled.folder)
    return runtime.load(compiled.compile_kernel(body))


@cache
def _process_cache() -> Cache:
    # A process can load the core only once, so it keeps to the sources that it saw first.
    return Cache(installation.current())
