"""Topological distances between trees. Leaves are matched by name, and branch lengths are ignored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.resources import create_job
from cellkin._util.validation import validate_bool
from cellkin.errors import InputError
from cellkin.tree import Tree, Trees, to_core_forest, to_core_tree

if TYPE_CHECKING:
    import pandas as pd

# Rust returns scores as float64, which represents every integer below this value exactly.
_MAX_EXACT_INTEGER = 2**53
_DISTANCE_COUNT_COLUMNS = ("rf", "triplets")
_CELL_COUNT_COLUMNS = ("cells", "only_estimated", "only_truth")


def robinson_foulds(
    a: Tree, b: Tree, *, rooted: bool = True, normalize: bool = False, threads: int | None = None
) -> float:
    """Compute the Robinson-Foulds distance: the number of clades that are in exactly one of two trees.

    Trivial clades (single leaves and the whole tree) are not counted, and a single-child node adds no clade.

    Parameters
    ----------
    a, b
        Trees with the same leaf names.
    rooted
        Whether to compare clades. If False, compare the splits of the unrooted trees.
    normalize
        Whether to divide by the total number of clades in `a` and `b`.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    float
        An integer count, or a fraction from 0 to 1 if `normalize` is set. Two star trees are at distance 0.

    Raises
    ------
    InputError
        If the leaf names differ between the trees, or repeat within one.

    Examples
    --------
    >>> a = ck.Tree.from_newick("((a,b),(c,(d,e)));")
    >>> b = ck.Tree.from_newick("(a,(b,(c,(d,e))));")
    >>> ck.robinson_foulds(a, b), ck.robinson_foulds(a, b, rooted=False)
    (2, 0)
    """
    distance, normalized_distance = _core.compare.compute_robinson_foulds(
        to_core_tree(a), to_core_tree(b), validate_bool("rooted", rooted), create_job(threads)
    )
    return normalized_distance if validate_bool("normalize", normalize) else distance


def robinson_foulds_matrix(
    trees: Iterable[Tree] | Iterable[str] | Mapping[Any, Tree],
    *,
    rooted: bool = True,
    threads: int | None = None,
) -> NDArray[np.int32]:
    """Compute the Robinson-Foulds distance between every pair of trees.

    Parameters
    ----------
    trees
        At most 50,000 trees with the same leaf names, as an iterable or as the values of a mapping. An
        iterable of Newick strings is also accepted, and is parsed in parallel.
    rooted
        Whether to compare clades. If False, compare the splits of the unrooted trees.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    numpy.ndarray
        The square matrix of unnormalized distances, in the order of `trees`.

    Raises
    ------
    InputError
        If the leaf names differ between trees, or the matrix exceeds the size limit or the available memory.

    Examples
    --------
    >>> trees = [ck.Tree.from_newick(text) for text in ("((a,b),c);", "((a,c),b);")]
    >>> ck.robinson_foulds_matrix(trees).tolist()
    [[0, 2], [2, 0]]
    """
    if isinstance(trees, Mapping):
        forest = to_core_forest(Trees.from_mapping(trees))
    elif isinstance(trees, Iterable) and not isinstance(trees, str):
        items = list(trees)
        texts = [item for item in items if isinstance(item, str)]
        if len(texts) == len(items):
            forest = _core.compare.parse_newick_texts(texts, create_job(threads))
        else:
            forest = _core.Forest([to_core_tree(tree) for tree in items])
    else:
        raise InputError(f"trees must be a list or mapping of Tree objects; got {type(trees).__name__}")
    flat_matrix = _core.compare.compute_robinson_foulds_matrix(
        forest, validate_bool("rooted", rooted), create_job(threads)
    )
    return flat_matrix.reshape(len(forest), len(forest))


def triplet_distance(a: Tree, b: Tree, *, threads: int | None = None) -> int:
    """Count the sets of three leaves whose rooted topology differs between two trees.

    The count is exact, and takes O(n log n) time for n leaves.

    Parameters
    ----------
    a, b
        Rooted trees with the same leaf names.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    int
        The number of differing triplets. A triplet that is resolved in only one tree differs.

    Raises
    ------
    InputError
        If the leaf names differ between the trees, or repeat within one.

    Examples
    --------
    >>> ck.triplet_distance(ck.Tree.from_newick("((a,b),c);"), ck.Tree.from_newick("(a,b,c);"))
    1
    """
    return _core.compare.compute_triplet_distance(to_core_tree(a), to_core_tree(b), create_job(threads))


def relationship_accuracy(a: Tree, b: Tree, *, threads: int | None = None) -> float:
    """Compute the fraction of leaf pairs that have the same relationship in two trees.

    The relationship of a pair is the number of edges from each leaf to their most recent common ancestor:
    (1, 1) for sisters and (2, 2) for first cousins. Single-child nodes therefore affect the result.

    Parameters
    ----------
    a, b
        Rooted trees with the same leaf names.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    float
        A fraction from 0 to 1. Trees of one leaf score 1.

    Raises
    ------
    InputError
        If the leaf names differ between the trees, or repeat within one.

    References
    ----------
    This is cellkin's definition of the accuracy that Frieda et al. (2017), doi:10.1038/nature20777, report.

    Examples
    --------
    >>> a = ck.Tree.from_newick("((a,b),(c,d));")
    >>> b = ck.Tree.from_newick("((a,c),(b,d));")
    >>> round(ck.relationship_accuracy(a, b), 3)
    0.333
    """
    return _core.compare.compute_relationship_accuracy(to_core_tree(a), to_core_tree(b), create_job(threads))


def score_trees(
    estimated: Mapping[Any, Tree], truth: Mapping[Any, Tree], *, threads: int | None = None
) -> pd.DataFrame:
    """Compute every score for each colony in both mappings, restricted to the cells in both trees.

    A normalized score is NaN if the colony has too few shared cells to define it.
    """
    estimated_trees = Trees.from_mapping(estimated)
    true_trees = Trees.from_mapping(truth)
    colonies = list(estimated_trees)
    if colonies != list(true_trees):
        colonies = [colony for colony in colonies if colony in true_trees]
        estimated_trees = estimated_trees.select(colonies)
        true_trees = true_trees.select(colonies)
    columns = _core.compare.score_trees(
        to_core_forest(estimated_trees), to_core_forest(true_trees), create_job(threads)
    )
    table = build_score_table(colonies, columns, estimated_trees, true_trees)
    # Above about 380,000 cells a triplet count may have been rounded, so its column remains float.
    exact_columns = [
        name for name in _DISTANCE_COUNT_COLUMNS if not (table[name] >= _MAX_EXACT_INTEGER).any()
    ]
    return table.astype(dict.fromkeys(exact_columns, np.int64))


def build_score_table(
    colonies: Sequence[str], columns: _core.compare._ScoreColumns, *compared_trees: Trees
) -> pd.DataFrame:
    """Convert the score columns from Rust to a table.

    Rust returns a row of NaN if a tree has duplicate leaf names. `compared_trees` are searched for that
    tree, so that the error names its colony and the leaf.
    """
    import pandas as pd

    table = pd.DataFrame({"colony": pd.Series(colonies, dtype=str), **dict(columns)})
    for colony in table["colony"][table["cells"].isna()]:
        try:
            for trees in compared_trees:
                trees[colony].subset(trees[colony].leaves)
        except InputError as error:
            raise InputError(f"colony {colony!r}: {error}") from None
    return table.astype(dict.fromkeys(_CELL_COUNT_COLUMNS, np.int64))
