"""The "mixture" method of Zhang et al. (2009): free Gaussian components on a transformed scale."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.controls import (
    MIN_RESOLVED_SIGNAL_TO_NOISE,
    ShiftedLogNormal,
    find_dimmest_peak,
)
from cellkin.dilution.fitting.gaussian_mixture import GaussianMixture, compute_log_ratio_covariance, run_em
from cellkin.dilution.fitting.histogram import Histogram, estimate_noise_scale
from cellkin.dilution.fitting.sample_fit import DRAW_COUNT, FitInput, FittedHistogram, SampleFit
from cellkin.dilution.proportions import normalize_weights
from cellkin.dilution.settings import DilutionSettings

_BIN_COUNT = 512
_EVENTS_PER_TRIMMED_EVENT = 10_000
_MAX_SELECTED_COMPONENTS = 12
_RANDOM_START_COUNT = 2
_BRIGHTEST_START_QUANTILE = 0.98
# The SD of a component is bounded by these two terms, in quadrature. Wider peaks merge with their neighbors.
_MAX_PEAK_CV = 0.3
_MAX_SD_IN_NOISE_SCALES = 3
_MIN_LABEL_TO_TOP_RATIO = 1e-6
_MIN_REFERENCE_PROPORTION = 0.05
_PEAK_RATIO_NOTE_TOLERANCE = 0.15


class IntensityTransform(Protocol):
    """A monotonic map from linear intensities to the scale on which the peaks are Gaussian."""

    def apply(self, intensities: FloatArray) -> FloatArray:
        """Map linear intensities to transformed values."""

    def apply_inverse(self, values: FloatArray) -> FloatArray:
        """Map transformed values to linear intensities."""


def fit_mixture(
    sample: FitInput,
    settings: DilutionSettings,
    *,
    create_transform: Callable[[FloatArray], IntensityTransform],
) -> SampleFit:
    """Estimate one sample's generation proportions. `create_transform` receives sorted intensities."""
    sorted_intensities = sample.sorted_intensities
    background = sample.background
    # Trim both tails, so that one extreme event cannot compress the other events into a few bins.
    trim_count = len(sorted_intensities) // _EVENTS_PER_TRIMMED_EVENT + 1
    trimmed_intensities = sorted_intensities[trim_count:-trim_count]
    transform = create_transform(trimmed_intensities)
    low, high = transform.apply(trimmed_intensities[[0, -1]])
    edges = np.linspace(low, high, _BIN_COUNT + 1)
    linear_histogram = Histogram.from_intensities(sorted_intensities, transform.apply_inverse(edges))
    histogram = Histogram(edges, linear_histogram.counts)
    noise_scale = background.sd if background else estimate_noise_scale(trimmed_intensities)
    max_linear_sds = np.hypot(_MAX_PEAK_CV * linear_histogram.centers, _MAX_SD_IN_NOISE_SCALES * noise_scale)
    max_sds = max_linear_sds * np.diff(edges) / np.diff(linear_histogram.edges)
    rng = np.random.default_rng(settings.seed)
    mixture = _select_mixture(histogram, max_sds, transform, settings, rng)

    dim_count = int(settings.dim_peak)
    if settings.dim_peak and settings.is_peak_count_selected:
        dim_count = _count_dim_components(mixture, transform, trimmed_intensities, background)
    background_mean = background.mean if background else 0
    labels = transform.apply_inverse(mixture.means)[: mixture.component_count - dim_count] - background_mean
    positive_labels = np.maximum(labels, trimmed_intensities[-1] * _MIN_LABEL_TO_TOP_RATIO)
    undivided_label = positive_labels[0]
    if settings.undivided is not None:
        undivided_label = settings.undivided - background_mean
    elif sample.control and not settings.brightest_undivided:
        undivided_label = sample.control.mean - background_mean
    if settings.is_peak_count_selected:
        generations = _number_by_dilution(positive_labels, mixture.proportions, undivided_label)
    else:
        generations = _number_consecutively(positive_labels, undivided_label)
    membership = _build_membership_matrix(generations, mixture.component_count)

    event_count = len(sorted_intensities)
    component_counts = event_count * mixture.proportions[:, None] * mixture.compute_bin_probabilities(edges)
    outlier_counts = np.zeros(_BIN_COUNT)
    expected_counts = np.vstack([membership.T @ component_counts, outlier_counts])
    return SampleFit(
        proportions=mixture.proportions @ membership,
        draws=_sample_proportions(mixture, histogram, membership, rng),
        event_count=event_count,
        fitted_histogram=FittedHistogram(linear_histogram, expected_counts),
        diagnostics={"gaussians": mixture.component_count, "log_likelihood": mixture.log_likelihood},
        notes=tuple(_generate_notes(labels, settings, has_background=bool(background))),
    )


