"""Estimation of the count readout by expectation-maximization (EM).

The marginal distribution of one cell's counts is the same on every tree, so no trees are needed.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin.recording import Counts
from cellkin.site_models.count_emissions import (
    MAX_INTEGRATIONS,
    MAX_TRANSCRIPTS,
    QUADRATURE_NODES,
    EmissionParameters,
    compute_quadrature_weights,
)
from cellkin.site_models.parameters import PARAMETERS

_INTEGRATION_COUNTS = np.arange(1, MAX_INTEGRATIONS + 1)
_INTACT_COUNTS = np.arange(MAX_INTEGRATIONS + 1)
_BINOMIAL_COEFFICIENTS = np.array([[math.comb(n, k) for k in _INTACT_COUNTS] for n in _INTEGRATION_COUNTS])

# Iterations with one integration count for all barcodes, and then with a count for each barcode.
_INITIAL_ITERATIONS = 15
_FINAL_ITERATIONS = 20
# At this interval of iterations, the expression shape may change by one of the factors, within the bounds.
_SHAPE_UPDATE_INTERVAL = 3
_SHAPE_FACTORS = (2**-0.5, 2**-0.25, 1, 2**0.25, 2**0.5)
_SHAPE_BOUNDS = (0.5, 16)
# Related cells share their collapses, so each counts as this fraction of an independent observation.
_CELL_WEIGHT = 0.5
# The mean and the weight, in cells, of the prior on a barcode's collapse probability.
_PRIOR_COLLAPSE_PROBABILITY = 0.3
_PRIOR_CELL_COUNT = 12
# The weight, in transcripts, of the priors on the colocalization probabilities.
_PRIOR_TRANSCRIPT_COUNT = PARAMETERS["intact_colocalization"].prior_scale
# The Dirichlet prior on the frequency of each integration count.
_INTEGRATION_PSEUDOCOUNTS = PARAMETERS["integrations"].prior_scale * np.array([0.45, 0.35, 0.125, 0.075])
_MIN_LIKELIHOOD = 1e-300
_MIN_PROBABILITY = 1e-9


class CountReadoutFit(NamedTuple):
    """The state of the EM algorithm.

    Attributes
    ----------
    emission
        The parameters that all barcodes share.
    collapse_probabilities
        For each barcode, the probability that an integration has collapsed by the end of the experiment.
    integration_probabilities
        Barcodes by integration counts: the posterior probability of each count.
    log_posterior
        The objective before the latest update.
    """

    emission: EmissionParameters
    collapse_probabilities: FloatArray
    integration_probabilities: FloatArray
    log_posterior: float = -np.inf

    @property
    def integration_counts(self) -> NDArray[np.int64]:
        """The most probable integration count of each barcode."""
        return np.asarray(self.integration_probabilities.argmax(axis=1) + 1)


def fit_count_readout(
    counts: Counts, parameters: Mapping[str, float], fixed: Collection[str]
) -> CountReadoutFit:
    """Estimate the emission parameters, and each barcode's integration count and collapse probability.

    The priors are centered on `parameters`, and those in `fixed` keep their values. A noisy readout of one
    integration resembles a clean readout of several, so EM starts once from each integration count.
    """
    barcode_count = len(counts.sites)
    estimator = _CountEstimator(
        _CountHistogram.from_counts(counts), EmissionParameters.from_mapping(parameters), fixed
    )

    def fit_uniform_count(integration_count: float) -> CountReadoutFit:
        is_allowed = np.equal(_INTEGRATION_COUNTS, integration_count)
        initial_fit = CountReadoutFit(
            estimator.prior_means,
            np.full(barcode_count, _PRIOR_COLLAPSE_PROBABILITY),
            np.tile(is_allowed * 1.0, (barcode_count, 1)),
        )
        return estimator.run_em(initial_fit, is_allowed, _INITIAL_ITERATIONS)

    candidate_counts = (
        [parameters["integrations"]] if "integrations" in fixed else _INTEGRATION_COUNTS.tolist()
    )
    best_fit = max(map(fit_uniform_count, candidate_counts), key=lambda fit: fit.log_posterior)
    return estimator.run_em(best_fit, np.isin(_INTEGRATION_COUNTS, candidate_counts), _FINAL_ITERATIONS)


@dataclass(frozen=True)
class _CountHistogram:
    """The observed counts, rescaled as in the tree likelihood. A bin is a barcode with one pair of counts."""

    barcode_count: int
    # One entry per bin.
    barcode_indices: NDArray[np.int64]
    pair_indices: NDArray[np.int64]
    cell_counts: NDArray[np.int64]
    # One entry per distinct pair of counts.
    total: NDArray[np.int64]
    colocalized: NDArray[np.int64]

    @classmethod
    def from_counts(cls, counts: Counts) -> Self:
        barcodes, *observed_counts = counts.list_observed_entries()
        total, colocalized = _core.posterior.rescale_counts(*observed_counts)
        base = MAX_TRANSCRIPTS + 1
        bin_keys, cell_counts = np.unique((barcodes * base + total) * base + colocalized, return_counts=True)
        pair_keys, pair_indices = np.unique(bin_keys % base**2, return_inverse=True)
        return cls(
            len(counts.sites),
            bin_keys // base**2,
            pair_indices,
            cell_counts,
            pair_keys // base,
            pair_keys % base,
        )

    def sum_by_barcode(self, bin_values: FloatArray | float) -> FloatArray:
        """Sum a value per bin over the cells of each barcode."""
        return np.bincount(self.barcode_indices, bin_values * self.cell_counts, self.barcode_count).astype(
            np.float64
        )


class _Expectation(NamedTuple):
    """The E step under one expression shape. "Counts" are the allowed integration counts."""

    expression_shape: float
    log_posterior: float
    # Bins by counts by intact counts.
    emissions: FloatArray
    # Bins by counts.
    marginal_likelihoods: FloatArray
    # Barcodes by counts.
    integration_probabilities: FloatArray


@dataclass(frozen=True)
class _CountEstimator:
    histogram: _CountHistogram
    prior_means: EmissionParameters
    fixed: Collection[str]

    def run_em(
        self, fit: CountReadoutFit, is_allowed: NDArray[np.bool_], iteration_count: int
    ) -> CountReadoutFit:
        """Improve `fit`, with only the integration counts for which `is_allowed` is true."""
        is_shape_free = is_allowed[1:].any() and "expression_shape" not in self.fixed
        for iteration in range(1, iteration_count + 1):
            shapes = [fit.emission.expression_shape]
            if is_shape_free and iteration % _SHAPE_UPDATE_INTERVAL == 0:
                shapes = np.clip(np.multiply(shapes[0], _SHAPE_FACTORS), *_SHAPE_BOUNDS).tolist()
            fit = self._run_iteration(fit, np.flatnonzero(is_allowed), shapes)
        return fit

    def _run_iteration(
        self, fit: CountReadoutFit, count_indices: NDArray[np.intp], shapes: list[float]
    ) -> CountReadoutFit:
        histogram = self.histogram
        likelihoods = fit.emission.compute_likelihoods(histogram.total, histogram.colocalized)
        integration_counts = _INTEGRATION_COUNTS[count_indices, None]
        collapsed_counts = np.maximum(integration_counts - _INTACT_COUNTS, 0)
        collapse = fit.collapse_probabilities[:, None, None]
        state_priors = (
            _BINOMIAL_COEFFICIENTS[count_indices]
            * (1 - collapse) ** _INTACT_COUNTS
            * collapse**collapsed_counts
        )
        state_priors = state_priors[histogram.barcode_indices]
        count_frequencies = (fit.integration_probabilities.sum(axis=0) + _INTEGRATION_PSEUDOCOUNTS) / (
            histogram.barcode_count + _INTEGRATION_PSEUDOCOUNTS.sum()
        )

        def run_expectation_step(shape: float) -> _Expectation:
            emissions = np.tensordot(likelihoods, compute_quadrature_weights(shape)[count_indices], (1, 2))[
                histogram.pair_indices
            ]
            marginals = np.einsum("bci,bci->bc", state_priors, emissions) + _MIN_LIKELIHOOD
            log_joint = _CELL_WEIGHT * np.stack(
                [histogram.sum_by_barcode(terms) for terms in np.log(marginals).T], 1
            )
            log_joint += np.log(count_frequencies[count_indices])
            log_evidence = np.logaddexp.reduce(log_joint, axis=1, keepdims=True)
            z_score = (
                np.log(shape / self.prior_means.expression_shape) / PARAMETERS["expression_shape"].prior_scale
            )
            log_posterior = float(log_evidence.sum() - 0.5 * z_score**2)
            return _Expectation(shape, log_posterior, emissions, marginals, np.exp(log_joint - log_evidence))

        best = max(map(run_expectation_step, shapes), key=lambda expectation: expectation.log_posterior)
        # Multiplied by the emissions, these are the posterior probabilities of each bin's states.
        count_weights = best.integration_probabilities[histogram.barcode_indices] / best.marginal_likelihoods
        state_weights = state_priors * count_weights[:, :, None]
        collapsed_fractions = np.einsum(
            "bci,bci,ci->b", state_weights, best.emissions, collapsed_counts / integration_counts
        )

        pair_weights = np.zeros((len(histogram.total), *state_weights.shape[1:]))
        np.add.at(pair_weights, histogram.pair_indices, state_weights * histogram.cell_counts[:, None, None])
        quadrature_weights = compute_quadrature_weights(best.expression_shape)[count_indices]
        node_cell_counts = np.tensordot(pair_weights, quadrature_weights, 2) * likelihoods
        return CountReadoutFit(
            emission=self._update_emission(fit.emission, node_cell_counts, best.expression_shape),
            collapse_probabilities=self._update_collapse_probabilities(collapsed_fractions),
            integration_probabilities=best.integration_probabilities
            @ np.eye(MAX_INTEGRATIONS)[count_indices],
            log_posterior=best.log_posterior + _CELL_WEIGHT * self._compute_log_prior(fit.emission),
        )

    def _update_collapse_probabilities(self, collapsed_fractions: FloatArray) -> FloatArray:
        """Average the bins' expected collapsed fractions by barcode, with shrinkage to the pooled mean."""
        collapsed_sums = self.histogram.sum_by_barcode(collapsed_fractions)
        cell_counts = self.histogram.sum_by_barcode(1)
        pooled_mean = (collapsed_sums.sum() + _PRIOR_COLLAPSE_PROBABILITY * _PRIOR_CELL_COUNT) / (
            cell_counts.sum() + _PRIOR_CELL_COUNT
        )
        return np.asarray(
            (_CELL_WEIGHT * collapsed_sums + pooled_mean * _PRIOR_CELL_COUNT)
            / (_CELL_WEIGHT * cell_counts + _PRIOR_CELL_COUNT)
        )

    def _update_emission(
        self, emission: EmissionParameters, node_cell_counts: FloatArray, expression_shape: float
    ) -> EmissionParameters:
        """Run the M step of the colocalization probabilities, given expected cells by count pair and node."""
        colocalized_counts = self.histogram.colocalized @ node_cell_counts
        other_counts = (self.histogram.total - self.histogram.colocalized) @ node_cell_counts
        mixture_probabilities = emission.compute_probabilities()
        estimates = {"expression_shape": expression_shape}
        for name, source_fractions in (
            ("intact_colocalization", QUADRATURE_NODES),
            ("collapsed_colocalization", 1 - QUADRATURE_NODES),
        ):
            probability = getattr(emission, name)
            positive_count = colocalized_counts @ (source_fractions * probability / mixture_probabilities)
            negative_count = other_counts @ (
                source_fractions * (1 - probability) / (1 - mixture_probabilities)
            )
            prior_count = getattr(self.prior_means, name) * _PRIOR_TRANSCRIPT_COUNT
            posterior_mean = (positive_count + prior_count) / (
                positive_count + negative_count + _PRIOR_TRANSCRIPT_COUNT
            )
            estimates[name] = PARAMETERS[name].clip(float(posterior_mean))
        return self.prior_means._replace(
            **{name: value for name, value in estimates.items() if name not in self.fixed}
        )

    def _compute_log_prior(self, emission: EmissionParameters) -> float:
        """Compute the log prior density of the colocalization probabilities, up to a constant."""
        probabilities = np.clip(
            [emission.intact_colocalization, emission.collapsed_colocalization],
            _MIN_PROBABILITY,
            1 - _MIN_PROBABILITY,
        )
        means = np.array([self.prior_means.intact_colocalization, self.prior_means.collapsed_colocalization])
        return float(
            _PRIOR_TRANSCRIPT_COUNT * (means @ np.log(probabilities) + (1 - means) @ np.log1p(-probabilities))
        )
