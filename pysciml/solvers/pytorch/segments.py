"""Stretches of time over which the equations are smooth, in chains that each carry one set of amounts."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pysciml.language.expression import TIME, TIME_AFTER_DOSE
from pysciml.language.symbolic import evaluate
from pysciml.solvers.interface import Failure
from pysciml.solvers.pytorch.field import flag_name, inflow_name
from pysciml.solvers.pytorch.rows import Rows
from pysciml.solvers.pytorch.tensors import inverse, not_negative, take_each


@dataclass(frozen=True, eq=False)
class Segments:
    """Chain after chain, each from empty. At its end, a segment's amounts become ``kept * x + added``."""

    chain: np.ndarray  # ascending
    row: np.ndarray  # where a failure is reported
    start: torch.Tensor
    end: torch.Tensor
    dosed_at: torch.Tensor  # when the time after dose was 0
    values: dict[str, torch.Tensor]  # parameters, covariates, infusion rates and flags
    off: np.ndarray  # [segment, state]
    kept: np.ndarray
    added: torch.Tensor  # [segment, state]

    def take(self, which: np.ndarray) -> "Segments":
        parts = {name: part for name, part in vars(self).items() if name != "values"}
        return Segments(**take_each(parts, which), values=take_each(self.values, which))

    @property
    def lengths(self) -> np.ndarray:
        counts = np.bincount(self.chain)
        return counts[counts > 0]

    @property
    def infused(self) -> tuple[int, ...]:
        return tuple(state for state in range(self.off.shape[1]) if inflow_name(state) in self.values)

    @property
    def span(self) -> torch.Tensor:
        return not_negative(self.end - self.start)

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        """The values, and the clocks at the start."""
        return self.values | {TIME: self.start, TIME_AFTER_DOSE: self.start - self.dosed_at}


def values_at(
    rows: Rows, at: np.ndarray, infusion: torch.Tensor, infused: np.ndarray, *, arriving: bool = False
) -> dict[str, torch.Tensor]:
    """Return the inputs that move the amounts, and the `infused` compartments' rates."""
    system = rows.system
    inputs = rows.inputs(
        [*system.derivatives, *(switch.moment for switch in system.switches)], at, arriving=arriving
    )
    inflows = {inflow_name(state): infusion[:, state] for state in infused}
    return {name: values[:, 0] for name, values in inputs.items()} | inflows


def split_at_switches(rows: Rows, segments: Segments) -> tuple[Segments, np.ndarray]:
    """Return the pieces, with their flags, and each segment's last piece."""
    count = len(segments.row)
    if not rows.system.switches:
        return segments, np.arange(count)
    start, end = segments.start.detach(), segments.end.detach()
    cuts, ends, passed = [], [], []
    for switch in rows.system.switches:
        origin = segments.dosed_at if switch.clock == TIME_AFTER_DOSE else torch.zeros_like(start)
        moment = (origin + evaluate(switch.moment, segments.values, rows.device)).detach()
        rows.fail(segments.row, moment.isnan() & (end > start), Failure.NOT_FINITE)
        cut = np.flatnonzero(((start <= moment) & (moment < end)).cpu().numpy())
        # Evaluated again, so that a moment that is never reached keeps its infinities out of the gradient.
        values = {symbol.name: segments.values[symbol.name][cut] for symbol in switch.moment.free_symbols}
        cuts.append(cut)
        ends.append(origin[cut] + evaluate(switch.moment, values, rows.device))
        passed.append((moment < start).cpu().numpy())

    whole, piece_end = np.concatenate([*cuts, np.arange(count)]), torch.cat([*ends, segments.end])
    order = np.lexsort((piece_end.detach().cpu().numpy(), whole))
    *of_cuts, last = np.split(inverse(order), np.cumsum(list(map(len, cuts))))
    whole, piece_end = whole[order], piece_end[order]
    flags = {}
    for number, (cut, of_cut, before) in enumerate(zip(cuts, of_cuts, passed, strict=True)):
        turns_after = np.where(before, -1, len(whole))
        turns_after[cut] = of_cut
        flags[flag_name(number)] = rows.tensor(np.arange(len(whole)) > turns_after[whole]).double()

    pieces, goes_on = segments.take(whole), np.append(whole[1:] == whole[:-1], False)
    pieces = replace(
        pieces,
        start=torch.where(rows.tensor(np.roll(goes_on, 1)), piece_end.roll(1), pieces.start),
        end=piece_end,
        values=pieces.values | flags,
        kept=pieces.kept | goes_on,
        added=pieces.added.masked_fill(rows.tensor(goes_on)[:, None], 0),
    )
    return pieces, last
