"""Conditions: the division of the colonies by a column, and the comparison of their rates."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin.errors import InputError, ResourceLimitError
from cellkin.stats.ratios import Intervals, compare_estimates
from cellkin.switching.expression import Expression
from cellkin.switching.tree_groups import ResolvedLineage

MAX_GROUP_COUNT = 50
_INTERVAL_COLUMNS = ["estimate", "lower", "upper"]
_COMPARISON_COLUMNS = ["from", "to", "first", "second", "ratio", "lower", "upper", "p_value"]


class Condition(NamedTuple):
    """The colonies of one group, and which of all cells are theirs. Without groups, `name` is None."""

    name: str | None
    lineage: ResolvedLineage
    is_selected: NDArray[np.bool_]


def split_conditions(lineage: ResolvedLineage, expression: Expression, column: str | None) -> list[Condition]:
    """Divide the colonies by `column`, which must have one value in each colony."""
    colony_indices = lineage.nodes.cell_colony_indices
    if column is None:
        return [Condition(None, lineage, np.ones(len(colony_indices), bool))]
    codes, labels = expression.read_column(column, has_labels=True)
    by_colony = pd.Series(codes).groupby(colony_indices)
    if (is_invalid := by_colony.nunique().to_numpy() != 1).any():
        colony_index = int(is_invalid.argmax())
        raise InputError(
            f"group_column={column!r} has {by_colony.nunique()[colony_index]} distinct values in colony "
            f"{list(lineage.trees)[colony_index]!r}; give all cells of a colony the same value"
        )
    colony_codes = by_colony.first().to_numpy(np.intp)
    group_codes = np.unique(colony_codes)
    if not labels or len(group_codes) < 2:
        raise InputError(f"group_column={column!r} has one value in all colonies; omit group_column")
    if len(group_codes) > MAX_GROUP_COUNT:
        raise ResourceLimitError(
            f"group_column={column!r} has {len(group_codes):,} groups, but the maximum is {MAX_GROUP_COUNT}; "
            "choose a column of conditions"
        )
    return [
        Condition(
            labels[code], lineage.select_colonies(colony_codes == code), colony_codes[colony_indices] == code
        )
        for code in group_codes
    ]


def compare_groups(rates: pd.DataFrame, level: float) -> pd.DataFrame:
    """Build `Switching.comparisons` from `Switching.rates`, without the column `q_value`."""
    gene_columns = ["gene"] if "gene" in rates else []
    keys = [*gene_columns, "from", "to"]
    tables = []
    for (first_name, first), (second_name, second) in combinations(rates.groupby("group", sort=False), 2):
        both = first.merge(second, on=keys, suffixes=("_first", "_second"))
        numerators, denominators = (
            Intervals(*(both[f"{column}_{side}"].to_numpy() for column in _INTERVAL_COLUMNS))
            for side in ("first", "second")
        )
        ratios, p_values = compare_estimates(numerators, denominators, level)
        columns = dict(
            zip(_COMPARISON_COLUMNS[2:], (first_name, second_name, *ratios, p_values), strict=True)
        )
        tables.append(both[keys].assign(**columns))
    return (
        pd.concat(tables, ignore_index=True)
        if tables
        else pd.DataFrame(columns=[*gene_columns, *_COMPARISON_COLUMNS])
    )
