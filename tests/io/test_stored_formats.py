"""Run directories, models and pickles that earlier releases wrote must open with nothing lost."""

import gzip
import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.cytometry.events import AcquisitionMetadata
from tests.fixtures.snapshot import create_snapshot

FORMAT_DIRECTORIES = sorted((Path(__file__).parents[1] / "fixtures").glob("format*"))


@cache
def read_snapshots(format_directory):
    return json.loads(gzip.decompress((format_directory / "expected.json.gz").read_bytes()))


def parametrize_fixtures(group, predicate=lambda snapshot: True):
    """Parametrize a test by the `path` and the `expected` snapshot of each fixture in a group."""
    templates = {"runs": "runs/{}", "models": "runs/{}/model.json", "pickles": "pickles/{}.pickle"}
    cases = [
        pytest.param(directory / templates[group].format(name), snapshot, id=f"{directory.name}-{name}")
        for directory in FORMAT_DIRECTORIES
        for name, snapshot in read_snapshots(directory)[group].items()
        if predicate(snapshot)
    ]
    assert cases
    return pytest.mark.parametrize(("path", "expected"), cases)


def is_reconstruction(snapshot):
    return "failures" in snapshot


def assert_contains(actual, expected, location="result"):
    """Assert that two snapshots are equal, except for keys that only `actual` has."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), location
        assert [key for key in actual if key in expected] == list(expected), location
        for key, item in expected.items():
            assert_contains(actual[key], item, f"{location}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), location
        assert len(actual) == len(expected), location
        for index, item in enumerate(expected):
            assert_contains(actual[index], item, f"{location}[{index}]")
    else:
        assert actual == expected, location


def infer_switching(lineage, trees, **options):
    rows = [
        (colony, cell, "on" if 2 * index < len(tree.leaves) else "off")
        for colony, tree in trees.items()
        for index, cell in enumerate(tree.leaves)
    ]
    return ck.switching.infer(
        lineage, pd.DataFrame(rows, columns=["colony", "cell", "state"]), gene="state", **options
    )


def assert_switching_integrates_over_posterior(trees, reconstruction):
    options = {} if "generations" in reconstruction.colonies else {"duration": 3}
    actual = infer_switching(trees, trees, **options)
    expected = infer_switching(reconstruction, trees, **options)
    assert set(actual.colonies["tree"]) == {"posterior"}
    assert len(actual.rates) == 2
    pd.testing.assert_frame_equal(actual.rates, expected.rates)


@parametrize_fixtures("runs")
def test_load_stored_run_restores_every_attribute(path, expected):
    result = ck.load(path)
    assert_contains(create_snapshot(result), expected)
    assert type(result).__name__ in repr(result)


@parametrize_fixtures("runs")
def test_save_loaded_run_preserves_every_attribute(path, expected, tmp_path):
    ck.load(path).save(tmp_path / "copy")
    assert_contains(create_snapshot(ck.load(tmp_path / "copy")), expected)


@parametrize_fixtures("runs", is_reconstruction)
def test_stored_reconstruction_yields_samples_and_ancestral_states(path, expected):
    result = ck.load(path)
    colonies = expected["colonies"]["columns"]["colony"]["values"]
    samples = result.samples(draws=5)
    assert list(samples) == colonies
    for colony, (trees, weights) in samples.items():
        assert weights.sum() == pytest.approx(1)
        assert all(set(tree.leaves) == set(result.trees[colony].leaves) for tree in trees)
    ancestors = result.ancestral_states()
    assert set(ancestors["colony"]) == set(colonies)
    assert ancestors["probability"].between(0, 1 + 1e-6).all()


@pytest.mark.parametrize("name", ["posterior_counts", "posterior_characters", "pairing"])
@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_read_trees_in_stored_run_resolves_posterior_for_switching(directory, name):
    run = directory / "runs" / name
    trees, reconstruction = ck.read_trees(run / "trees.nwk"), ck.load(run)
    assert dict(trees) == dict(reconstruction.trees)
    assert_switching_integrates_over_posterior(trees, reconstruction)


@parametrize_fixtures("models")
def test_model_load_restores_every_value_and_survives_saving(path, expected, tmp_path):
    model = ck.Model.load(path)
    assert_contains(create_snapshot(model), expected)
    model.save(tmp_path / "model.json")
    assert_contains(create_snapshot(ck.Model.load(tmp_path / "model.json")), expected)


@pytest.mark.parametrize(
    ("name", "simulation", "options"),
    [
        ("posterior_counts", "simulate_colonies", ["--generations", 3]),
        ("posterior_characters", "simulate_compose", []),
    ],
)
@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_reconstruct_command_uses_stored_model(directory, name, simulation, options, run_cellkin, tmp_path):
    readout, model = directory / "runs" / simulation / "readout.csv", directory / "runs" / name / "model.json"
    run_cellkin("reconstruct", readout, "--model", model, *options, "--out", "run")
    result = ck.load(tmp_path / "run")
    assert_contains(create_snapshot(result.model), read_snapshots(directory)["models"][name])
    assert list(result.trees) == list(ck.load(model.parent).trees)


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_stored_noise_levels_and_divisions_remain_usable(directory):
    levels = ck.load(directory / "runs" / "simulate_noise")
    assert len(ck.simulate.colonies(2, levels=levels).trees) == 2
    divisions = ck.load(directory / "runs" / "divisions_events")
    assert divisions.generations(np.array([50_000, 25_000]))["divisions"].tolist() == [0, 1]


@parametrize_fixtures("pickles")
def test_unpickle_stored_object_restores_every_attribute(path, expected):
    value = pickle.loads(path.read_bytes())
    assert_contains(create_snapshot(value), expected)
    assert_contains(create_snapshot(pickle.loads(pickle.dumps(value))), expected)


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("reconstructed_counts", "saved_reconstruction"),
        ("reconstructed_characters", "posterior_scores"),
        ("run_trees", "posterior_counts"),
    ],
)
@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_unpickled_trees_resolve_posterior_for_switching(directory, name, run, monkeypatch):
    # `run_trees` refers to its run directory by a relative path.
    monkeypatch.chdir(directory / "runs")
    trees = pickle.loads((directory / "pickles" / f"{name}.pickle").read_bytes())
    assert_switching_integrates_over_posterior(trees, ck.load(run))


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda directory: directory.name)
def test_unpickled_events_keep_acquisition_metadata(directory):
    events = pickle.loads((directory / "pickles" / "events.pickle").read_bytes())
    assert events.metadata == AcquisitionMetadata("control.csv")
