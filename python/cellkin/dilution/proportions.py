"""Operations on generation proportions. The last axis lists the generations, and then the dim peak."""

import numpy as np

from cellkin._util.arrays import FloatArray

_MIN_TOTAL_WEIGHT = 1e-300


def normalize_weights(weights: FloatArray) -> FloatArray:
    """Scale `weights` to sum to 1 along the last axis. A row of zeros stays zero."""
    return np.asarray(weights / np.maximum(weights.sum(axis=-1, keepdims=True), _MIN_TOTAL_WEIGHT))


def resize_generations(proportions: FloatArray, generation_count: int) -> FloatArray:
    """Resize to `generation_count` generations, by merging later ones into the dim peak or adding zeros."""
    kept_count = min(generation_count, proportions.shape[-1] - 1)
    resized = np.zeros((*proportions.shape[:-1], generation_count + 1))
    resized[..., :kept_count] = proportions[..., :kept_count]
    resized[..., -1] = proportions[..., kept_count:].sum(axis=-1)
    return resized
