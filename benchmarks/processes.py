"""Running one contender in a process of its own, for its times and its peak memory."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import NamedTuple

from benchmarks import markdown

PYSCIML = Path(sys.executable).with_name("pysciml")
_ROOT = Path(__file__).parents[1]


class Cost(NamedTuple):
    """In seconds, or None where the process ran out of time."""

    cold: float | None  # from the process's start to its first result
    warm: float | None
    peak: float  # in GB
    cpu_share: float  # CPU time over wall time

    def cells(self, limit: float, *, with_warm: bool = True) -> str:
        if self.cold is None:
            return f"over {limit:g} s"
        warm = ["stopped" if self.warm is None else markdown.duration(self.warm)] * with_warm
        return " / ".join([markdown.duration(self.cold), *warm, f"{self.peak:.2f} GB"])


def run(command: Sequence[str | Path], folder: Path, limit: float, *, repeats: bool = True) -> Cost:
    """A command that `repeats` its job prints when it was first done, and then the repeats' times."""
    with TemporaryFile("w+") as output:
        started = time.time()
        environment = os.environ | {"PYTHONPATH": str(_ROOT)}
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT, process_group=0
        )
        # The whole group, since R may run under a launcher.
        timer = threading.Timer(limit, os.killpg, (process.pid, signal.SIGKILL))
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        ended, process.returncode = time.time(), os.waitstatus_to_exitcode(status)
        timer.cancel()
        output.seek(0)
        lines = output.read().splitlines()
    if process.returncode not in (0, -signal.SIGKILL):
        raise SystemExit("\n".join([*lines[-20:], f"{' '.join(map(str, command))} failed."]))
    found = {"done": ended} if not repeats and process.returncode == 0 else {}
    for line in lines:
        found |= json.loads(line) if line.startswith(('{"done"', '{"repeats"')) else {}
    return Cost(
        found["done"] - started if "done" in found else None,
        median(found["repeats"]) if "repeats" in found else None,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        (usage.ru_utime + usage.ru_stime) / (ended - started),
    )
