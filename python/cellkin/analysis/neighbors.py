"""The nearest relatives of each cell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_integer
from cellkin.analysis.ensemble import TreeEnsemble, compute_offsets, concatenate_columns, create_ensemble
from cellkin.analysis.lineage import LineageLike
from cellkin.analysis.result import AnalysisResult
from cellkin.errors import InputError, ResourceLimitError
from cellkin.io.cell_join import CellKeys, find_cell_rows, get_obs_keys

# Each draw may add new neighbors, so the size of the graph grows with the cells of all draws.
GRAPH_CELL_BUDGET = 1_000_000
_DEFAULT_NEIGHBOR_COUNT = 10
# By default, the neighbors are at most this fraction of a colony, so that they are closer than average.
_MAX_DEFAULT_NEIGHBOR_FRACTION = 0.25
_MAX_EDGE_COUNT = 200_000_000


class NeighborGraph(NamedTuple):
    """The probability that a column's cell is a neighbor of a row's, and the distance of each entry."""

    probabilities: sparse.csr_array
    distances: FloatArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreeNeighbors(AnalysisResult, kind="analysis.neighbors"):
    """The nearest relatives of each cell, as a table and as sparse matrices.

    Attributes
    ----------
    cells
        The `colony` and `cell` of each row and column of the matrices.
    neighbors
        One row per `colony`, `cell` and `neighbor`: the `probability` that it is among the nearest, its mean
        `distance` in the trees in which it is, and the `row` and `column` of the entry.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> ck.analysis.find_tree_neighbors(tree).distances.toarray()[0].tolist()
    [0.0, 2.0, 0.0, 0.0]
    """

    cells: pd.DataFrame
    neighbors: pd.DataFrame

    @cached_property
    def connectivities(self) -> sparse.csr_array:
        """The cells-by-cells matrix of `probability`."""
        return self._build_matrix("probability", np.arange(len(self.cells)), len(self.cells))

    @cached_property
    def distances(self) -> sparse.csr_array:
        """The cells-by-cells matrix of `distance`."""
        return self._build_matrix("distance", np.arange(len(self.cells)), len(self.cells))

    def write_obsp(self, adata: Any, *, key: str = "tree") -> None:
        """Add the matrices to an AnnData in place, under the names that scanpy and pycea read.

        Parameters
        ----------
        adata
            An AnnData or TreeData. Its cells are matched by name.
        key
            The prefix of ``obsp["tree_connectivities"]`` and ``obsp["tree_distances"]``.

        Raises
        ------
        InputError
            If `adata` is not an AnnData, or has none of the cells.

        Examples
        --------
        >>> import anndata
        >>> adata = anndata.AnnData(obs=pd.DataFrame(index=["c", "b", "a"]))
        >>> ck.analysis.find_tree_neighbors(ck.Tree.from_newick("((a,b),c);")).write_obsp(adata)
        >>> adata.obsp["tree_connectivities"].toarray()[2].tolist()
        [0.0, 1.0, 0.0]
        """
        if not hasattr(adata, "obsp"):
            raise InputError(f"adata must be an AnnData or TreeData object; got {type(adata).__name__}")
        targets = CellKeys.from_names(self.cells["colony"], self.cells["cell"])
        obs_rows = find_cell_rows(get_obs_keys(adata.obs), targets, "adata")
        for name, column in (("connectivities", "probability"), ("distances", "distance")):
            adata.obsp[f"{key}_{name}"] = sparse.csr_matrix(self._build_matrix(column, obs_rows, adata.n_obs))

    def _build_matrix(self, column: str, cell_indices: NDArray[np.intp], size: int) -> sparse.csr_array:
        rows, columns = cell_indices[self.neighbors["row"]], cell_indices[self.neighbors["column"]]
        is_kept = (rows >= 0) & (columns >= 0)
        values = self.neighbors[column].to_numpy()[is_kept]
        return sparse.csr_array((values, (rows[is_kept], columns[is_kept])), shape=(size, size))

    def __repr__(self) -> str:
        return self._format_summary("Nearest relatives", self.neighbors)


def find_tree_neighbors(
    lineage: LineageLike,
    *,
    neighbor_count: int | None = None,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> TreeNeighbors:
    """Find the nearest relatives of each cell, by path length. Without lengths, each branch counts as 1.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    neighbor_count
        Neighbors per cell in each tree. The default is 10, or a quarter of a smaller colony. Ties are broken
        at random.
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
    TreeNeighbors

    Raises
    ------
    InputError
        If an argument is invalid, or the trees would have more than 200 million neighbors in total.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> ck.analysis.find_tree_neighbors(tree, neighbor_count=1).neighbors["neighbor"].tolist()
    ['b', 'a', 'd', 'c']
    """
    ensemble = create_ensemble(
        lineage,
        draws=draws,
        trust_trees=trust_trees,
        seed=seed,
        threads=threads,
        total_cell_budget=GRAPH_CELL_BUDGET,
    )
    graph = build_neighbor_graph(ensemble, np.ones(ensemble.cell_offsets[-1], bool), neighbor_count)
    entries = graph.probabilities.tocoo()
    neighbors = {
        "colony": ensemble.get_colony_names(ensemble.lineage.nodes.cell_colony_indices[entries.row]),
        "cell": ensemble.get_cell_names(entries.row),
        "neighbor": ensemble.get_cell_names(entries.col),
        "probability": entries.data,
        "distance": graph.distances,
        "row": entries.row,
        "column": entries.col,
    }
    return TreeNeighbors(
        cells=ensemble.build_cell_table(),
        neighbors=pd.DataFrame(neighbors, copy=False),
        **ensemble.build_common_fields(),
    )


def build_neighbor_graph(
    ensemble: TreeEnsemble, is_included: NDArray[np.bool_], neighbor_count: int | None
) -> NeighborGraph:
    """Average the nearest-neighbor graph of the included cells over the draws."""
    cell_counts = np.add.reduceat(is_included, ensemble.cell_offsets[:-1], dtype=np.intp)
    if neighbor_count is None:
        counts = np.clip(cell_counts * _MAX_DEFAULT_NEIGHBOR_FRACTION, 1, _DEFAULT_NEIGHBOR_COUNT).astype(int)
    else:
        counts = np.minimum(validate_integer("neighbor_count", neighbor_count, 1), cell_counts)
    if (edge_count := ensemble.draw_count * (counts @ cell_counts)) > _MAX_EDGE_COUNT:
        raise ResourceLimitError(
            f"the trees would have {edge_count:,} neighbors, over the limit of {_MAX_EDGE_COUNT:,}; lower "
            "neighbor_count or draws"
        )
    parts = []
    for chunk in ensemble.iterate_chunks():
        rows = chunk.core.find_neighbors(is_included[chunk.cells], counts[chunk.colonies].tolist(), chunk.job)
        parts.append({**rows, "neighbors": rows["neighbors"].view(np.int32) + int(chunk.cells.start)})
    arrays = concatenate_columns(parts)
    offsets = compute_offsets(arrays["counts"]).astype(np.int32)
    shape = (len(is_included), len(is_included))
    probabilities = sparse.csr_array((arrays["probabilities"], arrays["neighbors"], offsets), shape=shape)
    return NeighborGraph(probabilities, arrays["distances"])
