import numpy as np
import pytest

import cellkin as ck
from cellkin.simulate import (
    Scratchpads,
    Synchronous,
    compose,
    full_equivalent,
    sparse_equivalent,
    sparse_tree,
)


def test_sparse_tree_statistics_match_theory_and_recording():
    simulation = sparse_tree(50, colonies=1500, scratchpads=200, seed=6)
    depths = simulation.colonies["depth"]
    assert depths.mean() == pytest.approx((1 / np.arange(2, 51)).sum(), abs=0.04)
    assert depths[0] == pytest.approx(simulation.recording["colony1"].states.sum(1).mean())
    assert simulation.colonies["marked_clades"].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("target_depth", [2.5, 4.5])
def test_sparse_tree_with_depth_is_within_tolerance(target_depth):
    depths = sparse_tree(50, colonies=20, depth=target_depth).colonies["depth"]
    assert (abs(depths - target_depth) <= 0.25).all()


def test_sparse_tree_siblings_differ_by_one_collapse():
    simulation = sparse_tree(40, scratchpads=30, seed=7)
    tree = simulation.trees["colony1"]
    recording = simulation.recording
    patterns = np.ones((len(tree.parent), 30), int)
    patterns[tree.is_leaf] = recording.states[[recording.cells.index(leaf) for leaf in tree.leaves]]
    for node in np.flatnonzero(~tree.is_leaf)[::-1]:
        left_pattern, right_pattern = patterns[tree.parent == node]
        assert (left_pattern != right_pattern).sum() == 1
        patterns[node] = left_pattern & right_pattern
    assert not patterns[0].any()


def test_sparse_equivalent_matches_simulated_full_trees():
    rate = 0.4
    generation_count = 7
    site_count = 20_000
    recorder = Scratchpads(barcodes=site_count, collapse=rate / site_count)
    pattern_counts = []
    depths = []
    for seed in range(60):
        simulation = compose(Synchronous(generation_count), recorder, seed=seed)
        pattern_counts.append(len({row.tobytes() for row in simulation.recording.states}))
        depths.append(simulation.colonies["depth"][0])
    expected = sparse_equivalent(rate, generation_count)
    assert np.mean(pattern_counts) == pytest.approx(expected.leaves, rel=0.06)
    assert np.mean(depths) == pytest.approx(expected.depth, rel=0.06)


def test_full_equivalent_inverts_sparse_equivalent():
    assert full_equivalent(*sparse_equivalent(0.4, 7)) == pytest.approx((0.4, 7))


def test_sparse_tree_rejects_excessive_leaf_count():
    with pytest.raises(ck.InputError, match="leaves must be"):
        sparse_tree(10**9)
