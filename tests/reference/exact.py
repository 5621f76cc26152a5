"""A reference implementation of the exact posterior of a synchronous colony of counts."""

from collections import Counter
from functools import cache
from itertools import combinations

import numpy as np
from scipy import linalg, stats


@cache
def enumerate_balanced_trees(cells):
    """List every balanced binary tree over a tuple of 2^G cells, as nested pairs."""
    if len(cells) == 1:
        return cells
    halves = [(cells[0], *others) for others in combinations(cells[1:], len(cells) // 2 - 1)]
    return [
        (left, right)
        for half in halves
        for left in enumerate_balanced_trees(half)
        for right in enumerate_balanced_trees(tuple(cell for cell in cells if cell not in half))
    ]


def compute_emission(total, colocalized, intact_count, integration_count, parameters):
    """Sum over the transcripts of the intact integrations, and over how many of them colocalize."""
    shape = parameters["expression_shape"]
    likelihood = 0
    for intact_total in range(total + 1):
        if 0 < intact_count < integration_count:
            probability = stats.betabinom.pmf(
                intact_total, total, intact_count * shape, (integration_count - intact_count) * shape
            )
        else:
            probability = intact_total == (total if intact_count else 0)
        if probability:
            intact_colocalized = np.arange(colocalized + 1)
            intact_pmf = stats.binom.pmf(
                intact_colocalized, intact_total, parameters["intact_colocalization"]
            )
            collapsed_pmf = stats.binom.pmf(
                colocalized - intact_colocalized, total - intact_total, parameters["collapsed_colocalization"]
            )
            likelihood += probability * intact_pmf @ collapsed_pmf
    return likelihood


def compute_transition_matrix(integration_count, rate):
    """The states are the numbers of intact integrations, each of which collapses at `rate`."""
    intact_counts = np.arange(integration_count + 1.0)
    return linalg.expm(rate * (np.diag(intact_counts[1:], -1) - np.diag(intact_counts)))


def compute_posterior(total, colocalized, generation_count, parameters):
    """Compute the probability of each tree, identified by `compute_mrca_heights`."""
    integration_count = int(parameters["integrations"])
    transitions = compute_transition_matrix(integration_count, parameters["rate"])
    root_distribution = compute_transition_matrix(integration_count, parameters["rate"] * parameters["stem"])[
        -1
    ]

    @cache
    def compute_emissions(*counts):
        return [
            compute_emission(*counts, state, integration_count, parameters)
            for state in range(integration_count + 1)
        ]

    @cache
    def compute_partial(tree):
        if isinstance(tree, tuple):
            return (compute_partial(tree[0]) @ transitions.T) * (compute_partial(tree[1]) @ transitions.T)
        if tree >= len(total):
            return np.ones((total.shape[1], integration_count + 1))
        return np.array(
            [compute_emissions(*counts) for counts in zip(total[tree], colocalized[tree], strict=True)]
        )

    weights = Counter()
    for tree in enumerate_balanced_trees(tuple(range(2**generation_count))):
        weights[compute_mrca_heights(tree, len(total))] += np.prod(compute_partial(tree) @ root_distribution)
    return {heights: weight / weights.total() for heights, weight in weights.items()}


@cache
def compute_mrca_heights(tree, cell_count):
    """Compute the height of the most recent common ancestor of each pair of the first `cell_count` cells."""
    positions = np.argsort(np.ravel(tree))
    return tuple(
        int(first ^ second).bit_length() for first, second in combinations(positions[:cell_count], 2)
    )
