"""The surroundings of a computation: reproducible PyTorch, and a progress line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

# Takes the stage and its latest figures.
Report = Callable[[str, str], None]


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
    columns = (
        SpinnerColumn(finished_text="-"),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), disable=not show, refresh_per_second=4) as display:
        stages: list[str] = []

        def finish_stage() -> None:
            if stages:
                display.update(display.task_ids[-1], completed=1)

        def report(stage: str, figures: str) -> None:
            if stages[-1:] != [stage]:
                finish_stage()
                stages.append(stage)
                display.add_task(stage, total=1)
            display.update(display.task_ids[-1], description=f"{stage}: {figures}" if figures else stage)

        yield report
        finish_stage()
