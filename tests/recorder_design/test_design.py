from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from matplotlib.figure import Figure

import cellkin as ck
from cellkin.simulate import experiment

TARGET_ACCURACY = 0.7
RANDOM_TREE_ACCURACY = 3 / 7


@pytest.fixture(scope="module")
def sweep():
    return ck.design(
        barcodes=[5, 20, 80],
        integrations=[1, 2],
        missing=[0, 2],
        method="pairing",
        colonies=150,
        target=TARGET_ACCURACY,
    )


def test_design_row_equals_direct_simulation_and_reconstruction(sweep):
    simulation = ck.simulate.colonies(150, barcodes=20, integrations=2, missing=2)
    reconstruction = ck.reconstruct(simulation.recording, method="pairing", generations=3, bootstrap=0)
    accuracies = ck.compare(reconstruction.trees, simulation.trees).scores["relationship_accuracy"]
    row = sweep.table.query("barcodes == 20 and integrations == 2 and missing == 2").iloc[0]
    assert row["accuracy"] == pytest.approx(accuracies.mean())
    assert row["standard_error"] == pytest.approx(accuracies.sem())


def test_smallest_has_minimum_barcode_count_per_condition(sweep):
    assert sorted(sweep.smallest["missing"]) == [0, 2]
    feasible_designs = sweep.table[sweep.table["accuracy"] >= TARGET_ACCURACY]
    for _, row in sweep.smallest.iterrows():
        candidates = feasible_designs[feasible_designs["missing"] == row["missing"]]
        assert row["barcodes"] == candidates["barcodes"].min()
    assert sweep.summary_text.startswith("The smallest design that reaches 0.7 is barcodes 20")


def test_budget_equals_accuracy_differences_between_noise_settings():
    noise_settings = ["all", "all-smfish", "collapse", "collapse+smfish"]
    accuracies = ck.design(noise=noise_settings, method="pairing", colonies=200).table.set_index("noise")[
        "accuracy"
    ]
    default_sweep = ck.design(method="pairing", colonies=200)
    smfish_row = default_sweep.budget.set_index("source").loc["smfish"]
    assert smfish_row["gain_without"] == pytest.approx(accuracies["all-smfish"] - accuracies["all"])
    assert smfish_row["cost_alone"] == pytest.approx(accuracies["collapse"] - accuracies["collapse+smfish"])
    assert default_sweep.summary_text.startswith("No design reaches 0.9")


@pytest.mark.parametrize("method", ["auto", "nj", "upgma", "pairing", "least-squares", "parsimony"])
def test_all_methods_recover_tree_from_informative_data(method):
    table = ck.design(barcodes=150, noise="collapse", method=method, colonies=20).table
    assert table["accuracy"][0] > 0.95


def test_design_without_edits_averages_ties_to_random_accuracy():
    table = ck.design(collapse=0, noise="none", method=["parsimony", "least-squares"], colonies=5).table
    assert table["accuracy"].tolist() == pytest.approx([RANDOM_TREE_ACCURACY] * 2)


def test_design_is_independent_of_chunk_size_and_executor(monkeypatch):
    arguments = {"barcodes": [6, 9], "method": "pairing", "colonies": 50, "noise": "collapse"}
    expected = ck.design(**arguments)
    progress_fractions = []
    monkeypatch.setattr(experiment, "_ENTRIES_PER_CHUNK", 2000)
    with ThreadPoolExecutor(2) as executor:
        actual = ck.design(**arguments, executor=executor, progress=progress_fractions.append)
    pd.testing.assert_frame_equal(actual.table, expected.table)
    assert progress_fractions == sorted(progress_fractions)


def test_sparse_design_omits_infeasible_depths():
    sparse_sweep = ck.design(leaves=[8, 30], depth=[1.5, 3.5], colonies=10)
    assert sparse_sweep.table[["leaves", "depth"]].values.tolist() == [[8, 1.5], [30, 3.5]]
    assert sparse_sweep.table["accuracy"].between(0.4, 0.9).all()
    assert "<svg" in ck.plot.accuracy_map(sparse_sweep).to_svg()


