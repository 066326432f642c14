"""The MODEL argument: a library model's name, a Python file, or a saved fit."""

import re
import runpy
import sys
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import pysciml as ps
from pysciml.cli.messages import Refusal, remark
from pysciml.cli.options import option
from pysciml.cli.parsing import Many, items, number, pairs
from pysciml.errors import ModelError, PyscimlError, SavedFitError, suggest

_PANEL = "The model"
_PYTHON_FILE = re.compile(r"(.+\.py)(?::([^:/\\]*))?")


@dataclass(frozen=True)
class Source:
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A library model's name, FILE.py, FILE.py:NAME or a saved fit."),
    ]
    set: Annotated[Many, option("NAME=VALUE,...", "Other values, as in CL=3,V=30.", _PANEL)] = None
    allow_julia: Annotated[
        bool,
        typer.Option("--allow-julia", help="Run the Julia source in a saved fit.", rich_help_panel=_PANEL),
    ] = False

    @property
    def file(self) -> Path | None:
        """The file that the argument names, which must exist, or None for a library model."""
        if match := _PYTHON_FILE.fullmatch(self.model):
            path = Path(match[1]).expanduser()
            if not path.is_file():
                raise Refusal(f"There is no file {path}. Check the path.")
            return path
        path = Path(self.model).expanduser()
        names = [] if path.suffix else [*_library(), *_compartment_models()]
        if self.model in names:
            return None
        if not path.is_file():
            hint = suggest(self.model, names) if names else "Check the path."
            raise Refusal(f"{self.model!r} is neither a library model nor a file. {hint}")
        return path

    def to_start_from(self, fix: Many = None, engine: str | None = None) -> "ps.Fit | ps.Model":
        """Return initial values. A saved fit stays one, so that it passes on its options."""
        source = self._load(engine)
        model = model_of(source).with_values(self._values, fix=items(fix) or ())
        return replace(source, model=model) if isinstance(source, ps.Fit) else model

    def to_rely_on(self, engine: str | None) -> "ps.Fit | ps.Model":
        """Return a fit, or a model whose values are to be taken as true."""
        source = self._load(engine)
        if isinstance(source, ps.Fit):
            if self.set:
                raise Refusal("--set does not change a saved fit. Leave it out, or name the model itself.")
            return source
        model = source.with_values(self._values)
        values = ", ".join(f"{name} {value:.4g}" for name, value in model.values.items())
        remark(f"{model.name} is not a saved fit, so its values are taken as they stand: {values}\n")
        return model

    def check_belongs_to_a_drug(self) -> None:
        """Refuse a general library model while any of its values is only somewhere for a fit to start."""
        from pysciml.models import published

        if self.file is None and self.model not in vars(published):
            unset = [name for name in self._library_model().values if name not in self._values]
            if unset:
                raise Refusal(
                    f"{self.model}'s values belong to no drug. Fit it first, or --set {', '.join(unset)}."
                )

    @property
    def _values(self) -> dict[str, float]:
        return {name: number("set", value) for name, value in pairs("set", self.set).items()}

    def _load(self, engine: str | None) -> "ps.Fit | ps.Model":
        if (path := self.file) is None:
            return self._library_model()
        if match := _PYTHON_FILE.fullmatch(self.model):
            return _from_python(path, match[2])
        try:
            return ps.load(path, engine=engine, allow_julia=self.allow_julia)
        except SavedFitError as error:
            # Only a file that could not be unpacked has a cause.
            if path.suffix.lower() == ".fit" or error.__cause__ is None:
                raise
            raise Refusal(
                f"{path} is neither a Python file nor a saved fit. Name MODEL first, then DATA."
            ) from error

    def _library_model(self) -> "ps.Model":
        standard = _compartment_models()
        if self.model not in standard:
            return _library()[self.model]
        typical: dict[str, Any] = {name: value for name, value in self._values.items() if name.isupper()}
        try:
            return ps.models.compartmental(*standard[self.model], lag="TLAG" in typical, **typical)
        except ModelError as error:
            raise Refusal(f"{self.model} takes its values from --set. {error}") from error


def model_of(source: "ps.Fit | ps.Model") -> "ps.Model":
    return source.model if isinstance(source, ps.Fit) else source


def _library() -> dict[str, "ps.Model"]:
    from pysciml.models.response import Action

    turnovers = map(ps.models.turnover, get_args(Action))
    return _models_among(vars(ps.models)) | {model.name: model for model in turnovers}


def _compartment_models() -> dict[str, tuple[int, Any]]:
    """Return the arguments of `compartmental`, by the name of the model that they give."""
    from pysciml.models.compartmental import Absorption

    return {
        f"{word}_compartment_{absorption}": (count, absorption)
        for count, word in enumerate(("one", "two", "three"), 1)
        for absorption in get_args(Absorption)
    }


def _models_among(names: dict[str, Any]) -> dict[str, "ps.Model"]:
    return {name: value for name, value in names.items() if isinstance(value, ps.Model)}


def _from_python(path: Path, name: str | None) -> "ps.Model":
    models = _models_among(_run(path))
    if not models:
        raise Refusal(f"{path} defines no model. Put @ps.model above the model's function.")
    if name is None and len(set(models.values())) > 1:
        raise Refusal(
            f"{path} defines several models: {', '.join(models)}. Name one, as in {path}:{list(models)[-1]}."
        )
    if name is not None and name not in models:
        raise Refusal(f"{path} has no model named {name!r}. {suggest(name, models)}")
    return models[name or next(iter(models))]


def _run(path: Path) -> dict[str, Any]:
    """Run the file as Python would import it: with its neighbours importable, and not as `__main__`."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        return runpy.run_path(str(path))
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise Refusal(f"{error.filename or path}{line}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = f", line {lines[-1]}" if lines else ""
        kind = "" if isinstance(error, PyscimlError) else f"{type(error).__name__}: "
        raise Refusal(f"{path}{line}: {kind}{error}") from error
    finally:
        sys.path.remove(folder)
