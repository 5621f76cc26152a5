"""The two estimators of Frieda et al. (2017), from pair frequencies C to a transition matrix T.

Every function broadcasts over the leading axes of its matrices.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray

ROUNDING_TOLERANCE = 1e-12


class TransitionSolutions(NamedTuple):
    """Transition matrices, with the parent state as the row."""

    # An invalid solution is the limit of infinitely fast switching, or NaN if that is undefined.
    matrices: FloatArray
    is_valid: NDArray[np.bool_]
    # Whether a negative probability was clipped to 0.
    is_on_boundary: NDArray[np.bool_]


def correct_misclassification(frequencies: FloatArray, misclassification: FloatArray) -> FloatArray:
    """Convert the pair frequencies of assigned states to those of true states."""
    inverse = np.linalg.pinv(misclassification)
    return np.asarray(inverse @ frequencies @ inverse.swapaxes(-1, -2))


def solve_matrix_root(frequencies: FloatArray, degree: int) -> TransitionSolutions:
    """Solve C(u) = diag(p) T^(2u) for a reversible chain, where u is `degree` and p the row sums of C."""
    proportions = frequencies.sum(axis=-1)
    has_all_states = (proportions > ROUNDING_TOLERANCE).all(axis=-1)
    scales = np.sqrt(np.where(has_all_states[..., None], proportions, 1))
    symmetrized = np.nan_to_num(frequencies) / scales[..., :, None] / scales[..., None, :]
    eigenvalues, eigenvectors = np.linalg.eigh(symmetrized)
    eigenvalue_roots = np.where(eigenvalues > ROUNDING_TOLERANCE, eigenvalues, 0) ** (1 / (2 * degree))
    symmetrized_root = (eigenvectors * eigenvalue_roots[..., None, :]) @ eigenvectors.swapaxes(-1, -2)
    matrices = symmetrized_root * scales[..., None, :] / scales[..., None]
    is_positive_definite = np.asarray(eigenvalues.min(axis=-1) > ROUNDING_TOLERANCE)
    return _clip_solutions(matrices, is_defined=has_all_states, is_valid=is_positive_definite)


def solve_covariance_decay(frequencies: FloatArray, next_frequencies: FloatArray) -> TransitionSolutions:
    """Solve C(u + 1) = T' C(u) T for two states, given C(u) and C(u + 1).

    With forward probability a, backward probability b and eigenvalue λ = 1 - a - b, the proportion f of the
    first state becomes b + λf, and the covariance of the states of a pair is multiplied by λ².
    """
    proportion = frequencies[..., 0, :].sum(axis=-1)
    next_proportion = next_frequencies[..., 0, :].sum(axis=-1)
    covariance = frequencies[..., 0, 0] - proportion**2
    next_covariance = next_frequencies[..., 0, 0] - next_proportion**2
    is_valid = (covariance > ROUNDING_TOLERANCE) & (next_covariance > ROUNDING_TOLERANCE)
    eigenvalue = np.sqrt(np.where(is_valid, next_covariance, 0) / np.where(is_valid, covariance, 1))
    backward_probability = next_proportion - eigenvalue * proportion
    forward_probability = 1 - eigenvalue - backward_probability
    entries = [1 - forward_probability, forward_probability, backward_probability, 1 - backward_probability]
    matrices = np.stack(entries, axis=-1).reshape(frequencies.shape)
    return _clip_solutions(matrices, is_defined=~np.isnan(backward_probability), is_valid=is_valid)


def _clip_solutions(
    matrices: FloatArray, *, is_defined: NDArray[np.bool_], is_valid: NDArray[np.bool_]
) -> TransitionSolutions:
    is_on_boundary = np.asarray(matrices.min(axis=(-1, -2)) < -ROUNDING_TOLERANCE)
    clipped = np.where(is_defined[..., None, None], np.clip(matrices, 0, 1), np.nan)
    return TransitionSolutions(clipped, is_defined & is_valid, is_on_boundary)
