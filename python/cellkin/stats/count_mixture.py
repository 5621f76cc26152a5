"""Mixtures of negative binomial distributions, fitted to counts by maximum likelihood."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln

from cellkin._util.arrays import FloatArray
from cellkin.stats.optimize import DEFAULT_TOLERANCE, OptimizationResult, maximize_bfgs

# Every component includes this fraction of log-uniform outliers, so that one outlier cannot form a component.
_OUTLIER_FRACTION = 1e-5
_OUTLIER_LOG_RANGE = np.log(1e9)
# Above this size a distribution is effectively Poisson, and differences of log-gamma values lose precision.
_MAX_SIZE = 1e5
_MAX_ABSOLUTE_LOG = 30
# A mean, a dispersion and a weight.
_PARAMETERS_PER_COMPONENT = 3

_MIN_COMPONENT_OBSERVATIONS = 3
_SPLIT_QUANTILES = (0.5, 0.15, 0.85)
_WINSORIZATION_QUANTILE = 0.99
_INITIAL_MEAN_OFFSET = 0.05
_MIN_INITIAL_DISPERSION = 0.05
_REFIT_TOLERANCE = 1e-3

# The largest misclassification probability at which components count as well separated.
MAX_OVERLAP = 0.4
# An antimode is ignored unless this much probability lies on each side of it.
_MIN_MODE_MASS = 0.01
_GRID_POINT_COUNT = 600
_GRID_STANDARD_DEVIATIONS = 12
_MAX_GRID_TO_DATA_RATIO = 10
_GRID_PADDING = 10


@dataclass(frozen=True)
class ValueCounts:
    """Distinct observed values in increasing order, and the number of observations of each."""

    values: FloatArray
    frequencies: FloatArray

    @property
    def proportions(self) -> FloatArray:
        """The fraction of the observations that have each value."""
        return np.asarray(self.frequencies / self.frequencies.sum())


def count_values(observations: FloatArray) -> tuple[ValueCounts, NDArray[np.uint32]]:
    """Count distinct values, and index each observation among them. NaN gets the index after the last."""
    values, indices, frequencies = np.unique(observations, return_inverse=True, return_counts=True)
    is_observed = ~np.isnan(values)
    value_counts = ValueCounts(values[is_observed], frequencies[is_observed].astype(np.float64))
    return value_counts, indices.astype(np.uint32)


class NegativeBinomialMoments(NamedTuple):
    """The mean and size of each component. Its variance is ``mean + mean**2 / size``."""

    means: FloatArray
    sizes: FloatArray


def decode_component_parameters(parameters: FloatArray) -> NegativeBinomialMoments:
    """Convert the log means of all components, followed by their log dispersions."""
    bounded = np.minimum(np.maximum(parameters, -_MAX_ABSOLUTE_LOG), _MAX_ABSOLUTE_LOG)
    means, dispersions = np.exp(bounded).reshape(2, -1)
    return NegativeBinomialMoments(means, 1 / (dispersions + 1 / _MAX_SIZE))


class NegativeBinomialComponents:
    """Negative binomials at fixed `counts`, parameterized as in `decode_component_parameters`."""

    def __init__(self, counts: FloatArray) -> None:
        self._counts = counts
        self._log_factorials = gammaln(counts + 1)
        self._outlier_pmf = _OUTLIER_FRACTION / _OUTLIER_LOG_RANGE / (counts + 1)

    def compute_pmf(self, parameters: FloatArray) -> FloatArray:
        """Compute the probability mass of each count (column) in each component (row)."""
        moments = decode_component_parameters(parameters)
        means = moments.means[:, None]
        sizes = moments.sizes[:, None]
        log_kernel = (
            gammaln(self._counts + sizes) - self._log_factorials - self._counts * np.log1p(sizes / means)
        )
        log_normalizer = gammaln(sizes) + sizes * np.log1p(means / sizes)
        return np.asarray(np.exp(log_kernel - log_normalizer) + self._outlier_pmf)

    def compute_gradient(
        self, parameters: FloatArray, pmf: FloatArray, expected_frequencies: FloatArray
    ) -> FloatArray:
        """Compute the log-likelihood gradient from the expected frequency of each component and count."""
        means, sizes = decode_component_parameters(parameters)
        inlier_frequencies = expected_frequencies * (1 - self._outlier_pmf / pmf)
        totals = inlier_frequencies.sum(axis=1)
        residuals = (inlier_frequencies @ self._counts - totals * means) / (means + sizes)
        size_gradient = (inlier_frequencies * digamma(self._counts + sizes[:, None])).sum(axis=1)
        size_gradient -= totals * (digamma(sizes) + np.log1p(means / sizes)) + residuals
        return np.concatenate([residuals * sizes, size_gradient * sizes * (sizes / _MAX_SIZE - 1)])


class _QuadratureGrid(NamedTuple):
    """Every small count and a log-spaced subset of the large ones."""

    counts: FloatArray
    # Components by grid points.
    pmf: FloatArray
    # The number of counts that each grid point represents.
    widths: FloatArray


@dataclass(frozen=True)
class CountMixture:
    """A fitted mixture, with its components in order of increasing mean.

    `fit.point` holds the component parameters, then the log odds of each later component against the first.
    """

    value_counts: ValueCounts
    fit: OptimizationResult

    @property
    def component_count(self) -> int:
        """The number of components."""
        return _count_components(self.fit.point)

    @property
    def component_parameters(self) -> FloatArray:
        """The argument of `decode_component_parameters`."""
        return self.fit.point[: 2 * self.component_count]

    @property
    def weights(self) -> FloatArray:
        """The mixing proportions."""
        return _decode_weights(self.fit.point[2 * self.component_count :])

    def compute_responsibilities(self) -> FloatArray:
        """Compute the posterior probability of each component (row) given each distinct value (column)."""
        pmf = NegativeBinomialComponents(self.value_counts.values).compute_pmf(self.component_parameters)
        return self._apply_bayes_rule(pmf)

    def compute_misclassification(self) -> FloatArray:
        """Compute the expected responsibility of each component (row) for a draw from each one (column)."""
        masses = self._grid.pmf * self._grid.widths
        return np.asarray(self._apply_bayes_rule(self._grid.pmf) @ masses.T / masses.sum(axis=1))

    def compute_confusion(self, parameters: FloatArray) -> FloatArray:
        """Compute how often a draw from each component of `parameters` (row) is assigned to each of these."""
        assignments = (self.weights[:, None] * self._grid.pmf).argmax(axis=0)
        masses = NegativeBinomialComponents(self._grid.counts).compute_pmf(parameters) * self._grid.widths
        return np.asarray(masses @ np.eye(self.component_count)[assignments] / masses.sum(axis=1)[:, None])

    @property
    def overlap(self) -> float:
        """The largest fraction of one component that is assigned to the others."""
        return float(1 - self.compute_misclassification().diagonal().min())

    @property
    def is_unimodal(self) -> bool:
        """Whether the components overlap in one mode, as when they fit one other skewed distribution."""
        pmf = self.weights @ self._grid.pmf
        cdf = np.cumsum(pmf * self._grid.widths)[1:-1]
        is_increasing = np.diff(pmf) > 0
        is_antimode = ~is_increasing[:-1] & is_increasing[1:]
        is_interior = (cdf > _MIN_MODE_MASS) & (cdf < 1 - _MIN_MODE_MASS)
        return self.overlap > MAX_OVERLAP and not (is_antimode & is_interior).any()

    def refit_frequencies(self, frequencies: FloatArray) -> CountMixture:
        """Fit the same components to other `frequencies` of the same values, as in a bootstrap replicate."""
        value_counts = ValueCounts(self.value_counts.values, frequencies)
        return _fit_from_start(value_counts, self.fit.point, self.fit.covariance, _REFIT_TOLERANCE)

    def _apply_bayes_rule(self, pmf: FloatArray) -> FloatArray:
        joint = self.weights[:, None] * pmf
        return np.asarray(joint / joint.sum(axis=0))

    @cached_property
    def _grid(self) -> _QuadratureGrid:
        means, sizes = decode_component_parameters(self.component_parameters)
        upper_tail = (means + _GRID_STANDARD_DEVIATIONS * np.sqrt(means + means**2 / sizes)).max()
        grid_end = min(upper_tail, _MAX_GRID_TO_DATA_RATIO * self.value_counts.values[-1]) + _GRID_PADDING
        counts = np.unique(np.geomspace(1, grid_end, _GRID_POINT_COUNT).round()).astype(np.float64) - 1
        pmf = NegativeBinomialComponents(counts).compute_pmf(self.component_parameters)
        return _QuadratureGrid(counts, pmf, np.asarray(np.gradient(counts)))


def fit_mixture(value_counts: ValueCounts, max_component_count: int) -> CountMixture:
    """Fit a mixture, and add components for as long as they improve the Bayesian information criterion."""
    observation_count = value_counts.frequencies.sum()
    bic_penalty = _PARAMETERS_PER_COMPONENT / 2 * np.log(observation_count)

    def fit_partition(frequencies: FloatArray) -> CountMixture:
        return _fit_from_start(value_counts, _initialize_from_moments(value_counts.values, frequencies))

    mixture = fit_partition(value_counts.frequencies[None])
    while mixture.component_count < max_component_count:
        candidates = [
            candidate
            for candidate in map(fit_partition, _split_components(mixture))
            if candidate.weights.min() * observation_count >= _MIN_COMPONENT_OBSERVATIONS
        ]
        best_candidate = max(candidates, key=lambda candidate: candidate.fit.value, default=mixture)
        if best_candidate.fit.value - mixture.fit.value <= bic_penalty:
            break
        mixture = best_candidate
    return mixture


def _split_components(mixture: CountMixture) -> list[FloatArray]:
    """Split each component at each quantile. Each result has the frequencies of components by values."""
    frequencies = mixture.compute_responsibilities() * mixture.value_counts.frequencies
    partitions = []
    for index, component in enumerate(frequencies):
        for quantile in _SPLIT_QUANTILES:
            lower_part = np.diff(np.minimum(np.cumsum(component), quantile * component.sum()), prepend=0)
            rows = [frequencies[:index], lower_part, component - lower_part, frequencies[index + 1 :]]
            partitions.append(np.vstack(rows))
    return partitions


def _initialize_from_moments(values: FloatArray, frequencies: FloatArray) -> FloatArray:
    """Compute a starting point from the winsorized moments of each row of `frequencies`."""
    totals = frequencies.sum(axis=1)
    is_upper_tail = np.cumsum(frequencies, axis=1) >= _WINSORIZATION_QUANTILE * totals[:, None]
    winsorized = np.minimum(values, values[is_upper_tail.argmax(axis=1)][:, None])
    means = (frequencies * winsorized).sum(axis=1) / totals + _INITIAL_MEAN_OFFSET
    variances = (frequencies * (winsorized - means[:, None]) ** 2).sum(axis=1) / totals
    dispersions = np.maximum((variances - means) / means**2, _MIN_INITIAL_DISPERSION)
    return np.asarray(np.log(np.concatenate([means, dispersions, totals[1:] / totals[0]])))


def _fit_from_start(
    value_counts: ValueCounts,
    start: FloatArray,
    covariance: FloatArray | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> CountMixture:
    components = NegativeBinomialComponents(value_counts.values)
    objective = partial(_compute_log_likelihood, components, value_counts.frequencies)
    fit = maximize_bfgs(objective, start, covariance, tolerance=tolerance)
    parameters = np.insert(fit.point, 2 * _count_components(start), 0)
    log_means, log_dispersions, log_odds = parameters.reshape(_PARAMETERS_PER_COMPONENT, -1)
    if (np.diff(log_means) < 0).any():
        order = np.argsort(log_means)
        sorted_log_odds = log_odds[order[1:]] - log_odds[order[0]]
        point = np.concatenate([log_means[order], log_dispersions[order], sorted_log_odds])
        # An infinite tolerance takes no step, and only recomputes the covariance in the new order.
        fit = maximize_bfgs(objective, point, tolerance=np.inf)
    return CountMixture(value_counts, fit)


def _compute_log_likelihood(
    components: NegativeBinomialComponents, frequencies: FloatArray, point: FloatArray
) -> tuple[float, FloatArray]:
    weight_offset = 2 * _count_components(point)
    component_parameters = point[:weight_offset]
    weights = _decode_weights(point[weight_offset:])
    pmf = components.compute_pmf(component_parameters)
    marginal_pmf = weights @ pmf
    expected_frequencies = weights[:, None] * pmf * (frequencies / marginal_pmf)
    totals = expected_frequencies.sum(axis=1)
    component_gradient = components.compute_gradient(component_parameters, pmf, expected_frequencies)
    log_odds_gradient = (totals - weights * totals.sum())[1:]
    return float(frequencies @ np.log(marginal_pmf)), np.concatenate([component_gradient, log_odds_gradient])


def _count_components(point: FloatArray) -> int:
    # The log odds of the first component are fixed at 0, and are not stored.
    return (len(point) + 1) // _PARAMETERS_PER_COMPONENT


def _decode_weights(log_odds: FloatArray) -> FloatArray:
    odds = np.exp(np.concatenate([[0], log_odds]))
    return np.asarray(odds / odds.sum())
