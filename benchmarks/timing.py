"""Timing calls: a first call on its own, then repeats until the time allowed is used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter, process_time
from typing import TypeVar

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Timing:
    """Wall times in seconds."""

    setup: float  # building the model and reading the records, before any call
    first: float  # includes whatever is compiled on first use
    repeats: Sequence[float]
    cpu_share: float  # CPU time over wall time, during the repeats

    @property
    def seconds(self) -> float:
        return median(self.repeats)


def measure(prepare: Callable[[], Callable[[], Answer]], seconds: float) -> tuple[Timing, Answer]:
    """Time the function that `prepare` returns, and give its last answer too."""
    start = perf_counter()
    call = prepare()
    ready = perf_counter()
    answer = call()
    warm, cpu = perf_counter(), process_time()
    repeats: list[float] = []
    while not repeats or perf_counter() - warm < seconds:
        before = perf_counter()
        answer = call()
        repeats.append(perf_counter() - before)
    cpu_share = (process_time() - cpu) / (perf_counter() - warm)
    return Timing(ready - start, warm - ready, repeats, cpu_share), answer


def in_turn(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Return the median time of each warm call. They take turns, so that a machine's drift hits all alike."""
    times: list[list[float]] = [[] for _ in calls]
    while sum(map(sum, times)) < seconds * len(calls):
        for call, own in zip(calls, times, strict=True):
            before = perf_counter()
            call()
            own.append(perf_counter() - before)
    return list(map(median, times))
