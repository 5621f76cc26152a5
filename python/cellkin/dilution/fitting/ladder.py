"""The default method, "ladder": a mixture of peaks whose label falls by a constant ratio per generation.

Samples that share a control are fitted jointly. Each is first searched separately. Those with resolved peaks
then share their peak spacing and width, and receive one numbering. Samples that determine their peak
positions poorly, or not at all, are searched again on that ladder.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from cellkin.dilution.fitting.binning import build_fit_histogram
from cellkin.dilution.fitting.diagnostics import check_brightness
from cellkin.dilution.fitting.doublets import estimate_ladder_prior, fit_doublets, weaken_doublet_prior
from cellkin.dilution.fitting.fisher_scoring import DoubletComponent
from cellkin.dilution.fitting.histogram import Histogram
from cellkin.dilution.fitting.joint_numbering import (
    NumberingEvidence,
    OffsetEstimate,
    collect_evidence,
    number_independently,
    number_jointly,
)
from cellkin.dilution.fitting.ladder_estimate import estimate_proportions
from cellkin.dilution.fitting.numbering import PeakNumbering, enumerate_numberings, number_from_brightest
from cellkin.dilution.fitting.peak_model import DOUBLET_PEAK_COUNT, compute_doublet_probabilities
from cellkin.dilution.fitting.priors import (
    BackgroundPriors,
    LadderPrior,
    build_model,
    propose_background_priors,
)
from cellkin.dilution.fitting.sample_fit import FitInput, SampleFit
from cellkin.dilution.fitting.search import CandidateFit, fit_candidates, fit_fixed_means, has_resolved_peaks
from cellkin.dilution.fitting.shared_shape import SharedShape, refit_with_shape
from cellkin.dilution.settings import DilutionSettings
from cellkin.errors import InputError

# A sample borrows the shared position if its own standard error exceeds this fraction of the shared one.
_MIN_RELATIVE_ERROR_FOR_REFIT = 0.5


@dataclass(eq=False)
class _SampleState:
    """One sample during a joint fit. Without resolved peaks, it has no `candidates` and no `numberings`."""

    sample: FitInput
    histogram: Histogram
    prior: LadderPrior
    background_priors: BackgroundPriors
    candidates: list[CandidateFit] = field(default_factory=list)
    numberings: list[PeakNumbering] = field(default_factory=list)

    def search_candidates(self, settings: DilutionSettings) -> list[CandidateFit]:
        """Fit the peaks under the current prior. Return no candidate if they are not resolved."""
        backgrounds = self.background_priors.candidates
        models = [build_model(self.prior, background, settings.generations) for background in backgrounds]
        # Until the singlets are fitted, the doublets are approximated as sums of any two events.
        probabilities = compute_doublet_probabilities(self.histogram.counts, self.histogram.edges)
        doublets = DoubletComponent(probabilities, weaken_doublet_prior(self.prior.doublet_fraction))
        candidates = fit_candidates(self.histogram, [replace(model, doublets=doublets) for model in models])
        return candidates if has_resolved_peaks(candidates[0].fit) else []

    def collect_evidence(self) -> NumberingEvidence:
        return collect_evidence(enumerate_numberings(self.candidates), self.prior.mean, self.sample.time)


def fit_ladders(samples: Sequence[FitInput], settings: DilutionSettings) -> list[SampleFit | InputError]:
    """Estimate the generation proportions of `samples` that share a control, or the error of each."""
    get_control_prior = cache(partial(estimate_ladder_prior, control_sd=settings.control_sd))
    outcomes: dict[FitInput, SampleFit | InputError] = {}
    states = []
    for sample in samples:
        control_prior = get_control_prior(sample.control, sample.background) if sample.control else None
        try:
            states.append(_search_sample(sample, control_prior, settings))
        except InputError as error:
            outcomes[sample] = error
    if len(states) > 1 and any(state.candidates for state in states) and not settings.brightest_undivided:
        _share_shape(states)
        if settings.undivided is None:
            _share_numbering(states, settings)
    for state in states:
        try:
            outcomes[state.sample] = _finish_fit(state, settings)
        except InputError as error:
            outcomes[state.sample] = error
    return [outcomes[sample] for sample in samples]


def _search_sample(
    sample: FitInput, control_prior: LadderPrior | None, settings: DilutionSettings
) -> _SampleState:
    """Fit and number one sample's peaks without the other samples."""
    intensities = sample.sorted_intensities
    prior = control_prior or LadderPrior(mean=math.nan, log_mean_sd=math.nan)
    if settings.brightest_undivided:
        prior = prior.center_on_brightest_events(intensities)
    prior = prior.apply_constraints(settings)
    background_priors = propose_background_priors(intensities, prior, sample.control, sample.background)
    histogram = build_fit_histogram(intensities, prior.mean, sample.background)
    state = _SampleState(sample, histogram, prior, background_priors)
    state.candidates = state.search_candidates(settings)
    if not state.candidates:
        if settings.brightest_undivided:
            raise InputError(
                "the histogram has no peaks, so brightest_undivided cannot apply; omit it, and provide an "
                "undivided control (control=, --control) or intensity (undivided=, --undivided)"
            )
    elif settings.brightest_undivided:
        state.numberings = number_from_brightest(state.candidates)
    else:
        if settings.undivided is None:
            state.numberings = number_independently(state.collect_evidence(), settings.control_sd)
        else:
            state.numberings = _number_from_fixed_position(state.candidates)
        check_brightness(state.numberings[0], prior.mean)
    return state


