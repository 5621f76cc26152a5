"""One generation numbering for all samples that share a control.

A sample's offset is the log ratio of its undivided peak to the control. It is the sum of three normal terms:
one for the experiment, one for the time point and one for the sample. Their variances are unknown, and sum to
`control_sd` squared. The term of the time point is skewed, because label decays and does not accumulate.
Each sample determines its offset only up to whole generations, so the posterior is multimodal, and is
evaluated on a grid.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.numbering import PeakNumbering
from cellkin.dilution.fitting.peak_model import DOUBLET_PEAK_COUNT, PeakParameter
from cellkin.dilution.fitting.priors import LOG_HALF

_GRID_STEP = 0.01
_OFFSET_GRID: FloatArray = _GRID_STEP * np.arange(-160, 161, dtype=float)
# Equally probable values of the SD between samples and between times, as fractions of `control_sd`.
_SAMPLE_SD_FRACTIONS = (0.1, 0.2, 0.4, 0.65, 0.9)
_TIME_SD_FRACTIONS = (0.1, 0.4, 0.8)
# Factors on the SD between times, for offsets below and above that of the experiment.
_TIME_SD_SKEW_FACTORS = (1.4, 0.6)
# Probability that a sample was stained independently of the others.
_INDEPENDENT_SAMPLE_PROBABILITY = 0.01
# Up to this `bright_excess`, events above generation 0 can be doublets, whose cause all samples share.
_MAX_SHARED_BRIGHT_EXCESS = 1.5
_MIN_NUMBERING_PROBABILITY = 0.005
_MIN_INTENSITY_RATIO = 1e-9
_MIN_DENSITY = 1e-300

type TimePoint = float | str


class NumberingEvidence(NamedTuple):
    """One sample's possible numberings, with the offset and its standard error under each."""

    numberings: Sequence[PeakNumbering]
    offsets: FloatArray
    standard_errors: FloatArray
    time: TimePoint


class OffsetEstimate(NamedTuple):
    """The offset of a sample at one time, as the other samples predict it.

    Attributes
    ----------
    offset, sd
        The most probable offset, and the root mean square distance from it.
    local_sd
        That distance under the most probable numbering.
    shift_probabilities
        Probability that generation 0 is this many peaks dimmer, for each plausible shift, starting with 0.
    """

    offset: float
    sd: float
    local_sd: float
    shift_probabilities: dict[int, float]


class JointNumbering(NamedTuple):
    """Each sample's plausible numberings, of which the first are consistent, and the offset at each time."""

    numberings: list[list[PeakNumbering]]
    offsets_by_time: dict[TimePoint, OffsetEstimate]


class _VarianceModel(NamedTuple):
    """The posterior under one partition of the variance. `posteriors` has one row per time."""

    log_evidence: float
    sample_sd: float
    posteriors: FloatArray
    modal_indices: list[int]


def collect_evidence(
    numberings: Sequence[PeakNumbering], control_mean: float, time: TimePoint
) -> NumberingEvidence:
    """Measure the offset of each of one sample's `numberings` from `control_mean`."""
    indices = [PeakParameter.LOG_UNDIVIDED_LABEL, PeakParameter.LOG_RATIO]
    fits = {numbering.fit for numbering in numberings}
    covariances = {fit: fit.compute_parameter_covariance()[np.ix_(indices, indices)] for fit in fits}
    variances = []
    for numbering in numberings:
        gradient = np.array([1, numbering.undivided_index - DOUBLET_PEAK_COUNT])
        variances.append(gradient @ covariances[numbering.fit] @ gradient)
    ratios = np.array([numbering.undivided_mean / control_mean for numbering in numberings])
    offsets = np.log(np.maximum(ratios, _MIN_INTENSITY_RATIO))
    return NumberingEvidence(numberings, offsets, np.sqrt(variances), time)


def number_independently(evidence: NumberingEvidence, control_sd: float) -> list[PeakNumbering]:
    """Return one sample's plausible numberings given only the control, in decreasing probability."""
    variances = control_sd**2 + evidence.standard_errors**2
    log_weights = _compute_log_weights(evidence, sample_count=1) - evidence.offsets**2 / (2 * variances)
    probabilities = softmax(log_weights)
    return _select_plausible(evidence.numberings, probabilities, int(probabilities.argmax()))


