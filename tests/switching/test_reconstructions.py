from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin._util.resources import create_job
from cellkin.errors import UncertainTreeWarning
from cellkin.switching import infer, simulate
from cellkin.tree import TreeSamples, to_core_forest
from cellkin.tree.traits import DiscreteTrait, TraitSamplerSettings, build_label_emissions
from tests.reference.switching import enumerate_ancestral_states


class SimulatedExperiment(NamedTuple):
    simulation: ck.simulate.Simulation
    reconstruction: ck.Reconstruction
    expression: pd.DataFrame


@dataclass(frozen=True)
class FixedTreeSource:
    """A `TreeSource` whose distribution is one tree per colony."""

    trees: ck.Trees
    method: str = "fixed"

    def select(self, colonies):
        return FixedTreeSource(self.trees.select(colonies))

    def sample_trees(self, colonies, draw_count, *, threads=None):
        trees = self.trees.select(colonies)
        offsets = np.arange(len(trees) + 1)
        return TreeSamples(list(trees), offsets, to_core_forest(trees), np.ones(len(trees)), trees.unit)

    def sample_with_trait(self, colonies, trait, settings, job):
        raise AssertionError("enumerable trees need no joint sampler")

    def is_enumerable(self, colonies):
        return True

    def estimate_division_count(self):
        return 3.0


@pytest.fixture(scope="module")
def synchronous_experiment():
    simulation = ck.simulate.colonies(40, seed=3)
    expression = simulate(simulation.trees, unit="generations", seed=3)
    return SimulatedExperiment(simulation, ck.reconstruct(simulation.recording, generations=3), expression)


@pytest.fixture(scope="module")
def timed_experiment():
    simulation = ck.simulate.compose(ck.simulate.CellCycles(duration=2.5), ck.simulate.Edits(), colonies=10)
    expression = simulate(simulation.trees, unit="time", rates=(0.1, 0.1))
    return SimulatedExperiment(simulation, ck.reconstruct(simulation.recording), expression)


def test_likelihood_of_reconstruction_is_weighted_sum_over_posterior_trees():
    simulation = ck.simulate.colonies(20, generations=2)
    reconstruction = ck.reconstruct(simulation.recording, generations=2)
    expression = simulate(simulation.trees, unit="generations", rates=(0.1, 0.1))
    result = infer(reconstruction, expression, gene="true_state")
    forward, backward = result.rates["estimate"]
    transition_matrix = np.array([[1 - forward, forward], [backward, 1 - backward]])
    expected = 0
    for colony, (trees, weights) in reconstruction.samples(draws=1000).items():
        states = expression[expression["colony"] == colony].set_index("cell")["true_state"]
        emissions = {cell: np.eye(2)[int(state == "high")] for cell, state in states.items()}
        likelihoods = [
            enumerate_ancestral_states(tree, lambda _: transition_matrix, result.states["share"], emissions)[
                0
            ]
            for tree in trees
        ]
        expected += np.log(weights @ likelihoods)
    assert result.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_infer_with_custom_tree_source_matches_given_trees(trees, expression):
    actual = infer(FixedTreeSource(trees), expression, gene="Esrrb")
    assert (actual.colonies["tree"] == "posterior").all()
    pd.testing.assert_frame_equal(
        actual.rates, infer(trees, expression, gene="Esrrb", unit="generations").rates
    )


@pytest.mark.slow
def test_sum_over_posterior_removes_bias_of_best_trees():
    simulation = ck.simulate.colonies(600, seed=1)
    reconstruction = ck.reconstruct(simulation.recording, generations=3)
    expression = simulate(simulation.trees, unit="generations")
    true_tree_rates = infer(simulation.trees, expression, gene="Esrrb", unit="generations").rates["estimate"]
    posterior_rates = infer(reconstruction, expression, gene="Esrrb").rates["estimate"]
    best_tree_rates = infer(reconstruction, expression, gene="Esrrb", trust_trees=True).rates["estimate"]
    assert (abs(posterior_rates / true_tree_rates - 1) < 0.05).all()
    assert (best_tree_rates / true_tree_rates > 1.08).all()


