"""Modules of features whose inherited components are correlated."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster import hierarchy

from cellkin._util.arrays import FloatArray
from cellkin.analysis.autocorrelation import CellGraph
from cellkin.io.annotations import CellAnnotations

_MAX_FEATURE_COUNT = 500
_MAX_DENSE_ENTRY_COUNT = 100_000_000
_BLOCK_FEATURE_COUNT = 32
_MIN_MODULE_CORRELATION = 0.6
_MIN_MODULE_SIZE = 2


class Modules(NamedTuple):
    """The `features` that were clustered, their `labels` from 1 or 0 for none, and each cell's `scores`."""

    features: list[str]
    labels: NDArray[np.intp]
    correlations: FloatArray
    scores: FloatArray


def find_modules(
    graph: CellGraph, annotations: CellAnnotations, rows: NDArray[np.intp], ranked_features: list[str]
) -> Modules:
    """Cluster the first of `ranked_features`. `rows` has the annotation row of each cell of `graph`."""
    features = ranked_features[: min(_MAX_FEATURE_COUNT, _MAX_DENSE_ENTRY_COUNT // len(rows))]
    if len(features) < _MIN_MODULE_SIZE:
        return Modules([], np.zeros(0, np.intp), np.zeros((0, 0)), np.zeros((len(rows), 0)))
    blocks = [
        slice(start, start + _BLOCK_FEATURE_COUNT) for start in range(0, len(features), _BLOCK_FEATURE_COUNT)
    ]
    values = np.empty((len(rows), len(features)), np.float32, order="F")
    for block in blocks:
        values[:, block] = _standardize(annotations.get_floats(features[block])[rows], graph)
    weights = graph.weights.astype(np.float32)
    # Products between a cell and its relatives omit the variation that is not inherited.
    covariances = np.hstack([values.T @ (weights @ values[:, block]) for block in blocks], dtype=np.float64)
    deviations = np.sqrt(np.maximum(np.diag(covariances), np.finfo(np.float32).tiny))
    correlations = np.clip((covariances + covariances.T) / 2 / np.outer(deviations, deviations), -1, 1)
    linkage = hierarchy.linkage(1 - correlations[np.triu_indices(len(features), 1)], "average")
    clusters = hierarchy.fcluster(linkage, 1 - _MIN_MODULE_CORRELATION, "distance")
    sizes = np.bincount(clusters)
    # Modules are numbered by size, and then by their most significant feature.
    ranked_clusters = sorted(
        dict.fromkeys(clusters[sizes[clusters] >= _MIN_MODULE_SIZE]), key=lambda c: -sizes[c]
    )
    membership = clusters[:, None] == np.array(ranked_clusters, int)
    labels = membership @ np.arange(1, len(ranked_clusters) + 1)
    scores = values @ (membership / membership.sum(axis=0)).astype(np.float32)
    order = hierarchy.leaves_list(linkage)
    return Modules(
        [features[index] for index in order], labels[order], correlations[np.ix_(order, order)], scores
    )


def _standardize(values: FloatArray, graph: CellGraph) -> FloatArray:
    """Center each column within colonies and scale it to unit variance, with 0 for a missing value."""
    offsets = graph.arrays["colony_offsets"]
    is_measured = np.isfinite(values)
    values = np.where(is_measured, values, 0)
    values /= np.abs(values).max(axis=0)
    counts = np.add.reduceat(is_measured, offsets[:-1], dtype=np.intp)
    values -= np.repeat(
        np.add.reduceat(values, offsets[:-1]) / np.maximum(counts, 1), np.diff(offsets), axis=0
    )
    values *= is_measured
    values /= values.std(axis=0)
    return values
