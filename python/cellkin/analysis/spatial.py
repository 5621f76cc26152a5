"""How the spatial distance between cells grows with the time since their common ancestor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_names
from cellkin.analysis.distances import measure_pairs
from cellkin.analysis.ensemble import TreeEnsemble, create_ensemble, validate_level
from cellkin.analysis.lineage import LineageLike, match_annotations
from cellkin.analysis.result import AnalysisResult
from cellkin.errors import InputError
from cellkin.io.anndata_source import is_anndata, open_anndata
from cellkin.io.annotations import AnnotationSource, CellAnnotations, read_annotations
from cellkin.io.cell_join import get_obs_keys
from cellkin.tables.table import Table

_BIN_COUNT = 10
_PAIR_BUDGET = 200_000
_MAX_PAIRS_PER_CELL = 20
# The diffusion coefficient uses each cell and this many following ones in the order of the tree's leaves.
_NEAR_OFFSET_COUNT = 2
# Pairs are dependent, so standard errors are those of contiguous blocks of leaves, which are mostly clades.
_BLOCK_COUNT = 20
_SIMULATED_PAIR_BUDGET = 20_000_000
_SIMULATION_COUNT_RANGE = (32, 200)
_MIN_MODEL_VARIANCE = 1e-9
_DEFAULT_COLUMNS = ("x", "y")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpatialSpread(AnalysisResult, kind="analysis.spatial"):
    """The spatial distance between cells by their relatedness. Times are in the unit of the branch lengths.

    Attributes
    ----------
    curve
        One row per bin of the `time` since the common ancestor: the number of sampled `pairs`, and their root
        mean squared distance as `estimate`, `lower` and `upper`.
    diffusion
        `estimate, lower, upper` of the diffusion coefficient D, such that a lineage's mean squared
        displacement per axis is 2 D t. It is fitted to near relatives.
    level
        The level of the intervals.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "x": [0, 1, 5, 7], "y": 0})
    >>> list(ck.analysis.estimate_spatial_spread(tree, table).diffusion)
    ['estimate', 'lower', 'upper']
    """

    curve: pd.DataFrame
    diffusion: pd.DataFrame
    level: float

    def __repr__(self) -> str:
        estimate, lower, upper = self.diffusion.iloc[0]
        heading = f"Spatial spread: diffusion coefficient {estimate:.3g} ({lower:.3g} to {upper:.3g})"
        return self._format_summary(heading, self.curve)


def estimate_spatial_spread(
    lineage: LineageLike,
    annotations: AnnotationSource,
    *,
    columns: str | Sequence[str] | None = None,
    level: float = 0.95,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> SpatialSpread:
    """Relate the distance between cells to the time since their common ancestor, pooled over colonies.

    The time of a pair is its posterior mean. Squared distance is linear in time under diffusion, so errors in
    the trees then add noise but no bias.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    annotations
        A table with `cell`, optionally `colony`, and `columns`; or an AnnData; or the path of either.
    columns
        The columns of the coordinates, or a key of ``obsm``. The default is ``x`` and ``y``, or if an AnnData
        lacks them, ``obsm["spatial"]``. Cells with a blank are excluded.
    level
        Level of the intervals, in (0, 1).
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
    SpatialSpread
        A colony whose tree has no times is listed in its `failures`.

    Raises
    ------
    InputError
        If an argument is invalid, no tree has times, or no colony has two cells with positions.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "x": [0, 1, 5, 7], "y": 0})
    >>> ck.analysis.estimate_spatial_spread(tree, table).curve["time"].tolist()
    [1.0, 2.0, 3.0]
    """
    level = validate_level(level)
    if columns is not None and not (columns := validate_names("columns", columns)):
        raise InputError("columns must name at least one coordinate")
    ensemble = create_ensemble(
        lineage, draws=draws, trust_trees=trust_trees, seed=seed, threads=threads
    ).require_times()
    values = _read_positions(annotations, columns)
    match = match_annotations(ensemble.lineage, values)
    positions = values.get_floats(values.columns)[match.rows]
    cells = np.flatnonzero((match.rows >= 0) & np.isfinite(positions).all(axis=1))
    ranks, is_near = _sample_pairs(ensemble, cells)
    if not len(ranks):
        raise InputError(f"{values.source}: no colony has two cells with a position; check columns")
    pairs = cells[ranks]
    distances = []
    clock_error = 0.0
    for chunk in ensemble.iterate_chunks():
        distances.append(measure_pairs(chunk, pairs, level)["estimate"])
        # A parabolic shift of the time axis scales recent ages by four times its midpoint value.
        clock_error = 4 * chunk.clock_deviation
    times = np.concatenate(distances) / 2
    if not times[is_near].any():
        raise InputError("the branches between neighboring cells have length 0; pass trees with times")
    squares = np.square(positions[pairs[:, 0]] - positions[pairs[:, 1]]).sum(axis=1)
    blocks = ranks[:, 0] * _BLOCK_COUNT // len(cells)

    bins = np.minimum(times * _BIN_COUNT // times.max(), _BIN_COUNT - 1)
    bins = np.unique(bins, return_inverse=True)[1]
    variances = _simulate_relative_variances(ensemble, pairs, bins, is_near) / positions.shape[1]
    rows = []
    for index, variance in enumerate(variances[:-1]):
        is_in_bin = bins == index
        interval = _estimate_ratio(
            squares[is_in_bin], np.ones(is_in_bin.sum()), blocks[is_in_bin], variance, level
        )
        rows.append((times[is_in_bin].mean(), is_in_bin.sum(), *np.sqrt(interval)))
    # Two lineages separate at twice the rate of one, along each axis.
    exposures = 4 * positions.shape[1] * times[is_near]
    diffusion = _estimate_ratio(
        squares[is_near], exposures, blocks[is_near], variances[-1], level, clock_error
    )
    return SpatialSpread(
        curve=pd.DataFrame(rows, columns=["time", "pairs", "estimate", "lower", "upper"]),
        diffusion=pd.DataFrame([diffusion], columns=["estimate", "lower", "upper"]),
        level=level,
        **ensemble.build_common_fields(match.notes),
    )


def _read_positions(annotations: AnnotationSource, columns: Sequence[str] | None) -> CellAnnotations:
    if is_anndata(annotations):
        with open_anndata(annotations, "annotations") as adata:
            keys = columns or (_DEFAULT_COLUMNS if set(_DEFAULT_COLUMNS) <= set(adata.obs) else ["spatial"])
            if len(keys) == 1 and keys[0] in adata.list_keys("obsm"):
                frame = pd.DataFrame(adata.read_element("obsm", keys[0])).reset_index(drop=True)
                table = Table.from_frame(frame.add_prefix(f"{keys[0]} "), adata.name)
                return CellAnnotations(table=table, keys=get_obs_keys(adata.obs))
    return read_annotations(annotations, columns or _DEFAULT_COLUMNS)


def _simulate_relative_variances(
    ensemble: TreeEnsemble, pairs: NDArray[np.intp], bins: NDArray[np.intp], is_near: NDArray[np.bool_]
) -> FloatArray:
    """Simulate diffusion along one axis on the best trees.

    Returns the squared coefficient of variation of the sum of squared distances in each bin, and then in the
    near pairs. Distant pairs share a few old branches, which the variation between blocks cannot show.
    """
    nodes = ensemble.lineage.nodes
    first_cells = np.cumsum(nodes.is_leaf) - nodes.is_leaf
    end_cells = first_cells + np.concatenate([tree.size for tree in ensemble.lineage.trees.values()])
    deviations = np.sqrt(np.maximum(np.nan_to_num(nodes.branch_lengths, nan=1), 0))
    cell_count = ensemble.cell_offsets[-1]
    generator = np.random.default_rng(ensemble.seed)
    sums = []
    for _ in range(int(np.clip(_SIMULATED_PAIR_BUDGET // len(pairs), *_SIMULATION_COUNT_RANGE))):
        # The step of a branch moves a contiguous range of cells.
        steps = deviations * generator.standard_normal(len(deviations))
        changes = np.bincount(first_cells, steps, cell_count + 1) - np.bincount(end_cells, steps)
        positions = changes.cumsum()
        squares = np.square(positions[pairs[:, 0]] - positions[pairs[:, 1]])
        sums.append([*np.bincount(bins, squares), squares @ is_near])
    return np.asarray(
        np.var(sums, axis=0) / np.maximum(np.square(np.mean(sums, axis=0)), np.finfo(float).tiny)
    )


def _sample_pairs(
    ensemble: TreeEnsemble, cells: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Pair each of `cells` with the next ones, and with some at log-uniform offsets, which span all times.

    Returns the distinct pairs of indices into `cells`, in ascending order, and whether each is a near pair.
    """
    colony_indices = ensemble.lineage.nodes.cell_colony_indices[cells]
    ranks = np.arange(len(cells))[:, None]
    colony_sizes = np.bincount(colony_indices)[colony_indices, None]
    far_count = int(np.clip(_PAIR_BUDGET // max(len(cells), 1), 1, _MAX_PAIRS_PER_CELL))
    exponents = np.random.default_rng(ensemble.seed).random((len(cells), far_count))
    near_partners = ranks + np.arange(1, _NEAR_OFFSET_COUNT + 1)
    partners = np.hstack([near_partners, ranks + (colony_sizes**exponents).astype(np.intp)])
    is_related = partners < np.searchsorted(colony_indices, colony_indices, "right")[:, None]
    first, second = np.divmod(np.unique((ranks * len(cells) + partners)[is_related]), max(len(cells), 1))
    return np.column_stack([first, second]), second - first <= _NEAR_OFFSET_COUNT


def _estimate_ratio(
    numerators: FloatArray,
    denominators: FloatArray,
    blocks: NDArray[np.intp],
    model_variance: float,
    level: float,
    shared_error: float = 0,
) -> FloatArray:
    """Estimate a ratio of sums, with the union of two intervals.

    One is a log-scale t interval from the variation between `blocks`. The other treats the numerator as a
    gamma variable whose squared coefficient of variation is `model_variance`. `shared_error` is a relative
    standard error that is common to all blocks.
    """
    ratio = numerators.sum() / denominators.sum()
    block_count = np.count_nonzero(np.bincount(blocks))
    if block_count < 2 or ratio == 0:
        return np.array([ratio, np.nan, np.nan])
    residuals = np.bincount(blocks, numerators - ratio * denominators) / numerators.sum()
    relative_error = np.sqrt(np.square(residuals).sum() * block_count / (block_count - 1))
    margin = special.stdtrit(block_count - 1, (1 + level) / 2) * np.hypot(relative_error, shared_error)
    shape = 1 / max(model_variance, _MIN_MODEL_VARIANCE)
    factors = shape / special.gammaincinv(shape, [(1 + level) / 2, (1 - level) / 2])
    return np.asarray(
        ratio * np.array([1, min(np.exp(-margin), factors[0]), max(np.exp(margin), factors[1])])
    )
