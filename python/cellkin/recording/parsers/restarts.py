"""Detection of colony names that restart in each mouse or sample, and so join unrelated clones."""

import re
import shlex

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellkin.errors import InputError
from cellkin.recording.blocks import get_row_offsets, take_block_rows
from cellkin.recording.parsers.cells import find_varying_row
from cellkin.recording.parsers.colonies import ID_SUFFIX
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.parsers.relatedness import MIN_CELL_COUNT, are_separated, sample_groups
from cellkin.recording.symbols import MISSING, UNEDITED
from cellkin.tables.table import Table, normalize_header

_INDIVIDUAL = r"mouse|animal|embryo|fish|patient|donor|subject|individual"
_INDIVIDUAL_COLUMN = re.compile(rf"({_INDIVIDUAL}){ID_SUFFIX}")
# A scope is a unit within which a laboratory may number its clones.
_SCOPE_COLUMN = re.compile(
    rf"({_INDIVIDUAL}|tumou?r|organoid|sample|origident|library|well|plate|dish|experiment|replicate|rep|batch)"
    + ID_SUFFIX
)
# A user who takes such a column as the colony expects several clones in each.
_POOL_COLUMN = re.compile(rf"({_INDIVIDUAL}|sample){ID_SUFFIX}")

_MAX_TESTED_COLONIES = 20
# Two groups have their own sites if they overlap by at most this fraction of the observed entries.
_MAX_SITE_OVERLAP = 0.1
# An edit precedes the split of two groups if each has it in at least this fraction of its observed cells.
_MIN_FOUNDER_EDIT_FRACTION = 0.75
# A group is a subclade of another if this fraction of the other's cells have several of its founder edits.
_MIN_RELATIVE_FRACTION = 0.2
# Fewer shared edits than this number, or this fraction of the founder edits, are attributed to homoplasy.
_MIN_SHARED_EDIT_COUNT = 2
_MIN_SHARED_EDIT_FRACTION = 1 / 3


def check_cell_scopes(table: Table, colony_column: str, cell_column: str) -> None:
    """Raise if one cell name of a colony occurs in two scopes, whose rows would merge into one cell."""
    for column in table.columns:
        if column in (colony_column, cell_column) or not _SCOPE_COLUMN.fullmatch(normalize_header(column)):
            continue
        scope_codes, scopes = table.dictionary_encode(column)
        if len(scopes) < 2:
            continue
        cell_codes, cells = table.dictionary_encode(cell_column)
        keys = table.dictionary_encode(colony_column)[0].astype(np.intp) * len(cells) + cell_codes
        rows = np.flatnonzero(scope_codes != pc.index(scopes, "").as_py())
        if (index := find_varying_row(pd.factorize(keys[rows])[0], scope_codes[rows])) is not None:
            table.raise_row_error(
                rows[index],
                f"cell {cells[cell_codes[rows[index]]].as_py()!r} of this colony occurs with two values of "
                f"{column!r}; {_suggest_combination(column, colony_column)}, or else give each cell its own "
                f"name and one {column}",
            )


def check_colony_scopes(parsed: ParsedRecording, source: str, colony_column: str) -> None:
    """Raise if at least half of the colonies that span several scopes consist of unrelated cells."""
    metadata = parsed.layout.metadata
    if (
        metadata is None
        or "states" not in parsed.blocks[0].arrays
        or _POOL_COLUMN.fullmatch(normalize_header(colony_column))
    ):
        return
    for column in map(str, metadata):
        key = normalize_header(column)
        if not _SCOPE_COLUMN.fullmatch(key):
            continue
        scope_codes = pd.factorize(metadata[column].mask(metadata[column].isin([""])))[0]
        # The first two branches of a clone can lie in two samples, but rarely in two individuals.
        min_colony_count = 1 if _INDIVIDUAL_COLUMN.fullmatch(key) else 2
        if (index := _find_merged_colony(parsed, scope_codes, min_colony_count)) is not None:
            raise InputError(
                f"{source}: the cells of {colony_column} {parsed.layout.colonies[index].as_py()!r} share no "
                f"founder edit or integration between the values of {column!r}; "
                f"{_suggest_combination(column, colony_column)}, or rename that column, as to 'location', if "
                "clones span its values"
            )


