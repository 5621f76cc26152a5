"""The proportions of one sample and their error, from the numbered fits of the ladder method."""

import math
from collections.abc import Sequence

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.binning import build_display_histogram
from cellkin.dilution.fitting.diagnostics import LadderDiagnostics, check_outliers, generate_notes
from cellkin.dilution.fitting.histogram import get_quantile
from cellkin.dilution.fitting.numbering import PeakNumbering
from cellkin.dilution.fitting.peak_model import (
    DOUBLET_INDEX,
    SINGLET_COMPONENTS,
    BinnedPeakModel,
    PeakParameter,
    compute_doublet_probabilities,
    compute_label_means,
)
from cellkin.dilution.fitting.priors import MAX_BACKGROUND_FRACTION
from cellkin.dilution.fitting.sample_fit import DRAW_COUNT, FitInput, FittedHistogram, SampleFit
from cellkin.dilution.proportions import normalize_weights, resize_generations
from cellkin.dilution.settings import DilutionSettings
from cellkin.dilution.statistics import compute_statistics

_MAX_BACKGROUND_QUANTILE = 0.25
_MAX_BACKGROUND_TO_MEAN_RATIO = 0.8
_LABEL_CORRECTION_RANGE = (0.5, 2)
_RELATIVE_DEBRIS_SD = 0.5  # The amount of subtracted debris is an extrapolation.
_MAX_EQUIVALENT_FOLD_CHANGE_ERROR = 0.2  # relative to the most probable numbering


def estimate_proportions(
    sample: FitInput, numberings: Sequence[PeakNumbering], position_sd: float, settings: DilutionSettings
) -> SampleFit:
    """Report the first of `numberings`, with draws from all of them.

    `position_sd` is the SD of the log intensity of the undivided peak, if the events do not determine it.
    """
    sorted_intensities = sample.sorted_intensities
    best = numberings[0]
    diagnostics = LadderDiagnostics.from_numbering(best, sample.control)
    check_outliers(diagnostics)

    # The fit error omits systematic errors, which enter as a random factor on the mean label of each draw.
    rng = np.random.default_rng(settings.seed)
    draws = _sample_proportions(numberings, rng)
    systematic_sd = position_sd if best.is_unresolved else _estimate_ratio_error(best, diagnostics)
    systematic_sd = math.hypot(systematic_sd, _RELATIVE_DEBRIS_SD * sample.debris_fraction)
    label_factors = np.exp(systematic_sd * rng.standard_normal(len(draws)))
    is_background_unknown = best.is_unresolved and not best.fit.model.is_background_observed
    if is_background_unknown:
        label_factors *= _sample_background_factors(sorted_intensities, best.undivided_mean, len(draws), rng)

    fitted_histogram = _build_fitted_histogram(sorted_intensities, best)
    label_correction = _compute_label_correction(best, fitted_histogram) if best.is_unresolved else 1.0
    is_ambiguous = _compute_ambiguous_mass(numberings) > (1 - settings.level) / 2
    notes = generate_notes(
        best, diagnostics, is_background_unknown=is_background_unknown, is_numbering_ambiguous=is_ambiguous
    )
    return SampleFit(
        proportions=_rescale_mean_label(best.proportions[None], np.array([label_correction]))[0],
        draws=_rescale_mean_label(draws, label_factors * label_correction),
        event_count=len(sorted_intensities),
        fitted_histogram=fitted_histogram,
        diagnostics=diagnostics.to_columns(),
        notes=tuple(notes),
        has_shared_control_error=is_ambiguous or best.is_unresolved,
    )


def _sample_proportions(numberings: Sequence[PeakNumbering], rng: np.random.Generator) -> FloatArray:
    """Draw proportions from the fit error of each numbering, in proportion to its probability."""
    generation_count = numberings[0].generation_count
    draws = []
    for numbering in numberings:
        weights = numbering.fit.sample_weights(round(DRAW_COUNT * numbering.probability), rng)
        draws.append(resize_generations(numbering.sum_by_generation(weights), generation_count))
    return normalize_weights(np.vstack(draws))


def _estimate_ratio_error(numbering: PeakNumbering, diagnostics: LadderDiagnostics) -> float:
    """Return the difference in log fold change between the fitted ratio and 1/2, scaled by the overlap.

    Where peaks overlap, the generations are counted by assuming a constant ratio. A fitted ratio other than
    1/2 is evidence against that assumption.
    """
    division_index = float(compute_statistics(numbering.proportions)["division_index"])
    return diagnostics.overlap * abs(math.log(2 * diagnostics.peak_ratio)) * division_index


