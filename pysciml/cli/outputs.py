"""Where results go. Each path is checked before the work starts, and each file appears whole."""

import os
import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from pysciml.cli.messages import Refusal, remark

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FIT, PAGE, TABLE, FIGURE = (".fit",), (".html", ".htm"), (".csv", ".parquet"), (".png", ".pdf", ".svg")


class Outputs:
    """The files that one command writes from its `inputs`. A path of None is one that was not named."""

    def __init__(
        self, *planned: tuple[Path | None, Sequence[str]], inputs: Sequence[Path | None], overwrite: bool
    ) -> None:
        self._overwrite = overwrite
        sources = [path.expanduser() for path in inputs if path]
        for source in sources:
            # The reader would say so too, but only after the seconds that PyTorch takes to load.
            if not source.exists() or source.is_dir():
                raise Refusal(f"There is no file {source}. Check the path.")
        taken: set[Path] = set()
        for typed, suffixes in planned:
            if typed is None:
                continue
            path = typed.expanduser()
            if path.exists() and any(map(path.samefile, sources)):
                raise Refusal(f"{path} is an input of this command. Choose another name for the result.")
            if path.exists() and not path.is_file():
                raise Refusal(f"{path} is not a file. Name one, such as {path / ('result' + suffixes[0])}.")
            if path.suffix.lower() not in suffixes:
                raise Refusal(f"{path} cannot hold this result. End its name in {' or '.join(suffixes)}.")
            if path.resolve() in taken:
                raise Refusal(f"{path} is named for two results. Give each its own file.")
            taken.add(path.resolve())
            _check_writable(path.parent)
            _check_free(path, overwrite)

    def keep_earlier(self) -> None:
        """From here on replace no file, whatever was asked for."""
        self._overwrite = False

    def write(self, path: Path | None, writer: Callable[[Path], object]) -> None:
        """Have `writer` write a draft beside `path`, and move it there."""
        if path is None:
            return
        path = path.expanduser()
        with tempfile.TemporaryDirectory(prefix=".pysciml-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            writer(draft)
            if not self._overwrite:
                path = _claim(path)
            elif path.exists():
                # Neither the old file's readers nor the new one's may grow: a fit can hold records.
                draft.chmod(path.stat().st_mode & draft.stat().st_mode)
            draft.replace(path)
        remark(f"Wrote {path}")

    def table(self, path: Path | None, make: Callable[[], "pd.DataFrame"]) -> None:
        from pysciml.tables import write_table

        self.write(path, lambda draft: write_table(make(), draft))

    def figure(self, path: Path | None, draw: Callable[[], "Figure"]) -> None:
        self.write(path, lambda draft: draw().savefig(draft, dpi=150))


def prepare_folder(folder: Path, results: str, overwrite: bool) -> Path:
    """Make a folder for the files that match the pattern `results`."""
    folder = folder.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"The folder {folder} cannot be made: {error.strerror}. Choose another.") from error
    _check_writable(folder)
    for path in sorted(folder.glob(results)):
        _check_free(path, overwrite)
    return folder


def _check_writable(folder: Path) -> None:
    if not folder.is_dir():
        raise Refusal(f"There is no folder {folder}. Make it, or choose another.")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise Refusal(f"The folder {folder} cannot be written: {error.strerror}. Choose another.") from error


def _check_free(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise Refusal(f"{path} exists. Add --overwrite to replace it, or choose another name.")


def _claim(path: Path) -> Path:
    """Create `path` or, if it is taken, the next free name after it."""
    candidate, numbers = path, count(2)
    while True:
        try:
            candidate.touch(exist_ok=False)
        except FileExistsError:
            candidate = path.with_stem(f"{path.stem}-{next(numbers)}")
        else:
            if candidate != path:
                remark(f"Warning: {path} exists and is kept, so this result has another name.")
            return candidate
