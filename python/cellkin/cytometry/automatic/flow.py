"""The gate that removes the periods of an acquisition in which the flow was unstable."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.automatic.density import compute_robust_sd
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.gates import Gate
from cellkin.cytometry.regions import Mask

_MIN_BIN_SIZE = 100
_MIN_BIN_COUNT = 10
# Short bins locate a brief disturbance, and long bins detect a weak one.
_BIN_COUNTS = (200, 40)
_QUANTILE_SAMPLE_SIZE = 5000
_RANK_QUANTILES = (0.125, 0.375, 0.625, 0.875)
_MIN_Z_SCORE = 5.5
_MIN_RANK_SHIFT = 0.05
_MAX_RATE_RATIO = 5
_MIN_TICKS_PER_HALF_BIN = 4
# Above this fraction, it is unclear which period is the stable one.
_MAX_UNSTABLE_FRACTION = 0.35
_MIN_ORDERED_FRACTION = 0.9


@dataclass(frozen=True, kw_only=True)
class FlowGate(Gate):
    """Removes runs of events whose rate, or whose intensity in one of `channels`, differs from the rest."""

    time_channel: str
    channels: tuple[str, ...]

    @property
    def is_marker_gate(self) -> bool:
        return False

    def describe(self) -> str:
        return f"periods without an abrupt change of the event rate or of {', '.join(self.channels)}"

    def compute_mask(self, events: EventTable, parent_mask: Mask, masks: Mapping[str, Mask]) -> Mask:
        if self.time_channel not in events or len(events) < _MIN_BIN_SIZE * _MIN_BIN_COUNT:
            return parent_mask
        times = events[self.time_channel]
        if not np.isfinite(times).all() or times.min() == times.max():
            return parent_mask
        # File order is acquisition order even if the clock wraps around, unless the export shuffled it.
        is_ordered = np.mean(np.diff(times) >= 0) >= _MIN_ORDERED_FRACTION
        order = slice(None) if is_ordered else np.argsort(times, kind="stable")
        ranks = [_compute_coarse_ranks(events[name][order]) for name in self.channels if name in events]
        is_unstable = np.zeros(len(events), bool)
        for bin_count in _BIN_COUNTS:
            edges = np.linspace(0, len(events), min(bin_count, len(events) // _MIN_BIN_SIZE) + 1).astype(int)
            flags = np.zeros(len(edges) - 1, bool)
            for channel_ranks in ranks:
                flags |= _flag_shifted_bins(channel_ranks, edges, is_unstable)
            if bin_count == _BIN_COUNTS[0]:
                flags |= _flag_rate_changes(times[order], edges)
            # The neighbors of an unstable bin hold the start and the end of the disturbance.
            is_unstable |= np.repeat(np.convolve(flags, np.ones(3), "same") > 0, np.diff(edges))
        if is_unstable.mean() > _MAX_UNSTABLE_FRACTION:
            return parent_mask
        mask = parent_mask.copy()
        mask[order] &= ~is_unstable
        return mask


def _compute_coarse_ranks(values: FloatArray) -> FloatArray:
    """Approximate the rank of each value on a scale from 0 to 1, without sorting all of them."""
    sample = np.sort(values[:: max(len(values) // _QUANTILE_SAMPLE_SIZE, 1)])
    levels = np.zeros(len(values), np.uint8)
    for quantile in _RANK_QUANTILES:
        levels += values > sample[int(quantile * len(sample))]
    return levels / len(_RANK_QUANTILES)


def _flag_shifted_bins(ranks: FloatArray, edges: NDArray[np.intp], is_excluded: Mask) -> Mask:
    sizes = np.diff(edges)
    means = np.add.reduceat(ranks, edges[:-1]) / sizes
    # The spread between bins includes slow drift, which is not a disturbance.
    noise = max(float(ranks.std()) / np.sqrt(sizes.mean()), compute_robust_sd(means))
    is_shifted = np.abs(means - np.median(means)) > max(_MIN_Z_SCORE * noise, _MIN_RANK_SHIFT)
    return np.asarray(is_shifted & ~np.logical_or.reduceat(is_excluded, edges[:-1]))


def _flag_rate_changes(times: FloatArray, edges: NDArray[np.intp]) -> Mask:
    """Flag bins by the median duration of their quarters, which a single pause does not change."""
    quarters = np.linspace(edges[:-1], edges[1:] - 1, 5, axis=1).astype(int)
    durations = np.median(np.diff(times[quarters], axis=1), axis=1)
    typical_duration = np.median(durations)
    steps = np.diff(times[:_QUANTILE_SAMPLE_SIZE])
    if 2 * typical_duration < _MIN_TICKS_PER_HALF_BIN * steps[steps > 0].min(initial=np.inf):
        return np.zeros(len(durations), bool)
    is_slow = durations > _MAX_RATE_RATIO * typical_duration
    return np.asarray(is_slow | (durations < typical_duration / _MAX_RATE_RATIO))
