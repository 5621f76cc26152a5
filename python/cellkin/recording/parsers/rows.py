"""Detection of rows that are not cells: footers, units, and the sites of a transposed matrix."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.recording.parsers.cells import CELL_COLUMNS
from cellkin.recording.parsers.sites import MAX_SAMPLED_ROWS, get_name_family
from cellkin.recording.symbols import is_sequence
from cellkin.tables.table import Table

_NOTE_LABELS = frozenset({"cell", "id", "name", "unit", "units", "note", "notes", "source", "end"})
# The site entries of a row of units or descriptions.
_UNIT = re.compile(r"-*|[(\[]?(state|allele|edit|indel|int|integer|text|string|count|a\.?u\.?)s?[)\]]?", re.I)
_SITE_WORD = r"(site|target|char|character|locus|loci|cutsite|targetsite|editsite)s?"
_SITE_HEADER = re.compile(rf"{_SITE_WORD}(id|name)?")
_SITE_NAME = re.compile(rf"(r|{_SITE_WORD})#")
_CELL_NAME = re.compile(r"cell[-_ .]?[0-9]+|(.*[^A-Z])?[ACGT]{10,}[-.][0-9]+", re.IGNORECASE)


def check_note_rows(table: Table, cell_column: str, site_columns: Sequence[str]) -> None:
    """Reject a footer, a heading or a row of units, which would become a cell without observations."""
    rows = np.arange(len(table))
    for column in site_columns:
        entries = table.select_column(column)
        codes, texts = (entries if len(rows) == len(table) else entries.take(rows)).dictionary_encode(column)
        is_note = codes == pc.index(texts, "").as_py()
        is_note[0] |= rows[0] == 0 and _UNIT.fullmatch(texts[codes[0]].as_py()) is not None
        if not len(rows := rows[is_note]):
            return
    names = table.select_column(cell_column)
    cell_names = names.take(np.delete(np.arange(len(table)), rows)).sample(MAX_SAMPLED_ROWS)
    patterns = set(map(_get_name_pattern, cell_names.get_texts(cell_column)))
    # If many rows are blank, they are cells of a sample that failed.
    rare_rows = rows if len(rows) <= max(len(table) // 10, 5) else rows[[0, -1]]
    for row, name in zip(rare_rows, names.take(rare_rows).get_texts(cell_column), strict=True):
        is_foreign = bool(patterns) and _get_name_pattern(name) not in patterns
        if name and (is_foreign or name.lower() in _NOTE_LABELS):
            table.raise_row_error(
                row,
                f"{name!r} has no states, and is not named like the other cells; "
                "remove the row if it is a note, or write NA at its sites if it is a cell",
            )


def check_orientation(table: Table, cell_column: str) -> None:
    """Reject a matrix with one row per site and one column per cell."""
    if table.find_column(*CELL_COLUMNS) is not None:
        return
    columns = [column for column in table.columns if column != cell_column]
    row_names = table.select_column(cell_column).take(slice(20)).get_texts(cell_column)
    if (
        _SITE_HEADER.fullmatch(get_name_family(cell_column))
        or all(_SITE_NAME.fullmatch(get_name_family(name)) for name in row_names)
        or all(map(_CELL_NAME.fullmatch, columns))
    ):
        raise InputError(
            f"{table.source} seems to have one row per site ({format_list(row_names, 3)}) and one column per "
            f"cell ({format_list(columns, 3)}); transpose it, or call the first column 'cell' if its rows "
            "are cells"
        )


def _get_name_pattern(name: str) -> str:
    """Replace each barcode, word and number of `name` with one symbol for its kind."""
    return re.sub(r"[0-9]+", "0", re.sub(r"[^\W\d_]+", _classify_word, name))


def _classify_word(match: re.Match[str]) -> str:
    return "N" if len(match[0]) >= 6 and is_sequence(match[0]) else "a"
