"""Markov chains on discrete states: the transition matrices of branches, with reverse-mode derivatives.

The rows of a matrix are parent states and its columns child states. A branch of infinite length is the one
above a founder, and each row of its matrix is the distribution of the founder's state.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, override

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from cellkin._util.arrays import FloatArray
from cellkin.stats.optimize import Objective

# Maps the gradient with respect to a function's output to the gradient with respect to its input.
type Pullback = Callable[[FloatArray], FloatArray]
# The founders have the stationary distribution, an estimated one, or the state with this index.
type FounderModel = Literal["steady", "free"] | int

_MAX_ABSOLUTE_LOG = 22.0
_MAX_ABSOLUTE_LOG_GROWTH = 3.0
_MAX_EXPONENT = 30.0
_EIGENVALUE_TIE_TOLERANCE = 1e-7


class DifferentiableArray(NamedTuple):
    """The output of a function, and its pullback."""

    value: FloatArray
    pullback: Pullback


class Reparameterization(NamedTuple):
    """An objective and a point in new coordinates, and the map back to the original coordinates."""

    objective: Objective
    point: FloatArray
    to_original: Callable[[FloatArray], FloatArray]


class ChainParameters(NamedTuple):
    """The consecutive parts of a chain's parameter vector. The last two may be empty."""

    # One per allowed transition, in row-major order.
    rates: FloatArray
    # The square roots of unnormalized probabilities, so that a probability of 0 is an interior point.
    founders: FloatArray
    # The log of each state's division rate, relative to `ContinuousTimeChain.division_rate`.
    growth: FloatArray


