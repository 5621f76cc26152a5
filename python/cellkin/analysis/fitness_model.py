"""The posterior of each cell's growth rate relative to its founder's, under heritable jumps of the rate.

The Rust kernel sums over the rates of all nodes. This module averages over the other unknowns: the effective
sampling fraction, the number of jumps, and whether the clock of the tree is distorted.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin.analysis.birth_death import (
    BIN_AGES,
    BIN_COUNT,
    BIN_EDGES,
    UNKNOWN_SAMPLING_PRIOR,
    SplitCounts,
    compute_split_rates,
    fit_birth_death,
)
from cellkin.analysis.ensemble import DrawChunk
from cellkin.analysis.identical_cells import CellGroups

# Growth rates per duration of the experiment form a geometric grid from 1 to about 56.
_LOG_RATE_STEP = 0.13
_RATES = np.exp(_LOG_RATE_STEP * np.arange(_core.analysis.STATE_COUNT))
_LOG_FITNESS = _LOG_RATE_STEP * (np.arange(_core.analysis.OFFSET_COUNT) - _core.analysis.NEUTRAL_OFFSET)
_TABLE_AGES = np.linspace(0, 1, 513)
_LOG_SAMPLING_GRID = np.arange(-12, 3.1, 0.5)
# Grid steps from the neutral fit. A driver accelerates late splits, which inflates the neutral estimate.
_SAMPLING_OFFSETS = np.array([-5, -3, -2, -1, 0, 1])
# The expected numbers of jumps in a tree, and their prior probabilities.
_JUMP_COUNTS = np.array([0.5, 4, 32])
_JUMP_COUNT_PRIOR = np.array([0.6, 0.3, 0.1])
# The size of a jump is Gamma(2) with this scale in log rate, so its mean is a factor of about 1.9.
_JUMP_SCALE = 0.32
_MIN_JUMP_STEPS = 2
_DECREASE_ODDS = 0.25
# A distorted clock multiplies the split rate of each interval by a gamma variable of this shape.
_CLOCK_INTERVAL_COUNT = 20
_CLOCK_SHAPE = 10
_MIN_PASS_COUNT = 16
_MAX_SCORED_DRAW_COUNT = 4
_SCORED_CELL_BUDGET = 1_000_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class _Models:
    """The candidate models of each colony. The leading axes are colony and model."""

    table_indices: NDArray[np.intp]
    ages: FloatArray
    cumulative_jumps: FloatArray
    log_priors: FloatArray

    def build_passes(
        self, model_indices: NDArray[np.intp], draw_indices: NDArray[np.intp]
    ) -> _core.analysis._PassArrays:
        """Describe passes over `draw_indices` with `model_indices`, which has a row per colony or one row."""
        selection = np.arange(len(self.ages))[:, None], model_indices
        table_indices = self.table_indices[selection]
        # A low-discrepancy sequence covers the root's posterior evenly for each model.
        quantiles = (0.5 + _GOLDEN_RATIO * np.arange(len(draw_indices))) % 1
        return {
            "tables": _build_tables(),
            "jumps": _build_jump_matrices(),
            "draw_indices": np.tile(draw_indices.astype(np.uint32), (len(table_indices), 1)),
            "table_indices": np.ascontiguousarray(table_indices, np.uint32),
            "ages": np.ascontiguousarray(self.ages[selection]),
            "cumulative_jumps": np.ascontiguousarray(self.cumulative_jumps[selection]),
            "root_quantiles": np.tile(quantiles, (len(table_indices), 1)),
        }


def estimate_relative_rates(chunk: DrawChunk, groups: CellGroups, level: float) -> dict[str, FloatArray]:
    """Compute the posterior geometric mean and the interval of each cell's relative growth rate."""
    models = _build_models(SplitCounts.from_chunk(chunk).average_draws())
    model_count = models.log_priors.shape[1]
    scored_count = int(np.clip(_SCORED_CELL_BUDGET // chunk.cell_counts.max(), 1, _MAX_SCORED_DRAW_COUNT))
    scored_draws = np.unique(np.arange(scored_count) * chunk.draw_count // scored_count)
    passes = models.build_passes(
        np.tile(np.arange(model_count), len(scored_draws)), scored_draws.repeat(model_count)
    )
    log_likelihoods = chunk.core.compute_log_likelihoods(passes, chunk.job)
    log_posteriors = log_likelihoods.reshape(chunk.colony_count, -1, model_count) + models.log_priors[:, None]
    cumulative_weights = special.softmax(log_posteriors, axis=-1).mean(axis=1).cumsum(axis=-1)

    pass_count = chunk.draw_count * -(-_MIN_PASS_COUNT // chunk.draw_count)
    positions = np.arange(0.5, pass_count) / pass_count
    model_indices = (cumulative_weights[:, None] < positions[:, None]).sum(axis=-1)
    passes = models.build_passes(model_indices, np.arange(pass_count) % chunk.draw_count)
    posteriors = chunk.core.compute_offset_posteriors(passes, chunk.job).reshape(-1, len(_LOG_FITNESS))
    posteriors = groups.average(posteriors)
    estimate = np.einsum("ij,j->i", posteriors, _LOG_FITNESS)
    cumulative = posteriors.cumsum(axis=1)
    tail = (1 - level) / 2
    # Each grid point stands for the rates within half a step.
    lower = _LOG_FITNESS[(cumulative[:, :-1] < tail).sum(axis=1)] - _LOG_RATE_STEP / 2
    upper = _LOG_FITNESS[(cumulative[:, :-1] < 1 - tail).sum(axis=1)] + _LOG_RATE_STEP / 2
    return {
        "estimate": np.exp(estimate),
        "lower": np.exp(np.minimum(lower, estimate)),
        "upper": np.exp(np.maximum(upper, estimate)),
    }


def _build_models(counts: SplitCounts) -> _Models:
    log_parameters = fit_birth_death(counts, *UNKNOWN_SAMPLING_PRIOR).log_parameters
    fitted_indices = np.abs(log_parameters[:, 1:] - _LOG_SAMPLING_GRID).argmin(axis=1)
    distorted_ages, distortion_log_prior = _fit_clock(counts, log_parameters, fitted_indices)
    # The last clock is the distorted one.
    table_indices = np.clip(fitted_indices[:, None] + [*_SAMPLING_OFFSETS, 0], 0, len(_LOG_SAMPLING_GRID) - 1)
    ages = np.tile(1 - BIN_EDGES, (*table_indices.shape, 1))
    ages[:, -1] = distorted_ages
    log_priors = np.zeros(table_indices.shape)
    log_priors[:, -1] = distortion_log_prior
    # Jumps are equally likely in every cell, but those of early, sparse lineages are more often observed.
    jump_rates = counts.exposures**-0.5
    jump_rates /= np.vecdot(jump_rates, counts.exposures)[:, None] * BIN_COUNT
    cumulative_jumps = np.cumulative_sum(jump_rates, axis=-1, include_initial=True)
    clock_count = table_indices.shape[1]
    return _Models(
        table_indices=np.tile(table_indices, len(_JUMP_COUNTS)),
        ages=np.tile(ages, (1, len(_JUMP_COUNTS), 1)),
        cumulative_jumps=cumulative_jumps[:, None] * _JUMP_COUNTS.repeat(clock_count)[:, None],
        log_priors=np.tile(log_priors, len(_JUMP_COUNTS)) + np.log(_JUMP_COUNT_PRIOR).repeat(clock_count),
    )


def _fit_clock(
    counts: SplitCounts, log_parameters: FloatArray, table_indices: NDArray[np.intp]
) -> tuple[FloatArray, FloatArray]:
    """Find the ages at which the pooled splits follow a neutral model, and the log weight of that clock.

    Editing that slows or saturates shifts the times of all lineages alike, which must not be read as fitness.
    """

    def sum_intervals(values: FloatArray) -> FloatArray:
        return np.asarray(values.reshape(len(values), _CLOCK_INTERVAL_COUNT, -1).sum(axis=-1))

    split_rates = compute_split_rates(np.exp(log_parameters[:, :1]), np.exp(log_parameters[:, 1:]), BIN_AGES)
    events = sum_intervals(counts.events)
    multipliers = (events + _CLOCK_SHAPE) / (sum_intervals(counts.exposures * split_rates) + _CLOCK_SHAPE)
    hazards = split_rates * multipliers.repeat(BIN_COUNT // _CLOCK_INTERVAL_COUNT, axis=1) / BIN_COUNT
    log_growth = np.cumulative_sum(hazards[:, ::-1], axis=1, include_initial=True)[:, ::-1]
    scaled_ages = np.log1p(np.expm1(log_growth) / np.exp(_LOG_SAMPLING_GRID[table_indices, None]))
    grid_rates = _RATES[np.searchsorted(_RATES[:-1], scaled_ages[:, :1])]
    ages = scaled_ages / np.maximum(grid_rates, scaled_ages[:, :1])
    slopes = np.maximum(-np.diff(ages) * BIN_COUNT, np.finfo(float).tiny)
    log_jacobian = np.vecdot(counts.events, np.log(slopes))
    log_densities = (
        _CLOCK_SHAPE * (np.log(multipliers) - multipliers + 1) - np.log1p(events / _CLOCK_SHAPE) / 2
    )
    return ages, log_jacobian + log_densities.sum(axis=1)


@cache
def _build_tables() -> FloatArray:
    """Tabulate `F` and `F'/F` by effective sampling fraction, age and growth rate."""
    sampling = np.exp(_LOG_SAMPLING_GRID)[:, None, None]
    ages = _TABLE_AGES[:, None]
    return np.stack(
        [1 + sampling * np.expm1(_RATES * ages), compute_split_rates(_RATES, sampling, ages)], axis=2
    )


@cache
def _build_jump_matrices() -> FloatArray:
    steps = np.arange(len(_RATES)) - np.arange(len(_RATES))[:, None]
    sizes = np.abs(steps) * _LOG_RATE_STEP / _JUMP_SCALE
    weights = (
        sizes * np.exp(-sizes) * (np.abs(steps) >= _MIN_JUMP_STEPS) * np.where(steps < 0, _DECREASE_ODDS, 1)
    )
    weights /= weights.sum(axis=1, keepdims=True)
    return np.ascontiguousarray([weights, weights.T])
