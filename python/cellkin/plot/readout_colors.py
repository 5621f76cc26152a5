"""The readout of a colony as colors, with one row per leaf. Plots and reports share it."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin.errors import InputError
from cellkin.plot.colors import LIGHT_GRAY, PALETTE
from cellkin.recording import Characters, Counts, Recording
from cellkin.tree import Tree

UNEDITED_COLOR = LIGHT_GRAY
COLLAPSED_COLOR = PALETTE[0]
MISSING_COLOR = "#ffffff"
# These differ from PALETTE, so that an edit is not mistaken for a label in an adjacent track.
EDIT_COLORS = (
    *("#393b79", "#8c6d31", "#9c9ede", "#ad494a", "#cedb9c", "#7b4173"),
    *("#e7ba52", "#6b6ecf", "#637939", "#e7969c", "#8ca252", "#ce6dbd"),
)


def find_leaf_rows(tree: Tree, recording: Recording) -> NDArray[np.intp]:
    """Find the row of each leaf in a recording of one colony, or -1 if it has none."""
    if len(recording) != 1:
        raise InputError(f"recording has {len(recording)} colonies; select one with recording[colony]")
    rows = pd.Index(recording.cells).get_indexer(pd.Index(tree.leaves))
    if (rows < 0).all():
        raise InputError(
            f"no leaf of the tree, such as {tree.leaves[0]!r}, is a cell of colony {recording.colonies[0]!r}"
        )
    return rows


def encode_readout(
    tree: Tree, recording: Recording, leaf_indices: NDArray[np.intp] | None = None
) -> tuple[NDArray[np.unsignedinteger], list[str]]:
    """Encode the entries as an array of shape (leaves, sites), and name the sites that any cell shows.

    A missing entry is 0. Any other is 1 plus its state, or 1 plus its percentage of collapsed transcripts.
    """
    rows = find_leaf_rows(tree, recording)
    rows = rows if leaf_indices is None else rows[leaf_indices]
    if isinstance(recording, Counts):
        is_observed = (recording.total > 0).any(axis=0)
        totals = recording.total[rows]
        intact_fractions = recording.colocalized[rows] / np.maximum(totals, 1)
        entries = np.where(totals > 0, 101 - np.round(100 * intact_fractions), 0).astype(np.int32)
    else:
        assert isinstance(recording, Characters)
        is_observed = (recording.states >= 0).any(axis=0)
        entries = recording.states[rows] + 1
    entries[rows < 0] = 0
    columns = np.flatnonzero(is_observed) if is_observed.any() else np.arange(len(recording.sites))
    compact_entries = entries.astype(np.min_scalar_type(entries.max(initial=0)))[:, columns]
    return compact_entries, [recording.sites[column] for column in columns]


def list_entry_colors(recording: Recording) -> list[str]:
    """List the color of each code of `encode_readout`. Greater codes cycle through those from index 2."""
    if isinstance(recording, Counts):
        ramp = (
            np.linspace(parse_rgb(UNEDITED_COLOR), parse_rgb(COLLAPSED_COLOR), 101).round().astype(np.uint8)
        )
        return [MISSING_COLOR, *(f"#{color.tobytes().hex()}" for color in ramp)]
    return [MISSING_COLOR, UNEDITED_COLOR, *EDIT_COLORS]


def compute_readout_colors(
    tree: Tree, recording: Recording, leaf_indices: NDArray[np.intp] | None = None
) -> tuple[NDArray[np.uint8], list[str]]:
    """Compute RGB colors of shape (leaves, sites, 3), and the names of the sites that any cell shows."""
    entries, sites = encode_readout(tree, recording, leaf_indices)
    colors = np.array([parse_rgb(color) for color in list_entry_colors(recording)])
    return colors[np.where(entries < 2, entries, 2 + (entries - 2) % (len(colors) - 2))], sites


def get_readout_legend(recording: Recording) -> dict[str, str]:
    if isinstance(recording, Counts):
        return {"intact": UNEDITED_COLOR, "collapsed": COLLAPSED_COLOR, "no transcripts": MISSING_COLOR}
    return {
        "unedited": UNEDITED_COLOR,
        "edited (by outcome)": EDIT_COLORS[0],
        "missing": MISSING_COLOR,
    }


def parse_rgb(hex_color: str) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(hex_color[1:]), np.uint8)
