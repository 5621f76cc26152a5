"""The one reader of table files: delimited text, Parquet and Excel workbooks."""

import csv
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellkin._util.formatting import format_list
from cellkin._util.names import as_name_array
from cellkin._util.paths import PathLike, as_path, get_format_suffix
from cellkin.errors import InputError, MissingDependencyError
from cellkin.tables.delimited import BLOCK_BYTES, read_delimited_blocks
from cellkin.tables.encoding import read_utf8_blocks
from cellkin.tables.header import MAX_LEADING_ROWS, Header, find_header, has_expected_name
from cellkin.tables.spreadsheet import unescape_formulas
from cellkin.tables.table import Table, check_unique_columns, normalize_header

# Finds the header among the leading rows of a text file or a sheet, given the expected column names.
type HeaderLocator = Callable[[list[list[str]], Collection[str]], Header | None]

_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)

_UNSUPPORTED_FORMATS = {
    **dict.fromkeys((".pkl", ".pickle"), "a Python pickle, which can run code when it is opened"),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "a spreadsheet format that cellkin does not read"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), "an R data file"),
    **dict.fromkeys((".h5", ".hdf5", ".h5ad", ".h5td", ".loom", ".mat"), "an HDF5 container, not a table"),
    **dict.fromkeys((".zip", ".tar", ".xz", ".7z"), "an archive"),
    **dict.fromkeys((".nwk", ".newick", ".nex", ".nexus", ".treefile"), "a tree file, not a table"),
}
_PARQUET_BLOCK_ROWS = 1 << 18
_PANDAS_INDEX_COLUMN = "__index_level_0__"
_SUMMARY_LABELS = (
    "total",
    "totals",
    "grandtotal",
    "sum",
    "mean",
    "average",
    "sd",
    "stdev",
    "median",
    "count",
)


def read_table(
    path: PathLike, *, expected: Collection[str] = (), locate_header: HeaderLocator = find_header
) -> Table:
    """Read a whole file. A row that holds one of the `expected` column names is its header."""
    return Table.concat(list(read_blocks(path, expected=expected, locate_header=locate_header)))


def as_table(
    source: PathLike | pd.DataFrame, expected: Collection[str], name: str = "the DataFrame"
) -> Table:
    """Read a file, or convert a DataFrame that messages call `name`."""
    if isinstance(source, pd.DataFrame):
        return Table.from_frame(source, name)
    return read_table(source, expected=expected)


def read_blocks(
    path: PathLike, *, expected: Collection[str] = (), locate_header: HeaderLocator = find_header
) -> Iterator[Table]:
    """Yield the nonempty rows of a file in blocks of bounded size."""
    file = as_path(path)
    suffix = get_format_suffix(file)

    def locate_unique_header(rows: list[list[str]]) -> Header | None:
        header = locate_header(rows, expected)
        return header and replace(header, names=_normalize_column_names(header.names))

    last_rows = None
    with translate_read_errors(file):
        if suffix in _UNSUPPORTED_FORMATS:
            raise InputError(
                f"{file} is {_UNSUPPORTED_FORMATS[suffix]}; save the table as CSV, Parquet or xlsx"
            )
        if suffix in _PARQUET_SUFFIXES:
            blocks = _read_parquet_blocks(file)
        elif suffix in _WORKBOOK_SUFFIXES:
            blocks = _read_workbook_blocks(file, expected, locate_unique_header)
        else:
            blocks = read_delimited_blocks(file, locate_unique_header)
        for block in blocks:
            check_unique_columns(block.source, block.columns)
            if len(block := _drop_empty_rows(block)):
                last_rows = block.take(slice(-2, None))
                yield block
    if last_rows is None:
        raise InputError(f"{file} has no rows of data")
    _check_no_summary_row(last_rows)


def read_text(path: PathLike) -> str:
    file = as_path(path)
    with translate_read_errors(file):
        return b"".join(read_utf8_blocks(file, BLOCK_BYTES)).decode()


@contextmanager
def translate_read_errors(file: Path) -> Iterator[None]:
    """Convert a failure to read `file` into an `InputError` that names it."""
    if not file.is_file():
        problem = "is a directory without input files" if file.is_dir() else "is not a file"
        raise InputError(f"{file} {problem}; check the path")
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{file} mixes text encodings; save it as UTF-8 (in Excel, as CSV UTF-8)") from None
    except (OSError, csv.Error, pa.ArrowInvalid, zipfile.BadZipFile) as error:
        raise InputError(f"{file} cannot be read: {str(error).splitlines()[0]}") from None


def _read_parquet_blocks(file: Path) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file) as parquet:
        first_row_number = 1
        for batch in parquet.iter_batches(_PARQUET_BLOCK_ROWS):
            data = pa.table(batch)
            if _PANDAS_INDEX_COLUMN in data.column_names:  # pandas stores an unnamed index last
                index = data[_PANDAS_INDEX_COLUMN]
                data = data.drop_columns(_PANDAS_INDEX_COLUMN)
                data = data if pa.types.is_integer(index.type) else data.add_column(0, "", index)
            yield Table(str(file), data, np.arange(len(batch)) + first_row_number)
            first_row_number += len(batch)


def _read_workbook_blocks(
    file: Path, expected: Collection[str], locate_header: Callable[[list[list[str]]], Header | None]
) -> Iterator[Table]:
    try:
        import openpyxl
    except ImportError:
        raise MissingDependencyError(f"reading {file} needs openpyxl; run: pip install openpyxl") from None

    sheets = {}
    with file.open("rb") as stream:
        try:
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        except KeyError:
            raise InputError(f"{file} is not an Excel workbook; save it again as .xlsx") from None
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()
            rows = [["" if value is None else str(value) for value in row] for row in sheet.values]
            width = max(map(len, rows), default=0)
            rows = [row + [""] * (width - len(row)) for row in rows]
            if header := locate_header(rows[:MAX_LEADING_ROWS]):
                sheets[sheet.title] = (header, rows[header.first_data_row :])
    titles = [title for title, (header, _) in sheets.items() if has_expected_name(header.names, expected)]
    if len(titles := titles or list(sheets)) > 1:
        raise InputError(f"{file} has tables on sheets {format_list(titles)}; save each in a separate file")
    for title in titles:
        header, rows = sheets[title]
        columns = [pa.array([row[index] for row in rows], pa.string()) for index in range(len(header.names))]
        yield Table(
            str(file), pa.table(columns, header.names), np.arange(len(rows)) + header.first_data_row + 1
        )


def _normalize_column_names(names: list[str]) -> list[str]:
    """Unescape the names, and make unnamed columns unique with runs of spaces of different lengths."""
    return [
        name or " " * index for index, name in enumerate(unescape_formulas(as_name_array(names)).to_pylist())
    ]


def _check_no_summary_row(last_rows: Table) -> None:
    """Reject a spreadsheet's final row of totals, which would be read as one more colony or cell."""
    labels = [str(label).strip() for label in last_rows.data.column(0).to_pylist()]
    if normalize_header(labels[-1].rstrip(":")) in _SUMMARY_LABELS and labels.count(labels[-1]) == 1:
        last_rows.raise_row_error(
            -1, f"{labels[-1]!r} looks like a summary of the rows above; remove or rename it"
        )


def _drop_empty_rows(table: Table) -> Table:
    is_empty = np.ones(len(table), bool)
    for column in table.data.columns:
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        is_blank = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)) if is_text else column.is_null()
        is_empty &= is_blank.fill_null(True).to_numpy()
        if not is_empty.any():
            return table
    return replace(table, data=table.data.filter(~is_empty), row_numbers=table.row_numbers[~is_empty])
