"""Lineages through time, and growth rates corrected for sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_float
from cellkin.analysis.birth_death import (
    BIN_EDGES,
    UNKNOWN_SAMPLING_PRIOR,
    SplitCounts,
    fit_birth_death,
)
from cellkin.analysis.ensemble import (
    DEFAULT_DRAW_COUNT,
    concatenate_columns,
    create_ensemble,
    summarize_draws,
    validate_level,
)
from cellkin.analysis.lineage import LineageLike
from cellkin.analysis.result import AnalysisResult
from cellkin.errors import InputError

_SAMPLE_COUNT = 400
_MIN_SAMPLING_FRACTION = 1e-12
# The normal prior of log(birth rate / net growth rate). Death makes it positive, and regular cycles negative.
_TURNOVER_MEAN = 0.1
_TURNOVER_DEVIATION = 0.5
# The model has exponential cell cycles. With regular ones and sparse sampling, it overestimates the log
# growth rate by up to 0.12. The regularity is unknown, so the bias has this mean and standard deviation.
_MODEL_BIAS = 0.06
_MODEL_DEVIATION = 0.04
_UNKNOWN_SAMPLING_NOTE = (
    "The sampling fraction was estimated from the shape of the trees; pass sampling_fraction if it is known."
)
_SYNCHRONOUS_NOTE = (
    "The branch lengths are generations, so the rate follows from their number, or from the cell count and "
    "sampling_fraction if that is given. Without it, no cell is assumed to have died."
)


class _GrowthSamples(NamedTuple):
    """Posterior samples. The axes are sample, colony, and for `populations` time."""

    rates: FloatArray
    fractions: FloatArray
    populations: FloatArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Growth(AnalysisResult, kind="analysis.growth"):
    """The growth of each colony, with time from 0 at its founder to 1 at its last cell.

    Attributes
    ----------
    lineages
        `colony, time, estimate, lower, upper`: the number of ancestors of the sampled cells.
    population
        The same columns for the number of all living cells, sampled or not.
    rates
        `colony, estimate, lower, upper`: the net growth rate per duration of the experiment. `doublings` is
        the estimate over ln 2, and `sampling_fraction` is the given or estimated one. `duration` is the
        height of the tree in its own unit.
    level
        The level of the intervals.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> ck.analysis.estimate_growth(tree).rates["duration"].tolist()
    [4.0]
    """

    lineages: pd.DataFrame
    population: pd.DataFrame
    rates: pd.DataFrame
    level: float

    def __repr__(self) -> str:
        heading = f"Net growth rate per duration of the experiment, with {100 * self.level:g}% intervals"
        return self._format_summary(heading, self.rates)


def estimate_growth(
    lineage: LineageLike,
    *,
    sampling_fraction: float | Mapping[str, float] | None = None,
    level: float = 0.95,
    draws: int | None = None,
    trust_trees: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> Growth:
    """Count lineages through time, and fit a birth-death process with sampling to each colony.

    Parameters
    ----------
    lineage
        A reconstruction, whose posterior is integrated over; or trees, a TreeData or a path to either.
    sampling_fraction
        The fraction of the living cells that are in the tree, or a mapping from colony to that fraction. The
        default estimates it from the trees, which widens the intervals.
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
    Growth
        A colony whose tree has no times is listed in its `failures`.

    Raises
    ------
    InputError
        If an argument is invalid, or no tree has times.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> lineages = ck.analysis.estimate_growth(tree).lineages.set_index("time")
    >>> lineages.loc[[0.1, 0.4, 0.6, 1], "estimate"].tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    level = validate_level(level)
    ensemble = create_ensemble(
        lineage, draws=draws, trust_trees=trust_trees, seed=seed, threads=threads
    ).require_times()
    colony_names = list(ensemble.lineage.trees)
    fractions = None if sampling_fraction is None else _resolve_fractions(sampling_fraction, colony_names)
    # All colonies share the deviates, so that the result of one does not depend on the others.
    deviates = np.random.default_rng(ensemble.seed).standard_normal((_SAMPLE_COUNT // 2, 1, 3))
    deviates = np.concatenate([deviates, -deviates])
    notes = [_UNKNOWN_SAMPLING_NOTE] if fractions is None else []
    lineages, populations, rates = [], [], []
    for chunk in ensemble.iterate_chunks():
        counts = SplitCounts.from_chunk(chunk)
        if chunk.clock_deviation:
            counts = _add_clock_uncertainty(counts, chunk.clock_deviation, ensemble.seed)
        lineage_counts = counts.count_lineages().round()
        chunk_fractions = None if fractions is None else fractions[chunk.colonies]
        durations = chunk.split_draws(chunk.core.compute_heights(chunk.job)).mean(axis=0)
        if chunk.unit == "generations":
            samples = _compute_synchronous_growth(lineage_counts, durations, chunk_fractions)
            notes = [_SYNCHRONOUS_NOTE]
        else:
            samples = _sample_growth(counts, chunk_fractions, deviates)
        lineages.append(summarize_draws(lineage_counts, level))
        populations.append(summarize_draws(samples.populations, level))
        summary = summarize_draws(samples.rates, level)
        summary["doublings"] = summary["estimate"] / np.log(2)
        summary["sampling_fraction"] = np.median(samples.fractions, axis=0)
        summary["duration"] = durations
        rates.append(summary)
    colony_indices = np.arange(len(colony_names))
    grid = {
        "colony": ensemble.get_colony_names(colony_indices.repeat(len(BIN_EDGES))),
        "time": np.tile(BIN_EDGES, len(colony_names)),
    }
    return Growth(
        lineages=pd.DataFrame(grid | concatenate_columns(lineages)),
        population=pd.DataFrame(grid | concatenate_columns(populations)),
        rates=pd.DataFrame(
            {"colony": ensemble.get_colony_names(colony_indices), **concatenate_columns(rates)}
        ),
        level=level,
        **ensemble.build_common_fields(notes),
    )


def _sample_growth(counts: SplitCounts, fractions: FloatArray | None, deviates: FloatArray) -> _GrowthSamples:
    """Fit each tree, and turn each row of standard normal `deviates` into a sample of its fit."""
    if fractions is None:
        prior: tuple[FloatArray | float, float] = UNKNOWN_SAMPLING_PRIOR
    else:
        prior = np.log(fractions) + _TURNOVER_MEAN, _TURNOVER_DEVIATION
    # Synchronous divisions come in bursts, which would outweigh the prior if they counted as independent.
    fit = fit_birth_death(counts, *prior, fit_birth_death(counts, *prior).dispersions)
    draw_indices = np.arange(len(deviates)) * len(counts.events) // len(deviates)
    covariances = fit.covariances + np.diag([_MODEL_DEVIATION**2, 0])
    errors = np.matvec(np.linalg.cholesky(covariances)[draw_indices], deviates[..., :2])
    rates, sampling = np.moveaxis(np.exp(fit.log_parameters[draw_indices] + errors), -1, 0)
    if fractions is None:
        fractions = np.minimum(sampling / np.exp(_TURNOVER_MEAN + _TURNOVER_DEVIATION * deviates[..., 2]), 1)
    fractions = np.broadcast_to(fractions, sampling.shape)
    populations = counts.count_lineages().round()[draw_indices] / _compute_survival(
        rates, sampling, fractions
    )
    return _GrowthSamples(rates * np.exp(-_MODEL_BIAS * np.maximum(1 - sampling, 0)), fractions, populations)


def _compute_synchronous_growth(
    lineage_counts: FloatArray, generations: FloatArray, fractions: FloatArray | None
) -> _GrowthSamples:
    """Compute the growth of colonies that multiply by a constant factor at the start of each generation."""
    cell_counts = lineage_counts[..., -1]
    if fractions is None:
        fractions = np.minimum(cell_counts * np.exp2(-generations), 1)
    fractions = np.broadcast_to(np.maximum(fractions, _MIN_SAMPLING_FRACTION), cell_counts.shape)
    rates = np.log(cell_counts / fractions)
    elapsed = np.minimum(np.ceil((BIN_EDGES * generations[:, None]).round(9)) / generations[:, None], 1)
    return _GrowthSamples(rates, fractions, np.maximum(np.exp(rates[..., None] * elapsed), lineage_counts))


def _add_clock_uncertainty(counts: SplitCounts, deviation: float, seed: int) -> SplitCounts:
    draw_count = len(counts.events)
    curve_count = max(draw_count, DEFAULT_DRAW_COUNT)
    shifts = deviation * special.ndtri(np.arange(0.5, curve_count) / curve_count)
    return counts.distort_clock(np.random.default_rng(seed).permutation(curve_count) % draw_count, shifts)


def _resolve_fractions(sampling_fraction: float | Mapping[str, float], colonies: list[str]) -> FloatArray:
    if isinstance(sampling_fraction, Mapping | pd.Series):
        by_name = {str(colony): value for colony, value in sampling_fraction.items()}
        if missing := [colony for colony in colonies if colony not in by_name]:
            raise InputError(f"sampling_fraction has no entry for colony {missing[0]!r}; give one per colony")
        values = [by_name[colony] for colony in colonies]
    else:
        values = [sampling_fraction] * len(colonies)
    return np.array(
        [validate_float("sampling_fraction", value, _MIN_SAMPLING_FRACTION, 1) for value in values]
    )


def _compute_survival(rates: FloatArray, sampling: FloatArray, fractions: FloatArray) -> FloatArray:
    """Compute the probability that a cell at each of `BIN_EDGES` has a sampled descendant."""
    decay = np.exp(-rates[..., None] * (1 - BIN_EDGES))
    return np.asarray(np.minimum(fractions[..., None] / (decay + sampling[..., None] * (1 - decay)), 1))
