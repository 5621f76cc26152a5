"""Every site model must match enumeration, recover the prior without data, and be calibrated."""

from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pytest

from cellkin import _core
from cellkin._util.resources import create_job
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.posterior import sample_trees
from cellkin.site_models.registry import SITE_MODELS
from cellkin.site_models.site import Site
from tests.reference import posterior as reference
from tests.reference.posterior_cases import CONFORMANCE_SUITES

# The origin heights of timed colonies of 4 to 7 cells, and of 8 to 15 cells.
SMALL_ORIGIN_HEIGHT = 31
MEDIUM_ORIGIN_HEIGHT = 47

COLONY_GENERATORS = [
    pytest.param(generator, id=f"{name}-{variant}")
    for name, suite in CONFORMANCE_SUITES.items()
    for variant, generator in suite.colony_generators.items()
]
CALIBRATION_CASES = [
    pytest.param(build_model, suite.simulate_recording, id=f"{name}-{variant}")
    for name, suite in CONFORMANCE_SUITES.items()
    for variant, build_model in suite.calibration_models.items()
]


def sample_tree_weights(recording, model, origin_height, draw_count):
    """Yield the weight of each sampled tree, for each colony in order of name."""
    is_synchronous = model.unit == "generations"
    generations = np.full(len(recording), origin_height - 1, np.uint32) if is_synchronous else None
    settings = ReconstructionSettings("posterior", 0, model=model)
    samples = sample_trees(recording, generations, settings, create_job(1), draws=draw_count)
    for colony in sorted(samples):
        weights = Counter()
        for tree, weight in zip(*samples[colony], strict=True):
            weights[reference.convert_to_tuples(tree, 1 if is_synchronous else origin_height)] += weight
        yield weights


def compute_clade_marginals(tree_weights, bin_width=1):
    """Compute the probability of each clade in each bin of heights."""
    marginals = Counter()
    for tree, weight in tree_weights.items():
        for clade, height in reference.get_clade_heights(tree).items():
            marginals[clade, height // bin_width] += weight
    return marginals


def compute_max_difference(first, second):
    return max(abs(first[key] - second[key]) for key in {*first, *second})


def compute_shape_statistics(tree):
    """Return the root height, the size of the smaller subtree, the cherry count, and the mean height."""
    clade_heights = reference.get_clade_heights(tree)
    smaller_size = min(len(reference.get_cells(child)) for child in tree[1:])
    cherry_count = sum(len(clade) == 2 for clade in clade_heights)
    return tree[0], smaller_size, cherry_count, np.mean([*clade_heights.values()])


def assert_shapes_match(tree_weights, simulated_trees):
    actual = np.average(
        [compute_shape_statistics(tree) for tree in tree_weights], axis=0, weights=[*tree_weights.values()]
    )
    expected = np.array([compute_shape_statistics(tree) for tree in simulated_trees])
    np.testing.assert_array_less(abs(actual - expected.mean(axis=0)), 0.15 * expected.std(axis=0) + 1e-9)


def build_empty_case(site_model, cell_count, unit, **values):
    model = reference.build_model(
        site_model, unit, {"s0": Site(0.3)}, cell_spread=0.5, colony_spread=0.5, **values
    )
    return CONFORMANCE_SUITES[site_model].build_empty_recording(cell_count), model


def test_site_models_are_registered_in_rust_python_and_this_suite():
    assert set(_core.posterior.get_site_model_names()) == set(SITE_MODELS) == set(CONFORMANCE_SUITES)


@pytest.mark.parametrize("generate_colony", COLONY_GENERATORS)
@pytest.mark.parametrize(("cell_count", "generation_count"), [(3, 2), (5, 3), (8, 3)])
def test_enumeration_matches_reference_likelihood(generate_colony, cell_count, generation_count):
    recording, model, components = generate_colony(
        cell_count, "generations", np.random.default_rng(cell_count)
    )
    prior = reference.enumerate_synchronous_prior(cell_count, generation_count)
    expected = reference.TreeLikelihood(model, generation_count + 1, components).compute_posterior(prior)
    [actual] = sample_tree_weights(recording, model, generation_count + 1, 100_000)
    assert compute_max_difference(actual, expected) < 0.002


@pytest.mark.parametrize("generate_colony", COLONY_GENERATORS)
def test_synchronous_chains_match_reference_enumeration(generate_colony):
    recording, model, components = generate_colony(4, "generations", np.random.default_rng(1))
    prior = reference.enumerate_synchronous_prior(4, 4)
    expected = reference.TreeLikelihood(model, 5, components).compute_posterior(prior)
    [actual] = sample_tree_weights(recording, model, 5, 20_000)
    assert compute_max_difference(actual, expected) < 0.015


@pytest.mark.slow
@pytest.mark.parametrize("site_model", CONFORMANCE_SUITES)
def test_timed_chains_match_reference_enumeration(site_model):
    rng = np.random.default_rng(3)
    generate_colony = next(iter(CONFORMANCE_SUITES[site_model].colony_generators.values()))
    recording, model, components = generate_colony(4, "fraction", rng)
    model.parameters.update(divisions=2.6, death=0.1)
    prior = reference.simulate_timed_prior(model, SMALL_ORIGIN_HEIGHT, 4, 60_000, rng)
    expected = reference.TreeLikelihood(model, SMALL_ORIGIN_HEIGHT, components).compute_posterior(prior)
    [actual] = sample_tree_weights(recording, model, SMALL_ORIGIN_HEIGHT, 10_000)
    for bin_width, tolerance in [(8, 0.025), (32, 0.02)]:
        marginals = (compute_clade_marginals(weights, bin_width) for weights in (actual, expected))
        assert compute_max_difference(*marginals) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("site_model", CONFORMANCE_SUITES)
def test_timed_chains_without_data_recover_branching_process(site_model):
    recording, model = build_empty_case(
        site_model, 14, "fraction", divisions=4.8, death=0.1, cycle_spread=0.3
    )
    simulated = islice(
        reference.simulate_trees(model, MEDIUM_ORIGIN_HEIGHT, 4.8, np.random.default_rng(4)), 9000
    )
    [actual] = sample_tree_weights(recording, model, MEDIUM_ORIGIN_HEIGHT, 3000)
    assert_shapes_match(actual, [tree for tree in simulated if len(reference.get_cells(tree)) == 14])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("division_count", "cell_counts", "origin_height"), [(3.6, range(14, 15), 47), (6.0, range(66, 79), 63)]
)
def test_timed_chains_without_data_recover_two_growth_classes(division_count, cell_counts, origin_height):
    values = {"divisions": division_count, "growth_change": 0.08, "growth_ratio": 2, "cycle_spread": 0.3}
    recording, model = build_empty_case("characters", int(np.median(cell_counts)), "fraction", **values)
    simulated = reference.simulate_trees(model, origin_height, division_count, np.random.default_rng(4))
    expected = list(
        islice((tree for tree in simulated if len(reference.get_cells(tree)) in cell_counts), 250)
    )
    [actual] = sample_tree_weights(recording, model, origin_height, 3000)
    assert_shapes_match(actual, expected)


