"""The bins of the ladder method."""

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.controls import ShiftedLogNormal
from cellkin.dilution.fitting.histogram import (
    Histogram,
    build_arcsinh_edges,
    estimate_noise_scale,
    get_quantile,
)

_BIN_COUNT = 256
_COFACTOR_IN_NOISE_SCALES = 2
_MAX_EDGE_TO_UNDIVIDED_RATIO = 16
_TOP_EDGE_TO_MAX_RATIO = 1.5
_MAX_EDGE_SHIFT_IN_BINS = 3
_LOWEST_DISPLAYED_QUANTILE = 0.0005


def build_fit_histogram(
    sorted_intensities: FloatArray, undivided_mean: float, background: ShiftedLogNormal | None
) -> Histogram:
    """Bin the events. The lower tail of the background is uninformative and irregular, so it is one bin."""
    noise_scale = background.sd if background else estimate_noise_scale(sorted_intensities)
    # The bins extend past the brightest event, unless it is saturated. If it were in the unbounded last bin,
    # it would count as evidence for doublets of any brightness.
    is_saturated = sorted_intensities[-2] == sorted_intensities[-1]
    max_intensity = sorted_intensities[-1] * (1 if is_saturated else _TOP_EDGE_TO_MAX_RATIO)
    high = min(max_intensity, _MAX_EDGE_TO_UNDIVIDED_RATIO * undivided_mean)
    low = max(sorted_intensities[0], background.mean - background.sd / 2 if background else 0)
    edges = build_arcsinh_edges(
        min(low, high / 2), high, cofactor=_COFACTOR_IN_NOISE_SCALES * noise_scale, bin_count=_BIN_COUNT
    )
    return Histogram.from_intensities(
        sorted_intensities, _align_edges_to_quantization(edges, sorted_intensities)
    )


def build_display_histogram(
    sorted_intensities: FloatArray, fit_edges: FloatArray, background_sd: float, undivided_mean: float
) -> Histogram:
    """Bin the events for a plot, which also shows the undivided peak and the background's lower tail."""
    low = min(get_quantile(sorted_intensities, _LOWEST_DISPLAYED_QUANTILE), fit_edges[0])
    high = max(fit_edges[-1], 2 * undivided_mean)
    cofactor = _COFACTOR_IN_NOISE_SCALES * background_sd
    edges = build_arcsinh_edges(low, high, cofactor=cofactor, bin_count=_BIN_COUNT)
    return Histogram.from_intensities(sorted_intensities, edges)


def _align_edges_to_quantization(edges: FloatArray, sorted_intensities: FloatArray) -> FloatArray:
    """Move each edge that precedes tied values to the midpoint of the two adjacent distinct values.

    Log amplifiers and integer channels produce few distinct values, which would alias with regular bins.
    """
    last_index = len(sorted_intensities) - 1
    next_indices = np.clip(np.searchsorted(sorted_intensities, edges, side="right"), 1, last_index)
    next_values = sorted_intensities[next_indices]
    is_tied = next_values == sorted_intensities[np.minimum(next_indices + 1, last_index)]
    is_tied &= next_indices < last_index
    midpoints = (sorted_intensities[next_indices - 1] + next_values) / 2
    is_near = np.abs(midpoints - edges) < _MAX_EDGE_SHIFT_IN_BINS * np.gradient(edges)
    return np.unique(np.where(is_tied & is_near, midpoints, edges))
