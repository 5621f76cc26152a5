"""Maximization of the likelihood of one switching model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.stats.markov_chain import build_rate_matrix, compute_stationary_distribution
from cellkin.stats.optimize import Objective, OptimizationResult, maximize_bfgs
from cellkin.switching.likelihood import SwitchingLikelihood

# Total switching rates per branch from which the optimizer starts.
_INITIAL_RATES = (0.01, 0.1, 0.5)
# Equal rates can make a generator defective, so the initial ones differ by up to this log factor.
_INITIAL_RATE_SPREAD = 0.05
# A start keeps each state's proportion, and each founder probability, at least this large.
_MIN_INITIAL_PROPORTION = 0.01
_MIN_ROOT_RATE = 1e-4
_ROOT_SCALE_TOLERANCE = 1e-3
# Profiles are traced for at most this many rates, and this product of rates, subtrees and state pairs.
_MAX_PROFILED_RATE_COUNT = 20
_MAX_PROFILED_WORK = 4e7


@dataclass(frozen=True, eq=False)
class ModelFit:
    """The maximum of a likelihood. `maximum.covariance` is on the square root scale unless `is_profiled`."""

    likelihood: SwitchingLikelihood
    maximum: OptimizationResult
    is_profiled: bool

    @cached_property
    def rates(self) -> FloatArray:
        """The matrix of rates in the chain's own unit."""
        chain = self.likelihood.chain
        return chain.compute_rates(chain.split_parameters(self.maximum.point).rates).value

    @property
    def parameter_count(self) -> int:
        """The number of free parameters."""
        return self.likelihood.model.parameter_count + len(self.emission_parameters)

    @property
    def aic(self) -> float:
        """The Akaike information criterion."""
        return 2 * (self.parameter_count - self.maximum.value)

    @property
    def founder_distribution(self) -> FloatArray:
        chain = self.likelihood.chain
        roots = chain.split_parameters(self.maximum.point).founders
        return chain.compute_founder_distribution(self.rates, roots).value

    @property
    def stationary_distribution(self) -> FloatArray:
        return np.maximum(compute_stationary_distribution(build_rate_matrix(self.rates)).value, 0)

    @property
    def emission_parameters(self) -> FloatArray:
        return self.likelihood.get_emission_parameters(self.maximum.point)


def can_profile(likelihood: SwitchingLikelihood) -> bool:
    """Decide whether the profile of every rate can be traced in a few seconds."""
    chain = likelihood.chain
    work = likelihood.ensemble.forest.node_count() * chain.state_count**2 * chain.rate_count
    return chain.rate_count <= _MAX_PROFILED_RATE_COUNT and work <= _MAX_PROFILED_WORK


def fit_model(
    likelihood: SwitchingLikelihood, *, is_profiled: bool, start: ModelFit | None = None
) -> ModelFit:
    """Maximize `likelihood`, from the fit of a similar model or else from generic rates."""
    starts = _build_generic_starts(likelihood) if start is None else [_convert_fit(start, likelihood)]
    # With more than two states, each path between two states can give its own local maximum.
    if len(starts) > 1 and (likelihood.chain.state_count == 2 or not is_profiled):
        starts = [max(starts, key=lambda point: likelihood(point)[0])]
    maximize = maximize_bfgs if is_profiled else _maximize_on_root_scale
    maximum = max((maximize(likelihood, point) for point in starts), key=lambda fit: fit.value)
    return refit_with_sorted_states(ModelFit(likelihood, maximum, is_profiled))


def refit_with_sorted_states(fit: ModelFit) -> ModelFit:
    """Sort the states by their mean count, and refit from a new finite-difference covariance."""
    likelihood = fit.likelihood
    order = np.arange(likelihood.chain.state_count)
    if len(fit.emission_parameters):
        order = np.argsort(fit.emission_parameters[: len(order)])
    is_sorted = (np.diff(order) > 0).all()
    if is_sorted and not fit.is_profiled:
        return fit
    point = fit.maximum.point.copy() if is_sorted else _convert_fit(fit, likelihood, order)
    roots = likelihood.chain.split_parameters(point).founders
    np.abs(roots, out=roots)
    maximize = maximize_bfgs if fit.is_profiled else _maximize_on_root_scale
    return ModelFit(likelihood, maximize(likelihood, point), fit.is_profiled)


