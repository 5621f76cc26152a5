"""Expansions, fitness and growth on simulated clones."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import special

import cellkin as ck
from cellkin import _core
from cellkin.analysis import fitness_model
from cellkin.analysis.ensemble import create_ensemble
from tests.reference.tumors import DrawnTrees, simulate_tumor


def get_true_fitness(tumor, cells):
    return pd.Series(tumor.fitness[tumor.leaves], tumor.cells)[cells["cell"]].to_numpy()


def test_detect_expansions_finds_driver_clade(driven_tumor):
    result = ck.analysis.detect_expansions(driven_tumor.build_tree())
    is_driver = get_true_fitness(driven_tumor, result.cells) > 1
    assert ((result.cells["expansion_probability"] > 0.5) == is_driver).mean() > 0.95
    assert ((result.cells["clade"] > 0) == is_driver).mean() > 0.95
    clade = result.clades.iloc[0]
    assert result.trees["1"].size[clade["node"]] == clade["cells"]
    assert result.trees["1"].root_distance[clade["node"]] == pytest.approx(clade["time"])


def test_detect_expansions_averages_over_draws(driven_tumor):
    tree = driven_tumor.build_tree()
    star = ck.Tree.from_parents([-1] + [0] * tree.size[0], ["", *tree.leaves[::-1]], length=1, unit="time")
    expected = ck.analysis.detect_expansions(tree).cells["expansion_probability"] / 4
    result = ck.analysis.detect_expansions(DrawnTrees({"1": [tree, star, star, star]}), draws=8)
    np.testing.assert_allclose(result.cells["expansion_probability"], expected)
    assert result.clades.empty


def test_identical_cells_of_reconstruction_get_equal_results(tumor, rng):
    table = tumor.simulate_characters(rng, 3, dropout=0)
    sampler = ck.SamplerSettings(chain_count=2, burn_in_sweeps=5, sampling_sweeps=10, max_disagreement=1)
    run = ck.reconstruct(ck.Characters.from_frame(table), sampler=sampler)
    tree = next(iter(run.trees.values()))
    table = table.merge(pd.DataFrame({"cell": tree.leaves, "parent": tree.parent[tree.is_leaf]}))
    cells = ck.analysis.estimate_fitness(run).cells.merge(ck.analysis.detect_expansions(run).cells)
    groups = cells.merge(table).groupby(["r0", "r1", "r2", "parent"])
    assert groups.size().max() > 5
    assert (groups[["estimate", "upper", "expansion_probability"]].nunique() == 1).all(axis=None)
    assert cells["estimate"].nunique() > 1


def test_detect_expansions_ignores_single_cells_at_root(tumor):
    newick = tumor.build_tree(has_lengths=False).to_newick()[:-1]
    for index in range(30):
        newick = f"({newick},outlier{index})"
    result = ck.analysis.detect_expansions(ck.Tree.from_newick(newick + ";"))
    assert result.clades.empty
    assert "from the topology" in result.notes[0]


def test_detect_expansions_ignores_single_cells_on_timed_stem(tumor):
    newick = tumor.build_tree().to_newick()[:-1]
    for index in range(30):
        newick = f"({newick},outlier{index}:{1 + index / 100}):0.01"
    assert ck.analysis.detect_expansions(ck.Tree.from_newick(newick + ";")).clades.empty


def test_detect_expansions_ignores_distorted_clock(driven_tumor):
    distorted = dataclasses.replace(driven_tumor, times=driven_tumor.times**3)
    expected = ck.analysis.detect_expansions(driven_tumor.build_tree()).cells
    pd.testing.assert_frame_equal(ck.analysis.detect_expansions(distorted.build_tree()).cells, expected)


def test_detect_expansions_finds_most_drivers_in_small_clones(rng):
    tumors = {str(index): simulate_tumor(rng, 200, driver_fitness=2) for index in range(20)}
    cells = ck.analysis.detect_expansions({name: tumor.build_tree() for name, tumor in tumors.items()}).cells
    accuracies = [
        ((colony["clade"] > 0) == (get_true_fitness(tumors[name], colony) > 1)).mean()
        for name, colony in cells.groupby("colony")
    ]
    assert np.quantile(accuracies, 0.2) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("cycle_shape", [1, 10])
def test_neutral_clones_have_few_expansions_and_covering_intervals(cycle_shape, rng):
    tumors = [simulate_tumor(rng, 200, cycle_shape=cycle_shape) for _ in range(100)]
    trees = {index: tumor.build_tree() for index, tumor in enumerate(tumors)}
    probabilities = (
        ck.analysis.detect_expansions(trees).cells.groupby("colony")["expansion_probability"].max()
    )
    assert (probabilities > 0.5).mean() <= 0.05
    fitness = ck.analysis.estimate_fitness(trees).cells
    assert ((fitness["lower"] <= 1) & (fitness["upper"] >= 1)).mean() >= 0.9
    growth = ck.analysis.estimate_growth(trees, sampling_fraction=0.3)
    true_rate = tumors[0].growth_rate
    assert ((growth.rates["lower"] <= true_rate) & (growth.rates["upper"] >= true_rate)).mean() >= 0.9
    final_sizes = growth.population.query("time == 1")["estimate"]
    np.testing.assert_allclose(final_sizes, growth.colonies["cells"] / 0.3)


def test_estimate_fitness_covers_driver_rate(driven_tumor):
    cells = ck.analysis.estimate_fitness(driven_tumor.build_tree()).cells
    expected = get_true_fitness(driven_tumor, cells)
    assert ((cells["lower"] <= expected) & (expected <= cells["upper"])).mean() > 0.9
    assert ((cells["lower"] > 1) == (expected > 1)).mean() > 0.95


def test_estimate_fitness_with_distorted_clock_stays_neutral(rng):
    tumor = simulate_tumor(rng, 2000)
    tumor.times = tumor.times**4
    tumor.__post_init__()
    assert ck.analysis.estimate_fitness(tumor.build_tree()).cells["estimate"].between(0.85, 1.15).mean() > 0.9


def test_fitness_kernel_matches_enumeration():
    tree = ck.Tree.from_newick("((a:2,b:2):4,c:6):2;")
    (chunk,) = create_ensemble(tree, draws=None, trust_trees=False, seed=0, threads=1).iterate_chunks()
    times = np.linspace(0, 1, 5)[None, None]
    models = fitness_model._Models(np.array([[20]]), 1 - times, times, np.zeros((1, 1)))
    passes = models.build_passes(np.array([0]), np.array([0]))
    growth, rates = np.moveaxis(passes["tables"][20, ::64], 1, 0)

    def compute_transition(top, bottom):
        jump_probability = 1 - 1 / (1 + (top - bottom) / 8)
        jump = (1 - jump_probability) * np.eye(len(rates[0])) + jump_probability * passes["jumps"][0]
        middle = growth[(top + bottom) // 2]
        return (middle / growth[top])[:, None] * jump * (growth[bottom] / middle)

    root = growth[6] / growth[8] * rates[6] * compute_transition(6, 0).sum(axis=1) / len(rates[0])
    cherry = rates[2] * compute_transition(2, 0).sum(axis=1)
    joint = root[:, None] * (compute_transition(6, 2) * cherry) @ compute_transition(2, 0)
    assert chunk.core.compute_log_likelihoods(passes, chunk.job)[0] == pytest.approx(np.log(joint.sum()))
    root_state = np.searchsorted(joint.sum(axis=1).cumsum() / joint.sum(), 0.5)
    offset_count = _core.analysis.OFFSET_COUNT
    offsets = np.clip(np.arange(len(joint)) - root_state + _core.analysis.NEUTRAL_OFFSET, 0, offset_count - 1)
    expected = np.bincount(offsets, special.softmax(np.log(joint[root_state])), offset_count)
    actual = chunk.core.compute_offset_posteriors(passes, chunk.job)[:offset_count]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_estimate_growth_with_regular_cycles_and_sparse_sampling_covers_rate(rng):
    tumors = [simulate_tumor(rng, 3000, cycle_shape=30, sampling_fraction=0.15, death=0) for _ in range(5)]
    rates = ck.analysis.estimate_growth(dict(enumerate(tumor.build_tree() for tumor in tumors))).rates
    assert ((rates["lower"] <= tumors[0].growth_rate) & (tumors[0].growth_rate <= rates["upper"])).sum() >= 4


def test_estimate_growth_in_generations_counts_doublings():
    growth = ck.analysis.estimate_growth(ck.Tree.from_newick("((a:1,b:1):2,c:3):0;", unit="generations"))
    assert growth.rates[["doublings", "sampling_fraction"]].iloc[0].tolist() == pytest.approx([3, 3 / 8])
    population = growth.population.set_index("time")["estimate"]
    assert population[[0, 0.2, 0.5, 1]].tolist() == pytest.approx([1, 2, 4, 8])


def test_estimate_growth_bands_span_draws():
    trees = [ck.Tree.from_newick(f"(a:{1 - time},b:{1 - time}):{time};") for time in (0.2, 0.5, 0.8)]
    lineages = ck.analysis.estimate_growth(DrawnTrees({"x": trees})).lineages.set_index("time")
    actual = lineages.loc[[0.1, 0.3, 0.6, 0.9], ["lower", "estimate", "upper"]]
    np.testing.assert_array_equal(actual, [[1, 1, 1], [1, 1, 2], [1, 2, 2], [2, 2, 2]])


def test_estimate_growth_without_times_lists_failure_or_raises(tumor):
    topology = tumor.build_tree(has_lengths=False)
    unit_lengths = ck.Tree.from_parents(topology.parent, topology.names, length=1)
    result = ck.analysis.estimate_growth(
        {"timed": tumor.build_tree(), "bare": topology, "unit": unit_lengths}
    )
    assert result.failures["colony"].tolist() == ["bare", "unit"]
    assert result.rates["colony"].tolist() == ["timed"]
    with pytest.raises(ck.InputError, match="absent or are not times"):
        ck.analysis.estimate_growth(topology)


def test_estimate_growth_of_posterior_trees_adds_clock_uncertainty(tumor):
    tree = ck.Tree.from_newick(tumor.build_tree().to_newick(), unit="fraction")
    exact = ck.analysis.estimate_growth(tree).lineages.set_index("time")["estimate"]
    bands = ck.analysis.estimate_growth(DrawnTrees({"x": [tree]})).lineages.set_index("time")
    np.testing.assert_allclose(bands["estimate"], exact, atol=1)
    np.testing.assert_allclose(bands.loc[0.5, ["lower", "upper"]].tolist(), exact[[0.45, 0.55]], atol=2)
    assert bands.loc[1, "lower"] == bands.loc[1, "upper"] == len(tumor.cells)