def test_infer_with_trees_of_reconstruction_sums_over_its_posterior(synchronous_experiment, tmp_path):
    _, reconstruction, expression = synchronous_experiment
    reconstruction.save(tmp_path / "run")
    copy_path = tmp_path / "copy.nwk"
    copy_path.write_text(reconstruction.trees.to_newick())
    expected = infer(reconstruction, expression, gene="Esrrb").rates
    for lineage, true_trees in (
        (reconstruction.trees, None),
        (ck.read_trees(tmp_path / "run/trees.nwk"), None),
        (reconstruction, ck.read_trees(copy_path)),
    ):
        result = infer(lineage, expression, gene="Esrrb", unit="generations", true_trees=true_trees)
        assert (result.colonies["tree"] == "posterior").all()
        assert result.rates["estimate"].tolist() == pytest.approx(expected["estimate"].tolist())
    with pytest.warns(UncertainTreeWarning, match="treated as true"):
        infer(ck.read_trees(copy_path), expression, gene="Esrrb", unit="generations")


def test_true_trees_replace_reconstruction_for_their_colonies(synchronous_experiment):
    simulation, reconstruction, expression = synchronous_experiment
    options = {"gene": "Esrrb", "unit": "generations"}
    true_trees = {colony: simulation.trees[colony] for colony in list(simulation.trees)[5:12]}
    colonies = infer(reconstruction, expression, true_trees=true_trees, **options).colonies
    assert set(colonies.loc[colonies["tree"] == "given", "colony"]) == set(true_trees)
    assert len(colonies) == 40
    all_replaced = infer(reconstruction, expression, true_trees=simulation.trees, **options)
    pd.testing.assert_frame_equal(all_replaced.rates, infer(simulation.trees, expression, **options).rates)


def test_timed_true_trees_with_synchronous_reconstruction_require_generation_time(synchronous_experiment):
    simulation, reconstruction, expression = synchronous_experiment
    colony, tree = next(iter(simulation.trees.items()))
    timed_trees = {colony: ck.Tree.from_parents(tree.parent, tree.names, length=12)}
    with pytest.raises(ck.InputError, match="pass generation_time"):
        infer(reconstruction, expression, gene="Esrrb", true_trees=timed_trees, unit="time")
    options = {"gene": "Esrrb", "generation_time": 12}
    actual = infer(reconstruction, expression, true_trees=timed_trees, unit="time", **options)
    expected = infer(reconstruction, expression, true_trees={colony: tree}, unit="generations", **options)
    assert actual.rates["estimate"].tolist() == pytest.approx(expected.rates["estimate"].tolist())


def test_timed_reconstruction_requires_duration_or_generation_time(timed_experiment):
    simulation, reconstruction, expression = timed_experiment
    with pytest.raises(ck.InputError, match="duration, or generation_time"):
        infer(reconstruction, expression, gene="true_state")
    with pytest.raises(ck.InputError, match="not generations"):
        infer(reconstruction.trees, expression, gene="true_state", unit="generations")
    expected = infer(simulation.trees, expression, gene="true_state", unit="time").rates["estimate"]
    for time_scale in ({"duration": 25}, {"generation_time": 10}):
        actual = infer(reconstruction, expression, gene="true_state", **time_scale).rates["estimate"]
        assert (10 * actual).tolist() == pytest.approx(expected.tolist(), rel=0.4)


def test_infer_rejects_trees_with_barcode_distances(synchronous_experiment):
    simulation, _, expression = synchronous_experiment
    reconstruction = ck.reconstruct(simulation.recording, method="nj", bootstrap=0)
    for lineage in (reconstruction, reconstruction.trees, dict(reconstruction.trees)):
        with pytest.raises(ck.InputError, match="barcode distances"):
            infer(lineage, expression, gene="Esrrb", unit="time")


