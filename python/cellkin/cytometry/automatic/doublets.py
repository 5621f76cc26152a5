"""The pulse-shape gate that separates single cells from doublets.

A doublet has a larger pulse area or width than a single cell of the same pulse height. So has a large cell,
to a lesser degree: the limit therefore follows the trend of the single cells, and is not a fixed ratio.
"""

import math

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.automatic.density import compute_robust_sd, find_valleys
from cellkin.cytometry.automatic.pool import EventPool, compute_log_scatter
from cellkin.cytometry.gates import Dimension, Ratio, RegionGate
from cellkin.cytometry.regions import Boundary, Mask

# All distances are natural logarithms of scatter.
_MIN_EVENT_COUNT = 200
_BIN_WIDTH = 0.1
_MIN_BIN_SIZE = 20
_MAX_TREND_STEP = math.log(1.3)
_EXTRAPOLATION_DISTANCE = 5.0
_MARGIN_SD_COUNT = 3
_MIN_MARGIN = math.log(1.15)
_MAX_MARGIN = math.log(1.6)
_MIN_BANDWIDTH = 0.015
_MIN_DOUBLET_FRACTION = 0.005
# Doublets must outnumber the events that are equally far below the trend by this factor.
_MIN_TAIL_RATIO = 3
# A doublet holds the label of two cells, so doublets rank above the middle of their tube.
_MIN_DOUBLET_LABEL_RANK = 0.5
# If this fraction of the saturated events is above the median label, at least half of them are aggregates.
_MIN_BRIGHT_SATURATED_FRACTION = 0.75
# More saturated events than this include single cells.
MAX_SATURATED_FRACTION = 0.1


def fit_doublet_gate(pool: EventPool, eligible: Mask) -> RegionGate | None:
    """Fit the gate to the `eligible` events of the pool. Return None if they have no doublets."""
    if "pulse_x" not in pool.channels:
        return None
    x_channel, y_channel = pool.channels["pulse_x"], pool.channels["pulse_y"]
    heights = pool.values["pulse_x"]
    # Without a height channel, the height is proportional to the area divided by the width.
    ratio = Ratio(y_channel.detector) if x_channel.pulse_feature == "area" else None
    if ratio is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            heights = heights / pool.values["pulse_y"]
    x, x_transform = compute_log_scatter(heights)
    y, y_transform = compute_log_scatter(pool.values["pulse_y"])
    if (is_on_scale := eligible & np.isfinite(x) & np.isfinite(y)).sum() < _MIN_EVENT_COUNT:
        return None
    x_dimension = Dimension(x_channel.detector, x_transform, ratio=ratio)
    slope = 1.0 if y_channel.pulse_feature == "area" else 0.0
    knots, offsets = _fit_trend(x[is_on_scale], y[is_on_scale] - slope * x[is_on_scale])
    trend = offsets + slope * knots
    residuals = np.where(is_on_scale, y - np.interp(x, knots, trend), np.nan)
    if (margin := _find_margin(pool, residuals)) is None:
        return None
    limits = trend + margin
    description = (
        f"{y_channel.detector} at most {math.exp(margin):.2f} times that of a typical cell with the same "
        f"{x_dimension.label}"
    )
    if _are_aggregates(pool, eligible, np.isposinf(y)):
        max_y = y[np.isfinite(y)].max()
        capped_knots = np.union1d(knots, np.interp(max_y, np.maximum.accumulate(limits), knots))
        knots, limits = capped_knots, np.minimum(np.interp(capped_knots, knots, limits), max_y)
        description += ", and not saturated"
    return RegionGate(
        name="singlets",
        dimensions=(x_dimension, Dimension(y_channel.detector, y_transform)),
        region=Boundary(tuple(zip(knots.tolist(), limits.tolist(), strict=True)), is_upper=True),
        description=description,
    )


