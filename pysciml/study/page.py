"""What the reports share: sections of figures and tables, in one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from pysciml.data.dataset import show

_DPI = 120
_MOST_LEVELS, _FEW_NUMBERS = 12, 4


@dataclass
class Section:
    """A part of the report. `guide` says how to read it."""

    title: str
    guide: str
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)


def check_path(path: str | PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written. Name a file in a folder that exists.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is an HTML file. End its name in .html, not {path.name!r}.")
    return path


def write_page(path: Path, template: str, **contents: object) -> Path:
    templates = Environment(
        loader=PackageLoader("pysciml.study"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"png": _as_png, "cell": as_cell}
    path.write_text(templates.get_template(template).render(contents), encoding="utf-8")
    return path


def _as_png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.set_dpi(_DPI)
    FigureCanvasAgg(figure).print_png(image)  # savefig would draw it twice
    return base64.b64encode(image.getvalue()).decode()


def as_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def describe_values(values: pd.Series) -> str:
    """Return the median and range of the subjects' values, or the count at each level."""
    if values.dtype.kind in "iuf" and values.nunique() > _FEW_NUMBERS:
        median, low, high = (as_cell(float(x)) for x in values.quantile([0.5, 0, 1]))
        return f"{median} ({low} to {high})"
    if values.nunique() > _MOST_LEVELS:
        return f"{values.nunique()} levels"
    return ", ".join(f"{show(level)} (n={n})" for level, n in values.value_counts(sort=False).items())
