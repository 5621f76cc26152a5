"""Validation of array arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_argument
from cellkin.errors import InputError

# One array, or one array per replicate as a sequence or as a mapping from the replicate's name.
type ReplicateArrays = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]

_MAX_GENERATIONS = 64
# A two-dimensional array with more rows is probably an event table, and not one row per replicate.
_MAX_REPLICATE_ROWS = 100
_NEGATIVE_ROUNDING_TOLERANCE = 0.005  # as a fraction of the total


def as_finite_vector(name: str, values: ArrayLike) -> FloatArray:
    """Convert the argument called `name` to a one-dimensional array of finite floats."""
    try:
        vector = np.asarray(values)
        if vector.ndim != 1 or vector.dtype.kind not in "iufO":
            raise TypeError
        vector = vector.astype(float, copy=False)
    except TypeError, ValueError:
        raise InputError(
            f"{name} must be a one-dimensional array of numbers; got {format_argument(values)}"
        ) from None
    is_finite = np.isfinite(vector)
    if not is_finite.all():
        index = int(is_finite.argmin())
        raise InputError(f"{name} contains {vector[index]} at index {index}; remove non-finite values")
    return vector


def as_proportions(name: str, values: ArrayLike) -> FloatArray:
    """Scale one value per generation to sum to 1. Negative values within rounding error become 0."""
    vector = as_finite_vector(name, values)
    if not 0 < len(vector) <= _MAX_GENERATIONS:
        raise InputError(f"{name} must have from 1 to {_MAX_GENERATIONS} generations; got {len(vector):,}")
    if vector.sum() <= 0 or vector.min() < -_NEGATIVE_ROUNDING_TOLERANCE * vector.sum():
        raise InputError(
            f"{name} must be nonnegative with a positive sum; got minimum {vector.min():g} and sum "
            f"{vector.sum():g}"
        )
    nonnegative = np.maximum(vector, 0)
    return np.asarray(nonnegative / nonnegative.sum())


def as_named_replicates(name: str, arrays: Any) -> dict[str, Any]:
    """Convert `ReplicateArrays` to a dictionary. Replicates without names are numbered from 1."""
    if isinstance(arrays, pd.DataFrame):
        raise InputError(f"{name} is a DataFrame; pass one column, or a list with one column per replicate")
    if isinstance(arrays, np.ndarray) and arrays.ndim == 2 and len(arrays) <= _MAX_REPLICATE_ROWS:
        arrays = list(arrays)
    if isinstance(arrays, list | tuple) and arrays and not np.isscalar(arrays[0]):
        arrays = dict(enumerate(arrays, 1))
    if not isinstance(arrays, Mapping):
        return {"1": arrays}
    if not arrays:
        raise InputError(f"{name} is empty; pass at least one replicate")
    return {str(replicate_name): values for replicate_name, values in arrays.items()}
