import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import cellkin as ck
from cellkin import _core
from cellkin._util.resources import create_job
from cellkin.tree import to_core_forest
from cellkin.tree.traits import DiscreteTrait, TraitDraws, TraitSamplerSettings, build_label_emissions
from tests.reference.switching import enumerate_ancestral_states
from tests.reference.trait_simulator import simulate_experiment

RATES = np.array([[0, 0.06, 0.03], [0.01, 0, 0.02], [0.01, 0.01, 0]])


@pytest.fixture(scope="module")
def experiment():
    return simulate_experiment(np.random.default_rng(0), 60, 4, RATES, [1, 0, 0])


def count_transitions(lineage, table, **options):
    return ck.analysis.count_transitions(lineage, table, column="state", **options)


def test_count_transitions_on_true_trees_covers_true_count(experiment, tmp_path):
    result = count_transitions(experiment.trees, experiment.cells, founder_state="0")
    estimate, lower, upper = result.total.iloc[0]
    assert lower <= experiment.transition_count <= upper < 1.3 * lower
    assert result.counts.nlargest(2, "estimate")[["from", "to"]].to_numpy().tolist() == [
        ["0", "1"],
        ["0", "2"],
    ]
    for table in (result.counts, result.timing, result.colonies):
        assert table["estimate"].sum() == pytest.approx(estimate)
    # Most branches are late, and therefore most transitions.
    assert result.timing.query("start >= 0.5")["estimate"].sum() > 0.6 * estimate
    assert (result.cells.query("label != '0'")["transitions"] >= 1).all()
    result.save(tmp_path)
    assert repr(ck.load(tmp_path)) == repr(result)


def test_count_transitions_matches_exact_posterior_given_rates():
    """Many colonies determine the rates, so the means over copies of one tree have a closed form."""
    tree = ck.Tree.from_newick("((a:1,b:0.5):0.5,(c:1,d:2,e:0.2):1);")
    trees = dict.fromkeys(range(3000), tree)
    table = ck.switching.simulate(trees, unit="time", rates=(0.5, 0.3), founder_state="low")
    result = ck.analysis.count_transitions(trees, table, column="true_state", founder_state="low", draws=80)
    generator = np.array([[-0.5, 0.5], [0.3, -0.3]])
    is_high = (table["true_state"] == "high").to_numpy().reshape(-1, 5)
    pattern = np.array([True, False, False, False, False])
    emissions = dict(zip("abcde", np.eye(2)[pattern.astype(int)] + 1e-12, strict=True))
    _, marginals = enumerate_ancestral_states(
        tree, lambda length: linalg.expm(generator * length), [1, 1e-12], emissions
    )
    probabilities = result.ancestors["p_high"].to_numpy().reshape(-1, 3)[(is_high == pattern).all(axis=1)]
    assert probabilities.mean(axis=0) == pytest.approx(marginals[~tree.is_leaf, 1], abs=0.02)
    # From a low founder, the time in the low state up to depth t has the derivative (3 + 5 exp(-0.8 t)) / 8.
    starts, ends = np.array([[0, 0.5], [0.5, 1.5], [0.5, 1], [0, 1], [1, 2], [1, 3], [1, 1.2]]).T
    low_time = (3 * (ends - starts) + 5 / 0.8 * (np.exp(-0.8 * starts) - np.exp(-0.8 * ends))).sum() / 8
    expected = 3000 * np.array([0.5 * low_time, 0.3 * ((ends - starts).sum() - low_time)])
    assert result.counts["estimate"].tolist() == pytest.approx(expected, rel=0.1)


def test_plasticity_is_mean_over_ancestors_of_transitions_per_branch():
    trees = ck.Trees.from_mapping(
        dict.fromkeys(range(300), ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);", unit="generations"))
    )
    table = pd.DataFrame(
        [(colony, cell, "x") for colony in trees for cell in "abcd"], columns=["colony", "cell", "state"]
    )
    table.loc[0, "state"] = "y"
    result = count_transitions(trees, table, founder_state="x")
    expected = [(1 / 2 + 1 / 6) / 2] * 2 + [(0 + 1 / 6) / 2] * 2
    assert result.cells["plasticity"][:4].tolist() == pytest.approx(expected, rel=0.3)


