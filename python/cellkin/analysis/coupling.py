"""Fate coupling: whether cells of two types are closer relatives than chance."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.names import get_natural_sort_key
from cellkin._util.validation import validate_float, validate_instance, validate_integer
from cellkin.analysis.ensemble import TreeEnsemble, create_ensemble
from cellkin.analysis.lineage import LineageLike, match_annotations
from cellkin.analysis.multiple_testing import compute_q_values
from cellkin.analysis.result import AnalysisResult, build_failure_table
from cellkin.errors import InputError, ResourceLimitError
from cellkin.io.annotations import AnnotationSource, CellAnnotations, read_annotations

_MAX_TYPE_COUNT = 200
_MAX_STORED_VALUE_COUNT = 100_000_000
# Every permutation visits every drawn cell. These budgets set the default numbers of both.
_DRAWN_CELL_BUDGET = 100_000
_PERMUTED_CELL_BUDGET = 200_000_000
_MIN_DEFAULT_PERMUTATION_COUNT = 199
# A pair needs a p-value of FDR / pairs to be significant on its own, so more pairs get more permutations.
_PERMUTATION_TARGET_RANGE = (999, 9_999)
COUPLING_FDR = 0.05
_RELATIVE_TOLERANCE = 1e-9
_NO_PAIR_REASON = "the two types share no colony, or no tree distinguishes among their cells"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FateCoupling(AnalysisResult, kind="analysis.coupling"):
    """The shared ancestry of each pair of cell types, against permutations of the labels within colonies.

    Attributes
    ----------
    pairs
        One row per unordered pair of distinct types `first` and `second`, by decreasing `z_score`, which is
        positive if they are closer relatives than chance. `shared_ancestry` is the mean weighted length of
        the branches that two such cells share, as a fraction of the tree's height, and `expected` is its
        mean under permutation. `p_value` is two-sided, and `q_value` adjusts it.
    types
        The same statistics between the `cells` of each `type`: a positive score means that it is clonal.
    column, permutations
        The column of the labels, and the number of permutations.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "type": list("xxyy")})
    >>> ck.analysis.compute_fate_coupling(tree, table, column="type").types["cells"].tolist()
    [2, 2]
    """

    pairs: pd.DataFrame
    types: pd.DataFrame
    column: str
    permutations: int

    def __repr__(self) -> str:
        return self._format_summary(f"Fate coupling of {self.column}", self.pairs)


def compute_fate_coupling(
    lineage: LineageLike,
    annotations: AnnotationSource,
    *,
    column: str,
    permutations: int | None = None,
    size_exponent: float = 0.5,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> FateCoupling:
    """Test whether the cells of each two types share more ancestry than random cells of their colony.

    Each permutation of the labels is applied to all drawn trees. Without lengths, each branch counts as 1.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    annotations
        A table with `cell`, optionally `colony`, and `column`; or an AnnData; or the path of either.
    column
        The column of cell types. Cells with a blank are excluded.
    permutations
        The number of permutations. The default is 999, up to 9,999 for many types, or down to 199 for
        large inputs.
    size_exponent
        A shared branch counts as its length over the fraction of the colony below it to this power, from 0
        to 1. With 0, the statistic is the mean depth of the common ancestor, which the first splits dominate.
    draws
        Posterior trees per colony. The default is 100, or fewer for large inputs.
    trust_trees
        Whether to treat the best trees of a reconstruction as true.
    seed
        The seed of tie-breaking and resampling. The posterior trees depend on the seed of their run.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    FateCoupling
        A pair that cannot be tested is listed in its `failures`.

    Raises
    ------
    InputError
        If an argument is invalid, no cell matches, or there are fewer than 2 or more than 200 types.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "type": list("xxyy")})
    >>> bool(ck.analysis.compute_fate_coupling(tree, table, column="type").pairs["z_score"][0] < 0)
    True
    """
    column = validate_instance("column", column, str)
    size_exponent = validate_float("size_exponent", size_exponent, 0, 1)
    ensemble = create_ensemble(
        lineage,
        draws=draws,
        trust_trees=trust_trees,
        seed=seed,
        threads=threads,
        total_cell_budget=_DRAWN_CELL_BUDGET,
    )
    values = read_annotations(annotations, column)
    match = match_annotations(ensemble.lineage, values)
    type_names, labels = _encode_labels(values, match.rows)
    type_count = len(type_names)
    permutations = _resolve_permutation_count(permutations, ensemble, type_count)
    sums = np.zeros((permutations + 1, type_count, type_count))
    for chunk in ensemble.iterate_chunks():
        chunk_labels = labels[chunk.cells].view(np.uint32)
        flat = chunk.core.sum_shared_ancestry(
            chunk_labels, type_count, permutations, size_exponent, chunk.job
        )
        sums += flat.reshape(sums.shape)

    first, second = np.triu_indices(type_count)
    pair_counts = _count_pairs(ensemble, labels, type_count)[first, second]
    statistics = (sums[:, first, second] + sums[:, second, first]) / np.where(pair_counts > 0, pair_counts, 1)
    table = pd.DataFrame(
        {"first": type_names[first], "second": type_names[second], **_test_statistics(statistics)}
    )
    is_tested = table["z_score"].notna()
    pairs = table[is_tested & (first != second)]
    if pairs.empty:
        raise InputError(f"{values.source}: no pair of {column!r} can be tested: {_NO_PAIR_REASON}")
    types = table[is_tested & (first == second)].drop(columns="second").rename(columns={"first": "type"})
    types.insert(1, "cells", np.bincount(labels[labels >= 0])[first[types.index]])
    failed = table[~is_tested & (first != second)]
    pairs = _add_q_values(pairs)
    fields = ensemble.build_common_fields([*match.notes, *_describe_resolution(pairs, permutations)])
    failed_names = [
        f"{first} and {second}" for first, second in zip(failed["first"], failed["second"], strict=True)
    ]
    fields["failures"] = build_failure_table(dict.fromkeys(failed_names, _NO_PAIR_REASON), "pair")
    return FateCoupling(
        pairs=pairs.sort_values("z_score", ascending=False, ignore_index=True),
        types=_add_q_values(types).reset_index(drop=True),
        column=column,
        permutations=permutations,
        **fields,
    )


def _encode_labels(
    values: CellAnnotations, rows: NDArray[np.intp]
) -> tuple[pd.Index[str], NDArray[np.int32]]:
    """Return the types of the matched cells in natural order, and each cell's index among them, or -1."""
    (column,) = values.columns
    texts = pd.Index(values.get_column(column).get_texts(column), dtype="str")
    matched_texts = texts[rows[rows >= 0]].dropna().unique()
    names = sorted((name for name in matched_texts if name.strip()), key=get_natural_sort_key)
    if not 2 <= len(names) <= _MAX_TYPE_COUNT:
        raise InputError(
            f"{values.source}: the trees' cells have {len(names):,} distinct values of {column!r}; "
            f"choose a column with 2 to {_MAX_TYPE_COUNT} cell types"
        )
    type_names = pd.Index(names, dtype="str")
    return type_names, np.where(rows < 0, -1, type_names.get_indexer(texts)[rows]).astype(np.int32)


