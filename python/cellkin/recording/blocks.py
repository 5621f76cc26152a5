"""Block-sparse storage of cells-by-sites arrays, so that colonies with their own sites need little memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellkin.recording.layout import check_size_limit
from cellkin.recording.symbols import MISSING

# The value of each array where a colony lacks a site.
FILL_VALUES: Mapping[str, float] = {"states": MISSING, "scores": np.nan, "total": 0, "colocalized": 0}
# Blocks are merged into one if that takes at most this many times their entries, or few entries.
_MAX_PADDING_RATIO = 2
_MIN_SPARSE_ENTRIES = 1 << 16


@dataclass(frozen=True, eq=False)
class ArrayBlock:
    """The arrays of consecutive colonies, restricted to the sites at the increasing `site_indices`."""

    site_indices: NDArray[np.intp]
    arrays: Mapping[str, NDArray[Any]]

    @classmethod
    def from_dense(cls, arrays: Mapping[str, NDArray[Any]]) -> ArrayBlock:
        site_count = next(iter(arrays.values())).shape[1]
        return cls(
            np.arange(site_count), {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        )

    @property
    def row_count(self) -> int:
        return len(next(iter(self.arrays.values())))

    def take_rows(self, rows: NDArray[np.intp]) -> ArrayBlock:
        return ArrayBlock(self.site_indices, {name: array[rows] for name, array in self.arrays.items()})

    def reindex_sites(self, new_indices: NDArray[np.intp]) -> ArrayBlock:
        """Move site ``i`` of the recording to index ``new_indices[i]``."""
        site_indices = new_indices[self.site_indices]
        if (site_indices[1:] > site_indices[:-1]).all():
            return ArrayBlock(site_indices, self.arrays)
        order = np.argsort(site_indices)
        return ArrayBlock(
            site_indices[order], {name: array.take(order, 1) for name, array in self.arrays.items()}
        )


def densify_blocks(blocks: Sequence[ArrayBlock], site_count: int) -> ArrayBlock:
    """Merge the blocks into one that has all `site_count` sites."""
    if len(blocks) == 1 and len(blocks[0].site_indices) == site_count:
        return blocks[0]
    row_offsets = get_row_offsets(blocks)
    check_size_limit("the recording", row_offsets[-1], site_count)
    arrays = {}
    for name, template in blocks[0].arrays.items():
        shape = (row_offsets[-1], site_count, *template.shape[2:])
        arrays[name] = np.full(shape, FILL_VALUES[name], template.dtype)
        for block, (start, end) in zip(blocks, pairwise(row_offsets), strict=True):
            columns = slice(None) if len(block.site_indices) == site_count else block.site_indices
            arrays[name][start:end, columns] = block.arrays[name]
    return ArrayBlock(np.arange(site_count), arrays)


def consolidate_blocks(blocks: Sequence[ArrayBlock], site_count: int) -> list[ArrayBlock]:
    """Merge the blocks into one if that adds little padding."""
    entry_count = sum(block.row_count * len(block.site_indices) for block in blocks)
    if _is_dense_enough(entry_count, get_row_offsets(blocks)[-1] * site_count):
        return [densify_blocks(blocks, site_count)]
    check_size_limit("the recording", 1, entry_count)
    return list(blocks)


def take_block_rows(
    blocks: Sequence[ArrayBlock], row_offsets: NDArray[np.int64], rows: NDArray[np.intp]
) -> list[ArrayBlock]:
    """Select `rows`, with one block for each run of them that comes from the same block."""
    if len(blocks) == 1 or not len(rows):
        return [blocks[0].take_rows(rows)]
    block_indices = np.searchsorted(row_offsets, rows, side="right") - 1
    run_starts = np.flatnonzero(np.diff(block_indices, prepend=-1))
    return [
        blocks[block_indices[start]].take_rows(rows[start:end] - row_offsets[block_indices[start]])
        for start, end in pairwise([*run_starts, len(rows)])
    ]


def get_row_offsets(blocks: Sequence[ArrayBlock]) -> NDArray[np.int64]:
    return np.cumsum([0, *(block.row_count for block in blocks)])


def scatter_into_blocks(
    source: str,
    colony_offsets: NDArray[np.int64],
    rows: NDArray[np.intp],
    groups: NDArray[np.intp],
    group_count: int,
    values: Mapping[str, NDArray[Any]],
) -> list[ArrayBlock]:
    """Build blocks from records. Record ``i`` gives the values of one group of adjacent sites in one row.

    Each array of `values` has shape (records, sites per group).
    """
    group_width = next(iter(values.values())).shape[1]

    def scatter(
        records: NDArray[np.intp] | slice, start: int, end: int, present_groups: NDArray[np.intp]
    ) -> ArrayBlock:
        is_complete = len(present_groups) == group_count
        columns = groups[records] if is_complete else np.searchsorted(present_groups, groups[records])
        entries = (rows[records] - start) * len(present_groups) + columns
        arrays = {}
        for name, record_values in values.items():
            array = np.full(
                ((end - start) * len(present_groups), group_width), FILL_VALUES[name], record_values.dtype
            )
            array[entries] = record_values[records]
            arrays[name] = array.reshape(end - start, -1)
        return ArrayBlock((present_groups[:, None] * group_width + np.arange(group_width)).ravel(), arrays)

    row_count = int(colony_offsets[-1])
    if not _is_dense_enough(len(rows), row_count * group_count):
        order = np.argsort(rows, kind="stable")
        colony_records = np.split(order, np.searchsorted(rows[order], colony_offsets[1:-1]))
        colony_groups = [np.unique(groups[records]) for records in colony_records]
        group_entry_count = int(np.diff(colony_offsets) @ list(map(len, colony_groups)))
        if not _is_dense_enough(group_entry_count, row_count * group_count):
            check_size_limit(source, group_entry_count, group_width)
            spans = pairwise(colony_offsets.tolist())
            return [
                scatter(records, *span, present_groups)
                for records, span, present_groups in zip(colony_records, spans, colony_groups, strict=True)
            ]
    check_size_limit(source, row_count, group_count * group_width, "name its colonies with --colony-column")
    return [scatter(slice(None), 0, row_count, np.arange(group_count))]


def _is_dense_enough(entry_count: int, dense_entry_count: int) -> bool:
    return dense_entry_count <= max(_MAX_PADDING_RATIO * entry_count, _MIN_SPARSE_ENTRIES)