def _sample_background_factors(
    sorted_intensities: FloatArray,
    undivided_mean: float,
    draw_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Draw the fraction of the mean intensity that is label, for a fit that assumed a zero background.

    The background is zero with probability 1/2, and otherwise uniform up to the intensity of the dim cells.
    """
    max_background = min(
        get_quantile(sorted_intensities, _MAX_BACKGROUND_QUANTILE),
        MAX_BACKGROUND_FRACTION * undivided_mean,
    )
    max_fraction = np.clip(max_background / sorted_intensities.mean(), 0, _MAX_BACKGROUND_TO_MEAN_RATIO)
    return np.asarray(1 - max_fraction * np.maximum(rng.uniform(-1, 1, draw_count), 0))


def _compute_label_correction(numbering: PeakNumbering, fitted_histogram: FittedHistogram) -> float:
    """Return the observed mean label of the labeled cells divided by the model's, for any peak shape."""
    parameters = numbering.fit.parameters
    histogram = fitted_histogram.histogram
    generation_counts = fitted_histogram.expected_counts[:-2]
    labeled_probabilities = normalize_weights(fitted_histogram.expected_counts.T)[:, :-2].sum(axis=1)
    observed_intensity = normalize_weights(histogram.counts * labeled_probabilities) @ histogram.centers
    observed_label = observed_intensity - parameters[PeakParameter.BACKGROUND_MEAN]
    label_means = compute_label_means(parameters, numbering.undivided_index + len(generation_counts))
    model_label = normalize_weights(generation_counts.sum(axis=1)) @ label_means[numbering.undivided_index :]
    return float(np.clip(observed_label / model_label, *_LABEL_CORRECTION_RANGE)) if model_label else 1.0


def _compute_ambiguous_mass(numberings: Sequence[PeakNumbering]) -> float:
    """Return the total probability of the numberings whose fold change differs from that of the first."""
    fold_changes = np.array(
        [compute_statistics(numbering.proportions)["fold_change"] for numbering in numberings]
    )
    is_different = np.abs(fold_changes / fold_changes[0] - 1) > _MAX_EQUIVALENT_FOLD_CHANGE_ERROR
    return float(np.array([numbering.probability for numbering in numberings]) @ is_different)


def _rescale_mean_label(proportions: FloatArray, factors: FloatArray) -> FloatArray:
    """Shift each row of `proportions` across generations, to multiply its mean label by its factor.

    A factor that is not a power of 2 splits each generation between two consecutive integer shifts.
    """
    generation_count = proportions.shape[1] - 1
    lower_shifts = np.floor(-np.log2(factors))[:, None]
    upper_fractions = 2 * (1 - factors[:, None] * 2**lower_shifts)
    row_indices = np.arange(len(proportions))[:, None]
    shifted = np.zeros_like(proportions)
    shifted[:, -1] = proportions[:, -1]
    for shifts, fractions in ((lower_shifts, 1 - upper_fractions), (lower_shifts + 1, upper_fractions)):
        destinations = np.clip(np.arange(generation_count) + shifts.astype(int), 0, generation_count - 1)
        np.add.at(shifted, (row_indices, destinations), fractions * proportions[:, :-1])
    return shifted


def _build_fitted_histogram(sorted_intensities: FloatArray, numbering: PeakNumbering) -> FittedHistogram:
    """Evaluate the fit on display bins. The outliers include doublets and peaks above generation 0."""
    fit = numbering.fit
    background_sd = math.exp(fit.parameters[PeakParameter.LOG_BACKGROUND_SD])
    histogram = build_display_histogram(
        sorted_intensities, fit.histogram.edges, background_sd, numbering.undivided_mean
    )
    peaks = BinnedPeakModel(fit.parameters, fit.model.peak_count, histogram.edges)
    component_counts = fit.weights[:, None] * peaks.bin_probabilities
    if fit.weights[DOUBLET_INDEX]:
        singlet_counts = component_counts[SINGLET_COMPONENTS].sum(axis=0)
        doublet_probabilities = compute_doublet_probabilities(singlet_counts, histogram.edges)
        component_counts[DOUBLET_INDEX] = fit.weights[DOUBLET_INDEX] * doublet_probabilities
    outlier_counts = component_counts[DOUBLET_INDEX:].sum(axis=0)
    outlier_counts += component_counts[numbering.bright_peaks].sum(axis=0)
    expected_counts = np.vstack([numbering.sum_by_generation(component_counts.T).T, outlier_counts])
    return FittedHistogram(histogram, expected_counts)
