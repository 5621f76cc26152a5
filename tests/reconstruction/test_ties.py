"""Parsimony and least squares on synchronous trees, and their ties."""

import numpy as np
import pytest

import cellkin as ck
from cellkin._util.resources import create_job
from cellkin.comparison.metrics import score_trees
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.ties import score_tied_trees
from tests.reference import parsimony as reference
from tests.reference import trees
from tests.reference.parsimony import build_characters, enumerate_balanced_trees, simulate_characters

parametrize_methods = pytest.mark.parametrize("method", ["parsimony", "least-squares"])


def build_balanced_tree(generation_count):
    nodes = np.arange(2 ** (generation_count + 1) - 1)
    return ck.Tree.from_parents((nodes - 1) // 2, [f"t{node - nodes[-1] // 2}" for node in nodes])


def score_three_generations(recording, method, true_trees):
    generations = np.full(len(recording), 3, np.uint32)
    return score_tied_trees(recording, generations, ReconstructionSettings(method), true_trees, create_job())


def encode_topology(tree):
    return frozenset(trees.relationships(tree).items())


@parametrize_methods
@pytest.mark.parametrize(
    ("cell_count", "site_count"), [(8, 3), (8, 12), (7, 4), (6, 2), (5, 4), (3, 2), (2, 1)]
)
def test_tied_trees_and_scores_match_reference_enumeration(method, cell_count, site_count):
    rng = np.random.default_rng([cell_count, site_count])
    candidates = enumerate_balanced_trees(cell_count)
    true_tree = candidates[rng.integers(315)].tree
    characters = simulate_characters(
        true_tree, site_count, 0.25, rng, outcome_count=1, missing_probability=0.15
    )
    if method == "parsimony":
        score_column = "parsimony"
        scores = np.array([ck.parsimony_score(candidate.tree, characters) for candidate in candidates])
    else:
        score_column = "squared_error"
        scores = np.array(
            [reference.compute_squared_error(candidate.relationships, characters) for candidate in candidates]
        )
    optimal_candidates = [candidates[index] for index in np.flatnonzero(scores < scores.min() + 1e-12)]
    expected_topologies = {frozenset(candidate.relationships.items()) for candidate in optimal_candidates}

    result = ck.reconstruct(characters, method=method, generations=3, bootstrap=0)
    topologies = [encode_topology(tree) for tree in ck.tied_trees(result)["colony"]]
    assert set(topologies) == expected_topologies
    assert len(topologies) == len(expected_topologies)

    statistics = result.colonies.iloc[0]
    assert encode_topology(result.trees["colony"]) in expected_topologies
    assert statistics["ties"] == len(expected_topologies)
    assert statistics[score_column] == pytest.approx(scores.min())

    optimal_trees = dict(enumerate(candidate.tree for candidate in optimal_candidates))
    tree_scores = score_trees(optimal_trees, dict.fromkeys(optimal_trees, true_tree))
    mean_scores = ck.tied_scores(result, {"another name": true_tree})
    np.testing.assert_allclose(mean_scores.iloc[0, 1:].astype(float), tree_scores.iloc[:, 1:].mean())


@parametrize_methods
def test_unedited_colony_has_chance_accuracy_and_low_confidence(method):
    characters = build_characters(np.zeros((8, 5), int))
    scores = score_three_generations(characters, method, {"colony": build_balanced_tree(3)})
    assert scores["relationship_accuracy"][0] == pytest.approx(3 / 7)
    statistics = ck.reconstruct(characters, method=method, generations=3).colonies.iloc[0]
    assert statistics["ties"] == 315
    assert statistics["confidence"] == pytest.approx(1 / 35, abs=0.02)


@parametrize_methods
def test_score_tied_trees_on_batch_matches_single_colonies(method):
    rng = np.random.default_rng(0)
    true_trees = {str(index): enumerate_balanced_trees(8)[rng.integers(315)].tree for index in range(40)}
    recordings = []
    for colony, tree in true_trees.items():
        sampled_tree = tree.subset(rng.permutation(tree.leaves)[:7])
        characters = simulate_characters(sampled_tree, 4, 0.2, rng, outcome_count=1)
        recordings.append(ck.Characters(characters.to_frame().set_index("cell").iloc[:, 1:], colony=colony))
    del true_trees["0"]
    batch_scores = score_three_generations(ck.Characters.concat(recordings), method, true_trees)
    colony_scores = [
        score_three_generations(recording, method, true_trees).to_numpy() for recording in recordings
    ]
    np.testing.assert_array_equal(batch_scores.to_numpy(), np.concatenate(colony_scores))


@parametrize_methods
@pytest.mark.parametrize(("generation_count", "cell_count"), [(0, 1), (1, 1), (4, 16), (6, 50)])
def test_synchronous_search_recovers_tree_from_informative_data(method, generation_count, cell_count):
    rng = np.random.default_rng(generation_count)
    complete_tree = build_balanced_tree(generation_count)
    true_tree = complete_tree.subset(rng.permutation(complete_tree.leaves)[:cell_count])
    characters = simulate_characters(true_tree, 600, 0.04, rng)
    tree = ck.reconstruct(characters, method=method, generations=generation_count, bootstrap=2).trees[
        "colony"
    ]
    assert tree.unit == "generations"
    assert set(tree.depth[tree.is_leaf]) == {generation_count}
    assert ck.robinson_foulds(tree, true_tree) == 0


def test_parsimony_with_many_generations_fits_tree_to_them():
    characters = simulate_characters(build_balanced_tree(3), 50, 0.2, np.random.default_rng(0))
    tree = ck.reconstruct(characters, method="parsimony", generations=30, bootstrap=2).trees["colony"]
    assert set(tree.depth[tree.is_leaf]) == {30}


@pytest.mark.parametrize("generations", [None, 30])
def test_least_squares_rejects_absent_or_excessive_generations(generations):
    with pytest.raises(ck.InputError, match="least-squares .* generations"):
        ck.reconstruct(
            build_characters(np.eye(8, dtype=int)), method="least-squares", generations=generations
        )


@parametrize_methods
def test_score_tied_trees_with_too_many_cells_names_colony(method):
    characters = build_characters(np.eye(9, dtype=int))
    with pytest.raises(ck.InputError, match="colony.*9 cells"):
        score_three_generations(characters, method, {"colony": build_balanced_tree(3)})


def test_tied_trees_rejects_method_without_ties():
    result = ck.reconstruct(build_characters(np.eye(3, dtype=int)), method="nj")
    with pytest.raises(ck.InputError, match="least-squares, parsimony"):
        ck.tied_trees(result)
