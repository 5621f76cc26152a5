"""Reads the tubes of an experiment, groups them by animal, and assigns controls to each sample."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from numpy.typing import ArrayLike

from cellkin._util.formatting import format_list
from cellkin._util.paths import get_file_stem
from cellkin._util.validation import validate_bool
from cellkin.cytometry.control_matching import ControlMatcher
from cellkin.cytometry.events import ChannelEvents, read_columns
from cellkin.cytometry.experiment import TubeSource, gate_tubes
from cellkin.cytometry.replicate_keys import POPULATION_FACTOR, ReplicateKey, format_time_label
from cellkin.cytometry.sample_sheet import Tube, TubeRole, check_distinct_tubes
from cellkin.cytometry.settings import GatingSettings
from cellkin.cytometry.summary import GatingSummary
from cellkin.errors import InputError


@dataclass(frozen=True, eq=False)
class Well:
    """One population of one tube, or one column of a wide table. It has either `events` or a `failure`."""

    tube: Tube
    label: str
    key: ReplicateKey
    population: str = ""
    events: ChannelEvents | None = None
    failure: str = ""


@dataclass(frozen=True, eq=False)
class AnimalEvents:
    """One animal's intensities, with one array per readable tube. Instances compare and hash by identity."""

    key: ReplicateKey
    tube_intensities: tuple[ArrayLike, ...]
    wells: tuple[Well, ...] = ()

    @property
    def cell_count(self) -> float:
        """The mean of the absolute cell counts that the sample sheet gives for these tubes, or NaN."""
        counts = [well.tube.cell_count for well in self.wells if not math.isnan(well.tube.cell_count)]
        return fmean(counts) if counts else math.nan


@dataclass(frozen=True, eq=False)
class CytometrySample:
    """One replicate, with its controls at all times."""

    animal: AnimalEvents
    undivided_controls: tuple[AnimalEvents, ...]
    unlabeled_controls: tuple[AnimalEvents, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CytometryExperiment:
    """The `samples` to fit and, if they were read from files, all `wells` and their `gating`."""

    samples: Sequence[CytometrySample]
    wells: Sequence[Well] = field(default_factory=tuple)
    gating: GatingSummary | None = None


def read_experiment(
    tubes: Sequence[Tube], channel: str | None, gating: GatingSettings, *, wide: bool = False
) -> CytometryExperiment:
    """Read `tubes`, with one sample per population and replicate key, in order of first appearance."""
    check_distinct_tubes(tubes)
    if validate_bool("wide", wide):
        _check_wide_options(tubes, channel, gating)
        wells = [well for tube in tubes for well in _read_wide_wells(tube, linear=gating.linear)]
        return CytometryExperiment(_group_wells(wells), wells)
    if channel is None:
        raise InputError(
            "channel is required; pass the label's channel (--channel), or wide=True (--wide) if each "
            "column is an animal"
        )
    sources = {tube: TubeSource(tube.file, tube.data_set) for tube in tubes}
    keys = _name_animals(sources)
    # Match the controls first, so that an invalid sheet is rejected before any file is read.
    _group_wells([Well(tube, source.label, keys[tube]) for tube, source in sources.items()])
    unstained = [source for tube, source in sources.items() if tube.role == "unlabelled"]
    gated = gate_tubes(list(dict.fromkeys(sources.values())), channel, gating, unstained=unstained)
    has_population_factor = len(gated.populations) > 1
    if has_population_factor and POPULATION_FACTOR in dict(tubes[0].key.factors):
        raise InputError(
            f"the sample sheet has a column {POPULATION_FACTOR!r}, which several populations also need; "
            "rename it"
        )
    wells = []
    samples = []
    for population in gated.populations:
        factors = ((POPULATION_FACTOR, population),) if has_population_factor else ()
        population_wells = [
            Well(
                tube,
                source.label,
                keys[tube]._replace(factors=(*factors, *tube.key.factors)),
                population,
                events=gated.events.get((source, population)),
                failure=gated.failures.get((source, population), ""),
            )
            for tube, source in sources.items()
        ]
        wells += population_wells
        samples += _group_wells(population_wells)
    return CytometryExperiment(samples, wells, gated.summary)


def _check_wide_options(tubes: Sequence[Tube], channel: str | None, gating: GatingSettings) -> None:
    if channel is not None:
        raise InputError(
            "channel (--channel) has no effect with wide (--wide), where each column is an animal; omit one"
        )
    if gating != GatingSettings(linear=gating.linear) or any(tube.data_set for tube in tubes):
        raise InputError(
            "gates, compensation and data sets have no effect with wide (--wide), because a wide table has "
            "one channel; omit their options"
        )


def _read_wide_wells(tube: Tube, *, linear: bool) -> Iterator[Well]:
    columns = read_columns(tube.file, linear=linear)
    if tube.key.animal and len(columns) > 1:
        raise InputError(
            f"{tube.location}: animal is {tube.key.animal!r}, but with wide (--wide) the columns "
            f"{format_list(list(columns))} name the animals; leave animal blank"
        )
    for column, events in columns.items():
        key = tube.key._replace(animal=tube.key.animal or column)
        yield Well(tube, f"{tube.file}#{column}", key, events=events)


def _name_animals(sources: dict[Tube, TubeSource]) -> dict[Tube, ReplicateKey]:
    """Name each tube without an animal after its file, with the directory if the stem is not unique."""
    stem_counts = Counter(map(get_file_stem, {tube.file for tube in sources}))
    keys = {}
    for tube, source in sources.items():
        stem = get_file_stem(tube.file)
        suffix = "" if tube.data_set is None else f"#{tube.data_set}"
        default_name = stem + suffix if stem_counts[stem] == 1 else source.label
        keys[tube] = tube.key._replace(animal=tube.key.animal or default_name)
    return keys


def _group_wells(wells: Sequence[Well]) -> list[CytometrySample]:
    """Pool the `wells` of one population that have the same role and key, and assign the controls."""
    has_time_labels = any(isinstance(well.key.time, str) for well in wells if well.tube.role == "sample")
    wells_by_key: dict[tuple[TubeRole, ReplicateKey], list[Well]] = defaultdict(list)
    for well in wells:
        key = well.key._replace(time=format_time_label(well.key.time)) if has_time_labels else well.key
        wells_by_key[well.tube.role, key].append(well)
    animals: dict[TubeRole, dict[ReplicateKey, AnimalEvents]] = defaultdict(dict)
    for (role, key), pooled_wells in wells_by_key.items():
        intensities = tuple(well.events for well in pooled_wells if well.events is not None)
        animals[role][key] = AnimalEvents(key, intensities, tuple(pooled_wells))
    undivided_matcher = ControlMatcher(animals["control"], animals["sample"], "control")
    unlabeled_matcher = ControlMatcher(animals["unlabelled"], animals["sample"], "unlabelled")
    samples = []
    for key, animal in animals["sample"].items():
        control_keys = undivided_matcher.select_controls(key)
        notes = []
        if undivided_matcher.is_from_other_donor(key, control_keys):
            notes.append(
                "The control belongs to another animal or donor. If they were stained separately, add a "
                "control for each."
            )
        undivided = tuple(animals["control"][control_key] for control_key in control_keys)
        unlabeled = tuple(map(animals["unlabelled"].__getitem__, unlabeled_matcher.select_controls(key)))
        samples.append(CytometrySample(animal, undivided, unlabeled, tuple(notes)))
    return samples
