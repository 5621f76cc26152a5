"""Values for the leaves and nodes of a tree: annotations, clades and ancestral states."""

import heapq
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin.errors import InputError
from cellkin.io.annotations import AnnotationSource, read_annotations
from cellkin.plot.colors import PALETTE
from cellkin.plot.readout_colors import find_leaf_rows
from cellkin.reconstruction.parsimony import ancestral_states
from cellkin.recording import Characters, Recording
from cellkin.tables.table import Table
from cellkin.tree import Tree

_MISSING_LABELS = ("", "NA", "nan")


def get_leaf_values(
    tree: Tree, recording: Recording | None, annotations: AnnotationSource | None, column: str
) -> pd.Series[Any]:
    """Return a column of `annotations`, or else of the recording's metadata, in the order of the leaves."""
    if annotations is not None:
        source = read_annotations(annotations, column)
        colony = tree.names[0] if recording is None else recording.colonies[0]
        rows = source.find_rows([colony] * int(tree.size[0]), tree.leaves)
        table = source.get_column(column)
        values = pd.Series(table.infer_values(table.columns[0]))
    elif recording is not None:
        metadata = recording.metadata
        rows = find_leaf_rows(tree, recording)
        values = metadata[
            Table.from_frame(metadata.head(1), "the recording's metadata").require_column(column)
        ]
    else:
        raise InputError(f"column {column!r} needs annotations, or the colony's recording with that metadata")
    return select_rows(values, rows)


def select_rows(values: pd.Series[Any], rows: NDArray[np.intp]) -> pd.Series[Any]:
    """Select `rows` by position. The value is missing for row -1, and for a label such as "NA"."""
    values = values.reset_index(drop=True).reindex(rows).reset_index(drop=True)
    return values if values.dtype.kind in "iufb" else values.mask(values.isin(_MISSING_LABELS))


def is_continuous(values: pd.Series[Any]) -> bool:
    """Test whether `values` need a color bar. Labels and a few distinct integers are categories."""
    observed = values.dropna()
    return values.dtype.kind in "iuf" and bool((observed % 1 != 0).any() or observed.nunique() > len(PALETTE))


def compute_clade_means(tree: Tree, leaf_values: pd.Series[Any]) -> pd.Series[Any]:
    """Return the mean over the observed leaves of each node's clade."""
    values = leaf_values.to_numpy(float, na_value=np.nan)
    starts = np.cumsum(tree.is_leaf) - tree.is_leaf
    sums, counts = (np.concatenate([[0], np.nancumsum(terms)]) for terms in (values, ~np.isnan(values)))
    clade_counts = counts[starts + tree.size] - counts[starts]
    clade_sums = sums[starts + tree.size] - sums[starts]
    return pd.Series(
        np.divide(clade_sums, clade_counts, out=np.full(len(starts), np.nan), where=clade_counts > 0)
    )


def infer_node_labels(tree: Tree, leaf_labels: pd.Series[Any]) -> pd.Series[Any]:
    """Return one assignment of labels to the nodes that has the fewest changes (Fitch parsimony)."""
    codes, labels = pd.factorize(leaf_labels, sort=True)
    states = ancestral_states(tree, Characters(pd.DataFrame({"label": codes}, tree.leaves)), costs="fitch")
    return pd.Series(labels).reindex(states["label"]).reset_index(drop=True)


def label_largest_clades(tree: Tree, clade_count: int) -> NDArray[np.intp]:
    """Split the largest clade until there are `clade_count`, and return each node's clade, or -1 for none."""
    heap = [(-int(tree.size[0]), 0)]
    while len(heap) < clade_count and not tree.is_leaf[heap[0][1]]:
        _, node = heapq.heappop(heap)
        for child in tree.get_children(node).tolist():
            heapq.heappush(heap, (-int(tree.size[child]), child))
    leaf_nodes = np.flatnonzero(tree.is_leaf)
    clade_indices = np.full(len(tree.parent), -1)
    # A polytomy can give more clades than requested, and the smallest are left out.
    for clade_index, root in enumerate(sorted(node for _, node in heapq.nsmallest(clade_count, heap))):
        last_leaf = leaf_nodes[np.searchsorted(leaf_nodes, root) + tree.size[root] - 1]
        clade_indices[root : last_leaf + 1] = clade_index
    return clade_indices
