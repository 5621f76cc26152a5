"""The long layout of MEMOIR counts: one row per cell and barcode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cellkin._util.names import get_natural_sort_key
from cellkin.recording.blocks import scatter_into_blocks
from cellkin.recording.parsers.cells import CELL_COLUMNS, CellIndex
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.parsers.sites import match_site_patterns
from cellkin.recording.symbols import MAX_COUNT
from cellkin.tables.table import Table

_COLOCALIZED_COLUMNS = ("colocalized", "colocalised")


def is_count_table(table: Table) -> bool:
    """Return whether the table is meant to hold counts, even if it lacks one of their columns."""
    return bool(
        table.find_column(*_COLOCALIZED_COLUMNS)
        or (table.find_column("barcode") and table.find_column("total"))
    )


@dataclass(frozen=True)
class CountParser:
    """Parses MEMOIR counts."""

    # The barcodes to keep. Selecting them needs the whole table.
    barcode_patterns: Sequence[str] | None
    layout_name = "counts"
    unedited_description = ""

    def parse_table(self, table: Table, colony_column: str | None, default_colony: str) -> ParsedRecording:
        cell_column = table.require_column(*CELL_COLUMNS)
        barcode_column = table.require_column("barcode")
        count_columns = table.require_column("total"), table.require_column(*_COLOCALIZED_COLUMNS)
        total, colocalized = (table.parse_counts(column, maximum=MAX_COUNT) for column in count_columns)
        if (is_excessive := colocalized > total).any():
            row = int(is_excessive.argmax())
            table.raise_row_error(
                row, f"colocalized ({colocalized[row]}) is above total ({total[row]}); correct the row"
            )
        cells = CellIndex.from_columns(table, colony_column, cell_column, default_colony)
        codes, barcodes = table.encode_ids(barcode_column)
        cells.check_unique_rows(cells.cell_indices * len(barcodes) + codes, barcode_column)
        # Sorted, so that the order of the rows cannot change the order of the sites.
        sites = sorted(barcodes.to_pylist(), key=get_natural_sort_key)
        if self.barcode_patterns is not None:
            sites = match_site_patterns(sites, self.barcode_patterns, table.source, "barcode")
        index_by_site = {site: index for index, site in enumerate(sites)}
        site_indices = np.array([index_by_site.get(barcode, -1) for barcode in barcodes.to_pylist()])[codes]
        rows = slice(None) if len(sites) == len(barcodes) else site_indices >= 0
        values = {"total": total[rows, None], "colocalized": colocalized[rows, None]}
        blocks = scatter_into_blocks(
            table.source, cells.offsets, cells.cell_indices[rows], site_indices[rows], len(sites), values
        )
        return ParsedRecording(cells.build_layout(sites, used=(barcode_column, *count_columns)), blocks)
