"""The outputs of the posterior: summary trees, support, node times, samples and ancestral states."""

import math
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin._util.resources import create_job
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.posterior import infer_ancestral_states
from cellkin.simulate import CellCycles, Dropout, Edits, compose
from tests.reference import posterior as reference
from tests.reference.posterior_cases import build_characters, generate_character_colony, generate_count_colony
from tests.reference.trees import clades as get_clades
from tests.reference.trees import get_leaf_sets


@pytest.fixture(scope="module")
def simulation():
    recorder = Edits(sites=24, rate=0.12, outcomes=30, silencing=0.02)
    return compose(CellCycles(duration=6), recorder, Dropout(0.15), colonies=2, loss=0.2, seed=3)


@pytest.fixture(scope="module")
def result(simulation):
    return ck.reconstruct(simulation.recording)


def compute_mean_error(trees, true_trees):
    return np.mean(
        [ck.robinson_foulds(trees[colony], true_trees[colony], normalize=True) for colony in true_trees]
    )


def compute_clade_ages(tree):
    ages = 1 - tree.root_distance / tree.root_distance.max()
    return {
        frozenset(cells): age for cells, age in zip(get_leaf_sets(tree), ages, strict=True) if len(cells) > 1
    }


def test_summary_tree_beats_neighbor_joining_and_has_accurate_confidence(simulation, result):
    error = compute_mean_error(result.trees, simulation.trees)
    baseline = ck.reconstruct(simulation.recording, method="nj", bootstrap=0)
    assert error < 0.7 * compute_mean_error(baseline.trees, simulation.trees)
    assert result.colonies["confidence"].mean() == pytest.approx(1 - error, abs=0.08)
    assert result.colonies["converged"].all()


def test_node_times_match_true_times(simulation, result):
    errors = []
    for colony, tree in result.trees.items():
        assert tree.unit == "fraction"
        assert tree.root_distance[tree.is_leaf] == pytest.approx(1, abs=1e-3)
        true_ages = compute_clade_ages(simulation.trees[colony])
        errors += [
            age - true_ages[clade] for clade, age in compute_clade_ages(tree).items() if clade in true_ages
        ]
    assert np.abs(errors).mean() < 0.08


def test_support_matches_clade_frequency_in_samples(result):
    colony = result.recording.colonies[0]
    samples = result.samples(draws=200, colonies=[colony])
    trees, weights = pickle.loads(pickle.dumps(samples))[colony]
    summary_tree = result.trees[colony]
    sampled_clades = [set(compute_clade_ages(tree)) for tree in trees]
    frequencies = [
        weights @ [clade in clades for clades in sampled_clades] for clade in compute_clade_ages(summary_tree)
    ]
    assert summary_tree.support[~summary_tree.is_leaf][1:] == pytest.approx(frequencies[1:], abs=0.1)


def enumerate_trees(cells):
    """List all rooted trees as sets of clades, including those with polytomies."""
    trees = [[]]
    for clade in (frozenset(subset) for size in range(2, len(cells)) for subset in combinations(cells, size)):
        trees += [
            [*tree, clade] for tree in trees if all(clade >= other or not clade & other for other in tree)
        ]
    return [set(tree) for tree in trees]


@pytest.mark.parametrize("seed", range(4))
def test_summary_tree_minimizes_expected_error(seed):
    cells = "01234"
    recording, model, _ = generate_character_colony(
        5, "fraction", np.random.default_rng(seed), outcome_count=2
    )
    # The summary tree must come from the same 600 trees as the draws.
    result = ck.reconstruct(recording, model=model, sampler=ck.SamplerSettings(sampling_sweeps=150))
    [summary_tree] = result.trees.values()
    [(trees, weights)] = result.samples(draws=600).values()

    def compute_triplet_indicators(clades):
        triplets = (
            (pair, outgroup) for pair in combinations(cells, 2) for outgroup in cells if outgroup not in pair
        )
        return [
            any({*pair} <= clade and outgroup not in clade for clade in clades) for pair, outgroup in triplets
        ]

    sampled_clades = [get_clades(tree) for tree in trees]
    triplet_probabilities = weights @ np.array(
        [compute_triplet_indicators(clades) for clades in sampled_clades]
    )

    def compute_expected_error(clades):
        clade_error = weights @ [len(clades ^ sampled) for sampled in sampled_clades] / 6
        triplet_error = 1 - triplet_probabilities @ compute_triplet_indicators(clades) / math.comb(5, 3)
        return clade_error + triplet_error / (2 / 3)

    min_error = min(map(compute_expected_error, enumerate_trees(cells)))
    assert compute_expected_error(get_clades(summary_tree)) < min_error + 0.01


@pytest.mark.parametrize("cell_count", [1, 2, 6, 70])
def test_identical_cells_are_unresolved_unless_binary_is_set(cell_count):
    recording = build_characters(np.ones((cell_count, 2), int))
    model = reference.build_model("characters", "fraction", {})
    [tree] = ck.reconstruct(recording, model=model).trees.values()
    assert len(tree.leaves) == cell_count
    assert get_clades(tree) == set()
    if cell_count < 10:
        [binary_tree] = ck.reconstruct(recording, model=model, binary=True).trees.values()
        assert len(get_clades(binary_tree)) == max(cell_count - 2, 0)


