"""The colony and cell of each row of a table, grouped as a recording stores them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellkin._util.names import NameArray, as_name_array
from cellkin.recording.layout import RecordingLayout
from cellkin.tables.table import Table, normalize_header

COLONY_COLUMNS = ("colony", "colony_id", "colony_name")
CELL_COLUMNS = ("cell", "cell_id", "cell_name", "cellBC", "cell_barcode")

# In lowercase. Rows with such an identifier have nothing in common.
UNASSIGNED_NAMES = ("na", "n/a", "#n/a", "nan", "<na>", "null", "unassigned", "unknown", "-", "?", "-1")

# Keys up to this multiple of their number are checked by counting, which is faster than hashing.
_MAX_COUNTING_RATIO = 8


@dataclass(frozen=True)
class CellIndex:
    """The distinct cells of a table, ordered by colony and then by first appearance."""

    table: Table
    colonies: NameArray
    offsets: NDArray[np.int64]
    names: NameArray
    # The cell of each row, and the first row of each cell.
    cell_indices: NDArray[np.intp]
    first_rows: NDArray[np.intp]
    id_columns: tuple[str | None, ...]

    @classmethod
    def from_table(cls, table: Table, cell_column: str, default_colony: str) -> CellIndex:
        """Group the rows by the standard colony column, or else as the one colony `default_colony`."""
        return cls.from_columns(table, table.find_column(*COLONY_COLUMNS), cell_column, default_colony)

    @classmethod
    def from_columns(
        cls, table: Table, colony_column: str | None, cell_column: str, default_colony: str
    ) -> CellIndex:
        if colony_column is None:
            colony_codes = np.zeros(len(table), np.int32)
            colonies = as_name_array([default_colony])
        else:
            colony_codes, colonies = table.encode_ids(colony_column)
            check_letter_case(table, colony_column, colony_codes, colonies)
            # A column called colony holds names verbatim, as in the files that cellkin writes.
            if normalize_header(colony_column) != COLONY_COLUMNS[0]:
                check_assigned(table, colony_column, colony_codes, colonies)
        name_codes, names = table.encode_ids(cell_column)
        _check_repeated_header(table, name_codes, pc.index(names, cell_column).as_py())
        keys = colony_codes.astype(np.int64) * len(names) + name_codes
        # The rows of a cell are usually adjacent, so only the first of each run is hashed.
        run_starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        run_codes = pd.factorize(keys[run_starts])[0]
        # Codes are assigned in order of appearance, so their running maximum increases at each first row.
        first_rows = run_starts[np.diff(np.maximum.accumulate(run_codes), prepend=-1) > 0]
        order = np.argsort(colony_codes[first_rows], kind="stable")
        first_rows = first_rows[order]
        new_indices = np.empty_like(order)
        new_indices[order] = np.arange(len(order))
        return cls(
            table=table,
            colonies=colonies,
            offsets=np.searchsorted(colony_codes[first_rows], np.arange(len(colonies) + 1)),
            names=names.take(name_codes[first_rows]),
            cell_indices=np.repeat(new_indices[run_codes], np.diff(run_starts, append=len(keys))),
            first_rows=first_rows,
            id_columns=(colony_column, cell_column),
        )

    def __len__(self) -> int:
        return len(self.first_rows)

    def check_unique_rows(self, keys: NDArray[np.intp], column: str | None = None) -> None:
        """Raise if two rows have the same key, which encodes the cell, or the cell and `column`."""
        if has_duplicates(keys):
            row = int(pd.Index(keys).duplicated().argmax())
            earlier_row_number = self.table.row_numbers[(keys == keys[row]).argmax()]
            duplicate = self.table.take(slice(row, row + 1))
            key_columns = [name for name in (*self.id_columns, column) if name is not None]
            key = ", ".join(
                f"{name.strip() or 'cell'} {duplicate.get_texts(name)[0]!r}" for name in key_columns
            )
            hint = "remove or rename one" if self.id_columns[0] else "remove one, or pass --colony-column"
            if column is None and 2 * len(self) <= len(keys):
                hint += ", or call the column of integrations 'intBC' if this is an allele table"
            self.table.raise_row_error(row, f"{key} is already on row {earlier_row_number}; {hint}")

    def build_layout(self, sites: Collection[str], used: Collection[str]) -> RecordingLayout:
        """Build the layout. Columns outside `used` that hold one value per cell become its metadata."""
        metadata = {}
        for column in self.table.columns:
            if not column.strip() or column in used or column in self.id_columns:
                continue
            codes, texts = self.table.dictionary_encode(column)
            filled_rows = np.flatnonzero(codes != pc.index(texts, "").as_py())
            # People often fill in only one of a cell's rows.
            value_rows = self.first_rows.copy()
            value_rows[self.cell_indices[filled_rows]] = filled_rows
            if (codes[filled_rows] == codes[value_rows][self.cell_indices[filled_rows]]).all():
                name = f"original_{column}" if column in ("colony", "cell") else column
                metadata[name] = self.table.select_column(column).take(value_rows).infer_values(column)
        frame = pd.DataFrame(metadata) if metadata else None
        return RecordingLayout(self.colonies, self.offsets, self.names, tuple(sites), frame)


def has_duplicates(keys: NDArray[np.intp]) -> bool:
    if keys.max() <= _MAX_COUNTING_RATIO * len(keys):
        return bool(np.bincount(keys).max() > 1)
    return not pd.Index(keys).is_unique


def find_varying_row(keys: NDArray[np.integer], codes: NDArray[np.int32]) -> int | None:
    """Find a row whose code differs from that of another row with the same key."""
    codes_by_key = np.empty(keys.max() + 1, codes.dtype)
    codes_by_key[keys] = codes
    is_varying = codes_by_key[keys] != codes
    return int(is_varying.argmax()) if is_varying.any() else None


def _check_repeated_header(table: Table, name_codes: NDArray[np.int32], header_code: int) -> None:
    if header_code >= 0:
        row = int((name_codes == header_code).argmax())
        fields = table.take(slice(row, row + 1))
        if sum(fields.get_texts(column) == [column] for column in table.columns) > 1:
            table.raise_row_error(
                row, "the header is repeated; remove the row, or give the tables as separate files"
            )


def check_assigned(table: Table, column: str, codes: NDArray[np.int32], names: NameArray) -> None:
    """Reject a missing-value token among the `names` of colonies or integrations."""
    is_unassigned = pc.is_in(pc.utf8_lower(names), pa.array(UNASSIGNED_NAMES)).to_numpy(zero_copy_only=False)
    if is_unassigned.any():
        row = int(is_unassigned[codes].argmax())
        table.raise_row_error(
            row,
            f"{column} is {names[codes[row]].as_py()!r}, which would group unrelated rows; "
            "remove these rows, or give them a name",
        )


def check_letter_case(table: Table, column: str, codes: NDArray[np.int32], colonies: NameArray) -> None:
    folded_codes = pc.utf8_lower(pc.utf8_normalize(colonies, "NFC")).dictionary_encode().indices.to_numpy()
    if folded_codes.max() + 1 < len(colonies):
        second = int(pd.Index(folded_codes).duplicated().argmax())
        first = int((folded_codes == folded_codes[second]).argmax())
        table.raise_row_error(
            int((codes == second).argmax()),
            describe_case_conflict(column, colonies[first].as_py(), colonies[second].as_py()),
        )


def describe_case_conflict(column: str, first: str, second: str) -> str:
    return (
        f"{column} {second!r} differs from {first!r} only in letter case or accents; "
        "spell them alike if they are the same, or else rename one"
    )