@dataclass(frozen=True, kw_only=True, eq=False)
class MarkovChain(ABC):
    """A chain with unconstrained parameters, on branches of `branch_lengths`.

    `is_allowed` has one entry per ordered pair of states, and is false on the diagonal.
    """

    is_allowed: NDArray[np.bool_]
    branch_lengths: FloatArray
    founders: FounderModel = "steady"

    @property
    def state_count(self) -> int:
        return len(self.is_allowed)

    @property
    def has_growth(self) -> bool:
        """Whether each state has its own division rate."""
        return False

    @cached_property
    def rate_count(self) -> int:
        return int(self.is_allowed.sum())

    @cached_property
    def parameter_count(self) -> int:
        return self.rate_count + self.state_count * ((self.founders == "free") + self.has_growth)

    def split_parameters(self, point: FloatArray) -> ChainParameters:
        """Split the leading `parameter_count` entries of `point`."""
        growth_offset = self.parameter_count - self.state_count * self.has_growth
        return ChainParameters(
            point[: self.rate_count],
            point[self.rate_count : growth_offset],
            point[growth_offset : self.parameter_count],
        )

    def compute_transition_matrices(self, point: FloatArray) -> DifferentiableArray:
        """Compute one matrix per branch."""
        parameters = self.split_parameters(point)
        rates = self.compute_rates(parameters.rates)
        branches = self._compute_branch_matrices(rates.value, parameters.growth)
        founders = self.compute_founder_distribution(rates.value, parameters.founders)
        matrices = np.empty((len(self.branch_lengths), self.state_count, self.state_count))
        matrices[self._is_finite] = branches.value
        matrices[~self._is_finite] = founders.value

        def pull_back(gradients: FloatArray) -> FloatArray:
            generator_gradient = branches.pullback(gradients[self._is_finite])
            growth_gradient = self._compute_growth_gradient(
                parameters.growth, generator_gradient, gradients, matrices
            )
            founder_gradient = founders.pullback(gradients[~self._is_finite].sum(axis=(0, 1)))
            if self.founders == "steady":
                generator_gradient = generator_gradient + founder_gradient
                founder_gradient = np.empty(0)
            rate_gradient = rates.pullback(generator_gradient - generator_gradient.diagonal()[:, None])
            return np.concatenate([rate_gradient, founder_gradient, growth_gradient])

        return DifferentiableArray(matrices, pull_back)

    def compute_founder_distribution(self, rates: FloatArray, roots: FloatArray) -> DifferentiableArray:
        """Compute the distribution. Its pullback is to the rate matrix if steady, or else to `roots`."""
        if self.founders == "steady":
            return compute_stationary_distribution(build_rate_matrix(rates))
        if self.founders != "free":
            return DifferentiableArray(np.eye(self.state_count)[self.founders], lambda _: np.empty(0))
        total = roots @ roots
        distribution = roots**2 / total
        return DifferentiableArray(
            distribution, lambda gradient: 2 * roots / total * (gradient - gradient @ distribution)
        )

    def to_weight_matrix(self, rate_parameters: FloatArray) -> FloatArray:
        """Return a matrix with the exponential of each parameter, and nearly 0 for a forbidden transition."""
        # A forbidden transition keeps a negligible weight, so that the stationary distribution is unique.
        weights = self._minimum_weights.copy()
        bounded = np.minimum(np.maximum(rate_parameters, -_MAX_ABSOLUTE_LOG), _MAX_ABSOLUTE_LOG)
        weights[self.is_allowed] = np.exp(bounded)
        return weights

    def isolate_rate(self, objective: Objective, point: FloatArray, index: int) -> Reparameterization:
        """Reparameterize `objective` so that coordinate `index` alone determines its rate."""
        return Reparameterization(objective, point, lambda isolated_point: isolated_point)

    @abstractmethod
    def compute_rates(self, rate_parameters: FloatArray) -> DifferentiableArray:
        """Compute the matrix of rates in the chain's own unit, with a zero diagonal."""

    @abstractmethod
    def to_rate(self, coordinate: float) -> float:
        """Convert a coordinate that `isolate_rate` has isolated to its rate."""

    @abstractmethod
    def convert_weights(self, weights: FloatArray, other_weights: FloatArray) -> FloatArray:
        """Convert each of `weights` to a rate, if all other transitions have `other_weights`."""

    @abstractmethod
    def _compute_branch_matrices(self, rates: FloatArray, growth: FloatArray) -> DifferentiableArray:
        """Compute the matrices of the finite branches. The pullback is to the generator of the chain."""

    def _compute_growth_gradient(
        self, growth: FloatArray, generator_gradient: FloatArray, gradients: FloatArray, matrices: FloatArray
    ) -> FloatArray:
        return np.empty(0)

    @cached_property
    def _is_finite(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.branch_lengths))

    @cached_property
    def _minimum_weights(self) -> FloatArray:
        return np.asarray(np.exp(-_MAX_ABSOLUTE_LOG) * (1 - np.eye(self.state_count)))


