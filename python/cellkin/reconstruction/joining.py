"""Neighbor joining and UPGMA on distance matrices that the caller provides."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cellkin import _core
from cellkin._util.formatting import format_list
from cellkin._util.resources import create_job, require_memory
from cellkin._util.validation import validate_names, validate_seed
from cellkin.errors import InputError, ResourceLimitError
from cellkin.reconstruction.distance import Distances
from cellkin.recording import Recording
from cellkin.tree import Tree, Trees

type MatrixLike = ArrayLike | pd.DataFrame | Distances


def neighbor_joining(
    matrix: MatrixLike, names: Iterable[object] | None = None, *, seed: int = 0, threads: int | None = None
) -> Tree:
    """Build the exact neighbor-joining tree of a distance matrix.

    Parameters
    ----------
    matrix
        A symmetric matrix with a zero diagonal and at most 50,000 rows, either square or condensed as by
        `scipy.spatial.distance.pdist`.
    names
        The leaf name of each row. The default is the labels of a DataFrame or `Distances`, and otherwise
        ``"0"``, ``"1"``, and so on.
    seed
        Ties are broken by a hash of the names and this seed.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    Tree
        The unrooted tree, represented with three children at its root. Negative branch lengths are set
        to 0. For a tree that is rooted on the founder, use `reconstruct`.

    Raises
    ------
    InputError
        If `matrix` is not a valid distance matrix or is too large, or `names` is not one distinct name
        per row.

    Examples
    --------
    >>> tree = ck.neighbor_joining([2, 7, 7, 7, 7, 2], list("abcd"))
    >>> ck.robinson_foulds(tree, ck.Tree.from_newick("((a,b),(c,d));"), rooted=False)
    0
    """
    return _join_matrix(matrix, names, seed, threads, is_average_linkage=False)


def upgma(
    matrix: MatrixLike, names: Iterable[object] | None = None, *, seed: int = 0, threads: int | None = None
) -> Tree:
    """Build the average-linkage (UPGMA) tree of a distance matrix.

    Parameters
    ----------
    matrix
        A square or condensed distance matrix, as in `neighbor_joining`.
    names
        The leaf name of each row, as in `neighbor_joining`.
    seed
        Ties are broken by a hash of the names and this seed.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    Tree
        The rooted ultrametric tree. All leaves have equal weight, and the height of a node is half the mean
        distance between its two subtrees.

    Raises
    ------
    InputError
        If `matrix` is not a valid distance matrix or is too large, or `names` is not one distinct name
        per row.

    Examples
    --------
    >>> float(ck.upgma([2, 6, 10], list("abc")).root_distance.max())
    4.0
    """
    return _join_matrix(matrix, names, seed, threads, is_average_linkage=True)


def neighbor_joining_batch(
    matrices: ArrayLike, names: Iterable[object] | None = None, *, seed: int = 0, threads: int | None = None
) -> Trees:
    """Build the neighbor-joining tree of each matrix in a stack, in one call.

    Parameters
    ----------
    matrices
        Square or condensed distance matrices of equal size, stacked along the first axis.
    names
        The leaf name of each row, shared by all matrices. The default is ``"0"``, ``"1"``, and so on.
    seed
        Ties are broken by a hash of the names and this seed.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    Trees
        The trees that `neighbor_joining` returns, with the matrix indices as keys.

    Raises
    ------
    InputError
        If a matrix is not a valid distance matrix, or `names` is not one distinct name per row.

    Examples
    --------
    >>> list(ck.neighbor_joining_batch([[2, 7, 7], [7, 7, 2]]))
    ['0', '1']
    """
    stack = _as_numeric_array("matrices", matrices)
    if stack.ndim < 2:
        raise InputError(f"matrices must be a stack of square or condensed matrices; got shape {stack.shape}")
    forest = _join_stack(stack, names, seed, threads, is_average_linkage=False)
    return Trees(list(map(str, range(len(stack)))), forest, "distance")


def _join_matrix(
    matrix: MatrixLike,
    names: Iterable[object] | None,
    seed: int,
    threads: int | None,
    *,
    is_average_linkage: bool,
) -> Tree:
    labels: Iterable[object] | None = None
    if isinstance(matrix, Recording):
        raise InputError("matrix must be a distance matrix; got a recording; call reconstruct or distances")
    if isinstance(matrix, Distances):
        labels = matrix.cells
    elif isinstance(matrix, pd.DataFrame):
        labels, matrix = _align_columns(matrix)
    stack = _as_numeric_array("matrix", matrix)[None]
    leaf_names = labels if names is None else names
    forest = _join_stack(stack, leaf_names, seed, threads, is_average_linkage=is_average_linkage)
    return Tree(forest.get(0), "distance")


def _align_columns(frame: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Return the labels of `frame`, and `frame` with its columns in the order of its rows."""
    row_labels = [str(label) for label in frame.index]
    column_labels = [str(label) for label in frame.columns]
    if len(row_labels) != len(column_labels) or row_labels == column_labels:
        return row_labels, frame
    if sorted(row_labels) == sorted(column_labels):
        column_indices = {label: index for index, label in enumerate(column_labels)}
        return row_labels, frame.iloc[:, [column_indices[label] for label in row_labels]]
    if isinstance(frame.index, pd.RangeIndex):
        return column_labels, frame
    if isinstance(frame.columns, pd.RangeIndex):
        return row_labels, frame
    unmatched_labels = format_list(sorted(set(row_labels) ^ set(column_labels)))
    raise InputError(
        f"the row and column labels of matrix differ in {unmatched_labels}; label both with the same cells"
    )


