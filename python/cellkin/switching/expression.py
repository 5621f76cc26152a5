"""The expression table, joined to the cells of the trees: transcript counts or state labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin._util.validation import validate_bool
from cellkin.io.annotations import CellAnnotations
from cellkin.tables.labels import parse_labels
from cellkin.tables.table import Table
from cellkin.tree.node_table import NodeTable

MAX_COUNT = 10**9
_NUMBER_PATTERN = r"[+\N{MINUS SIGN}-]?[0-9.,\s]*[0-9][0-9.,\s]*([eE][+-]?[0-9]+)?"
_MAX_NOTE_EXAMPLES = 5
# Keyed by the values of the column `only_in`.
_UNMATCHED_DESCRIPTIONS = {
    "trees": "Cells in the trees but not in the table, treated as unmeasured",
    "table": "Cells in the table but not in the trees, excluded",
}


class CellValues(NamedTuple):
    """One value per cell: a count, or an index into `labels`. NaN marks an unmeasured cell."""

    values: FloatArray
    labels: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Expression:
    """A table or AnnData, and the index of each cell's row in it, or -1."""

    annotations: CellAnnotations
    row_indices: NDArray[np.intp]

    @classmethod
    def from_annotations(cls, annotations: CellAnnotations, nodes: NodeTable) -> Expression:
        """Join `annotations` to the cells of `nodes` by name."""
        cells = nodes.build_cell_id_columns()
        return cls(annotations, annotations.find_rows(cells["colony"], cells["cell"]))

    def select_cells(self, is_selected: NDArray[np.bool_]) -> Expression:
        """Keep the selected cells, in order."""
        return Expression(self.annotations, self.row_indices[is_selected])

    def read_column(self, name: str, has_labels: bool | None) -> CellValues:
        """Read one column or gene. By default, a column without numbers holds state labels."""
        table = self.annotations.get_column(name)
        if has_labels is None:
            has_labels = name not in self.annotations.gene_names and not _has_numbers(table, name)
        values, labels = (
            parse_labels(table, name)
            if validate_bool("labels", has_labels)
            else (_parse_counts(table, name), None)
        )
        return CellValues(np.where(self.row_indices < 0, np.nan, values[self.row_indices]), labels)

    def build_unmatched_table(self, nodes: NodeTable) -> pd.DataFrame:
        """List the `colony` and `cell` of each cell that is `only_in` the ``"trees"`` or the ``"table"``."""
        keys = self.annotations.keys[0]
        is_unused = np.bincount(self.row_indices + 1, minlength=len(self.annotations) + 1)[1:] == 0
        leaves = pd.DataFrame(nodes.build_cell_id_columns())[self.row_indices < 0]
        rows = pd.DataFrame({"colony": "" if keys.colonies is None else keys.colonies, "cell": keys.cells})
        sides = [leaves.assign(only_in="trees"), rows[is_unused].assign(only_in="table")]
        return pd.concat(sides, ignore_index=True).astype("str")


def describe_unmatched_cells(unmatched: pd.DataFrame) -> list[str]:
    """Summarize the table of unmatched cells in one note for each side that has such cells."""
    notes = []
    for side, description in _UNMATCHED_DESCRIPTIONS.items():
        rows = unmatched[unmatched["only_in"] == side]
        if len(rows):
            examples = rows.head(_MAX_NOTE_EXAMPLES)
            names = (examples["colony"] + "/" + examples["cell"]).str.removeprefix("/").tolist()
            ellipsis = ", ..." if len(rows) > len(names) else ""
            notes.append(f"{description}: {len(rows):,} ({format_list(names)}{ellipsis}).")
    return notes


def _has_numbers(table: Table, column: str) -> bool:
    _, distinct_texts = table.dictionary_encode(column)
    return bool(pd.Series(distinct_texts.to_pylist()).str.fullmatch(_NUMBER_PATTERN).any())


def _parse_counts(table: Table, column: str) -> FloatArray:
    counts = table.parse_floats(column, missing=True)
    violations = {
        "a count cannot be negative; use raw counts, and leave unmeasured cells blank": counts < 0,
        "a count must be an integer; use raw counts, not normalized or log-transformed values": counts % 1
        > 0,
        f"a count must be at most {MAX_COUNT:,}; check that the column holds raw counts": counts > MAX_COUNT,
    }
    for requirement, is_invalid in violations.items():
        if is_invalid.any():
            row_index = int(is_invalid.argmax())
            table.raise_row_error(row_index, f"{column} is {counts[row_index]:.12g}, but {requirement}")
    return counts
