"""Confidence intervals: percentiles of the fit error for one replicate, and Student's t for several."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.sample_fit import SampleFit
from cellkin.dilution.proportions import resize_generations
from cellkin.dilution.statistics import RATIO_STATISTICS, STATISTIC_BOUNDS, compute_statistics

# In this module, an interval is an array of these three values.
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]
_MAX_NEGLIGIBLE_DIM_FRACTION = 0.005


def build_summary_table(fits: Sequence[SampleFit], level: float) -> pd.DataFrame:
    """Return one group's rows of `Divisions.summary`."""
    estimates_by_fit = [compute_statistics(fit.proportions) for fit in fits]
    draws_by_fit = [compute_statistics(fit.draws) for fit in fits]
    rows = {}
    for name in estimates_by_fit[0]:
        fit_intervals = np.array(
            [
                _compute_percentile_interval(estimates[name], draws[name], level)
                for estimates, draws in zip(estimates_by_fit, draws_by_fit, strict=True)
            ]
        )
        if name in RATIO_STATISTICS and len(fits) > 1:
            interval = np.exp(_combine_replicates(np.log(fit_intervals), fits, level))
        else:
            interval = _combine_replicates(fit_intervals, fits, level)
        rows[name] = np.clip(interval, *STATISTIC_BOUNDS[name])
    summary = pd.DataFrame.from_dict(rows, orient="index", columns=INTERVAL_COLUMNS).rename_axis("statistic")
    return summary.assign(interval=_get_interval_kind(fits))


def build_proportion_table(fits: Sequence[SampleFit], level: float) -> pd.DataFrame:
    """Return one group's rows of `Divisions.proportions`."""
    generation_count = count_common_generations(fits)
    estimates_by_fit = [resize_generations(fit.proportions, generation_count) for fit in fits]
    draws_by_fit = [resize_generations(fit.draws, generation_count) for fit in fits]
    rows = []
    for peak_index in range(generation_count + 1):
        fit_intervals = np.array(
            [
                _compute_percentile_interval(estimates[peak_index], draws[:, peak_index], level)
                for estimates, draws in zip(estimates_by_fit, draws_by_fit, strict=True)
            ]
        )
        rows.append(_combine_replicates(fit_intervals, fits, level))
    table = pd.DataFrame(np.clip(rows, 0, 1), columns=INTERVAL_COLUMNS)
    # The Clopper-Pearson upper limit for zero events, so that an empty generation has a positive limit.
    zero_count_limit = -np.expm1(np.log((1 - level) / 2) / sum(fit.event_count for fit in fits))
    table["upper"] = np.maximum(table["upper"], zero_count_limit)
    table.insert(0, "divisions", np.arange(generation_count + 1))
    dim_peak_name = f"{generation_count} or more, or unlabelled"
    return table.assign(peak=[*map(str, range(generation_count)), dim_peak_name])


def count_common_generations(fits: Sequence[SampleFit]) -> int:
    """Return the number of generations that no replicate censors into a non-negligible dim peak."""
    censoring_counts = [
        fit.generation_count for fit in fits if fit.dim_fraction > _MAX_NEGLIGIBLE_DIM_FRACTION
    ]
    return min(censoring_counts) if censoring_counts else max(fit.generation_count for fit in fits)


def compute_t_critical_value(degrees_of_freedom: float, level: float) -> float:
    """Return the two-sided critical value of Student's t distribution."""
    return float(stdtrit(degrees_of_freedom, (1 + level) / 2))


def _get_interval_kind(fits: Sequence[SampleFit]) -> str:
    if len(fits) > 1:
        return "between replicates"
    return "fit error only" if fits[0].has_fit_error else "none"


def _compute_percentile_interval(estimate: FloatArray, draws: FloatArray, level: float) -> FloatArray:
    """Return the equal-tailed interval of `draws`, extended to contain `estimate`. NaN draws are ignored."""
    draws = draws[~np.isnan(draws)]
    if not len(draws) or np.isnan(estimate):
        return np.array([estimate, np.nan, np.nan])
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], method="nearest")
    return np.array([estimate, min(lower, estimate), max(upper, estimate)])


def _combine_replicates(fit_intervals: FloatArray, fits: Sequence[SampleFit], level: float) -> FloatArray:
    """Return the t interval of the mean of the replicates, or the fit interval of a single replicate.

    The variance between replicates includes their independent fit errors. It excludes an error that they
    share through the control, which is therefore added in quadrature.
    """
    if len(fits) == 1:
        return np.asarray(fit_intervals[0])
    estimates = fit_intervals[:, 0]
    if not np.isfinite(estimates).all():
        return np.array([estimates.mean(), np.nan, np.nan])
    t_margin = compute_t_critical_value(len(fits) - 1, level) * estimates.std(ddof=1) / np.sqrt(len(fits))
    is_shared = np.array([fit.has_shared_control_error for fit in fits])
    shared_margins = (fit_intervals[is_shared, 1:] - estimates[is_shared, None]).sum(axis=0) / len(fits)
    return np.asarray(estimates.mean() + np.append(0, np.hypot(t_margin, shared_margins) * [-1, 1]))
