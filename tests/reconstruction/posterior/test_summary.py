"""The summary tree, its clade table, and its scores."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cellkin as ck
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.simulate import CellCycles, Dropout, Edits, compose
from cellkin.tree import Tree
from tests.reference.trees import get_leaf_sets

SHORT_RUN = SamplerSettings(chain_count=2, burn_in_sweeps=20, sampling_sweeps=40, max_disagreement=1)


def collect_proper_clades(tree):
    return {clade for clade in get_leaf_sets(tree) if 1 < len(clade) < tree.size[0]}


@pytest.fixture(scope="module")
def simulation():
    return compose(CellCycles(cells=24), Edits(sites=15, rate=0.15), Dropout(0.1), colonies=3, seed=3)


@pytest.fixture(scope="module")
def result(simulation):
    return ck.reconstruct(simulation.recording, sampler=SHORT_RUN)


def reconstruct_again(result, recording=None, **options):
    return ck.reconstruct(recording or result.recording, model=result.model, sampler=SHORT_RUN, **options)


def test_clades_match_nodes_of_trees(result):
    for colony, rows in result.clades.groupby("colony"):
        tree = result.trees[colony]
        assert rows["node"].tolist() == np.flatnonzero(~tree.is_leaf).tolist()
        assert rows["cells"].tolist() == tree.size[rows["node"]].tolist()
        np.testing.assert_array_equal(rows["support"], tree.support[rows["node"]])
        np.testing.assert_allclose(rows["time"], tree.root_distance[rows["node"]], atol=1e-9)
        np.testing.assert_allclose(tree.root_distance[tree.is_leaf], 1)
    assert result.clades.eval("0 <= time_lower <= time <= time_upper <= 1").all()


def test_clades_supports_match_definitions_on_draws(result):
    trees, weights = result.samples(draws=2 * SHORT_RUN.sampling_sweeps)["colony1"]
    sampled_clades = [set(get_leaf_sets(tree)) for tree in trees]
    clades = get_leaf_sets(result.trees["colony1"])
    for row in result.clades.query("colony == 'colony1' and node > 0").itertuples():
        clade = clades[row.node]
        distances = np.array([min(len(clade ^ other) for other in others) for others in sampled_clades])
        max_distance = min(len(clade) - 1, len(clades[0]) - len(clade))
        assert row.support == pytest.approx(weights @ (distances == 0), abs=1e-4)
        assert row.transfer_support == pytest.approx(1 - weights @ distances / max_distance, abs=1e-4)


def test_colonies_parsimony_equals_parsimony_score(result):
    expected = [ck.parsimony_score(tree, result.recording[colony]) for colony, tree in result.trees.items()]
    assert result.colonies["parsimony"].tolist() == expected


@pytest.mark.parametrize("depth", [20, 100])
def test_reconstruct_nested_edits_returns_whole_comb(result, depth):
    states = np.tril(np.ones((depth + 1, depth), int), -1)
    [tree] = reconstruct_again(result, ck.Characters(states)).trees.values()
    expected = {frozenset(map(str, range(start, depth + 1))) for start in range(1, depth)}
    assert collect_proper_clades(tree) == expected


def test_reconstruct_unstable_cells_keeps_clades_of_shared_edits(result):
    # The cells without data move between the three groups, so no large cell set recurs in the sample.
    rng = np.random.default_rng(0)
    groups = np.repeat([1, 2, 3], 25)
    states = np.hstack(
        [np.tile(groups[:, None], 3), rng.integers(1, 40, (75, 12)) * (rng.random((75, 12)) < 0.2)]
    )
    recording = ck.Characters(np.vstack([states, np.full((15, 15), -1)]))
    unstable_result = ck.reconstruct(recording, model=result.model, sampler=SHORT_RUN)
    clades = [
        {int(cell) for cell in clade} - set(range(75, 90))
        for clade in get_leaf_sets(unstable_result.trees["colony"])
    ]
    rows = unstable_result.clades.set_index("node")
    for group in (1, 2, 3):
        row = rows.loc[clades.index(set(np.flatnonzero(groups == group)))]
        assert row["support"] < 0.2
        assert row["transfer_support"] > 0.7


def test_samples_of_loaded_run_need_no_chains(result, tmp_path):
    result.save(tmp_path)
    loaded = ck.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.clades, result.clades)
    # With another seed, new chains would give other trees.
    reseeded = replace(loaded, settings=replace(loaded.settings, seed=99))
    assert reseeded.samples(draws=30)["colony2"].trees == result.samples(draws=30)["colony2"].trees


@pytest.mark.parametrize("stored_count", [0, 10])
@pytest.mark.parametrize("draws", [7, 100])
def test_samples_under_size_limit_are_unchanged(result, monkeypatch, stored_count, draws):
    monkeypatch.setattr(
        "cellkin.reconstruction.posterior_tables.MAX_STORED_DRAW_BYTES", stored_count * 6 * 72
    )
    limited = reconstruct_again(result)
    assert (limited.stored_draws.nbytes if limited.stored_draws else 0) <= stored_count * 6 * 72
    expected = result.samples(draws=draws)["colony3"]
    actual = limited.select(["colony3"]).samples(draws=draws)["colony3"]
    assert actual.trees == expected.trees
    np.testing.assert_array_equal(actual.weights, expected.weights)


def test_samples_corrupt_draws_raise_input_error(result):
    rows = result.stored_draws.to_pylist()
    rows[0]["draws"] = rows[0]["draws"][:100]
    corrupt = replace(result, stored_draws=pa.Table.from_pylist(rows, result.stored_draws.schema))
    with pytest.raises(ck.InputError, match="colony1.*stored posterior draws are corrupt"):
        corrupt.samples()


def test_select_reorders_clades_and_cells(result):
    selected = result.select(["colony3", "colony1"])
    assert selected.clades["colony"].unique().tolist() == ["colony3", "colony1"]
    assert selected.cells["cell"].tolist() == selected.recording.cells


@pytest.mark.parametrize("binary", [False, True])
def test_topology_clades_are_in_tree_and_every_draw(result, binary):
    dated = reconstruct_again(result, topology=result.trees, binary=binary)
    for colony, (trees, _) in dated.samples(draws=40).items():
        given_clades = collect_proper_clades(result.trees[colony])
        assert all(given_clades <= collect_proper_clades(tree) for tree in (*trees, dated.trees[colony]))
        assert len(collect_proper_clades(dated.trees[colony])) == (22 if binary else len(given_clades))
    if not binary:
        assert sorted(dated.clades["support"].dropna()) == sorted(result.clades["support"].dropna())


@pytest.mark.slow
def test_topology_polytomy_is_resolved_as_in_conditioned_posterior(result):
    recording = ck.Characters([[1, 0, 0], [1, 2, 0], [0, 2, 0], [0, 0, 3], [0, 0, 3], [0, 0, 0]])
    given_clade = frozenset("012")
    clade_frequencies = []
    for topology in (None, Tree.from_newick("((0,1,2),3,4,5);")):
        run = ck.reconstruct(recording, model=result.model, topology=topology)
        trees, weights = run.samples(draws=12_000)["colony"]
        frequencies = Counter()
        for tree, weight in zip(trees, weights, strict=True):
            if given_clade in (clades := collect_proper_clades(tree)):
                frequencies.update(dict.fromkeys(clades, weight))
        clade_frequencies.append(
            {clade: value / frequencies[given_clade] for clade, value in frequencies.items()}
        )
    expected, actual = clade_frequencies
    for clade in expected.keys() | actual.keys():
        assert actual.get(clade, 0) == pytest.approx(expected.get(clade, 0), abs=0.04)


def test_topology_true_trees_score_higher_than_shuffled_trees(simulation, result):
    rng = np.random.default_rng(0)
    shuffled_trees = {}
    for colony, tree in simulation.trees.items():
        names = np.array(tree.names, object)
        names[tree.is_leaf] = rng.permutation(tree.leaves)
        shuffled_trees[colony] = Tree.from_parents(tree.parent, names)
    true_run, shuffled_run = (
        reconstruct_again(result, topology=trees) for trees in (simulation.trees, shuffled_trees)
    )
    assert (true_run.colonies["log_likelihood"] > shuffled_run.colonies["log_likelihood"] + 20).all()
    assert shuffled_run.clades["support"].mean() < 0.1 < 0.5 < true_run.clades["support"].mean()


def test_topology_unmatched_cells_and_colonies_are_reported(simulation, result):
    trees = simulation.trees
    topology = {
        "colony1": Tree.from_newick(f"({trees['colony1'].to_newick().strip()[:-1]},extra);"),
        "colony2": trees["colony2"].subset(trees["colony2"].leaves[2:]),
    }
    dated = reconstruct_again(result, topology=topology, errors="list")
    assert dated.colonies[["colony", "cells", "ignored_leaves"]].to_numpy().tolist() == [["colony1", 24, 1]]
    reasons = dated.failures.set_index("colony")["reason"]
    assert "lacks 2 of the colony's 24 cells" in reasons["colony2"]
    assert "no tree with this name" in reasons["colony3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nj"}, "does not apply"),
        ({"generations": 5}, "cannot be combined"),
        ({}, "name each tree"),
    ],
)
def test_topology_invalid_options_raise_input_error(simulation, options, message):
    with pytest.raises(ck.InputError, match=message):
        ck.reconstruct(simulation.recording, topology={"other": simulation.trees["colony1"]}, **options)


def test_topology_of_large_colony_with_duplicates_keeps_its_clades(result):
    rng = np.random.default_rng(0)
    recording = ck.Characters(np.repeat(rng.integers(0, 4, (8, 15)), 100, axis=0))
    # Each group of identical cells is split between two clades.
    blocks = [f"({','.join(map(str, range(start, start + 50)))})" for start in range(0, 800, 50)]
    topology = Tree.from_newick(f"({','.join(blocks)});")
    sampler = SamplerSettings(chain_count=2, burn_in_sweeps=1, sampling_sweeps=2)
    dated = ck.reconstruct(recording, model=result.model, topology=topology, sampler=sampler)
    given_clades = collect_proper_clades(topology)
    assert collect_proper_clades(dated.trees["colony"]) == given_clades
    assert all(given_clades <= collect_proper_clades(tree) for tree in dated.samples(draws=4)["colony"].trees)
