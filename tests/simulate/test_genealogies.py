import numpy as np
import pytest
from scipy import stats

import cellkin as ck
from cellkin.simulate import CellCycles, Sparse, Synchronous, grow


def count_cherries(tree):
    return int((tree.size == 2).sum())


def count_leaves(trees):
    return np.array([tree.size[0] for tree in trees.values()])


def test_synchronous_with_missing_cells_has_leaves_at_equal_depth():
    for tree in grow(Synchronous(4), colonies=20, missing=9).values():
        assert len(tree.leaves) == 7
        assert set(tree.depth[tree.is_leaf]) == {4}
        assert tree.unit == "generations"


def test_cell_names_are_independent_of_topology():
    trees = grow(Synchronous(3), colonies=3000, seed=1)
    name_order_tree = ck.Tree.from_newick("(((cell1,cell2),(cell3,cell4)),((cell5,cell6),(cell7,cell8)));")
    accuracies = [ck.relationship_accuracy(tree, name_order_tree) for tree in trees.values()]
    assert np.mean(accuracies) == pytest.approx(3 / 7, abs=0.01)


def test_sparse_waiting_times_are_exponential_with_total_branching_rate():
    tree = grow(Sparse(3000, rate=0.25), seed=2)["colony1"]
    branching_times = np.sort(tree.root_distance[~tree.is_leaf])
    waiting_times = np.diff(branching_times, prepend=0, append=tree.root_distance[-1])
    assert stats.kstest(waiting_times * np.arange(1, 3001) * 0.25, "expon").pvalue > 0.01
    assert np.ptp(tree.root_distance[tree.is_leaf]) < 1e-9


@pytest.mark.parametrize("genealogy", [Sparse(90), CellCycles(cells=90, shape=1)])
def test_yule_tree_cherry_count_has_theoretical_moments(genealogy):
    cherry_counts = [count_cherries(tree) for tree in grow(genealogy, colonies=2000, seed=3).values()]
    assert np.mean(cherry_counts) == pytest.approx(90 / 3, abs=0.15)
    assert np.var(cherry_counts) == pytest.approx(2 * 90 / 45, rel=0.1)


def test_cell_cycle_lengths_are_gamma_distributed():
    trees = grow(CellCycles(cells=2, shape=9), colonies=2000, seed=4)
    stem_lengths = [tree.length[0] for tree in trees.values()]
    assert stats.kstest(stem_lengths, stats.gamma(9, scale=1 / 9).cdf).pvalue > 0.01


def test_birth_death_process_has_theoretical_mean_size_given_survival():
    birth_rate = 0.8
    death_rate = 0.2
    duration = 3
    trees = grow(CellCycles(duration=duration, shape=1, death=death_rate), colonies=4000, seed=5)
    unconditional_mean = np.exp((birth_rate - death_rate) * duration)
    extinction_probability = (
        death_rate * (unconditional_mean - 1) / (birth_rate * unconditional_mean - death_rate)
    )
    expected_mean = unconditional_mean / (1 - extinction_probability)
    assert count_leaves(trees).mean() == pytest.approx(expected_mean, rel=0.05)
    assert all(np.allclose(tree.root_distance[tree.is_leaf], duration) for tree in trees.values())


def test_loss_removes_expected_fraction_of_cells():
    assert count_leaves(grow(Synchronous(6), colonies=300, loss=0.25)).mean() == pytest.approx(48, abs=0.7)


def test_loss_retains_at_least_one_cell():
    assert count_leaves(grow(Synchronous(1), colonies=50, loss=0.99)).min() == 1


def test_grow_preserves_fixed_tree():
    tree = ck.Tree.from_newick("((a:1,b:2,'c d':0.5)x:1,((e:1):1):0.25);", unit="time")
    assert list(grow(tree, colonies=2).values()) == [tree, tree]
    sampled_tree = grow({"k": tree}, missing=2)["k"]
    assert sampled_tree == tree.subset(sampled_tree.leaves)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Sparse(20, depth=9), "depth must be from .* for leaves=20.*got 9"),
        (lambda: CellCycles(), "exactly one of duration and cells; got duration=None, cells=None"),
    ],
)
def test_genealogies_reject_invalid_arguments(call, message):
    with pytest.raises(ck.InputError, match=message):
        call()
