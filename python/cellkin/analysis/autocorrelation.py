"""Moran's I on a graph of cells, with the exact cumulants of its distribution under permutation.

The statistic is ``U = sum of w[i, j] z[i] z[j]`` over edges, for a feature `z` centered within colonies. A
moment of `U` is a sum over the shapes that its edges can form: the total weight of a shape in the graph,
times the mean of the corresponding product of distinct entries of `z`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from cellkin import _core
from cellkin._util.arrays import FloatArray

# Below this skewness, the normal tail is accurate and the incomplete gamma function is not.
_MIN_SKEWNESS = 1e-3
# The variance of the statistic is rounding error if it is below this multiple of its squared mean.
_MIN_RELATIVE_VARIANCE = 1e-9

# For each shape of two edges: its vertex count, and its sum over distinct entries in terms of p2^2 and p4,
# where pk is the sum of the k-th powers.
_TWO_EDGE_SHAPES = {"double": (2, [1, -1]), "path": (3, [-1, 2]), "disjoint": (4, [3, -6])}
# Likewise for three edges, in terms of p2^3, p2 p4, p3^2 and p6.
_THREE_EDGE_SHAPES = {
    "triple": (2, [0, 0, 1, -1]),
    "double and adjacent": (3, [0, -1, -1, 2]),
    "triangle": (3, [1, -3, 0, 2]),
    "double and disjoint": (4, [-1, 5, 2, -6]),
    "path": (4, [-1, 5, 2, -6]),
    "star": (4, [0, 3, 2, -6]),
    "path and disjoint": (5, [3, -18, -8, 24]),
    "disjoint": (6, [-15, 90, 40, -120]),
}


@dataclass(frozen=True, eq=False)
class CellGraph:
    """Symmetric `weights` among the measured cells, which `cells` lists by their index in the lineage."""

    weights: sparse.csr_array
    cells: NDArray[np.intp]
    arrays: _core.analysis._GraphArrays

    @classmethod
    def from_neighbors(
        cls,
        neighbors: sparse.csr_array,
        is_measured: NDArray[np.bool_],
        colony_indices: NDArray[np.intp],
        job: _core.Job,
    ) -> CellGraph:
        """Restrict `neighbors` to the measured cells, scale each row to a sum of 1, and symmetrize."""
        cells = np.flatnonzero(is_measured)
        if len(cells) < len(is_measured):
            neighbors = neighbors[cells][:, cells]
        row_sums = neighbors.sum(axis=1)
        neighbors = sparse.diags_array(0.5 / np.where(row_sums > 0, row_sums, 1)) @ neighbors
        weights = (neighbors + neighbors.T).tocsr()
        upper = sparse.triu(weights, format="csr")
        offsets = np.append(np.unique(colony_indices[cells], return_index=True)[1], len(cells))
        arrays: _core.analysis._GraphArrays = {
            "upper": to_core_matrix(upper),
            "degrees": weights.sum(axis=1),
            "colony_offsets": offsets,
            "coefficients": _compute_cumulant_coefficients(weights, upper, offsets, job),
        }
        return cls(weights, cells, arrays)

    def test_features(
        self, features: sparse.csc_array, cell_rows: NDArray[np.intp], job: _core.Job
    ) -> FloatArray:
        """Test each column of `features`, in which `cell_rows` has the row of each cell of the lineage.

        Each row of the result has Moran's I, its null mean, a z-score and a one-sided p-value. It is NaN if
        permutation cannot change the statistic.
        """
        row_cells = np.full(features.shape[0], -1, np.int32)
        row_cells[cell_rows[self.cells]] = np.arange(len(self.cells))
        forms = _core.analysis.compute_quadratic_forms(self.arrays, to_core_matrix(features), row_cells, job)
        square_sum, statistic, mean, variance, third_cumulant = forms.reshape(-1, 5).T
        with np.errstate(all="ignore"):
            scale = 2 / (square_sum * self.arrays["degrees"].mean())
            z_scores = (statistic - mean) / np.sqrt(variance)
            p_values = compute_tail_probability(z_scores, third_cumulant / variance**1.5)
            # Centering within colonies of n cells gives I a null mean of -1 / (n - 1). This linear map fixes
            # 1, and moves the null mean to that of one colony of all cells.
            expected = np.full_like(mean, -1) / (len(self.cells) - 1)
            autocorrelations = 1 - (1 - scale * statistic) * (1 - expected) / (1 - scale * mean)
            results = np.column_stack([autocorrelations, expected, z_scores, p_values])
        results[~(variance > _MIN_RELATIVE_VARIANCE * mean**2)] = np.nan
        return results


def to_core_matrix(matrix: sparse.csr_array | sparse.csc_array) -> _core.analysis._CompressedArrays:
    return {
        "offsets": np.ascontiguousarray(matrix.indptr, np.int64),
        "indices": np.ascontiguousarray(matrix.indices, np.int32),
        "values": np.ascontiguousarray(matrix.data, np.float64),
    }


def compute_tail_probability(z_scores: FloatArray, skewness: FloatArray) -> FloatArray:
    """Approximate the upper tail by the heavier of a gamma and a Poisson distribution with these moments.

    The statistic of a gene with few nonzero cells counts rare coincidences, for which the gamma tail is too
    light.
    """
    clipped = np.maximum(skewness, _MIN_SKEWNESS)
    shape = 4 / clipped**2
    gamma_tail = special.gammaincc(shape, np.maximum(shape + z_scores * np.sqrt(shape), 0))
    rate = 1 / clipped**2
    poisson_tail = special.gammainc(np.maximum(rate + z_scores * np.sqrt(rate), 0), rate)
    skewed_tail = np.maximum(gamma_tail, poisson_tail)
    return np.asarray(np.where(skewness < _MIN_SKEWNESS, special.ndtr(-z_scores), skewed_tail))


def _compute_cumulant_coefficients(
    weights: sparse.csr_array, upper: sparse.csr_array, offsets: NDArray[np.intp], job: _core.Job
) -> FloatArray:
    """Compute the `coefficients` of the Rust type `CellGraph`."""

    def sum_colonies(cell_values: FloatArray) -> FloatArray:
        return np.add.reduceat(cell_values, offsets[:-1])

    squared_weights = weights.power(2)
    degrees, squares, cubes = weights.sum(axis=1), squared_weights.sum(axis=1), weights.power(3).sum(axis=1)
    total, square_total, cube_total = (sum_colonies(values) / 2 for values in (degrees, squares, cubes))
    # Shapes are counted as ordered tuples of edges.
    pairs = {"double": square_total, "path": sum_colonies(degrees**2 - squares)}
    pairs["disjoint"] = total**2 - sum(pairs.values())
    adjacent = sum_colonies(squares * degrees - cubes)
    triangles = sum_colonies(_core.analysis.sum_triangles(to_core_matrix(upper), job))
    stars = sum_colonies(degrees**3 - 3 * squares * degrees + 2 * cubes)
    walks = sum_colonies(degrees * (weights @ degrees) / 2 - squares * degrees) + cube_total
    paths = walks - 3 * triangles
    triples = {
        "triple": cube_total,
        "double and adjacent": 3 * adjacent,
        "triangle": 6 * triangles,
        "double and disjoint": 3 * (square_total * total - cube_total - adjacent),
        "path": 6 * paths,
        "star": stars,
        "path and disjoint": 3 * pairs["path"] * total
        - 6 * adjacent
        - 18 * triangles
        - 3 * stars
        - 12 * paths,
    }
    triples["disjoint"] = total**3 - sum(triples.values())

    cell_counts = np.diff(offsets).astype(np.float64)
    first = _sum_shapes({"edge": (2, [-1])}, {"edge": total}, cell_counts)[:, 0]
    second = _sum_shapes(_TWO_EDGE_SHAPES, pairs, cell_counts)
    third = _sum_shapes(_THREE_EDGE_SHAPES, triples, cell_counts)
    # Convert raw moments to cumulants.
    third[:, :2] -= 3 * first[:, None] * second
    third[:, 0] += 2 * first**3
    second[:, 0] -= first**2
    return np.column_stack([total, first, second, third])


def _sum_shapes(
    shapes: dict[str, tuple[int, list[int]]], shape_weights: dict[str, FloatArray], cell_counts: FloatArray
) -> FloatArray:
    terms = []
    for name, (vertex_count, coefficients) in shapes.items():
        assignment_counts = np.prod(cell_counts[:, None] - np.arange(vertex_count), axis=1)
        mean_weights = shape_weights[name] / np.where(assignment_counts > 0, assignment_counts, np.inf)
        terms.append(np.outer(mean_weights, coefficients))
    return np.asarray(np.sum(terms, axis=0))
