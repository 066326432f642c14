"""How solving scales with threads, with one long subject, and with the data."""

from typing import Any


def measure_part(*job: Any) -> list[dict[str, str]]:
    """Run in a worker. The parent loads nothing heavy, since a child inherits its peak memory."""
    from benchmarks.scaling.parts import run

    return run(*job)
