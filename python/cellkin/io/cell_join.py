"""The join of rows to cells by colony and cell name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.recording.parsers.cells import CELL_COLUMNS, COLONY_COLUMNS, CellIndex
from cellkin.tables.table import Table, normalize_header


@dataclass(frozen=True, eq=False)
class CellKeys:
    """The cell name of each row, and its colony if that is known."""

    colonies: pd.Index[str] | None
    cells: pd.Index[str]

    @classmethod
    def from_names(cls, colonies: Any, cells: Any) -> CellKeys:
        """Convert lists, Series or Arrow arrays."""
        return cls(None if colonies is None else as_text_index(colonies), as_text_index(cells))

    @classmethod
    def from_table(cls, table: Table, colony_column: str | None, cell_column: str) -> CellKeys:
        """Read identifiers that are neither blank nor repeated."""
        cell_index = CellIndex.from_table(table, cell_column, "")
        cell_index.check_unique_rows(cell_index.cell_indices)
        colonies = None if colony_column is None else table.get_texts(colony_column)
        return cls.from_names(colonies, table.get_texts(cell_column))

    def get_qualified_names(self) -> pd.Index[str]:
        """Return ``colony:cell``, which is the obs name of an export whose cell names repeat."""
        return self.cells if self.colonies is None else self.colonies + ":" + self.cells


def get_obs_keys(obs: pd.DataFrame) -> tuple[CellKeys, ...]:
    """Return the identifiers that an `obs` offers: its index, and a cell column if it has one."""
    colony_column = find_obs_column(obs, COLONY_COLUMNS)
    colonies = None if colony_column is None else obs[colony_column]
    cell_column = find_obs_column(obs, CELL_COLUMNS)
    candidates = [obs.index] if cell_column is None else [obs.index, obs[cell_column]]
    return tuple(CellKeys.from_names(colonies, cells) for cells in candidates)


def find_obs_column(obs: pd.DataFrame, names: Sequence[str]) -> str | None:
    """Find the column that matches the earliest of `names`, ignoring case and punctuation."""
    columns = {normalize_header(str(column)): column for column in reversed(obs.columns)}
    matches = (name if name in obs else columns.get(normalize_header(name)) for name in names)
    return next((match for match in matches if match is not None), None)


def find_cell_rows(candidates: Sequence[CellKeys], targets: CellKeys, source: str) -> NDArray[np.intp]:
    """Return the row of each of `targets`, or -1, under the one of `candidates` that matches the most."""
    matches = []
    errors = []
    for keys in candidates:
        try:
            matches.append(_match_keys(keys, targets, source))
        except InputError as error:
            errors.append(error)
    rows = max(matches, key=lambda rows: int((rows >= 0).sum()), default=None)
    if rows is not None and (rows >= 0).any():
        return rows
    if errors:
        raise errors[0]
    raise InputError(
        f"no cell of {source} ({format_list(candidates[0].cells[:3].tolist())}) is among the cells "
        f"({format_list(targets.cells[:3].tolist())}); use the same cell and colony names in both"
    )


def _match_keys(keys: CellKeys, targets: CellKeys, source: str) -> NDArray[np.intp]:
    if (qualified_rows := _look_up(keys.cells, targets.get_qualified_names(), source)).max(initial=-1) >= 0:
        return qualified_rows
    # Colony names that have nothing in common are two naming schemes, such as clone IDs and file names.
    if (
        keys.colonies is not None
        and targets.colonies is not None
        and keys.colonies.unique().isin(targets.colonies.unique()).any()
    ):
        return _look_up(
            pd.MultiIndex.from_arrays([keys.colonies, keys.cells]),
            pd.MultiIndex.from_arrays([targets.colonies, targets.cells]),
            source,
        )
    rows = _look_up(keys.cells, targets.cells, source)
    is_repeated = targets.cells.duplicated() & (rows >= 0)
    if is_repeated.any():
        raise InputError(
            f"several colonies have a cell {targets.cells[is_repeated][0]!r}; "
            f"give {source} a column 'colony' with their names"
        )
    return rows


def _look_up(keys: pd.Index[Any], targets: pd.Index[Any], source: str) -> NDArray[np.intp]:
    if keys.is_unique:
        return keys.get_indexer(targets)
    is_repeated = keys.duplicated()
    if len(ambiguous := targets[targets.isin(keys[is_repeated])]):
        raise InputError(
            f"{source} has several rows for cell {ambiguous[0]!r}; make the cell names unique, "
            "or name their colonies in a column 'colony'"
        )
    indices = keys[~is_repeated].get_indexer(targets)
    return np.where(indices < 0, -1, np.flatnonzero(~is_repeated)[indices])


def as_text_index(names: Any) -> pd.Index[str]:
    """Convert identifiers to text, with "" for a missing one."""
    values = pd.Series(names.to_pandas() if isinstance(names, pa.Array | pa.ChunkedArray) else names)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object).infer_objects()
    # pandas stores integer IDs as floats when some are missing.
    if values.dtype.kind == "f":
        values = values.convert_dtypes()
    index: pd.Index[str] = pd.Index(values.astype("str").fillna("")).rename(None)
    return index
