"""On one fixed tree, each statistic that pycea or scanpy also defines agrees with theirs."""

import numpy as np
import pandas as pd
import pycea
import pytest
import scanpy

import cellkin as ck
from tests.reference.tumors import convert_to_treedata, simulate_tumor


def generate_irregular_tree(rng, node_count=150):
    """Generate a tree with polytomies, single-child nodes and leaves at different depths."""
    parents = [-1, *(rng.integers(node // 3, node) for node in range(1, node_count))]
    lengths = [0, *rng.uniform(0.1, 1, node_count - 1)]
    return ck.Tree.from_parents(
        parents, [f"n{node}" for node in range(node_count)], length=lengths, unit="time"
    )


@pytest.fixture(params=["ultrametric", "irregular"])
def tree(request, rng):
    if request.param == "irregular":
        return generate_irregular_tree(rng)
    tumor = simulate_tumor(rng, 80)
    names = [f"n{node}" for node in range(len(tumor.parents))]
    return ck.Tree.from_parents(tumor.parents, names, length=[0, *tumor.lengths[1:]], unit="time")


@pytest.fixture
def tdata(tree):
    return convert_to_treedata(tree)


def test_compute_tree_distances_matches_pycea(tree, tdata):
    result = ck.analysis.compute_tree_distances(tree)
    expected = pycea.tl.tree_distance(tdata, depth_key="time", copy=True)
    np.testing.assert_allclose(result.to_matrix(), expected, atol=1e-12)
    np.testing.assert_allclose(result.cells["mean_distance"], expected.sum(axis=1) / (len(expected) - 1))
    depths = pycea.tl.tree_distance(tdata, depth_key="time", metric="lca", key_added="lca", copy=True)
    np.testing.assert_allclose(
        result.pairs["mrca_depth"], depths[np.triu_indices(len(depths), 1)], atol=1e-12
    )


def test_find_tree_neighbors_matches_pycea_up_to_ties(tree, tdata):
    actual = ck.analysis.find_tree_neighbors(tree, neighbor_count=7).distances.toarray()
    pycea.tl.tree_neighbors(tdata, n_neighbors=7, depth_key="time")
    np.testing.assert_allclose(np.sort(actual), np.sort(tdata.obsp["tree_distances"].toarray()), atol=1e-12)
    all_distances = ck.analysis.compute_tree_distances(tree).to_matrix().to_numpy()
    np.testing.assert_allclose(actual[actual > 0], all_distances[actual > 0])


def test_compute_heritability_matches_scanpy_morans_i(tree, tdata, rng):
    values = rng.poisson(0.5, (tdata.n_obs, 4)) + np.array([0, 0, 0, 1e6])
    table = pd.DataFrame(values, columns=list("abcd")).assign(cell=tree.leaves)
    ck.analysis.find_tree_neighbors(tree).write_obsp(tdata)
    expected = scanpy.metrics.morans_i(tdata.obsp["tree_connectivities"], values.T)
    actual = ck.analysis.compute_heritability(tree, table).features.sort_values("feature")
    np.testing.assert_allclose(actual["autocorrelation"], expected, atol=1e-8)


def test_detect_expansions_sibling_test_matches_pycea(tree, tdata):
    nodes = ck.analysis.detect_expansions(tree, min_cells=3).nodes
    expected = pycea.tl.expansion_test(tdata, min_clade_size=3, copy=True)["expansion_pvalue"]
    np.testing.assert_allclose(nodes["p_value"], expected[np.array(tree.names)[nodes["node"]]])
    assert (nodes["p_value"] < 1 - 1e-9).sum() == (expected < 1).sum()


def test_estimate_fitness_lbi_matches_pycea(tree, tdata):
    scale = ck.analysis.compute_tree_distances(tree).pairs["estimate"].mean() / 16
    pycea.tl.fitness(tdata, depth_key="time", method="lbi", method_kwargs={"tau": scale})
    np.testing.assert_allclose(
        ck.analysis.estimate_fitness(tree, method="lbi").cells["estimate"], tdata.obs["fitness"]
    )


def test_estimate_growth_lineages_match_pycea(tree, tdata):
    expected = pycea.tl.n_extant(tdata, depth_key="time", bins=100, copy=True)["n_extant"]
    np.testing.assert_array_equal(ck.analysis.estimate_growth(tree).lineages["estimate"], expected)


def test_assign_clades_matches_pycea(tree, tdata):
    pycea.tl.clades(tdata, depth=0.3 * tree.root_distance.max(), depth_key="time")
    actual = ck.analysis.assign_clades(tree, time=0.3).cells["clade"].to_numpy()
    # pycea leaves a cell unassigned if it ends before the cut.
    is_assigned = tdata.obs["clade"].notna().to_numpy()
    np.testing.assert_array_equal(
        pd.factorize(actual[is_assigned])[0], pd.factorize(tdata.obs["clade"].dropna())[0]
    )


def test_compute_fate_coupling_matches_pycea_mean_linkage(tree, tdata, rng):
    tdata.obs["type"] = rng.choice(list("xyz"), tdata.n_obs)
    expected = pycea.tl.ancestral_linkage(
        tdata,
        "type",
        aggregate="mean",
        metric="lca",
        depth_key="time",
        normalize=False,
        symmetrize=False,
        copy=True,
    )
    pairs = ck.analysis.compute_fate_coupling(
        tree, tdata, column="type", permutations=9, size_exponent=0
    ).pairs
    depths = [
        expected.loc[first, second] for first, second in zip(pairs["first"], pairs["second"], strict=True)
    ]
    np.testing.assert_allclose(pairs["shared_ancestry"] * tree.root_distance.max(), depths)
