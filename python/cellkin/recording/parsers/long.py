"""The long layout of characters: one row per cell and integration, and one column per site of the cassette.

It covers the allele tables of Cassiopeia and PEtracer, and the edit table of DNA Typewriter.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin.recording.blocks import scatter_into_blocks
from cellkin.recording.parsers.cells import (
    CellIndex,
    check_assigned,
    check_letter_case,
    find_varying_row,
    has_duplicates,
)
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.parsers.site_columns import SiteColumns
from cellkin.recording.parsers.states import (
    SymbolTable,
    build_ambiguous_table,
    decode_site_columns,
    describe_unedited,
)
from cellkin.recording.symbols import MISSING, UNEDITED
from cellkin.tables.table import Table

INTEGRATION_COLUMNS = ("intBC", "intID", "TargetBC", "integration_barcode", "TapeBC")
# These name an integration only if a cell has several rows.
GENERIC_INTEGRATION_COLUMNS = (
    "integration",
    "integration_id",
    "intBarcode",
    "staticBC",
    "lentiBC",
    "tape",
    "tape_id",
    "tape_barcode",
    "cassette",
    "cassette_id",
    "array",
    "array_id",
    "target",
    "target_id",
    "target_barcode",
    "locus",
    "site",
    "barcode",
)
UMI_COLUMNS = ("UMI", "nUMI", "UMIs", "umi_count")
_POSITION_COLUMNS = ("site", "position", "pos", "target", "cut_site", "target_site", "edit_site")


@dataclass(frozen=True)
class _SiteCalls:
    """The candidate states of one site column. A table row has one, or several if it is ambiguous."""

    rows: NDArray[np.intp]
    states: NDArray[np.int32]
    # The allele names at each integration, if the column holds text.
    alleles: list[tuple[str, ...]] | None


@dataclass(frozen=True)
class LongParser:
    """Names each site ``<integration>_<column>``, and numbers its text alleles in sorted order."""

    cell_column: str
    integration_column: str
    sites: SiteColumns
    unedited: str | None
    layout_name = "alleles"

    @property
    def unedited_description(self) -> str:
        return describe_unedited(self.unedited, self.sites.is_text)

    def parse_table(self, table: Table, colony_column: str | None, default_colony: str) -> ParsedRecording:
        table = self.sites.expand_joined_columns(table)
        cells = CellIndex.from_columns(table, colony_column, self.cell_column, default_colony)
        codes, names = table.encode_ids(self.integration_column)
        check_letter_case(table, self.integration_column, codes, names)
        check_assigned(table, self.integration_column, codes, names)
        integrations, sorted_codes = np.unique(names.to_pylist(), return_inverse=True)
        integration_indices = sorted_codes[codes]
        # A record is one cell and integration. It has several rows if the table lists conflicting alleles.
        keys = cells.cell_indices * len(integrations) + integration_indices
        record_indices, record_keys = (
            pd.factorize(keys) if has_duplicates(keys) else (np.arange(len(keys)), keys)
        )
        if len(record_keys) < len(table):
            _check_one_position_per_record(table, record_indices, self.integration_column)
        is_best_row = _find_best_rows(table, record_indices, len(record_keys))
        record_cells, record_integrations = np.divmod(record_keys, len(integrations))
        columns = self.sites.names
        sites = [f"{integration}_{column}" for integration in integrations for column in columns]
        states = np.full((len(record_keys), len(columns)), MISSING, np.int32)
        alleles: dict[str, tuple[str, ...]] = {}
        ambiguous_entries = []
        has_unedited_option = False
        for position, column in enumerate(columns):
            (symbol_codes,), symbols = decode_site_columns(
                table, [column], self.unedited, is_text=self.sites.is_text
            )
            has_unedited_option |= symbols.has_unedited_option
            calls = _list_calls(
                symbol_codes, symbols, integration_indices, len(integrations), self.sites.is_text
            )
            if calls.alleles is not None:
                alleles.update(zip(sites[position :: len(columns)], calls.alleles, strict=True))
            is_kept = is_best_row[calls.rows]
            records, candidates = _resolve_calls(
                record_indices[calls.rows[is_kept]], calls.states[is_kept], states[:, position]
            )
            site_indices = record_integrations[records] * len(columns) + position
            ambiguous_entries.append((record_cells[records], site_indices, candidates))
        rows, site_indices, candidates = map(np.concatenate, zip(*ambiguous_entries, strict=True))
        layout = replace(
            cells.build_layout(sites, {self.integration_column, *self.sites.used_columns}),
            cassettes=dict(zip(sites, np.repeat(integrations, len(columns)).tolist(), strict=True)),
            alleles=alleles or None,
            ambiguous=build_ambiguous_table(rows, site_indices, candidates, sites),
        )
        blocks = scatter_into_blocks(
            table.source,
            cells.offsets,
            record_cells,
            record_integrations,
            len(integrations),
            {"states": states},
        )
        return ParsedRecording(layout, blocks, has_unedited_option=has_unedited_option)


def _check_one_position_per_record(
    table: Table, record_indices: NDArray[np.intp], integration_column: str
) -> None:
    """Reject a table with one row per site, whose sites would be read as conflicting alleles of one site."""
    for column in filter(None, map(table.find_column, _POSITION_COLUMNS)):
        if (row := find_varying_row(record_indices, table.dictionary_encode(column)[0])) is not None:
            table.raise_row_error(
                row,
                f"this cell and {integration_column} have one row per {column}; "
                f"pivot the table to one column per {column}",
            )


def _find_best_rows(table: Table, record_indices: NDArray[np.intp], record_count: int) -> NDArray[np.bool_]:
    """Find the rows that have the highest UMI count of their record."""
    umi_column = table.find_column(*UMI_COLUMNS)
    if umi_column is None or record_count == len(table):
        return np.ones(len(table), bool)
    umi_counts = table.parse_floats(umi_column)
    max_counts = np.full(record_count, -np.inf)
    np.maximum.at(max_counts, record_indices, umi_counts)
    return np.asarray(umi_counts == max_counts[record_indices])


def _list_calls(
    codes: NDArray[np.int32],
    symbols: SymbolTable,
    integration_indices: NDArray[np.intp],
    integration_count: int,
    is_text: bool,
) -> _SiteCalls:
    rows = np.arange(len(codes))
    states = symbols.states[codes]
    if symbols.candidates:
        ambiguous_rows, candidates = symbols.expand_candidates(codes)
        is_plain = ~np.isin(codes, list(symbols.candidates))
        rows = np.concatenate([rows[is_plain], ambiguous_rows])
        states = np.concatenate([states[is_plain], candidates])
    if not is_text:
        return _SiteCalls(rows, states, None)
    # The column's alleles are numbered over all integrations; each site numbers its own from 1.
    is_edit = states > UNEDITED
    edit_integrations = integration_indices[rows[is_edit]]
    stride = len(symbols.alleles) + 1
    pair_indices, pairs = pd.factorize(edit_integrations * stride + states[is_edit], sort=True)
    starts = np.searchsorted(pairs, np.arange(integration_count + 1) * stride)
    states[is_edit] = pair_indices - starts[edit_integrations] + 1
    names = np.array(symbols.alleles, object)[pairs % stride - 1]
    return _SiteCalls(rows, states, [tuple(site_names) for site_names in np.split(names, starts[1:-1])])


def _resolve_calls(
    records: NDArray[np.intp], states: NDArray[np.int32], record_states: NDArray[np.int32]
) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """Write the state of each record whose calls agree. Return the candidates of those with several."""
    record_states[records] = states
    is_conflicting = np.zeros(len(record_states), bool)
    is_conflicting[records[record_states[records] != states]] = True
    record_states[is_conflicting] = MISSING
    is_candidate = is_conflicting[records] & (states != MISSING)
    pairs = np.unique(np.stack([records[is_candidate], states[is_candidate]]), axis=1)
    is_ambiguous = np.bincount(pairs[0], minlength=1)[pairs[0]] > 1
    return pairs[0, is_ambiguous], pairs[1, is_ambiguous].astype(np.int32)
