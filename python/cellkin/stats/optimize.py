"""BFGS for log-likelihoods whose parameters are on a log scale, so that every boundary is a plateau.

SciPy's methods cannot both bound the step length and reuse the inverse Hessian of an earlier fit. Profile
likelihoods and bootstraps are hundreds of nearby fits, and that reuse makes each take few evaluations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cellkin._util.arrays import FloatArray

# Maps a parameter vector to the log-likelihood and its gradient.
type Objective = Callable[[FloatArray], tuple[float, FloatArray]]

DEFAULT_TOLERANCE = 1e-7
_MAX_ITERATIONS = 500
_FINITE_DIFFERENCE_STEP = 1e-5
_MIN_CURVATURE = 0.02

_MAX_COORDINATE_STEP = 1.5
_MAX_LINE_SEARCH_ITERATIONS = 25
# The constants c1 and c2 of the Wolfe conditions.
_WOLFE_SUFFICIENT_INCREASE = 1e-4
_WOLFE_CURVATURE = 0.9
_STEP_EXPANSION_FACTOR = 4
_STEP_CONTRACTION_FACTOR = 3


class OptimizationResult(NamedTuple):
    """A local maximum, with the objective's value and gradient there."""

    point: FloatArray
    value: float
    gradient: FloatArray
    # The BFGS approximation to the inverse of the negative Hessian.
    covariance: FloatArray


class _LineSearchResult(NamedTuple):
    step: FloatArray
    value: float
    gradient: FloatArray


def maximize_bfgs(
    objective: Objective,
    point: FloatArray,
    covariance: FloatArray | None = None,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
) -> OptimizationResult:
    """Maximize `objective` from `point` by BFGS, until the directional derivative is below `tolerance`.

    `covariance` is the initial inverse of the negative Hessian, by default from finite differences. A
    coordinate whose row and column in it are zero stays fixed.
    """
    if covariance is None:
        covariance = _estimate_covariance(objective, point)
    value, gradient = objective(point)
    for _ in range(_MAX_ITERATIONS):
        direction = covariance @ gradient
        directional_derivative = float(direction @ gradient)
        # The negated comparison also stops at NaN.
        if not directional_derivative > tolerance:
            break
        accepted = _search_line(objective, point, value, direction, directional_derivative)
        if accepted is None:
            break
        covariance = _update_covariance(covariance, accepted.step, gradient - accepted.gradient)
        point = point + accepted.step
        value = accepted.value
        gradient = accepted.gradient
    return OptimizationResult(point, value, gradient, covariance)


def _estimate_covariance(objective: Objective, point: FloatArray) -> FloatArray:
    """Invert the negative finite-difference Hessian, with its eigenvalues made positive and bounded below."""
    _, gradient = objective(point)
    steps = _FINITE_DIFFERENCE_STEP * np.eye(len(point))
    information = (
        np.array([gradient - objective(point + step)[1] for step in steps]) / _FINITE_DIFFERENCE_STEP
    )
    eigenvalues, eigenvectors = np.linalg.eigh((information + information.T) / 2)
    return np.asarray((eigenvectors / np.maximum(np.abs(eigenvalues), _MIN_CURVATURE)) @ eigenvectors.T)


def _update_covariance(covariance: FloatArray, step: FloatArray, gradient_decrease: FloatArray) -> FloatArray:
    """Apply the rank-two BFGS update, unless the curvature along `step` is not positive."""
    curvature = step @ gradient_decrease
    if not curvature > 0:
        return covariance
    predicted_step = covariance @ gradient_decrease
    step_weight = 0.5 + 0.5 * (gradient_decrease @ predicted_step) / curvature
    half_update = np.outer(step, step_weight * step - predicted_step) / curvature
    return np.asarray(covariance + half_update + half_update.T)


def _search_line(
    objective: Objective,
    point: FloatArray,
    value: float,
    direction: FloatArray,
    directional_derivative: float,
) -> _LineSearchResult | None:
    """Find a step along `direction` that increases `objective` sufficiently, or return None."""
    max_step_size = _MAX_COORDINATE_STEP / np.abs(direction).max()
    step_size = min(1.0, max_step_size)
    accepted = None
    for _ in range(_MAX_LINE_SEARCH_ITERATIONS):
        step = step_size * direction
        trial_value, gradient = objective(point + step)
        if trial_value > value + _WOLFE_SUFFICIENT_INCREASE * step_size * directional_derivative:
            accepted = _LineSearchResult(step, trial_value, gradient)
            if step_size >= max_step_size or gradient @ direction < _WOLFE_CURVATURE * directional_derivative:
                break
            step_size = min(_STEP_EXPANSION_FACTOR * step_size, max_step_size)
        elif accepted is not None:
            break
        else:
            step_size = max_step_size = step_size / _STEP_CONTRACTION_FACTOR
    return accepted
