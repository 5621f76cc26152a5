"""Path lengths between cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_instance, validate_integer
from cellkin.analysis.ensemble import (
    DrawChunk,
    TreeEnsemble,
    compute_offsets,
    concatenate_columns,
    create_ensemble,
    summarize_draws,
    validate_level,
)
from cellkin.analysis.lineage import LineageLike
from cellkin.analysis.result import AnalysisResult
from cellkin.errors import InputError

_BLOCK_VALUE_COUNT = 5_000_000
_MAX_PAIR_COUNT = 100_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreeDistances(AnalysisResult, kind="analysis.distances"):
    """Path lengths between cells, in the unit of the branch lengths, or in branches if there are none.

    Attributes
    ----------
    pairs
        `colony`, the cells `first` and `second`, the mean `estimate` of their distance with `lower` and
        `upper`, and `mrca_depth`, the mean distance from the founder to their common ancestor.
    cells
        `colony`, `cell`, and its `mean_distance` to all other cells of the colony.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> ck.analysis.compute_tree_distances(tree).pairs["mrca_depth"].tolist()
    [3.0, 1.0, 1.0, 1.0, 1.0, 2.0]
    """

    pairs: pd.DataFrame
    cells: pd.DataFrame

    def to_matrix(self, colony: str | None = None) -> pd.DataFrame:
        """Arrange the distances of one colony as a symmetric matrix.

        Parameters
        ----------
        colony
            The colony. It may be omitted if there is only one.

        Returns
        -------
        pandas.DataFrame
            Cells by cells.

        Raises
        ------
        InputError
            If `colony` is unknown, or `pairs` lacks some pair of its cells.

        Examples
        --------
        >>> tree = ck.Tree.from_newick("((a,b),c);")
        >>> ck.analysis.compute_tree_distances(tree).to_matrix().loc["a"].tolist()
        [0.0, 2.0, 3.0]
        """
        if colony is None and len(self.colonies) == 1:
            colony = self.colonies["colony"].iloc[0]
        cells = pd.Index(self.cells["cell"][self.cells["colony"] == str(colony)])
        if cells.empty:
            raise InputError(f"colony must name one of the result's colonies; got {colony!r}")
        pairs = self.pairs[self.pairs["colony"] == str(colony)]
        if len(pairs) < (pair_count := len(cells) * (len(cells) - 1) // 2):
            raise InputError(
                f"the result has {len(pairs):,} of the {pair_count:,} pairs of colony {colony!r}; "
                "raise max_pairs"
            )
        first, second = (cells.get_indexer(pd.Index(pairs[side])) for side in ("first", "second"))
        matrix = np.where(np.eye(len(cells), dtype=bool), 0, np.nan)
        matrix[first, second] = matrix[second, first] = pairs["estimate"]
        return pd.DataFrame(matrix, cells, cells)

    def __repr__(self) -> str:
        return self._format_summary("Tree distances", self.pairs)


def compute_tree_distances(
    lineage: LineageLike,
    *,
    pairs: pd.DataFrame | None = None,
    max_pairs: int = 1_000_000,
    level: float = 0.95,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> TreeDistances:
    """Compute the path length between cells of the same colony.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    pairs
        A table of cell names `first` and `second`, and optionally their `colony`. The default is all pairs.
    max_pairs
        If there are more pairs than this and `pairs` is not given, a random sample of this size is used.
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
    TreeDistances

    Raises
    ------
    InputError
        If an argument is invalid, or `pairs` names an unknown cell or cells of two colonies.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> pairs = pd.DataFrame({"first": ["a", "a"], "second": ["b", "d"]})
    >>> ck.analysis.compute_tree_distances(tree, pairs=pairs).pairs["estimate"].tolist()
    [2.0, 6.0]
    """
    level = validate_level(level)
    max_pairs = validate_integer("max_pairs", max_pairs, 0, _MAX_PAIR_COUNT)
    ensemble = create_ensemble(lineage, draws=draws, trust_trees=trust_trees, seed=seed, threads=threads)
    if pairs is None:
        cell_pairs, notes = _list_pairs(ensemble, max_pairs)
    else:
        cell_pairs, notes = _find_pairs(ensemble, validate_instance("pairs", pairs, pd.DataFrame)), []
    colony_indices = ensemble.lineage.nodes.cell_colony_indices[cell_pairs[:, 0]]
    order = np.argsort(colony_indices, kind="stable")
    ordered_pairs = cell_pairs[order]
    parts, mean_distances = [], []
    for chunk in ensemble.iterate_chunks():
        parts.append(measure_pairs(chunk, ordered_pairs, level))
        mean_distances.append(chunk.split_draws(chunk.core.compute_mean_distances(chunk.job)).mean(axis=0))
    inverse_order = np.argsort(order, kind="stable")
    columns = {
        "colony": ensemble.get_colony_names(colony_indices),
        "first": ensemble.get_cell_names(cell_pairs[:, 0]),
        "second": ensemble.get_cell_names(cell_pairs[:, 1]),
        **{name: values[inverse_order] for name, values in concatenate_columns(parts).items()},
    }
    return TreeDistances(
        pairs=pd.DataFrame(columns, copy=False),
        cells=ensemble.build_cell_table(mean_distance=np.concatenate(mean_distances)),
        **ensemble.build_common_fields(notes),
    )


def measure_pairs(chunk: DrawChunk, pairs: NDArray[np.intp], level: float) -> dict[str, FloatArray]:
    """Summarize the distances of those `pairs` of cell indices, ordered by colony, that are in `chunk`."""
    # Bisection is valid although cells are unordered within a colony, because the bounds separate colonies.
    start, end = np.searchsorted(pairs[:, 0], [chunk.cells.start, chunk.cells.stop])
    block_count = 1 + (end - start) * chunk.draw_count // _BLOCK_VALUE_COUNT
    parts = []
    for block in np.array_split(pairs[start:end] - chunk.cells.start, block_count):
        offsets = np.searchsorted(block[:, 0], chunk.cell_offsets)
        local_pairs = block - chunk.cell_offsets[:-1].repeat(np.diff(offsets))[:, None]
        flat = chunk.core.compute_pair_distances(
            np.ascontiguousarray(local_pairs, np.uint32), offsets.tolist(), chunk.job
        )
        values = flat.reshape(chunk.draw_count, len(block), 2)
        parts.append(
            summarize_draws(values[..., 0], level, "mean") | {"mrca_depth": values[..., 1].mean(axis=0)}
        )
    return concatenate_columns(parts)


def _list_pairs(ensemble: TreeEnsemble, max_pair_count: int) -> tuple[NDArray[np.intp], list[str]]:
    """List all pairs within colonies, or a sample of them with a note."""
    cells = np.arange(ensemble.cell_offsets[-1])
    colony_ends = ensemble.cell_offsets[1:][ensemble.lineage.nodes.cell_colony_indices]
    pair_offsets = compute_offsets(colony_ends - cells - 1)
    notes = []
    if (pair_count := pair_offsets[-1]) <= max_pair_count:
        indices = np.arange(pair_count)
    else:
        indices = np.sort(
            np.random.default_rng(ensemble.seed).choice(pair_count, max_pair_count, replace=False)
        )
        notes.append(f"{max_pair_count:,} of the {pair_count:,} pairs were sampled; pass pairs or max_pairs.")
    first = np.searchsorted(pair_offsets, indices, "right") - 1
    return np.column_stack([first, first + 1 + indices - pair_offsets[first]]), notes


def _find_pairs(ensemble: TreeEnsemble, pairs: pd.DataFrame) -> NDArray[np.intp]:
    if pairs.empty or not {"first", "second"} <= set(pairs):
        raise InputError("pairs must have the columns first and second, and at least one row")
    key_columns = ["colony"] if "colony" in pairs else []
    keys = pd.MultiIndex.from_frame(ensemble.build_cell_table()[[*key_columns, "cell"]])
    if not keys.is_unique:
        raise InputError("several colonies have cells of the same name; give pairs a column 'colony'")
    sides = []
    for side in ("first", "second"):
        indices = keys.get_indexer(pd.MultiIndex.from_frame(pairs[[*key_columns, side]].astype("str")))
        if (indices < 0).any():
            name = pairs[side].iloc[int(indices.argmin())]
            raise InputError(f"pairs names the cell {name!r}, which is not in the trees; remove the pair")
        sides.append(indices)
    cell_pairs = np.column_stack(sides)
    colony_pairs = ensemble.lineage.nodes.cell_colony_indices[cell_pairs]
    if (is_unrelated := colony_pairs[:, 0] != colony_pairs[:, 1]).any():
        first, second = pairs[["first", "second"]].iloc[int(is_unrelated.argmax())]
        raise InputError(
            f"pairs joins {first!r} and {second!r}, which are in different colonies; remove the pair"
        )
    return cell_pairs