def test_colony_without_observed_sites_has_no_clades():
    zeros = np.zeros((5, 3), int)
    for recording in (ck.Characters(zeros - 1), ck.Counts(zeros, zeros)):
        [tree] = ck.reconstruct(recording).trees.values()
        assert len(tree.leaves) == 5
        assert get_clades(tree) == set()


def test_support_from_silenced_cassette_is_independent_of_its_size():
    def compute_support(cassette_size):
        calls = np.zeros((5, cassette_size + 1), int)
        calls[:2, :cassette_size] = -1
        model = reference.build_model("characters", "fraction", {}, rate=1e-6, dropout=0.2, silencing=0.3)
        [(trees, weights)] = ck.reconstruct(build_characters(calls), model=model).samples(draws=2000).values()
        return weights @ [frozenset("01") in get_clades(tree) for tree in trees]

    assert 0.2 < compute_support(1) < 0.8
    assert compute_support(6) == pytest.approx(compute_support(1), abs=0.05)


@pytest.mark.slow
def test_unconverged_chains_run_longer_or_are_flagged():
    recording = ck.simulate.colonies(3, generations=6, seed=1).recording
    table = ck.reconstruct(recording, generations=6).colonies
    assert table["sweeps"].max() > 500
    assert (table["converged"].astype(bool) == (table["chain_disagreement"] <= 0.05)).all()


def infer_root_states(recording, model, newick, generation_count):
    trees = {recording.colonies[0]: ck.Tree.from_newick(newick, unit=model.unit)}
    generations = None if generation_count is None else np.array([generation_count], np.uint32)
    settings = ReconstructionSettings("posterior", 0, model=model)
    return infer_ancestral_states(recording, trees, generations, settings, create_job(1)).query("node == 0")


def test_ancestral_counts_match_reference_likelihood():
    recording, model, components = generate_count_colony(
        4, "generations", np.random.default_rng(1), max_integration_count=3
    )
    actual = infer_root_states(recording, model, "((0:1,1:1):1,(2:1,3:1):1);", 2)
    expected = reference.TreeLikelihood(model, 3, components).compute_root_marginals(
        (2, (1, 0, 1), (1, 2, 3))
    )
    assert actual["state"].tolist() == [marginals.argmax() for marginals in expected]
    assert actual["probability"].tolist() == pytest.approx(
        [marginals.max() for marginals in expected], abs=1e-3
    )


@pytest.mark.parametrize("outcome_count", [3, 10])
def test_ancestral_characters_match_reference_likelihood(outcome_count):
    rng = np.random.default_rng(outcome_count)
    calls = np.column_stack([np.arange(10) % outcome_count + 1, np.full(10, 2), rng.integers(0, 3, 10)])
    calls[3, 1] = -1
    sites = reference.sample_sites(["s0", "s1", "s2"], outcome_count, rng, 1)
    model = reference.build_model("characters", "fraction", sites, misread=0, silencing=0, fade=1)
    caterpillar = 0
    newick = "0"
    for cell in range(1, 10):
        caterpillar = (cell, caterpillar, cell)
        newick = f"({newick}:0.1,{cell}:{cell / 10})"
    components = [
        reference.build_cassette_component(model, [site], calls[:, [column]])
        for column, site in enumerate(sites.values())
    ]
    expected = reference.TreeLikelihood(model, 10, components).compute_root_marginals(caterpillar)
    actual = infer_root_states(build_characters(calls), model, newick + ":0.1;", None)
    assert actual["state"].tolist() == [0, 2, 0]
    assert actual["probability"].tolist() == pytest.approx(
        [marginals.max() for marginals in expected], abs=1e-3
    )


def test_ancestral_states_cover_every_ancestor_and_observed_site(result):
    table = result.ancestral_states()
    for colony, tree in result.trees.items():
        row_counts = table[table["colony"] == colony].groupby("node").size()
        observed_site_count = (result.recording.select([colony]).states >= 0).any(axis=0).sum()
        assert row_counts.to_dict() == dict.fromkeys(np.flatnonzero(~tree.is_leaf), observed_site_count)


@pytest.mark.parametrize(("rare_site", "common_site", "expected_clade"), [("a", "b", "xy"), ("b", "a", "yz")])
def test_rare_edit_outweighs_conflicting_common_edit(rare_site, common_site, expected_clade):
    states = pd.DataFrame({"a": [1, 1, 0], "b": [0, 1, 1]}, ["x", "y", "z"])
    priors = {rare_site: {1: 0.001, 2: 0.999}, common_site: {1: 0.9}}
    [tree] = ck.reconstruct(ck.Characters(states), priors=priors).trees.values()
    assert get_clades(tree) == {frozenset(expected_clade)}
