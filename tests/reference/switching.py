"""Reference implementations for switching, by enumeration of ancestral states and of pairs of cells."""

from itertools import combinations, product

import numpy as np
from scipy import linalg, stats


def compute_stationary_distribution(rate_matrix):
    null_vector = linalg.null_space(rate_matrix.T)[:, 0]
    return null_vector / null_vector.sum()


def enumerate_ancestral_states(tree, compute_transition_matrix, root_distribution, emissions):
    """Return the likelihood, and the marginal state probabilities of each node.

    `emissions` maps the name of each measured cell to its likelihood in each state.
    """
    state_count = len(root_distribution)
    names = tree.names
    matrices = [None, *(compute_transition_matrix(length) for length in tree.length[1:])]
    internal_nodes = np.flatnonzero(~tree.is_leaf)
    marginals = np.zeros((len(names), state_count))
    for assignment in product(range(state_count), repeat=len(internal_nodes)):
        states = dict(zip(internal_nodes, assignment, strict=True))
        priors = [
            root_distribution,
            *(matrices[node][states[tree.parent[node]]] for node in range(1, len(names))),
        ]
        likelihoods = [
            np.eye(state_count)[states[node]] if node in states else emissions.get(name, 1)
            for node, name in enumerate(names)
        ]
        terms = np.array([prior * likelihood for prior, likelihood in zip(priors, likelihoods, strict=True)])
        marginals += terms.sum(axis=1).prod() * terms / terms.sum(axis=1, keepdims=True)
    total = marginals[0].sum()
    return total, marginals / total


def compute_negative_binomial_pmf(counts, means, sizes):
    return stats.nbinom.pmf(counts, sizes, sizes / (sizes + means))


def enumerate_pair_frequencies(trees, probabilities, degree):
    """Return the matrix C and the number of pairs. `probabilities` is keyed by (colony, cell)."""
    products = []
    for colony, tree in trees.items():
        root_paths = {}
        for leaf in np.flatnonzero(tree.is_leaf):
            path = [leaf]
            while path[-1]:
                path.append(tree.parent[path[-1]])
            if (colony, tree.names[leaf]) in probabilities:
                root_paths[colony, tree.names[leaf]] = path
        for first, second in combinations(root_paths, 2):
            mrca = next(node for node in root_paths[first] if node in root_paths[second])
            if root_paths[first].index(mrca) == root_paths[second].index(mrca) == degree:
                products.append(np.outer(probabilities[first], probabilities[second]))
    mean = np.mean(products, axis=0)
    return (mean + mean.T) / 2, len(products)
