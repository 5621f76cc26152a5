"""The nodes of many trees in one set of arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.names import NameArray, as_name_array
from cellkin.errors import InputError
from cellkin.tree.trees import Trees, to_core_forest


@dataclass(frozen=True)
class NodeTable:
    """The nodes of one tree per colony, concatenated, with each tree in preorder.

    A cell is a leaf, and cells are indexed in the order of their nodes.

    Attributes
    ----------
    colony_names
        One name per tree.
    cell_names
        One name per cell, unique within its colony.
    parents
        For each node, the index of its parent in this table, or -1 for a root.
    branch_lengths, supports
        For each node, the length of the branch above it and the support of its clade, or NaN.
    """

    colony_names: NameArray
    cell_names: NameArray
    parents: NDArray[np.int64]
    branch_lengths: FloatArray
    supports: FloatArray

    @classmethod
    def from_trees(cls, trees: Trees) -> NodeTable:
        """Concatenate `trees`. Raise `InputError` if two leaves of one tree have the same name."""
        arrays = to_core_forest(trees).to_node_arrays()
        nodes = cls(
            colony_names=as_name_array(trees),
            cell_names=as_name_array(arrays["leaf_names"]),
            parents=arrays["parents"],
            branch_lengths=arrays["branch_lengths"],
            supports=arrays["supports"],
        )
        _check_unique_cell_names(nodes)
        return nodes

    @property
    def colony_count(self) -> int:
        """The number of trees."""
        return len(self.colony_names)

    @property
    def node_count(self) -> int:
        """The number of nodes of all trees."""
        return len(self.parents)

    @cached_property
    def is_root(self) -> NDArray[np.bool_]:
        """Whether each node is a root."""
        return self.parents < 0

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        """Whether each node is a leaf."""
        child_counts = np.bincount(self.parents + 1, minlength=self.node_count + 1)[1:]
        return np.asarray(child_counts == 0)

    @cached_property
    def root_indices(self) -> NDArray[np.intp]:
        """The node index of the root of each colony."""
        return np.flatnonzero(self.is_root)

    @cached_property
    def node_colony_indices(self) -> NDArray[np.intp]:
        """The colony index of each node."""
        return np.cumsum(self.is_root) - 1

    @cached_property
    def cell_colony_indices(self) -> NDArray[np.intp]:
        """The colony index of each cell."""
        return self.node_colony_indices[self.is_leaf]

    def build_cell_id_columns(self) -> dict[str, pd.Series[str]]:
        """Build the columns `colony` and `cell` of a table with one row per cell."""
        return {
            "colony": self.colony_names.take(self.cell_colony_indices).to_pandas(),
            "cell": self.cell_names.to_pandas(),
        }


def _check_unique_cell_names(nodes: NodeTable) -> None:
    name_codes = nodes.cell_names.dictionary_encode().indices.to_numpy()
    is_duplicate = pd.Index(nodes.cell_colony_indices * len(name_codes) + name_codes).duplicated()
    if is_duplicate.any():
        cell_index = is_duplicate.argmax()
        colony = nodes.colony_names[nodes.cell_colony_indices[cell_index]].as_py()
        cell = nodes.cell_names[cell_index].as_py()
        raise InputError(
            f"the tree of colony {colony!r} has two leaves named {cell!r}; give each leaf a unique name"
        )
