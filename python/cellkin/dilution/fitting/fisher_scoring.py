"""Penalized Poisson likelihood of the peak model, maximized by Fisher scoring with nonnegative weights."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import xlogy

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.histogram import Histogram
from cellkin.dilution.fitting.peak_model import DOUBLET_INDEX, OUTLIER_INDEX, BinnedPeakModel, PeakParameter

# Expected count added to every bin, which bounds the influence of a single event.
_PSEUDOCOUNT = 0.005
# Mean of the exponential prior on the outlier fraction. It keeps small peaks out of the outlier component.
_OUTLIER_FRACTION_PRIOR_MEAN = 0.01
_INITIAL_EM_ITERATION_COUNT = 10

_MAX_ITERATIONS = 60
_OBJECTIVE_TOLERANCE = 0.01
_MAX_BACKTRACKING_STEPS = 8
_BACKTRACKING_DIVISOR = 3
_MAX_NNLS_ITERATIONS_PER_ROW = 100
_RELATIVE_RIDGE = 1e-10
_MAX_STEP_BY_PARAMETER = {
    PeakParameter.LOG_UNDIVIDED_LABEL: 0.15,
    PeakParameter.LOG_RATIO: 0.03,
    PeakParameter.BACKGROUND_MEAN: np.inf,
    PeakParameter.LOG_WIDTH: 0.5,
    PeakParameter.LOG_WIDENING: 1.0,
    PeakParameter.LOG_BACKGROUND_SD: 0.7,
    PeakParameter.LOG_BACKGROUND_SHAPE: 1.0,
    PeakParameter.LOG_RELATIVE_SKEW: 0.7,
    PeakParameter.LOG_TAIL_WEIGHT: 0.7,
}
_MAX_STEP = np.array([_MAX_STEP_BY_PARAMETER[parameter] for parameter in PeakParameter])

# Pearson's estimate of the dispersion.
_POOLED_BIN_COUNT = 4
_MIN_EXPECTED_COUNT = 5
_EFFECTIVE_SHAPE_PARAMETER_COUNT = 3
_MIN_DEGREES_OF_FREEDOM = 5
_MIN_OVERDISPERSION_Z = 3


class NormalPrior(NamedTuple):
    """The mean and SD of a normal prior."""

    mean: float
    sd: float


class DoubletComponent(NamedTuple):
    """The bin probabilities of the sum of two cells, and a prior on their fraction of the events."""

    bin_probabilities: FloatArray
    fraction_prior: NormalPrior


@dataclass(frozen=True)
class ProliferationModel:
    """The structure of a mixture of peaks, and independent normal priors on its parameters.

    Attributes
    ----------
    prior_means, prior_sds
        Mean and SD of the prior, indexed by `PeakParameter`.
    peak_count
        Number of peaks, including the doublet peaks.
    is_background_observed
        Whether the background prior was estimated from events.
    empty_peak_count
        Number of brightest peaks whose weights are estimated as 0. They still have a fit error.
    excluded_peaks
        Indices of the peaks that are known to be empty.
    doublets
        The doublet component, or None to fix its weight at 0.
    dispersion
        Quasi-Poisson dispersion, which divides the log likelihood.
    """

    prior_means: FloatArray
    prior_sds: FloatArray
    peak_count: int
    is_background_observed: bool
    empty_peak_count: int = 0
    excluded_peaks: tuple[int, ...] = ()
    doublets: DoubletComponent | None = None
    dispersion: float = 1.0

    def build_component_mask(self) -> NDArray[np.bool_]:
        """Return whether each component can hold events."""
        is_included = np.ones(self.peak_count + 1 - DOUBLET_INDEX, bool)
        is_included[list(self.excluded_peaks)] = False
        is_included[DOUBLET_INDEX] = self.doublets is not None
        return is_included


class QuadraticApproximation(NamedTuple):
    """Up to a constant, the objective after a step d is |factor @ d - target|^2 / 2.

    `factor` is upper triangular. A step lists the parameters first, and then the weights.
    """

    factor: FloatArray
    target: FloatArray


class ProliferationFit:
    """A model evaluated against a histogram, at given `parameters` and `weights`.

    `weights` are the expected event counts of the components of `BinnedPeakModel`.
    """

    def __init__(
        self,
        histogram: Histogram,
        model: ProliferationModel,
        parameters: FloatArray,
        weights: FloatArray | None = None,
    ) -> None:
        self.histogram = histogram
        self.model = model
        self.parameters = parameters
        doublet_probabilities = model.doublets.bin_probabilities if model.doublets else None
        self._peaks = BinnedPeakModel(parameters, model.peak_count, histogram.edges, doublet_probabilities)
        counts = histogram.counts
        probabilities = self._peaks.bin_probabilities
        if weights is None:
            is_initialized = model.build_component_mask()
            is_initialized[DOUBLET_INDEX] = False  # EM would ignore the prior on this weight.
            weights = _initialize_weights(probabilities, counts, is_initialized)
        self.weights = weights
        self._expected_counts = self.weights @ probabilities + _PSEUDOCOUNT
        bin_terms = self._expected_counts - counts + xlogy(counts, counts / self._expected_counts)
        self.half_deviance = float(bin_terms.sum()) / model.dispersion
        self._outlier_prior_rate = 1 / (_OUTLIER_FRACTION_PRIOR_MEAN * counts.sum())
        self.penalty = float((((parameters - model.prior_means) / model.prior_sds) ** 2).sum() / 2)
        self.penalty += self._outlier_prior_rate * self.weights[OUTLIER_INDEX]
        if model.doublets:
            mean, sd = model.doublets.fraction_prior
            self.penalty += ((self.weights[DOUBLET_INDEX] / counts.sum() - mean) / sd) ** 2 / 2

    @property
    def bin_probabilities(self) -> FloatArray:
        """The probability of each bin (column) under each component (row)."""
        return self._peaks.bin_probabilities

    @property
    def objective(self) -> float:
        """The negative log posterior density, up to a constant."""
        return self.half_deviance + self.penalty

    def optimize(self) -> ProliferationFit:
        """Return the fit at the nearest local minimum of `objective`."""
        fit = self
        for _ in range(_MAX_ITERATIONS):
            previous = fit
            fit = _take_scoring_step(previous)
            if previous.objective - fit.half_deviance - fit.penalty < _OBJECTIVE_TOLERANCE:
                break
        return fit

    def refit(self, model: ProliferationModel) -> ProliferationFit:
        """Optimize another `model` with the same peaks, starting from this fit."""
        weights = self.weights * model.build_component_mask()
        weights[: model.empty_peak_count] = 0
        weights[OUTLIER_INDEX] += (self.weights - weights).sum()
        return ProliferationFit(self.histogram, model, self.parameters, weights).optimize()

    def refit_with_dispersion(self, dispersion: float) -> ProliferationFit:
        """Refit with the likelihood tempered, so that a misspecified peak shape cannot override the prior."""
        if dispersion == self.model.dispersion:
            return self
        return self.refit(replace(self.model, dispersion=dispersion))

    def compute_parameter_covariance(self) -> FloatArray:
        """Return the posterior covariance of the parameters, given which components are empty."""
        is_free = np.append(np.ones(len(self.parameters), bool), self.weights > 0)
        factor = np.linalg.qr(self.approximate_objective().factor[:, is_free], mode="r")
        covariance_root = np.linalg.inv(factor)[: len(self.parameters)]
        return np.asarray(covariance_root @ covariance_root.T)

    def estimate_doublet_fraction(self) -> NormalPrior:
        """Return the posterior mean and SD of the doublet fraction, without its bound at 0."""
        is_free = np.append(np.ones(len(self.parameters), bool), self.weights > 0)
        is_free[[DOUBLET_INDEX, OUTLIER_INDEX]] = False
        factor, target = self.approximate_objective()
        # The last row of the triangular factor is the marginal of the last column.
        columns = np.column_stack([factor[:, is_free], factor[:, DOUBLET_INDEX]])
        orthogonal, triangular = np.linalg.qr(columns)
        weight = self.weights[DOUBLET_INDEX] + orthogonal[:, -1] @ target / triangular[-1, -1]
        event_count = self.histogram.counts.sum()
        return NormalPrior(weight / event_count, 1 / abs(triangular[-1, -1] * event_count))

    def estimate_dispersion(self) -> float:
        """Return Pearson's chi-square per degree of freedom if it significantly exceeds 1, and else 1."""
        pool_starts = np.arange(0, len(self._expected_counts), _POOLED_BIN_COUNT)
        observed, expected = np.add.reduceat(
            [self.histogram.counts, self._expected_counts], pool_starts, axis=1
        )
        is_used = expected > _MIN_EXPECTED_COUNT
        parameter_count = (self.weights > _MIN_EXPECTED_COUNT).sum() + _EFFECTIVE_SHAPE_PARAMETER_COUNT
        degrees_of_freedom = max(is_used.sum() - parameter_count, _MIN_DEGREES_OF_FREEDOM)
        dispersion = float(((observed - expected) ** 2 / expected)[is_used].sum() / degrees_of_freedom)
        return dispersion if dispersion > 1 + _MIN_OVERDISPERSION_Z * np.sqrt(2 / degrees_of_freedom) else 1.0

    def sample_weights(self, draw_count: int, rng: np.random.Generator) -> FloatArray:
        """Draw weights, one set per row, by a parametric bootstrap of the linearized fit."""
        parameter_count = len(self.parameters)
        weight_factor = self.approximate_objective().factor[parameter_count:, parameter_count:]
        targets = weight_factor @ self.weights + rng.standard_normal((draw_count, len(self.weights)))
        is_included = self.model.build_component_mask()
        included_factor = np.ascontiguousarray(weight_factor[:, is_included])
        draws = np.zeros_like(targets)
        for draw, target in zip(draws, targets, strict=True):
            draw[is_included] = _solve_nnls(included_factor, target)
        return draws

    def approximate_objective(self) -> QuadraticApproximation:
        """Build the quadratic approximation of `objective` from its gradient and the Fisher information."""
        counts = self.histogram.counts
        prior_precision = self.model.prior_sds**-2
        jacobian = np.vstack([self._peaks.compute_jacobian(self.weights), self._peaks.bin_probabilities])
        weighted_jacobian = jacobian / (self._expected_counts * self.model.dispersion)
        information = weighted_jacobian @ jacobian.T
        score = weighted_jacobian @ (counts - self._expected_counts)
        score[: len(self.parameters)] -= prior_precision * (self.parameters - self.model.prior_means)
        score[OUTLIER_INDEX] -= self._outlier_prior_rate
        # This ridge bounds the SD of each weight by the event count, even if two peaks coincide.
        ridge = np.append(prior_precision, np.full(len(self.weights), counts.sum() ** -2))
        if self.model.doublets:
            mean, sd = counts.sum() * np.array(self.model.doublets.fraction_prior)
            ridge[DOUBLET_INDEX] += sd**-2
            score[DOUBLET_INDEX] -= (self.weights[DOUBLET_INDEX] - mean) / sd**2
        cholesky = np.linalg.cholesky(information + np.diag(ridge + _RELATIVE_RIDGE * information.diagonal()))
        return QuadraticApproximation(cholesky.T, np.linalg.solve(cholesky, score))