def _suggest_combination(column: str, colony_column: str) -> str:
    option = shlex.quote(f"{column},{colony_column}")
    return f"pass --colony-column {option} if the names restart in each {column}"


def _find_merged_colony(
    parsed: ParsedRecording, scope_codes: NDArray[np.intp], min_colony_count: int
) -> int | None:
    """Find a colony that joins unrelated scopes. Evidence from edits needs `min_colony_count` colonies."""
    offsets = parsed.layout.offsets
    row_offsets = get_row_offsets(parsed.blocks)
    disjoint_colonies = []
    separated_colonies = []
    tested_count = separated_cell_count = 0
    for index in _list_spanning_colonies(offsets, scope_codes)[:_MAX_TESTED_COLONIES]:
        colony_scopes = scope_codes[offsets[index] : offsets[index + 1]]
        rows = offsets[index] + sample_groups(colony_scopes, max_group_count=2, min_group_size=2)
        if not len(rows):
            continue
        rows.sort()
        [block] = take_block_rows(parsed.blocks, row_offsets, rows)
        states = block.arrays["states"]
        is_first = scope_codes[rows] == scope_codes[rows[0]]
        groups = states[is_first], states[~is_first]
        tested_count += 1
        if _have_disjoint_sites(*groups):
            disjoint_colonies.append(index)
        elif not _share_ancestor(*groups) and are_separated(states, scope_codes[rows]):
            separated_colonies.append(index)
            separated_cell_count += len(rows)
    is_significant = len(separated_colonies) >= min_colony_count and separated_cell_count >= MIN_CELL_COUNT
    merged_colonies = disjoint_colonies + (separated_colonies if is_significant else [])
    return merged_colonies[0] if merged_colonies and 2 * len(merged_colonies) >= tested_count else None


def _list_spanning_colonies(offsets: NDArray[np.int64], scope_codes: NDArray[np.intp]) -> list[int]:
    """List the colonies with several scopes, largest first, or none if no scope has several colonies."""
    sizes = np.diff(offsets)
    pairs = pd.DataFrame({"colony": np.repeat(np.arange(len(sizes)), sizes), "scope": scope_codes})
    pairs = pairs[scope_codes >= 0].drop_duplicates()
    if pairs["scope"].is_unique:
        return []
    spanning = np.flatnonzero(np.bincount(pairs["colony"]) > 1)
    return list(spanning[np.argsort(-sizes[spanning], kind="stable")].tolist())


def _have_disjoint_sites(first: NDArray[np.int32], second: NDArray[np.int32]) -> bool:
    observed_fractions = np.array([(states != MISSING).mean(axis=0) for states in (first, second)])
    overlap = observed_fractions.min(axis=0).sum()
    return bool(overlap < _MAX_SITE_OVERLAP * observed_fractions.sum(axis=1).min())


def _share_ancestor(first: NDArray[np.int32], second: NDArray[np.int32]) -> bool:
    """Return whether two groups have a common founder edit, or one is a subclade of the other."""
    first_edits, second_edits = _find_founder_edits(first), _find_founder_edits(second)
    return (
        bool(((first_edits > UNEDITED) & (first_edits == second_edits)).any())
        or _has_relatives(second, first_edits)
        or _has_relatives(first, second_edits)
    )


def _has_relatives(states: NDArray[np.int32], founder_edits: NDArray[np.int32]) -> bool:
    is_edit = founder_edits > UNEDITED
    shared_counts = (states[:, is_edit] == founder_edits[is_edit]).sum(axis=1)
    min_count = max(_MIN_SHARED_EDIT_COUNT, _MIN_SHARED_EDIT_FRACTION * is_edit.sum())
    return bool((shared_counts >= min_count).mean() >= _MIN_RELATIVE_FRACTION)


def _find_founder_edits(states: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return the state that nearly all observed cells have at each site, or else `UNEDITED`."""
    observed_counts = (states != MISSING).sum(axis=0)
    # A majority state is the median of the observed states, which sort after the missing ones.
    medians = np.sort(states, axis=0)[len(states) - 1 - observed_counts // 2, np.arange(states.shape[1])]
    is_fixed = (states == medians).sum(axis=0) >= _MIN_FOUNDER_EDIT_FRACTION * observed_counts
    return np.where(is_fixed, medians, UNEDITED)
