"""Ancestral values of a continuous trait, such as a gene's expression or a score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import ndtri

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.resources import create_job
from cellkin._util.validation import validate_float, validate_instance, validate_integer, validate_seed
from cellkin.analysis.lineage import Lineage, LineageLike, match_annotations, resolve_lineage
from cellkin.analysis.result import AnalysisResult, build_failure_table
from cellkin.errors import InputError
from cellkin.io.annotations import AnnotationSource, read_annotations
from cellkin.tree import to_core_forest
from cellkin.tree.state_tables import build_ancestor_columns

_DEFAULT_DRAW_COUNT = 20
_MAX_DRAW_COUNT = 1000
# The variances are fitted on at most this many draws.
_MAX_FITTED_DRAW_COUNT = 5
# The bounds and the precision of the log ratio of the noise to the variance along a branch of mean length.
_LOG_NOISE_RATIO_BOUNDS = (-10, 12)
_LOG_NOISE_RATIO_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AncestralValues(AnalysisResult, kind="analysis.ancestral_values"):
    """The heritable part of a continuous trait in the ancestors and in the cells.

    Attributes
    ----------
    ancestors
        One row per internal node of the trees: `colony`, the preorder index `node`, its `support`, and the
        `estimate, lower, upper` of the value of the most recent common ancestor of its cells.
    cells
        One row per cell: `colony, cell`, its measured `value`, and the `estimate, lower, upper` of that value
        without its noise.
    rate, noise
        The variance per unit of branch length, and the variance that a cell does not share with any relative.
    column, level
        The arguments of `estimate_ancestral_values`.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);")
    >>> table = pd.DataFrame({"cell": list("abcd"), "score": [1.0, 1.2, 3.0, 3.2]})
    >>> list(ck.analysis.estimate_ancestral_values(tree, table, column="score").ancestors)
    ['colony', 'node', 'support', 'estimate', 'lower', 'upper']
    """

    ancestors: pd.DataFrame
    cells: pd.DataFrame
    rate: float
    noise: float
    column: str
    level: float

    def __repr__(self) -> str:
        heading = (
            f"Ancestral values of {self.column} (rate {self.rate:.3g}, noise {self.noise:.3g}), at the roots"
        )
        roots = self.ancestors[self.ancestors["node"] == 0].drop(columns=["node", "support"])
        return self._format_summary(heading, roots)


def estimate_ancestral_values(
    lineage: LineageLike,
    annotations: AnnotationSource,
    *,
    column: str,
    layer: str | None = None,
    draws: int | None = None,
    trust_trees: bool = False,
    level: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
) -> AncestralValues:
    """Estimate the ancestral values of a continuous trait, under Brownian motion with measurement noise.

    The two variances are fitted by restricted maximum likelihood. For a reconstruction, the values are
    averaged over posterior trees, which the trait does not inform.

    Parameters
    ----------
    lineage
        A reconstruction or its directory, or trees that are treated as true. A branch without a length has
        length 1.
    annotations
        A DataFrame or table file with the columns `cell`, optionally `colony`, and `column`; or an AnnData.
    column
        The column or gene. Its values should be roughly normal, as log-transformed counts are.
    layer
        The layer of an AnnData, or ``"raw"``. By default, `X`.
    draws
        Number of posterior trees per colony, at most 1,000. By default 20.
    trust_trees
        Whether to treat the best trees of a reconstruction as true.
    level
        Level of the intervals, in (0, 1).
    seed
        Seed of the order of the posterior trees, which are drawn with the seed of the reconstruction.
    threads
        Number of threads. By default, the number of cores allocated to the process.

    Returns
    -------
    AncestralValues
        The estimates of ancestors and cells, with their intervals.

    Raises
    ------
    InputError
        If no cell matches, a value is not a number, the values do not vary within any colony, or a branch
        length is negative.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);")
    >>> table = pd.DataFrame({"cell": list("abcd"), "score": [1.0, 1.2, 3.0, 3.2]})
    >>> result = ck.analysis.estimate_ancestral_values(tree, table, column="score")
    >>> float(result.ancestors["estimate"][0].round(2))
    2.1
    """
    level = validate_float("level", level, 0, 1, strict=True)
    draw_count = (
        _DEFAULT_DRAW_COUNT if draws is None else validate_integer("draws", draws, 1, _MAX_DRAW_COUNT)
    )
    rng = np.random.default_rng(validate_seed(seed))
    resolved = resolve_lineage(lineage, trust_trees=trust_trees)
    table = read_annotations(annotations, validate_instance("column", column, str), layer=layer)
    match = match_annotations(resolved, table)
    values = np.where(match.rows < 0, np.nan, table.get_floats([column])[match.rows, 0])
    nodes = resolved.nodes
    by_colony = pd.Series(values).groupby(nodes.cell_colony_indices)
    if np.isinf(values).any() or not (by_colony.max() > by_colony.min()).any():
        raise InputError(f"{column!r} must be finite, and vary within a colony; choose another column")
    if resolved.source is None and (nodes.branch_lengths < 0).any():
        raise InputError(
            "the trees have a negative branch length; make the lengths at least 0, or remove them"
        )

    forests = _draw_forests(resolved, draw_count, threads, rng)
    job = create_job(threads)
    contrast_count = int((by_colony.count() - 1).clip(lower=0).sum())
    rate, noise = _fit_variances(resolved, forests[:_MAX_FITTED_DRAW_COUNT], values, contrast_count, job)
    estimates = to_core_forest(resolved.trees)
    posteriors = [
        _core.traits.compute_brownian_posterior(estimates, forest, values, rate, noise, job)
        for forest in forests
    ]
    means = np.array([posterior["means"] for posterior in posteriors])
    variances = np.mean([posterior["variances"] for posterior in posteriors], axis=0) + means.var(axis=0)
    mean = np.where(np.isfinite(variances), means.mean(axis=0), np.nan)
    margins = ndtri((1 + level) / 2) * np.sqrt(variances)
    intervals = {"estimate": mean, "lower": mean - margins, "upper": mean + margins}
    ancestor_columns = {name: bounds[~nodes.is_leaf] for name, bounds in intervals.items()}
    cell_columns = {name: bounds[nodes.is_leaf] for name, bounds in intervals.items()}
    colony_names = np.array(list(resolved.trees), object)
    unmeasured_colonies = colony_names[by_colony.count().to_numpy() == 0]
    return AncestralValues(
        ancestors=pd.DataFrame(build_ancestor_columns(nodes) | ancestor_columns),
        cells=resolved.build_cell_table().assign(value=values, **cell_columns),
        colonies=pd.DataFrame(
            {
                "colony": colony_names,
                "cells": resolved.cell_counts,
                "draws": 0 if resolved.source is None else draw_count,
            }
        ),
        failures=build_failure_table(
            dict.fromkeys(unmeasured_colonies, f"no cell has a value of {column!r}")
        ),
        notes=(*resolved.notes, *match.notes),
        rate=rate,
        noise=noise,
        column=column,
        level=level,
    )


def _draw_forests(
    lineage: Lineage, draw_count: int, threads: int | None, rng: np.random.Generator
) -> Sequence[_core.Forest | None]:
    """Return one tree per colony for each draw, where None stands for the point estimates."""
    if lineage.source is None:
        return [None]
    samples = lineage.source.sample_trees(lineage.trees, draw_count, threads=threads)
    # The weights of each colony sum to 1, so colony `c` has the cumulative weights from `c` to `c + 1`.
    positions = np.arange(len(samples)) + (rng.permutation(draw_count)[:, None] + 0.5) / draw_count
    return [
        samples.forest.take(indices.tolist())
        for indices in np.searchsorted(samples.weights.cumsum(), positions)
    ]


def _fit_variances(
    lineage: Lineage,
    forests: Sequence[_core.Forest | None],
    values: FloatArray,
    contrast_count: int,
    job: _core.Job,
) -> tuple[float, float]:
    """Maximize the mean restricted log-likelihood over the ratio of the variances, and solve for the rate."""
    estimates = to_core_forest(lineage.trees)
    mean_length = float(np.nan_to_num(lineage.nodes.branch_lengths, nan=1).mean()) or 1.0

    def evaluate_ratio(log_ratio: float) -> tuple[float, float]:
        noise = mean_length * np.exp(log_ratio)
        sums = [
            _core.traits.compute_brownian_posterior(estimates, forest, values, 1, noise, job)
            for forest in forests
        ]
        rate = float(np.mean([result["squared_contrast_sum"] for result in sums]) / contrast_count)
        log_variance_sum = np.mean([result["log_variance_sum"] for result in sums])
        return float(contrast_count * np.log(rate) + log_variance_sum), rate

    log_ratio = minimize_scalar(
        lambda log_ratio: evaluate_ratio(log_ratio)[0],
        bounds=_LOG_NOISE_RATIO_BOUNDS,
        method="bounded",
        options={"xatol": _LOG_NOISE_RATIO_TOLERANCE},
    ).x
    rate = evaluate_ratio(log_ratio)[1]
    return rate, float(rate * mean_length * np.exp(log_ratio))
