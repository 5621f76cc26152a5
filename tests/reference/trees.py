"""Random trees, and reference implementations of the tree distances that follow their definitions."""

from itertools import combinations

import numpy as np
from hypothesis import strategies as st

import cellkin as ck


def generate_yule_newick(leaf_count, rng, *, lengths=True):
    """Return the Newick text of a binary tree on t0, t1, ..., built by joining random pairs."""
    subtrees = [f"t{leaf_index}" for leaf_index in rng.permutation(leaf_count)]
    while len(subtrees) > 1:
        children = []
        for uniform in rng.random(2):
            index = int(uniform * len(subtrees))
            subtrees[index], subtrees[-1] = subtrees[-1], subtrees[index]
            children.append(subtrees.pop() + (f":{rng.random():.6f}" if lengths else ""))
        subtrees.append(f"({children[0]},{children[1]})")
    return subtrees[0] + ";"


def format_caterpillar_newick(names):
    """Return the Newick text of the caterpillar tree whose cherry is the first two of `names`."""
    return "(" * (len(names) - 1) + names[0] + "".join(f",{name})" for name in names[1:]) + ";"


@st.composite
def trees(draw, leaf_count):
    """Generate a rooted tree on t0, t1, ..., which can have polytomies and single-child nodes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    max_child_count = draw(st.integers(2, 5))
    parents = [-1] * leaf_count
    roots = list(range(leaf_count))
    while len(roots) > 1:
        rng.shuffle(roots)
        for _ in range(min(rng.integers(1, max_child_count + 1), len(roots))):
            parents[roots.pop()] = len(parents)
        roots.append(len(parents))
        parents.append(-1)
    names = [f"t{node}" if node < leaf_count else "" for node in range(len(parents))]
    return ck.Tree.from_parents(parents, names)


def get_leaf_sets(tree):
    """Return the frozenset of leaf names below each node, in node order."""
    leaf_sets = [{name} if is_leaf else set() for name, is_leaf in zip(tree.names, tree.is_leaf, strict=True)]
    for node in range(len(leaf_sets) - 1, 0, -1):
        leaf_sets[tree.parent[node]] |= leaf_sets[node]
    return [frozenset(leaf_set) for leaf_set in leaf_sets]


def get_root_paths(tree):
    """Return the nodes on the path from each leaf to the root, by leaf name."""
    paths = {}
    for name, leaf in zip(tree.leaves, np.flatnonzero(tree.is_leaf), strict=True):
        paths[name] = [leaf]
        while paths[name][-1] != 0:
            paths[name].append(tree.parent[paths[name][-1]])
    return paths


def clades(tree):
    """Return the nontrivial clades."""
    leaf_count = len(tree.leaves)
    return {clade for clade in get_leaf_sets(tree) if 1 < len(clade) < leaf_count}


def get_splits(tree):
    """Return the nontrivial splits, each as the set of its two sides."""
    leaves = frozenset(tree.leaves)
    return {frozenset([clade, leaves - clade]) for clade in clades(tree) if len(leaves - clade) > 1}


def relationships(tree):
    """Return, for each sorted pair of leaves, the number of edges from each to their MRCA."""
    paths = {name: set(path) for name, path in get_root_paths(tree).items()}
    return {
        (first, second): (len(paths[first] - paths[second]), len(paths[second] - paths[first]))
        for first, second in combinations(sorted(paths), 2)
    }


def compute_relationship_accuracy(first_tree, second_tree):
    first_relationships = relationships(first_tree)
    second_relationships = relationships(second_tree)
    return np.mean([first_relationships[pair] == second_relationships[pair] for pair in first_relationships])


def compute_triplet_distance(first_tree, second_tree):
    def find_cherries(tree_clades, triplet):
        return {clade & triplet for clade in tree_clades if len(clade & triplet) == 2}

    first_clades = clades(first_tree)
    second_clades = clades(second_tree)
    return sum(
        find_cherries(first_clades, triplet) != find_cherries(second_clades, triplet)
        for triplet in map(frozenset, combinations(first_tree.leaves, 3))
    )