def _resolve_permutation_count(permutations: int | None, ensemble: TreeEnsemble, type_count: int) -> int:
    if permutations is None:
        affordable = _PERMUTED_CELL_BUDGET // (ensemble.draw_count * ensemble.cell_offsets[-1])
        target = np.clip(_count_required_permutations(math.comb(type_count, 2)), *_PERMUTATION_TARGET_RANGE)
        affordable = min(affordable, _MAX_STORED_VALUE_COUNT // 10 // type_count**2)
        return int(np.clip(affordable, _MIN_DEFAULT_PERMUTATION_COUNT, target))
    permutations = validate_integer("permutations", permutations, 2, 1_000_000)
    if permutations * type_count**2 > _MAX_STORED_VALUE_COUNT:
        raise ResourceLimitError(
            f"permutations={permutations:,} is too many for {type_count} types; pass at most "
            f"{_MAX_STORED_VALUE_COUNT // type_count**2:,}"
        )
    return permutations


def _count_required_permutations(pair_count: int) -> int:
    """Count the permutations at which the smallest two-sided p-value is significant among `pair_count`."""
    return math.ceil(2 * pair_count / COUPLING_FDR)


def _describe_resolution(pairs: pd.DataFrame, permutation_count: int) -> list[str]:
    """Return a note if a pair exceeds every permutation and is still not significant."""
    is_limited = (pairs["p_value"] <= 2 / (permutation_count + 1)) & (pairs["q_value"] > COUPLING_FDR)
    if not is_limited.any():
        return []
    return [
        f"{is_limited.sum():,} of the pairs exceed all {permutation_count:,} permutations, but have a "
        f"q-value above {COUPLING_FDR}; raise permutations to {_count_required_permutations(len(pairs)):,}."
    ]


def _count_pairs(ensemble: TreeEnsemble, labels: NDArray[np.int32], type_count: int) -> FloatArray:
    """Count the ordered pairs of distinct cells by type, with each colony weighted as in the kernel."""
    nodes = ensemble.lineage.nodes
    keys = (nodes.cell_colony_indices * type_count + labels)[labels >= 0]
    counts = np.bincount(keys, minlength=nodes.colony_count * type_count).reshape(-1, type_count)
    weighted_counts = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return np.asarray(weighted_counts.T @ counts - np.diag(weighted_counts.sum(axis=0)))


def _test_statistics(statistics: FloatArray) -> dict[str, FloatArray]:
    """Compare the first row of `statistics` with the others, which are its permutations."""
    observed, permuted = statistics[0], statistics[1:]
    expected = permuted.mean(axis=0)
    deviations = permuted.std(axis=0, ddof=1)
    tolerances = _RELATIVE_TOLERANCE * expected
    upper_counts = (statistics >= observed - tolerances).sum(axis=0)
    lower_counts = (statistics <= observed + tolerances).sum(axis=0)
    return {
        "z_score": (observed - expected) / np.where(deviations > tolerances, deviations, np.nan),
        "p_value": np.minimum(2 * np.minimum(upper_counts, lower_counts) / len(statistics), 1),
        "shared_ancestry": observed,
        "expected": expected,
    }


def _add_q_values(table: pd.DataFrame) -> pd.DataFrame:
    table = table.copy()
    table.insert(list(table).index("p_value") + 1, "q_value", compute_q_values(table["p_value"].to_numpy()))
    return table