def _as_numeric_array(name: str, matrix: MatrixLike) -> NDArray[Any]:
    """Convert `matrix` without copying a numeric array. Masked entries become NaN."""
    try:
        is_masked = isinstance(matrix, np.ma.MaskedArray)
        values = np.ma.filled(np.ma.asarray(matrix, float), np.nan) if is_masked else np.asarray(matrix)
        if values.dtype.kind in "biufO":
            return values.astype(np.float64) if values.dtype.kind == "O" else values
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"{name} must contain only numbers, in rows of equal length")


def _join_stack(
    stack: NDArray[Any],
    names: Iterable[object] | None,
    seed: int,
    threads: int | None,
    *,
    is_average_linkage: bool,
) -> _core.Forest:
    leaf_count = _infer_leaf_count(stack.shape[1:])
    if leaf_count > _core.joining.MAX_ROWS:
        raise ResourceLimitError(
            f"matrix must have at most {_core.joining.MAX_ROWS:,} rows; got {leaf_count:,}; use a subset"
        )
    if stack.ndim == 3 and stack.strides[1] < stack.strides[2]:
        # pandas is column-major. Transposing a symmetric matrix makes it row-major without a copy.
        stack = stack.transpose(0, 2, 1)
    dtype = np.float32 if stack.dtype == np.float32 else np.float64
    if not (stack.dtype == dtype and stack.flags.c_contiguous and stack.flags.aligned):
        require_memory("a floating-point copy of the matrix", stack.size * dtype().itemsize)
        stack = stack.astype(dtype, order="C")
    flat_matrices = stack.reshape(len(stack), math.prod(stack.shape[1:]))
    leaf_names = _resolve_leaf_names(names, leaf_count)
    return _core.joining.join_matrices(
        flat_matrices, leaf_names, is_average_linkage, validate_seed(seed), create_job(threads)
    )


def _infer_leaf_count(shape: tuple[int, ...]) -> int:
    if len(shape) == 2 and shape[0] == shape[1] > 0:
        return shape[0]
    if len(shape) == 1 and math.comb(leaf_count := math.isqrt(2 * shape[0]) + 1, 2) == shape[0]:
        return leaf_count
    raise InputError(f"matrix must be n by n, or condensed to n(n-1)/2 values; got shape {shape}")


def _resolve_leaf_names(names: Iterable[object] | None, leaf_count: int) -> list[str]:
    if names is None:
        return list(map(str, range(leaf_count)))
    leaf_names = validate_names("names", names)
    if len(leaf_names) != leaf_count:
        raise InputError(f"names must have one name per matrix row ({leaf_count:,}); got {len(leaf_names):,}")
    if "" in leaf_names:
        raise InputError(f"names[{leaf_names.index('')}] is empty; give each row a name")
    if len(set(leaf_names)) < leaf_count:
        [(duplicate, _)] = Counter(leaf_names).most_common(1)
        raise InputError(f"names contains {duplicate!r} more than once; give each row a distinct name")
    return leaf_names
