"""Every analysis on reconstructions, degenerate trees and files."""

import dataclasses
from functools import partial

import anndata
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import cellkin as ck
from cellkin.analysis import ensemble
from cellkin.cli import app

COMMAND_ARGUMENTS = {
    "heritability": ["cells.csv"],
    "expansions": [],
    "fitness": [],
    "growth": ["--sampling-fraction", "0.3"],
    "coupling": ["cells.csv", "--column", "fate"],
    "clades": ["--time", "0.5"],
    "distances": [],
    "neighbors": [],
    "spatial": ["cells.csv"],
}


def build_annotations(trees):
    table = pd.concat(pd.DataFrame({"colony": name, "cell": tree.leaves}) for name, tree in trees.items())
    ranks = np.arange(len(table))
    return table.assign(x=ranks, y=ranks**2, fate=np.where(ranks % 4 < 2, "<b>$x^$", "=1+1"))


def list_analyses(table):
    return [
        partial(ck.analysis.compute_heritability, annotations=table),
        ck.analysis.detect_expansions,
        ck.analysis.estimate_fitness,
        ck.analysis.estimate_growth,
        partial(ck.analysis.compute_fate_coupling, annotations=table, column="fate", permutations=19),
        partial(ck.analysis.assign_clades, time=0.5),
        ck.analysis.compute_tree_distances,
        ck.analysis.find_tree_neighbors,
        partial(ck.analysis.estimate_spatial_spread, annotations=table),
    ]


def assert_tables_equal(actual, expected):
    for field in dataclasses.fields(expected):
        if isinstance(table := getattr(expected, field.name), pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(actual, field.name), table, check_column_type=False)


@pytest.mark.parametrize("index", range(len(COMMAND_ARGUMENTS)), ids=COMMAND_ARGUMENTS)
def test_analysis_of_reconstruction_ignores_threads_and_chunks_and_reloads(index, monkeypatch, tmp_path):
    reconstruction = ck.reconstruct(ck.simulate.colonies(5).recording, generations=3)
    analyze = list_analyses(build_annotations(reconstruction.trees))[index]
    expected = analyze(reconstruction, draws=20, threads=1)
    assert set(expected.colonies["draws"]) == {20}
    assert set(analyze(reconstruction, trust_trees=True).colonies["draws"]) == {0}
    monkeypatch.setattr(ensemble, "_MAX_CHUNK_COLONY_COUNT", 2)
    assert_tables_equal(analyze(reconstruction.trees, draws=20, threads=2), expected)
    expected.save(tmp_path)
    assert_tables_equal(ck.load(tmp_path), expected)
    assert repr(ck.load(tmp_path)) == repr(expected)


@pytest.mark.parametrize(
    "newick",
    ["a;", "a:1;", "(a:1);", "(a:1,b:1);", "(a:0,b:0,c:0);", "((a:0,b:0):1,c:1);", "((a:-1,b:2):1,c:3);"],
)
def test_analyses_with_degenerate_colony_return_finite_values(newick, tumor):
    trees = {"odd": ck.Tree.from_newick(newick, unit="time"), "normal": tumor.build_tree()}
    for analyze in list_analyses(build_annotations(trees)):
        result = analyze(trees)
        for name in ("cells", "rates", "population", "pairs", "features", "neighbors"):
            if hasattr(result, name):
                assert np.isfinite(getattr(result, name).select_dtypes("number")).all(axis=None)


@pytest.mark.parametrize("command", COMMAND_ARGUMENTS)
def test_analyze_command_writes_tables_and_report(command, tumor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trees = ck.Trees.from_mapping({"<b>$x^$": tumor.build_tree()})
    (tmp_path / "trees.nwk").write_text(trees.to_newick())
    build_annotations(trees).to_csv("cells.csv", index=False)
    arguments = ["analyze", command, "trees.nwk", *COMMAND_ARGUMENTS[command], "--out", "result"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert ck.load("result").failures.empty
    assert "<b>$x" not in (tmp_path / "result/report.html").read_text()


def test_analyze_growth_with_untimed_colony_exits_with_status_3(run_cellkin, tmp_path):
    (tmp_path / "trees.nwk").write_text("((a:1,b:1):1,c:2)timed;\n((a,b),c)bare;\n")
    assert "'bare'" in run_cellkin("analyze", "growth", "trees.nwk", "--out", "result", status=3).stderr
    assert pd.read_csv(tmp_path / "result/failures.csv")["colony"].tolist() == ["bare"]


def test_annotate_writes_cell_and_gene_results_by_name(tumor, rng):
    tree = tumor.build_tree()
    adata = anndata.AnnData(tumor.simulate_brownian(rng, 3), obs=pd.DataFrame(index=tumor.cells))
    fitness = ck.analysis.estimate_fitness(tree)
    heritability = ck.analysis.compute_heritability(tree, adata)
    ck.annotate_anndata(adata, fitness)
    ck.annotate_anndata(adata, heritability)
    np.testing.assert_array_equal(
        adata.obs["fitness_estimate"][fitness.cells["cell"]], fitness.cells["estimate"]
    )
    features = heritability.features
    np.testing.assert_array_equal(adata.var["heritability_q_value"][features["feature"]], features["q_value"])
