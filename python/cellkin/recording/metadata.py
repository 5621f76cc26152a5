"""The join of a table of cell metadata to the rows of a recording."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin.errors import CellkinWarning, InputError
from cellkin.recording.parsers.cells import CELL_COLUMNS, COLONY_COLUMNS
from cellkin.tables.table import Table


def align_metadata(metadata: pd.DataFrame, identifiers: pd.DataFrame) -> pd.DataFrame | None:
    """Return one row of `metadata` for each ``colony, cell`` of `identifiers`, without those two columns.

    Rows are matched by a cell column or a text index. A table with neither is matched by position.
    """
    if metadata.empty and len(metadata) == len(identifiers):
        return None
    table = Table.from_frame(metadata, "metadata")
    colony_column = table.find_column(*COLONY_COLUMNS)
    cell_column = table.find_column(*CELL_COLUMNS)
    if cell_column is None and metadata.index.nlevels == 1 and metadata.index.dtype.kind not in "iu":
        cell_column = table.columns[0]
    values = metadata.drop(columns=[colony_column, cell_column], errors="ignore").reset_index(drop=True)
    if cell_column is not None:
        values = values.reindex(_find_rows(table, colony_column, cell_column, identifiers)).reset_index(
            drop=True
        )
    elif len(metadata) != len(identifiers):
        raise InputError(
            f"metadata has {len(metadata):,} rows for {len(identifiers):,} cells; "
            "add a column 'cell', or give one row per cell in order"
        )
    return values if values.size else None


def _find_rows(
    table: Table, colony_column: str | None, cell_column: str, identifiers: pd.DataFrame
) -> NDArray[np.intp]:
    keys: pd.Index = pd.Index(table.get_texts(cell_column))
    targets: pd.Index = pd.Index(identifiers["cell"])
    colonies = None if colony_column is None else table.get_texts(colony_column)
    # A single colony pairs with a single colony whatever their names.
    if colonies is not None and max(len(set(colonies)), identifiers["colony"].nunique()) > 1:
        keys = pd.MultiIndex.from_arrays([colonies, keys])
        targets = pd.MultiIndex.from_frame(identifiers)
    elif not targets.is_unique:
        raise InputError(
            f"several colonies have a cell {targets[targets.duplicated()][0]!r}; "
            "add a column 'colony' to metadata"
        )
    if not keys.is_unique:
        row = int(keys.duplicated().argmax())
        table.raise_row_error(row, f"cell {keys[row]!r} is listed twice; remove one row")
    rows = keys.get_indexer(targets)
    if (rows < 0).all():
        raise InputError(
            f"no cell of metadata ({format_list(keys.tolist(), 3)}) is in the recording "
            f"({format_list(targets.tolist(), 3)}); use the same names in both"
        )
    if (rows < 0).any():
        message = (
            f"metadata has no row for {(rows < 0).sum():,} cells: {format_list(targets[rows < 0].tolist())}"
        )
        warnings.warn(message, CellkinWarning, stacklevel=4)
    return rows
