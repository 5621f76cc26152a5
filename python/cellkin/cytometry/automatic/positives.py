"""The threshold between the events that are negative and positive for a stain."""

from collections.abc import Sequence

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.automatic.density import compute_robust_sd, find_valleys

_MIN_EVENT_COUNT = 100
_BANDWIDTH = 0.15
_MIN_NEGATIVE_FRACTION = 0.05
_MIN_POSITIVE_FRACTION = 0.005
# Large cells are a few times brighter than small ones without being positive.
_MIN_POSITIVE_RATIO = 5
_UPPER_NEGATIVE_QUANTILE = 0.84
_TAIL_SD_COUNT = 5


def find_positive_threshold(tubes: Sequence[FloatArray]) -> float | None:
    """Return one threshold for the finite intensities of all `tubes`, or None if none are positive."""
    values = np.concatenate([[], *tubes])
    if len(values) < _MIN_EVENT_COUNT or values.min() == values.max():
        return None
    # The scale is linear across the noise of the dimmest events, and logarithmic above it.
    low, high = np.quantile(values, [0.01, 0.1])
    cofactor = 2 * float(high - low) or float(np.abs(values[values != 0]).min())
    scaled = np.arcsinh(values / cofactor)
    valleys = [cofactor * np.sinh(valley.position) for valley in find_valleys(scaled, _BANDWIDTH)]
    # The negative mode is the lowest one of a typical tube: a tube without the stain has a lower one.
    lowest_modes = np.searchsorted(valleys, [np.quantile(tube, _MIN_NEGATIVE_FRACTION) for tube in tubes])
    negative_mode = int(np.sort(lowest_modes)[len(tubes) // 2])
    edges = [-np.inf, *valleys, np.inf]
    is_negative = (values >= edges[negative_mode]) & (values < edges[negative_mode + 1])
    min_positive = _MIN_POSITIVE_RATIO * max(
        float(np.quantile(values[is_negative], _UPPER_NEGATIVE_QUANTILE)),
        compute_robust_sd(values[is_negative]),
    )
    tail_start = np.median(scaled[is_negative]) + _TAIL_SD_COUNT * compute_robust_sd(scaled[is_negative])
    threshold = max(cofactor * float(np.sinh(min(tail_start, scaled.max() + 1))), min_positive)
    for valley, next_edge in zip(valleys[negative_mode:], edges[negative_mode + 2 :], strict=True):
        if np.median(values[(values >= valley) & (values < next_edge)]) >= min_positive:
            threshold = min(threshold, float(valley))
            break
    return threshold if np.mean(values >= threshold) >= _MIN_POSITIVE_FRACTION else None
