"""Reference implementations of the distance methods. A clade is a frozenset of leaf names."""

from itertools import combinations

import numpy as np

from tests.reference.trees import get_leaf_sets


def get_internal_clades(tree):
    """Return the clades of two or more leaves, including that of the root."""
    return {clade for clade in get_leaf_sets(tree) if len(clade) > 1}


def get_split_lengths(tree):
    """Return the length of each edge, keyed by the side of its split that lacks the first leaf."""
    return _key_lengths_by_split(zip(get_leaf_sets(tree), tree.length, strict=True), tree.leaves)


def _key_lengths_by_split(edges, leaves):
    all_leaves = frozenset(leaves)
    first_leaf = min(leaves)
    return {
        all_leaves - side if first_leaf in side else side: length
        for side, length in edges
        if side != all_leaves
    }


def _compute_q_matrix(distances):
    q_matrix = (len(distances) - 2) * distances - distances.sum(0) - distances.sum(1)[:, None]
    np.fill_diagonal(q_matrix, np.inf)
    return q_matrix


def _reduce_matrix(distances, first, second):
    """Replace row `first` by the parent of `first` and `second`, and delete row `second`."""
    parent_distances = (distances[first] + distances[second] - distances[first, second]) / 2
    distances[first] = distances[:, first] = parent_distances
    distances[first, first] = 0
    return np.delete(np.delete(distances, second, 0), second, 1)


def run_neighbor_joining(matrix, names):
    """Return the result of `get_split_lengths` for the neighbor-joining tree of three or more leaves."""
    distances = np.array(matrix, float)
    clusters = [frozenset([name]) for name in names]
    edges = []
    while len(distances) > 2:
        first, second = np.unravel_index(_compute_q_matrix(distances).argmin(), distances.shape)
        length_difference = (distances[first].sum() - distances[second].sum()) / (len(distances) - 2)
        edges.append((clusters[first], (distances[first, second] + length_difference) / 2))
        edges.append((clusters[second], (distances[first, second] - length_difference) / 2))
        distances = _reduce_matrix(distances, first, second)
        clusters[first] |= clusters[second]
        del clusters[second]
    edges.append((clusters[0], distances[0, 1]))
    return _key_lengths_by_split([(side, max(length, 0)) for side, length in edges], names)


def run_pairing(matrix, names):
    """Return the clades that pairing finds in a colony with no missing cells."""
    clusters = [(row,) for row in range(len(names))]
    clades = set()
    while len(clusters) > 1:
        unpaired = set(clusters)
        parent_clusters = []
        for first, second in sorted(combinations(clusters, 2), key=lambda pair: matrix[np.ix_(*pair)].mean()):
            if {first, second} <= unpaired:
                unpaired -= {first, second}
                parent_clusters.append(first + second)
        clusters = parent_clusters
        clades |= {frozenset(names[row] for row in cluster) for cluster in clusters}
    return clades
