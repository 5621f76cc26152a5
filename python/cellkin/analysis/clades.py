"""The assignment of cells to clades."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellkin._util.validation import validate_float, validate_integer
from cellkin.analysis.ensemble import compute_offsets, concatenate_columns, create_ensemble
from cellkin.analysis.lineage import LineageLike
from cellkin.analysis.result import AnalysisResult
from cellkin.errors import InputError
from cellkin.tree import Trees


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Clades(AnalysisResult, kind="analysis.clades"):
    """A partition of each colony into clades.

    Attributes
    ----------
    cells
        `colony`, `cell`, its `clade`, numbered from 1 by decreasing size within the colony, and `support`:
        the mean Jaccard index between that clade and the cell's clade in each drawn tree.
    clades
        One row per `colony` and `clade`, with its number of `cells` and their mean `support`.
    trees
        The point estimates.

    Examples
    --------
    >>> ck.analysis.assign_clades(ck.Tree.from_newick("((a,b),c);"), count=2).clades["cells"].tolist()
    [2, 1]
    """

    cells: pd.DataFrame
    clades: pd.DataFrame
    trees: Trees

    def __repr__(self) -> str:
        return self._format_summary(f"Clades: {len(self.clades):,}", self.clades)


def assign_clades(
    lineage: LineageLike,
    *,
    time: float | None = None,
    count: int | None = None,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> Clades:
    """Cut each tree at a time, or into a number of clades.

    For a reconstruction, every drawn tree is cut, and the partition that agrees best with the others is
    returned. The summary tree is not cut, because its polytomies would inflate the number of clades.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    time
        One clade per lineage alive at this time, from 0 at the founder to 1 at the end.
    count
        The number of clades per colony. The earliest clade is split first, or without times the largest. If a
        polytomy gives too many, its smallest children form one group.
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
    Clades
        With `time`, a colony whose tree has no times is listed in its `failures`.

    Raises
    ------
    InputError
        If not exactly one of `time` and `count` is given, or `time` is and no tree has times.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> ck.analysis.assign_clades(tree, time=0.6).cells["clade"].nunique()
    3
    """
    if (time is None) == (count is None):
        raise InputError(f"assign_clades requires exactly one of time and count; got {time=}, {count=}")
    time = None if time is None else validate_float("time", time, 0, 1)
    count = None if count is None else validate_integer("count", count, 1)
    ensemble = create_ensemble(lineage, draws=draws, trust_trees=trust_trees, seed=seed, threads=threads)
    if time is not None:
        ensemble = ensemble.require_times()
    chunks = ensemble.iterate_chunks()
    arrays = concatenate_columns([dict(chunk.core.assign_clades(time, count, chunk.job)) for chunk in chunks])
    clades = arrays["clades"].astype(np.int64)
    clade_counts = np.maximum.reduceat(clades, ensemble.cell_offsets[:-1]) + 1
    clade_offsets = compute_offsets(clade_counts)
    clade_indices = clade_offsets[ensemble.lineage.nodes.cell_colony_indices] + clades
    colony_indices = np.arange(len(clade_counts)).repeat(clade_counts)
    sizes = np.bincount(clade_indices)
    clade_columns = {
        "colony": ensemble.get_colony_names(colony_indices),
        "clade": np.arange(len(sizes)) - clade_offsets[colony_indices] + 1,
        "cells": sizes,
        "support": np.bincount(clade_indices, arrays["supports"]) / sizes,
    }
    return Clades(
        cells=ensemble.build_cell_table(clade=clades + 1, support=arrays["supports"]),
        clades=pd.DataFrame(clade_columns),
        trees=ensemble.lineage.trees.with_source(None),
        **ensemble.build_common_fields(),
    )