@pytest.mark.slow
def test_count_transitions_on_reconstruction_is_closer_than_on_best_trees():
    experiment = simulate_experiment(np.random.default_rng(1), 6, 4.5, RATES, [1, 0, 0])
    recording = ck.Counts.from_frame(experiment.readout.query("barcode in ['b0', 'b2', 'b4', 'b6']"))
    sampler = ck.SamplerSettings(chain_count=2, burn_in_sweeps=10, sampling_sweeps=20, max_disagreement=1)
    reconstruction = ck.reconstruct(recording, sampler=sampler)
    options = {"founder_state": "0"}
    joint = count_transitions(reconstruction, experiment.cells, **options)
    trusting = count_transitions(reconstruction, experiment.cells, trust_trees=True, **options)
    estimate, lower, upper = joint.total.iloc[0]
    assert lower <= experiment.transition_count <= upper
    assert (
        abs(estimate - experiment.transition_count)
        < abs(trusting.total["estimate"][0] - experiment.transition_count) / 2
    )
    assert joint.ancestors.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)
    first = count_transitions(reconstruction, experiment.cells, draws=12, threads=2)
    repeated = count_transitions(reconstruction, experiment.cells[::-1], draws=12, threads=1)
    pd.testing.assert_frame_equal(repeated.counts, first.counts)


def test_count_transitions_without_lengths_notes_assumptions():
    table = pd.DataFrame({"cell": list("abcdx"), "state": ["u", "u", "v", "", "v"]})
    result = count_transitions(ck.Tree.from_newick("((a,b,e),(c,d));"), table)
    assert result.total["lower"][0] >= 1
    assert result.cells["label"].tolist() == ["u", "u", "", "v", ""]
    assert len(result.notes) == 4
    assert result.notes[-1].startswith("Transitions are frequent")


def collapse_branches(tree, probability, rng):
    """Remove the lengths of `tree`, and each internal branch with `probability`."""
    is_kept = tree.is_leaf | (tree.parent < 0) | (rng.random(len(tree.parent)) > probability)
    parents = tree.parent.copy()
    for node in range(1, len(parents)):
        if not is_kept[parents[node]]:
            parents[node] = parents[parents[node]]
    new_indices = np.append(np.cumsum(is_kept) - 1, -1)
    return ck.Tree.from_parents(new_indices[parents[is_kept]], np.array(tree.names)[is_kept].tolist())


def test_count_transitions_on_topologies_resolves_polytomies(experiment):
    rng = np.random.default_rng(0)
    trees = {colony: collapse_branches(tree, 0.6, rng) for colony, tree in experiment.trees.items()}
    result = count_transitions(trees, experiment.cells, founder_state="0", draws=60)
    _, lower, upper = result.total.iloc[0]
    assert lower <= experiment.transition_count <= upper < 1.6 * lower
    assert result.ancestors.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)


def test_topology_sampler_matches_importance_sampling_of_yule_trees():
    """With one-way transitions at a known rate, the likelihood of a tree is a sum over few histories."""
    colony_count = 400
    labels = np.array([1, 1, 0, 0], np.uint32)
    trait = DiscreteTrait(
        emissions=build_label_emissions(2),
        observations=np.tile(labels, colony_count),
        is_allowed=np.array([[False, True], [False, False]]),
        founder_state=0,
    )
    settings = TraitSamplerSettings(
        burn_in_sweeps=50, draw_count=40, thinning_interval=5, returns_trees=True, seed=0, cells_per_sweep=4
    )
    trees = ck.Trees.from_mapping(dict.fromkeys(range(colony_count), ck.Tree.from_newick("(a,b,c,d);")))
    arrays = _core.traits.sample_on_topologies(
        to_core_forest(trees), list(trees), trait, settings, create_job()
    )
    draws = TraitDraws.from_arrays(arrays, list(trees), 2, "fraction")
    rate = draws.rates[:, 0, 1].mean()

    rng = np.random.default_rng(0)
    sample_count = 200_000
    heights = np.sort(-np.log1p(-0.75 * rng.random((sample_count, 3))) / np.log(4))
    # For each lineage: its height, and the likelihood of its cells given that it is in state 0 or 1.
    lineages = rng.permuted(np.tile(labels, (sample_count, 1)), axis=1)
    lineages = np.stack([0 * lineages, 1 - lineages, lineages], axis=2).astype(float)
    has_clade = np.zeros(sample_count, bool)

    def propagate(lineage, height):
        survival = np.exp(-rate * (height - lineage[:, 0]))
        return np.column_stack([survival * lineage[:, 1] + (1 - survival) * lineage[:, 2], lineage[:, 2]])

    for height in heights.T:
        order = rng.random(lineages.shape[:2]).argsort(axis=1)
        lineages = np.take_along_axis(lineages, order[:, :, None], axis=1)
        partials = propagate(lineages[:, 0], height) * propagate(lineages[:, 1], height)
        has_clade |= partials[:, 1] > 0
        lineages = np.concatenate([np.column_stack([height, partials])[:, None], lineages[:, 2:]], axis=1)
    weights = propagate(lineages[:, 0], 1)[:, 0]
    expected = np.average([has_clade, 1 - heights[:, 2]], axis=1, weights=weights)
    actual = [
        [tree.size[tree.find_mrca(["a", "b"])] == 2, tree.length[0]]
        for colony in trees
        for tree in draws.samples[colony][0][::2]
    ]
    assert np.mean(actual, axis=0) == pytest.approx(expected, abs=0.02)


