"""Intervals of the rates: from profiles, from the curvature of the likelihood, or from posterior draws."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from cellkin._util.arrays import FloatArray
from cellkin._util.progress import ProgressCallback
from cellkin.stats.markov_chain import ContinuousTimeChain
from cellkin.stats.optimize import OptimizationResult, maximize_bfgs
from cellkin.stats.profile_likelihood import find_profile_bound
from cellkin.stats.ratios import Intervals
from cellkin.switching.fitting import (
    ModelFit,
    build_root_scale_objective,
    fit_model,
    refit_with_sorted_states,
    to_root_scale,
)

type IntervalKind = Literal["profile", "wald", "posterior"]

# A rate is reported as 0 if it implies fewer switches than this on all trees together.
_MIN_EXPECTED_SWITCHES = 1e-3
# Conditional fits start from rates that imply at least this many switches on all trees together.
_MIN_INITIAL_EXPECTED_SWITCHES = 0.1
_MIN_INITIAL_FOUNDER_ROOT = 0.03
# At this log rate, the state of a cell is independent of its parent's even on a short branch.
_MAX_LOG_RATE = 9.0
# The fit restarts if the profiles find a log-likelihood that is higher by this much.
_MIN_RESTART_IMPROVEMENT = 0.01
_MAX_RESTARTS = 4
# The step of the Hessian's finite differences, and the smallest curvature that it keeps.
_HESSIAN_STEP = 2e-3
_MIN_CURVATURE = 0.02


class RateEstimates(NamedTuple):
    """The interval of each allowed transition in row-major order, and the fit, which may have improved."""

    intervals: Intervals
    kind: IntervalKind
    fit: ModelFit
    # Whether the intervals also span those of another model of the founders.
    includes_alternative: bool = False


def estimate_rates(fit: ModelFit, level: float, progress: ProgressCallback | None) -> RateEstimates:
    """Compute profile likelihood intervals if `fit.is_profiled`, and otherwise Wald intervals."""
    if not fit.is_profiled:
        return RateEstimates(_compute_wald_intervals(fit, level), "wald", fit)
    for _ in range(_MAX_RESTARTS):
        intervals, best_fit = _profile_rates(fit, level, progress)
        if best_fit.value < fit.maximum.value + _MIN_RESTART_IMPROVEMENT:
            break
        fit = refit_with_sorted_states(replace(fit, maximum=maximize_bfgs(fit.likelihood, best_fit.point)))
    return RateEstimates(intervals, "profile", fit)


def include_alternative_fit(
    rates: RateEstimates, alternative: ModelFit, level: float
) -> RateEstimates | None:
    """Extend the intervals to a profile over two models with equally many parameters.

    Returns None if the likelihood of `alternative` is too low for any of its rates to be in an interval.
    """
    deviance = max(2 * (rates.fit.maximum.value - alternative.maximum.value), 0)
    remaining_deviance = ndtri((1 + level) / 2) ** 2 - deviance
    if remaining_deviance <= 0:
        return None
    if rates.fit.is_profiled and not alternative.is_profiled:
        alternative = fit_model(alternative.likelihood, is_profiled=True, start=alternative)
    other = estimate_rates(alternative, 2 * ndtr(np.sqrt(remaining_deviance)) - 1, None).intervals
    intervals = rates.intervals._replace(
        lower_bounds=np.minimum(rates.intervals.lower_bounds, other.lower_bounds),
        upper_bounds=np.maximum(rates.intervals.upper_bounds, other.upper_bounds),
    )
    return rates._replace(intervals=intervals, includes_alternative=True)


def summarize_rate_draws(fit: ModelFit, rate_draws: FloatArray, level: float) -> RateEstimates:
    """Compute the posterior median and the equal-tailed interval of each rate."""
    draws = rate_draws[:, fit.likelihood.chain.is_allowed]
    quantiles = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0)
    return RateEstimates(Intervals(*quantiles), "posterior", fit)


def estimate_division_rates(fit: ModelFit, level: float) -> Intervals | None:
    """Compute the division rate of each state with its Wald interval, if the model has such rates."""
    chain = fit.likelihood.chain
    if not isinstance(chain, ContinuousTimeChain) or chain.division_rate is None:
        return None
    log_factors = chain.split_parameters(fit.maximum.point).growth
    margins = ndtri((1 + level) / 2) * chain.split_parameters(_compute_standard_errors(fit)).growth
    return Intervals(
        *chain.division_rate * np.exp([log_factors, log_factors - margins, log_factors + margins])
    )


def _compute_standard_errors(fit: ModelFit) -> FloatArray:
    """Compute the standard error of each parameter from the Hessian, with rates on the square root scale."""
    objective = build_root_scale_objective(fit.likelihood)
    point = to_root_scale(fit.maximum.point, fit.likelihood.chain.rate_count)
    gradient = objective(point)[1]
    differences = np.array(
        [gradient - objective(point + step)[1] for step in _HESSIAN_STEP * np.eye(len(point))]
    )
    curvatures, directions = np.linalg.eigh((differences + differences.T) / (2 * _HESSIAN_STEP))
    return np.asarray(np.sqrt(directions**2 @ (1 / np.maximum(np.abs(curvatures), _MIN_CURVATURE))))


def _compute_wald_intervals(fit: ModelFit, level: float) -> Intervals:
    """On the square root scale, the interval of a rate without any switch is that of its profile."""
    chain = fit.likelihood.chain
    roots = to_root_scale(fit.maximum.point, chain.rate_count)[: chain.rate_count]
    margins = ndtri((1 + level) / 2) * _compute_standard_errors(fit)[: chain.rate_count]
    node_count = fit.likelihood.dataset.lineage.nodes.node_count
    weights = np.where(roots**2 * node_count < _MIN_INITIAL_EXPECTED_SWITCHES, 0, roots**2)
    bounds = (weights, np.minimum(np.maximum(roots - margins, 0) ** 2, weights), (roots + margins) ** 2)
    return Intervals(*(chain.convert_weights(bound, weights) for bound in bounds))


def _profile_rates(
    fit: ModelFit, level: float, progress: ProgressCallback | None
) -> tuple[Intervals, OptimizationResult]:
    """Compute the interval of each rate, and return the highest fit that the profiles evaluated."""
    maximum = fit.maximum
    chain = fit.likelihood.chain
    node_count = fit.likelihood.dataset.lineage.nodes.node_count
    z_score = ndtri((1 + level) / 2)
    min_log_rate = np.log(_MIN_EXPECTED_SWITCHES / node_count)
    min_start = np.full(len(maximum.point), -np.inf)
    chain.split_parameters(min_start).rates[:] = np.log(_MIN_INITIAL_EXPECTED_SWITCHES / node_count)
    chain.split_parameters(min_start).founders[:] = _MIN_INITIAL_FOUNDER_ROOT
    alternative_starts = [np.maximum(start, min_start) for start in _build_ridge_starts(fit)]
    rates = Intervals(*np.empty((3, chain.rate_count)))
    best_fit = maximum
    for index in range(chain.rate_count):
        isolated = chain.isolate_rate(fit.likelihood, maximum.point, index)
        coordinate = isolated.point[index]
        rates.estimates[index] = chain.to_rate(coordinate) if coordinate > min_log_rate else 0
        for bounds, signed_z_score, search_limit in (
            (rates.lower_bounds, -z_score, min_log_rate),
            (rates.upper_bounds, z_score, _MAX_LOG_RATE),
        ):
            bound = find_profile_bound(
                isolated.objective,
                maximum._replace(point=isolated.point),
                index,
                z_score=signed_z_score,
                search_limit=search_limit,
                min_start=min_start,
                alternative_starts=alternative_starts,
            )
            bounds[index] = chain.to_rate(bound.coordinate)
            if bound.best_fit.value > best_fit.value:
                best_fit = bound.best_fit._replace(point=isolated.to_original(bound.best_fit.point))
        if progress is not None:
            progress((index + 1) / chain.rate_count)
    return rates, best_fit


def _build_ridge_starts(fit: ModelFit) -> list[FloatArray]:
    """Build starting points with equal rates, and with the fitted rates in the reverse direction."""
    chain = fit.likelihood.chain
    if chain.state_count == 2:
        return []
    point = fit.maximum.point
    weights = chain.to_weight_matrix(point[: chain.rate_count])
    equal_weights = np.full_like(weights, weights[chain.is_allowed].mean())
    return [
        np.append(np.log(alternative[chain.is_allowed]), point[chain.rate_count :])
        for alternative in (equal_weights, weights.T)
    ]
