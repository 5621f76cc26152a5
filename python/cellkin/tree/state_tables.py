"""The columns of tables of cells and ancestors with state probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellkin._util.names import as_name_array
from cellkin.tree.node_table import NodeTable


def build_ancestor_columns(nodes: NodeTable) -> dict[str, Any]:
    """Build the `colony`, the preorder index `node` and the `support` of each internal node."""
    internal_nodes = np.flatnonzero(~nodes.is_leaf)
    colony_indices = nodes.node_colony_indices[internal_nodes]
    return {
        "colony": nodes.colony_names.take(colony_indices).to_pandas(),
        "node": internal_nodes - nodes.root_indices[colony_indices],
        "support": nodes.supports[internal_nodes],
    }


def build_state_columns(state_names: Sequence[str], probabilities: NDArray[np.floating]) -> dict[str, Any]:
    """Build the column of the most probable state, blank for a row of NaN, and one column per state."""
    state_indices = np.where(np.isnan(probabilities[:, 0]), len(state_names), probabilities.argmax(axis=1))
    columns = {f"p_{name}": column for name, column in zip(state_names, probabilities.T, strict=True)}
    return {"state": as_name_array([*state_names, ""]).take(state_indices).to_pandas(), **columns}