@pytest.fixture(scope="module")
def large_colony_run():
    """The result and the progress on three genotypes, whose labels need two migrations."""
    rng = np.random.default_rng(0)
    genotypes = np.array([[1, 4, 0], [1, 2, 0], [0, 0, 3]])
    # Three cells cannot determine these parameters.
    fixed = {"divisions": 10, "sampled": 1, "cycle_spread": 0.3, "outliers": 0, "doublets": 0}
    model = ck.reconstruct(ck.Characters(genotypes), fixed=fixed).model
    genotypes = genotypes.repeat([200, 600, 70], axis=0)
    reconstruction = ck.reconstruct(
        ck.Characters(genotypes),
        model=model,
        sampler=ck.SamplerSettings(chain_count=2, burn_in_sweeps=0, sampling_sweeps=1, max_disagreement=1),
    )
    labels = np.array(["primary"] * len(genotypes))
    labels[rng.choice(200, 60, replace=False)] = "liver"
    labels[800:] = "lung"
    table = pd.DataFrame({"cell": np.arange(len(labels)).astype(str), "state": labels})
    fractions = []
    result = count_transitions(
        reconstruction, table, founder_state="primary", draws=12, progress=fractions.append
    )
    return result, fractions


@pytest.mark.slow
def test_count_transitions_on_large_colony_groups_identical_cells_by_label(large_colony_run):
    result, fractions = large_colony_run
    # Trees that ignore the labels need about one transition for each of the 60 liver cells.
    assert 2 <= result.total["estimate"][0] < 6
    assert np.diff([0, *fractions]).max() < 0.5
    assert (result.cells["transitions"][result.cells["label"] == "liver"] >= 1).all()


@pytest.mark.parametrize(
    ("cells", "labels", "options", "message"),
    [
        ("xy", "uv", {}, "no cell of"),
        ("ab", "uu", {}, "only the label 'u'"),
        ("ab", "uv", {"founder_state": "w"}, "founder_state must be one of the labels 'u', 'v'"),
        ("ab", "uv", {"draws": 1}, "draws must be"),
    ],
)
def test_count_transitions_rejects_invalid_input(cells, labels, options, message):
    table = pd.DataFrame({"cell": list(cells), "state": list(labels)})
    with pytest.raises(ck.InputError, match=message):
        count_transitions(ck.Tree.from_newick("(a,b);"), table, **options)


def test_estimate_ancestral_values_matches_generalized_least_squares(experiment):
    tree = max(experiment.trees.values(), key=lambda tree: len(tree.parent))
    node_count = len(tree.parent)
    is_ancestor = np.eye(node_count)
    for node in range(1, node_count):
        is_ancestor[node] += is_ancestor[tree.parent[node]]
    covariance = is_ancestor * tree.length @ is_ancestor.T
    rng = np.random.default_rng(0)
    values = (is_ancestor @ rng.normal(0, np.sqrt(tree.length)) + rng.normal(0, 0.5, node_count))[
        tree.is_leaf
    ]
    table = pd.DataFrame({"cell": tree.leaves, "score": values})[1:]
    result = ck.analysis.estimate_ancestral_values(tree, table, column="score")
    measured = np.flatnonzero(tree.is_leaf)[1:]
    # A large constant covariance stands for the flat prior of the root.
    covariance = result.rate * covariance + 1e6
    gain = covariance[:, measured] @ np.linalg.inv(
        covariance[np.ix_(measured, measured)] + result.noise * np.eye(len(measured))
    )
    means = gain @ values[1:]
    margins = stats.norm.ppf(0.975) * np.sqrt(np.diag(covariance - gain @ covariance[measured]))
    for actual, is_selected in ((result.ancestors, ~tree.is_leaf), (result.cells, tree.is_leaf)):
        assert actual["estimate"].tolist() == pytest.approx(means[is_selected], abs=1e-3)
        assert actual["upper"].tolist() == pytest.approx((means + margins)[is_selected], abs=0.01)


def test_estimate_ancestral_values_on_reconstruction_averages_over_draws():
    simulation = ck.simulate.colonies(20, generations=2)
    reconstruction = ck.reconstruct(simulation.recording, generations=2)
    table = ck.switching.simulate(simulation.trees, unit="generations", rates=(0.1, 0.1))
    result = ck.analysis.estimate_ancestral_values(reconstruction, table, column="Esrrb")
    # In a balanced tree, the estimate of the root is the mean of the cells.
    expected = table.groupby("colony", sort=False)["Esrrb"].mean().tolist()
    assert result.ancestors.query("node == 0")["estimate"].tolist() == pytest.approx(expected)
