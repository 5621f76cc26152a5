"""Replicates, their groups (a condition, factor levels and a time), and the titles of both."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from cellkin.cytometry.replicate_keys import ReplicateKey
from cellkin.dilution.fitting.sample_fit import SampleFit
from cellkin.dilution.statistics import STATISTIC_BOUNDS

# A factor or annotation with one of these names gets a prefix, because a result table has that column.
_RESULT_COLUMNS = frozenset(
    {
        *STATISTIC_BOUNDS,
        *("animal", "donor", "condition", "time", "replicate", "statistic", "estimate", "lower", "upper"),
        *("interval", "divisions", "peak", "alpha", "draws", "effective_draws", "converged", "intercept"),
        *("points", "is_linear", "linearity_p_value", "events", "dim", "has_peaks", "blurred", "undivided"),
        *("of_control", "ratio", "width", "background", "outliers", "doublets", "dispersion", "gaussians"),
        *("log_likelihood", "cells", "cohort_number", "cohort_lower", "cohort_upper", "loss", "loss_lower"),
        *(
            "loss_upper",
            "tube",
            "role",
            "status",
            "reason",
            "gated_events",
            "median",
            "saturated",
            "singlets",
        ),
        *("live", "stable_flow"),
    }
)
_RENAMED_COLUMN_PREFIX = "sheet_"
_BOOLEAN_LEVELS = ("yes", "no", "true", "false")


@dataclass(frozen=True)
class ReplicateFit:
    """One replicate's fit.

    Attributes
    ----------
    fit, key
        The estimate, and the replicate that it describes.
    control_id
        A value that is equal for replicates with the same undivided control.
    cell_count
        Absolute number of cells, or NaN.
    """

    fit: SampleFit
    key: ReplicateKey
    control_id: Hashable = None
    cell_count: float = math.nan


def group_replicates(replicates: Iterable[ReplicateFit]) -> dict[ReplicateKey, list[ReplicateFit]]:
    """Group `replicates` by `ReplicateKey.group`, in order of first appearance."""
    groups = defaultdict(list)
    for replicate in replicates:
        groups[replicate.key.group].append(replicate)
    return dict(groups)


def get_column_name(sheet_column: str) -> str:
    """Return the name under which a column of the user's table appears in the result tables."""
    return _RENAMED_COLUMN_PREFIX + sheet_column if sheet_column in _RESULT_COLUMNS else sheet_column


def build_group_columns(key: ReplicateKey) -> dict[str, float | str]:
    """Return the leading columns of the table rows that describe the group of `key`."""
    factors = {get_column_name(name): level for name, level in key.factors}
    return {"condition": key.condition, **factors, "time": key.time}


def drop_blank_key_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the condition and time columns of an experiment that has none."""
    return table.drop(
        columns=[name for name in ("condition", "time") if name in table and (table[name] == "").all()]
    )


def format_group_title(key: ReplicateKey) -> str:
    """Return a title such as "wt, dose 10, day 7", which omits empty fields."""
    levels = [
        level if level[0].isalpha() and level.casefold() not in _BOOLEAN_LEVELS else f"{name} {level}"
        for name, level in key.factors
        if level
    ]
    time_text = key.time if isinstance(key.time, str) else f"day {key.time:.4g}"
    return ", ".join(filter(None, (key.condition, *levels, time_text)))


def format_replicate_title(key: ReplicateKey) -> str:
    """Return a title such as "m1 (wt, day 7)"."""
    group_title = format_group_title(key)
    return f"{key.animal} ({group_title})" if group_title else key.animal


def prefix_title(title: str, text: str) -> str:
    return f"{title}: {text}" if title else text


def read_keys(table: pd.DataFrame, factors: Sequence[str]) -> list[ReplicateKey]:
    """Return the key of each row of a result table. `factors` is `Divisions.factors`."""
    columns = table.reindex(columns=["animal", "condition", "time", *factors]).astype(object).fillna("")
    names = [name.removeprefix(_RENAMED_COLUMN_PREFIX) for name in factors]
    return [
        ReplicateKey(animal, condition, time, tuple(zip(names, levels, strict=True)))
        for animal, condition, time, *levels in columns.itertuples(index=False)
    ]


def iter_groups(table: pd.DataFrame, factors: Sequence[str]) -> Iterator[tuple[ReplicateKey, pd.DataFrame]]:
    """Yield the key and the rows of each group in a result table, in order of first appearance."""
    row_indices = defaultdict(list)
    for row_index, key in enumerate(read_keys(table, factors)):
        row_indices[key.group].append(row_index)
    for key, indices in row_indices.items():
        yield key, table.iloc[indices]
