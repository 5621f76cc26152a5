"""The packed layout of characters: one row per cell, and one string with a symbol per site."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellkin._util.names import get_name_buffers
from cellkin.recording.blocks import ArrayBlock
from cellkin.recording.parsers.cells import CellIndex
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.parsers.rows import check_note_rows
from cellkin.recording.symbols import MISSING, MISSING_SYMBOLS, UNEDITED, build_packed_state_table
from cellkin.tables.table import Table

PACKED_COLUMNS = ("state", "states")
LEADING_ZEROS_HINT = (
    "a spreadsheet may have removed leading zeros: export the column again, formatted as text"
)


@dataclass(frozen=True)
class PackedParser:
    """Names the sites site1, site2, ... by their position in the string."""

    cell_column: str
    packed_column: str
    unedited_description: str
    layout_name = "packed states"

    def parse_table(self, table: Table, colony_column: str | None, default_colony: str) -> ParsedRecording:
        check_note_rows(table, self.cell_column, [self.packed_column])
        cells = CellIndex.from_columns(table, colony_column, self.cell_column, default_colony)
        cells.check_unique_rows(cells.cell_indices)
        states = _unpack_states(table, self.packed_column, self.unedited_description, cells.first_rows)
        layout = cells.build_layout(
            [f"site{index + 1}" for index in range(states.shape[1])], [self.packed_column]
        )
        return ParsedRecording(
            layout,
            [ArrayBlock.from_dense({"states": states})],
            has_shared_alphabet=True,
            has_unedited_option=bool((states == UNEDITED).any()),
        )


def _unpack_states(table: Table, column: str, unedited: str, rows: NDArray[np.intp]) -> NDArray[np.int32]:
    codes, texts = table.dictionary_encode(column)
    # People write '0112 or ="0112" so that a spreadsheet keeps the leading zero.
    texts = pc.utf8_trim(texts, "'\"=")
    is_present = ~pc.is_in(pc.utf8_lower(texts), pa.array(MISSING_SYMBOLS)).to_numpy(zero_copy_only=False)
    if not is_present.any():
        table.raise_row_error(0, f"{column} is blank, as on every row; fill it in")

    def validate_texts(is_invalid: NDArray[np.bool_], problem: str) -> None:
        if (is_invalid & is_present).any():
            row = int((is_invalid & is_present)[codes].argmax())
            table.raise_row_error(row, f"{column} {texts[codes[row]].as_py()!r} {problem}")

    has_valid_symbols = pc.match_substring_regex(texts, r"^[0-9A-Za-z*?-]*$").to_numpy(zero_copy_only=False)
    validate_texts(
        ~has_valid_symbols, f"is not one symbol per site; if it was saved as a number, {LEADING_ZEROS_HINT}"
    )
    lengths = pc.binary_length(texts).to_numpy()
    site_count = lengths[is_present].max()
    validate_texts(
        lengths < site_count, f"is shorter than the {site_count} sites of other cells; {LEADING_ZEROS_HINT}"
    )
    data, offsets = get_name_buffers(texts.filter(is_present))
    states = np.full((len(texts), site_count), MISSING, np.int32)
    states[is_present] = build_packed_state_table(unedited)[data[offsets[0] : offsets[-1]]].reshape(
        -1, site_count
    )
    return states.take(codes[rows], axis=0)
