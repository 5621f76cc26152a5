"""The division rate and the kinetics of a time course, from the regression of mean divisions on time."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin.cytometry.replicate_keys import ReplicateKey
from cellkin.dilution.intervals import compute_t_critical_value
from cellkin.dilution.kinetics import Interval, compute_linearity_p_value, fit_kinetics, invert_rate
from cellkin.dilution.notes import merge_keyed_notes
from cellkin.dilution.replicates import ReplicateFit, build_group_columns, drop_blank_key_columns
from cellkin.dilution.statistics import compute_statistics

DAYS_PER_WEEK = 7
_MAX_DIM_FRACTION_INCREASE = 0.1
# The earliest time point can raise the initial dim fraction above the control's, up to this value.
_MAX_INFERRED_INITIAL_DIM_FRACTION = 0.2
_LINEARITY_SIGNIFICANCE_LEVEL = 0.05
_CENSORED_DAY_NOTE = (
    f"excluded from the rate, because the dim peak grew by more than {_MAX_DIM_FRACTION_INCREASE:.0%} of the "
    "cells."
)
_NONLINEAR_NOTE = (
    f"Mean divisions is not linear in time (p < {_LINEARITY_SIGNIFICANCE_LEVEL}), so divisions_per_week is "
    "an average over phases; see kinetics."
)


class ChaseBaseline(NamedTuple):
    """A control animal as an observation at day 0. `mean_divisions` is relative to the pooled control."""

    mean_divisions: float = 0.0
    dim_fraction: float = 0.0
    cell_count: float = math.nan


type BaselinesBySeries = Mapping[ReplicateKey, Sequence[ChaseBaseline]]


class TimeCourses(NamedTuple):
    """The tables `Divisions.rates` and `Divisions.kinetics`, if there is a time course, and notes."""

    rates: pd.DataFrame | None
    kinetics: pd.DataFrame | None
    notes: list[str]


def fit_time_courses(
    replicates: Sequence[ReplicateFit], baselines_by_series: BaselinesBySeries, level: float
) -> TimeCourses:
    """Fit the time course of each condition. Without controls, day 0 has zero divisions."""
    replicates_by_series = defaultdict(list)
    for replicate in replicates:
        if not isinstance(replicate.key.time, str):
            replicates_by_series[replicate.key.series].append(replicate)
    rate_rows = []
    kinetics_rows = []
    group_notes = []
    series_notes = []
    for series, members in replicates_by_series.items():
        baselines = baselines_by_series.get(series) or [ChaseBaseline()]
        observations = pd.DataFrame(map(_observe_replicate, members))
        censored_days = _find_censored_days(observations, baselines)
        group_notes += [
            (series._replace(time=day), [_CENSORED_DAY_NOTE] * (day in censored_days))
            for day in observations["day"].unique()
        ]
        observations = observations[~observations["day"].isin(censored_days)].dropna()
        days = np.append(np.zeros(len(baselines)), observations["day"])
        if np.ptp(days) == 0:
            continue
        divisions = np.append(
            [baseline.mean_divisions for baseline in baselines], observations["mean_divisions"]
        )
        regression = _fit_linear_regression(days / DAYS_PER_WEEK, divisions, level)
        p_value = compute_linearity_p_value(days, divisions)
        is_nonlinear = p_value < _LINEARITY_SIGNIFICANCE_LEVEL
        if is_nonlinear:
            kinetics = fit_kinetics(days, divisions, level)
        else:
            daily_rate = Interval(*(regression[name] / DAYS_PER_WEEK for name in Interval._fields))
            kinetics = {"doubling_time_days": invert_rate(daily_rate)}
        labels = build_group_columns(series)
        rate_rows.append(
            {**labels, "statistic": "divisions_per_week", **regression, "linearity_p_value": p_value}
        )
        kinetics_rows += [
            {**labels, "statistic": name, **interval._asdict()} for name, interval in kinetics.items()
        ]
        series_notes.append((series, [_NONLINEAR_NOTE] * is_nonlinear))
    notes = [
        *_note_invalid_times(replicates),
        *merge_keyed_notes(series_notes),
        *merge_keyed_notes(group_notes),
    ]
    if not rate_rows:
        return TimeCourses(None, None, notes)
    return TimeCourses(
        drop_blank_key_columns(pd.DataFrame(rate_rows)),
        drop_blank_key_columns(pd.DataFrame(kinetics_rows)),
        notes,
    )


def _observe_replicate(replicate: ReplicateFit) -> dict[str, float | str]:
    return {
        "day": replicate.key.time,
        "mean_divisions": float(compute_statistics(replicate.fit.proportions)["mean_divisions"]),
        "dim_fraction": replicate.fit.dim_fraction + replicate.fit.censored_fraction,
    }


def _find_censored_days(observations: pd.DataFrame, baselines: Sequence[ChaseBaseline]) -> list[float]:
    """Return the days on which so many cells have entered the dim peak that mean divisions is biased low."""
    dim_fractions = observations.groupby("day")["dim_fraction"].mean()
    initial_fraction = max(
        float(np.mean([baseline.dim_fraction for baseline in baselines])),
        min(dim_fractions.iloc[0], _MAX_INFERRED_INITIAL_DIM_FRACTION),
    )
    return list(dim_fractions.index[dim_fractions > initial_fraction + _MAX_DIM_FRACTION_INCREASE])


def _note_invalid_times(replicates: Sequence[ReplicateFit]) -> list[str]:
    """Report a mix of numeric and other times, which turns all into labels and is probably a typo."""
    labels = {replicate.key.time for replicate in replicates if isinstance(replicate.key.time, str)}
    non_numeric = sorted(label for label in labels if not label.replace(".", "").isdecimal())
    if 0 < len(non_numeric) < len(labels):
        return [
            f"No division rate was estimated, because these times are not days: {format_list(non_numeric)}."
        ]
    return []


def _fit_linear_regression(weeks: FloatArray, divisions: FloatArray, level: float) -> dict[str, float]:
    """Return the least-squares slope with its t interval, under the column names of `Divisions.rates`."""
    centered_weeks = weeks - weeks.mean()
    sum_of_squares = float(centered_weeks @ centered_weeks)
    slope = float(centered_weeks @ divisions) / sum_of_squares
    intercept = divisions.mean() - slope * weeks.mean()
    residuals = divisions - intercept - slope * weeks
    degrees_of_freedom = len(weeks) - 2
    margin = np.nan
    if degrees_of_freedom:
        standard_error = np.sqrt(float(residuals @ residuals) / degrees_of_freedom / sum_of_squares)
        margin = compute_t_critical_value(degrees_of_freedom, level) * standard_error
    return {
        "estimate": slope,
        "lower": slope - margin,
        "upper": slope + margin,
        "intercept": intercept,
        "points": len(weeks),
    }
