"""Neighbors, distances, clades, fate coupling and spatial spread."""

import anndata
import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from tests.reference.tumors import DrawnTrees, simulate_tumor

FIRST_TREE = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
SECOND_TREE = ck.Tree.from_newick("((c:1,a:1):2,(d:2,b:2):1):1;")
UNCERTAIN_TREE = DrawnTrees({"x": [FIRST_TREE, SECOND_TREE, SECOND_TREE, SECOND_TREE]})


def test_find_tree_neighbors_in_polytomy_has_no_hub():
    star = ck.Tree.from_parents([-1] + [0] * 2000, range(2001))
    connectivities = ck.analysis.find_tree_neighbors(star).connectivities
    assert set(connectivities.sum(axis=1)) == {10}
    assert connectivities.sum(axis=0).max() < 40
    assert not connectivities.diagonal().any()


def test_find_tree_neighbors_ignores_order_of_children(tumor):
    tree = tumor.build_tree(has_lengths=False)
    last = len(tree.parent) - 1
    mirrored = ck.Tree.from_parents(np.where(tree.parent < 0, -1, last - tree.parent)[::-1], tree.names[::-1])
    tables = (ck.analysis.find_tree_neighbors(item).neighbors for item in (tree, mirrored))
    first, second = (set(zip(table["cell"], table["neighbor"], strict=True)) for table in tables)
    assert first == second


def test_neighbors_distances_and_clades_average_over_draws():
    neighbors = ck.analysis.find_tree_neighbors(UNCERTAIN_TREE, neighbor_count=1)
    assert neighbors.connectivities.toarray()[0].tolist() == [0, 0.25, 0.75, 0]
    pair = ck.analysis.compute_tree_distances(UNCERTAIN_TREE).pairs.iloc[0]
    assert pair[["first", "second", "estimate", "lower", "upper"]].tolist() == ["a", "b", 5, 2, 6]
    cells = ck.analysis.assign_clades(UNCERTAIN_TREE, count=2).cells
    assert pd.factorize(cells["clade"])[0].tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose(cells["support"], 0.75 + 0.25 / 3)


def test_compute_tree_distances_with_pairs_of_several_colonies_keeps_order():
    trees = {"x": FIRST_TREE, "y": SECOND_TREE}
    pairs = pd.DataFrame({"colony": list("yxy"), "first": list("aad"), "second": list("bbb")})
    assert ck.analysis.compute_tree_distances(trees, pairs=pairs).pairs["estimate"].tolist() == [6, 2, 4]
    with pytest.raises(ck.InputError, match="column 'colony'"):
        ck.analysis.compute_tree_distances(trees, pairs=pairs.drop(columns="colony"))
    with pytest.raises(ck.InputError, match="'z', which is not in the trees"):
        ck.analysis.compute_tree_distances(trees, pairs=pairs.assign(first="z"))


def test_compute_tree_distances_over_max_pairs_samples(tumor):
    sampled = ck.analysis.compute_tree_distances(tumor.build_tree(), max_pairs=50)
    assert len(sampled.pairs.merge(ck.analysis.compute_tree_distances(tumor.build_tree()).pairs)) == 50
    with pytest.raises(ck.InputError, match="raise max_pairs"):
        sampled.to_matrix()


@pytest.mark.parametrize(("count", "expected"), [(1, [8]), (2, [4, 4]), (3, [4, 2, 2]), (20, [1] * 8)])
def test_assign_clades_by_count_pools_smallest_children(count, expected):
    tree = ck.Tree.from_newick("((((a,b),(c,d)),(e,f),g,h));")
    assert ck.analysis.assign_clades(tree, count=count).clades["cells"].tolist() == expected


@pytest.mark.parametrize("has_lengths", [True, False])
def test_compute_fate_coupling_finds_shared_progenitors(has_lengths, rng):
    tumors = {name: simulate_tumor(rng, 400) for name in "pqrs"}
    table = pd.concat(
        pd.DataFrame({"colony": name, "cell": tumor.cells, "fate": tumor.simulate_fates(rng)})
        for name, tumor in tumors.items()
    )
    trees = {name: tumor.build_tree(has_lengths=has_lengths) for name, tumor in tumors.items()}
    pairs = ck.analysis.compute_fate_coupling(trees, table, column="fate", permutations=199).pairs
    coupled = pairs[(pairs["z_score"] > 0) & (pairs["q_value"] < 0.05)]
    assert set(coupled["first"] + coupled["second"]) == {"AB", "CD"}


def test_compute_fate_coupling_of_random_labels_is_calibrated(tumor, rng):
    table = pd.DataFrame(
        {"cell": tumor.cells, "fate": rng.choice([*"abcdefghijklmnop", None], len(tumor.cells))}
    )
    result = ck.analysis.compute_fate_coupling(tumor.build_tree(), table, column="fate")
    assert len(result.pairs) == 120
    assert (result.pairs["p_value"] < 0.05).mean() < 0.12
    assert result.pairs["z_score"].std() == pytest.approx(1, abs=0.3)


def test_compute_fate_coupling_with_one_type_raises(tumor):
    with pytest.raises(ck.InputError, match="1 distinct values of 'fate'"):
        ck.analysis.compute_fate_coupling(
            tumor.build_tree(), pd.DataFrame({"cell": tumor.cells, "fate": "x"}), column="fate"
        )


def test_compute_fate_coupling_with_too_few_permutations_adds_note():
    tree = ck.Tree.from_newick("(" + ",".join(f"(a{index},b{index})" for index in range(40)) + ");")
    fates = [*"AB" * 10, *np.random.default_rng(0).choice(list("CDEFGH"), 60)]
    table = pd.DataFrame({"cell": tree.leaves, "fate": fates})
    assert ck.analysis.compute_fate_coupling(tree, table, column="fate").pairs["q_value"][0] <= 0.05
    (note,) = ck.analysis.compute_fate_coupling(tree, table, column="fate", permutations=99).notes
    assert "raise permutations to 1,120" in note


def test_estimate_spatial_spread_reads_obsm(tumor, rng):
    positions = tumor.simulate_brownian(rng, 2)
    table = pd.DataFrame(positions, columns=["x", "y"]).assign(cell=tumor.cells)
    expected = ck.analysis.estimate_spatial_spread(tumor.build_tree(), table).curve
    for key, columns in (("spatial", None), ("centroids", "centroids")):
        adata = anndata.AnnData(obs=pd.DataFrame(index=tumor.cells[::-1]), obsm={key: positions[::-1]})
        actual = ck.analysis.estimate_spatial_spread(tumor.build_tree(), adata, columns=columns).curve
        pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.slow
def test_estimate_spatial_spread_covers_diffusion_coefficient_and_oldest_bin(tumor, rng):
    covered_counts = np.zeros(2)
    for _ in range(60):
        table = pd.DataFrame(tumor.simulate_brownian(rng, 2), columns=["x", "y"]).assign(cell=tumor.cells)
        spread = ck.analysis.estimate_spatial_spread(tumor.build_tree(), table)
        diffusion, oldest = spread.diffusion.iloc[0], spread.curve.iloc[-1]
        covered_counts[0] += diffusion["lower"] <= 0.5 <= diffusion["upper"]
        covered_counts[1] += oldest["lower"] <= np.sqrt(4 * oldest["time"]) <= oldest["upper"]
    assert covered_counts.min() >= 52
