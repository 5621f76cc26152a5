"""The peak shapes of the ladder method: the probability of each bin under each peak, and its derivatives.

A cell's intensity is the sum of a log-normal label and an independent background, so their first three
cumulants add. Each peak is the shifted log-normal with those cumulants. This is exact where either term
dominates, and needs no convolution. Real labels are not exactly log-normal, so one parameter scales their
skewness, and another lengthens the tails of the label as in Johnson's SU distribution.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from cellkin._util.arrays import FloatArray

# Peaks above the nominal undivided peak. They absorb doublets until the undivided peak is identified.
DOUBLET_PEAK_COUNT = 2
# The components are the peaks, the unlabeled cells, and then these two.
DOUBLET_INDEX = -2
OUTLIER_INDEX = -1
SINGLET_COMPONENTS = slice(DOUBLET_INDEX)
DEFAULT_TAIL_WEIGHT = 0.1
_MIN_CONVOLVED_PROBABILITY = 1e-7
_COMPLEX_STEP = 1e-30
_MIN_LOG_NORMAL_VALUE = 1e-12

# Real, or complex during complex-step differentiation.
type ParameterVector = NDArray[Any]


class PeakParameter(IntEnum):
    """Indices into the parameter vector that all peaks share."""

    LOG_UNDIVIDED_LABEL = 0  # mean label of the nominal undivided peak
    LOG_RATIO = 1  # mean label of a peak divided by that of the previous peak
    BACKGROUND_MEAN = 2
    LOG_WIDTH = 3  # SD of the log label of undivided cells
    LOG_WIDENING = 4  # SD that each division adds to the log label, in quadrature
    LOG_BACKGROUND_SD = 5
    LOG_BACKGROUND_SHAPE = 6
    LOG_RELATIVE_SKEW = 7  # skewness of the label divided by that of a log-normal
    LOG_TAIL_WEIGHT = 8


class PeakMoments(NamedTuple):
    """Parameters of the shifted log-normal of each peak, followed by those of the unlabeled cells."""

    means: NDArray[Any]
    sds: NDArray[Any]
    shapes: NDArray[Any]
    tail_weights: NDArray[Any]


def compute_label_means(parameters: ParameterVector, peak_count: int) -> NDArray[Any]:
    """Return the mean label of each peak, excluding the background."""
    divisions = np.arange(peak_count) - DOUBLET_PEAK_COUNT
    log_ratio = parameters[PeakParameter.LOG_RATIO]
    return np.asarray(np.exp(parameters[PeakParameter.LOG_UNDIVIDED_LABEL] + log_ratio * divisions))


def compute_label_log_sds(parameters: ParameterVector, peak_count: int) -> NDArray[Any]:
    """Return the SD of each peak's log label, which grows because divisions partition the label unevenly."""
    divisions = np.maximum(np.arange(peak_count) - DOUBLET_PEAK_COUNT, 0)
    initial_variance = np.exp(2 * parameters[PeakParameter.LOG_WIDTH])
    variance_per_division = np.exp(2 * parameters[PeakParameter.LOG_WIDENING])
    return np.asarray(np.sqrt(initial_variance + divisions * variance_per_division))