def _select_mixture(
    histogram: Histogram,
    max_sds: FloatArray,
    transform: IntensityTransform,
    settings: DilutionSettings,
    rng: np.random.Generator,
) -> GaussianMixture:
    """Fit the components that `settings.peaks` specifies, or select their number by BIC or AIC."""

    def fit_component_count(component_count: int) -> GaussianMixture:
        starts = _propose_starts(histogram, component_count, transform, rng)
        return max(
            (run_em(histogram, start, max_sds) for start in starts), key=lambda fit: fit.log_likelihood
        )

    peaks = "bic" if settings.peaks is None else settings.peaks
    if isinstance(peaks, str):
        penalty = math.log(histogram.counts.sum()) if peaks == "bic" else 2
        fits = map(fit_component_count, range(settings.min_peak_count, _MAX_SELECTED_COMPONENTS + 1))
        return min(fits, key=lambda fit: penalty * (3 * fit.component_count - 1) - 2 * fit.log_likelihood)
    if isinstance(peaks, Sequence | np.ndarray):
        return run_em(histogram, transform.apply(np.unique(np.array(peaks, float))), max_sds)
    return fit_component_count(peaks)


def _propose_starts(
    histogram: Histogram, component_count: int, transform: IntensityTransform, rng: np.random.Generator
) -> list[FloatArray]:
    """Return initial means: successive halvings of the brightest events, and stratified random values."""
    cdf = np.cumsum(normalize_weights(histogram.counts))
    brightest = transform.apply_inverse(np.interp([_BRIGHTEST_START_QUANTILE], cdf, histogram.centers))
    halvings = transform.apply(brightest / 2.0 ** np.arange(component_count))
    # The square root gives small peaks a higher probability of receiving a start.
    flattened_cdf = np.cumsum(normalize_weights(np.sqrt(histogram.counts)))
    jitter = rng.random((_RANDOM_START_COUNT, component_count))
    probabilities = (np.arange(component_count) + jitter) / component_count
    return [halvings, *np.interp(probabilities, flattened_cdf, histogram.centers)]


def _count_dim_components(
    mixture: GaussianMixture,
    transform: IntensityTransform,
    sorted_intensities: FloatArray,
    background: ShiftedLogNormal | None,
) -> int:
    """Count the components within the background, which is skewed and can need several.

    Without a measured `background`, the count is at least 1.
    """

    def compute_threshold(distribution: ShiftedLogNormal) -> float:
        intensity = distribution.mean + MIN_RESOLVED_SIGNAL_TO_NOISE * distribution.sd
        return float(transform.apply(np.array([intensity]))[0])

    if background:
        dim_count = int((mixture.means < compute_threshold(background)).sum())
    elif (dimmest_peak := find_dimmest_peak(sorted_intensities)).is_separated:
        threshold = min(compute_threshold(dimmest_peak.distribution), mixture.find_first_valley())
        dim_count = max(int((mixture.means < threshold).sum()), 1)
    else:
        dim_count = 1
    return min(dim_count, mixture.component_count - 1)


def _number_consecutively(labels: FloatArray, undivided_label: float) -> list[int]:
    """Assign consecutive generations to components whose number the user specified."""
    first_generation = max(round(math.log2(undivided_label / labels[0])), 0)
    return list(range(first_generation, first_generation + len(labels)))


def _number_by_dilution(labels: FloatArray, proportions: FloatArray, undivided_label: float) -> list[int]:
    """Assign each component a generation from its dilution relative to the previous large component.

    BIC and AIC often select two components for one peak, so consecutive numbers would be wrong.
    """
    generations: list[int] = []
    reference_label = undivided_label
    reference_generation = 0
    for label, proportion in zip(labels, proportions, strict=False):
        generation = reference_generation + round(math.log2(reference_label / label))
        generations.append(max(generation, generations[-1] if generations else 0))
        if proportion > _MIN_REFERENCE_PROPORTION:
            reference_label = label
            reference_generation = generations[-1]
    return generations


def _build_membership_matrix(generations: Sequence[int], component_count: int) -> FloatArray:
    """Return an indicator matrix from components to generations. Unnumbered components are the dim peak."""
    generation_count = generations[-1] + 1
    membership = np.zeros((component_count, generation_count + 1))
    membership[np.arange(len(generations)), generations] = 1
    membership[len(generations) :, -1] = 1
    return membership


def _sample_proportions(
    mixture: GaussianMixture, histogram: Histogram, membership: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Draw generation proportions from the asymptotic normal distribution of the log ratios."""
    cholesky = np.linalg.cholesky(compute_log_ratio_covariance(mixture, histogram))
    log_ratio_errors = rng.standard_normal((DRAW_COUNT, mixture.component_count - 1)) @ cholesky.T
    log_errors = np.pad(log_ratio_errors, ((0, 0), (0, 1)))
    # Components of one peak have large errors that cancel, so average them before the exponential.
    generation_log_errors = log_errors @ normalize_weights(membership.T * mixture.proportions).T
    return normalize_weights((mixture.proportions @ membership) * np.exp(generation_log_errors))


def _generate_notes(labels: FloatArray, settings: DilutionSettings, *, has_background: bool) -> Iterator[str]:
    if settings.dim_peak and not (settings.is_peak_count_selected and has_background):
        yield "The dimmest Gaussian is assumed to be the dim peak, regardless of its intensity."
    if (np.abs(labels[1:] / labels[:-1] - 0.5) > _PEAK_RATIO_NOTE_TOLERANCE).any():
        yield (
            f"The label ratio of consecutive Gaussians differs from 0.5 by more than "
            f"{_PEAK_RATIO_NOTE_TOLERANCE}, so they may not be generations, and the intervals exclude that "
            "error. Prefer method='ladder'."
        )
