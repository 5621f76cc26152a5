"""Binned events. Fits use only the bin counts, so their cost is independent of the event count."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cellkin._util.arrays import FloatArray

_MIN_NEGATIVE_EVENTS = 5
# For zero-mean normal noise, this quantile of the negative events is about one SD below zero.
_NEGATIVE_NOISE_QUANTILE = 0.3
_LOWEST_SIGNAL_QUANTILE = 0.002
_LOWEST_SIGNAL_TO_NOISE = 4
_MIN_NOISE_TO_TOP_RATIO = 1e-6
# Quantile that represents the brightest events, robustly against outliers.
TOP_QUANTILE = 0.99


@dataclass(frozen=True)
class Histogram:
    """Event `counts` between consecutive `edges`. The first and last bins include all events beyond them."""

    edges: FloatArray
    counts: FloatArray

    @classmethod
    def from_intensities(cls, sorted_intensities: FloatArray, edges: FloatArray) -> Self:
        cumulative_counts = np.searchsorted(sorted_intensities, edges[1:-1], side="right")
        return cls(edges, np.diff(cumulative_counts, prepend=0, append=len(sorted_intensities)).astype(float))

    @property
    def centers(self) -> FloatArray:
        """The midpoint of each bin."""
        return (self.edges[1:] + self.edges[:-1]) / 2


def build_arcsinh_edges(low: float, high: float, *, cofactor: float, bin_count: int) -> FloatArray:
    """Return bin edges from `low` to `high` that are evenly spaced in arcsinh(intensity / cofactor)."""
    start, stop = np.arcsinh(np.array([low, high]) / cofactor)
    return np.asarray(cofactor * np.sinh(np.linspace(start, stop, bin_count + 1)))


def get_quantile(sorted_values: FloatArray, probability: float) -> float:
    """Return the order statistic nearest to the quantile at `probability`."""
    return float(sorted_values[round(probability * (len(sorted_values) - 1))])


def compute_floor_fraction(sorted_intensities: FloatArray) -> float:
    """Return the fraction of events tied at the minimum, to which instruments and exports clip dim events."""
    floor_count = int(np.searchsorted(sorted_intensities, sorted_intensities[0], side="right"))
    return floor_count / len(sorted_intensities)


def estimate_noise_scale(sorted_intensities: FloatArray) -> float:
    """Estimate the magnitude of the noise, from the negative events or else from the lowest positive ones."""
    floor = max(sorted_intensities[0], 0)
    above_floor = sorted_intensities[np.searchsorted(sorted_intensities, floor, side="right") :]
    negatives = sorted_intensities[: np.searchsorted(sorted_intensities, 0)]
    has_negatives = len(negatives) >= _MIN_NEGATIVE_EVENTS
    return max(
        -get_quantile(negatives, _NEGATIVE_NOISE_QUANTILE) if has_negatives else 0.0,
        get_quantile(above_floor, _LOWEST_SIGNAL_QUANTILE) / _LOWEST_SIGNAL_TO_NOISE,
        get_quantile(above_floor, TOP_QUANTILE) * _MIN_NOISE_TO_TOP_RATIO,
    )
