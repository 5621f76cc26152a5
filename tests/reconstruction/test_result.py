"""`Reconstruction`: storage, and its implementation of `TreeSource`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.tree import TreeSource


@pytest.fixture(scope="module")
def recording():
    return ck.simulate.colonies(6, seed=3, missing=1).recording


@pytest.fixture(scope="module")
def result(recording):
    return ck.reconstruct(recording, generations=3, seed=2)


def test_reconstruction_round_trips_through_save_and_pickle(result, recording, tmp_path):
    result.save(tmp_path)
    for restored in (ck.load(tmp_path), pickle.loads(pickle.dumps(result))):
        assert restored.trees.to_newick() == result.trees.to_newick()
        pd.testing.assert_frame_equal(restored.colonies, result.colonies)
        pd.testing.assert_frame_equal(restored.recording.to_frame(), recording.to_frame())
        np.testing.assert_array_equal(restored.samples(draws=20).weights, result.samples(draws=20).weights)
    assert ck.read_trees(tmp_path / "trees.nwk").unit == "generations"


def test_reconstruction_is_source_of_its_trees(result):
    assert isinstance(result, TreeSource)
    assert result.trees.source is result
    assert result.method == "posterior"


def test_select_restricts_every_field_in_requested_order(result):
    colonies = ["colony5", "colony2"]
    selected = result.select(colonies)
    assert (
        list(selected.trees)
        == selected.colonies["colony"].tolist()
        == selected.recording.colonies
        == colonies
    )
    assert selected.generations == dict.fromkeys(colonies, 3)
    assert selected.model is result.model
    expected = result.colonies.set_index("colony").loc[colonies, "confidence"].tolist()
    assert selected.colonies["confidence"].tolist() == expected


def test_sample_trees_after_select_and_pickle_returns_same_draws(result):
    source = pickle.loads(pickle.dumps(result.trees.select(["colony4"]))).source
    expected = result.samples(draws=30)["colony4"]
    actual = source.sample_trees(["colony4"], 30)["colony4"]
    assert actual.trees == expected.trees
    np.testing.assert_array_equal(actual.weights, expected.weights)


def test_pickle_of_one_selected_tree_is_independent_of_colony_count(result):
    def measure_pickle(colony_count):
        recording = ck.simulate.colonies(colony_count, seed=0).recording
        trees = ck.reconstruct(recording, generations=3, model=result.model).trees
        return len(pickle.dumps(trees.select(["colony1"])))

    byte_count = measure_pickle(2000)
    assert byte_count < 10_000
    assert byte_count == pytest.approx(measure_pickle(2), rel=0.05)


def test_is_enumerable_depends_on_generations_of_given_colonies(recording):
    result = ck.reconstruct(recording, method="nj", bootstrap=0, generations=[3, 3, 3, 3, 3, 4])
    assert result.is_enumerable(["colony1", "colony5"])
    assert not result.is_enumerable(["colony1", "colony6"])
    assert not ck.reconstruct(recording, method="nj", bootstrap=0).is_enumerable(["colony1"])


def test_tree_source_methods_reject_unknown_colony(result):
    for call in (result.select, result.is_enumerable, lambda colonies: result.sample_trees(colonies, 1)):
        with pytest.raises(ck.InputError, match="'absent'"):
            call(["absent"])


def test_estimate_division_count_requires_timed_trees(result):
    timed_result = ck.reconstruct(ck.Characters([[1, 0], [1, 2], [0, 3]]), fixed={"divisions": 2.5})
    assert timed_result.estimate_division_count() == 2.5
    with pytest.raises(ck.InputError, match="given generations"):
        result.estimate_division_count()
