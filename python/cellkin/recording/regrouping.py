"""Reassignment of the cells of a recording to new colonies."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.names import as_name_array
from cellkin.recording.base import Recording
from cellkin.recording.blocks import (
    ArrayBlock,
    consolidate_blocks,
    densify_blocks,
    get_row_offsets,
    take_block_rows,
)


def regroup_cells[R: Recording](
    recording: R,
    colonies: Sequence[str],
    colony_indices: NDArray[np.intp],
    colony_sites: Sequence[NDArray[np.intp]],
) -> R:
    """Put each cell in the colony at its index, or drop it if that is -1. A colony keeps only its own sites.

    If cell names repeat between the old colonies, each name gets its old colony as a prefix.
    """
    layout = recording.layout
    rows = np.argsort(colony_indices, kind="stable")[np.count_nonzero(colony_indices < 0) :]
    offsets = np.searchsorted(colony_indices[rows], np.arange(len(colonies) + 1))
    block_offsets = get_row_offsets(recording.blocks)
    blocks = []
    for (start, end), site_indices in zip(pairwise(offsets), colony_sites, strict=False):
        parts = [
            _select_sites(block, site_indices)
            for block in take_block_rows(recording.blocks, block_offsets, rows[start:end])
        ]
        blocks.append(ArrayBlock(site_indices, densify_blocks(parts, len(site_indices)).arrays))
    identifiers = recording.metadata
    cells = (
        identifiers["cell"]
        if identifiers["cell"].is_unique
        else identifiers["colony"] + ":" + identifiers["cell"]
    )
    ambiguous = layout.ambiguous
    if ambiguous is not None:
        ambiguous = ambiguous.assign(row=pd.Index(rows).get_indexer(pd.Index(ambiguous["row"])))
        site_sets = [{layout.sites[index] for index in site_indices} for site_indices in colony_sites]
        is_kept = [
            row >= 0 and site in site_sets[colony_indices[rows[row]]]
            for row, site in zip(ambiguous["row"], ambiguous["site"], strict=True)
        ]
        ambiguous = ambiguous[is_kept].reset_index(drop=True) if any(is_kept) else None
    new_layout = replace(
        layout,
        colonies=as_name_array(colonies),
        offsets=offsets,
        cells=as_name_array(cells.iloc[rows]),
        metadata=None if layout.metadata is None else layout.metadata.iloc[rows].reset_index(drop=True),
        ambiguous=ambiguous,
    )
    return recording.replace_data(
        new_layout, consolidate_blocks(blocks, len(layout.sites))
    ).drop_absent_sites()


def _select_sites(block: ArrayBlock, site_indices: NDArray[np.intp]) -> ArrayBlock:
    """Keep the columns at `site_indices`, and index them by their position in that list."""
    _, columns, positions = np.intersect1d(
        block.site_indices, site_indices, assume_unique=True, return_indices=True
    )
    return ArrayBlock(positions, {name: array.take(columns, 1) for name, array in block.arrays.items()})
