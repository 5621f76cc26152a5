"""The wide layout of characters: one row per cell, and one column per site."""

from dataclasses import dataclass, replace

import numpy as np

from cellkin.recording.blocks import ArrayBlock
from cellkin.recording.parsers.cells import CellIndex
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.parsers.rows import check_note_rows
from cellkin.recording.parsers.site_columns import SiteColumns
from cellkin.recording.parsers.sites import infer_cassettes
from cellkin.recording.parsers.states import (
    build_ambiguous_table,
    decode_site_columns,
    describe_unedited,
    get_column_batch_size,
)
from cellkin.tables.table import Table


@dataclass(frozen=True)
class WideParser:
    """Names each site after its column, and numbers its text alleles in sorted order."""

    cell_column: str
    sites: SiteColumns
    unedited: str | None
    layout_name = "wide characters"

    @property
    def unedited_description(self) -> str:
        return describe_unedited(self.unedited, self.sites.is_text)

    def parse_table(self, table: Table, colony_column: str | None, default_colony: str) -> ParsedRecording:
        table = self.sites.expand_joined_columns(table)
        check_note_rows(table, self.cell_column, self.sites.names)
        cells = CellIndex.from_columns(table, colony_column, self.cell_column, default_colony)
        cells.check_unique_rows(cells.cell_indices)
        names = self.sites.names
        states = np.empty((len(names), len(table)), np.int32)
        alleles = {}
        ambiguous_entries = []
        has_unedited_option = False
        # Numeric sites share their symbols, so several are decoded at once. Each text site has its own.
        step = 1 if self.sites.is_text else get_column_batch_size(table)
        for start in range(0, len(names), step):
            columns = names[start : start + step]
            codes, symbols = decode_site_columns(table, columns, self.unedited, is_text=self.sites.is_text)
            symbols.states.take(codes, out=states[start : start + step], mode="clip")
            alleles[columns[0]] = tuple(symbols.alleles)
            has_unedited_option |= symbols.has_unedited_option
            if symbols.candidates:
                entries, candidates = symbols.expand_candidates(codes.ravel())
                offsets, rows = np.divmod(entries, len(table))
                ambiguous_entries.append((cells.cell_indices[rows], start + offsets, candidates))
        joined_cassettes = {site: column.name for column in self.sites.joined for site in column.sites}
        layout = replace(
            cells.build_layout(names, self.sites.used_columns),
            cassettes=joined_cassettes or infer_cassettes(names),
            alleles=alleles if self.sites.is_text else None,
        )
        if ambiguous_entries:
            rows, site_indices, candidates = map(np.concatenate, zip(*ambiguous_entries, strict=True))
            layout = replace(layout, ambiguous=build_ambiguous_table(rows, site_indices, candidates, names))
        block = ArrayBlock.from_dense({"states": states.T[cells.first_rows]})
        return ParsedRecording(layout, [block], has_unedited_option=has_unedited_option)
