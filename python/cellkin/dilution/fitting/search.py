"""Multi-start search for the local optima of the proliferation model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.fisher_scoring import ProliferationFit, ProliferationModel
from cellkin.dilution.fitting.histogram import Histogram
from cellkin.dilution.fitting.peak_model import (
    SINGLET_COMPONENTS,
    PeakParameter,
    compute_label_means,
    compute_peak_moments,
)
from cellkin.dilution.fitting.priors import FIXED_PRIOR_SD, LOG_HALF

# Selection among local optima. The penalty, in log likelihood, breaks ties in favor of fewer peaks.
_PENALTY_PER_PEAK = 2.0
_MIN_FULLY_PENALIZED_FRACTION = 0.005
_MIN_RELATIVE_ODDS = 0.01
_MAX_EQUIVALENT_PHASE_OFFSET = 0.15  # in generations
_MAX_PRUNABLE_FRACTION = 0.003

# The fit with fixed peak means.
_MEAN_PARAMETERS = [PeakParameter.LOG_UNDIVIDED_LABEL, PeakParameter.LOG_RATIO, PeakParameter.BACKGROUND_MEAN]
_FIXED_PRIOR_SD_FACTOR = 1e-4
_CONSTRAINED_PARAMETERS = [
    PeakParameter.LOG_BACKGROUND_SD,
    PeakParameter.LOG_RELATIVE_SKEW,
    PeakParameter.LOG_TAIL_WEIGHT,
]
_CONSTRAINED_PRIOR_SD = 0.1
_FIXED_MEANS_INITIAL_WIDENING = 0.1

# Starting points.
_MIN_INITIAL_WIDTH = 0.12
_MIN_PERIODIC_SIGNAL_TO_NOISE = 3
_LOG_RATIO_GRID = LOG_HALF + 0.02 * np.arange(-8, 9)

# Test for periodicity in the log intensity.
_MIN_PERIODICITY_Z = 4
_MIN_RMS_FOURIER_AMPLITUDE = 0.02


class CandidateFit(NamedTuple):
    """A local optimum and its approximate posterior probability."""

    fit: ProliferationFit
    probability: float


def fit_candidates(histogram: Histogram, models: Sequence[ProliferationModel]) -> list[CandidateFit]:
    """Fit each model from several starts, and return the distinct optima in decreasing probability."""
    optima = [
        ProliferationFit(histogram, model, start).optimize()
        for model in models
        for start in _propose_starts(histogram, model)
    ]
    dispersion = min(optima, key=_compute_selection_criterion).estimate_dispersion()
    tempered_optima = [fit.refit_with_dispersion(dispersion) for fit in optima]
    distinct_optima: list[ProliferationFit] = []
    for fit in sorted(tempered_optima, key=_compute_selection_criterion):
        if not any(_is_same_optimum(fit, other) for other in distinct_optima):
            distinct_optima.append(fit)
    criteria = np.array([_compute_selection_criterion(fit) for fit in distinct_optima])
    odds = np.exp(criteria[0] - criteria)
    odds = odds[odds > _MIN_RELATIVE_ODDS]
    return [
        CandidateFit(prune_brightest_peaks(fit), probability)
        for fit, probability in zip(distinct_optima, odds / odds.sum(), strict=False)
    ]


def fit_fixed_means(histogram: Histogram, model: ProliferationModel) -> ProliferationFit:
    """Fit `model` with the peak means fixed at their prior means."""
    prior_sds = model.prior_sds.copy()
    prior_sds[_MEAN_PARAMETERS] *= _FIXED_PRIOR_SD_FACTOR
    prior_sds[_CONSTRAINED_PARAMETERS] = _CONSTRAINED_PRIOR_SD
    start = model.prior_means.copy()
    start[PeakParameter.LOG_WIDENING] = math.log(_FIXED_MEANS_INITIAL_WIDENING)
    fit = ProliferationFit(histogram, replace(model, prior_sds=prior_sds), start).optimize()
    return fit.refit_with_dispersion(fit.estimate_dispersion())


def has_resolved_peaks(fit: ProliferationFit) -> bool:
    """Return whether the fitted density is periodic enough for the events to determine the peak means."""
    peak_count = fit.model.peak_count
    peak_weights = fit.weights[:peak_count]
    peak_sds = compute_peak_moments(fit.parameters, peak_count).sds[:peak_count]
    cvs = peak_sds / compute_label_means(fit.parameters, peak_count)
    # Fourier amplitude of each log-normal peak, at one cycle per generation.
    amplitudes = np.exp(-2 * np.pi**2 * np.log1p(cvs**2) / fit.parameters[PeakParameter.LOG_RATIO] ** 2)
    power = float(peak_weights @ amplitudes**2)
    is_significant = 2 * power > _MIN_PERIODICITY_Z**2
    return bool(is_significant and power > _MIN_RMS_FOURIER_AMPLITUDE**2 * peak_weights.sum())


def prune_brightest_peaks(fit: ProliferationFit) -> ProliferationFit:
    """Fix the weights of nearly empty bright peaks at 0, if the outlier component explains their events.

    An undivided cell represents as many founders as 2^n cells of generation n, so outliers that are assigned
    to those peaks would bias the fold change.
    """
    prunable_count = int((fit.weights > _MAX_PRUNABLE_FRACTION * fit.weights.sum()).argmax())
    for last_index in np.flatnonzero(fit.weights[:prunable_count])[::-1]:
        pruned = fit.refit(replace(fit.model, empty_peak_count=int(last_index) + 1))
        if pruned.half_deviance - fit.half_deviance < _PENALTY_PER_PEAK + last_index / 2:
            return pruned
    return fit


def _compute_selection_criterion(fit: ProliferationFit) -> float:
    """Return the objective plus a penalty per occupied peak, in which small peaks count fractionally."""
    fractions = fit.weights[SINGLET_COMPONENTS] / fit.weights.sum()
    occupancy = np.minimum(fractions / _MIN_FULLY_PENALIZED_FRACTION, 1)
    return float(fit.objective + _PENALTY_PER_PEAK * occupancy.sum())


def _is_same_optimum(fit: ProliferationFit, other: ProliferationFit) -> bool:
    """Return whether two fits have the same prior, and peak means that differ by whole generations."""
    log_label_difference = (fit.parameters - other.parameters)[PeakParameter.LOG_UNDIVIDED_LABEL]
    offset = log_label_difference / fit.parameters[PeakParameter.LOG_RATIO]
    has_same_prior = fit.model.prior_means is other.model.prior_means
    return has_same_prior and abs(offset - round(offset)) < _MAX_EQUIVALENT_PHASE_OFFSET


def _propose_starts(histogram: Histogram, model: ProliferationModel) -> list[FloatArray]:
    """Return the prior mean, and starts in phase with the histogram at ratio 1/2 and its dominant ratio."""
    prior_start = model.prior_means.copy()
    prior_start[PeakParameter.LOG_WIDTH] = max(
        prior_start[PeakParameter.LOG_WIDTH], math.log(_MIN_INITIAL_WIDTH)
    )
    labels = histogram.centers - prior_start[PeakParameter.BACKGROUND_MEAN]
    background_sd = math.exp(prior_start[PeakParameter.LOG_BACKGROUND_SD])
    is_bright = labels > _MIN_PERIODIC_SIGNAL_TO_NOISE * background_sd
    log_dilutions = np.log(labels[is_bright]) - prior_start[PeakParameter.LOG_UNDIVIDED_LABEL]
    fourier_basis = np.exp(2j * np.pi * log_dilutions / _LOG_RATIO_GRID[:, None])
    fourier_coefficients = fourier_basis @ histogram.counts[is_bright]
    half_ratio_index = len(_LOG_RATIO_GRID) // 2
    dominant_index = int(np.abs(fourier_coefficients).argmax())
    starts = [prior_start]
    for index in sorted({half_ratio_index, dominant_index}):
        phase = np.angle(fourier_coefficients[index]) / (2 * np.pi)
        start = prior_start.copy()
        start[PeakParameter.LOG_UNDIVIDED_LABEL] += phase * _LOG_RATIO_GRID[index]
        start[PeakParameter.LOG_RATIO] = _LOG_RATIO_GRID[index]
        starts.append(start)
    return [np.where(model.prior_sds <= FIXED_PRIOR_SD, model.prior_means, start) for start in starts]
