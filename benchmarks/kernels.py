"""Makes pysciml compile its Julia kernels afresh, as the peers must compile theirs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from unittest.mock import patch

from pysciml.solvers.julia import installation
from pysciml.solvers.julia.cache import Cache


@contextmanager
def empty_kernel_cache() -> Iterator[None]:
    """Use a cache as `pysciml setup` leaves it: the core compiled, and no model."""
    julia = installation.current()
    with TemporaryDirectory(ignore_cleanup_errors=True) as home, patch.dict(os.environ, PYSCIML_HOME=home):
        installation.record(julia)
        Cache(julia).compile_core()
        yield
