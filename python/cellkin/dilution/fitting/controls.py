"""Robust summaries of the controls: the undivided peak, and the background of unlabeled cells."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.histogram import (
    Histogram,
    build_arcsinh_edges,
    compute_floor_fraction,
    estimate_noise_scale,
    get_quantile,
)

# A generation is resolved from the dim peak if its mean label is at least this many background SDs.
MIN_RESOLVED_SIGNAL_TO_NOISE = 2

# Quantile matching of a shifted log-normal. Quantiles are given as standard normal z-scores.
_FLOOR_Z_MARGIN = 0.05
_LOWEST_Z_RANGE = (-1.3, 2.0)
_MIN_HIGHEST_Z = 1.7
_LOG_SD_RANGE = (0.02, 0.8)
_MIN_DEGENERATE_RANGE = 1e-9

# Iterated median and MAD of the undivided peak, on the log scale.
_WINSORIZING_QUANTILE = 0.98
_INITIAL_WINDOW_RADIUS = 2.0
_WINDOW_RADIUS_IN_SDS = 4
_WINDOW_ITERATION_COUNT = 4
_MAD_TO_SD = 1.4826
_MIN_PEAK_LOG_SD = 1e-3
_MAX_LOG_SD_FOR_SKEW = 2
_SKEW_SHRINKAGE_EVENT_COUNT = 16
_RELATIVE_SKEW_RANGE = (0.05, 2)

# Detection of a dim peak.
_MIN_UNDIVIDED_TO_DIM_RATIO = 10
_MIN_DIM_EVENTS = 30
_MIN_DIM_FRACTION = 0.02
_VALLEY_BIN_COUNT = 64
_VALLEY_QUANTILE_RANGE = (0.001, 0.999)
_VALLEY_COFACTOR_IN_NOISE_SCALES = 4
_MIN_VALLEY_DEPTH_IN_SDS = 3
_MAX_VALLEY_TO_RIM_RATIO = 0.8


@dataclass(frozen=True)
class ShiftedLogNormal:
    """The distribution of the background, which is autofluorescence plus detector noise.

    `shape` is the coefficient of variation of the unshifted log-normal. Near 0, the distribution is normal.
    """

    mean: float
    sd: float
    shape: float = 0.1

    @classmethod
    def from_intensities(cls, sorted_intensities: FloatArray) -> Self:
        """Match three quantiles above any clipped floor, which is robust to clipping and bright outliers."""
        floor_z = ndtri(compute_floor_fraction(sorted_intensities))
        lowest_z = float(np.clip(floor_z + _FLOOR_Z_MARGIN, *_LOWEST_Z_RANGE))
        z_scores = np.linspace(lowest_z, max(_MIN_HIGHEST_Z, lowest_z + 1), 3)
        low, middle, high = (get_quantile(sorted_intensities, probability) for probability in ndtr(z_scores))
        if not low < middle < high:
            return cls(middle, max(high - low, abs(middle), _MIN_DEGENERATE_RANGE) / 2)
        z_step = z_scores[1] - z_scores[0]
        log_sd = float(np.clip(math.log((high - middle) / (middle - low)) / z_step, *_LOG_SD_RANGE))
        unit_mean_quantiles = np.exp(log_sd * z_scores - log_sd**2 / 2)
        scale = (high - low) / (unit_mean_quantiles[2] - unit_mean_quantiles[0])
        shape = _compute_log_normal_cv(log_sd)
        return cls(middle + scale * (1 - unit_mean_quantiles[1]), scale * shape, shape)


@dataclass(frozen=True, eq=False)
class UndividedControl:
    """The main peak of a control of labeled, undivided cells.

    Attributes
    ----------
    sorted_intensities
        All events of the control.
    mean
        Mean intensity of the peak.
    log_sd
        SD of the log intensity.
    relative_skew
        Shape of the peak divided by that of a log-normal with the same `log_sd`.
    dim_fraction
        Fraction of the control's events that are far dimmer than the peak.
    dim_background
        Distribution of those events, or None if there are too few to estimate it.
    """

    sorted_intensities: FloatArray
    mean: float
    log_sd: float
    relative_skew: float
    dim_fraction: float = 0.0
    dim_background: ShiftedLogNormal | None = None

    @classmethod
    def from_intensities(cls, sorted_intensities: FloatArray) -> Self:
        """Locate the peak by an iterated median and median absolute deviation of the log intensities."""
        positives = sorted_intensities[np.searchsorted(sorted_intensities, 0, side="right") :]
        log_intensities = np.log(positives)
        # The intensity-weighted median is a labeled cell, even if most cells are unlabeled.
        cumulative_label = np.cumsum(np.minimum(positives, get_quantile(positives, _WINSORIZING_QUANTILE)))
        center = log_intensities[np.searchsorted(cumulative_label, cumulative_label[-1] / 2)]
        radius = _INITIAL_WINDOW_RADIUS
        for _ in range(_WINDOW_ITERATION_COUNT):
            window = slice(*np.searchsorted(log_intensities, [center - radius, center + radius]))
            center = get_quantile(log_intensities[window], 0.5)
            median_deviation = float(np.median(np.abs(log_intensities[window] - center)))
            log_sd = max(_MAD_TO_SD * median_deviation, _MIN_PEAK_LOG_SD)
            radius = _WINDOW_RADIUS_IN_SDS * log_sd
        dim_threshold = math.exp(center - max(radius, math.log(_MIN_UNDIVIDED_TO_DIM_RATIO)))
        dim_events = sorted_intensities[: np.searchsorted(sorted_intensities, dim_threshold)]
        has_dim_peak = len(dim_events) >= max(_MIN_DIM_EVENTS, _MIN_DIM_FRACTION * len(sorted_intensities))
        return cls(
            sorted_intensities,
            mean=float(positives[window].mean()),
            log_sd=log_sd,
            relative_skew=_estimate_relative_skew(positives[window], log_sd),
            dim_fraction=len(dim_events) / len(sorted_intensities),
            dim_background=ShiftedLogNormal.from_intensities(dim_events) if has_dim_peak else None,
        )


class DimmestPeak(NamedTuple):
    """A sample's dimmest peak, and whether a significant valley separates it from the brighter events."""

    distribution: ShiftedLogNormal
    is_separated: bool