def test_loaded_design_equals_saved_design_and_can_be_plotted(sweep, tmp_path):
    sweep.save(tmp_path)
    loaded = ck.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.table, sweep.table)
    assert len(ck.plot.accuracy_curves(loaded, color="missing").axes) == 2
    assert len(ck.plot.error_budget(loaded).axes[0].patches) == 2 * len(loaded.budget)


def test_error_budget_with_ax_draws_on_that_ax_only(sweep):
    figure = Figure()
    other_ax, ax = figure.subplots(1, 2)
    assert ck.plot.error_budget(sweep, ax=ax) is figure
    assert len(ax.patches) == 2 * len(sweep.budget)
    assert ax.get_legend() is not None
    assert not other_ax.patches
    assert not figure.legends


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"collapse": [0.1, 2]}, "collapse must be"),
        ({"missing": [0, 7]}, "missing=7 leaves 1 cell"),
        ({"leaves": 20, "generations": 3}, "generations does not apply to sparse trees"),
        ({"depth": 3}, "depth applies to sparse trees only"),
        ({"leaves": 20, "depth": 12}, "depth must be from .* for leaves=20"),
        ({"barcodes": []}, "barcodes must have from 1 to"),
        ({"barcodes": [[5, 10]]}, "barcodes must be a scalar or a flat list"),
        ({"barcodes": range(1, 1000), "generations": range(1, 200)}, "sweep fewer values"),
        ({"method": "unknown"}, "method must be"),
    ],
)
def test_design_rejects_invalid_arguments_before_simulating(arguments, message):
    with pytest.raises(ck.InputError, match=message):
        ck.design(**arguments, progress=pytest.fail)


@pytest.mark.parametrize("parameters", [{"barcodes": [5, 20]}, {"leaves": [8, 12]}, {"cells": [8, 12]}])
def test_design_after_interruption_evaluates_only_remaining_designs(parameters, tmp_path, monkeypatch):
    options = {**parameters, "method": "nj", "colonies": 4}
    simulate_colonies = experiment.Experiment.simulate_colonies
    calls = []
    max_call_count = None

    def count_simulations(*arguments):
        if len(calls) == max_call_count:
            raise KeyboardInterrupt
        calls.append(arguments)
        return simulate_colonies(*arguments)

    monkeypatch.setattr(experiment.Experiment, "simulate_colonies", count_simulations)
    expected = ck.design(**options, checkpoint_directory=tmp_path / "uninterrupted")
    expected_call_count = len(calls)
    calls.clear()
    max_call_count = 1
    with pytest.raises(KeyboardInterrupt):
        ck.design(**options, checkpoint_directory=tmp_path / "resumed")
    max_call_count = None
    resumed = ck.design(**options, checkpoint_directory=tmp_path / "resumed")
    assert len(calls) == expected_call_count
    pd.testing.assert_frame_equal(resumed.table, ck.design(**options).table, check_exact=True)
    assert resumed.budget is None or resumed.budget.equals(expected.budget)


def test_design_ignores_checkpoints_of_other_seed(tmp_path):
    options = {"leaves": 12, "colonies": 4}
    ck.design(**options, seed=1, checkpoint_directory=tmp_path)
    table = ck.design(**options, seed=2, checkpoint_directory=tmp_path).table
    pd.testing.assert_frame_equal(table, ck.design(**options, seed=2).table)


def test_error_budget_of_four_generations_attributes_loss_to_collapse():
    sweep = ck.design(generations=4, integrations=1, noise="collapse", colonies=8)
    assert sweep.budget["source"].tolist() == ["collapse"]
    assert sweep.budget["gain_without"][0] == pytest.approx(1 - sweep.table["accuracy"][0], abs=0.1)
