"""Ratios of the statistics between groups at the same time, with t tests on their logarithms."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin.cytometry.replicate_keys import POPULATION_FACTOR, ReplicateKey
from cellkin.dilution.replicates import ReplicateFit, format_group_title
from cellkin.dilution.statistics import compute_statistics
from cellkin.errors import InputError

COMPARED_STATISTICS = (
    "fold_change",
    "mean_divisions",
    "percent_divided",
    "division_index",
    "proliferation_index",
)
_MIN_REPLICATES = 2
_MAX_PAIR_COUNT = 100_000
# Divided cells assumed in a sample that has fewer, so that its statistics have logarithms.
_MIN_DIVIDED_EVENT_COUNT = 0.5


@dataclass(frozen=True)
class _Group:
    """The log statistics of one group. Arrays have one column per statistic.

    Attributes
    ----------
    title
        The condition and factor levels.
    values
        One row per independent unit, which is a donor if the replicates have one.
    donor_rows
        The row of each named donor.
    fit_variances
        Variance of the fit error of one replicate, or NaN if it is unknown.
    control_variances
        Variance of the error that the replicates share through their controls.
    control_ids
        The controls of the replicates.
    """

    title: str
    values: FloatArray
    donor_rows: dict[str, int]
    fit_variances: FloatArray
    control_variances: FloatArray
    control_ids: frozenset[Hashable]

    @classmethod
    def from_replicates(cls, title: str, replicates: Sequence[ReplicateFit]) -> Self:
        rows_by_unit: dict[str | int, list[FloatArray]] = defaultdict(list)
        fit_sds = np.full((len(replicates), len(COMPARED_STATISTICS)), np.nan)
        for index, replicate in enumerate(replicates):
            fit = replicate.fit
            rows_by_unit[replicate.key.donor or index].append(
                _compute_log_statistics(fit.proportions, fit.event_count)
            )
            if fit.has_fit_error:
                fit_sds[index] = _compute_log_statistics(fit.draws, fit.event_count).std(axis=0)
        is_shared = [replicate.fit.has_shared_control_error for replicate in replicates]
        return cls(
            title,
            values=np.array([np.mean(rows, axis=0) for rows in rows_by_unit.values()]),
            donor_rows={unit: row for row, unit in enumerate(rows_by_unit) if isinstance(unit, str)},
            fit_variances=(fit_sds**2).sum(axis=0) / len(replicates) ** 2,
            control_variances=(fit_sds[is_shared].sum(axis=0) / len(replicates)) ** 2,
            control_ids=frozenset(replicate.control_id for replicate in replicates),
        )


class _Difference(NamedTuple):
    """The mean difference of each log statistic, with its variance and the number of units used."""

    test: str
    estimates: FloatArray
    variances: FloatArray
    degrees_of_freedom: FloatArray | float
    first_count: int
    second_count: int


def build_comparison_table(
    groups: Mapping[ReplicateKey, Sequence[ReplicateFit]], reference: str | None, level: float
) -> pd.DataFrame | None:
    """Return `Divisions.comparisons`, or None if no time and population has two groups."""
    rows = []
    for population, time, first, second in _list_pairs(groups, reference):
        difference = _estimate_difference(first, second)
        degrees_of_freedom = np.broadcast_to(difference.degrees_of_freedom, len(COMPARED_STATISTICS))
        rows += [
            (
                statistic,
                population,
                time,
                first.title,
                second.title,
                *values,
                difference.test,
                difference.first_count,
                difference.second_count,
            )
            for statistic, *values in zip(
                COMPARED_STATISTICS,
                difference.estimates,
                difference.variances,
                degrees_of_freedom,
                strict=True,
            )
        ]
    if not rows:
        return None
    key_columns = ["statistic", POPULATION_FACTOR, "time", "first", "second"]
    test_columns = ["test", "first_count", "second_count"]
    differences = pd.DataFrame(
        rows, columns=[*key_columns, "estimate", "variance", "degrees_of_freedom", *test_columns]
    )
    estimates = differences["estimate"]
    standard_errors = np.sqrt(differences["variance"])
    margins = stdtrit(differences["degrees_of_freedom"], (1 + level) / 2) * standard_errors
    with np.errstate(over="ignore"):
        table = differences[key_columns].assign(
            ratio=np.exp(estimates),
            lower=np.exp(estimates - margins),
            upper=np.exp(estimates + margins),
            p_value=2 * stdtr(differences["degrees_of_freedom"], -(estimates / standard_errors).abs()),
        )
    table = table.assign(
        q_value=table.groupby("statistic")["p_value"].transform(_adjust_p_values),
        percent_suppression=100 * (1 - table["ratio"]),
        suppression_lower=100 * (1 - table["upper"]),
        suppression_upper=100 * (1 - table["lower"]),
    ).join(differences[test_columns])
    table = table.sort_values(
        "statistic", key=lambda names: names.map(COMPARED_STATISTICS.index), kind="stable", ignore_index=True
    )
    return table if any(table[POPULATION_FACTOR]) else table.drop(columns=POPULATION_FACTOR)


def check_reference(keys: Sequence[ReplicateKey], reference: str | None) -> None:
    """Require `reference` to be None, or the title of a group that has another group to compare with."""
    titles = list(dict.fromkeys(map(_format_title, keys)))
    if reference is not None and (reference not in titles or len(titles) == 1):
        raise InputError(
            f"reference (--reference) must be one of two or more conditions; got {reference!r}, and the "
            f"conditions are {format_list(titles, 20)}"
        )


def _format_title(key: ReplicateKey) -> str:
    factors = tuple(factor for factor in key.factors if factor[0] != POPULATION_FACTOR)
    return format_group_title(key._replace(time="", factors=factors)) or "(blank)"


def _list_pairs(
    groups: Mapping[ReplicateKey, Sequence[ReplicateFit]], reference: str | None
) -> Iterator[tuple[str, float | str, _Group, _Group]]:
    """Yield the population, the time and the two groups of each comparison."""
    title_order = {title: index for index, title in enumerate(dict.fromkeys(map(_format_title, groups)))}
    keys_by_stratum = defaultdict(list)
    for key in groups:
        keys_by_stratum[dict(key.factors).get(POPULATION_FACTOR, ""), key.time].append(key)
    pair_count = sum(math.comb(len(keys), 2) for keys in keys_by_stratum.values())
    if reference is None and pair_count > _MAX_PAIR_COUNT:
        raise InputError(
            f"the conditions form {pair_count:,} pairs (limit {_MAX_PAIR_COUNT:,}); compare them with one "
            "reference (--reference)"
        )
    for (population, time), keys in keys_by_stratum.items():
        if len(keys) == 1:
            continue
        stratum = [_Group.from_replicates(_format_title(key), groups[key]) for key in keys]
        stratum.sort(key=lambda group: (group.title != reference, title_order[group.title]))
        for first, second in combinations(stratum, 2):
            if reference not in (None, first.title):
                break
            yield population, time, first, second


def _estimate_difference(first: _Group, second: _Group) -> _Difference:
    difference = _test_groups(first, second)
    if difference.test == "fit error only" or not first.control_ids.isdisjoint(second.control_ids):
        return difference
    # An error in the position of the undivided peak cancels only between groups that share the control.
    return difference._replace(
        variances=difference.variances + first.control_variances + second.control_variances
    )


def _test_groups(first: _Group, second: _Group) -> _Difference:
    counts = np.array([len(first.values), len(second.values)])
    donors = [donor for donor in first.donor_rows if donor in second.donor_rows]
    if len(donors) >= _MIN_REPLICATES:
        differences = np.array(
            [
                second.values[second.donor_rows[donor]] - first.values[first.donor_rows[donor]]
                for donor in donors
            ]
        )
        variances = differences.var(axis=0, ddof=1) / len(donors)
        return _Difference(
            "paired t", differences.mean(axis=0), variances, len(donors) - 1, len(donors), len(donors)
        )
    estimates = second.values.mean(axis=0) - first.values.mean(axis=0)
    if counts.max() == 1:
        variances = first.fit_variances + second.fit_variances
        return _Difference("fit error only", estimates, variances, math.inf, 1, 1)
    if counts.min() == 1:
        replicated_values = max(first.values, second.values, key=len)
        variances = replicated_values.var(axis=0, ddof=1) * (1 / counts).sum()
        return _Difference("pooled t", estimates, variances, counts.max() - 1, *counts)
    mean_variances = np.array(
        [group.values.var(axis=0, ddof=1) / len(group.values) for group in (first, second)]
    )
    variances = mean_variances.sum(axis=0)
    with np.errstate(invalid="ignore"):
        degrees_of_freedom = variances**2 / (1 / (counts - 1) @ mean_variances**2)
    return _Difference(
        "Welch t", estimates, variances, np.fmax(degrees_of_freedom, counts.min() - 1), *counts
    )


def _compute_log_statistics(proportions: FloatArray, event_count: float) -> FloatArray:
    """Return the log of each compared statistic along the last axis. The log of 0 is NaN."""
    labeled = proportions[..., :-1]
    padded = np.concatenate([labeled, np.zeros((*labeled.shape[:-1], 2))], axis=-1)
    padded[..., 1] += np.maximum(_MIN_DIVIDED_EVENT_COUNT / event_count - labeled[..., 1:].sum(axis=-1), 0)
    statistics = compute_statistics(padded)
    values = np.stack([statistics[name] for name in COMPARED_STATISTICS], axis=-1)
    return np.asarray(np.log(np.where(values > 0, values, np.nan)))


def _adjust_p_values(p_values: pd.Series[float]) -> pd.Series[float]:
    """Apply the Benjamini-Hochberg adjustment to the p-values that are not NaN."""
    # Imported here because scipy.stats loads slowly.
    from scipy.stats import false_discovery_control

    is_tested = p_values.notna()
    q_values = p_values.copy()
    q_values[is_tested] = false_discovery_control(p_values[is_tested].to_numpy())
    return q_values
