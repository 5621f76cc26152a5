"""Rooted trees, collections of them by colony, and their posterior samples."""

from cellkin.tree.samples import TreeSamples, WeightedTrees
from cellkin.tree.tree import LENGTH_UNITS, LengthUnit, Tree, to_core_tree
from cellkin.tree.tree import _restore_tree as _restore_tree  # pickles refer to this path
from cellkin.tree.trees import Trees, TreeSource, to_core_forest
from cellkin.tree.trees import _restore_trees as _restore_trees  # pickles refer to this path

__all__ = [
    "LENGTH_UNITS",
    "LengthUnit",
    "Tree",
    "TreeSamples",
    "TreeSource",
    "Trees",
    "WeightedTrees",
    "to_core_forest",
    "to_core_tree",
]
