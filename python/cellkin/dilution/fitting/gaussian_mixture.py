"""A univariate Gaussian mixture on binned data: EM from k-means, and the covariance of its proportions."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.histogram import Histogram

_MAX_K_MEANS_ITERATIONS = 100
_MAX_EM_ITERATIONS = 1000
_LOG_LIKELIHOOD_TOLERANCE = 2e-4
_VALLEY_GRID_SIZE = 512
# Added to denominators and to the argument of a logarithm.
_COUNT_EPSILON = 1e-9
_DENSITY_EPSILON = 1e-300
_PROBABILITY_EPSILON = 1e-12
# Keeps the information matrix invertible when a component is empty.
_INFORMATION_RIDGE = 0.01


@dataclass(frozen=True)
class GaussianMixture:
    """Components in decreasing order of their means, and the log likelihood of the fit."""

    proportions: FloatArray
    means: FloatArray
    sds: FloatArray
    log_likelihood: float

    @property
    def component_count(self) -> int:
        """The number of Gaussians."""
        return len(self.means)

    def compute_bin_probabilities(self, edges: FloatArray) -> FloatArray:
        """Return the probability of each bin, with one row per component. The end bins are unbounded."""
        cdf = ndtr((edges[1:-1] - self.means[:, None]) / self.sds[:, None])
        return np.asarray(np.diff(cdf, prepend=0, append=1))

    def find_first_valley(self) -> float:
        """Return the first local minimum of the density above the lowest mean, or infinity if none exists."""
        grid = np.linspace(self.means[-1], self.means[0], _VALLEY_GRID_SIZE)
        is_decreasing = np.diff(self.proportions @ self.compute_bin_probabilities(grid)[:, 1:-1]) < 0
        return float(min(grid[2:-3][is_decreasing[:-1] & ~is_decreasing[1:]], default=np.inf))


def run_em(histogram: Histogram, initial_means: FloatArray, max_sds: FloatArray) -> GaussianMixture:
    """Fit a mixture by EM, initialized by k-means from `initial_means`.

    `max_sds` has one value per bin, and bounds the SD of a component whose mean is there. Real peaks have
    heavy tails, and an unbounded component would span several peaks and be counted as a generation.
    """
    is_occupied = histogram.counts > 0
    values = histogram.centers[is_occupied]
    counts = histogram.counts[is_occupied]
    max_sds = max_sds[is_occupied]
    value_powers = values ** np.arange(3)[:, None]
    min_variance = (histogram.edges[1] - histogram.edges[0]) ** 2
    assigned_counts = _run_k_means(values, counts, initial_means)
    previous_log_likelihood = -math.inf
    for _ in range(_MAX_EM_ITERATIONS):
        # M step.
        component_counts, sums, sums_of_squares = value_powers @ assigned_counts.T
        component_counts += _COUNT_EPSILON
        proportions = component_counts / component_counts.sum()
        means = sums / component_counts
        max_variances = np.interp(means, values, max_sds) ** 2
        variances = sums_of_squares / component_counts - means**2
        variances = np.maximum(np.minimum(variances, max_variances), min_variance)
        # E step.
        amplitudes = proportions / np.sqrt(2 * np.pi * variances)
        densities = amplitudes[:, None] * np.exp((values - means[:, None]) ** 2 / (-2 * variances[:, None]))
        total_density = densities.sum(axis=0) + _DENSITY_EPSILON
        assigned_counts = densities / total_density * counts
        log_likelihood = float(counts @ np.log(total_density))
        if log_likelihood - previous_log_likelihood < _LOG_LIKELIHOOD_TOLERANCE:
            break
        previous_log_likelihood = log_likelihood
    order = np.argsort(-means)
    return GaussianMixture(proportions[order], means[order], np.sqrt(variances[order]), log_likelihood)


def compute_log_ratio_covariance(mixture: GaussianMixture, histogram: Histogram) -> FloatArray:
    """Return the asymptotic covariance of the log ratios of the proportions to the last proportion.

    It is a block of the inverse Fisher information of all proportions, means and SDs.
    """
    proportions = mixture.proportions[:, None]
    component_probabilities = mixture.compute_bin_probabilities(histogram.edges)
    bin_probabilities = mixture.proportions @ component_probabilities
    z_scores = (histogram.edges[1:-1] - mixture.means[:, None]) / mixture.sds[:, None]
    edge_densities = proportions * np.exp(-(z_scores**2) / 2) / math.sqrt(2 * math.pi)
    log_ratio_derivatives = (proportions * (component_probabilities - bin_probabilities))[:-1]
    mean_derivatives = np.diff(-edge_densities, prepend=0, append=0)
    log_sd_derivatives = np.diff(-(edge_densities * z_scores), prepend=0, append=0)
    jacobian = np.vstack([log_ratio_derivatives, mean_derivatives, log_sd_derivatives])
    weighted_jacobian = histogram.counts.sum() * (jacobian / (bin_probabilities + _PROBABILITY_EPSILON))
    information = weighted_jacobian @ jacobian.T + _INFORMATION_RIDGE * np.eye(len(jacobian))
    ratio_count = mixture.component_count - 1
    return np.linalg.inv(information)[:ratio_count, :ratio_count]


def _run_k_means(values: FloatArray, counts: FloatArray, centers: FloatArray) -> FloatArray:
    """Run Lloyd's algorithm, and return the events assigned to each cluster (row) from each bin (column)."""
    for _ in range(_MAX_K_MEANS_ITERATIONS):
        nearest_clusters = np.abs(values - centers[:, None]).argmin(axis=0)
        assigned_counts = (nearest_clusters == np.arange(len(centers))[:, None]) * counts
        cluster_sizes = assigned_counts.sum(axis=1)
        cluster_means = assigned_counts @ values / np.maximum(cluster_sizes, 1)
        previous_centers = centers
        centers = np.where(cluster_sizes > 0, cluster_means, centers)
        if np.array_equal(centers, previous_centers):
            break
    return np.asarray(assigned_counts)
