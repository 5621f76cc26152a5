"""Valleys and robust moments of one-dimensional distributions."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray

SD_PER_MAD = 1.4826
_BINS_PER_BANDWIDTH = 4
_KERNEL_RADIUS = 4 * _BINS_PER_BANDWIDTH
_MAX_BIN_COUNT = 4000
# A valley must be this shallow at most, relative to the lower of the two peaks around it.
_MAX_VALLEY_DEPTH_RATIO = 0.75
_MIN_VALLEY_Z_SCORE = 4
_MIN_MODE_FRACTION = 0.003


class Valley(NamedTuple):
    """A density minimum, with the kernel-weighted number of values around it."""

    position: float
    density: float


def compute_robust_sd(values: FloatArray) -> float:
    return SD_PER_MAD * float(np.median(np.abs(values - np.median(values))))


def find_valleys(values: FloatArray, bandwidth: float) -> list[Valley]:
    """Return the significant minima of a Gaussian kernel density estimate, in ascending order."""
    low, high = float(values.min()), float(values.max())
    if high <= low:
        return []
    bin_count = min(math.ceil((high - low) / bandwidth * _BINS_PER_BANDWIDTH), _MAX_BIN_COUNT)
    counts, edges = np.histogram(values, bin_count, (low, high))
    kernel = np.exp(-0.5 * (np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1) / _BINS_PER_BANDWIDTH) ** 2)
    density = np.convolve(counts.astype(float), kernel)[_KERNEL_RADIUS:-_KERNEL_RADIUS]
    valleys = []
    stack = [(0, bin_count)]
    while stack:
        start, stop = stack.pop()
        index = _find_deepest_valley(
            density[start:stop], counts[start:stop], _MIN_MODE_FRACTION * len(values)
        )
        if index is not None:
            index += start
            valleys.append(Valley(float(edges[index : index + 2].mean()), float(density[index])))
            stack += [(start, index), (index + 1, stop)]
    return sorted(valleys)


def _find_deepest_valley(density: FloatArray, counts: NDArray[np.intp], min_mode_size: float) -> int | None:
    peaks = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    # The variance of a Gaussian-weighted Poisson count is the count divided by the square root of 2.
    noise = np.sqrt((peaks + density) / math.sqrt(2))
    cumulative_counts = np.cumsum(counts)
    is_valley = (
        (density <= _MAX_VALLEY_DEPTH_RATIO * peaks)
        & (peaks - density > _MIN_VALLEY_Z_SCORE * noise)
        & (np.minimum(cumulative_counts, counts.sum() - cumulative_counts) >= min_mode_size)
    )
    if not is_valley.any():
        return None
    # The pseudocount makes a nearly empty gap flat, so that its middle is chosen.
    depths = np.where(is_valley, np.maximum(density, 1) / np.maximum(peaks, 1), np.inf)
    deepest = np.flatnonzero(depths == depths.min())
    return int(deepest[len(deepest) // 2])
