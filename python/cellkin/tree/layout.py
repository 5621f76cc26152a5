"""Drawing coordinates of a tree: the root at the left, and one row per leaf."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray

_AXIS_LABELS = {"fraction": "fraction of the experiment", "distance": "barcode distance", "unknown": "length"}


class PreorderArrays(Protocol):
    """The attributes of `Tree` that drawing needs. `Tree` imports this module to display itself."""

    @property
    def parent(self) -> NDArray[np.int32]: ...
    @property
    def length(self) -> FloatArray: ...
    @property
    def support(self) -> FloatArray: ...
    @property
    def depth(self) -> NDArray[np.uint32]: ...
    @property
    def root_distance(self) -> FloatArray: ...
    @property
    def size(self) -> NDArray[np.uint32]: ...
    @property
    def is_leaf(self) -> NDArray[np.bool_]: ...
    @property
    def leaves(self) -> list[str]: ...


@dataclass(frozen=True)
class TreeLayout:
    """The coordinates of each node, with leaf ``i`` at ``y = i``.

    `segments` holds a horizontal and a vertical segment per branch, each as ``[[x0, y0], [x1, y1]]``.
    """

    x: FloatArray
    y: FloatArray
    segments: FloatArray
    has_lengths: bool


def compute_tree_layout(tree: PreorderArrays, *, lengths: bool = True) -> TreeLayout:
    """Place nodes by their distance from the founder, or by their depth if `lengths` is off or absent."""
    parent = tree.parent
    has_lengths = lengths and has_branch_lengths(tree)
    x = tree.root_distance if has_lengths else tree.depth.astype(np.float64)
    y = np.cumsum(tree.is_leaf) - tree.is_leaf + (tree.size - 1) / 2
    parent_x = np.where(parent >= 0, x[parent], 0)
    horizontal = np.stack([parent_x, y, x, y], axis=1)
    vertical = np.stack([parent_x, y[parent], parent_x, y], axis=1)[1:]
    return TreeLayout(x, y, np.concatenate([horizontal, vertical]).reshape(-1, 2, 2), has_lengths)


def has_branch_lengths(tree: PreorderArrays) -> bool:
    return bool(np.isfinite(tree.length[1:]).all() and (tree.length[1:] > 0).any())


def get_axis_label(unit: str, has_lengths: bool) -> str:
    return _AXIS_LABELS.get(unit, unit) if has_lengths else "edges from the root"


def find_supported_nodes(tree: PreorderArrays) -> NDArray[np.intp]:
    """Find the nodes that have a support value and define a nontrivial clade."""
    is_branching = np.bincount(tree.parent[1:], minlength=len(tree.parent)) > 1
    return np.flatnonzero(is_branching & (tree.size < tree.size[0]) & ~np.isnan(tree.support))
