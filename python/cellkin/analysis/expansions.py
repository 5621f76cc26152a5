"""Clonal expansions: clades with more cells than neutral growth explains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_float, validate_integer
from cellkin.analysis.ensemble import (
    LengthKind,
    TreeEnsemble,
    create_ensemble,
    summarize_draws,
    validate_level,
)
from cellkin.analysis.identical_cells import CellGroups
from cellkin.analysis.lineage import LineageLike
from cellkin.analysis.result import AnalysisResult
from cellkin.tree import Tree, Trees

# The prior odds that a colony has an expansion.
_PRIOR_ODDS = 1.0
_MIN_PROBABILITY = 0.5
_CLADE_DTYPES = {
    "colony": "str",
    **dict.fromkeys(["clade", "cells"], "int64"),
    **dict.fromkeys(["fraction", "probability", "time", "time_lower", "time_upper"], "float64"),
    "node": "int64",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Expansions(AnalysisResult, kind="analysis.expansions"):
    """The probability that each cell is in a clonal expansion, and the probable expansions.

    Attributes
    ----------
    cells
        `colony`, `cell`, `expansion_probability`, and the `clade` that the cell is assigned to, or 0.
    clades
        One row per expansion: `colony`, its number `clade`, its `cells` and their `fraction` of the colony,
        their mean `probability`, the `time` of its founder's split from 0 to 1 with `time_lower` and
        `time_upper`, and the `node` of `trees` whose clade best matches its cells.
    nodes
        The test of Yang et al. (2022) on `trees`, for comparison: `colony`, `node`, `cells`, and the
        unadjusted `p_value` of the clade's size among its siblings.
    trees
        The point estimates.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> len(ck.analysis.detect_expansions(tree).clades)
    0
    """

    cells: pd.DataFrame
    clades: pd.DataFrame
    nodes: pd.DataFrame
    trees: Trees

    def __repr__(self) -> str:
        counts = f"{len(self.clades):,} in {self.clades['colony'].nunique():,} of {len(self.colonies):,}"
        return self._format_summary(f"Expansions: {counts} colonies", self.clades)


def detect_expansions(
    lineage: LineageLike,
    *,
    min_cells: int = 10,
    min_fraction: float = 0.02,
    level: float = 0.95,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> Expansions:
    """Find clades that outgrew the lineages alive at their origin.

    The null model is any growth in which contemporaneous lineages are exchangeable, whatever the death rate
    and the sampling fraction. The evidence is a clade's size and, in a binary tree with times, the rate at
    which it splits. The probabilities account for the search over all clades. Trees without times are
    analyzed by their topology, with less power.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    min_cells, min_fraction
        The minimum size of an expansion, and of the rest of its colony, in cells and as a fraction.
    level
        Level of the intervals, in (0, 1).
    draws
        Posterior trees per colony. The default is 100, or fewer for large inputs.
    trust_trees
        Whether to treat the best trees of a reconstruction as true.
    seed
        The seed of tie-breaking and resampling. The posterior trees depend on the seed of their run.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    Expansions

    Raises
    ------
    InputError
        If an argument is invalid.

    References
    ----------
    Yang et al. (2022), doi:10.1016/j.cell.2022.04.015.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> ck.analysis.detect_expansions(tree).cells["expansion_probability"].tolist()
    [0.0, 0.0, 0.0, 0.0]
    """
    min_cells = validate_integer("min_cells", min_cells, 2)
    min_fraction = validate_float("min_fraction", min_fraction, 0, 0.5)
    level = validate_level(level)
    ensemble = create_ensemble(lineage, draws=draws, trust_trees=trust_trees, seed=seed, threads=threads)
    min_sizes = np.maximum(min_cells, np.ceil(min_fraction * ensemble.lineage.cell_counts)).astype(int)
    trees = ensemble.lineage.trees
    colony_names = list(trees)
    probabilities = np.empty(ensemble.cell_offsets[-1])
    clade_numbers = np.zeros(len(probabilities), np.int64)
    clade_rows: list[tuple[Any, ...]] = []
    for chunk in ensemble.iterate_chunks():
        arrays = chunk.core.detect_expansions(min_sizes[chunk.colonies].tolist(), _PRIOR_ODDS, chunk.job)
        groups = ensemble.group_identical_cells(chunk)
        probabilities[chunk.cells] = groups.average(chunk.split_draws(arrays["probabilities"]).mean(axis=0))
        labels, times = chunk.split_draws(arrays["labels"]), chunk.split_draws(arrays["times"])
        for index, colony in enumerate(range(chunk.colonies.start, chunk.colonies.stop)):
            columns = slice(*chunk.cell_offsets[index : index + 2])
            cells = slice(*ensemble.cell_offsets[colony : colony + 2])
            clades = _group_expanded_cells(
                probabilities[cells], labels[:, columns], groups.select(columns), min_sizes[colony]
            )
            for number, members in enumerate(sorted(clades, key=len, reverse=True), 1):
                clade_numbers[cells][members] = number
                origin = [np.nan] * 3
                if ensemble.length_kinds[colony] == LengthKind.TIME:
                    origin = _estimate_origin(
                        labels[:, columns][:, members], times[:, columns][:, members], level
                    )
                name = colony_names[colony]
                size = (len(members), len(members) / chunk.cell_counts[index])
                node = _find_matching_node(trees[name], members)
                clade_rows.append((name, number, *size, probabilities[cells][members].mean(), *origin, node))
    clade_columns = {
        name: pd.Series([row[index] for row in clade_rows], dtype=dtype)
        for index, (name, dtype) in enumerate(_CLADE_DTYPES.items())
    }
    return Expansions(
        cells=ensemble.build_cell_table(expansion_probability=probabilities, clade=clade_numbers),
        clades=pd.DataFrame(clade_columns),
        nodes=_test_sibling_sizes(ensemble, min_cells),
        trees=trees.with_source(None),
        **ensemble.build_common_fields(
            ensemble.describe_untimed_trees("so expansions were detected from the topology, with less power")
        ),
    )


def _group_expanded_cells(
    probabilities: FloatArray, labels: NDArray[np.uint8], groups: CellGroups, min_size: int
) -> Iterator[NDArray[np.intp]]:
    """Group the probable cells that share an expansion in most draws. `labels` has one row per draw."""
    remaining = np.flatnonzero(probabilities >= _MIN_PROBABILITY)
    while len(remaining) >= min_size:
        remaining_labels = labels[:, remaining]
        # The center is the cell that shares an expansion with the most others.
        companion_counts = sum(np.where(row > 0, np.bincount(row)[row], 0) for row in remaining_labels)
        center_labels = remaining_labels[:, np.argmax(companion_counts), None]
        shared_counts = ((remaining_labels == center_labels) & (center_labels > 0)).sum(axis=0)
        is_member = groups.select(remaining).average(2.0 * shared_counts) > np.count_nonzero(center_labels)
        if is_member.sum() < min_size:
            return
        yield remaining[is_member]
        remaining = remaining[~is_member]


def _estimate_origin(labels: NDArray[np.uint8], times: FloatArray, level: float) -> list[float]:
    """Summarize the time of the expansion that has the most of the cells in each draw."""
    origins = [
        row_times[np.argmax(row == 1 + np.bincount(row)[1:].argmax())]
        for row, row_times in zip(labels, times, strict=True)
        if row.any()
    ]
    return [float(values[0]) for values in summarize_draws(np.array(origins), level).values()]


def _find_matching_node(tree: Tree, cells: NDArray[np.intp]) -> int:
    """Find the node whose clade has the largest Jaccard index with the ascending `cells`."""
    first_cells = np.cumsum(tree.is_leaf) - tree.is_leaf
    shared_counts = np.searchsorted(cells, first_cells + tree.size) - np.searchsorted(cells, first_cells)
    return int(np.argmax(shared_counts / (tree.size + len(cells) - shared_counts)))


def _test_sibling_sizes(ensemble: TreeEnsemble, min_cells: int) -> pd.DataFrame:
    """Compute the probability of each clade's size or more, if its parent's cells are divided uniformly."""
    table = ensemble.lineage.nodes
    sizes = np.concatenate([tree.size for tree in ensemble.lineage.trees.values()], dtype=np.int64)
    nodes = np.flatnonzero((sizes >= min_cells) & ~table.is_root)
    parents = table.parents[nodes]
    sibling_counts = np.bincount(table.parents + 1)[parents + 1] - 1

    def compute_log_falling_factorial(counts: NDArray[np.int64]) -> FloatArray:
        return np.asarray(special.gammaln(counts + 1) - special.gammaln(counts - sibling_counts + 1))

    log_p_values = compute_log_falling_factorial(sizes[parents] - sizes[nodes])
    log_p_values -= compute_log_falling_factorial(sizes[parents] - 1)
    colony_indices = table.node_colony_indices[nodes]
    columns = {
        "colony": ensemble.get_colony_names(colony_indices),
        "node": nodes - table.root_indices[colony_indices],
        "cells": sizes[nodes],
        "p_value": np.exp(log_p_values),
    }
    return pd.DataFrame(columns)
