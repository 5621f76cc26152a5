"""The fitness of each cell, from the branching of its ancestors and relatives."""

from dataclasses import dataclass

import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_choice
from cellkin.analysis.ensemble import (
    DrawChunk,
    LengthKind,
    concatenate_columns,
    create_ensemble,
    summarize_draws,
    validate_level,
)
from cellkin.analysis.fitness_model import estimate_relative_rates
from cellkin.analysis.identical_cells import CellGroups
from cellkin.analysis.lineage import LineageLike
from cellkin.analysis.result import AnalysisResult
from cellkin.tree import Trees

_METHODS = ("auto", "birth_death", "lbi")
# The scale of the local branching index as a fraction of the mean distance between cells, as in pycea.
_LBI_SCALE = 1 / 16


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fitness(AnalysisResult, kind="analysis.fitness"):
    """The fitness of each cell.

    Attributes
    ----------
    cells
        `colony, cell, estimate, lower, upper`.
    method
        ``"birth_death"`` if fitness is the net growth rate relative to the colony's common ancestor, so that
        1 is neutral; ``"lbi"`` if it is the local branching index, which only ranks the cells of a colony.
    trees
        The point estimates.
    level
        The level of the intervals.

    Examples
    --------
    >>> ck.analysis.estimate_fitness(ck.Tree.from_newick("((a,b),c);")).method
    'lbi'
    """

    cells: pd.DataFrame
    method: str
    trees: Trees
    level: float

    @property
    def quantity(self) -> str:
        """What `estimate` measures."""
        return "Local branching index" if self.method == "lbi" else "Relative growth rate"

    def __repr__(self) -> str:
        return self._format_summary(f"{self.quantity}, with {100 * self.level:g}% intervals", self.cells)


def estimate_fitness(
    lineage: LineageLike,
    *,
    method: str = "auto",
    level: float = 0.95,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> Fitness:
    """Estimate how fast the lineage of each cell grows, relative to the common ancestor of its colony.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    method
        ``"birth_death"`` fits a birth-death process with sampling whose growth rate changes by heritable
        jumps, and needs times. ``"lbi"`` computes the local branching index on any tree; its intervals
        reflect only the uncertainty of the tree. ``"auto"`` chooses the first if every tree has times.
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
    Fitness

    Raises
    ------
    InputError
        If an argument is invalid, or `method` is ``"birth_death"`` and no tree has times.

    References
    ----------
    Neher, Russell and Shraiman (2014), doi:10.7554/eLife.03568.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> cells = ck.analysis.estimate_fitness(tree).cells
    >>> bool(((cells["lower"] < 1) & (1 < cells["upper"])).all())
    True
    """
    method = validate_choice("method", method, _METHODS)
    level = validate_level(level)
    ensemble = create_ensemble(lineage, draws=draws, trust_trees=trust_trees, seed=seed, threads=threads)
    notes = []
    if method == "auto":
        notes = ensemble.describe_untimed_trees(
            "so fitness is the local branching index, which only ranks cells"
        )
        method = "lbi" if notes or LengthKind.TIME not in ensemble.length_kinds else "birth_death"
    elif method == "birth_death":
        ensemble = ensemble.require_times()
    estimate_chunk = _compute_branching_index if method == "lbi" else estimate_relative_rates
    columns = concatenate_columns(
        [
            estimate_chunk(chunk, ensemble.group_identical_cells(chunk), level)
            for chunk in ensemble.iterate_chunks()
        ]
    )
    return Fitness(
        cells=ensemble.build_cell_table(**columns),
        method=method,
        trees=ensemble.lineage.trees.with_source(None),
        level=level,
        **ensemble.build_common_fields(notes),
    )


def _compute_branching_index(chunk: DrawChunk, groups: CellGroups, level: float) -> dict[str, FloatArray]:
    indices = chunk.core.compute_local_branching_index(_LBI_SCALE, chunk.job)
    summary = summarize_draws(chunk.split_draws(indices), level, "mean")
    return {name: groups.average(values) for name, values in summary.items()}
