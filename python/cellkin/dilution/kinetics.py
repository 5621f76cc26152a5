"""Mean divisions over time: a test of linearity, and a model with a lag and a plateau.

In that model, mean divisions is 0 until the lag, rises by 1 per doubling time, and then stays constant.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, fdtri

from cellkin._util.arrays import FloatArray

_BREAKPOINT_GRID_SIZE = 150
_MIN_DISTINCT_DAYS = 3
_LINE_PARAMETER_COUNT = 2
_MODEL_PARAMETER_COUNT = 3
# Lower bound on the residual variance, in squared divisions, so that exact data give finite statistics.
_MIN_RESIDUAL_VARIANCE = 1e-6
_TIE_DECIMALS = 9


class Interval(NamedTuple):
    """An estimate with its confidence limits."""

    estimate: float
    lower: float
    upper: float


class _DailyMeans(NamedTuple):
    days: FloatArray
    counts: FloatArray
    means: FloatArray
    pure_error: float  # sum of squares within days


class _ModelGrid(NamedTuple):
    """The least-squares slope for each pair of a lag and an end of growth, as flat arrays."""

    lags: FloatArray
    ends: FloatArray
    slopes: FloatArray
    slope_information: FloatArray
    residual_sums: FloatArray


def compute_linearity_p_value(days: FloatArray, divisions: FloatArray) -> float:
    """Return the p-value of an F test of a straight line, or NaN if there are too few observations.

    With replicates, this is the lack-of-fit test. Otherwise, the alternative has a lag and a plateau.
    """
    daily = _average_by_day(days, divisions)
    if len(daily.days) < _MIN_DISTINCT_DAYS or len(days) <= _MODEL_PARAMETER_COUNT:
        return np.nan
    line = np.polynomial.Polynomial.fit(days, divisions, 1)
    line_residual_sum = float(((divisions - line(days)) ** 2).sum())
    # Controls vary less than samples, so replicates at day 0 alone do not measure the error.
    if (daily.counts[daily.days > 0] > 1).any():
        residual_sum = daily.pure_error
        parameter_count = len(daily.days)
        tested_count = parameter_count - _LINE_PARAMETER_COUNT
    else:
        residual_sum = float(_fit_coarse_grid(daily).residual_sums.min())
        parameter_count = _MODEL_PARAMETER_COUNT
        tested_count = 2  # the two breakpoints
    degrees_of_freedom = len(days) - parameter_count
    variance = max(residual_sum / degrees_of_freedom, _MIN_RESIDUAL_VARIANCE)
    f_statistic = max(line_residual_sum - residual_sum, 0) / tested_count / variance
    return float(fdtrc(tested_count, degrees_of_freedom, f_statistic))


def fit_kinetics(days: FloatArray, divisions: FloatArray, level: float) -> dict[str, Interval]:
    """Estimate the lag, the doubling time and, if growth ends, the plateau, with profile F intervals."""
    daily = _average_by_day(days, divisions)
    degrees_of_freedom = len(days) - _MODEL_PARAMETER_COUNT

    def compute_slack(grid: _ModelGrid) -> FloatArray:
        """Return how far each residual sum is below the limit of the confidence region."""
        minimum = grid.residual_sums.min()
        variance = max(minimum / degrees_of_freedom, _MIN_RESIDUAL_VARIANCE)
        return np.asarray(minimum + variance * fdtri(1, degrees_of_freedom, level) - grid.residual_sums)

    coarse_grid = _fit_coarse_grid(daily)
    is_plausible = compute_slack(coarse_grid) >= 0
    grid = _fit_grid(
        daily,
        _refine_breakpoints(coarse_grid.lags[is_plausible], daily.days),
        _refine_breakpoints(coarse_grid.ends[is_plausible], daily.days),
    )
    best = int(grid.residual_sums.argmin())
    slack = compute_slack(grid)
    is_plausible = slack >= 0
    slope_margins = np.sqrt(np.maximum(slack, 0) / grid.slope_information)

    def build_interval(values: FloatArray, margins: FloatArray | float = 0.0) -> Interval:
        return Interval(
            values[best], (values - margins)[is_plausible].min(), (values + margins)[is_plausible].max()
        )

    durations = grid.ends - grid.lags
    estimates = {
        "lag_days": build_interval(grid.lags),
        "doubling_time_days": invert_rate(build_interval(grid.slopes, slope_margins)),
    }
    end = build_interval(grid.ends)
    # A plateau needs two days.
    if end.estimate <= daily.days[-2] and end.upper < daily.days[-1]:
        estimates["plateau_divisions"] = build_interval(grid.slopes * durations, slope_margins * durations)
        estimates["plateau_start_days"] = end
    return estimates


def invert_rate(rate: Interval) -> Interval:
    """Convert divisions per day to days per division, which is infinite for a rate that is not positive."""
    return Interval(
        *(np.inf if value <= 0 else 1 / value for value in (rate.estimate, rate.upper, rate.lower))
    )


def _average_by_day(days: FloatArray, divisions: FloatArray) -> _DailyMeans:
    distinct_days, day_indices, counts = np.unique(days, return_inverse=True, return_counts=True)
    means = np.bincount(day_indices, divisions) / counts
    return _DailyMeans(
        distinct_days, counts.astype(float), means, float(((divisions - means[day_indices]) ** 2).sum())
    )


def _refine_breakpoints(plausible: FloatArray, days: FloatArray) -> FloatArray:
    """Return a finer grid over the `plausible` breakpoints of the coarse grid and their neighbors."""
    margin = 2 * days[-1] / _BREAKPOINT_GRID_SIZE
    grid = np.linspace(plausible.min() - margin, plausible.max() + margin, _BREAKPOINT_GRID_SIZE)
    return np.union1d(grid.clip(0, days[-1]), days)


def _fit_coarse_grid(daily: _DailyMeans) -> _ModelGrid:
    breakpoints = np.union1d(np.linspace(0, daily.days[-1], _BREAKPOINT_GRID_SIZE), daily.days)
    return _fit_grid(daily, breakpoints, breakpoints)


def _fit_grid(daily: _DailyMeans, lag_grid: FloatArray, end_grid: FloatArray) -> _ModelGrid:
    """Fit each pair of breakpoints, from the longest growth, so that ties select the slowest doubling."""
    lag_indices, end_indices = np.nonzero(lag_grid[:, None] < end_grid)
    order = np.argsort(lag_grid[lag_indices] - end_grid[end_indices], kind="stable")
    lags = lag_grid[lag_indices[order]]
    ends = end_grid[end_indices[order]]
    information = np.zeros(len(lags))
    cross_products = np.zeros(len(lags))
    for day, count, mean in zip(daily.days, daily.counts, daily.means, strict=True):
        growth_days = np.clip(day, lags, ends) - lags
        information += count * growth_days**2
        cross_products += count * growth_days * mean
    residual_sums = daily.pure_error + daily.counts @ daily.means**2 - cross_products**2 / information
    return _ModelGrid(
        lags, ends, cross_products / information, information, residual_sums.round(_TIE_DECIMALS)
    )
