"""Transitions between tissues or cell types: their numbers and times, ancestral states and plasticity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin._util.names import as_name_array
from cellkin._util.progress import ProgressCallback
from cellkin._util.validation import validate_float, validate_instance, validate_integer, validate_seed
from cellkin.analysis.lineage import Lineage, LineageLike, match_annotations, resolve_lineage
from cellkin.analysis.result import AnalysisResult, build_failure_table
from cellkin.analysis.transition_histories import Histories, sample_histories
from cellkin.errors import InputError, ResourceLimitError
from cellkin.io.annotations import AnnotationSource, read_annotations
from cellkin.tables.labels import parse_labels
from cellkin.tree.state_tables import build_ancestor_columns, build_state_columns
from cellkin.tree.traits import DiscreteTrait, build_label_emissions

MAX_LABEL_COUNT = 32
_DRAW_COUNT_RANGE = (10, 10_000)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Transitions(AnalysisResult, kind="analysis.transitions"):
    """The transitions between labels in the history of the sampled cells.

    Each `estimate` is a posterior mean, and `lower` and `upper` bound its credible interval. A time is a
    fraction of the distance from a colony's founder to its deepest cell.

    Attributes
    ----------
    counts
        The edges of the migration graph, one row per ordered pair of labels: `from, to, estimate, lower,
        upper`, the `probability` of at least one such transition and, given that, the median time of the
        first one with its interval: `first_time, first_time_lower, first_time_upper`.
    total
        One row, with the `estimate, lower, upper` of the number of all transitions.
    timing
        The transitions of each pair in ten intervals of time: `from, to, start, end, estimate, lower, upper`.
    states
        One row per `state`: its number of `cells`, and its expected number of `founders`.
    cells
        One row per cell: `colony, cell, label`, the expected `transitions` between the founder and the cell,
        and its `plasticity`: the transitions per branch in the subtree of an ancestor, averaged over the
        cell's ancestors.
    ancestors
        One row per internal node of the trees: `colony`, the preorder index `node`, its `support`, and the
        most probable `state` of the most recent common ancestor of its cells, with one column of
        probabilities per state, such as `p_lung`.
    colonies
        As in `AnalysisResult`, with the `estimate, lower, upper` of the colony's number of transitions.
    column, level
        The arguments of `count_transitions`.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);")
    >>> table = pd.DataFrame({"cell": list("abcd"), "tissue": ["lung", "lung", "lung", "liver"]})
    >>> list(ck.analysis.count_transitions(tree, table, column="tissue").total)
    ['estimate', 'lower', 'upper']
    """

    counts: pd.DataFrame
    total: pd.DataFrame
    timing: pd.DataFrame
    states: pd.DataFrame
    cells: pd.DataFrame
    ancestors: pd.DataFrame
    column: str
    level: float

    def __repr__(self) -> str:
        estimate, lower, upper = self.total.iloc[0]
        interval = f"{100 * self.level:g}% interval {lower:,.0f} to {upper:,.0f}"
        table = self.counts.sort_values("estimate", ascending=False).loc[:, :"first_time"]
        return self._format_summary(f"Transitions of {self.column}: {estimate:,.1f} ({interval})", table)


def count_transitions(
    lineage: LineageLike,
    annotations: AnnotationSource,
    *,
    column: str,
    founder_state: str | None = None,
    draws: int | None = None,
    trust_trees: bool = False,
    level: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Transitions:
    """Count the transitions between labels, such as migrations between tissues, and infer ancestral states.

    The labels follow a Markov chain along the trees. Its rates and its complete history are sampled, and the
    trees of a reconstruction are sampled with them, so that the labels inform the trees.

    Parameters
    ----------
    lineage
        A reconstruction or its directory, or trees that are treated as true, with or without lengths.
    annotations
        A DataFrame or table file with the columns `cell`, optionally `colony`, and `column`; or an AnnData.
    column
        The column of 2 to 32 labels. A blank is an unmeasured cell.
    founder_state
        The label of every founder, such as the site of the primary tumor. By default it is inferred.
    draws
        Number of posterior draws, from 10 to 10,000. By default 400, decreasing to 60 for large inputs.
    trust_trees
        Whether to treat the best trees of a reconstruction as true, which inflates the counts.
    level
        Level of the credible intervals, in (0, 1).
    seed
        Seed of the sampler.
    threads
        Number of threads. By default, the number of cores allocated to the process.
    progress
        A function that is called with the completed fraction.

    Returns
    -------
    Transitions
        The counts and times with their intervals, the ancestral states, and each cell's plasticity.

    Raises
    ------
    InputError
        If no cell matches, the cells have one label or more than 32, or `founder_state` is not a label.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(4), colonies=20)
    >>> table = ck.switching.simulate(trees, unit="generations", rates=(0.05, 0), founder_state="low")
    >>> result = ck.analysis.count_transitions(trees, table, column="true_state", founder_state="low")
    >>> result.counts.sort_values("estimate")["to"].tolist()
    ['low', 'high']
    """
    level = validate_float("level", level, 0, 1, strict=True)
    draws = None if draws is None else validate_integer("draws", draws, *_DRAW_COUNT_RANGE)
    resolved = resolve_lineage(lineage, trust_trees=trust_trees)
    table = read_annotations(annotations, validate_instance("column", column, str))
    match = match_annotations(resolved, table)
    codes, all_labels = parse_labels(table.get_column(column), column)
    cell_codes = np.where(match.rows < 0, np.nan, codes[match.rows])
    labels, trait = _build_trait(cell_codes, all_labels, column, founder_state)
    histories = sample_histories(
        resolved, trait, draw_count=draws, seed=validate_seed(seed), threads=threads, progress=progress
    )
    return Transitions(
        **_build_count_tables(histories, labels, level),
        **_build_node_tables(resolved, histories, labels, trait),
        colonies=pd.DataFrame(
            {
                "colony": list(resolved.trees),
                "cells": resolved.cell_counts,
                "draws": 0 if resolved.source is None else len(histories.colony_counts),
                **_summarize_counts(histories.colony_counts, level),
            }
        ),
        failures=build_failure_table({}),
        notes=(*resolved.notes, *match.notes, *histories.notes),
        column=column,
        level=level,
    )


def _build_trait(
    cell_codes: FloatArray, all_labels: Sequence[str], column: str, founder_state: str | None
) -> tuple[list[str], DiscreteTrait]:
    """Keep the labels of the cells and of the founders, which may occur only in other rows of the table."""
    codes = np.unique(cell_codes[~np.isnan(cell_codes)])
    if founder_state is not None:
        if validate_instance("founder_state", founder_state, str) not in all_labels:
            raise InputError(
                f"founder_state must be one of the labels {format_list(list(all_labels), 10)}; got "
                f"{founder_state!r}; if no sampled cell has that label, add a row with it to the annotations"
            )
        codes = np.union1d(codes, all_labels.index(founder_state))
    labels = [all_labels[int(code)] for code in codes]
    if len(labels) < 2:
        found = f"only the label {labels[0]!r}" if labels else "no labels"
        raise InputError(f"the cells of the trees have {found} in {column!r}; choose a column that varies")
    if len(labels) > MAX_LABEL_COUNT:
        raise ResourceLimitError(
            f"{column!r} has {len(labels):,} distinct labels, but the maximum is {MAX_LABEL_COUNT}; merge "
            "some labels or, for numbers, use estimate_ancestral_values (cellkin analyze ancestors)"
        )
    trait = DiscreteTrait(
        emissions=build_label_emissions(len(labels)),
        # NaN sorts after every code, to the row of unmeasured cells.
        observations=np.searchsorted(codes, cell_codes).astype(np.uint32),
        is_allowed=~np.eye(len(labels), dtype=bool),
        founder_state=None if founder_state is None else labels.index(founder_state),
    )
    return labels, trait


def _summarize_counts(draws: np.ndarray, level: float) -> dict[str, FloatArray]:
    """Summarize counts whose first axis is the draw. The bounds are integers that contain the mean."""
    means = draws.mean(axis=0).ravel()
    lower = np.quantile(draws, (1 - level) / 2, axis=0, method="lower").ravel()
    upper = np.quantile(draws, (1 + level) / 2, axis=0, method="higher").ravel()
    return {
        "estimate": means,
        "lower": np.minimum(lower, np.floor(means)),
        "upper": np.maximum(upper, np.ceil(means)),
    }


def _build_count_tables(histories: Histories, labels: Sequence[str], level: float) -> dict[str, Any]:
    sources, targets = np.nonzero(~np.eye(len(labels), dtype=bool))
    names = np.array(labels, object)
    timed_counts = histories.timed_counts[:, sources, targets]
    pair_counts = timed_counts.sum(axis=2)
    first_times = pd.DataFrame(histories.first_times[:, sources, targets]).replace(np.inf, np.nan)
    median, lower, upper = first_times.quantile([0.5, (1 - level) / 2, (1 + level) / 2]).to_numpy()
    bin_count = timed_counts.shape[2]
    bin_indices = np.tile(np.arange(bin_count), len(sources))
    return {
        "total": pd.DataFrame(_summarize_counts(pair_counts.sum(axis=1), level)),
        "counts": pd.DataFrame(
            {
                "from": names[sources],
                "to": names[targets],
                **_summarize_counts(pair_counts, level),
                "probability": (pair_counts > 0).mean(axis=0),
                "first_time": median,
                "first_time_lower": lower,
                "first_time_upper": upper,
            }
        ),
        "timing": pd.DataFrame(
            {
                "from": names[sources].repeat(bin_count),
                "to": names[targets].repeat(bin_count),
                "start": bin_indices / bin_count,
                "end": (bin_indices + 1) / bin_count,
                **_summarize_counts(timed_counts, level),
            }
        ),
    }


def _build_node_tables(
    lineage: Lineage, histories: Histories, labels: Sequence[str], trait: DiscreteTrait
) -> dict[str, Any]:
    cell_counts = np.bincount(trait.observations, minlength=len(labels) + 1)[:-1]
    probabilities = histories.node_probabilities[~lineage.nodes.is_leaf].astype(np.float64).round(6)
    return {
        "states": pd.DataFrame(
            {"state": labels, "cells": cell_counts, "founders": histories.founder_counts.mean(axis=0)}
        ),
        "cells": lineage.build_cell_table().assign(
            label=as_name_array([*labels, ""]).take(trait.observations).to_pandas(),
            transitions=histories.path_counts,
            plasticity=histories.plasticities,
        ),
        "ancestors": pd.DataFrame(
            build_ancestor_columns(lineage.nodes) | build_state_columns(labels, probabilities)
        ),
    }
