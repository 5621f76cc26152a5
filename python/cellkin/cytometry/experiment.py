"""`gate_tubes`: reads, compensates and gates all tubes of an experiment, one file at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.automatic.fitting import fit_pooled_gates
from cellkin.cytometry.automatic.flow import FlowGate
from cellkin.cytometry.automatic.pool import TubeSample
from cellkin.cytometry.automatic.residual_debris import DebrisGate
from cellkin.cytometry.event_table import EventTable, resolve_spillover
from cellkin.cytometry.events import ChannelEvents, extract_channel, read_tube
from cellkin.cytometry.fcs.data_sets import DataSetKey
from cellkin.cytometry.gates import Gate, RegionGate
from cellkin.cytometry.previews import GatePreview, PlotAxis, bin_previews, create_preview
from cellkin.cytometry.ranges import build_empty_gate_error
from cellkin.cytometry.regions import Mask
from cellkin.cytometry.settings import GatingSettings
from cellkin.cytometry.single_stains import compute_spillover
from cellkin.cytometry.spillover import Spillover
from cellkin.cytometry.strategy import GatingStrategy
from cellkin.cytometry.summary import ROOT_GATE, GatingSummary
from cellkin.errors import InputError

# A marker gate is not applied to an unstained tube that would keep fewer events than this, or less than this
# multiple of the fraction that the other tubes keep.
_MIN_UNSTAINED_COUNT = 100
_MIN_UNSTAINED_RELATIVE_FRACTION = 0.25
_MIN_EXPECTED_SINGLET_FRACTION = 0.7
# `GatingSummary.to_wide` uses these names for other columns.
_RESERVED_NAMES = (ROOT_GATE, "tube", "events")
_AXIS_COLUMNS = [f"{axis}{suffix}" for axis in "xy" for suffix in ("", "_min", "_max", "_cofactor")]


class TubeSource(NamedTuple):
    """A file, and the data set in it."""

    file: Path
    data_set: DataSetKey = None

    @property
    def label(self) -> str:
        return str(self.file) if self.data_set is None else f"{self.file}#{self.data_set}"


@dataclass(frozen=True)
class GatedExperiment:
    """The label intensities of each tube and population, or else the message of its failure."""

    populations: tuple[str, ...]
    events: Mapping[tuple[TubeSource, str], ChannelEvents]
    failures: Mapping[tuple[TubeSource, str], str]
    summary: GatingSummary


def gate_tubes(
    tubes: Iterable[TubeSource],
    channel: str,
    settings: GatingSettings,
    *,
    unstained: Collection[TubeSource] = (),
) -> GatedExperiment:
    """Return the intensities in `channel` of the gated events of `tubes`, which include the `unstained` ones.

    A fault of one tube is recorded as a failure. If no stained tube remains, the first failure is raised.
    """
    sources = list(dict.fromkeys([*tubes, *unstained]))
    populations = settings.resolve_populations()
    spillover = resolve_spillover(settings.spillover, compensate=settings.compensate)
    if settings.single_stains is not None:
        blank = next((read_tube(tube.file, channel, data_set=tube.data_set) for tube in unstained), None)
        spillover = compute_spillover(settings.single_stains, unstained=blank)
    gater = _TubeGater(channel, settings, spillover)
    if settings.is_auto_gated:
        gater.fit_automatic_gates(sources, unstained)
    events: dict[tuple[TubeSource, str], ChannelEvents] = {}
    failures: dict[tuple[TubeSource, str], str] = {}
    # The unstained tubes are last, because they are compared with the others.
    for tube in sorted(sources, key=lambda source: source in unstained):
        try:
            outcomes = gater.gate_tube(tube, populations, is_unstained=tube in unstained)
        except InputError as error:
            outcomes = dict.fromkeys(populations, str(error))
        for population, outcome in outcomes.items():
            if isinstance(outcome, str):
                failures[tube, population] = outcome
            else:
                events[tube, population] = outcome
    if failures and all(tube in unstained for tube, _ in events):
        raise InputError(next(iter(failures.values())))
    return GatedExperiment(populations, events, failures, gater.summarize(sources))


class _GateCount(NamedTuple):
    name: str
    parent: str
    origin: str
    gate: Gate
    event_count: int
    parent_count: int
    preview: GatePreview | None


@dataclass
class _TubeRecord:
    event_count: int
    compensation: str
    notes: list[str]
    is_unstained: bool
    counts: list[_GateCount] = field(default_factory=list)


class _TubeGater:
    """Applies the automatic gates, the ranges and the gate file in that order, and records their effect."""

    def __init__(self, channel: str, settings: GatingSettings, spillover: Spillover | None) -> None:
        self._channel = channel
        self._settings = settings
        self._spillover = spillover
        self._automatic = GatingStrategy(())
        self._fitting_errors: dict[TubeSource, str] = {}
        self._records: dict[TubeSource, _TubeRecord] = {}
        self._stained_fractions: dict[str, list[float]] = defaultdict(list)

    def fit_automatic_gates(self, tubes: list[TubeSource], unstained: Collection[TubeSource]) -> None:
        samples = []
        for tube in tubes:
            try:
                events, _ = self._apply_workspace(self._read_tube(tube), is_unstained=tube in unstained)
                viability = None if tube in unstained else self._settings.viability_channel
                sample = TubeSample.from_events(
                    events, label=self._channel, viability=viability, tube_count=len(tubes)
                )
            except InputError as error:
                self._fitting_errors[tube] = str(error)
                continue
            if tube in unstained:
                # Without the viability dye, the tube would lower the threshold of the stained ones.
                sample.channels.pop("viability", None)
            samples.append(sample)
        if samples:
            self._automatic = fit_pooled_gates(samples)

    def gate_tube(
        self, tube: TubeSource, populations: tuple[str, ...], *, is_unstained: bool
    ) -> dict[str, ChannelEvents | str]:
        if tube in self._fitting_errors:
            raise InputError(self._fitting_errors[tube])
        # The gates of the gate file choose their own compensation, which can be that of the FCS file.
        file_events = self._read_tube(tube)
        events, file_strategy = self._apply_workspace(file_events, is_unstained=is_unstained)
        record = _TubeRecord(
            len(events), events.describe_compensation(self._channel), list(events.notes), is_unstained
        )
        mask = np.ones(len(events), bool)
        masks: dict[str, Mask] = {}
        automatic_strategy = self._select_automatic_gates(events, record)
        for origin, strategy in (("automatic", automatic_strategy), ("range", self._settings.range_strategy)):
            masks |= self._apply_strategy(strategy, strategy.gate_names, origin, events, mask, record)
            mask = next(reversed(masks.values()), mask)
        outcomes: dict[str, ChannelEvents | str] = {}
        population_masks = dict.fromkeys(populations, mask)
        if file_strategy is not None and file_strategy.gates:
            names = {}
            for population in populations:
                try:
                    names[population] = file_strategy.find_gate(population).name
                except InputError as error:
                    outcomes[population] = f"{tube.label}: for this sample, {error}"
            masks = self._apply_strategy(file_strategy, names.values(), "file", file_events, mask, record)
            population_masks = {population: masks[name] for population, name in names.items()}
        self._records[tube] = record
        # The gates of a gate file remove an unknown part of the debris.
        debris = self._predict_debris(events, automatic_strategy, masks) if file_strategy is None else None
        for population, mask in population_masks.items():
            if mask.any():
                outcomes[population] = extract_channel(
                    events, self._channel, mask, is_linear=self._settings.linear, debris_intensities=debris
                )
            else:
                outcomes[population] = str(
                    build_empty_gate_error(_find_emptying_gate(record, population), events)
                )
        return outcomes

    def summarize(self, tubes: list[TubeSource]) -> GatingSummary:
        records = {tube.label: self._records[tube] for tube in tubes if tube in self._records}
        gates: dict[str, _GateCount] = {}
        # The tube with the most gates determines their order.
        for record in sorted(records.values(), key=lambda item: -len(item.counts)):
            gates |= {count.name: count for count in record.counts if count.name not in gates}
        gate_indices = {name: index for index, name in enumerate(gates)}
        previews: dict[int, dict[int, GatePreview]] = defaultdict(dict)
        count_rows: list[tuple[str, str, str, int, float]] = []
        for tube_index, (label, record) in enumerate(records.items()):
            count_rows.append((label, ROOT_GATE, "", record.event_count, 1.0))
            for count in record.counts:
                fraction = count.event_count / count.parent_count if count.parent_count else np.nan
                count_rows.append((label, count.name, count.parent, count.event_count, fraction))
                if count.preview is not None:
                    previews[gate_indices[count.name]][tube_index] = count.preview
        axes, histograms, outlines = bin_previews(previews)
        gate_rows = [
            (name, count.parent, count.origin, count.gate.describe(), *x_axis, *y_axis)
            for index, (name, count) in enumerate(gates.items())
            for x_axis, y_axis in [axes.get(index, [PlotAxis(), PlotAxis()])]
        ]
        note_rows = [("", note) for note in self._automatic.notes]
        note_rows += [(label, note) for label, record in records.items() for note in record.notes]
        compensation_rows = [(label, record.compensation) for label, record in records.items()]
        return GatingSummary(
            pd.DataFrame(count_rows, columns=["tube", "gate", "parent", "count", "fraction"]),
            pd.DataFrame(gate_rows, columns=["gate", "parent", "origin", "definition", *_AXIS_COLUMNS]),
            pd.DataFrame(compensation_rows, columns=["tube", "compensation"]),
            pd.DataFrame(note_rows, columns=["tube", "note"], dtype="str"),
            histograms,
            outlines,
            self._spillover.to_frame().rename_axis("fluorochrome") if self._spillover else None,
        )

    def _read_tube(self, tube: TubeSource) -> EventTable:
        return read_tube(
            tube.file,
            self._channel,
            data_set=tube.data_set,
            compensate=self._settings.compensate,
            spillover=self._spillover,
        )

    def _apply_workspace(
        self, events: EventTable, *, is_unstained: bool
    ) -> tuple[EventTable, GatingStrategy | None]:
        """Return the events with the gate file's compensation, and the gates that the file has for them."""
        if (workspace := self._settings.file_strategy) is None:
            return events, None
        if is_unstained and workspace.samples and not workspace.gates:
            # An unstained tube is often left ungated. It only needs the scatter gates, of any sample.
            workspace = replace(workspace.samples[0].strategy, samples=workspace.samples)
        strategy = workspace.select_sample(events)
        if strategy.spillover and self._settings.compensate and self._spillover is None:
            events = events.with_compensation(strategy.spillover)
        return events, strategy

    def _select_automatic_gates(self, events: EventTable, record: _TubeRecord) -> GatingStrategy:
        """Return the automatic gates whose channels the tube has."""
        gates = []
        for gate in self._automatic.gates:
            dimensions = gate.dimensions if isinstance(gate, RegionGate) else ()
            if all(dimension.channel in events for dimension in dimensions):
                gates.append(gate)
            else:
                record.notes.append(f"The gate {gate.name!r} was not applied: the file lacks its channels.")
        return GatingStrategy.from_sequence(gates)

    def _predict_debris(
        self, events: EventTable, automatic_strategy: GatingStrategy, masks: Mapping[str, Mask]
    ) -> FloatArray | None:
        """Return the label intensities of the debris that is expected to pass all gates."""
        debris_gate = next((gate for gate in automatic_strategy.gates if isinstance(gate, DebrisGate)), None)
        if debris_gate is None or debris_gate.residual is None:
            return None
        mask = debris_gate.select_sideband(events) & masks.get(debris_gate.parent or "", True)
        for gate in (*automatic_strategy.gates, *self._settings.range_strategy.gates):
            if isinstance(gate, RegionGate) and gate is not debris_gate:
                mask = gate.compute_mask(events, mask, {})
        return debris_gate.residual.predict_labels(events[self._channel][mask])

    def _apply_strategy(
        self,
        strategy: GatingStrategy,
        names: Iterable[str],
        origin: str,
        events: EventTable,
        root_mask: Mask,
        record: _TubeRecord,
    ) -> dict[str, Mask]:
        root_name = record.counts[-1].name if record.counts else ROOT_GATE
        hook = partial(self._record_gate, events, record, origin, root_name)
        return strategy.apply_gates(events, names, root_mask=root_mask, hook=hook)

    def _record_gate(
        self,
        events: EventTable,
        record: _TubeRecord,
        origin: str,
        root_name: str,
        gate: Gate,
        parent_mask: Mask,
        mask: Mask,
    ) -> Mask:
        name = self._get_reported_name(gate.name, origin)
        event_count, parent_count = int(np.count_nonzero(mask)), int(np.count_nonzero(parent_mask))
        fraction = event_count / max(parent_count, 1)
        if not record.is_unstained:
            self._stained_fractions[name].append(fraction)
        elif gate.is_marker_gate and self._is_depleted(name, event_count, fraction):
            record.notes.append(
                f"The marker gate {name!r} was not applied: it would empty the unstained tube."
            )
            mask, event_count = parent_mask, parent_count
        if isinstance(gate, FlowGate) and event_count < parent_count:
            record.notes.append("A period of unstable flow was removed.")
        if origin == "automatic" and name == "singlets" and 0 < fraction < _MIN_EXPECTED_SINGLET_FRACTION:
            record.notes.append(
                f"The singlet gate kept less than {_MIN_EXPECTED_SINGLET_FRACTION:.0%} of the cells; "
                "check its plot."
            )
        parent = root_name if gate.parent is None else self._get_reported_name(gate.parent, origin)
        preview = create_preview(gate, events, parent_mask, mask, self._channel)
        record.counts.append(_GateCount(name, parent, origin, gate, event_count, parent_count, preview))
        return mask

    def _is_depleted(self, name: str, event_count: int, fraction: float) -> bool:
        expected_fraction = median(self._stained_fractions[name] or [1.0])
        is_too_small = event_count < _MIN_UNSTAINED_COUNT and fraction < expected_fraction / 2
        return (
            not event_count or is_too_small or fraction < _MIN_UNSTAINED_RELATIVE_FRACTION * expected_fraction
        )

    def _get_reported_name(self, name: str, origin: str) -> str:
        is_taken = origin == "file" and name in (*_RESERVED_NAMES, *self._automatic.gate_names)
        return f"{name} (file)" if is_taken else name


def _find_emptying_gate(record: _TubeRecord, population: str) -> Gate:
    """Return the highest empty gate among `population` and its ancestors."""
    empty = {count.name: count for count in record.counts if not count.event_count}
    count = next((item for item in empty.values() if item.gate.name == population), list(empty.values())[-1])
    while count.parent in empty:
        count = empty[count.parent]
    return count.gate
