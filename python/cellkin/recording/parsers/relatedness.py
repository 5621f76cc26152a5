"""Evidence in the states that a colony, which the user has not declared, joins unrelated clones."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin.recording.blocks import get_row_offsets, take_block_rows
from cellkin.recording.parsers.colonies import is_unrecognized_column, raise_doubtful_colony_column
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.parsers.similarity import (
    MAX_SAMPLED_CELLS,
    compute_distances,
    count_mismatches,
    select_observed_sites,
)
from cellkin.recording.symbols import MISSING, MISSING_SYMBOLS

MIN_CELL_COUNT = 12
_MAX_SAMPLED_GROUPS = 8
_MIN_GROUP_SIZE = 3
# Groups are separated if at most this fraction of the cells are as close to another group as to their own.
_MAX_MIXED_FRACTION = 0.1
# Labels of a cell state, which is often heritable.
_STATE_LABELS = frozenset(
    {"low", "lo", "mid", "medium", "high", "hi", "pos", "neg", "positive", "negative", "+", "on", "off"}
    | {"true", "false", "yes", "no", "left", "right"}
)

_MAX_TESTED_COLONIES = 20
_MIN_DISJOINT_PAIR_FRACTION = 0.25
# Below this fraction of pairs with a shared site, the graph has too few paths to measure its transitivity.
_MIN_CONNECTED_PAIR_FRACTION = 0.05
# On a scale from 0, for a random graph of the same density, to 1, for disjoint cliques.
_MIN_EXCESS_TRANSITIVITY = 0.7


def check_unrecognized_columns(parsed: ParsedRecording, source: str) -> None:
    """Raise if the cells of a single colony cluster by a metadata column whose name does not explain that."""
    metadata = parsed.layout.metadata
    states = parsed.blocks[0].arrays.get("states")
    if metadata is None or states is None or len(parsed.layout.colonies) > 1:
        return
    for column, values in metadata.items():
        if not is_unrecognized_column(str(column)) or (groups := _find_groups(values)) is None:
            continue
        group_codes, names = groups
        rows = sample_groups(group_codes, max_group_count=_MAX_SAMPLED_GROUPS, min_group_size=_MIN_GROUP_SIZE)
        if len(rows) >= MIN_CELL_COUNT and are_separated(states[rows], group_codes[rows]):
            raise_doubtful_colony_column(source, str(column), names)


def describe_pooled_colony(parsed: ParsedRecording, source: str) -> str | None:
    """Return a message if one of the largest colonies has groups of cells without a common observed site."""
    if "states" not in parsed.blocks[0].arrays:
        return None
    offsets = parsed.layout.offsets
    sizes = np.diff(offsets)
    row_offsets = get_row_offsets(parsed.blocks)
    for index in np.argsort(-sizes, kind="stable")[:_MAX_TESTED_COLONIES]:
        rows = offsets[index] + _space_evenly(sizes[index], MAX_SAMPLED_CELLS)
        [block] = take_block_rows(parsed.blocks, row_offsets, rows)
        if _has_disjoint_groups(block.arrays["states"] != MISSING):
            return (
                f"{source}: colony {parsed.layout.colonies[index].as_py()!r} has groups of cells without a "
                "shared site, as pooled clones do; split them with cellkin clones (ck.assign_clones), or "
                "pass --colony-column with their column, or with none for one tree"
            )
    return None


def _find_groups(values: pd.Series[Any]) -> tuple[NDArray[np.intp], list[str]] | None:
    """Return the group of each cell, or -1, and the group names, if `values` could be clone identifiers."""
    if values.dtype.kind == "f" and (values.dropna() % 1).any():
        return None
    codes, distinct_values = pd.factorize(values)
    if not 2 <= len(distinct_values) <= len(values) / 2:
        return None
    names = [str(value) for value in distinct_values]
    keys = [name.lower().removesuffix(".0") for name in names]
    labels = set(keys) - MISSING_SYMBOLS
    if labels <= _STATE_LABELS or labels == {"0", "1"}:
        return None
    is_named = np.array([key in labels for key in keys])
    return np.where(is_named[codes], codes, -1), names


def sample_groups(
    group_codes: NDArray[np.intp], *, max_group_count: int, min_group_size: int
) -> NDArray[np.intp]:
    """Select equally many rows from each of the largest groups, or no rows if there are fewer than two."""
    sizes = np.bincount(group_codes[group_codes >= 0], minlength=1)
    groups = np.argsort(-sizes, kind="stable")[:max_group_count]
    groups = groups[sizes[groups] >= min_group_size]
    if len(groups) < 2:
        return np.empty(0, np.intp)
    row_count = MAX_SAMPLED_CELLS // len(groups)
    return np.concatenate(
        [np.flatnonzero(group_codes == group)[_space_evenly(sizes[group], row_count)] for group in groups]
    )


def are_separated(states: NDArray[np.int32], group_codes: NDArray[np.intp]) -> bool:
    """Return whether nearly every cell is closer to a cell of its own group than to any other."""
    distances = compute_distances(*count_mismatches(states[:, select_observed_sites(states)]))
    is_same_group = group_codes[:, None] == group_codes
    own_distances = np.where(is_same_group, distances, np.inf).min(axis=1)
    other_distances = np.where(is_same_group, np.inf, distances).min(axis=1)
    # Each group has equal weight, because the cells of a dominant group are near their own by chance.
    mixed_fractions = pd.Series(other_distances <= own_distances).groupby(group_codes).mean()
    return bool(mixed_fractions.mean() <= _MAX_MIXED_FRACTION)


def _has_disjoint_groups(is_observed: NDArray[np.bool_]) -> bool:
    """Test the graph in which cells with a shared site are adjacent.

    Dropout also removes edges, but leaves the graph far from transitive. Doublets add only a few.
    """
    observed = is_observed[is_observed.any(axis=1)][:, is_observed.any(axis=0)].astype(np.float32)
    if len(observed) < 2 * _MIN_GROUP_SIZE:
        return False
    adjacency = (observed @ observed.T > 0).astype(np.float32)
    np.fill_diagonal(adjacency, 0)
    degrees = adjacency.sum(axis=1)
    density = degrees.mean() / (len(observed) - 1)
    if 1 - density < _MIN_DISJOINT_PAIR_FRACTION:
        return False
    if _count_large_components(adjacency) > 1:
        return True
    if len(observed) < MIN_CELL_COUNT:
        return False
    if density < _MIN_CONNECTED_PAIR_FRACTION:
        return True
    transitivity = ((adjacency @ adjacency) * adjacency).sum() / max(degrees @ (degrees - 1), 1)
    return bool((transitivity - density) / (1 - density) >= _MIN_EXCESS_TRANSITIVITY)


def _count_large_components(adjacency: NDArray[np.float32]) -> int:
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(adjacency, directed=False)
    return int((np.bincount(labels) >= _MIN_GROUP_SIZE).sum())


def _space_evenly(size: int, max_count: int) -> NDArray[np.intp]:
    return np.linspace(0, size - 1, min(size, max_count)).round().astype(np.intp)