@pytest.mark.parametrize("site_model", CONFORMANCE_SUITES)
@pytest.mark.parametrize("cell_count", [14, 32])
def test_synchronous_chains_without_data_recover_uniform_prior(site_model, cell_count):
    rng = np.random.default_rng(5)

    def sample_prior_tree():
        level = [cell if cell < cell_count else None for cell in rng.permutation(32).tolist()]
        for height in range(1, 6):
            level = [
                reference.join_subtrees(height, pair) for pair in zip(level[::2], level[1::2], strict=True)
            ]
        return level[0]

    [actual] = sample_tree_weights(*build_empty_case(site_model, cell_count, "generations"), 6, 1500)
    assert_shapes_match(actual, [sample_prior_tree() for _ in range(600)])
    sister_probabilities = [
        weight for (_, height), weight in compute_clade_marginals(actual).items() if height == 1
    ]
    assert len(sister_probabilities) == cell_count * (cell_count - 1) // 2
    assert max(sister_probabilities) < 2 / 31


@pytest.mark.slow
@pytest.mark.parametrize(("build_model", "simulate_recording"), CALIBRATION_CASES)
def test_posterior_on_data_from_its_model_is_calibrated(build_model, simulate_recording):
    rng = np.random.default_rng(6)
    model = build_model(rng)
    simulated = (
        next(reference.simulate_trees(model, MEDIUM_ORIGIN_HEIGHT, 4 * rng.lognormal(0, 0.15), rng))
        for _ in range(1000)
    )
    true_trees = list(islice((tree for tree in simulated if 8 <= len(reference.get_cells(tree)) < 16), 60))
    recording = simulate_recording(model, MEDIUM_ORIGIN_HEIGHT, true_trees, rng)
    clade_rows = []
    root_ranks = []
    for true_tree, weights in zip(
        true_trees, sample_tree_weights(recording, model, MEDIUM_ORIGIN_HEIGHT, 100), strict=True
    ):
        true_clades = reference.get_clade_heights(true_tree)
        clade_rows += [
            (support, clade in true_clades)
            for (clade, _), support in compute_clade_marginals(weights, MEDIUM_ORIGIN_HEIGHT + 1).items()
            if clade != reference.get_cells(true_tree)
        ]
        root_ranks.append(
            sum(weight * (1 + np.sign(true_tree[0] - tree[0])) / 2 for tree, weight in weights.items())
        )
    table = pd.DataFrame(clade_rows, columns=["support", "is_true"])
    for _, clades in table.groupby(pd.cut(table["support"], [0.05, 0.2, 0.5, 0.8, 1.01]), observed=False):
        standard_error = np.sqrt((clades["support"] * (1 - clades["support"])).sum())
        assert len(clades) > 30
        assert abs(clades["is_true"].sum() - clades["support"].sum()) < 3 * standard_error
    # The rank of the true root height among the sampled ones is uniform.
    assert np.mean(root_ranks) == pytest.approx(0.5, abs=0.11)
    assert np.std(root_ranks) == pytest.approx(12**-0.5, abs=0.05)
