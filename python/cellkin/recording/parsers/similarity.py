"""Statistics of a bounded sample of cells, which decide between readings of a table."""

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.recording.symbols import MISSING

# The statistics are quadratic in the number of cells.
MAX_SAMPLED_CELLS = 240
_MAX_SAMPLED_SITES = 64


def select_observed_sites(states: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the indices of a bounded number of sites, those with the fewest missing entries first."""
    return np.argsort((states == MISSING).sum(axis=0), kind="stable")[:_MAX_SAMPLED_SITES]


def count_mismatches(states: NDArray[np.int32]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Count for each pair of cells the sites at which they differ, and those that both have observed.

    `states` has at most 255 sites.
    """
    mismatch_counts = np.zeros((len(states), len(states)), np.uint8)
    shared_counts = np.zeros_like(mismatch_counts)
    for column in np.ascontiguousarray(states.T):
        is_observed = column != MISSING
        is_shared = is_observed[:, None] & is_observed
        shared_counts += is_shared
        mismatch_counts += is_shared & (column[:, None] != column)
    return mismatch_counts, shared_counts


def compute_distances(mismatch_counts: NDArray[np.uint8], shared_counts: NDArray[np.uint8]) -> FloatArray:
    """Return mismatch fractions with one pseudocount, so that few shared sites do not imply proximity.

    The diagonal is infinite, because a cell is not its own neighbor.
    """
    distances = (mismatch_counts + 1.0) / (shared_counts + 1.0)
    np.fill_diagonal(distances, np.inf)
    return distances
