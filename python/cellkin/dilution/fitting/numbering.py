"""Assignment of generation numbers to fitted peaks.

The histogram does not identify the numbering, because a shift by one peak has the same likelihood.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.controls import MIN_RESOLVED_SIGNAL_TO_NOISE
from cellkin.dilution.fitting.fisher_scoring import ProliferationFit
from cellkin.dilution.fitting.peak_model import (
    DOUBLET_INDEX,
    DOUBLET_PEAK_COUNT,
    PeakParameter,
    compute_label_means,
    compute_peak_moments,
)
from cellkin.dilution.fitting.search import CandidateFit
from cellkin.dilution.proportions import normalize_weights, resize_generations

# Without a control, the undivided peak is the brightest that holds at least this fraction of the events.
MIN_BRIGHTEST_PEAK_FRACTION = 0.01
# The doublet peaks, the nominal undivided peak and the next dimmer peak can each be generation 0.
_UNDIVIDED_INDICES = range(DOUBLET_PEAK_COUNT + 2)

# Events expected above the undivided peak: outliers per event, and doublets per undivided event.
_EXPECTED_OUTLIER_FRACTION = 0.01
_EXPECTED_DOUBLET_FRACTION = 0.1

# Evidence that a peak is the background.
_MAX_BACKGROUND_SIGNAL_TO_NOISE = 5
_MIN_PEAK_TO_TAIL_RATIO = 5
_MIN_ISOLATED_GENERATION = 7  # retains less than 1% of the label
_GAP_PEAK_COUNT = 2
_MIN_PEAK_TO_GAP_RATIO = 10
_MIN_BACKGROUND_CRITERIA = 2


@dataclass(frozen=True)
class PeakNumbering:
    """A fit in which the peak at `undivided_index` is generation 0, with the probability of that numbering.

    If `is_unresolved`, the histogram has no distinct peaks. The next brighter peak is then counted as the
    upper tail of generation 0, and not as doublets. `fixed_generation_count` is the user's choice.
    """

    fit: ProliferationFit
    undivided_index: int
    probability: float = 1.0
    is_unresolved: bool = False
    fixed_generation_count: int | None = None

    @property
    def bright_peaks(self) -> slice:
        """The indices of the peaks that are too bright to be a generation."""
        return slice(self.undivided_index - self.is_unresolved)

    @property
    def generation_count(self) -> int:
        """The number of generations that are resolved from the background."""
        if self.fixed_generation_count:
            return self.fixed_generation_count
        fit = self.fit
        label_means = compute_label_means(fit.parameters, fit.model.peak_count)[self.undivided_index :]
        background_sd = math.exp(fit.parameters[PeakParameter.LOG_BACKGROUND_SD])
        resolved_count = int((label_means >= MIN_RESOLVED_SIGNAL_TO_NOISE * background_sd).sum())
        if not fit.model.is_background_observed:
            weights = fit.weights[self.undivided_index : DOUBLET_INDEX]
            for generation in range(1, resolved_count):
                is_near_noise = label_means[generation] < _MAX_BACKGROUND_SIGNAL_TO_NOISE * background_sd
                if _is_possible_background(weights, generation, is_near_noise=is_near_noise):
                    return generation
        return max(resolved_count, 1)

    @property
    def undivided_mean(self) -> float:
        """The mean intensity of generation 0, including the background."""
        moments = compute_peak_moments(self.fit.parameters, self.fit.model.peak_count)
        return float(moments.means[self.undivided_index])

    @property
    def bright_fraction(self) -> float:
        """The fraction of the events in `bright_peaks`."""
        return float(self.fit.weights[self.bright_peaks].sum() / self.fit.weights.sum())

    @property
    def bright_excess(self) -> float:
        """The ratio of `bright_fraction` to the fraction expected from outliers and doublets."""
        undivided_fraction = normalize_weights(self.fit.weights)[self.undivided_index]
        expected_fraction = _EXPECTED_OUTLIER_FRACTION + _EXPECTED_DOUBLET_FRACTION * undivided_fraction
        return self.bright_fraction / float(expected_fraction)

    @property
    def proportions(self) -> FloatArray:
        """The fraction of the cells in each generation and in the dim peak."""
        return normalize_weights(self.sum_by_generation(self.fit.weights))

    def sum_by_generation(self, weights: FloatArray) -> FloatArray:
        """Sum component `weights` (last axis) by generation and dim peak, dropping doublets and outliers."""
        totals = resize_generations(weights[..., self.undivided_index : DOUBLET_INDEX], self.generation_count)
        totals[..., 0] += weights[..., self.bright_peaks.stop : self.undivided_index].sum(axis=-1)
        return totals


def enumerate_numberings(candidates: Sequence[CandidateFit]) -> list[PeakNumbering]:
    """Return every numbering of each candidate, with the probability of that candidate."""
    return [
        PeakNumbering(fit, index, probability)
        for fit, probability in candidates
        for index in _UNDIVIDED_INDICES
    ]


def number_from_brightest(candidates: Sequence[CandidateFit]) -> list[PeakNumbering]:
    """Assign generation 0 to the brightest substantial peak of each candidate."""
    numberings = []
    for fit, probability in candidates:
        is_substantial = normalize_weights(fit.weights)[: fit.model.peak_count] >= MIN_BRIGHTEST_PEAK_FRACTION
        numberings.append(PeakNumbering(fit, int(is_substantial.argmax()), probability))
    return numberings


def _is_possible_background(weights: FloatArray, generation: int, *, is_near_noise: bool) -> bool:
    """Require two of three criteria: the peak is near the noise, is the last one, or follows a gap."""
    is_last = weights[generation + 1 :].sum() < weights[generation] / _MIN_PEAK_TO_TAIL_RATIO
    gap_weight = weights[generation - _GAP_PEAK_COUNT : generation].sum()
    max_gap_weight = min(weights[:generation].sum(), weights[generation]) / _MIN_PEAK_TO_GAP_RATIO
    is_isolated = generation >= _MIN_ISOLATED_GENERATION and gap_weight < max_gap_weight
    return sum(map(bool, (is_near_noise, is_last, is_isolated))) >= _MIN_BACKGROUND_CRITERIA
