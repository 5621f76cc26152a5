"""State frequencies in pairs of relatives: sisters (degree 1), first cousins (degree 2), and so on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, eye_array

from cellkin._util.arrays import FloatArray
from cellkin.switching.ensemble import DrawnTrees
from cellkin.switching.settings import MAX_DEGREE

# Frieda et al. (2017) estimate rates from second cousins.
DEFAULT_DEGREE = 3
_COUSIN_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh")


def describe_degree(degree: int) -> str:
    """Name the relatives of `degree`, as in "first cousins"."""
    return "sisters" if degree == 1 else f"{_COUSIN_ORDINALS[degree - 2]} cousins"


@dataclass(frozen=True, kw_only=True)
class RelativePairs:
    """The pairs of measured cells that are both `degree` generations from their most recent common ancestor.

    The pairs are not enumerated, so that the cost is linear in the number of cells. A family of degree ``u``
    is the set of cells ``u`` generations below one node. The pairs are those within the families of
    `degree`, minus those within their subfamilies of one degree less.

    Attributes
    ----------
    first_members, second_members
        Matrices of terms by measured cells. The weights of the pairs are the product of the transpose of the
        first and the second. A term is a family, whose weight is negative for a subfamily, or else a cell.
    term_colony_indices
        The colony of each term.
    colony_pair_counts
        The expected number of pairs in each colony.
    """

    degree: int
    first_members: csr_array
    second_members: csr_array
    term_colony_indices: NDArray[np.intp]
    colony_pair_counts: FloatArray

    def compute_frequencies(
        self, probabilities: FloatArray, colony_weights: FloatArray | None = None
    ) -> FloatArray:
        """Compute the symmetric matrix C of state pair frequencies from `probabilities`, cells by states."""
        first_sums = (self.first_members @ probabilities).T
        pair_count = float(self.colony_pair_counts.sum())
        if colony_weights is not None:
            first_sums = first_sums * colony_weights[self.term_colony_indices]
            pair_count = float(self.colony_pair_counts @ colony_weights)
        return np.asarray(first_sums @ (self.second_members @ probabilities) / (2 * pair_count or np.nan))


class Relationships(NamedTuple):
    """The pairs of each degree that has any, and the fraction of cells that lose pairs to a polytomy."""

    pairs_by_degree: list[RelativePairs]
    unresolved_fraction: float


def find_relationships(
    trees: DrawnTrees,
    generation_lengths: FloatArray,
    is_measured: NDArray[np.bool_],
    colony_indices: NDArray[np.intp],
) -> Relationships:
    """Find the pairs in `trees`, weighted by their trees. Cells are indexed among those that are measured.

    `generation_lengths` has one entry per colony. Where it is NaN, each branch is one generation.
    `colony_indices` has one entry per measured cell.
    """
    node_count = len(trees.parents)
    generation_counts = np.nan_to_num(
        trees.branch_lengths / generation_lengths[trees.colony_indices], nan=1
    ).round()
    is_polytomy = np.bincount(trees.parents + 1, minlength=node_count + 1)[1:] > 2
    # For each leaf, the node below its ancestor's branch, and the generations left on that branch.
    nodes = np.flatnonzero((trees.cell_indices >= 0) & is_measured[trees.cell_indices])
    cells = (np.cumsum(is_measured) - 1)[trees.cell_indices[nodes]]
    remaining_counts = generation_counts[nodes]
    total_weight = trees.weights[nodes].sum()
    unresolved_weight = 0.0
    pairs_by_degree = []
    for degree in range(1, MAX_DEGREE + 1):
        parents = trees.parents[nodes]
        is_unresolved = (parents >= 0) & (
            (remaining_counts == 0) | (remaining_counts == 1) & is_polytomy[parents]
        )
        unresolved_weight += trees.weights[nodes[is_unresolved]].sum()
        is_kept = (parents >= 0) & ~is_unresolved
        nodes, cells, remaining_counts = nodes[is_kept], cells[is_kept], remaining_counts[is_kept] - 1
        has_arrived = remaining_counts == 0
        pairs = _build_pairs(trees, degree, nodes[has_arrived], cells[has_arrived], colony_indices)
        if pairs.colony_pair_counts.sum().round() > 0:
            pairs_by_degree.append(pairs)
        nodes = np.where(has_arrived, trees.parents[nodes], nodes)
        remaining_counts = np.where(has_arrived, generation_counts[nodes], remaining_counts)
    return Relationships(pairs_by_degree, unresolved_weight / total_weight)


def _build_pairs(
    trees: DrawnTrees,
    degree: int,
    subfamily_roots: NDArray[np.intp],
    cells: NDArray[np.intp],
    colony_indices: NDArray[np.intp],
) -> RelativePairs:
    node_count = len(trees.parents)
    # Subfamilies are offset by the node count, because one node may be the root of both kinds.
    keys = np.concatenate([trees.parents[subfamily_roots], subfamily_roots + node_count])
    family_keys, family_indices, family_sizes = np.unique(keys, return_inverse=True, return_counts=True)
    weights = np.where(family_keys < node_count, 1, -1) * trees.weights[family_keys % node_count]
    term_colony_indices = trees.colony_indices[family_keys % node_count]
    colony_count = trees.colony_indices[-1] + 1
    pair_counts = np.bincount(term_colony_indices, weights * family_sizes**2, colony_count).round(9) / 2
    shape = (len(family_keys), len(colony_indices))
    first_members = csr_array((np.ones(len(keys)), (family_indices, np.tile(cells, 2))), shape)
    second_members = csr_array(diags_array(weights) @ first_members)
    # Many trees of small colonies have fewer distinct pairs than family members.
    if (np.bincount(colony_indices) ** 2).sum() < 2 * len(keys):
        second_members = csr_array(first_members.T @ second_members)
        first_members = csr_array(eye_array(len(colony_indices)))
        term_colony_indices = colony_indices
    return RelativePairs(
        degree=degree,
        first_members=first_members,
        second_members=second_members,
        term_colony_indices=term_colony_indices,
        colony_pair_counts=pair_counts,
    )


def sample_permutation_null(
    pairs_by_degree: Sequence[RelativePairs],
    probabilities: FloatArray,
    colony_indices: NDArray[np.intp],
    permutation_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Compute the same-state frequency per permutation within colonies (row) and degree (column)."""
    null_frequencies = np.empty((permutation_count, len(pairs_by_degree)))
    for row in null_frequencies:
        permutation = np.argsort(colony_indices + rng.random(len(colony_indices)), kind="stable")
        permuted = probabilities.take(permutation, axis=0)
        row[:] = [pairs.compute_frequencies(permuted).trace() for pairs in pairs_by_degree]
    return null_frequencies
