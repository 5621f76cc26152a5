"""Estimation of the model, fixed parameters, and model.json."""

import json

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.simulate import CellCycles, Dropout, Edits, compose
from cellkin.site_models.model import FORMAT_VERSION


@pytest.fixture(scope="module")
def recording():
    recorder = Edits(sites=12, rate=0.2, outcomes=4, cassette=1)
    return compose(CellCycles(duration=3.5), recorder, Dropout(0.1), colonies=4, seed=1).recording


@pytest.fixture(scope="module")
def result(recording):
    return ck.reconstruct(recording.with_shared_alphabet(False))


def estimate_model(recording, **options):
    return ck.reconstruct(recording, method="nj", bootstrap=0, **options).model


def load_edited_model(model, edit_document, directory):
    document = json.loads(model.to_json())
    edit_document(document)
    (directory / "model.json").write_text(json.dumps(document))
    return ck.Model.load(directory / "model.json")


@pytest.mark.slow
def test_estimation_recovers_rates_and_error_probabilities():
    recorder = Edits(sites=18, rate=[0.05, 0.25] * 9, outcomes=[0.7, 0.3], cassette=3, silencing=0.03)
    simulation = compose(CellCycles(duration=5), recorder, Dropout(0.1, misread=0.02), colonies=20, seed=2)
    model = estimate_model(simulation.recording.with_shared_alphabet())
    rates = np.reshape([site.rate for site in model.sites.values()], (9, 2)).mean(axis=0)
    assert rates == pytest.approx(-5 * np.log1p([-0.05, -0.25]), rel=0.25)
    assert np.mean([site.outcomes[0][1] for site in model.sites.values()]) == pytest.approx(0.7, abs=0.08)
    assert model.parameters["dropout"] == pytest.approx(0.1, abs=0.025)
    assert model.parameters["silencing"] == pytest.approx(0.15, abs=0.06)
    assert model.parameters["divisions"] == pytest.approx(5, abs=0.8)
    assert 0.005 < model.parameters["misread"] < 0.04


@pytest.mark.parametrize("missing", [0, 10])
def test_estimation_on_synchronous_colonies_recovers_constant_rate(missing):
    options = {"generations": 6, "barcodes": 30, "integrations": 1, "missing": missing}
    model = estimate_model(ck.simulate.colonies(4, seed=1, noise="none", **options).recording, generations=6)
    assert model.parameters["rate"] == pytest.approx(-np.log(0.9), rel=0.2)
    assert abs(model.parameters["fade"]) < 0.7
    assert model.parameters["cell_spread"] < 0.4


def test_estimation_on_single_small_colony_stays_near_priors():
    parameters = estimate_model(ck.Characters([[1, 0, 0], [1, 2, 0], [0, 0, 1]])).parameters
    assert 0.1 < parameters["cycle_spread"] < 0.5
    assert parameters["misread"] < 0.03
    assert (parameters["colony_spread"], parameters["dropout"]) == (0.2, 0.05)


def test_estimation_pools_outcomes_only_with_shared_alphabet(recording, result):
    assert not any(site.outcomes for site in result.model.sites.values())
    assert all(site.outcomes for site in estimate_model(recording.with_shared_alphabet()).sites.values())


def test_estimation_returns_fixed_parameters_unchanged(recording):
    fixed = {"rate": 0.7, "misread": 0, "outliers": 0, "cycle_spread": 0.3, "divisions": 3.5}
    model = ck.reconstruct(recording.take([0]), fixed=fixed).model
    assert {name: model.parameters[name] for name in model.fixed} == fixed
    table = model.table()
    assert set(table.query("parameter == 'rate'")["value"]) == {0.7}
    assert set(table.query("fixed")["parameter"]) == set(fixed)


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"rat": 1}, "rat"),
        ({"integrations": 2}, "integrations"),
        ({"dropout": 1.5}, "dropout"),
        ({"rate": float("nan")}, "rate"),
        ([0.1], "must map"),
    ],
)
def test_reconstruct_rejects_invalid_fixed_parameters(recording, fixed, message):
    with pytest.raises(ck.InputError, match=message):
        ck.reconstruct(recording, fixed=fixed)


def test_reconstruct_with_saved_model_gives_same_tree_for_single_colony_and_thread(result, tmp_path):
    result.model.save(tmp_path / "model.json")
    assert ck.Model.load(tmp_path / "model.json") == result.model
    colony = result.recording.colonies[2]
    single = ck.reconstruct(result.recording.select([colony]), model=tmp_path / "model.json", threads=1)
    assert single.trees[colony].to_newick() == result.trees[colony].to_newick()


