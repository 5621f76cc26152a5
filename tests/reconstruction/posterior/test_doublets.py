"""Doublets: their probabilities, and their position in the summary tree."""

from itertools import product

import numpy as np
import pytest

import cellkin as ck
from tests.reference import posterior as reference
from tests.reference.posterior_cases import SITE_NAMES, build_characters

GENERATION_COUNT = 4


def build_doublet_likelihoods(calls, site, cell):
    """The likelihood of a doublet's call for each state of its first cell."""
    call = calls[cell]
    misread_frequency = 0.5 * dict(site.outcomes).get(call, 1)
    other_count = max((calls == call).sum() - 1 - (call > 0), 0)
    return 0.5 * (np.arange(3) == call) + 0.5 * (other_count + misread_frequency) / len(calls)


@pytest.mark.slow
def test_doublet_probabilities_match_reference_enumeration():
    calls = np.array([[1, 1, 0, 0], [1, 1, 2, 0], [2, 2, 0, 1], [1, 2, 0, 1]])
    sites = reference.sample_sites(SITE_NAMES, 2, np.random.default_rng(0), 0.1)
    model = reference.build_model("characters", "generations", sites, misread=0, doublets=0.2)
    prior = reference.enumerate_synchronous_prior(len(calls), GENERATION_COUNT)
    statuses = np.array([*product([0, 1], repeat=len(calls))])
    weights = []
    for is_doublet in statuses:
        components = []
        for site, column in zip(sites.values(), calls.T, strict=True):
            rate_matrix = site.rate * np.outer([1, 0, 0], [-1, *dict(site.outcomes).values()])
            tips = np.eye(3)[column]
            for cell in np.flatnonzero(is_doublet):
                tips[cell] = build_doublet_likelihoods(column, site, cell)
            components.append(reference.Component(rate_matrix, tips))
        likelihood = reference.TreeLikelihood(model, GENERATION_COUNT + 1, components)
        evidence = sum(
            count * likelihood.compute_message(tree, GENERATION_COUNT + 1)[likelihood.root_states].prod()
            for tree, count in prior.items()
        )
        weights.append(evidence * np.where(is_doublet, 0.2, 0.8).prod())
    sampler = ck.SamplerSettings(sampling_sweeps=3000)
    result = ck.reconstruct(
        build_characters(calls), model=model, generations=GENERATION_COUNT, sampler=sampler
    )
    actual = result.cells.sort_values("cell")["doublet_probability"]
    np.testing.assert_allclose(actual, np.average(statuses, axis=0, weights=weights), atol=0.02)


@pytest.mark.parametrize("binary", [False, True])
def test_reconstruct_attaches_doublet_to_common_ancestor_of_its_cells(binary):
    # Each division of a balanced tree of 16 cells edits 8 sites. Cell 16 has half of each of cells 0 and 7.
    states = np.tile(1 + (np.arange(16)[:, None] >> np.arange(4)), 8)
    doublet = np.where(np.arange(32) < 16, states[0], states[7])
    result = ck.reconstruct(ck.Characters(np.vstack([states, doublet])), binary=binary)
    probabilities = result.cells.set_index("cell")["doublet_probability"]
    assert probabilities["16"] > 0.9
    assert probabilities.drop("16").max() < 0.1

    tree = result.trees["colony"]
    for size in (2, 4):
        for first_cell in range(0, 16, size):
            node = tree.find_mrca(map(str, range(first_cell, first_cell + size)))
            assert tree.size[node] == size
            assert tree.support[node] > 0.95
    assert tree.size[tree.find_mrca(["0", "7", "16"])] == 9
    np.testing.assert_allclose(tree.root_distance[tree.is_leaf], tree.root_distance.max(), atol=1e-3)
