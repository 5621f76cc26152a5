"""Resolution of a `lineage` argument to point-estimate trees and the source of their uncertainty."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cellkin import _core
from cellkin.errors import InputError
from cellkin.tree.tree import Tree, to_core_tree
from cellkin.tree.trees import Trees, TreeSource

type TreesLike = Tree | Mapping[Any, Tree]

_DEFAULT_COLONY_NAME = "1"


class ResolvedTrees(NamedTuple):
    """Point estimates, their `source` or None if they are fixed, and notes on how that was decided."""

    trees: Trees
    source: TreeSource | None
    notes: tuple[str, ...] = ()


def as_trees(trees: TreesLike) -> Trees:
    """Convert a mapping or a single tree. The colony of a single tree is named after its root."""
    if isinstance(trees, Tree):
        trees = {_core.Forest([to_core_tree(trees)]).root_labels()[0] or _DEFAULT_COLONY_NAME: trees}
    return Trees.from_mapping(trees)


def resolve_trees(lineage: TreeSource | TreesLike) -> ResolvedTrees:
    """Find the trees of `lineage`, and the reconstruction whose posterior describes them."""
    if not isinstance(lineage, Tree | Mapping):
        if isinstance(lineage, TreeSource):
            return ResolvedTrees(lineage.trees, lineage)
        raise InputError(
            "lineage must be a reconstruction (from ck.reconstruct or ck.load) or trees (from "
            f"ck.read_trees); got {type(lineage).__name__}"
        )
    trees = as_trees(lineage)
    if trees.source is None:
        return ResolvedTrees(trees, None)
    if len(find_identical_trees(trees, trees.source.trees)) < len(trees):
        note = "The trees differ from those of the run that they came from, so its posterior was not used."
        return ResolvedTrees(trees, None, (note,))
    return ResolvedTrees(trees, trees.source)


def find_identical_trees(trees: Trees, other_trees: Trees) -> list[str]:
    """Find the colonies that have the same topology, branch lengths and supports in both collections."""
    shared_colonies = [colony for colony in trees if colony in other_trees]
    lines = trees.select(shared_colonies).to_newick().split(";\n")
    other_lines = other_trees.select(shared_colonies).to_newick().split(";\n")
    rows = zip(shared_colonies, lines, other_lines, strict=False)
    return [colony for colony, line, other_line in rows if line == other_line]