def _take_scoring_step(fit: ProliferationFit) -> ProliferationFit:
    """Take one Fisher scoring step with a backtracking line search. Return `fit` if no step improves it."""
    factor, target = fit.approximate_objective()
    parameter_rows = slice(len(fit.parameters))
    weight_rows = slice(len(fit.parameters), None)
    free_weights = fit.model.build_component_mask()
    free_weights[: fit.model.empty_peak_count] = False
    # The factor is triangular, so solve for the constrained weights first, and then back-substitute.
    weight_factor = factor[weight_rows, weight_rows]
    weight_step = -fit.weights
    weight_step[free_weights] += _solve_nnls(
        weight_factor[:, free_weights], target[weight_rows] + weight_factor @ fit.weights
    )
    parameter_step = np.linalg.solve(
        factor[parameter_rows, parameter_rows],
        target[parameter_rows] - factor[parameter_rows, weight_rows] @ weight_step,
    )
    step_size = 1 / max(1, (np.abs(parameter_step) / _MAX_STEP).max())
    for _ in range(_MAX_BACKTRACKING_STEPS):
        parameters = fit.parameters + step_size * parameter_step
        trial = ProliferationFit(fit.histogram, fit.model, parameters, fit.weights + step_size * weight_step)
        if trial.objective < fit.objective:
            return trial
        step_size /= _BACKTRACKING_DIVISOR
    return fit


def _initialize_weights(
    bin_probabilities: FloatArray, counts: FloatArray, is_included: NDArray[np.bool_]
) -> FloatArray:
    """Run a few EM iterations on the weights, starting from equal weights."""
    weights = np.asarray(is_included * counts.sum() / is_included.sum())
    for _ in range(_INITIAL_EM_ITERATION_COUNT):
        weights *= bin_probabilities @ (counts / (weights @ bin_probabilities + _PSEUDOCOUNT))
    return weights


def _solve_nnls(matrix: FloatArray, target: FloatArray) -> FloatArray:
    """Solve a nonnegative least-squares problem."""
    solution, _ = nnls(matrix, target, maxiter=_MAX_NNLS_ITERATIONS_PER_ROW * len(target))
    return np.asarray(solution)