def _fit_trend(x: FloatArray, shapes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Follow the median shape of single cells from the fullest bin of `x` outward, ignoring abrupt steps."""
    bins = np.floor((x - np.median(x)) / _BIN_WIDTH).astype(int)
    bin_ids, bin_sizes = np.unique(bins, return_counts=True)
    start = int(bin_sizes.argmax())
    points = {}
    for sweep in (bin_ids[start:], bin_ids[start::-1]):
        expected = float(np.quantile(shapes[bins == sweep[0]], 0.25))
        for bin_id in sweep:
            is_near = (bins == bin_id) & (np.abs(shapes - expected) <= _MAX_TREND_STEP)
            if is_near.sum() >= _MIN_BIN_SIZE or bin_id == sweep[0]:
                expected = float(np.median(shapes[is_near])) if is_near.any() else expected
                points[float(np.median(x[bins == bin_id]))] = expected
    knots, values = np.array(sorted(points.items())).T
    # Past the largest cells of the pool, the trend continues if it rises.
    growth = max((values[-1] - values[0]) / (knots[-1] - knots[0]), 0) if len(knots) > 1 else 0
    distance = _EXTRAPOLATION_DISTANCE
    return (
        np.array([knots[0] - distance, *knots, knots[-1] + distance]),
        np.array([values[0], *values, values[-1] + growth * distance]),
    )


def _find_margin(pool: EventPool, residuals: FloatArray) -> float | None:
    """Return the largest residual of a single cell, or None if there is no excess of larger ones."""
    values = residuals[np.isfinite(residuals)]
    sd = compute_robust_sd(values)
    margin = max(_MARGIN_SD_COUNT * sd, _MIN_MARGIN)
    valleys = [item.position for item in find_valleys(values, max(sd / 2, _MIN_BANDWIDTH))]
    valleys = [position for position in valleys if _MIN_MARGIN < position < _MAX_MARGIN]
    # The last valley that has doublets above it protects any mode of large cells below it.
    for candidate in [*reversed(valleys), margin]:
        excess_count = np.count_nonzero(values > candidate)
        min_count = max(
            _MIN_DOUBLET_FRACTION * len(values), _MIN_TAIL_RATIO * int(np.sum(values < -candidate)), 5
        )
        if excess_count >= min_count and not _is_dimmer_than_tube(pool, residuals, candidate):
            return candidate
    return None


def _is_dimmer_than_tube(pool: EventPool, residuals: FloatArray, margin: float) -> bool:
    """Return whether the events above `margin` hold significantly less label than their tube."""
    outcomes = _compare_with_tube_median(pool, np.isfinite(residuals), residuals > margin)
    # Three standard deviations of a binomial count.
    return bool(outcomes.sum() < _MIN_DOUBLET_LABEL_RANK * len(outcomes) - 1.5 * math.sqrt(len(outcomes)))


def _are_aggregates(pool: EventPool, eligible: Mask, is_saturated: Mask) -> bool:
    """Return whether the saturated events, whose pulse shape is unknown, are aggregates and not blasts."""
    outcomes = _compare_with_tube_median(pool, eligible, is_saturated)
    is_plausible_count = _MIN_BIN_SIZE <= len(outcomes) <= MAX_SATURATED_FRACTION * eligible.sum()
    return bool(is_plausible_count and outcomes.mean() >= _MIN_BRIGHT_SATURATED_FRACTION)


def _compare_with_tube_median(pool: EventPool, eligible: Mask, selected: Mask) -> FloatArray:
    """Return 1 for each `selected` event with at least the median label of its tube, and 0 for the rest."""
    if "label" not in pool.channels:
        return np.empty(0)
    labels = pool.values["label"]
    mask = eligible & np.isfinite(labels)
    tubes = zip(
        pool.split_by_tube(labels, mask), pool.split_by_tube(selected.astype(float), mask), strict=True
    )
    return np.concatenate([[], *(values[flags > 0] >= np.median(values) for values, flags in tubes)])
