"""The surroundings of a computation: reproducible PyTorch, and a progress line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from pysciml.estimation.outcome import Outcome


class Report:
    """A method's line to `fit` while it runs. Call it with the stage and its latest figures.

    Attributes:
        so_far: Gives the best point yet, should the user interrupt. The method keeps it up to date.
        interrupted: Set by a method that has caught the interruption itself, to put its weights in order.
    """

    def __init__(self, display: Progress | None = None) -> None:
        self._display, self._stage = display, ""
        self.so_far: Callable[[], Outcome] | None = None
        self.interrupted = False

    def __call__(self, stage: str, figures: str) -> None:
        if self._display is None:
            return
        if stage != self._stage:
            self.finish_stage()
            self._stage = stage
            self._display.add_task(stage, total=1)
        self._display.update(
            self._display.task_ids[-1], description=f"{stage}: {figures}" if figures else stage
        )

    def finish_stage(self) -> None:
        if self._display is not None and self._stage:
            self._display.update(self._display.task_ids[-1], completed=1)


@contextmanager
def reproducible(seed: int = 0) -> Iterator[None]:
    """Seed PyTorch and hold it to one thread, then put the caller's settings back.

    Threads would change the order of sums. The tensors here are too small to gain from them, and Julia's
    threads need the cores.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seed))
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def progress_lines(show: bool) -> Iterator[Report]:
    """Show a line for each stage on standard error."""
    if not show:
        yield Report()
        return
    columns = (
        SpinnerColumn(finished_text="-"),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as display:
        report = Report(display)
        yield report
        report.finish_stage()
