"""Priors of the ladder method, derived from the controls and the sample."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.controls import ShiftedLogNormal, UndividedControl, find_dimmest_peak
from cellkin.dilution.fitting.fisher_scoring import NormalPrior, ProliferationModel
from cellkin.dilution.fitting.histogram import TOP_QUANTILE, estimate_noise_scale, get_quantile
from cellkin.dilution.fitting.peak_model import DEFAULT_TAIL_WEIGHT, DOUBLET_PEAK_COUNT, PeakParameter
from cellkin.dilution.settings import MAX_GENERATIONS, DilutionSettings

LOG_HALF = math.log(0.5)
# Highest plausible background mean in a usable experiment, as a fraction of the undivided mean.
MAX_BACKGROUND_FRACTION = 1 / 20
# The prior SD of a parameter that the user fixed.
FIXED_PRIOR_SD = 1e-4

_LOG_WIDTH_PRIOR = NormalPrior(math.log(0.18), sd=0.7)
_LOG_RATIO_PRIOR = NormalPrior(LOG_HALF, sd=0.03)
_LOG_WIDENING_PRIOR = NormalPrior(math.log(0.03), sd=1.0)
_LOG_RELATIVE_SKEW_PRIOR = NormalPrior(0.0, sd=0.3)
_LOG_TAIL_WEIGHT_PRIOR = NormalPrior(math.log(DEFAULT_TAIL_WEIGHT), sd=0.7)
_DOUBLET_FRACTION_PRIOR = NormalPrior(0.0, sd=0.03)

_MIN_GENERATIONS = 2
_MIN_CONTROL_WIDTH = 0.03
_MAX_MEAN_TO_LABEL_RATIO = 10
_MAX_BACKGROUND_IN_NOISE_SCALES = 3
_MIN_UNDIVIDED_TO_DIMMEST_PEAK_RATIO = 6


@dataclass(frozen=True)
class LadderPrior:
    """Priors on the labeled peaks.

    Attributes
    ----------
    mean, log_mean_sd
        Mean intensity of the undivided peak, and the SD of its logarithm.
    log_width, log_ratio, log_widening, log_relative_skew, log_tail_weight
        Priors on the `PeakParameter` of the same name.
    doublet_fraction
        Prior on the fraction of the events that are the sum of two cells.
    """

    mean: float
    log_mean_sd: float
    log_width: NormalPrior = _LOG_WIDTH_PRIOR
    log_ratio: NormalPrior = _LOG_RATIO_PRIOR
    log_widening: NormalPrior = _LOG_WIDENING_PRIOR
    log_relative_skew: NormalPrior = _LOG_RELATIVE_SKEW_PRIOR
    log_tail_weight: NormalPrior = _LOG_TAIL_WEIGHT_PRIOR
    doublet_fraction: NormalPrior = _DOUBLET_FRACTION_PRIOR

    @classmethod
    def from_control(cls, control: UndividedControl, control_sd: float) -> Self:
        """Center the priors on the undivided control."""
        return cls(
            control.mean,
            control_sd,
            log_width=NormalPrior(math.log(max(control.log_sd, _MIN_CONTROL_WIDTH)), sd=0.3),
            log_relative_skew=NormalPrior(math.log(control.relative_skew), sd=0.3),
        )

    def center_on_brightest_events(self, sorted_intensities: FloatArray) -> Self:
        """Replace the prior on the undivided mean by a weak one at the sample's brightest events."""
        return replace(self, mean=get_quantile(sorted_intensities, TOP_QUANTILE), log_mean_sd=0.5)

    def apply_constraints(self, settings: DilutionSettings) -> Self:
        """Fix the parameters that `settings` specifies."""
        prior = self
        if settings.undivided is not None:
            prior = replace(prior, mean=settings.undivided, log_mean_sd=FIXED_PRIOR_SD)
        if settings.peak_ratio is not None:
            prior = replace(prior, log_ratio=NormalPrior(math.log(settings.peak_ratio), FIXED_PRIOR_SD))
        if settings.peak_width is not None:
            prior = replace(prior, log_width=NormalPrior(math.log(settings.peak_width), FIXED_PRIOR_SD))
        return prior


