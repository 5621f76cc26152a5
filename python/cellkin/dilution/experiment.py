"""Fits all samples of an experiment. This is the boundary between `cytometry` and `dilution.fitting`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cellkin.cytometry.logicle import LogicleTransform
from cellkin.cytometry.replicate_keys import POPULATION_FACTOR, ReplicateKey
from cellkin.cytometry.samples import AnimalEvents, CytometryExperiment, CytometrySample
from cellkin.dilution.assembly import assemble_result
from cellkin.dilution.comparisons import check_reference
from cellkin.dilution.control_sets import ControlRegistry, ControlSet
from cellkin.dilution.event_pool import (
    EventPool,
    check_against_control,
    check_contrast,
    check_equal_voltages,
    check_linear_scale,
    check_signal,
)
from cellkin.dilution.fitting.histogram import Histogram
from cellkin.dilution.fitting.ladder import fit_ladders
from cellkin.dilution.fitting.mixture import fit_mixture
from cellkin.dilution.fitting.sample_fit import FitInput, SampleFit
from cellkin.dilution.rates import ChaseBaseline
from cellkin.dilution.replicates import ReplicateFit, format_replicate_title
from cellkin.dilution.result import Divisions
from cellkin.dilution.settings import DilutionSettings
from cellkin.dilution.wells import build_failure_table, build_well_table, generate_well_notes
from cellkin.errors import InputError

_MIN_LABELED_EVENTS = 20
_MIN_LABELED_FRACTION = 0.005
_DEBRIS_FRACTION_NOTE_THRESHOLD = 0.03
_DEBRIS_NOTE = (
    f"More than {_DEBRIS_FRACTION_NOTE_THRESHOLD:.0%} of the gated events were subtracted as debris that is "
    "as large as cells (see debris). A gate on a marker of the cells is more accurate."
)
_INTERPOLATION_NOTE = (
    "No control has this time, so the undivided intensity assumes exponential label decay through the two "
    "nearest controls (see decay)."
)


def fit_experiment(experiment: CytometryExperiment, settings: DilutionSettings) -> Divisions:
    """Fit the samples against their controls, and summarize each group. Raise only if every sample fails."""
    samples = experiment.samples
    _check_controls(samples, settings)
    check_reference([sample.animal.key for sample in samples], settings.reference)
    registry = ControlRegistry(assume_linear=settings.linear)
    families = defaultdict(list)
    for sample in samples:
        population = dict(sample.animal.key.factors).get(POPULATION_FACTOR)
        families[population, sample.undivided_controls].append(sample)
    outcomes: dict[CytometrySample, SampleFit | str] = {}
    for family in families.values():
        outcomes |= _fit_family(family, registry, settings)

    replicates: dict[AnimalEvents, ReplicateFit] = {}
    sample_failures: dict[AnimalEvents, str] = {}
    baselines: dict[ReplicateKey, dict[AnimalEvents, ChaseBaseline]] = defaultdict(dict)
    for sample in samples:
        animal = sample.animal
        outcome = outcomes[sample]
        if isinstance(outcome, str):
            sample_failures[animal] = outcome
        else:
            replicates[animal] = ReplicateFit(
                outcome, animal.key, sample.undivided_controls, animal.cell_count
            )
            baselines[animal.key.series] |= registry.get_baselines(sample.undivided_controls)
    if not replicates:
        raise InputError(sample_failures[samples[0].animal])
    baseline_lists = {series: list(by_animal.values()) for series, by_animal in baselines.items()}
    result = assemble_result(list(replicates.values()), settings, settings.method, baseline_lists)
    decay = registry.build_decay_table(samples)
    failures = sample_failures | registry.failures
    failure_table = build_failure_table(experiment, failures)
    return replace(
        result,
        wells=build_well_table(experiment, failures, list(replicates), result.replicates),
        failures=failure_table,
        decay=decay,
        gating=experiment.gating,
        notes=(*result.notes, *generate_well_notes(experiment, failure_table)),
    )


def _check_controls(samples: Sequence[CytometrySample], settings: DilutionSettings) -> None:
    if not samples:
        raise InputError("there is no sample to fit; provide at least one in addition to the controls")
    is_position_given = settings.brightest_undivided or settings.undivided is not None
    if not is_position_given and not samples[0].undivided_controls:
        raise InputError(
            "the undivided peak is unknown without a control; pass control= (--control) or its intensity as "
            "undivided= (--undivided), or assume that it is the brightest peak with brightest_undivided=True "
            "(--brightest-undivided)"
        )


def _fit_family(
    samples: Sequence[CytometrySample], registry: ControlRegistry, settings: DilutionSettings
) -> dict[CytometrySample, SampleFit | str]:
    """Return the fit, or the reason for the failure, of each of the `samples` that share a control."""
    outcomes: dict[CytometrySample, SampleFit | str] = {}
    prepared = []
    for sample in samples:
        description = f"sample {format_replicate_title(sample.animal.key)}"
        try:
            controls = registry.get_control_set(sample)
            pool = EventPool.from_animals([sample.animal], description, assume_linear=settings.linear)
            _check_sample(pool, controls, settings)
            prepared.append((sample, pool, controls))
        except InputError as error:
            outcomes[sample] = str(error)
    inputs = [
        FitInput(
            pool.sorted_intensities,
            controls.control,
            controls.background,
            sample.animal.key.time,
            pool.debris_fraction,
        )
        for sample, pool, controls in prepared
    ]
    for (sample, pool, controls), fit in zip(prepared, _fit_inputs(inputs, settings), strict=True):
        if isinstance(fit, InputError):
            outcomes[sample] = f"{pool.name}: {fit}"
        elif problem := _describe_exhausted_label(fit):
            outcomes[sample] = f"{pool.name}: {problem}"
        else:
            outcomes[sample] = _annotate_fit(fit, sample, controls, pool)
    return outcomes


def _fit_inputs(inputs: Sequence[FitInput], settings: DilutionSettings) -> Sequence[SampleFit | InputError]:
    if settings.method == "ladder":
        return fit_ladders(inputs, settings)
    return [
        fit_mixture(sample, settings, create_transform=LogicleTransform.from_intensities) for sample in inputs
    ]


def _check_sample(pool: EventPool, controls: ControlSet, settings: DilutionSettings) -> None:
    check_equal_voltages([pool, *filter(None, (controls.undivided_pool, controls.unlabeled_pool))])
    check_signal(pool)
    if controls.undivided_pool and not settings.brightest_undivided and settings.undivided is None:
        check_against_control(pool, controls.undivided_pool)
    else:
        check_linear_scale(pool, control=None)
        if settings.brightest_undivided:
            check_contrast(pool, control=None, background=controls.background)


def _describe_exhausted_label(fit: SampleFit) -> str | None:
    labeled_count = (1 - fit.dim_fraction) * fit.event_count
    min_labeled_count = max(_MIN_LABELED_EVENTS, _MIN_LABELED_FRACTION * fit.event_count)
    if labeled_count >= min_labeled_count:
        return None
    return (
        f"only {labeled_count:,.0f} events are brighter than autofluorescence, but a fit requires "
        f"{min_labeled_count:,.0f}; check the channel, or shorten the chase"
    )


def _annotate_fit(
    fit: SampleFit, sample: CytometrySample, controls: ControlSet, pool: EventPool
) -> SampleFit:
    """Add the notes about the controls and the debris, and the control's histogram."""
    notes = (*fit.notes, *sample.notes, *[_INTERPOLATION_NOTE] * controls.is_interpolated)
    notes += (_DEBRIS_NOTE,) * (pool.debris_fraction > _DEBRIS_FRACTION_NOTE_THRESHOLD)
    fitted = fit.fitted_histogram
    if fitted and controls.control:
        control_histogram = Histogram.from_intensities(
            controls.control.sorted_intensities, fitted.histogram.edges
        )
        fitted = replace(fitted, control_counts=control_histogram.counts)
    return replace(
        fit,
        notes=notes,
        fitted_histogram=fitted,
        diagnostics=fit.diagnostics | {"debris": pool.debris_fraction},
        event_count=pool.gated_count,
    )