def test_infer_rejects_result_that_is_not_tree_source(synchronous_experiment):
    simulation, _, expression = synchronous_experiment
    with pytest.raises(ck.InputError, match="lineage must be .* got Simulation"):
        infer(simulation, expression, gene="Esrrb", unit="generations")


def test_joint_sampler_on_enumerable_colonies_matches_exact_sum(synchronous_experiment, monkeypatch):
    _, reconstruction, expression = synchronous_experiment
    expected = infer(reconstruction, expression, gene="true_state").rates
    monkeypatch.setattr(ck.Reconstruction, "is_enumerable", lambda *_: False)
    actual = infer(reconstruction, expression, gene="true_state", threads=2).rates
    for column in ("estimate", "lower", "upper"):
        assert actual[column].tolist() == pytest.approx(expected[column].tolist(), rel=0.06)
    pd.testing.assert_frame_equal(
        infer(reconstruction, expression[::-1], gene="true_state", threads=1).rates, actual
    )


def test_joint_sampler_without_measured_cells_keeps_posterior_of_timed_trees():
    recording = ck.Characters([[1, 0, 0], [1, 2, 0], [0, 0, 3], [0, 0, 0], [1, 2, 0]])
    reconstruction = ck.reconstruct(recording, fixed={"divisions": 2.5})
    trait = DiscreteTrait(
        emissions=build_label_emissions(2),
        observations=np.full(5, 2, np.uint32),
        is_allowed=~np.eye(2, dtype=bool),
        founder_state=None,
    )
    settings = TraitSamplerSettings(
        burn_in_sweeps=20,
        draw_count=600,
        thinning_interval=3,
        returns_trees=True,
        seed=0,
        cells_per_sweep=100,
    )
    draws = reconstruction.sample_with_trait(["colony"], trait, settings, create_job())

    def summarize_trees(trees, weights):
        return weights @ [[tree.length[0], tree.size[tree.find_mrca(["1", "4"])] == 2] for tree in trees]

    expected = summarize_trees(*reconstruction.samples(draws=2000)["colony"])
    assert summarize_trees(*draws.samples["colony"]) == pytest.approx(expected, abs=0.06)


def test_kinship_of_reconstruction_counts_pairs_of_binary_trees(timed_experiment):
    simulation, reconstruction, expression = timed_experiment
    options = {"gene": "true_state", "all_methods": True, "resamples": 20}
    expected = infer(simulation.trees, expression, unit="time", **options).kinship["pairs"][0]
    actual = infer(reconstruction, expression, duration=2.5, **options).kinship["pairs"][0]
    assert actual == pytest.approx(expected, rel=0.2)
    assert actual <= len(expression) / 2


def test_infer_with_few_trees_per_colony_reports_posterior_intervals(timed_experiment, monkeypatch):
    _, reconstruction, expression = timed_experiment
    expected = infer(reconstruction, expression, gene="true_state", duration=2.5, founders="free").rates
    monkeypatch.setattr("cellkin.switching.ensemble.compute_cells_per_sweep", lambda _: 1)
    result = infer(reconstruction, expression, gene="true_state", duration=2.5)
    assert result.heritability["intervals"].tolist() == ["posterior"]
    assert result.rates["estimate"].between(expected["lower"], expected["upper"]).all()


def test_joint_sampler_with_topology_keeps_its_clades(timed_experiment):
    simulation, reconstruction, expression = timed_experiment
    constrained = ck.reconstruct(simulation.recording, model=reconstruction.model, topology=simulation.trees)
    options = {"gene": "true_state", "all_methods": True, "resamples": 20}
    expected = infer(simulation.trees, expression, unit="time", **options).kinship
    actual = infer(constrained, expression, duration=2.5, **options).kinship
    pd.testing.assert_frame_equal(actual[["pairs", "same_state"]], expected[["pairs", "same_state"]])