@dataclass(frozen=True)
class BackgroundPrior:
    """A prior centered on `distribution`, with the SDs of its mean and of the logarithm of its SD."""

    distribution: ShiftedLogNormal
    mean_sd: float
    log_sd_sd: float
    is_observed: bool = True


class BackgroundPriors(NamedTuple):
    """The `candidates` to fit, and the `default` for a histogram with no peaks to decide among them."""

    candidates: list[BackgroundPrior]
    default: BackgroundPrior


def propose_background_priors(
    sorted_intensities: FloatArray,
    ladder_prior: LadderPrior,
    control: UndividedControl | None,
    background: ShiftedLogNormal | None,
) -> BackgroundPriors:
    """Use the measured `background`, or else try zero, the control's dim events and the dimmest peak."""
    if background:
        # Dividing cells are larger than resting cells, so their background can differ from the control's.
        measured_prior = BackgroundPrior(background, mean_sd=background.sd / 4, log_sd_sd=0.15)
        return BackgroundPriors([measured_prior], measured_prior)
    noise_scale = estimate_noise_scale(sorted_intensities)
    if sorted_intensities[0] > 0:
        max_background = MAX_BACKGROUND_FRACTION * ladder_prior.mean
        noise_scale = min(noise_scale, max_background / _MAX_BACKGROUND_IN_NOISE_SCALES)
    zero_mean_prior = BackgroundPrior(
        ShiftedLogNormal(0.0, noise_scale), mean_sd=2 * noise_scale, log_sd_sd=0.7, is_observed=False
    )
    control_background = control.dim_background if control else None
    observed = [control_background] if control_background else []
    dimmest_peak = find_dimmest_peak(sorted_intensities)
    if dimmest_peak.distribution.mean < ladder_prior.mean / _MIN_UNDIVIDED_TO_DIMMEST_PEAK_RATIO:
        observed.append(dimmest_peak.distribution)
    observed_priors = [
        BackgroundPrior(distribution, mean_sd=distribution.sd / 3, log_sd_sd=0.3) for distribution in observed
    ]
    # A separate peak that is brighter than this is more likely the cells that responded to a stimulus.
    is_dim = dimmest_peak.distribution.mean < MAX_BACKGROUND_FRACTION * ladder_prior.mean
    is_reliable = control_background is not None or (is_dim and dimmest_peak.is_separated)
    default = observed_priors[0] if is_reliable else zero_mean_prior
    return BackgroundPriors([zero_mean_prior, *observed_priors], default)


def build_model(
    ladder: LadderPrior, background_prior: BackgroundPrior, min_generation_count: int | None = None
) -> ProliferationModel:
    """Combine the priors, with enough generations for the label to fall below the background SD."""
    background = background_prior.distribution
    undivided_label = max(ladder.mean - background.mean, ladder.mean / _MAX_MEAN_TO_LABEL_RATIO)
    priors = {
        PeakParameter.LOG_UNDIVIDED_LABEL: NormalPrior(math.log(undivided_label), ladder.log_mean_sd),
        PeakParameter.LOG_RATIO: ladder.log_ratio,
        PeakParameter.BACKGROUND_MEAN: NormalPrior(background.mean, background_prior.mean_sd),
        PeakParameter.LOG_WIDTH: ladder.log_width,
        PeakParameter.LOG_WIDENING: ladder.log_widening,
        PeakParameter.LOG_BACKGROUND_SD: NormalPrior(math.log(background.sd), background_prior.log_sd_sd),
        PeakParameter.LOG_BACKGROUND_SHAPE: NormalPrior(math.log(background.shape), sd=0.3),
        PeakParameter.LOG_RELATIVE_SKEW: ladder.log_relative_skew,
        PeakParameter.LOG_TAIL_WEIGHT: ladder.log_tail_weight,
    }
    prior_means, prior_sds = np.array([priors[parameter] for parameter in PeakParameter]).T
    log_ratio = max(ladder.log_ratio.mean, LOG_HALF)
    generation_count = math.ceil(math.log(background.sd / undivided_label) / log_ratio + 0.5)
    generation_count = max(generation_count, _MIN_GENERATIONS, (min_generation_count or 0) + 1)
    peak_count = DOUBLET_PEAK_COUNT + min(generation_count, MAX_GENERATIONS)
    return ProliferationModel(prior_means, prior_sds, peak_count, background_prior.is_observed)