def build_root_scale_objective(likelihood: SwitchingLikelihood) -> Objective:
    """Express `likelihood` in the square roots of the rates, in which a rate of 0 is an interior point."""
    rate_count = likelihood.chain.rate_count

    def evaluate(point: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = likelihood(_from_root_scale(point, rate_count))
        roots = point[:rate_count]
        gradient[:rate_count] *= 2 * roots / (roots**2 + _MIN_ROOT_RATE**2)
        return value, gradient

    return evaluate


def to_root_scale(point: FloatArray, rate_count: int) -> FloatArray:
    """Convert log rates to square roots."""
    return np.concatenate([np.exp(point[:rate_count] / 2), point[rate_count:]])


def _from_root_scale(point: FloatArray, rate_count: int) -> FloatArray:
    return np.concatenate([np.log(point[:rate_count] ** 2 + _MIN_ROOT_RATE**2), point[rate_count:]])


def _maximize_on_root_scale(likelihood: SwitchingLikelihood, point: FloatArray) -> OptimizationResult:
    """Maximize without a finite-difference Hessian, from the information of completely observed histories."""
    chain = likelihood.chain
    lineage = likelihood.ensemble.lineage
    cell_counts = likelihood.frequencies.sum() * _get_proportions(likelihood)
    information = np.concatenate(
        [
            # The information about the root of a Poisson rate is four times its exposure, in branches.
            8 * cell_counts[np.nonzero(chain.is_allowed)[0]],
            np.full(chain.state_count * (chain.founders == "free"), 4 * len(lineage.trees)),
            np.tile(cell_counts, chain.has_growth + 2 * (likelihood.dataset.mixture is not None)),
        ]
    )
    maximum = maximize_bfgs(
        build_root_scale_objective(likelihood),
        to_root_scale(point, chain.rate_count),
        np.diag(1 / information),
        tolerance=_ROOT_SCALE_TOLERANCE,
    )
    return maximum._replace(point=_from_root_scale(maximum.point, chain.rate_count))


def _get_proportions(likelihood: SwitchingLikelihood) -> FloatArray:
    mixture = likelihood.dataset.mixture
    proportions = likelihood.dataset.value_counts.proportions if mixture is None else mixture.weights
    return np.maximum(proportions, _MIN_INITIAL_PROPORTION)


def _build_generic_starts(likelihood: SwitchingLikelihood) -> list[FloatArray]:
    proportions = _get_proportions(likelihood)
    mixture = likelihood.dataset.mixture
    emissions = np.empty(0) if mixture is None else mixture.component_parameters
    # Rates proportional to the frequency of the target state make `proportions` stationary.
    weights = proportions * np.exp(np.linspace(0, _INITIAL_RATE_SPREAD, len(proportions)))[:, None]
    growth = np.zeros(len(proportions))
    return [
        _build_point(likelihood, rate * weights, proportions, growth, emissions) for rate in _INITIAL_RATES
    ]


def _convert_fit(
    fit: ModelFit, likelihood: SwitchingLikelihood, order: slice | np.ndarray = slice(None)
) -> FloatArray:
    """Convert the maximum of `fit` to a start for `likelihood`, with the states in `order`."""
    chain = fit.likelihood.chain
    parameters = chain.split_parameters(fit.maximum.point)
    # A rate that starts at 0 would stay there, so each starts from at least one switch on all trees.
    weights = np.maximum(
        chain.to_weight_matrix(parameters.rates), 1 / fit.likelihood.dataset.lineage.nodes.node_count
    )
    founders = np.maximum(fit.founder_distribution, _MIN_INITIAL_PROPORTION)
    growth = parameters.growth if chain.has_growth else np.zeros(chain.state_count)
    emissions = fit.emission_parameters.reshape(-1, chain.state_count)[:, order].ravel()
    return _build_point(likelihood, weights[order][:, order], founders[order], growth[order], emissions)


def _build_point(
    likelihood: SwitchingLikelihood,
    weights: FloatArray,
    founders: FloatArray,
    growth: FloatArray,
    emissions: FloatArray,
) -> FloatArray:
    chain = likelihood.chain
    parts = [np.log(weights[chain.is_allowed])]
    if chain.founders == "free":
        parts.append(np.sqrt(founders / founders.sum()))
    if chain.has_growth:
        parts.append(growth)
    return np.concatenate([*parts, emissions])
