"""The likelihood of a barcode's counts, given its number of intact integrations.

Each integration has a gamma-distributed expression level, so the fraction of the transcripts that come from
intact integrations is beta distributed. Given that *intact fraction*, the colocalized count is binomial.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray

MAX_INTEGRATIONS = _core.posterior.MAX_INTEGRATIONS
MAX_TRANSCRIPTS = _core.posterior.MAX_TRANSCRIPTS
# Intact fractions: 0, 1, and an even grid on the logit scale, where the trapezoid rule suits a beta density.
QUADRATURE_NODES = np.concatenate([[0], 1 / (1 + np.exp(-np.arange(-12, 12.1, 0.25))), [1]])

_MIN_COLOCALIZATION_PROBABILITY = 1e-4
_MIN_RELATIVE_LIKELIHOOD = 1e-12


class EmissionParameters(NamedTuple):
    """The model parameters of the same names."""

    intact_colocalization: float
    collapsed_colocalization: float
    expression_shape: float

    @classmethod
    def from_mapping(cls, parameters: Mapping[str, float]) -> Self:
        """Select the emission parameters from those of a model."""
        return cls(*(parameters[name] for name in cls._fields))

    def compute_probabilities(self) -> FloatArray:
        """Compute the probability that a transcript colocalizes, at each quadrature node."""
        probabilities = (
            self.collapsed_colocalization * (1 - QUADRATURE_NODES)
            + self.intact_colocalization * QUADRATURE_NODES
        )
        return np.asarray(
            np.clip(probabilities, _MIN_COLOCALIZATION_PROBABILITY, 1 - _MIN_COLOCALIZATION_PROBABILITY)
        )

    def compute_likelihoods(self, total: NDArray[np.int64], colocalized: NDArray[np.int64]) -> FloatArray:
        """Compute binomial likelihoods without their coefficient, as count pairs by quadrature nodes."""
        probabilities = self.compute_probabilities()
        colocalized_terms = np.outer(colocalized, np.log(probabilities))
        other_terms = np.outer(total - colocalized, np.log1p(-probabilities))
        return np.asarray(np.exp(colocalized_terms + other_terms))


@lru_cache(maxsize=32)
def compute_quadrature_weights(expression_shape: float) -> FloatArray:
    """Compute the weight of each intact fraction, with axes integration count - 1, intact count, node."""
    weights = np.zeros((MAX_INTEGRATIONS, MAX_INTEGRATIONS + 1, len(QUADRATURE_NODES)))
    fractions = QUADRATURE_NODES[1:-1]
    for integration_count, count_weights in enumerate(weights, 1):
        count_weights[0, 0] = 1
        count_weights[integration_count, -1] = 1
        for intact_count in range(1, integration_count):
            alpha = intact_count * expression_shape
            beta = (integration_count - intact_count) * expression_shape
            density = fractions**alpha * (1 - fractions) ** beta
            count_weights[intact_count, 1:-1] = density / density.sum()
    return weights


@lru_cache(maxsize=4)
def tabulate_emissions(parameters: EmissionParameters, max_integration_count: int) -> NDArray[np.float32]:
    """Tabulate likelihoods with axes integration count - 1, total, colocalized, intact count.

    They are scaled to a maximum of 1 along the last axis.
    """
    total, colocalized = np.tril_indices(MAX_TRANSCRIPTS + 1)
    weights = compute_quadrature_weights(parameters.expression_shape)[:max_integration_count]
    likelihoods = parameters.compute_likelihoods(total, colocalized) @ weights.transpose(0, 2, 1)
    table = np.zeros(
        (max_integration_count, MAX_TRANSCRIPTS + 1, MAX_TRANSCRIPTS + 1, MAX_INTEGRATIONS + 1), np.float32
    )
    table[:, total, colocalized] = np.maximum(
        likelihoods / likelihoods.max(axis=2, keepdims=True), _MIN_RELATIVE_LIKELIHOOD
    )
    return table
