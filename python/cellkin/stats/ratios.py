"""The ratio of two independent estimates, from their confidence intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from cellkin._util.arrays import FloatArray


class Intervals(NamedTuple):
    """Estimates with their confidence bounds."""

    estimates: FloatArray
    lower_bounds: FloatArray
    upper_bounds: FloatArray


def compare_estimates(first: Intervals, second: Intervals, level: float) -> tuple[Intervals, FloatArray]:
    """Compute the ratio of `first` to `second`, and the p-value of their equality.

    This is the method of variance estimates recovery (MOVER), which keeps the asymmetry of each interval. It
    is applied to square roots, on which an estimated rate is nearly normal, and may be 0.
    """
    first, second = (Intervals(*np.sqrt(intervals)) for intervals in (first, second))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = Intervals(
            (first.estimates / second.estimates) ** 2,
            _compute_lower_bound(first, second) ** 2,
            _compute_lower_bound(second, first) ** -2,
        )
        margins = np.where(
            first.estimates > second.estimates,
            np.hypot(first.estimates - first.lower_bounds, second.upper_bounds - second.estimates),
            np.hypot(first.upper_bounds - first.estimates, second.estimates - second.lower_bounds),
        )
        z_scores = ndtri((1 + level) / 2) * np.abs(first.estimates - second.estimates) / margins
    return ratios, 2 * ndtr(-z_scores)


def _compute_lower_bound(numerator: Intervals, denominator: Intervals) -> FloatArray:
    """Find the ratio r at which the lower confidence bound of ``numerator - r * denominator`` is 0."""
    linear = numerator.estimates * denominator.estimates
    constant = numerator.lower_bounds * (2 * numerator.estimates - numerator.lower_bounds)
    quadratic = denominator.upper_bounds * (2 * denominator.estimates - denominator.upper_bounds)
    bounds = constant / (linear + np.sqrt(np.maximum(linear**2 - constant * quadratic, 0)))
    return np.where(constant == 0, 0, bounds)
