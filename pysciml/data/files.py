"""Opening each kind of file with the library that knows it."""

import csv
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from pysciml.data.delimited import read_text
from pysciml.data.table import Layout, Table, from_frame
from pysciml.data.workbooks import read_workbook
from pysciml.errors import DataError
from pysciml.limits import MAX_FILE_BYTES

_SPREADSHEETS, _PARQUET, _SAS = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq"), (".xpt", ".sas7bdat")


def read_table(path: Path, layout: Layout) -> Table:
    """Read a file in the format that its extension names. Any other extension is delimited text."""
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"{path.name} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it.")
        if suffix in _SPREADSHEETS:
            layout.allow(path.name, "names", "sheet", "decimal")
            return read_workbook(path, layout)
        if suffix in _PARQUET + _SAS:
            layout.allow(path.name)
            frame = _read_sas(path) if suffix in _SAS else pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
            return from_frame(path.name, frame.set_axis(frame.index + 1))
        layout.allow(path.name, "names", "encoding", "delimiter", "decimal")
        return read_text(path, layout)
    except (CalamineError, pa.ArrowException, csv.Error) as error:
        raise _damaged(path, error) from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def _read_sas(path: Path) -> pd.DataFrame:
    import pyreadstat

    read = pyreadstat.read_xport if path.suffix.lower() == ".xpt" else pyreadstat.read_sas7bdat
    try:
        return read(path)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> DataError:
    return DataError(
        f"{path.name} is damaged, or is not the kind of file that its extension says ({error}). "
        "Save it again."
    )