def test_reconstruct_is_independent_of_thread_count_and_row_order(recording):
    frame = recording.take([0, 1]).to_frame()
    first = ck.reconstruct(ck.Characters.from_frame(frame), threads=1)
    second = ck.reconstruct(ck.Characters.from_frame(frame[::-1]), threads=3)
    assert first.model == second.model
    assert dict(first.trees) == dict(second.trees)


def test_saved_run_keeps_model_and_samples(result, tmp_path):
    result.save(tmp_path / "run")
    loaded = ck.load(tmp_path / "run")
    colony = result.recording.colonies[0]
    assert loaded.model == result.model
    expected, actual = (run.samples(draws=5, colonies=[colony])[colony].trees for run in (result, loaded))
    assert actual == expected


def test_reconstruct_rejects_model_of_other_unit_or_readout(recording, result):
    with pytest.raises(ck.InputError, match="estimated without generations"):
        ck.reconstruct(recording, model=result.model, generations=6)
    with pytest.raises(ck.InputError, match="is for characters"):
        ck.reconstruct(ck.Counts([[3], [4]], [[0], [4]]), model=result.model)


@pytest.mark.parametrize(
    "corrupt_document",
    [
        lambda document: document.pop("sites"),
        lambda document: document["parameters"].update(rate=-1),
        lambda document: document["parameters"].pop("death"),
        lambda document: document.update(site_model="other"),
        lambda document: document.update(site_model="counts"),
        lambda document: document.update(format_version=FORMAT_VERSION + 1),
        lambda document: next(iter(document["sites"].values())).update(outcomes=[[1, 0.8], [2, 0.8]]),
        lambda document: next(iter(document["sites"].values())).update(outcomes=[[2**40, 0.5]]),
    ],
)
def test_load_of_corrupt_model_raises_error_with_file_name(result, tmp_path, corrupt_document):
    with pytest.raises(ck.InputError, match="model.json"):
        load_edited_model(result.model, corrupt_document, tmp_path)


def test_load_of_older_format_gives_absent_parameters_their_neutral_values(result, tmp_path):
    def load_format_1(*absent_names):
        def downgrade_document(document):
            del document["format_version"], document["site_model"]
            for name in absent_names:
                del document["parameters"][name]

        return load_edited_model(result.model, downgrade_document, tmp_path)

    assert load_format_1() == result.model
    assert load_format_1("death", "sampled").parameters == {
        **result.model.parameters,
        "death": 0,
        "sampled": 1,
    }
    with pytest.raises(ck.InputError, match="no value for rate"):
        load_format_1("rate")


def test_reconstruct_command_writes_reusable_model(run_cellkin, recording, tmp_path):
    recording.take([0]).to_frame().to_csv(tmp_path / "cells.csv", index=False)
    site = recording.sites[0]
    (tmp_path / "priors.csv").write_text(f"site,state,probability\n{site},1,0.6\n{site},2,0.2\n")
    run_cellkin("reconstruct", "cells.csv", "--priors", "priors.csv", "--fix", "death=0", "--out", "first")
    model = ck.Model.load(tmp_path / "first/model.json")
    assert model.sites[site].outcomes == ((1, 0.6), (2, 0.2))
    assert model.parameters["death"] == 0
    output_options = ("--samples", 10, "--ancestors")
    run_cellkin("reconstruct", "cells.csv", "--model", "first/model.json", *output_options, "--out", "second")
    assert (tmp_path / "first/trees.nwk").read_text() == (tmp_path / "second/trees.nwk").read_text()
    assert pd.read_csv(tmp_path / "second/samples.csv")["weight"].sum() == pytest.approx(1)
    assert set(pd.read_csv(tmp_path / "second/ancestors.csv")["site"]) == set(recording.sites)


def test_model_save_replaces_only_unmodified_model(result, tmp_path):
    path = tmp_path / "model.json"
    estimate_model(ck.Characters([[1], [0]]), generations=1).save(path)
    result.model.save(path)
    assert ck.Model.load(path) == result.model
    for content in ("cell,r1\n", result.model.to_json().replace('"rate": ', '"rate": 1', 1)):
        path.write_text(content)
        with pytest.raises(ck.InputError, match="never replaced"):
            result.model.save(path)
        assert path.read_text() == content
