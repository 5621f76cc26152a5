from itertools import permutations

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import cellkin as ck
from cellkin._util.resources import create_job
from cellkin.analysis import heritability
from cellkin.analysis.autocorrelation import CellGraph, compute_tail_probability
from tests.reference.tumors import simulate_tumor


def build_adata(cells, values):
    genes = [f"g{index}" for index in range(values.shape[1])]
    return anndata.AnnData(values, obs=pd.DataFrame(index=cells), var=pd.DataFrame(index=genes))


@pytest.mark.parametrize("cell_count", [4, 5, 7])
def test_cell_graph_moments_match_all_permutations(cell_count, rng):
    neighbors = rng.random((cell_count, cell_count)) ** 4 * ~np.eye(cell_count, dtype=bool)
    cells = np.arange(cell_count)
    graph = CellGraph.from_neighbors(sparse.csr_array(neighbors), cells >= 0, cells * 0, create_job())
    values = np.append(rng.exponential(size=cell_count - 2) ** 2, [0, 0])
    centered = np.array(list(permutations(values))) - values.mean()
    statistics = np.vecdot(centered @ graph.weights.toarray(), centered) / np.square(centered[0]).sum()
    z_score = (statistics[0] - statistics.mean()) / statistics.std()
    expected = [
        statistics[0],
        statistics.mean(),
        z_score,
        compute_tail_probability(z_score, stats.skew(statistics)),
    ]
    actual = graph.test_features(sparse.csc_array(values[:, None]), cells, create_job())
    np.testing.assert_allclose(actual[0], expected)


def test_compute_heritability_finds_genes_and_modules(rng):
    tumor = simulate_tumor(rng, 800)
    programs = tumor.simulate_brownian(rng, 2).repeat(4, axis=1)
    values = np.hstack([programs, np.zeros((len(programs), 100))]) + rng.normal(size=(len(programs), 108))
    result = ck.analysis.compute_heritability(tumor.build_tree(), build_adata(tumor.cells, values), fdr=0.001)
    modules = result.features[result.features["q_value"] <= 0.001].groupby("module")["feature"].agg(set)
    assert sorted(modules, key=min) == [{"g0", "g1", "g2", "g3"}, {"g4", "g5", "g6", "g7"}]
    scores = result.cells.set_index("cell").loc[tumor.cells, ["module_1", "module_2"]]
    assert np.corrcoef(scores.T, programs[:, 0])[2, :2].max() > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("mean_count", [0.005, 0.05, 5])
def test_compute_heritability_of_null_counts_is_calibrated(mean_count, rng):
    tumor = simulate_tumor(rng, 600)
    counts = sparse.csr_array(rng.negative_binomial(0.5, 0.5 / (0.5 + mean_count), (len(tumor.cells), 4000)))
    result = ck.analysis.compute_heritability(tumor.build_tree(), build_adata(tumor.cells, counts))
    assert (result.features["p_value"] < 0.05).mean() < 0.065
    assert (result.features["p_value"] < 0.001).mean() < 0.003


def test_compute_heritability_ignores_colony_means_and_row_order(tumor, rng):
    values = tumor.simulate_brownian(rng, 1)[:, 0]
    table = pd.concat(pd.DataFrame({"colony": name, "cell": tumor.cells, "gene": values}) for name in "ab")
    trees = dict.fromkeys("ab", tumor.build_tree())
    shifted = table.assign(gene=table["gene"] + 50 * (table["colony"] == "a")).sample(frac=1, random_state=0)
    expected = ck.analysis.compute_heritability(trees, table).features
    pd.testing.assert_frame_equal(ck.analysis.compute_heritability(trees, shifted).features, expected)


def test_compute_heritability_in_many_small_colonies_is_centered_near_zero(rng):
    tree = ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);")
    table = pd.DataFrame({"colony": np.arange(1000).repeat(4), "cell": list("abcd") * 1000})
    table["noise"] = rng.normal(size=4000)
    table["weak"] = rng.normal(size=2000).repeat(2) + 2 * rng.normal(size=4000)
    result = ck.analysis.compute_heritability(dict.fromkeys(range(1000), tree), table)
    actual = result.features.set_index("feature")["autocorrelation"]
    np.testing.assert_allclose(actual[["noise", "weak"]], [0, 1 / 7], atol=0.05)


def test_compute_heritability_is_equal_for_sparse_dense_and_table(tumor, rng, monkeypatch):
    monkeypatch.setattr(heritability, "_BLOCK_ENTRY_COUNT", 100)
    counts = rng.poisson(np.exp(tumor.simulate_brownian(rng, 5) - 1))
    adata = build_adata(tumor.cells, counts)
    sources = [
        adata.to_df().assign(cell=tumor.cells),
        adata,
        build_adata(tumor.cells, sparse.csr_matrix(counts)),
        build_adata(tumor.cells, sparse.csc_matrix(counts)),
    ]
    first, *others = (
        ck.analysis.compute_heritability(tumor.build_tree(), source).features for source in sources
    )
    for other in others:
        pd.testing.assert_frame_equal(other, first)


def test_compute_heritability_with_missing_and_constant_values_lists_failures(tumor, rng):
    gene = tumor.simulate_brownian(rng, 1)[:, 0]
    partial = np.where(rng.random(len(gene)) < 0.3, np.nan, gene)
    table = pd.DataFrame(
        {"cell": tumor.cells, "partial": partial, "flat": 0.1, "blank": np.nan, "label": "x"}
    )
    result = ck.analysis.compute_heritability(tumor.build_tree(), table.iloc[3:])
    assert result.failures["feature"].tolist() == ["flat", "blank"]
    assert result.features["p_value"].item() < 1e-3
    assert result.notes[0].startswith("3 of")
    assert result.notes[1].endswith("not tested: 'label'.")
    with pytest.raises(ck.InputError, match="'flat': the feature is constant"):
        ck.analysis.compute_heritability(tumor.build_tree(), table, features="flat")
    with pytest.raises(ck.InputError, match="no cell of"):
        ck.analysis.compute_heritability(tumor.build_tree(), table.assign(cell=table["cell"] + "-1"))