def _compute_relative_cumulants(
    parameters: ParameterVector, peak_count: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the second and third cumulant of each peak's label divided by its mean.

    Each division multiplies the label by the inherited fraction, so their raw moments multiply. The fractions
    of two sisters sum to 1, so that factor is symmetric, and later peaks are less skewed than a log-normal.
    """
    divisions = np.maximum(np.arange(peak_count) - DOUBLET_PEAK_COUNT, 0)
    initial_variance = np.expm1(np.exp(2 * parameters[PeakParameter.LOG_WIDTH]))
    partition_variance = np.expm1(np.exp(2 * parameters[PeakParameter.LOG_WIDENING]))
    relative_skew = np.exp(parameters[PeakParameter.LOG_RELATIVE_SKEW])
    initial_third_cumulant = relative_skew * initial_variance**2 * (initial_variance + 3)
    second_moment_gains = (1 + partition_variance) ** divisions - 1
    third_moment_gains = (1 + 3 * partition_variance) ** divisions - 1
    return (
        initial_variance + (1 + initial_variance) * second_moment_gains,
        initial_third_cumulant * (1 + third_moment_gains)
        + 3 * initial_variance * (third_moment_gains - second_moment_gains)
        + (third_moment_gains - 3 * second_moment_gains),
    )


def compute_peak_moments(parameters: ParameterVector, peak_count: int) -> PeakMoments:
    """Add the first three cumulants of the label and the background."""
    is_labeled = np.arange(peak_count + 1) < peak_count
    label_means = compute_label_means(parameters, peak_count + 1) * is_labeled
    squared_cvs, relative_third_cumulants = _compute_relative_cumulants(parameters, peak_count + 1)
    background_sd = np.exp(parameters[PeakParameter.LOG_BACKGROUND_SD])
    background_shape = np.exp(parameters[PeakParameter.LOG_BACKGROUND_SHAPE])
    sds = np.sqrt(label_means**2 * squared_cvs + background_sd**2)
    label_third_cumulants = label_means**3 * relative_third_cumulants
    background_third_cumulant = background_sd**3 * background_shape * (background_shape**2 + 3)
    skewness = (label_third_cumulants + background_third_cumulant) / sds**3
    # The real root of shape^3 + 3 shape = skewness.
    shapes = 2 * np.sinh(np.arcsinh(skewness / 2) / 3)
    label_tail_weight = np.exp(parameters[PeakParameter.LOG_TAIL_WEIGHT])
    background_variance_fractions = (background_sd / sds) ** 2
    tail_weights = label_tail_weight + background_variance_fractions * (
        DEFAULT_TAIL_WEIGHT - label_tail_weight
    )
    return PeakMoments(label_means + parameters[PeakParameter.BACKGROUND_MEAN], sds, shapes, tail_weights)


def compute_doublet_probabilities(singlet_counts: FloatArray, edges: FloatArray) -> FloatArray:
    """Return the probability of each bin for the sum of two independent events from `singlet_counts`."""
    probabilities = singlet_counts / singlet_counts.sum()
    is_occupied = probabilities > _MIN_CONVOLVED_PROBABILITY
    centers = (edges[1:] + edges[:-1]) / 2
    cdf = np.append(0, probabilities.cumsum())
    sum_cdf = probabilities[is_occupied] @ np.interp(edges[1:-1] - centers[is_occupied, None], edges, cdf)
    return np.asarray(np.diff(sum_cdf, prepend=0, append=1).clip(0))


class BinnedPeakModel:
    """The mixture components evaluated on the bins of a histogram.

    `bin_probabilities` has one column per bin, and one row per component: each peak, then the unlabeled
    cells, then the given `doublet_probabilities` (or zeros), then a uniform component of outliers.
    """

    def __init__(
        self,
        parameters: FloatArray,
        peak_count: int,
        edges: FloatArray,
        doublet_probabilities: FloatArray | None = None,
    ) -> None:
        self._parameters = parameters
        self._peak_count = peak_count
        moments = compute_peak_moments(parameters, peak_count)
        self._sds = moments.sds[:, None]
        self._shapes = moments.shapes[:, None]
        self._log_sds = np.sqrt(np.log1p(self._shapes**2))
        self._tail_weights = moments.tail_weights[:, None]
        # Transform each inner edge, in four steps, to a standard normal deviate of each component.
        self._standardized_edges = (edges[1:-1] - moments.means[:, None]) / self._sds
        self._log_normal_values = np.maximum(
            1 + self._shapes * self._standardized_edges, _MIN_LOG_NORMAL_VALUE
        )
        self._log_scores = np.log(self._log_normal_values) / self._log_sds + self._log_sds / 2
        self._z_scores = np.arcsinh(self._tail_weights * self._log_scores) / self._tail_weights
        bin_count = len(edges) - 1
        self.bin_probabilities = np.vstack(
            [
                _difference_over_bins(ndtr(self._z_scores), total=1),
                np.zeros(bin_count) if doublet_probabilities is None else doublet_probabilities,
                np.full(bin_count, 1 / bin_count),
            ]
        )

    def compute_jacobian(self, weights: FloatArray) -> FloatArray:
        """Return the derivatives of the expected bin counts, with one row per parameter."""
        normal_density = (
            weights[SINGLET_COMPONENTS, None] * np.exp(-(self._z_scores**2) / 2) / np.sqrt(2 * np.pi)
        )
        # The CDF is constant below the lower bound of the shifted log-normal.
        normal_density[self._log_normal_values <= _MIN_LOG_NORMAL_VALUE] = 0
        tail_stretch = np.sqrt(1 + (self._tail_weights * self._log_scores) ** 2)
        density = normal_density / (tail_stretch * self._log_sds)
        # Derivatives of the weighted CDF at each inner edge with respect to each component's moments.
        mean_derivatives = -density * self._shapes / (self._log_normal_values * self._sds)
        sd_derivatives = mean_derivatives * self._standardized_edges
        log_sd_per_shape = self._shapes / ((1 + self._shapes**2) * self._log_sds)
        shape_derivatives = density * (
            self._standardized_edges / self._log_normal_values
            + (self._log_sds - self._log_scores) * log_sd_per_shape
        )
        tail_derivatives = (
            normal_density * (self._log_scores / tail_stretch - self._z_scores) / self._tail_weights
        )
        moment_derivatives = np.vstack(
            [mean_derivatives, sd_derivatives, shape_derivatives, tail_derivatives]
        )
        return _difference_over_bins(self._compute_moment_jacobian() @ moment_derivatives, total=0)

    def _compute_moment_jacobian(self) -> FloatArray:
        """Differentiate `PeakMoments` by the complex-step method, with one row per parameter."""
        parameter_count = len(self._parameters)
        perturbed = self._parameters[:, None] + 1j * _COMPLEX_STEP * np.eye(parameter_count)
        moments = np.array(compute_peak_moments(perturbed[:, :, None], self._peak_count))
        return np.asarray((moments.imag / _COMPLEX_STEP).transpose(1, 0, 2).reshape(parameter_count, -1))


def _difference_over_bins(cumulative: FloatArray, *, total: float) -> FloatArray:
    """Equivalent to `np.diff(cumulative, prepend=0, append=total)`, with less overhead per call."""
    differences = np.empty((len(cumulative), cumulative.shape[1] + 1))
    differences[:, :-1] = cumulative
    differences[:, -1] = total
    differences[:, 1:] -= cumulative
    return differences
