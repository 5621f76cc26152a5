"""The heritability of genes and scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin._util.validation import validate_float
from cellkin.analysis.autocorrelation import CellGraph
from cellkin.analysis.ensemble import TreeEnsemble, compute_offsets, create_ensemble
from cellkin.analysis.lineage import LineageLike, match_annotations
from cellkin.analysis.modules import Modules, find_modules
from cellkin.analysis.multiple_testing import compute_q_values
from cellkin.analysis.neighbors import GRAPH_CELL_BUDGET, build_neighbor_graph
from cellkin.analysis.result import AnalysisResult, build_failure_table
from cellkin.errors import InputError
from cellkin.io.annotations import AnnotationSource, CellAnnotations, read_annotations

_BLOCK_ENTRY_COUNT = 10_000_000
# Selecting a block of columns scans a whole CSR matrix.
_MAX_CSR_BLOCK_COUNT = 32
_MIN_CELL_COUNT = 4
_LISTED_MODULE_FEATURE_COUNT = 10
_CONSTANT_REASON = "the feature is constant within each colony, or too few related cells have a value"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Heritability(AnalysisResult, kind="analysis.heritability"):
    """The phylogenetic autocorrelation of each feature, and modules of co-inherited features.

    Attributes
    ----------
    features
        One row per tested `feature`, the most significant first: `autocorrelation` (Moran's I), its
        `expected` value under permutation, `z_score`, `p_value`, `q_value`, and its `module`, or 0.
    modules
        One row per `module`: its number of `features`, and the `top_features`.
    correlations
        The correlation of the inherited components of the clustered features, in dendrogram order. Column
        ``i`` belongs to the `feature` of row ``i``.
    cells
        `colony`, `cell`, and the mean standardized value of each module, such as `module_1`.
    fdr
        The false discovery rate at which features were selected for modules.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "gene": [1, 2, 8, 9], "flat": 0})
    >>> ck.analysis.compute_heritability(tree, table).failures["feature"].tolist()
    ['flat']
    """

    features: pd.DataFrame
    modules: pd.DataFrame
    correlations: pd.DataFrame
    cells: pd.DataFrame
    fdr: float

    def __repr__(self) -> str:
        count = (self.features["q_value"] <= self.fdr).sum()
        heading = f"Heritability: {count:,} of {len(self.features):,} features at q <= {self.fdr:g}"
        return self._format_summary(heading, self.features)


def compute_heritability(
    lineage: LineageLike,
    annotations: AnnotationSource,
    *,
    features: str | Sequence[str] | None = None,
    layer: str | None = None,
    neighbor_count: int | None = None,
    fdr: float = 0.05,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> Heritability:
    """Test whether near relatives have more similar values than other cells of their colony.

    The statistic is Moran's I on the graph of `find_tree_neighbors`, averaged over the trees. Its p-value is
    one-sided, from the first three moments under permutation within colonies. A sparse matrix stays sparse.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    annotations
        A table with `cell`, optionally `colony`, and values; or an AnnData; or the path of either. Normalize
        counts for sequencing depth first.
    features
        The columns or genes to test. The default is every gene, or without genes every numeric column.
    layer
        The matrix of an AnnData: None for X, a key of `layers`, or ``"raw"``.
    neighbor_count
        Neighbors per cell in each tree. The default is 10, or a quarter of a smaller colony.
    fdr
        The false discovery rate at which features enter modules.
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
    Heritability
        A constant feature is listed in its `failures`.

    Raises
    ------
    InputError
        If an argument is invalid, no cell matches, or no feature can be tested.

    References
    ----------
    Moran (1950), Biometrika 37, 17-23.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "gene": [1, 2, 8, 9]})
    >>> ck.analysis.compute_heritability(tree, table).features["autocorrelation"].round(2).tolist()
    [0.96]
    """
    fdr = validate_float("fdr", fdr, 0, 1, strict=True)
    ensemble = create_ensemble(
        lineage,
        draws=draws,
        trust_trees=trust_trees,
        seed=seed,
        threads=threads,
        total_cell_budget=GRAPH_CELL_BUDGET,
    )
    values = read_annotations(annotations, features, layer=layer)
    if features is not None:
        columns = list(values.table.columns)
    else:
        columns = [] if values.gene_names else values.find_numeric_columns()
    if not (names := [*columns, *values.gene_names]):
        raise InputError(f"{values.source} has no numeric column; for labels, use compute_fate_coupling")
    match = match_annotations(ensemble.lineage, values)
    neighbors = build_neighbor_graph(ensemble, match.rows >= 0, neighbor_count).probabilities
    tester = _FeatureTester(ensemble, values, match.rows, neighbors)
    graph = tester.build_graph(match.rows >= 0)
    statistics = tester.test_features(graph, columns)

    table = pd.DataFrame(statistics, columns=["autocorrelation", "expected", "z_score", "p_value"])
    table.insert(0, "feature", names)
    is_failed = table["p_value"].isna()
    if is_failed.all():
        raise InputError(f"{values.source}: feature {names[0]!r}: {_CONSTANT_REASON}; choose another feature")
    failures = build_failure_table(dict.fromkeys(table["feature"][is_failed], _CONSTANT_REASON), "feature")
    table = table[~is_failed].sort_values(["p_value", "z_score"], ascending=[True, False], ignore_index=True)
    table["q_value"] = compute_q_values(table["p_value"].to_numpy())

    heritable = table["feature"][(table["q_value"] <= fdr) & (table["autocorrelation"] > 0)].tolist()
    modules = find_modules(graph, values, match.rows[graph.cells], heritable)
    table["module"] = (
        pd.Series(modules.labels, modules.features).reindex(table["feature"], fill_value=0).array
    )
    scores = np.full((modules.scores.shape[1], len(match.rows)), np.nan, np.float32)
    scores[:, graph.cells] = modules.scores.T
    notes = list(match.notes)
    if not values.gene_names and (skipped := sorted(set(values.columns) - set(columns))):
        notes.append(f"Columns that are not all numbers were not tested: {format_list(skipped)}.")
    if 0 < len(modules.features) < len(heritable):
        notes.append(f"Modules were formed from the {len(modules.features):,} most significant features.")
    fields = ensemble.build_common_fields(notes)
    fields["failures"] = failures
    return Heritability(
        features=table,
        modules=_build_module_table(table),
        correlations=_build_correlation_table(modules),
        cells=ensemble.build_cell_table(**{f"module_{number}": row for number, row in enumerate(scores, 1)}),
        fdr=fdr,
        **fields,
    )


@dataclass(frozen=True, eq=False)
class _FeatureTester:
    """Tests features in blocks. `rows` has the annotation row of each cell, or -1."""

    ensemble: TreeEnsemble
    annotations: CellAnnotations
    rows: NDArray[np.intp]
    neighbors: sparse.csr_array

    def build_graph(self, is_measured: NDArray[np.bool_]) -> CellGraph:
        colony_indices = self.ensemble.lineage.nodes.cell_colony_indices
        return CellGraph.from_neighbors(self.neighbors, is_measured, colony_indices, self.ensemble.job)

    def test_features(self, graph: CellGraph, columns: list[str]) -> FloatArray:
        """Test `columns` and then the genes. A feature with missing values uses its measured cells only."""
        results = []
        for block in self._iterate_blocks(columns):
            statistics = graph.test_features(block, self.rows, self.ensemble.job)
            for missing_rows, indices in _group_by_missing_rows(block).items():
                is_measured = (self.rows >= 0) & ~np.isin(self.rows, np.frombuffer(missing_rows, np.intp))
                if is_measured.sum() >= _MIN_CELL_COUNT:
                    subgraph = self.build_graph(is_measured)
                    statistics[indices] = subgraph.test_features(
                        block[:, indices], self.rows, self.ensemble.job
                    )
            results.append(statistics)
        return np.concatenate(results)

    def _iterate_blocks(self, columns: list[str]) -> Iterator[sparse.csc_array]:
        dense_width = max(_BLOCK_ENTRY_COUNT // len(self.annotations), 1)
        for start in range(0, len(columns), dense_width):
            yield sparse.csc_array(self.annotations.get_floats(columns[start : start + dense_width]))
        genes = self.annotations.gene_matrix
        if isinstance(genes, np.ndarray):
            for start in range(0, genes.shape[1], dense_width):
                yield sparse.csc_array(genes[:, start : start + dense_width].astype(np.float64))
        elif genes is not None:
            for start, end in pairwise(_find_block_edges(genes)):
                block = sparse.csc_array(genes[:, start:end])
                block.sum_duplicates()
                yield block


def _find_block_edges(genes: sparse.csr_array | sparse.csc_array) -> NDArray[np.intp]:
    """Divide the columns into blocks with similar numbers of entries."""
    if genes.format == "csc":
        blocks = genes.indptr[:-1] // _BLOCK_ENTRY_COUNT
    else:
        stride = 1 + genes.nnz // _BLOCK_ENTRY_COUNT
        offsets = stride * compute_offsets(np.bincount(genes.indices[::stride], minlength=genes.shape[1]))
        blocks = offsets[:-1] // max(_BLOCK_ENTRY_COUNT, genes.nnz // _MAX_CSR_BLOCK_COUNT)
    return np.append(np.unique(blocks, return_index=True)[1], genes.shape[1])


def _group_by_missing_rows(block: sparse.csc_array) -> dict[bytes, list[int]]:
    """Group the columns that have non-finite entries by the row indices of those entries."""
    entries = np.flatnonzero(~np.isfinite(block.data))
    entry_columns = np.searchsorted(block.indptr, entries, "right") - 1
    columns, starts = np.unique(entry_columns, return_index=True)
    groups = defaultdict(list)
    for column, rows in zip(columns, np.split(block.indices[entries], starts)[1:], strict=True):
        groups[rows.astype(np.intp).tobytes()].append(column)
    return groups


def _build_module_table(features: pd.DataFrame) -> pd.DataFrame:
    members = features[features["module"] > 0].groupby("module")["feature"]
    top_features = members.agg(lambda names: ", ".join(names.head(_LISTED_MODULE_FEATURE_COUNT)))
    return pd.DataFrame(
        {"features": members.size(), "top_features": top_features.astype("str")}
    ).reset_index()


def _build_correlation_table(modules: Modules) -> pd.DataFrame:
    # Feature names would not be safe as column names: one may be "feature".
    table = pd.DataFrame(modules.correlations).rename(columns=str)
    table.insert(0, "feature", pd.Series(modules.features, dtype="str"))
    return table
