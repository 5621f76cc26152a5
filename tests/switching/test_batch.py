import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import cellkin as ck
from cellkin.switching import infer, simulate


@pytest.fixture(scope="module")
def gene_table(trees):
    """Twelve heritable genes, twelve with two states that ignore the trees, and a constant one."""
    rng = np.random.default_rng(0)
    columns = {}
    for index in range(12):
        table = simulate(trees, unit="generations", means=(2, 80), sizes=(4, 10), seed=index)
        columns[f"heritable{index}"] = table["Esrrb"]
        columns[f"random{index}"] = rng.permutation(table["Esrrb"])
    return table[["colony", "cell"]].assign(**columns, constant=0)


def test_infer_with_many_genes_finds_heritable_ones(trees, gene_table, tmp_path):
    result = infer(trees, gene_table, gene=None, unit="generations")
    discoveries = result.heritability.query("q_value < 0.05")["gene"]
    assert discoveries.str.startswith("heritable").sum() == 12
    assert discoveries.str.startswith("random").mean() < 0.1
    assert result.failures["gene"].tolist() == ["constant"]
    expected = infer(trees, gene_table, gene="heritable0", unit="generations").rates
    pd.testing.assert_frame_equal(result.select(gene="heritable0").rates, expected, rtol=0.15)
    result.save(tmp_path)
    assert repr(ck.load(tmp_path)) == repr(result)


def test_infer_with_anndata_layer_matches_table(trees, gene_table):
    genes = ["heritable0", "heritable1"]
    adata = anndata.AnnData(
        obs=gene_table[["colony", "cell"]].rename(index=str),
        var=pd.DataFrame(index=genes),
        layers={"counts": csr_array(gene_table[genes].to_numpy(np.float32))},
    )
    actual = infer(trees, adata, gene=genes, layer="counts", unit="generations")
    pd.testing.assert_frame_equal(
        actual.rates, infer(trees, gene_table, gene=genes, unit="generations").rates
    )
    pd.testing.assert_frame_equal(
        actual.select(gene=genes[1]).rates, infer(trees, gene_table, gene=genes[1], unit="generations").rates
    )


def test_infer_with_group_column_compares_rates():
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=400)
    names = list(trees)
    table = pd.concat(
        simulate(trees.select(colonies), unit="generations", rates=rates).assign(medium=medium)
        for medium, colonies, rates in (
            ("serum", names[:200], (0.05, 0.05)),
            ("2i", names[200:], (0.2, 0.05)),
        )
    )
    result = infer(trees, table, gene="Esrrb", unit="generations", group_column="medium")
    comparisons = result.comparisons
    assert comparisons[["first", "second"]].to_numpy().tolist() == [["2i", "serum"]] * 2
    assert ((comparisons["lower"] < [4, 1]) & (comparisons["upper"] > [4, 1])).all()
    assert (comparisons["q_value"] < 0.01).tolist() == [True, False]
    assert len(result.select(group="2i").trees) == 200
    assert len(ck.plot.state_trees(result.select(group="2i")).axes) == 1
    with pytest.raises(ck.InputError, match="select"):
        ck.plot.state_trees(result)


def test_infer_rejects_group_column_that_varies_within_colony(trees, expression):
    with pytest.raises(ck.InputError, match="2 distinct values in colony"):
        infer(trees, expression, gene="Esrrb", unit="generations", group_column="true_state")
