"""Precursor cohorts: the number of founders that the absolute cell counts of a time course represent."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.replicate_keys import ReplicateKey
from cellkin.dilution.intervals import compute_t_critical_value
from cellkin.dilution.rates import BaselinesBySeries
from cellkin.dilution.replicates import ReplicateFit, build_group_columns, drop_blank_key_columns

COHORT_NOTE = (
    "Cohort numbers and loss assume that the counts are absolute numbers of cells per culture, and not the "
    "numbers of events that were acquired."
)


def build_cohort_table(
    groups: Mapping[ReplicateKey, Sequence[ReplicateFit]], baselines: BaselinesBySeries, level: float
) -> pd.DataFrame | None:
    """Return `Divisions.cohorts`, or None if no series has cell counts on two days."""
    # Each array has one row per replicate: its cells, and its cohort number.
    counts_by_series: dict[ReplicateKey, dict[float, FloatArray]] = defaultdict(dict)
    for key, replicates in groups.items():
        counted = [replicate for replicate in replicates if not math.isnan(replicate.cell_count)]
        if counted and not isinstance(key.time, str):
            counts_by_series[key.series][key.time] = np.array(
                [_count_cells(replicate) for replicate in counted]
            )
    rows = []
    for series, counts_by_day in counts_by_series.items():
        initial_counts = [
            baseline.cell_count for baseline in baselines.get(series, ()) if baseline.cell_count > 0
        ]
        if initial_counts:
            counts_by_day.setdefault(0.0, np.column_stack([initial_counts, initial_counts]))
        first_day, *later_days = sorted(counts_by_day)
        if not later_days:
            continue
        initial_logs = np.log(counts_by_day[first_day][:, 1])
        for day in (first_day, *later_days):
            log_cells, log_cohorts = np.log(counts_by_day[day]).T
            margin = _compute_margin([log_cohorts], level)
            log_survival = log_cohorts.mean() - initial_logs.mean()
            survival_margin = _compute_margin([log_cohorts, initial_logs], level) if day > first_day else 0
            rows.append(
                {
                    **build_group_columns(series._replace(time=day)),
                    "cells": np.exp(log_cells.mean()),
                    "cohort_number": np.exp(log_cohorts.mean()),
                    "cohort_lower": np.exp(log_cohorts.mean() - margin),
                    "cohort_upper": np.exp(log_cohorts.mean() + margin),
                    "loss": 1 - np.exp(log_survival),
                    "loss_lower": 1 - np.exp(log_survival + survival_margin),
                    "loss_upper": 1 - np.exp(log_survival - survival_margin),
                }
            )
    return drop_blank_key_columns(pd.DataFrame(rows)) if rows else None


def _count_cells(replicate: ReplicateFit) -> tuple[float, float]:
    """Return the cells and their founders. The dim peak counts as the first unresolved generation."""
    proportions = replicate.fit.proportions
    return replicate.cell_count, replicate.cell_count * float(
        proportions @ 0.5 ** np.arange(len(proportions))
    )


def _compute_margin(samples: Sequence[FloatArray], level: float) -> float:
    """Return the half-width of Welch's t interval for a sum or difference of the means of `samples`."""
    counts = np.array([len(values) for values in samples])
    if counts.min() == 1:
        return math.nan
    variances = np.array([values.var(ddof=1) for values in samples]) / counts
    if not variances.any():
        return 0.0
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return compute_t_critical_value(degrees_of_freedom, level) * math.sqrt(variances.sum())
