"""Level of detail: the clades of a large tree that are too small to draw become wedges."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.tree.layout import PreorderArrays, TreeLayout

# A clade has its own wedge unless it is this many times smaller than the limit.
_MERGED_SIZE_RATIO = 3


@dataclass(frozen=True)
class CollapsedTree:
    """The branches and wedges that stand for a tree, in the coordinates of its `TreeLayout`.

    A wedge is a clade, or adjacent small clades of one polytomy.
    """

    # The node below each segment, and the segments as ``[[x0, y0], [x1, y1]]``.
    segment_nodes: NDArray[np.intp]
    segments: FloatArray
    # The most recent common ancestor of each wedge, and its apex and two corners as ``[[x, y], ...]``.
    wedge_nodes: NDArray[np.intp]
    wedges: FloatArray


def collapse_clades(tree: PreorderArrays, layout: TreeLayout, max_clade_size: int) -> CollapsedTree:
    """Replace the clades of at most `max_clade_size` leaves by wedges. A size of 1 collapses nothing."""
    parent = tree.parent
    node_count = len(parent)
    if max_clade_size <= 1 or tree.size[0] <= max_clade_size:
        segment_nodes = np.concatenate([np.arange(node_count), np.arange(1, node_count)])
        return CollapsedTree(segment_nodes, layout.segments, np.empty(0, np.intp), np.empty((0, 3, 2)))
    is_expanded = tree.size > max_clade_size
    roots = np.flatnonzero(~is_expanded & is_expanded[parent])
    first_leaves = (np.cumsum(tree.is_leaf) - tree.is_leaf)[roots]
    sizes = tree.size[roots].astype(np.int64)
    # Adjacent small siblings share one wedge, since several would suggest clades that do not exist.
    is_large = _MERGED_SIZE_RATIO * sizes > max_clade_size
    is_start = np.diff(parent[roots], prepend=-1) != 0
    is_start |= is_large | np.roll(is_large, 1)
    starts = np.flatnonzero(is_start)
    parents = parent[roots[starts]]
    is_single_clade = np.diff(starts, append=len(roots)) == 1
    wedge_nodes = np.where(is_single_clade, roots[starts], parents)
    top = first_leaves[starts] - 0.5
    bottom = top + np.add.reduceat(sizes, starts)
    middle = (top + bottom) / 2
    stem_x = layout.x[parents]
    apex_x = layout.x[wedge_nodes]
    tip_x = np.maximum.reduceat(layout.x[tree.is_leaf], first_leaves[starts])
    # Leaves have no clade below them, so their wedge starts where their branches do.
    apex_x = np.where(apex_x < tip_x, apex_x, stem_x)
    wedges = np.stack([apex_x, middle, tip_x, top, tip_x, bottom], axis=1).reshape(-1, 3, 2)
    expanded = np.flatnonzero(is_expanded)
    stems = np.stack([stem_x, middle, apex_x, middle], axis=1).reshape(-1, 2, 2)
    connectors = np.stack([stem_x, layout.y[parents], stem_x, middle], axis=1).reshape(-1, 2, 2)
    return CollapsedTree(
        segment_nodes=np.concatenate([expanded, wedge_nodes, expanded[1:], wedge_nodes]),
        segments=np.concatenate(
            [layout.segments[expanded], stems, layout.segments[node_count - 1 + expanded[1:]], connectors]
        ),
        wedge_nodes=wedge_nodes,
        wedges=wedges,
    )
