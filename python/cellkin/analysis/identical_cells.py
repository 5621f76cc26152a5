"""Groups of cells that the posterior cannot distinguish, over which per-cell results are averaged.

Such cells have equal posterior expectations. A few chains seldom exchange them, so without the average, their
results would differ by Monte Carlo error alone.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from cellkin.analysis.lineage import Lineage
from cellkin.recording import Characters
from cellkin.tree.node_table import NodeTable


@dataclass(frozen=True, eq=False)
class CellGroups:
    """The group of each cell, numbered from 0, or None if every cell is distinct."""

    labels: NDArray[np.intp] | None

    def select(self, cells: slice | NDArray[np.intp]) -> CellGroups:
        return self if self.labels is None else CellGroups(pd.factorize(self.labels[cells])[0])

    def average[Scalar: np.floating](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Replace each row of `values` with the mean of its group."""
        if self.labels is None:
            return values
        weights = (1 / np.bincount(self.labels)[self.labels]).astype(values.dtype)
        means = sparse.csr_array((weights, (self.labels, np.arange(len(weights))))) @ values
        return np.asarray(means[self.labels])


def group_identical_cells(lineage: Lineage, colonies: list[str]) -> CellGroups:
    """Group the cells of `colonies` that have equal characters and are siblings in the point estimate.

    Cells with equal characters are not siblings if a given topology or imaging scores distinguish them.
    """
    recording = getattr(lineage.source, "recording", None)
    if not isinstance(recording, Characters):
        return CellGroups(None)
    recording = recording.select(colonies)
    nodes = NodeTable.from_trees(lineage.trees.select(colonies))
    cells = pd.MultiIndex.from_frame(pd.DataFrame(nodes.build_cell_id_columns()))
    rows = pd.MultiIndex.from_frame(recording.metadata[["colony", "cell"]].astype("str")).get_indexer(cells)
    row_hashes = pd.util.hash_pandas_object(pd.DataFrame(recording.states), index=False).to_numpy()[rows]
    parents = np.where(nodes.is_root, np.arange(nodes.node_count), nodes.parents)[nodes.is_leaf]
    return CellGroups(pd.factorize(parents * len(rows) + pd.factorize(row_hashes)[0])[0])
