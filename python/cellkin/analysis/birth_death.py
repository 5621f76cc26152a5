"""The birth-death process with sampling, fitted to binned lineages-through-time curves.

With net growth rate `r`, ancestors of sampled cells split at the rate ``r / (1 + (1/s - 1) exp(-r a))``
at age `a`. The effective sampling fraction `s` is the sampling fraction times the birth rate over `r`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.analysis.ensemble import DrawChunk

BIN_COUNT = 100
BIN_EDGES = np.arange(BIN_COUNT + 1) / BIN_COUNT
BIN_AGES = 1 - (BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2

_MAX_ITERATION_COUNT = 100
_MAX_STEP = 0.5
_TOLERANCE = 1e-4

# The mean and standard deviation of the normal prior of log s, if the sampling fraction is unknown.
UNKNOWN_SAMPLING_PRIOR = (-1.5, 2.5)
_LOG_RATE_DEVIATION = 1.0


@dataclass(frozen=True, eq=False)
class SplitCounts:
    """The splits, the leaves before time 1, and the total branch length, by time bin on the last axis."""

    events: FloatArray
    losses: FloatArray
    exposures: FloatArray

    @classmethod
    def from_chunk(cls, chunk: DrawChunk) -> SplitCounts:
        """Bin each tree of `chunk`. The leading axes are draw and colony."""
        statistics = chunk.core.bin_splits(BIN_COUNT, chunk.job).reshape(chunk.draw_count, -1, 3, BIN_COUNT)
        events, losses, added_lengths = np.moveaxis(statistics, 2, 0)
        return cls(events, losses, _count_lineages(events - losses)[..., :-1] / BIN_COUNT + added_lengths)

    def count_lineages(self) -> FloatArray:
        """Count the lineages at each of `BIN_EDGES`."""
        return _count_lineages(self.events - self.losses)

    def distort_clock(self, draw_indices: NDArray[np.intp], shifts: FloatArray) -> SplitCounts:
        """Select draws, and move the middle of each one's time axis by its shift, with both ends fixed."""
        positions = BIN_COUNT * (BIN_EDGES + 4 * shifts[:, None, None] * BIN_EDGES * (1 - BIN_EDGES))
        bins = np.minimum(positions.astype(np.intp), BIN_COUNT - 1)

        def rebin(values: FloatArray) -> FloatArray:
            totals = np.cumulative_sum(values[draw_indices], axis=-1, include_initial=True)
            starts, ends = (np.take_along_axis(totals, edges, axis=-1) for edges in (bins, bins + 1))
            return np.diff(starts + (positions - bins) * (ends - starts))

        return SplitCounts(rebin(self.events), rebin(self.losses), rebin(self.exposures) / np.diff(positions))

    def average_draws(self) -> SplitCounts:
        return SplitCounts(self.events.mean(axis=0), self.losses.mean(axis=0), self.exposures.mean(axis=0))


def _count_lineages(changes: FloatArray) -> FloatArray:
    return 1 + np.cumulative_sum(changes, axis=-1, include_initial=True)


class BirthDeathFit(NamedTuple):
    """The posterior mode of ``(log r, log s)`` along the last axis, and its covariance matrix.

    `dispersions` has the variance of the split counts relative to the model's, and is at least 1.
    """

    log_parameters: FloatArray
    covariances: FloatArray
    dispersions: FloatArray


def compute_split_rates(rates: FloatArray, sampling: FloatArray, ages: FloatArray) -> FloatArray:
    """Compute the rate at which an ancestor of sampled cells splits."""
    return np.asarray(rates / (1 + (1 / sampling - 1) * np.exp(-rates * ages)))


def fit_birth_death(
    counts: SplitCounts,
    sampling_mean: FloatArray | float,
    sampling_deviation: float,
    dispersions: FloatArray | float = 1,
) -> BirthDeathFit:
    """Fit every curve by Fisher scoring, with a normal prior on ``log s`` whose mean may differ by colony.

    Each log-likelihood is divided by its entry in `dispersions`, which can be those of an earlier fit. The
    covariance uses the dispersion of this fit.
    """
    shape = counts.events.shape[:-1]
    sampling_means = np.broadcast_to(sampling_mean, shape).ravel()
    events, exposures = counts.events.reshape(-1, BIN_COUNT), counts.exposures.reshape(-1, BIN_COUNT)
    typical_rates = np.log(2 + events.sum(axis=-1)) + np.maximum(-sampling_means, 0)
    weights = 1 / np.broadcast_to(dispersions, shape).reshape(-1, 1)
    prior_means = np.column_stack([np.log(typical_rates), sampling_means])
    prior_precision = np.diag([_LOG_RATE_DEVIATION**-2, sampling_deviation**-2])
    parameters = prior_means.copy()
    information = np.empty((len(events), 2, 2))
    expected = np.empty_like(events)
    active = np.arange(len(events))
    for iteration in range(_MAX_ITERATION_COUNT):
        rates, sampling = np.exp(parameters[active].T[..., None])
        split_rates = compute_split_rates(rates, sampling, BIN_AGES)
        expected[active] = exposures[active] * split_rates
        rate_gradients = 1 + (rates - split_rates) * BIN_AGES
        sampling_gradients = np.exp(-rates * BIN_AGES) * split_rates / (rates * sampling)
        gradients = np.stack([rate_gradients, sampling_gradients], axis=1)
        information[active] = (gradients * expected[active, None]) @ gradients.mT
        scores = weights[active] * np.matvec(gradients, events[active] - expected[active])
        scores -= (parameters - prior_means)[active] @ prior_precision
        precisions = weights[active, None] * information[active] + prior_precision
        steps = np.linalg.solve(precisions, scores[..., None])[..., 0]
        step_sizes = np.abs(steps).max(axis=1)
        # The shrinking bound ends the oscillation of a curve that the model fits poorly.
        bound = _MAX_STEP * (1 - iteration / _MAX_ITERATION_COUNT) ** 2
        parameters[active] += steps * (bound / np.maximum(step_sizes, bound))[:, None]
        if not len(active := active[step_sizes > _TOLERANCE]):
            break
    # Pearson's statistic, with a pseudocount for the bins in which almost no split is expected.
    residuals = ((events - expected) ** 2 / (expected + 1)).sum(axis=1)
    dispersions = np.maximum(residuals / (expected / (expected + 1)).sum(axis=1), 1)
    covariances = np.linalg.inv(information / dispersions[:, None, None] + prior_precision)
    return BirthDeathFit(
        parameters.reshape(*shape, 2), covariances.reshape(*shape, 2, 2), dispersions.reshape(shape)
    )
