"""Bounds of profile-likelihood confidence intervals."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.stats.optimize import Objective, OptimizationResult, maximize_bfgs

_MAX_STEP_SIZE = 2.0
_MAX_ITERATIONS = 60
_CONDITIONAL_FIT_TOLERANCE = 1e-3
# The search ends within this distance of the target root deviance, after one more Newton step that is not
# evaluated. That step must be shorter than `_MAX_FINAL_STEP_SIZE`, and leaves a much smaller error.
_ROOT_DEVIANCE_TOLERANCE = 0.02
_MAX_FINAL_STEP_SIZE = 0.1
_MIN_BRACKET_WIDTH = 1e-4
# A ridge of the likelihood may curve, so a longer linear extrapolation can reach another ridge.
_MAX_UNCHECKED_EXTRAPOLATION = 1
_MAX_RESTART_VARIANCE = 0.3


class ProfileBound(NamedTuple):
    """One bound of an interval, and the highest fit that the search for it evaluated."""

    coordinate: float
    best_fit: OptimizationResult


def find_profile_bound(
    objective: Objective,
    maximum: OptimizationResult,
    index: int,
    *,
    z_score: float,
    search_limit: float,
    min_start: FloatArray,
    alternative_starts: Iterable[FloatArray] = (),
) -> ProfileBound:
    """Find the value of one coordinate at which the profile deviance equals ``z_score**2``.

    Parameters
    ----------
    objective, maximum
        The log-likelihood and its maximum.
    index
        The coordinate to profile.
    z_score
        The normal quantile of the bound: negative for the lower bound and positive for the upper.
    search_limit
        If the search reaches this value of the coordinate, the bound is infinite.
    min_start
        Lower bounds on the starting point of each conditional fit. A log rate that starts on its plateau
        near minus infinity would never leave it.
    alternative_starts
        Starting points from which to search for another ridge of the likelihood with a wider bound.
    """
    bound, best_fit = _trace_profile(objective, maximum, index, z_score, search_limit, min_start)
    is_free = np.arange(len(maximum.point)) != index
    for start in alternative_starts:
        if not math.isfinite(bound):
            break
        covariance = np.diag(is_free * np.minimum(maximum.covariance.diagonal(), _MAX_RESTART_VARIANCE))
        fit = maximize_bfgs(
            objective, np.where(is_free, start, bound), covariance, tolerance=_CONDITIONAL_FIT_TOLERANCE
        )
        deviance = 2 * (maximum.value - fit.value)
        if deviance < (abs(z_score) - _ROOT_DEVIANCE_TOLERANCE) ** 2:
            restart = maximum._replace(point=fit.point)
            bound, ridge_fit = _trace_profile(objective, restart, index, z_score, search_limit, min_start)
            best_fit = max(best_fit, fit, ridge_fit, key=lambda result: result.value)
    return ProfileBound(bound, best_fit)


def _trace_profile(
    objective: Objective,
    maximum: OptimizationResult,
    index: int,
    z_score: float,
    search_limit: float,
    min_start: FloatArray,
) -> ProfileBound:
    """Follow one ridge from `maximum.point` by Newton steps on the root deviance, with bisection."""
    sign = math.copysign(1, z_score)
    target = abs(z_score)
    covariances = maximum.covariance[index]
    ridge_direction = covariances / covariances[index]
    conditional_covariance = maximum.covariance - np.outer(ridge_direction, covariances)
    conditional_covariance[index] = conditional_covariance[:, index] = 0
    best_fit = maximum
    point = maximum.point

    # A position is the coordinate times `sign`, so that it increases for either bound.
    bracket_lower = sign * point[index]
    bracket_upper = math.inf
    max_position = sign * search_limit
    position = bracket_lower + min(target * math.sqrt(covariances[index]), _MAX_STEP_SIZE)
    if sign > 0:
        position = max(position, min_start[index])

    for _ in range(_MAX_ITERATIONS):
        if bracket_lower >= max_position:
            return ProfileBound(sign * math.inf, best_fit)
        position = min(position, max_position)
        shift = np.clip(ridge_direction * (sign * position - point[index]), -_MAX_STEP_SIZE, _MAX_STEP_SIZE)
        starts = np.maximum([point + shift, point], min_start)
        starts[:, index] = sign * position
        if np.abs(shift).max() < _MAX_UNCHECKED_EXTRAPOLATION:
            start = starts[0]
        else:
            start = max(starts, key=lambda candidate: objective(candidate)[0])
        fit = maximize_bfgs(objective, start, conditional_covariance, tolerance=_CONDITIONAL_FIT_TOLERANCE)
        point = fit.point
        conditional_covariance = fit.covariance
        best_fit = max(best_fit, fit, key=lambda result: result.value)

        root_deviance = math.sqrt(2 * max(maximum.value - fit.value, 0))
        if root_deviance < target:
            bracket_lower = position
        else:
            bracket_upper = position
        # At a conditional maximum, the derivative of the profile is the partial derivative of the objective.
        slope = -sign * fit.gradient[index]
        residual = target - root_deviance
        step_size = residual * root_deviance / slope if slope > 0 and root_deviance else math.inf
        if abs(residual) < _ROOT_DEVIANCE_TOLERANCE and abs(step_size) < _MAX_FINAL_STEP_SIZE:
            return ProfileBound(sign * (position + step_size), best_fit)
        position += min(step_size, _MAX_STEP_SIZE)
        if not bracket_lower < position < bracket_upper:
            position = (bracket_lower + bracket_upper) / 2
        if bracket_upper - bracket_lower < _MIN_BRACKET_WIDTH:
            break
    return ProfileBound(sign * position, best_fit)
