"""Concatenation of recordings whose sites and alleles differ."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cellkin.recording.blocks import ArrayBlock, consolidate_blocks
from cellkin.recording.layout import RecordingLayout, merge_cassettes, merge_metadata, merge_sites
from cellkin.recording.symbols import MISSING, UNEDITED


def concatenate_recordings(
    parts: Sequence[tuple[RecordingLayout, Sequence[ArrayBlock]]], sites: tuple[str, ...] | None = None
) -> tuple[RecordingLayout, list[ArrayBlock]]:
    """Stack the rows of `parts`, matching sites and alleles by name. `sites` overrides the merged order."""
    layouts = [layout for layout, _ in parts]
    sites = sites or merge_sites(layouts)
    site_indices = {site: index for index, site in enumerate(sites)}
    alleles = _merge_alleles(parts)
    allele_states = {
        site: {name: state for state, name in enumerate(names, 1)} for site, names in (alleles or {}).items()
    }
    blocks = []
    ambiguous_tables = []
    row_offset = 0
    for layout, part_blocks in parts:
        state_maps = _build_state_maps(layout, allele_states)
        new_indices = np.array([site_indices[site] for site in layout.sites], np.intp)
        blocks += [
            _renumber_states(block, layout.sites, state_maps).reindex_sites(new_indices)
            for block in part_blocks
        ]
        if (ambiguous := layout.ambiguous) is not None:
            states = [
                state_maps[site][state] if site in state_maps else state
                for site, state in zip(ambiguous["site"], ambiguous["state"], strict=True)
            ]
            ambiguous_tables.append(ambiguous.assign(row=ambiguous["row"] + row_offset, state=states))
        row_offset += len(layout.cells)
    merged = RecordingLayout(
        colonies=pa.concat_arrays([layout.colonies for layout in layouts]),
        offsets=np.cumsum(np.concatenate([[0], *(np.diff(layout.offsets) for layout in layouts)])),
        cells=pa.concat_arrays([layout.cells for layout in layouts]),
        sites=sites,
        metadata=merge_metadata(layouts),
        cassettes=merge_cassettes(layouts) or None,
        alleles=alleles,
        ambiguous=pd.concat(ambiguous_tables, ignore_index=True) if ambiguous_tables else None,
    )
    return merged, consolidate_blocks(blocks, len(sites))


def find_numbered_sites(layout: RecordingLayout, blocks: Sequence[ArrayBlock]) -> set[str]:
    """Find the sites that have an edit without an allele name."""
    edited_sites = {
        layout.sites[index]
        for block in blocks
        for index in block.site_indices[(block.arrays["states"] > UNEDITED).any(axis=0)]
    }
    if layout.ambiguous is not None:
        edited_sites.update(layout.ambiguous["site"])
    return edited_sites.difference(layout.alleles or ())


def _merge_alleles(
    parts: Sequence[tuple[RecordingLayout, Sequence[ArrayBlock]]],
) -> dict[str, tuple[str, ...]] | None:
    """Return the union of the allele names of each site, unless a part has unnamed edits there."""
    names_by_site: dict[str, set[str]] = {}
    for layout, _ in parts:
        for site, names in (layout.alleles or {}).items():
            names_by_site.setdefault(site, set()).update(names)
    if not names_by_site:
        return None
    numbered_sites = {site for part in parts for site in find_numbered_sites(*part)}
    return {site: tuple(sorted(names)) for site, names in names_by_site.items() if site not in numbered_sites}


def _build_state_maps(
    layout: RecordingLayout, allele_states: Mapping[str, Mapping[str, int]]
) -> dict[str, NDArray[np.int32]]:
    """For each site whose numbering changes, return the new state indexed by the old one (-1 is the last)."""
    return {
        site: np.array([UNEDITED, *(allele_states[site][name] for name in names), MISSING], np.int32)
        for site, names in (layout.alleles or {}).items()
        if site in allele_states and len(names) != len(allele_states[site])
    }


def _renumber_states(
    block: ArrayBlock, sites: Sequence[str], state_maps: Mapping[str, NDArray[np.int32]]
) -> ArrayBlock:
    if not state_maps:
        return block
    states = block.arrays["states"].copy()
    for column, site_index in enumerate(block.site_indices):
        if (state_map := state_maps.get(sites[site_index])) is not None:
            states[:, column] = state_map[states[:, column]]
    return ArrayBlock(block.site_indices, {**block.arrays, "states": states})
