"""The behavior of `reconstruct` that all methods share."""

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.reconstruction import registry
from cellkin.reconstruction.registry import METHOD_NAMES


@pytest.fixture(scope="module")
def recording():
    return ck.simulate.colonies(6, seed=3, missing=1).recording


def format_trees(result):
    return {colony: tree.to_newick() for colony, tree in result.trees.items()}


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_reconstruct_with_generations_puts_every_leaf_at_that_depth(recording, method):
    result = ck.reconstruct(recording, method=method, generations=3)
    for colony, tree in result.trees.items():
        assert sorted(tree.leaves) == sorted(recording[colony].cells)
        assert set(tree.depth[tree.is_leaf]) == {3}
        assert tree.unit == "generations"
        assert set(tree.length[1:]) == {1}
    assert list(result.colonies)[:5] == ["colony", "cells", "method", "confidence", "confidence_kind"]
    assert result.colonies["confidence"].between(0, 1).all()


@pytest.mark.parametrize("generations", [None, 3])
@pytest.mark.parametrize("method", ["auto", "nj", "upgma", "parsimony"])
def test_reconstruct_is_independent_of_threads_chunks_and_row_order(
    recording, method, generations, monkeypatch
):
    options = {"method": method, "generations": generations, "seed": 5}
    expected = format_trees(ck.reconstruct(recording, threads=1, **options))
    shuffled = ck.Counts.from_frame(recording.to_frame().sample(frac=1, random_state=0))
    for constant in ("FAST_CHUNK_SIZE", "BOOTSTRAP_CHUNK_SIZE", "MCMC_CHUNK_SIZE"):
        monkeypatch.setattr(registry, constant, 10)
    assert format_trees(ck.reconstruct(shuffled, threads=3, **options)) == expected


@pytest.mark.parametrize("generations", [None, 1, 3])
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_reconstruct_handles_colonies_of_one_and_two_cells(method, generations):
    if generations is None and method in ("pairing", "least-squares"):
        generations = 2
    frame = pd.DataFrame({"colony": [*"ABB"], "cell": [*"aab"], "r1": [1, 0, 1], "r2": [0, 2, -1]})
    result = ck.reconstruct(ck.Characters.from_frame(frame), method=method, generations=generations)
    leaves = {colony: sorted(tree.leaves) for colony, tree in result.trees.items()}
    assert leaves == {"A": ["a"], "B": ["a", "b"]}


def test_reconstruct_with_colony_above_capacity_raises_or_lists_it(recording):
    oversized_colony = recording.colonies[1]
    generations = dict.fromkeys(recording.colonies, 3) | {oversized_colony: 2}
    with pytest.raises(
        ck.InputError, match=f"{oversized_colony}.*7 cells.*generations must be at least 3; got 2"
    ):
        ck.reconstruct(recording, generations=generations)
    result = ck.reconstruct(recording, generations=list(generations.values()), errors="list")
    assert result.failures["colony"].tolist() == [oversized_colony]
    assert len(result.trees) == len(result.colonies) == 5


def test_reconstruct_excludes_colony_above_capacity_from_model_estimation(recording):
    generations = [3, 2, 3, 3, 3, 3]
    result = ck.reconstruct(recording, generations=generations, errors="list")
    expected = ck.reconstruct(recording.take(np.flatnonzero(np.equal(generations, 3))), generations=3)
    assert result.model.to_json() == expected.model.to_json()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "method must be one of .*got 'magic'"),
        ({"generations": 2.5}, "generations must be .*got 2.5"),
        ({"generations": [3]}, "generations has length 1, but the recording has 6 colonies"),
        ({"generations": {}}, "no value for colony"),
        ({"seed": -1}, "seed must be"),
        ({"threads": 0}, "threads must be"),
        ({"executor": 4}, "executor must be"),
        ({"method": "nj", "fixed": {"rate": 1}}, "fixed does not apply to method 'nj'.* to posterior$"),
        ({"bootstrap": 10}, "bootstrap does not apply to method 'posterior'.*least-squares or parsimony$"),
        ({"model": "model.json", "fixed": {"rate": 1}}, "omit priors and fixed, or omit model"),
    ],
)
def test_reconstruct_rejects_invalid_options(recording, options, message):
    with pytest.raises(ck.InputError, match=message):
        ck.reconstruct(recording, **options)


def test_reconstruct_with_given_model_gives_same_tree_for_colony_alone(recording):
    result = ck.reconstruct(recording, generations=3)
    colony = recording.colonies[2]
    single_result = ck.reconstruct(recording[colony], generations=3, model=result.model)
    assert single_result.trees[colony] == result.trees[colony]
