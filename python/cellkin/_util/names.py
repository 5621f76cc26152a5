"""Colony and cell names, stored as Arrow strings so that millions of them need no Python objects."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cellkin._util.arrays import ensure_aligned

type NameArray = Any  # a pyarrow.LargeStringArray; pyarrow has no type stubs


def as_name_array(values: Iterable[object]) -> NameArray:
    if isinstance(values, pa.ChunkedArray):
        return values.cast(pa.large_string()).combine_chunks()
    if isinstance(values, pa.Array):
        return values.cast(pa.large_string())
    return pa.array([str(value) for value in values], pa.large_string())


def get_name_buffers(names: NameArray) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return zero-copy views of the UTF-8 bytes and the offsets, which Rust reads."""
    _, offset_buffer, data_buffer = names.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(names) + 1, names.offset * 8)
    return np.frombuffer(data_buffer or b"", np.uint8), ensure_aligned(offsets)


def get_natural_sort_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Return a key that sorts digit runs numerically, so that "r2" precedes "r10"."""
    tokens = re.split(r"([0-9]+)", name)
    keys: list[str | tuple[int, str]] = [
        (len(token.lstrip("0")), token.lstrip("0")) if index % 2 else token
        for index, token in enumerate(tokens)
    ]
    return keys, name
