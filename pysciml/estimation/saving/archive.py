"""The file of a saved fit: a zip archive of JSON and safetensors, whose checksums show any damage."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
from torch import Tensor

import pysciml
from pysciml.errors import SavedFitError
from pysciml.estimation.saving.migrations import FORMAT, migrate
from pysciml.estimation.saving.models import Plain
from pysciml.limits import MAX_FILE_BYTES

_DESCRIPTION, _WEIGHTS = "fit.json", "weights.safetensors"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, safetensors.SafetensorError),
    *(ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError),
)


def write_archive(path: Path, plain: Plain, tensors: dict[str, Tensor], *, overwrite: bool) -> Path:
    """The file appears whole or not at all, and an earlier one is kept until then."""
    path = path.expanduser().resolve()
    if path.exists() and not overwrite and not _is_archive(path):
        raise FileExistsError(
            f"{path} exists, and is not a saved fit. Choose another name, or pass overwrite=True."
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}. Make it, or save somewhere else.")
    description = json.dumps({"format": FORMAT, "pysciml": pysciml.__version__, **plain}, default=_as_plain)
    weights = safetensors.torch.save({name: x.detach().clone().contiguous() for name, x in tensors.items()})
    # Patients' records are for their owner's eyes, and a replaced file is opened no wider than it was.
    mode = path.stat().st_mode & 0o777 if path.exists() else 0o666
    mode &= 0o666 if plain["records"] is None else 0o600
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_DESCRIPTION, description)
                archive.writestr(_WEIGHTS, weights)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path


def read_archive(path: Path) -> tuple[Plain, dict[str, Tensor]]:
    with path.expanduser().open("rb") as file, damage_reported(path), zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to over {MAX_FILE_BYTES:,} bytes")
        plain = json.loads(archive.read(_DESCRIPTION))
        if plain["format"] > FORMAT:
            raise SavedFitError(
                f"{path} has format {plain['format']}, from pysciml {plain.get('pysciml')}. This is pysciml "
                f"{pysciml.__version__}, which reads up to format {FORMAT}. Upgrade it."
            )
        return migrate(plain, safetensors.torch.load(archive.read(_WEIGHTS)))


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except SavedFitError:
        raise
    except _DAMAGE as error:
        raise SavedFitError(
            f"{path} is damaged, or is not a fit that pysciml saved ({type(error).__name__}: {error}). "
            "Use another copy, or save the fit again."
        ) from error


def _is_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return set(archive.namelist()) == {_DESCRIPTION, _WEIGHTS}
    except _DAMAGE:
        return False


def _as_plain(item: object) -> object:
    """NumPy's numbers stay numbers. Any other cell of a table, such as a date, becomes its text."""
    return item.item() if isinstance(item, np.number | np.bool_) else str(item)
