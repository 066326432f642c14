"""How a fit's objective moved while it ran."""

from dataclasses import dataclass

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pysciml.diagnostics import style
from pysciml.diagnostics.results import Result
from pysciml.diagnostics.samples import check_fit
from pysciml.estimation.result import Fit


def training_curves(fit: Fit) -> "TrainingCurves":
    """Return the figures that the method recorded at each of its steps. For SAEM those are the estimates."""
    check_fit(fit)
    if fit.training.select_dtypes("number").iloc[:, 1:].empty:
        raise ValueError(f"{fit.method} recorded no steps, so there is no curve. See fit.converged.")
    return TrainingCurves(fit.training.copy(), (), f"Training of {fit.method}")


@dataclass(frozen=True, eq=False, repr=False)
class TrainingCurves(Result):
    """What `training_curves` returns. The table is `Fit.training`, whose first column counts the steps."""

    def plot(self, ax: style.Target = None) -> Figure:
        """Draw a panel for each figure, since their scales differ."""
        step, *names = self.table.select_dtypes("number").columns.drop("seconds", errors="ignore")
        names = names[: style.MAX_PANELS]
        canvas = style.Canvas(len(names), ax, size=(4.6, 3) if len(names) < 4 else (3.6, 2.3))
        for axes, name in zip(canvas.axes, names, strict=True):
            values = self.table[name]
            axes.plot(self.table[step], values, color=style.BLUE, marker="." if len(values) < 30 else "")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            if (
                "phase" in self.table
                and (averaged := self.table[step][self.table["phase"] == "averaging"]).size
            ):
                axes.axvspan(averaged.min(), averaged.max(), color=style.PALE, linewidth=0, label="Averaged")
            # The first steps can be so far off that the rest would look flat.
            if values.min() > 0 and values.max() > 20 * values.min():
                style.log_scale(axes, "y", values)
            style.label(axes, step.capitalize(), name if "phase" in self.table else name.replace("_", " "))
        return canvas.finish(self.title)
