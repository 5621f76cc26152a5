"""Lossless storage of tables: a DataFrame as CSV with its dtypes in run.json, and an Arrow table as IPC."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.tables.files import read_table, translate_read_errors
from cellkin.tables.spreadsheet import unescape_formulas

# The `dtype.kind` codes of signed and unsigned integers, floats and booleans.
_NUMERIC_KINDS = "iufb"


def encode_arrow_table(table: pa.Table) -> bytes:
    """Serialize `table` as one IPC stream, to which others with the same schema can be appended."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def read_arrow_table(path: Path) -> pa.Table:
    """Concatenate the IPC streams of a file."""
    with translate_read_errors(path), pa.OSFile(str(path)) as stream:
        tables = [pa.ipc.open_stream(stream).read_all()]
        while stream.tell() < stream.size():
            tables.append(pa.ipc.open_stream(stream).read_all())
        return pa.concat_tables(tables)


def read_stored_table(path: Path, dtypes: Mapping[str, str], index_columns: list[str]) -> pd.DataFrame:
    """Read a table that `encode_csv` wrote. `dtypes` lists every column of the file, in order."""
    text_columns = [
        name for name, dtype in dtypes.items() if pd.api.types.pandas_dtype(dtype).kind not in _NUMERIC_KINDS
    ]
    if not dtypes:
        return pd.DataFrame()
    try:
        with translate_read_errors(path):
            table = _read_csv(path, dtypes, text_columns)
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        _locate_invalid_number(path, [name for name in dtypes if name not in text_columns], dtypes)
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is corrupt or was edited ({cause}); restore it, or run again") from None
    for name in text_columns:
        table[name] = unescape_formulas(pa.array(table[name], pa.string())).to_pandas().astype(dtypes[name])
    return table.set_index(index_columns) if index_columns else table


def _read_csv(path: Path, dtypes: Mapping[str, str], text_columns: list[str]) -> pd.DataFrame:
    # The columns are taken by position, so a removed or reordered one would shift the values.
    header = pd.read_csv(path, header=None, nrows=1, dtype="str", keep_default_na=False).iloc[0]
    if (names := unescape_formulas(pa.array(header, pa.string())).to_pylist()) != list(dtypes):
        raise InputError(
            f"{path} was edited: its columns are {format_list(names, 20)}, but must be "
            f"{format_list(list(dtypes), 20)}; restore it, or run again"
        )
    return pd.read_csv(
        path,
        header=0,
        names=list(dtypes),
        dtype={**dtypes, **dict.fromkeys(text_columns, "str")},
        # Text such as "NA" is a valid name, so only empty numeric fields are missing values.
        keep_default_na=False,
        na_values={name: [""] for name in dtypes if name not in text_columns},
        skip_blank_lines=False,
    )


def _locate_invalid_number(path: Path, numeric_columns: list[str], dtypes: Mapping[str, str]) -> None:
    """Raise an error that names the row of an entry that is not a number, if there is one."""
    table = read_table(path, expected=numeric_columns)
    for name in numeric_columns:
        if name in table.columns and (kind := pd.api.types.pandas_dtype(dtypes[name]).kind) != "b":
            table.parse_floats(name, missing=kind == "f", infinite=True)