def _number_from_fixed_position(candidates: Sequence[CandidateFit]) -> list[PeakNumbering]:
    return [PeakNumbering(fit, DOUBLET_PEAK_COUNT, probability) for fit, probability in candidates]


def _share_shape(states: Sequence[_SampleState]) -> None:
    """Update each sample's prior from the resolved peaks of the others, and refit its candidates."""
    resolved_states = [state for state in states if state.candidates]
    shape = SharedShape.from_fits([state.candidates[0].fit for state in resolved_states])
    indices = {state: index for index, state in enumerate(resolved_states)}
    resolved_times = {state.sample.time for state in resolved_states}
    for state in states:
        # At other times the peaks are many generations away, and extrapolation would compound a ratio error.
        if state.sample.time not in resolved_times:
            continue
        state.prior = shape.update_prior(state.prior, excluded_index=indices.get(state))
        state.candidates = [
            CandidateFit(refit_with_shape(fit, state.prior), probability)
            for fit, probability in state.candidates
        ]
        state.numberings = _number_from_fixed_position(state.candidates)


def _share_numbering(states: Sequence[_SampleState], settings: DilutionSettings) -> None:
    """Assign one numbering to the resolved samples, and give their position to the samples that need it."""
    evidence = {state: state.collect_evidence() for state in states if state.candidates}
    resolved_times = {state.sample.time for state in evidence}
    times = list(dict.fromkeys(state.sample.time for state in states))
    joint = number_jointly(list(evidence.values()), times, settings.control_sd)
    for state, numberings in zip(evidence, joint.numberings, strict=True):
        state.numberings = numberings
    for state in states:
        estimate = joint.offsets_by_time[state.sample.time]
        state.prior = replace(
            state.prior, mean=state.prior.mean * math.exp(estimate.offset), log_mean_sd=estimate.sd
        )
        standard_error = evidence[state].standard_errors.min() if state in evidence else math.inf
        is_imprecise = standard_error > _MIN_RELATIVE_ERROR_FOR_REFIT * estimate.local_sd
        if is_imprecise and state.sample.time in resolved_times:
            _refit_at_position(state, estimate, settings)


def _refit_at_position(state: _SampleState, estimate: OffsetEstimate, settings: DilutionSettings) -> None:
    """Search again with the undivided peak near the shared position, which can resolve faint peaks."""
    local_state = replace(state, prior=replace(state.prior, log_mean_sd=estimate.local_sd))
    if candidates := local_state.search_candidates(settings):
        state.numberings = [
            PeakNumbering(candidates[0].fit, DOUBLET_PEAK_COUNT + shift, probability)
            for shift, probability in estimate.shift_probabilities.items()
        ]


def _finish_fit(state: _SampleState, settings: DilutionSettings) -> SampleFit:
    if state.numberings:
        numberings = [fit_doublets(numbering, state.prior.doublet_fraction) for numbering in state.numberings]
    else:
        model = build_model(state.prior, state.background_priors.default, settings.generations)
        fit = fit_fixed_means(state.histogram, model)
        numberings = [PeakNumbering(fit, DOUBLET_PEAK_COUNT, is_unresolved=True)]
        check_brightness(numberings[0], state.prior.mean)
    numberings = [replace(numbering, fixed_generation_count=settings.generations) for numbering in numberings]
    return estimate_proportions(state.sample, numberings, state.prior.log_mean_sd, settings)