class DiscreteTimeChain(MarkovChain):
    """One step per unit of length. A rate parameter is the log odds of a transition against no transition."""

    @override
    def compute_rates(self, rate_parameters: FloatArray) -> DifferentiableArray:
        weights = self.to_weight_matrix(rate_parameters)
        rates = weights / (1 + weights.sum(axis=1))[:, None]

        def pull_back(gradient: FloatArray) -> FloatArray:
            log_gradient = gradient * rates
            return np.asarray((log_gradient - rates * log_gradient.sum(axis=1)[:, None])[self.is_allowed])

        return DifferentiableArray(rates, pull_back)

    @override
    def _compute_branch_matrices(self, rates: FloatArray, growth: FloatArray) -> DifferentiableArray:
        step_counts = self._step_counts
        identity = np.eye(self.state_count)
        step_matrix = identity + build_rate_matrix(rates)
        powers = [identity, step_matrix]
        while len(powers) <= step_counts.max(initial=0):
            powers.append(powers[-1] @ step_matrix)

        def pull_back(gradients: FloatArray) -> FloatArray:
            power_gradients = np.zeros((len(powers), *identity.shape))
            np.add.at(power_gradients, step_counts, gradients)
            for exponent in range(len(powers) - 1, 1, -1):
                power_gradients[exponent - 1] += power_gradients[exponent] @ step_matrix.T
                power_gradients[1] += powers[exponent - 1].T @ power_gradients[exponent]
            return np.asarray(power_gradients[1])

        return DifferentiableArray(np.array(powers)[step_counts], pull_back)

    @override
    def to_rate(self, coordinate: float) -> float:
        return float(expit(coordinate))

    @override
    def convert_weights(self, weights: FloatArray, other_weights: FloatArray) -> FloatArray:
        matrix = np.zeros(self.is_allowed.shape)
        matrix[self.is_allowed] = other_weights
        competing_weights = 1 + (matrix.sum(axis=1)[:, None] - matrix)[self.is_allowed]
        return np.asarray(1 - competing_weights / (competing_weights + weights))

    @override
    def isolate_rate(self, objective: Objective, point: FloatArray, index: int) -> Reparameterization:
        """Make coordinate `index` the log odds of its transition against all other outcomes."""
        sources = np.nonzero(self.is_allowed)[0]
        competing_indices = [other for other in np.flatnonzero(sources == sources[index]) if other != index]
        if not competing_indices:
            return super().isolate_rate(objective, point, index)

        def shift_coordinate(point: FloatArray, sign: int = 1) -> FloatArray:
            shifted = point.copy()
            shifted[index] += sign * np.logaddexp.reduce(point[competing_indices], initial=0)
            return shifted

        def evaluate_isolated(point: FloatArray) -> tuple[float, FloatArray]:
            original = shift_coordinate(point)
            value, gradient = objective(original)
            log_normalizer = original[index] - point[index]
            gradient[competing_indices] += gradient[index] * np.exp(point[competing_indices] - log_normalizer)
            return value, gradient

        return Reparameterization(evaluate_isolated, shift_coordinate(point, -1), shift_coordinate)

    @cached_property
    def _step_counts(self) -> NDArray[np.intp]:
        return self.branch_lengths[self._is_finite].round().astype(np.intp)


@dataclass(frozen=True, kw_only=True, eq=False)
class ContinuousTimeChain(MarkovChain):
    """Transitions at any time along a branch. A rate parameter is the log of a rate per `time_unit`.

    If `division_rate` is given, each state has its own division rate. The matrices then include the ratio of
    the tree's probability under that multitype Yule process to its probability at the common `division_rate`,
    for which `ends_in_division` marks the branches above divisions.
    """

    time_unit: float
    division_rate: float | None = None
    ends_in_division: NDArray[np.bool_] | None = None

    @property
    @override
    def has_growth(self) -> bool:
        return self.division_rate is not None

    @override
    def compute_rates(self, rate_parameters: FloatArray) -> DifferentiableArray:
        rates = self.to_weight_matrix(rate_parameters)
        return DifferentiableArray(rates, lambda gradient: (gradient * rates)[self.is_allowed])

    @override
    def _compute_branch_matrices(self, rates: FloatArray, growth: FloatArray) -> DifferentiableArray:
        generator = build_rate_matrix(rates)
        if self.ends_in_division is None or not self.has_growth:
            return _exponentiate_generator(generator, self._scaled_lengths, is_conservative=True)
        factors = _decode_growth(growth)
        generator -= np.diag(self._scaled_division_rate * (factors - 1))
        matrices = _exponentiate_generator(generator, self._scaled_lengths, is_conservative=False)
        node_factors = np.where(self.ends_in_division[self._is_finite, None, None], factors, 1)
        return DifferentiableArray(
            matrices.value * node_factors, lambda gradients: matrices.pullback(gradients * node_factors)
        )

    @override
    def _compute_growth_gradient(
        self, growth: FloatArray, generator_gradient: FloatArray, gradients: FloatArray, matrices: FloatArray
    ) -> FloatArray:
        if not self.has_growth:
            return np.empty(0)
        division_counts = (gradients * matrices)[self.ends_in_division].sum(axis=(0, 1))
        expected_counts = generator_gradient.diagonal() * self._scaled_division_rate * _decode_growth(growth)
        return np.where(np.abs(growth) < _MAX_ABSOLUTE_LOG_GROWTH, division_counts - expected_counts, 0)

    @override
    def to_rate(self, coordinate: float) -> float:
        return float(np.exp(coordinate) / self.time_unit)

    @override
    def convert_weights(self, weights: FloatArray, other_weights: FloatArray) -> FloatArray:
        return weights / self.time_unit

    @property
    def _scaled_division_rate(self) -> float:
        return (self.division_rate or 0) * self.time_unit

    @cached_property
    def _scaled_lengths(self) -> FloatArray:
        return self.branch_lengths[self._is_finite] / self.time_unit


