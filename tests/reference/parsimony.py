"""Reference implementations of parsimony, least squares and topology enumeration, and a simulator."""

from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

import cellkin as ck
from tests.reference.trees import relationships


class BalancedTree(NamedTuple):
    tree: ck.Tree
    relationships: dict


def build_cost_matrix(costs, state_count):
    if not (costs is None or isinstance(costs, str)):
        return np.array(costs, float)
    matrix = np.ones((state_count, state_count))
    if costs is None:
        matrix[1:] = np.inf
    np.fill_diagonal(matrix, 0)
    return matrix


def compute_history_costs(tree, histories, costs):
    """Compute the cost of each column of `histories`, which has one row per node."""
    matrix = build_cost_matrix(costs, histories.max() + 1)
    stem_costs = matrix[0, histories[0]] if costs is None else 0
    return stem_costs + matrix[histories[tree.parent[1:]], histories[1:]].sum(axis=0)


def compute_parsimony_score(tree, characters, costs, state_count):
    """Minimize the cost of each site over all assignments of states to nodes."""
    score = 0
    for site_states in characters.states.T:
        observed = dict(zip(characters.cells, site_states, strict=True))
        allowed_states = [
            [observed[name]] if observed.get(name, -1) >= 0 else range(state_count) for name in tree.names
        ]
        score += compute_history_costs(tree, np.array(list(product(*allowed_states))).T, costs).min()
    return score


def compute_squared_error(tree_relationships, characters):
    rows = dict(zip(characters.cells, characters.states, strict=True))
    hamming_distances = []
    lineage_distances = []
    for (first, second), (generation_count, _) in tree_relationships.items():
        is_observed = (rows[first] >= 0) & (rows[second] >= 0)
        if is_observed.any():
            hamming_distances.append((rows[first] != rows[second])[is_observed].mean())
            lineage_distances.append(generation_count)
    if not any(hamming_distances):
        return 0
    residuals = np.divide(hamming_distances, sum(hamming_distances)) - np.divide(
        lineage_distances, sum(lineage_distances)
    )
    return (residuals**2).sum()


def enumerate_binary_trees(leaf_names, *, is_balanced=False):
    """List every rooted binary tree as Newick text without the semicolon."""
    if len(leaf_names) == 1:
        return list(leaf_names)
    right_sizes = [len(leaf_names) // 2] if is_balanced else range(1, len(leaf_names))
    return [
        f"({left},{right})"
        for right_size in right_sizes
        for right_names in combinations(leaf_names[1:], right_size)
        for left in enumerate_binary_trees(
            [name for name in leaf_names if name not in right_names], is_balanced=is_balanced
        )
        for right in enumerate_binary_trees(right_names, is_balanced=is_balanced)
    ]


@cache
def enumerate_balanced_trees(cell_count):
    """List the 315 balanced trees of t0 to t7, each pruned to the first `cell_count` leaves."""
    leaf_names = [f"t{index}" for index in range(8)]
    trees = [
        ck.Tree.from_newick(newick).subset(leaf_names[:cell_count])
        for newick in enumerate_binary_trees(leaf_names, is_balanced=True)
    ]
    return [BalancedTree(tree, relationships(tree)) for tree in trees]


def simulate_characters(
    tree, site_count, edit_probability, rng, *, outcome_count=10, missing_probability=0.0
):
    """Simulate irreversible edits, with `edit_probability` per site and branch."""
    states = np.zeros((len(tree.parent), site_count), int)
    for node, parent in enumerate(tree.parent[1:], 1):
        new_edits = (rng.random(site_count) < edit_probability) * rng.integers(
            1, outcome_count + 1, site_count
        )
        states[node] = np.where(states[parent] > 0, states[parent], new_edits)
    leaf_states = states[tree.is_leaf]
    is_missing = rng.random(leaf_states.shape) < missing_probability
    return build_characters(np.where(is_missing, -1, leaf_states), tree.leaves)


def build_characters(states, cell_names=None):
    return ck.Characters(pd.DataFrame(states, cell_names or [f"t{index}" for index in range(len(states))]))
