"""Reference implementations of the distances between cells."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

FRACTION_BOUNDS = (0.04, 0.96)
QUADRATURE_POINT_COUNT = 600
# The half-width of the integration interval, in standard deviations.
QUADRATURE_HALF_WIDTH = 12


class ReferenceDistances(NamedTuple):
    matrix: np.ndarray
    nothing_in_common: np.ndarray


def _discretize_fraction_density(total, colocalized):
    """Return the midpoints and probabilities of the colocalized fraction's continuous binomial density."""
    probability = np.clip(colocalized / total, *FRACTION_BOUNDS)
    half_width = QUADRATURE_HALF_WIDTH * np.sqrt(probability * (1 - probability) / total)
    lower = max(0, probability - half_width)
    upper = min(1, probability + half_width)
    edges = np.linspace(lower, upper, QUADRATURE_POINT_COUNT + 1)
    fractions = (edges[1:] + edges[:-1]) / 2
    successes = fractions * total
    failures = (1 - fractions) * total
    log_density = successes * np.log(probability) + failures * np.log(1 - probability)
    log_density -= gammaln(successes + 1) + gammaln(failures + 1)
    density = np.exp(log_density - log_density.max())
    return fractions, density / density.sum()


@cache
def compute_barcode_integral(first_counts, second_counts):
    """Return the expectation of |x - y| over the colocalized fractions of two (total, colocalized) pairs."""
    first_fractions, first_probabilities = _discretize_fraction_density(*first_counts)
    second_fractions, second_probabilities = _discretize_fraction_density(*second_counts)
    return first_probabilities @ np.abs(first_fractions[:, None] - second_fractions) @ second_probabilities


def compute_barcode_distances(total, colocalized):
    def iter_site_terms(first, second):
        for site in range(total.shape[1]):
            if weight := min(total[first, site], total[second, site]):
                counts = ((total[cell, site], colocalized[cell, site]) for cell in (first, second))
                yield compute_barcode_integral(*counts), weight

    return _average_site_terms(len(total), iter_site_terms)


def compute_hamming_distances(states, *, is_weighted):
    def iter_site_terms(first, second):
        for first_state, second_state in zip(states[first], states[second], strict=True):
            if first_state >= 0 and second_state >= 0:
                mismatch_cost = 2 if is_weighted and first_state > 0 and second_state > 0 else 1
                yield 0 if first_state == second_state else mismatch_cost, 1

    return _average_site_terms(len(states), iter_site_terms)


def _average_site_terms(cell_count, iter_site_terms):
    """Average the (distance, weight) terms of each pair of cells, and impute the pairs that have none."""
    matrix = np.zeros((cell_count, cell_count))
    for first, second in combinations(range(cell_count), 2):
        terms = np.array(list(iter_site_terms(first, second)), float)
        distance = np.average(terms[:, 0], weights=terms[:, 1]) if len(terms) else np.nan
        matrix[first, second] = matrix[second, first] = distance
    nothing_in_common = np.isnan(matrix)
    positive_distances = matrix[matrix > 0]
    matrix[nothing_in_common] = positive_distances.mean() if len(positive_distances) else 1
    return ReferenceDistances(matrix, nothing_in_common)
