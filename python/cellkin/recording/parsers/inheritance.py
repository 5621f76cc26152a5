"""Detection of a column that related cells do not share, so that it is a measurement and not a site."""

import numpy as np
from numpy.typing import NDArray

from cellkin.recording.parsers.similarity import compute_distances, count_mismatches, select_observed_sites
from cellkin.recording.symbols import MISSING

_MIN_SITE_COUNT = 5
# Among fewer cells, a true site too often looks uninherited.
_MIN_CELL_COUNT = 40
# A mismatch ratio is the number of cells that differ from their nearest neighbor at a column, over its
# expectation for random neighbors. It is near 0 for an early edit, and 1 without inheritance.
_MAX_TYPICAL_RATIO = 0.5
_MIN_OUTLIER_RATIO = 0.8
_MIN_OUTLIER_Z_SCORE = 3.5
# A site that is edited late has no inheritance either, but most of its entries are unedited.
_MIN_RANDOM_MISMATCH_PROBABILITY = 0.45


def find_uninherited_columns(states: NDArray[np.int32]) -> list[int]:
    """Find the complete columns that are independent of the others, if those are clearly inherited."""
    is_complete = (states != MISSING).all(axis=0)
    if len(states) < _MIN_CELL_COUNT or states.shape[1] < _MIN_SITE_COUNT or not is_complete.any():
        return []
    columns = select_observed_sites(states)
    total_mismatches, total_shared = count_mismatches(states[:, columns])
    observed_counts = np.zeros(len(columns))
    expected_counts = np.zeros(len(columns))
    for index, column in enumerate(columns):
        # Neighbors are chosen without the column that they predict.
        mismatches, shared = count_mismatches(states[:, [column]])
        neighbors = compute_distances(total_mismatches - mismatches, total_shared - shared).argmin(axis=1)
        pairs = np.arange(len(states)), neighbors
        observed_counts[index] = mismatches[pairs].sum()
        random_probability = mismatches.sum() / max(shared.sum() - shared.trace(), 1)
        expected_counts[index] = shared[pairs].sum() * random_probability
    typical_ratio = observed_counts.sum() / max(expected_counts.sum(), 1)
    inherited_counts = typical_ratio * expected_counts
    is_outlier = (
        is_complete[columns]
        & (typical_ratio <= _MAX_TYPICAL_RATIO)
        & (expected_counts >= _MIN_RANDOM_MISMATCH_PROBABILITY * len(states))
        & (observed_counts >= _MIN_OUTLIER_RATIO * expected_counts)
        & (observed_counts - inherited_counts >= _MIN_OUTLIER_Z_SCORE * np.sqrt(inherited_counts))
    )
    return sorted(columns[is_outlier].tolist())
