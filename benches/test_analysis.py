"""Speed of the tree analyses against pycea on 20,000 cells, and on a million-cell tree."""

import numpy as np
import pandas as pd
import pycea
import pytest

import cellkin as ck
from tests.reference.tumors import convert_to_treedata, simulate_tumor

TARGET = 10


def simulate_named_tree(cell_count):
    rng = np.random.default_rng(0)
    tumor = simulate_tumor(rng, cell_count, sampling_fraction=1, cycle_shape=4)
    while not cell_count <= len(tumor.cells) <= 1.05 * cell_count:
        tumor = simulate_tumor(rng, cell_count, sampling_fraction=1, cycle_shape=4)
    names = [f"n{node}" for node in range(len(tumor.parents))]
    return ck.Tree.from_parents(tumor.parents, names, length=tumor.lengths, unit="time")


@pytest.fixture(scope="module")
def tree():
    return simulate_named_tree(20_000)


@pytest.fixture(scope="module")
def tdata(tree):
    rng = np.random.default_rng(0)
    tdata = convert_to_treedata(tree)
    tdata.uns["default_depth"] = "time"
    tdata.obs["type"] = pd.Categorical(rng.choice(list("abcde"), tdata.n_obs))
    for index in range(20):
        tdata.obs[f"score{index}"] = rng.normal(size=tdata.n_obs)
    return tdata


def test_neighbors(compare_timings, tree, tdata):
    compare_timings(
        lambda: ck.analysis.find_tree_neighbors(tree),
        lambda: pycea.tl.tree_neighbors(tdata, n_neighbors=10, update=False),
        target=TARGET,
        rounds=2,
    )


def test_heritability(compare_timings, tree, tdata):
    scores = [name for name in tdata.obs if name.startswith("score")]

    def run_pycea():
        pycea.tl.tree_neighbors(tdata, n_neighbors=10, update=False)
        pycea.tl.autocorr(tdata, scores)

    compare_timings(
        lambda: ck.analysis.compute_heritability(tree, tdata, features=scores),
        run_pycea,
        target=TARGET,
        rounds=2,
    )


def test_expansions(compare_timings, tree, tdata):
    compare_timings(
        lambda: ck.analysis.detect_expansions(tree), lambda: pycea.tl.expansion_test(tdata), target=TARGET
    )


def test_local_branching_index(compare_timings, tree, tdata):
    compare_timings(
        lambda: ck.analysis.estimate_fitness(tree, method="lbi"),
        lambda: pycea.tl.fitness(tdata, method="lbi"),
        target=TARGET,
        rounds=2,
    )


def test_lineages_through_time(compare_timings, tree, tdata):
    compare_timings(
        lambda: ck.analysis.estimate_growth(tree),
        lambda: pycea.tl.n_extant(tdata, bins=100),
        target=TARGET,
        rounds=1,
    )


def test_clades(compare_timings, tree, tdata):
    compare_timings(
        lambda: ck.analysis.assign_clades(tree, time=0.4),
        lambda: pycea.tl.clades(tdata, depth=0.4),
        target=TARGET,
        rounds=2,
    )


def test_distances(compare_timings, tree, tdata):
    names = np.random.default_rng(0).choice(tree.leaves, (100_000, 2)).tolist()
    pairs = pd.DataFrame(names, columns=["first", "second"])
    pair_list = list(map(tuple, names))
    compare_timings(
        lambda: ck.analysis.compute_tree_distances(tree, pairs=pairs),
        lambda: pycea.tl.tree_distance(tdata, obs=pair_list, update=False),
        target=TARGET,
        rounds=1,
    )


def test_fate_coupling_against_nearest_cell_linkage(compare_timings, tree, tdata):
    """pycea's mean linkage needs all 400 million pairs, so the baseline is its default, which is faster."""
    compare_timings(
        lambda: ck.analysis.compute_fate_coupling(tree, tdata, column="type", permutations=9),
        lambda: pycea.tl.ancestral_linkage(tdata, "type", test="permutation", n_permutations=9),
        target=TARGET,
        rounds=1,
    )