def number_jointly(
    samples: Sequence[NumberingEvidence], times: Sequence[TimePoint], control_sd: float
) -> JointNumbering:
    """Infer the numbering of all `samples`, and the offset at each of `times`, which include theirs."""
    time_indices = [times.index(sample.time) for sample in samples]
    models = []
    densities_by_sd = {}
    for sample_fraction in _SAMPLE_SD_FRACTIONS:
        sample_sd = sample_fraction * control_sd
        densities = [_compute_densities(sample, len(samples), sample_sd, control_sd) for sample in samples]
        densities_by_sd[sample_sd] = densities
        log_likelihoods = np.zeros((len(times), len(_OFFSET_GRID)))
        np.add.at(log_likelihoods, time_indices, np.log([density.sum(axis=0) for density in densities]))
        shared_sd = math.sqrt(control_sd**2 - sample_sd**2)
        for time_fraction in _TIME_SD_FRACTIONS if len(times) > 1 else (0,):
            time_sd = time_fraction * shared_sd
            experiment_sd = math.sqrt(shared_sd**2 - time_sd**2)
            models.append(_evaluate_variance_model(log_likelihoods, sample_sd, time_sd, experiment_sd))
    model_probabilities = softmax([model.log_evidence for model in models])
    best = models[int(model_probabilities.argmax())]

    numberings = []
    for sample_index, (sample, time_index) in enumerate(zip(samples, time_indices, strict=True)):
        probabilities = np.zeros(len(sample.numberings))
        for model, model_probability in zip(models, model_probabilities, strict=True):
            density = densities_by_sd[model.sample_sd][sample_index]
            probabilities += (
                model_probability * (density / density.sum(axis=0)) @ model.posteriors[time_index]
            )
        modal_densities = densities_by_sd[best.sample_sd][sample_index][:, best.modal_indices[time_index]]
        numberings.append(_select_plausible(sample.numberings, probabilities, int(modal_densities.argmax())))
    sample_variance = float(model_probabilities @ [model.sample_sd**2 for model in models])
    posteriors = np.average([model.posteriors for model in models], axis=0, weights=model_probabilities)
    offsets_by_time = {
        time: _summarize_offset(posterior, _OFFSET_GRID[modal_index], sample_variance)
        for time, posterior, modal_index in zip(times, posteriors, best.modal_indices, strict=True)
    }
    return JointNumbering(numberings, offsets_by_time)


def _summarize_offset(posterior: FloatArray, offset: float, sample_variance: float) -> OffsetEstimate:
    deviations = _OFFSET_GRID - offset
    shifts = np.round(deviations / LOG_HALF)
    probabilities = {shift: float(posterior @ (shifts == shift)) for shift in (0, -1, 1)}
    local_variance = np.average(deviations**2, weights=posterior * (shifts == 0))
    return OffsetEstimate(
        offset,
        sd=math.sqrt(posterior @ deviations**2 + sample_variance),
        local_sd=math.sqrt(local_variance + sample_variance),
        shift_probabilities={
            shift: probability
            for shift, probability in probabilities.items()
            if not shift or probability > _MIN_NUMBERING_PROBABILITY
        },
    )


def _compute_log_weights(evidence: NumberingEvidence, sample_count: int) -> FloatArray:
    """Return the log probability of each numbering's fit, with a penalty for events above generation 0."""
    squared_excesses = np.array([numbering.bright_excess**2 for numbering in evidence.numberings])
    shared_parts = np.minimum(squared_excesses, _MAX_SHARED_BRIGHT_EXCESS**2)
    penalties = (shared_parts / sample_count + squared_excesses - shared_parts) / 2
    return np.asarray(np.log([numbering.probability for numbering in evidence.numberings]) - penalties)


def _compute_densities(
    evidence: NumberingEvidence, sample_count: int, sample_sd: float, control_sd: float
) -> FloatArray:
    """Return the joint density of each numbering (row) and its offset, given the time's offset (column)."""

    def compute_normal_density(means: FloatArray | float, sd: float) -> FloatArray:
        sds = np.hypot(max(sd, _GRID_STEP), evidence.standard_errors)[:, None]
        return np.asarray(np.exp(-(((evidence.offsets[:, None] - means) / sds) ** 2) / 2) / sds)

    densities = (1 - _INDEPENDENT_SAMPLE_PROBABILITY) * compute_normal_density(_OFFSET_GRID, sample_sd)
    densities += _INDEPENDENT_SAMPLE_PROBABILITY * compute_normal_density(0, control_sd)
    weights = softmax(_compute_log_weights(evidence, sample_count))
    return np.asarray(weights[:, None] * densities + _MIN_DENSITY)


def _evaluate_variance_model(
    log_likelihoods: FloatArray, sample_sd: float, time_sd: float, experiment_sd: float
) -> _VarianceModel:
    """Pass messages from the times to the experiment and back. `log_likelihoods` has one row per time."""

    def discretize_normal(deviations: FloatArray, sd: float) -> FloatArray:
        return np.asarray(softmax(-((deviations / max(sd, _GRID_STEP / 4)) ** 2) / 2, axis=-1))

    log_scales = log_likelihoods.max(axis=1, keepdims=True)
    likelihoods = np.exp(log_likelihoods - log_scales)
    deviations = _OFFSET_GRID - _OFFSET_GRID[:, None]
    transitions = discretize_normal(deviations / np.where(deviations < 0, *_TIME_SD_SKEW_FACTORS), time_sd)
    messages = likelihoods @ transitions.T + _MIN_DENSITY
    log_joint = np.log(discretize_normal(_OFFSET_GRID, experiment_sd) + _MIN_DENSITY)
    log_joint += np.log(messages).sum(axis=0)
    posteriors = likelihoods * ((softmax(log_joint) / messages) @ transitions)
    modal_indices = (likelihoods * transitions[log_joint.argmax()]).argmax(axis=1)
    log_evidence = float(np.logaddexp.reduce(log_joint) + log_scales.sum())
    return _VarianceModel(log_evidence, sample_sd, posteriors, modal_indices.tolist())


def _select_plausible(
    numberings: Sequence[PeakNumbering], probabilities: FloatArray, best_index: int
) -> list[PeakNumbering]:
    """Return the numbering at `best_index`, and then the other plausible ones in decreasing probability."""
    indices = [
        index for index in np.argsort(-probabilities) if probabilities[index] > _MIN_NUMBERING_PROBABILITY
    ]
    return [
        replace(numberings[index], probability=probabilities[index])
        for index in dict.fromkeys([best_index, *indices])
    ]
