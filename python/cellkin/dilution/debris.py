"""Subtraction of the debris that passed the automatic gates."""

import numpy as np

from cellkin._util.arrays import FloatArray

_QUANTILE_BIN_COUNT = 8
_MAX_EXCESS_IN_SDS = 2
# Below this fraction of the events, the error of the prediction is as large as its benefit.
_MIN_DEBRIS_FRACTION = 0.002
_MAX_DEBRIS_FRACTION = 0.5


def subtract_debris(sorted_intensities: FloatArray, sorted_debris: FloatArray) -> FloatArray:
    """Remove the nearest event for each predicted debris intensity.

    If a range of intensities has fewer events than the prediction, all of it is scaled down, so that an
    overestimate does not remove cells.
    """
    event_count = len(sorted_intensities)
    if len(sorted_debris) < max(_MIN_DEBRIS_FRACTION * event_count, 1):
        return sorted_intensities
    edges = np.quantile(sorted_debris, np.linspace(0, 1, _QUANTILE_BIN_COUNT + 1)[1:-1])
    edge_indices = np.searchsorted(sorted_intensities, edges, side="right")
    min_bin_count = np.diff(edge_indices, prepend=0, append=event_count).min()
    max_count = _QUANTILE_BIN_COUNT * (min_bin_count + _MAX_EXCESS_IN_SDS * np.sqrt(min_bin_count))
    count = int(min(len(sorted_debris), max_count, _MAX_DEBRIS_FRACTION * event_count))
    ranks = np.arange(count)
    indices = np.searchsorted(sorted_intensities, np.quantile(sorted_debris, (ranks + 0.5) / max(count, 1)))
    # Make the indices distinct by moving them down, because a bright event represents more founders.
    indices = np.minimum.accumulate((indices - ranks)[::-1])[::-1] + ranks
    return np.delete(sorted_intensities, indices[(indices >= 0) & (indices < event_count)])
