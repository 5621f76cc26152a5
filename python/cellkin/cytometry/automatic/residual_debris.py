"""Debris that is as large as a cell passes any scatter gate, so it is estimated from smaller debris.

A score is the natural logarithm of an event's scatter, relative to the threshold of the gate.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.gates import RegionGate
from cellkin.cytometry.regions import Boundary, Mask

# Distances below the valley between debris and cells. The gap excludes the smallest cells.
_GAP = 0.15
_SIDEBAND_WIDTH = 0.3
_FITTED_WIDTH = 0.9
_BIN_WIDTH = 0.05
_EXTRAPOLATED_WIDTH = 2
_MIN_SIDEBAND_COUNT = 100
_MIN_DIM_SIDEBAND_COUNT = 30
_MAX_DIM_TO_EXTRAPOLATED_RATIO = 2
# The log density is concave in size to one of these powers: a log-normal, gamma or normal tail.
_TAIL_EXPONENTS = (0.01, 1, 2)
_MAX_LABEL_EXPONENT = 2


class LeastDividedTube(NamedTuple):
    """The events of the tube with the brightest cells, and the label below which an event is dim."""

    scores: FloatArray
    labels: FloatArray
    max_dim_label: float

    @property
    def is_dim(self) -> Mask:
        return self.labels < self.max_dim_label


class ResidualDebris(NamedTuple):
    """Predicts the debris that passes a gate from the events in the `sideband` of scores.

    `count_ratio` and `label_ratio` are the number and the label of that debris, relative to those events.
    """

    sideband: tuple[float, float]
    count_ratio: float
    label_ratio: float

    @classmethod
    def from_scores(
        cls, scores: FloatArray, labels: FloatArray, valley: float, control: LeastDividedTube
    ) -> Self | None:
        """Extrapolate the debris below `valley` past score 0. Return None if its density does not fall.

        The dim events of `control` are debris unless it has divided or unlabeled cells, so they only select a
        count within the range of the extrapolations.
        """
        high = valley - _GAP
        low = high - _SIDEBAND_WIDTH
        sideband, lower_band = (
            (scores >= start) & (scores < start + _SIDEBAND_WIDTH) & np.isfinite(labels)
            for start in (low, low - _SIDEBAND_WIDTH)
        )
        if min(sideband.sum(), lower_band.sum()) < _MIN_SIDEBAND_COUNT:
            return None
        positions = np.arange(_BIN_WIDTH / 2, _EXTRAPOLATED_WIDTH, _BIN_WIDTH)
        if not (extrapolations := _extrapolate_counts(scores - valley, positions - valley)):
            return None
        # Larger fragments of labeled cells hold more label.
        upper_label, lower_label = (float(np.median(labels[band])) for band in (sideband, lower_band))
        growth = math.log(upper_label / lower_label) if upper_label > lower_label > 0 else 0
        distance = np.average(positions, weights=np.mean(extrapolations, axis=0)) - (low + high) / 2
        label_ratio = math.exp(min(growth / _SIDEBAND_WIDTH, _MAX_LABEL_EXPONENT) * distance)
        ratios = np.sum(extrapolations, axis=1) / sideband.sum()
        count_ratio = float(np.exp(np.log(ratios).mean()))
        is_in_sideband = (control.scores >= low) & (control.scores < high)
        dim_count = np.count_nonzero(label_ratio * control.labels[is_in_sideband] < control.max_dim_label)
        if dim_count >= _MIN_DIM_SIDEBAND_COUNT:
            dim_ratio = np.count_nonzero(control.is_dim & (control.scores >= 0)) / dim_count
            if dim_ratio <= _MAX_DIM_TO_EXTRAPOLATED_RATIO * ratios.max():
                count_ratio = float(np.clip(dim_ratio, ratios.min(), ratios.max()))
        return cls((low, high), count_ratio, label_ratio)

    def predict_labels(self, sideband_labels: FloatArray) -> FloatArray:
        """Return one label intensity per expected debris event, in increasing order."""
        labels = sideband_labels[np.isfinite(sideband_labels)]
        count = round(self.count_ratio * len(labels))
        if not count:
            return np.empty(0)
        return np.asarray(self.label_ratio * np.quantile(labels, (np.arange(count) + 0.5) / count))


@dataclass(frozen=True, kw_only=True)
class DebrisGate(RegionGate):
    """A lower limit on scatter, with a model of the debris above that limit."""

    residual: ResidualDebris | None = None

    def select_sideband(self, events: EventTable) -> Mask:
        """Return which events are in the sideband of `residual`."""
        assert self.residual is not None
        *others, sizes = (
            item.apply_transform(item.read_values(events, slice(None))) for item in self.dimensions
        )
        if isinstance(self.region, Boundary):
            scores = sizes - np.interp(others[0], *np.array(self.region.vertices).T)
        else:
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = np.log(sizes / self.region.compute_outline()[0, 0])
        low, high = self.residual.sideband
        return np.asarray((scores >= low) & (scores < high))


def _extrapolate_counts(offsets: FloatArray, positions: FloatArray) -> list[FloatArray]:
    """Return the debris counts in bins at `positions` under each tail. Both are relative to the valley."""
    bin_count = round(_FITTED_WIDTH / _BIN_WIDTH)
    counts, edges = np.histogram(offsets, bin_count, (-_GAP - _FITTED_WIDTH, -_GAP))
    centers = edges[:-1] + _BIN_WIDTH / 2
    valley_count = np.count_nonzero(np.abs(offsets) < _BIN_WIDTH / 2)
    # Weighted least squares on the log counts approximates their Poisson regression.
    weights = np.sqrt(counts)
    targets = weights * np.log(np.maximum(counts, 1))
    extrapolations = []
    for exponent in _TAIL_EXPONENTS:
        coefficients = np.linalg.lstsq(weights[:, None] * _build_design(centers, exponent), targets)[0]
        log_count, slope, curvature = coefficients
        if slope < 0 and curvature < 0 and valley_count:
            # The debris cannot be denser at the valley than all events are.
            coefficients[0] = min(log_count, math.log(valley_count))
            extrapolations.append(np.exp(_build_design(positions, exponent) @ coefficients))
    return [expected for expected in extrapolations if expected.any()]


def _build_design(offsets: FloatArray, exponent: float) -> FloatArray:
    """Return the columns whose coefficients are the log count, its slope and its curvature at offset 0."""
    return np.column_stack(
        [np.ones(len(offsets)), offsets, offsets * (exprel(exponent * offsets) - 1) / exponent]
    )
