"""Diagnostics of a ladder fit, and the errors and notes that they trigger."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from cellkin.dilution.fitting.controls import UndividedControl
from cellkin.dilution.fitting.numbering import MIN_BRIGHTEST_PEAK_FRACTION, PeakNumbering
from cellkin.dilution.fitting.peak_model import (
    DOUBLET_INDEX,
    OUTLIER_INDEX,
    PeakParameter,
    compute_label_log_sds,
)
from cellkin.dilution.proportions import normalize_weights
from cellkin.errors import InputError

BRIGHTER_THAN_CONTROL_MESSAGE = (
    "the sample is brighter than the undivided control, which dilution cannot explain; "
    "check that both had the same detector voltage and staining and are not swapped, and that dead cells "
    "are gated out"
)
# Over this range of the SD of the log label, the valleys between equal peaks disappear.
_OVERLAP_WIDTH_RANGE = (0.2, 0.3)

# Thresholds for errors.
_MAX_RATIO_TO_CONTROL = 1.6
_MAX_BRIGHT_EXCESS = 2.5
_MAX_OUTLIER_FRACTION = 0.25

# Thresholds for notes.
_OVERLAP_NOTE_THRESHOLD = 0.25
_DISPERSION_NOTE_THRESHOLD = 3
_LOG_RATIO_TO_CONTROL_NOTE_THRESHOLD = 0.25
_UNDIVIDED_FRACTION_NOTE_THRESHOLD = 0.01
_OUTLIER_FRACTION_NOTE_THRESHOLD = 0.05
_DOUBLET_FRACTION_NOTE_THRESHOLD = 0.1
_BRIGHT_FRACTION_NOTE_THRESHOLD = MIN_BRIGHTEST_PEAK_FRACTION / 5
_MIN_EXPECTED_PEAK_RATIO = 0.44
_MAX_EXPECTED_PEAK_RATIO = 0.57


@dataclass(frozen=True)
class LadderDiagnostics:
    """Summary of the most probable numbering.

    Attributes
    ----------
    has_resolved_peaks
        Whether the events determined the peak means.
    overlap
        Overlap of adjacent peaks, from 0 (separate) to 1 (no valleys), averaged over the cells.
    undivided_mean
        Mean intensity of generation 0.
    ratio_to_control
        `undivided_mean` divided by the control's mean, or NaN without a control.
    peak_ratio
        Mean label of a generation divided by that of the previous generation.
    width
        SD of the log label in generation 0.
    background_mean
        Mean intensity of unlabeled cells.
    outlier_fraction
        Fraction of the events that are excluded as outliers, or as brighter than generation 0.
    doublet_fraction
        Fraction of the events that are excluded as the sum of two cells.
    dispersion
        Residual variance divided by the Poisson variance.
    """

    has_resolved_peaks: bool
    overlap: float
    undivided_mean: float
    ratio_to_control: float
    peak_ratio: float
    width: float
    background_mean: float
    outlier_fraction: float
    doublet_fraction: float
    dispersion: float

    @classmethod
    def from_numbering(cls, numbering: PeakNumbering, control: UndividedControl | None) -> Self:
        fit = numbering.fit
        fractions = normalize_weights(fit.weights)
        widths = compute_label_log_sds(fit.parameters, fit.model.peak_count)
        peak_overlaps = np.interp(widths, _OVERLAP_WIDTH_RANGE, (0, 1))
        mean_overlap = float(peak_overlaps @ normalize_weights(fractions[: fit.model.peak_count]))
        return cls(
            has_resolved_peaks=not numbering.is_unresolved,
            overlap=1.0 if numbering.is_unresolved else mean_overlap,
            undivided_mean=numbering.undivided_mean,
            ratio_to_control=numbering.undivided_mean / control.mean if control else math.nan,
            peak_ratio=math.exp(fit.parameters[PeakParameter.LOG_RATIO]),
            width=math.exp(fit.parameters[PeakParameter.LOG_WIDTH]),
            background_mean=fit.parameters[PeakParameter.BACKGROUND_MEAN],
            outlier_fraction=fractions[OUTLIER_INDEX] + numbering.bright_fraction,
            doublet_fraction=fractions[DOUBLET_INDEX],
            dispersion=fit.model.dispersion,
        )

    def to_columns(self) -> dict[str, float | bool]:
        """Return the values under their column names in `Divisions.replicates`."""
        return {
            "has_peaks": self.has_resolved_peaks,
            "blurred": self.overlap,
            "undivided": self.undivided_mean,
            "of_control": self.ratio_to_control,
            "ratio": self.peak_ratio,
            "width": self.width,
            "background": self.background_mean,
            "outliers": self.outlier_fraction,
            "doublets": self.doublet_fraction,
            "dispersion": self.dispersion,
        }


def check_brightness(numbering: PeakNumbering, undivided_mean: float) -> None:
    """Raise `InputError` if the sample has a peak that is too bright for the expected `undivided_mean`."""
    is_too_bright = numbering.undivided_mean > _MAX_RATIO_TO_CONTROL * undivided_mean
    if is_too_bright or numbering.bright_excess > _MAX_BRIGHT_EXCESS:
        raise InputError(BRIGHTER_THAN_CONTROL_MESSAGE)


def check_outliers(diagnostics: LadderDiagnostics) -> None:
    """Raise `InputError` if too many events contradict a label that falls by a constant ratio."""
    if diagnostics.outlier_fraction > _MAX_OUTLIER_FRACTION:
        raise InputError(
            f"{diagnostics.outlier_fraction:.0%} of the events fit no generation's peak (limit "
            f"{_MAX_OUTLIER_FRACTION:.0%}); check the channel, the gates and the controls' detector voltage"
        )


def generate_notes(
    numbering: PeakNumbering,
    diagnostics: LadderDiagnostics,
    *,
    is_background_unknown: bool,
    is_numbering_ambiguous: bool,
) -> Iterator[str]:
    """Yield a note for each condition that limits the estimate.

    A note names a column of `Divisions.replicates` in place of a value, so that samples can share it.
    """
    if not diagnostics.has_resolved_peaks:
        yield (
            "No peaks are resolved. Fold change and mean divisions are estimated from the dilution relative "
            "to the control, the proportions of single generations are approximate, and the intervals are "
            "widened."
        )
    elif diagnostics.overlap > _OVERLAP_NOTE_THRESHOLD:
        yield (
            f"The peaks overlap too much to resolve every generation (blurred > {_OVERLAP_NOTE_THRESHOLD}), "
            "so the intervals are widened."
        )
    elif diagnostics.dispersion > _DISPERSION_NOTE_THRESHOLD:
        yield (
            f"The peak shape deviates from the model (dispersion > {_DISPERSION_NOTE_THRESHOLD}), so the "
            "intervals are widened."
        )
    if is_background_unknown:
        yield (
            "Autofluorescence was assumed to be zero. If it is not, divisions are underestimated: "
            "provide an unlabeled control (--unlabelled)."
        )
    if is_numbering_ambiguous:
        yield "The generation numbering is ambiguous, and the intervals span all plausible numberings."
    if abs(math.log(diagnostics.ratio_to_control)) > _LOG_RATIO_TO_CONTROL_NOTE_THRESHOLD:
        yield (
            f"The undivided peak is {'brighter' if diagnostics.ratio_to_control > 1 else 'dimmer'} than the "
            "control (see of_control). Check that both had the same staining and voltage, and prefer a "
            "time-matched control: an offset of one generation doubles or halves the fold change."
        )
    if diagnostics.has_resolved_peaks and numbering.proportions[0] < _UNDIVIDED_FRACTION_NOTE_THRESHOLD:
        yield (
            f"Fewer than {_UNDIVIDED_FRACTION_NOTE_THRESHOLD:.0%} of the cells are undivided, so the "
            "generation numbering depends on the control. If the control had a higher detector voltage or "
            "more label, divisions are overestimated."
        )
    if not _MIN_EXPECTED_PEAK_RATIO < diagnostics.peak_ratio < _MAX_EXPECTED_PEAK_RATIO:
        yield (
            f"The label ratio of consecutive peaks is outside {_MIN_EXPECTED_PEAK_RATIO} to "
            f"{_MAX_EXPECTED_PEAK_RATIO} (see ratio); check that the scale is linear."
        )
    if diagnostics.outlier_fraction > _OUTLIER_FRACTION_NOTE_THRESHOLD:
        yield (
            f"More than {_OUTLIER_FRACTION_NOTE_THRESHOLD:.0%} of the events fit no peak and were excluded "
            "(see outliers); check the gates."
        )
    if diagnostics.doublet_fraction > _DOUBLET_FRACTION_NOTE_THRESHOLD:
        yield (
            f"More than {_DOUBLET_FRACTION_NOTE_THRESHOLD:.0%} of the events were fitted as doublets and "
            "excluded (see doublets); check the singlet gate."
        )
    has_control = not math.isnan(diagnostics.ratio_to_control)
    has_bright_events = numbering.bright_fraction > _BRIGHT_FRACTION_NOTE_THRESHOLD
    if numbering.bright_excess > 1 or (has_bright_events and not has_control):
        yield (
            "A small peak is brighter than the undivided peak and was excluded (see outliers). If it holds "
            "the undivided cells, the fold change is at least twice the estimate."
        )