def build_rate_matrix(rates: FloatArray) -> FloatArray:
    """Fill the zero diagonal of `rates` so that each row sums to 0."""
    return np.asarray(rates - np.diag(rates.sum(axis=1)))


def compute_stationary_distribution(rate_matrix: FloatArray) -> DifferentiableArray:
    """Compute the stationary distribution of `rate_matrix`, which must be unique."""
    scale = rate_matrix.max()
    inverse = np.linalg.inv(scale - rate_matrix)
    distribution = scale * inverse.sum(axis=0)
    return DifferentiableArray(distribution, lambda gradient: distribution[:, None] * (inverse @ gradient))


def _decode_growth(growth: FloatArray) -> FloatArray:
    return np.asarray(np.exp(np.clip(growth, -_MAX_ABSOLUTE_LOG_GROWTH, _MAX_ABSOLUTE_LOG_GROWTH)))


def _exponentiate_generator(
    generator: FloatArray, lengths: FloatArray, *, is_conservative: bool
) -> DifferentiableArray:
    """Compute the exponential of `generator` times each length. If `is_conservative`, its rows sum to 0."""
    state_count = len(generator)
    shape = generator.shape
    eigenvalues, right_vectors = np.linalg.eig(generator)
    if is_conservative:
        # The largest eigenvalue is exactly 0, and its rounding error would grow along a long branch.
        eigenvalues[eigenvalues.real.argmax()] = 0
    left_vectors = np.linalg.inv(right_vectors)
    decays = np.expm1(np.minimum(eigenvalues[:, None] * lengths, _MAX_EXPONENT))
    projectors = (right_vectors.T[:, :, None] * left_vectors[:, None, :]).reshape(state_count, -1)
    matrices = (decays.T @ projectors).real.reshape(-1, *shape) + np.eye(state_count)

    def pull_back(gradients: FloatArray) -> FloatArray:
        def sum_in_eigenbasis(weights: FloatArray) -> FloatArray:
            weighted_sums = (weights @ gradients.reshape(-1, generator.size)).reshape(state_count, *shape)
            return np.asarray(right_vectors.T @ weighted_sums @ left_vectors.T)

        # In the eigenbasis, the derivative of a matrix exponential is a divided difference of the
        # exponentials of the eigenvalues, which becomes a derivative where two eigenvalues are equal.
        decay_sums = sum_in_eigenbasis(decays)
        derivative_sums = sum_in_eigenbasis((decays + 1) * lengths)
        eigenvalue_gaps = eigenvalues[:, None] - eigenvalues
        is_tied = np.abs(eigenvalue_gaps) <= _EIGENVALUE_TIE_TOLERANCE * np.abs(eigenvalues)
        differences = np.einsum("iij->ij", decay_sums) - np.einsum("jij->ij", decay_sums)
        divided_differences = np.where(
            is_tied,
            np.einsum("iij->ij", derivative_sums),
            differences / np.where(is_tied, 1, eigenvalue_gaps),
        )
        return np.asarray((left_vectors.T @ divided_differences @ right_vectors.T).real)

    return DifferentiableArray(matrices, pull_back)
