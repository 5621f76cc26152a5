"""Tree distances, including Newick parsing. Both cellkin and the baseline may use every core."""

from math import comb

import numpy as np
import pytest
import rapidtrees
import tqdist

import cellkin as ck
from tests.reference.trees import generate_yule_newick

# The maximum distance, in leaf order, between two swapped leaves.
MAX_SWAP_OFFSET = 4


def swap_nearby_leaves(newick, swap_count, rng):
    """Perturb a tree locally, so that the variants resemble a posterior sample."""
    tree = ck.Tree.from_newick(newick)
    names = np.array(tree.names)
    leaf_nodes = np.flatnonzero(tree.is_leaf)
    for _ in range(swap_count):
        first_index = rng.integers(len(leaf_nodes) - MAX_SWAP_OFFSET)
        pair = leaf_nodes[[first_index, first_index + rng.integers(1, MAX_SWAP_OFFSET + 1)]]
        names[pair] = names[pair[::-1]]
    return ck.Tree.from_parents(tree.parent, names, length=tree.length).to_newick()


def compute_rapidtrees_matrix(newicks):
    tree_count = len(newicks)
    names = [str(index) for index in range(tree_count)]
    _, buffer = rapidtrees.pairwise_rf_from_newick_iter(names, iter(newicks), [{}], [0] * tree_count, True)
    return np.frombuffer(buffer, np.uint32).reshape(tree_count, -1)


@pytest.mark.parametrize("similarity", ["unrelated", "related"])
@pytest.mark.parametrize(("parsing", "target"), [("parallel", 3), ("serial", 2)])
def test_robinson_foulds_matrix_against_rapidtrees(compare_timings, similarity, parsing, target):
    """Both tools get the Newick strings, or else a Python loop first parses them for cellkin."""
    rng = np.random.default_rng(1)
    newicks = [generate_yule_newick(100, rng) for _ in range(1000)]
    if similarity == "related":
        newicks = [swap_nearby_leaves(newicks[0], 10, rng) for _ in newicks]
    matrix = compare_timings(
        lambda: ck.robinson_foulds_matrix(
            newicks if parsing == "parallel" else map(ck.Tree.from_newick, newicks)
        ),
        lambda: compute_rapidtrees_matrix(newicks),
        target=target,
    )
    np.testing.assert_array_equal(matrix, compute_rapidtrees_matrix(newicks))


@pytest.mark.parametrize("has_lengths", [False, True], ids=["topology", "lengths"])
def test_robinson_foulds_of_large_pair_against_rapidtrees(compare_timings, has_lengths):
    rng = np.random.default_rng(2)
    newicks = [generate_yule_newick(100_000, rng, lengths=has_lengths) for _ in range(2)]
    distance = compare_timings(
        lambda: ck.robinson_foulds(*map(ck.Tree.from_newick, newicks)),
        lambda: compute_rapidtrees_matrix(newicks),
        target=4,
    )
    assert distance == compute_rapidtrees_matrix(newicks)[0, 1]


@pytest.mark.parametrize("leaf_count", [1000, 10_000])
def test_triplet_distance_against_tqdist(compare_timings, leaf_count):
    rng = np.random.default_rng(3)
    newicks = [generate_yule_newick(leaf_count, rng, lengths=False) for _ in range(2)]
    distance = compare_timings(
        lambda: ck.triplet_distance(*map(ck.Tree.from_newick, newicks)),
        lambda: tqdist.triplet_distance(*newicks),
        target=2,
        rounds=2,
    )
    assert distance / comb(leaf_count, 3) == pytest.approx(tqdist.triplet_distance(*newicks))
