"""Detection of the layout of a table, and of the role of each column."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from cellkin._util.formatting import format_list
from cellkin.errors import CellkinWarning, InputError
from cellkin.recording.layout import DEFAULT_COLONY
from cellkin.recording.parsers.cells import CELL_COLUMNS, has_duplicates
from cellkin.recording.parsers.colonies import (
    ColonyColumn,
    find_declared_colony_column,
    infer_colony_column,
    is_grouping_column,
)
from cellkin.recording.parsers.counts import CountParser, is_count_table
from cellkin.recording.parsers.long import GENERIC_INTEGRATION_COLUMNS, INTEGRATION_COLUMNS, LongParser
from cellkin.recording.parsers.options import ParsedRecording, ReadOptions, RecordingParser
from cellkin.recording.parsers.packed import PACKED_COLUMNS, PackedParser
from cellkin.recording.parsers.relatedness import check_unrecognized_columns, describe_pooled_colony
from cellkin.recording.parsers.restarts import check_cell_scopes, check_colony_scopes
from cellkin.recording.parsers.rows import check_orientation
from cellkin.recording.parsers.site_columns import select_site_columns
from cellkin.recording.parsers.sites import get_name_family, has_numbered_family, is_metadata_name
from cellkin.recording.parsers.unedited import UneditedCheck
from cellkin.recording.parsers.wide import WideParser
from cellkin.recording.symbols import UNREADABLE, is_indel_name, is_sequence, is_unedited_name, parse_state
from cellkin.tables.table import Table

_ID_FAMILIES = (
    "",
    "id",
    "index",
    "sample",
    "sampleid",
    "label",
    "unnamed:#",
    "name",
    "barcode",
    "taxon",
    "leaf",
    "cb",
)


@dataclass(frozen=True)
class TablePlan:
    """How to parse a table. If `is_streamable`, the plan from its first block holds for all its blocks."""

    parser: RecordingParser
    cell_column: str
    colony_column: ColonyColumn
    is_streamable: bool
    # Whether the user chose the colonies, by an option or by a column called colony.
    has_declared_colonies: bool

    def parse_table(self, table: Table, default_colony: str) -> ParsedRecording:
        table = self.colony_column.add_to_table(table)
        colony_column = self.colony_column.name
        if colony_column is not None:
            check_cell_scopes(table, colony_column, self.cell_column)
        parsed = self.parser.parse_table(table, colony_column, default_colony)
        if colony_column is not None:
            check_colony_scopes(parsed, table.source, colony_column)
        if not self.has_declared_colonies:
            check_unrecognized_columns(parsed, table.source)
        return parsed


def plan_table(table: Table, options: ReadOptions) -> TablePlan:
    """Choose the parser. `table` must be complete unless `find_declared_colony_column` names a column."""
    declared = find_declared_colony_column(table, options.colony_column)
    declared_columns = () if declared is None else declared.source_columns
    if is_count_table(table):
        if options.unedited is not None:
            raise InputError(f"{table.source} holds counts, which have no unedited symbol; omit --unedited")
        colony_column = declared or _infer_count_colony_column(table)
        is_streamable = options.site_patterns is None
        return TablePlan(
            CountParser(options.site_patterns),
            table.require_column(*CELL_COLUMNS),
            colony_column,
            is_streamable,
            declared is not None,
        )
    cell_column = _find_cell_column(table, declared_columns)
    _check_header(table, cell_column or table.columns[0])
    if cell_column is None:
        raise InputError(
            f"{table.source} has no column of cell names; "
            f"add one called 'cell' to {format_list(table.columns, 8)}"
        )
    integration_column = _find_integration_column(table, cell_column, declared_columns)
    id_columns = (*declared_columns, cell_column, integration_column)
    candidates = [column for column in table.columns if column not in id_columns]
    if options.site_patterns is None:
        candidates = [column for column in candidates if not is_grouping_column(column)]
    if integration_column is None:
        check_orientation(table, cell_column)
        parser = _choose_row_per_cell_parser(table, cell_column, candidates, options)
    else:
        sites = select_site_columns(table, candidates, options, is_long=True)
        if not sites.names:
            raise InputError(
                f"{table.source} has {integration_column}, as an allele table does, but no site columns "
                "such as r1, r2, ...; name them with --sites"
            )
        parser = LongParser(cell_column, integration_column, sites, options.unedited)
    site_columns = (
        parser.sites.names if isinstance(parser, WideParser | LongParser) and not parser.sites.joined else ()
    )
    colony_column = declared or infer_colony_column(table, cell_column, integration_column, site_columns)
    # Allele names are numbered over the whole table.
    is_streamable = isinstance(parser, PackedParser) or (
        isinstance(parser, WideParser) and not parser.sites.is_text
    )
    return TablePlan(parser, cell_column, colony_column, is_streamable, declared is not None)


def parse_frame(frame: pd.DataFrame, options: ReadOptions, *, is_counts: bool) -> ParsedRecording:
    table = Table.from_frame(frame)
    if is_counts:
        table.require_column("colocalized", "colocalised")
    elif is_count_table(table):
        raise InputError("this DataFrame holds counts; read it with Counts.from_frame")
    elif _find_cell_column(table, options.colony_column.split(",") if options.colony_column else ()) is None:
        table = Table.from_frame(frame.rename_axis("cell"))
    plan = plan_table(table, options)
    parsed = plan.parse_table(table, DEFAULT_COLONY)
    check = UneditedCheck(options.unedited)
    check.update(parsed)
    check.finish(table.source)
    if not plan.has_declared_colonies and (message := describe_pooled_colony(parsed, table.source)):
        warnings.warn(message, CellkinWarning, stacklevel=3)
    return parsed


def _find_cell_column(table: Table, colony_columns: Collection[str]) -> str | None:
    """Find the column with a standard name, or else the first column unless it is clearly something else."""
    named = table.find_column(*CELL_COLUMNS)
    excluded = (*colony_columns, table.find_column(*INTEGRATION_COLUMNS))
    others = [column for column in table.columns if column not in excluded]
    if named is not None or len(others) < 2:
        return named
    if get_name_family(others[0]) not in _ID_FAMILIES:
        others = [column for column in others if not is_grouping_column(column)] or others
    first = others[0]
    if get_name_family(first) in _ID_FAMILIES:
        return others[1] if len(others) > 1 and _is_row_index(table, first, others[1]) else first
    is_site = get_name_family(first) in map(get_name_family, others[1:])
    return (
        None if is_site or is_metadata_name(first) or first == table.find_column(*PACKED_COLUMNS) else first
    )


def _is_row_index(table: Table, column: str, next_column: str) -> bool:
    """Return whether `column` is the unnamed row numbering of pandas or R, followed by the cell names."""
    return (
        get_name_family(column) in ("", "unnamed:#")
        and get_name_family(next_column) in _ID_FAMILIES
        and all(map(str.isdecimal, table.get_texts(column)))
        and len(table.dictionary_encode(next_column)[1]) == len(table)
    )


def _infer_count_colony_column(table: Table) -> ColonyColumn:
    if not any(map(is_grouping_column, table.columns)):
        return ColonyColumn(None)
    cell_column = table.require_column(*CELL_COLUMNS)
    barcode_column = table.require_column("barcode")
    # A cell name may repeat between colonies, so one barcode's rows stand for the cells.
    barcode_codes = table.dictionary_encode(barcode_column)[0]
    inferred = infer_colony_column(
        table.take(np.flatnonzero(barcode_codes == np.bincount(barcode_codes).argmax())), cell_column, None
    )
    return inferred if inferred.name is not None else infer_colony_column(table, cell_column, barcode_column)


def _check_header(table: Table, cell_column: str) -> None:
    """Reject a table whose column names are the states of its first cell."""
    if table.find_column(*CELL_COLUMNS) is not None or get_name_family(cell_column) in _ID_FAMILIES:
        return
    names = [column.strip() for column in table.columns if column != cell_column]
    states = [parse_state(name) for name in names]
    first_cell = table.take(slice(1)).get_texts(cell_column)[0]
    is_cell_name = len(cell_column) == len(first_cell) or get_name_family(cell_column) == get_name_family(
        first_cell
    )
    is_value = [
        state != UNREADABLE
        or is_unedited_name(name)
        or is_indel_name(name)
        or (is_cell_name and is_sequence(name))
        for name, state in zip(names, states, strict=True)
    ]
    is_numbering = all(0 <= first < second for first, second in pairwise(states))
    if 2 * sum(is_value) > len(names) and (is_cell_name or len(cell_column) == 1 or not is_numbering):
        raise InputError(
            f"{table.source} seems to have no header: its first row is {format_list(table.columns)}; "
            "add a row of column names, such as cell,r1,r2"
        )


def _find_integration_column(table: Table, cell_column: str, colony_columns: Collection[str]) -> str | None:
    if (column := table.find_column(*INTEGRATION_COLUMNS)) is not None:
        return column
    column = table.find_column(*GENERIC_INTEGRATION_COLUMNS)
    if column is None or column in (cell_column, *colony_columns):
        return None
    keys = table.dictionary_encode(cell_column)[0].astype(np.intp)
    for colony_column in colony_columns:
        keys += table.dictionary_encode(colony_column)[0].astype(np.intp) * (keys.max() + 1)
    # A few repeated cells are an error in a wide table, which its parser reports.
    return column if has_duplicates(keys) and len(pd.unique(keys)) <= 0.75 * len(keys) else None


def _choose_row_per_cell_parser(
    table: Table, cell_column: str, candidates: Sequence[str], options: ReadOptions
) -> RecordingParser:
    packed_column = table.find_column(*PACKED_COLUMNS)
    if options.site_patterns is None:
        candidates = [column for column in candidates if column != packed_column]
    sites = select_site_columns(table, candidates, options, is_long=False)
    is_numbered = has_numbered_family(sites.names)
    is_requested = options.site_patterns is not None and sites.names != [packed_column]
    if packed_column is None or is_numbered or is_requested:
        if not sites.names:
            raise InputError(
                f"{table.source} has columns {format_list(table.columns, 8)}; "
                "expected one column per site, a packed 'state', or 'barcode, total, colocalized'. "
                "If sites are among them, name them with --sites"
            )
        return WideParser(cell_column, sites, options.unedited)
    if options.unedited is None:
        raise InputError(
            f"{table.source}: recorders differ on the unedited symbol of packed states; "
            "give it with --unedited (1 for intMEMOIR)"
        )
    return PackedParser(cell_column, packed_column, options.unedited)
