"""The exact posterior of synchronous colonies of counts, and the estimation of their model."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.comparison.metrics import score_trees
from tests.reference import exact

PARAMETERS = {
    "rate": 0.15,
    "fade": 0,
    "stem": 0.4,
    "intact_colocalization": 0.85,
    "collapsed_colocalization": 0.07,
    "expression_shape": 1.5,
}


def list_ancestors(tree, cell_count):
    """Return cells by generations: each cell's ancestors, from its parent to the root."""
    levels = [np.array([tree.names.index(str(cell)) for cell in range(cell_count)])]
    while levels[-1].any():
        levels.append(tree.parent[levels[-1]])
    return np.array(levels[1:]).T


def compute_mrca_heights(tree, cell_count):
    pairs = combinations(list_ancestors(tree, cell_count), 2)
    return tuple(1 + int((first != second).sum()) for first, second in pairs)


def compute_accuracy(result, simulation):
    return score_trees(result.trees, simulation.trees)["relationship_accuracy"].mean()


def test_reference_enumeration_of_eight_cells_has_315_distinct_trees():
    trees = exact.enumerate_balanced_trees(tuple(range(8)))
    assert len({exact.compute_mrca_heights(tree, 8) for tree in trees}) == 315


@pytest.mark.parametrize(
    ("generations", "cell_count", "integration_count", "barcode_count"),
    [
        (3, 8, 1, 13),
        (3, 8, 2, 5),
        (3, 7, 1, 20),
        (3, 6, 2, 8),
        (3, 5, 3, 4),
        (3, 2, 4, 6),
        (2, 4, 2, 6),
        (2, 3, 1, 6),
    ],
)
def test_posterior_matches_reference_enumeration(generations, cell_count, integration_count, barcode_count):
    design = {
        "generations": generations,
        "barcodes": barcode_count,
        "integrations": integration_count,
        "collapse": 0.15,
    }
    recording = ck.simulate.colonies(
        1, seed=cell_count, missing=2**generations - cell_count, **design
    ).recording
    frames = [pd.DataFrame(counts).rename(index=str) for counts in (recording.total, recording.colocalized)]
    parameters = PARAMETERS | {"integrations": integration_count}
    result = ck.reconstruct(ck.Counts(*frames), generations=generations, fixed=parameters)
    expected = exact.compute_posterior(
        recording.total.astype(int), recording.colocalized.astype(int), generations, parameters
    )
    mrca_heights = np.array(list(expected))
    probabilities = np.array(list(expected.values()))

    [(trees, weights)] = result.samples(draws=100_000).values()
    actual = {
        compute_mrca_heights(tree, cell_count): weight for tree, weight in zip(trees, weights, strict=True)
    }
    assert [actual.get(heights, 0) for heights in expected] == pytest.approx(probabilities, abs=1e-3)

    def compute_expected_accuracy(heights):
        return probabilities @ (mrca_heights == heights).mean(axis=1)

    [tree] = result.trees.values()
    max_accuracy = max(map(compute_expected_accuracy, mrca_heights))
    assert compute_expected_accuracy(compute_mrca_heights(tree, cell_count)) == pytest.approx(
        max_accuracy, abs=1e-3
    )
    assert result.colonies["confidence"][0] == pytest.approx(max_accuracy, abs=1e-3)

    pairs = np.array(list(combinations(range(cell_count), 2)))
    for height, ancestors in enumerate(list_ancestors(tree, cell_count).T[:-1], 1):
        for node in set(ancestors):
            member_counts = (ancestors[pairs] == node).sum(axis=1)
            is_clade = ((mrca_heights <= height) == (member_counts == 2))[:, member_counts > 0].all(axis=1)
            assert tree.support[node] == pytest.approx(probabilities @ is_clade, abs=1e-3)


def test_posterior_with_30_barcodes_has_under_a_third_of_pairing_error():
    simulation = ck.simulate.colonies(1000, seed=1, barcodes=30, integrations=1)
    result = ck.reconstruct(simulation.recording, generations=3)
    baseline = ck.reconstruct(simulation.recording, generations=3, method="pairing", bootstrap=0)
    assert 1 - compute_accuracy(result, simulation) < (1 - compute_accuracy(baseline, simulation)) / 3


@pytest.mark.parametrize("integration_count", [1, 2])
def test_estimated_model_is_as_accurate_as_true_model(integration_count):
    simulation = ck.simulate.colonies(2000, seed=2, integrations=integration_count)
    true_parameters = {
        "rate": -np.log(0.9),
        "stem": 0,
        "fade": 0,
        "integrations": integration_count,
        "expression_shape": 2 / integration_count,
        "intact_colocalization": 0.87,
        "collapsed_colocalization": 0.05,
    }
    result = ck.reconstruct(simulation.recording, generations=3)
    oracle = ck.reconstruct(simulation.recording, generations=3, fixed=true_parameters)
    accuracy = compute_accuracy(result, simulation)
    assert accuracy > compute_accuracy(oracle, simulation) - 0.02
    assert result.colonies["confidence"].mean() == pytest.approx(accuracy, abs=0.03)
    assert {site.integrations for site in result.model.sites.values()} == {integration_count}
    for name in ("rate", "intact_colocalization", "collapsed_colocalization"):
        assert result.model.parameters[name] == pytest.approx(true_parameters[name], abs=0.02)


def test_estimation_recovers_readout_far_from_priors():
    levels = replace(
        ck.simulate.NoiseLevels(), readout=ck.simulate.SmFish(intact=0.7, collapsed=0.15, mean=10)
    )
    simulation = ck.simulate.colonies(300, seed=3, integrations=1, collapse=0.2, levels=levels)
    parameters = ck.reconstruct(simulation.recording, generations=3).model.parameters
    assert parameters["intact_colocalization"] == pytest.approx(0.7, abs=0.02)
    assert parameters["collapsed_colocalization"] == pytest.approx(0.15, abs=0.02)
    assert parameters["rate"] == pytest.approx(-np.log(0.8), abs=0.03)


@pytest.mark.parametrize(("early", "late"), [(2, 0.5), (0.5, 2)])
def test_estimation_recovers_changing_rate(early, late):
    pairs = [f"({2 * pair}:{late},{2 * pair + 1}:{late}):1" for pair in range(4)]
    tree = ck.Tree.from_newick("(({},{}):{early},({},{}):{early}):0;".format(*pairs, early=early))
    simulation = ck.simulate.compose(tree, ck.simulate.Scratchpads(), ck.simulate.SmFish(), colonies=200)
    # The first generation is two thirds of the experiment before the last.
    fade = ck.reconstruct(simulation.recording, generations=3).model.parameters["fade"]
    assert fade == pytest.approx(1.5 * np.log(early / late), abs=0.5)
