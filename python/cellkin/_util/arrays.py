"""NumPy array aliases, and conversions for the Rust boundary."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cellkin.errors import InputError

type FloatArray = NDArray[np.float64]


def as_array(name: str, values: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Convert the argument called `name` to an array."""
    try:
        return np.asarray(values, dtype)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must be an array of numbers, with rows of equal length") from None


def make_read_only[Array: NDArray[Any]](array: Array) -> Array:
    array.flags.writeable = False
    return array


def ensure_aligned[Array: NDArray[Any] | None](array: Array) -> Array:
    """Return a contiguous, aligned array that Rust can borrow. Dask deserializes arrays at any offset."""
    return array if array is None else np.require(array, requirements=["C", "A"])
