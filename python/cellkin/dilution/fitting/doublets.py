"""Refits that model doublets as sums of two cells, which requires the undivided peak to be known."""

import math
from dataclasses import replace

from cellkin.dilution.fitting.binning import build_fit_histogram
from cellkin.dilution.fitting.controls import ShiftedLogNormal, UndividedControl
from cellkin.dilution.fitting.fisher_scoring import DoubletComponent, NormalPrior, ProliferationFit
from cellkin.dilution.fitting.numbering import PeakNumbering
from cellkin.dilution.fitting.peak_model import (
    DOUBLET_INDEX,
    DOUBLET_PEAK_COUNT,
    PeakParameter,
    compute_doublet_probabilities,
)
from cellkin.dilution.fitting.priors import LadderPrior, build_model, propose_background_priors
from cellkin.dilution.fitting.search import has_resolved_peaks, prune_brightest_peaks

# The doublets depend on the singlets, so the two are updated alternately.
_DOUBLET_UPDATE_COUNT = 2
# Gain in log likelihood at which peaks that should be empty are kept.
_MIN_GAIN_OF_UNEXPECTED_PEAKS = 6

# The fit of the control.
_CONTROL_TAIL_PRIOR = NormalPrior(math.log(0.2), sd=1.0)
_CONTROL_SKEW_PRIOR = NormalPrior(0.0, sd=0.5)
_CONTROL_DOUBLET_PRIOR = NormalPrior(0.0, sd=0.1)
_EMPTY_CONTROL_GENERATION_COUNT = 2
_MAX_CONTROL_LOG_SD = 0.35  # Doublets and tails of a wider peak are not distinguishable.
# SDs of the difference between a sample and its control.
_LOG_TAIL_WEIGHT_SD = 0.2
_LOG_RELATIVE_SKEW_SD = 0.1
_MAX_DOUBLET_FRACTION_SD = 0.03
_MIN_PRECISION = 1e-6


def weaken_doublet_prior(control_estimate: NormalPrior) -> NormalPrior:
    """Return a prior that lets a sample's doublet fraction differ from that of its control."""
    return NormalPrior(control_estimate.mean, math.hypot(control_estimate.sd, _MAX_DOUBLET_FRACTION_SD))


def fit_doublets(numbering: PeakNumbering, fraction_prior: NormalPrior) -> PeakNumbering:
    """Refit with a doublet component, and without peaks above generation 0 unless the events require them."""
    bright_peaks = tuple(range(numbering.undivided_index))
    weak_prior = weaken_doublet_prior(fraction_prior)
    fit = _fit_without_peaks(numbering.fit, numbering.undivided_index, bright_peaks, weak_prior)
    if doublets := fit.model.doublets:
        adapted_prior = _adapt_prior(fraction_prior, weak_prior, fit.estimate_doublet_fraction())
        fit = fit.refit(replace(fit.model, doublets=doublets._replace(fraction_prior=adapted_prior)))
    return replace(numbering, fit=prune_brightest_peaks(fit))


def estimate_ladder_prior(
    control: UndividedControl, background: ShiftedLogNormal | None, control_sd: float
) -> LadderPrior:
    """Center the priors on the control, including its fitted shape and doublet fraction if it is narrow."""
    prior = LadderPrior.from_control(control, control_sd)
    if control.log_sd > _MAX_CONTROL_LOG_SD:
        return prior
    background_prior = propose_background_priors(
        control.sorted_intensities, prior, control, background
    ).default
    model = build_model(
        replace(prior, log_tail_weight=_CONTROL_TAIL_PRIOR, log_relative_skew=_CONTROL_SKEW_PRIOR),
        background_prior,
    )
    histogram = build_fit_histogram(control.sorted_intensities, control.mean, background)
    neighbor_count = min(DOUBLET_PEAK_COUNT + 1 + _EMPTY_CONTROL_GENERATION_COUNT, model.peak_count)
    neighbors = tuple(index for index in range(neighbor_count) if index != DOUBLET_PEAK_COUNT)
    start = ProliferationFit(histogram, model, model.prior_means)
    fit = _fit_without_peaks(start, DOUBLET_PEAK_COUNT, neighbors, _CONTROL_DOUBLET_PRIOR)
    if not has_resolved_peaks(fit):
        return prior
    variances = fit.compute_parameter_covariance().diagonal()

    def widen_estimate(parameter: PeakParameter, sd: float) -> NormalPrior:
        return NormalPrior(fit.parameters[parameter], math.sqrt(variances[parameter] + sd**2))

    doublet_fraction = fit.weights[DOUBLET_INDEX] / fit.weights.sum()
    return replace(
        prior,
        log_tail_weight=widen_estimate(PeakParameter.LOG_TAIL_WEIGHT, _LOG_TAIL_WEIGHT_SD),
        log_relative_skew=widen_estimate(PeakParameter.LOG_RELATIVE_SKEW, _LOG_RELATIVE_SKEW_SD),
        doublet_fraction=NormalPrior(doublet_fraction, fit.estimate_doublet_fraction().sd),
    )


def _adapt_prior(
    control_estimate: NormalPrior, weak_prior: NormalPrior, posterior: NormalPrior
) -> NormalPrior:
    """Add the variance between the sample and its control, estimated by the method of moments.

    `posterior` is the sample's doublet fraction under `weak_prior`. A fixed variance makes the intervals too
    wide if the two tubes have the same fraction, and too narrow if only the sample's cells aggregate.
    """
    precision = max(posterior.sd**-2 - weak_prior.sd**-2, _MIN_PRECISION)
    difference = max((posterior.mean - weak_prior.mean) / (posterior.sd**2 * precision), -weak_prior.mean)
    variance = min(max(difference**2 - 1 / precision, control_estimate.sd**2), weak_prior.sd**2)
    return NormalPrior(control_estimate.mean, math.sqrt(variance))


def _fit_without_peaks(
    fit: ProliferationFit, undivided_index: int, excluded_peaks: tuple[int, ...], fraction_prior: NormalPrior
) -> ProliferationFit:
    """Add doublets to `fit`, and exclude `excluded_peaks` unless that fits significantly worse."""
    singlets = slice(undivided_index, DOUBLET_INDEX)
    if not fit.weights[singlets].any():
        return fit
    for _ in range(_DOUBLET_UPDATE_COUNT):
        singlet_counts = fit.weights[singlets] @ fit.bin_probabilities[singlets]
        probabilities = compute_doublet_probabilities(singlet_counts, fit.histogram.edges)
        doublets = DoubletComponent(probabilities, fraction_prior)
        fit = fit.refit(replace(fit.model, doublets=doublets, empty_peak_count=0))
    fit = fit.refit_with_dispersion(fit.estimate_dispersion())
    restricted = fit.refit(replace(fit.model, excluded_peaks=excluded_peaks))
    return restricted if restricted.objective - fit.objective < _MIN_GAIN_OF_UNEXPECTED_PEAKS else fit