def find_dimmest_peak(sorted_intensities: FloatArray) -> DimmestPeak:
    """Fit the events below the histogram's first valley, or the dimmest fifth if there is no valley."""
    low, high = (get_quantile(sorted_intensities, probability) for probability in _VALLEY_QUANTILE_RANGE)
    cofactor = _VALLEY_COFACTOR_IN_NOISE_SCALES * estimate_noise_scale(sorted_intensities)
    edges = build_arcsinh_edges(low, high, cofactor=cofactor, bin_count=_VALLEY_BIN_COUNT)
    counts = Histogram.from_intensities(sorted_intensities, edges).counts
    counts[0] = min(counts[0], counts[1])  # Clipped events in the first bin are not a peak.
    smoothed = np.convolve(counts, [1, 2, 3, 2, 1], "same") / 3
    # The rim of a bin is the lower of the highest bin on its left and the highest on its right.
    rim = np.minimum(np.maximum.accumulate(smoothed), np.maximum.accumulate(smoothed[::-1])[::-1])
    is_significant = rim - smoothed > _MIN_VALLEY_DEPTH_IN_SDS * np.sqrt(rim + smoothed)
    is_in_valley = is_significant & (smoothed < _MAX_VALLEY_TO_RIM_RATIO * rim)
    is_separated = bool(is_in_valley.any())
    if is_separated:
        valley_start = int(is_in_valley.argmax())
        valley_stop = valley_start + int(is_in_valley[valley_start:].argmin())
        minimum_index = valley_start + int(smoothed[valley_start:valley_stop].argmin())
        event_count = int(np.searchsorted(sorted_intensities, edges[minimum_index + 1]))
    else:
        event_count = max(len(sorted_intensities) // 5, _MIN_DIM_EVENTS)
    return DimmestPeak(ShiftedLogNormal.from_intensities(sorted_intensities[:event_count]), is_separated)


def _estimate_relative_skew(peak_intensities: FloatArray, log_sd: float) -> float:
    """Shrink the estimate toward 1, because few events or a narrow peak determine the skewness poorly."""
    data_weight = log_sd**2 / (log_sd**2 + _SKEW_SHRINKAGE_EVENT_COUNT / len(peak_intensities))
    observed_shape = ShiftedLogNormal.from_intensities(peak_intensities).shape
    log_normal_shape = _compute_log_normal_cv(min(log_sd, _MAX_LOG_SD_FOR_SKEW))
    return float(np.clip(1 + data_weight * (observed_shape / log_normal_shape - 1), *_RELATIVE_SKEW_RANGE))


def _compute_log_normal_cv(log_sd: float) -> float:
    return math.sqrt(math.expm1(log_sd**2))
