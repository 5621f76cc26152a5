"""A subsample of every tube, in the channels that the automatic gates use."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.channels import ChannelName
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.regions import Mask
from cellkin.cytometry.table_source import TableSource
from cellkin.cytometry.transforms import LogTransform

type Role = Literal["size", "granularity", "pulse_x", "pulse_y", "viability", "label", "time"]

_POOL_SIZE = 120_000
_MIN_EVENTS_PER_TUBE = 1000
_MAX_EVENTS_PER_TUBE = 30_000
# The logarithm of scatter is floored at this fraction of its upper decile.
_SCATTER_FLOOR_FRACTION = 0.01
_VIABILITY_DYE = re.compile(
    r"live.{0,3}dead|viab|zombie|ghost|propidium|sytox|viakrome|helix.?np|amine|to.?pro.?3|draq.?7"
    r"|(?<![a-z0-9])(l.?d|dead|7.?aad|pi|dapi|fv[ds] ?\d*)(?![a-z0-9])",
    re.IGNORECASE,
)
# Each pair is (x, y), where doublets have a high y for their x.
_PULSE_FEATURE_PAIRS = (("height", "area"), ("height", "width"), ("area", "width"))


class TubeSample(NamedTuple):
    """The channel that has each role in one tube, and evenly spaced events. Saturated scatter is infinite."""

    channels: dict[Role, ChannelName]
    values: dict[Role, FloatArray]
    event_count: int
    size_voltage: float
    viability_candidates: tuple[str, ...]

    @classmethod
    def from_events(
        cls, events: EventTable, *, label: str | None, viability: str | None, tube_count: int
    ) -> Self:
        channels = _assign_scatter_roles(events.channels)
        if label is not None:
            channels["label"] = events.channels[events.find_channel(label)]
        if viability is not None:
            candidates = [events.channels[events.find_channel(viability)]]
        elif isinstance(events.source, TableSource) and "size" not in channels:
            # The columns of a table from another instrument, such as a microscope, have other meanings.
            candidates = []
        else:
            candidates = _find_viability_channels(events, channels.get("label"))
        if len(candidates) == 1:
            channels["viability"] = candidates[0]
        time_channel = next((channel for channel in events.channels if channel.is_time), None)
        if time_channel and "size" in channels:
            channels["time"] = time_channel

        max_count = int(np.clip(_POOL_SIZE // tube_count, _MIN_EVENTS_PER_TUBE, _MAX_EVENTS_PER_TUBE))
        indices = select_evenly(len(events), max_count)
        values: dict[Role, FloatArray] = {}
        for role, channel in channels.items():
            if role != "time":
                values[role] = events[channel.detector][indices]
            if channel.scatter_direction:
                is_saturated = events.source.compute_saturation_mask(events.channels.index(channel), indices)
                values[role][is_saturated] = np.inf
        voltage = (
            events.source.get_voltage(events.channels.index(channels["size"])) if "size" in channels else 0
        )
        return cls(channels, values, len(indices), voltage, tuple(item.full_name for item in candidates))


@dataclass(frozen=True)
class EventPool:
    """The samples of all tubes, concatenated. A value is NaN where a tube lacks the channel."""

    channels: dict[Role, ChannelName]
    values: dict[Role, FloatArray]
    tube_indices: NDArray[np.intp]

    @classmethod
    def from_samples(cls, samples: Sequence[TubeSample]) -> Self:
        counts = Counter((role, channel) for sample in samples for role, channel in sample.channels.items())
        # The most frequent channel of each role comes last, and the name breaks ties.
        channels = dict(sorted(counts, key=lambda item: (counts[item], item)))
        values: dict[Role, FloatArray] = {
            role: np.concatenate([_get_values(sample, role, channel) for sample in samples])
            for role, channel in channels.items()
            if role != "time"
        }
        return cls(
            channels, values, np.repeat(np.arange(len(samples)), [item.event_count for item in samples])
        )

    def split_by_tube(self, values: FloatArray, mask: Mask) -> list[FloatArray]:
        """Return the masked `values` of each tube that has any."""
        boundaries = np.flatnonzero(np.diff(self.tube_indices[mask])) + 1
        return np.split(values[mask], boundaries) if mask.any() else []


def compute_log_scatter(values: FloatArray) -> tuple[FloatArray, LogTransform]:
    """Return the floored natural logarithm of `values`, and the transform that gives it."""
    positives = values[np.isfinite(values) & (values > 0)]
    floor = _SCATTER_FLOOR_FRACTION * float(np.quantile(positives, 0.9)) if len(positives) else 1.0
    transform = LogTransform(top=math.e, decades=math.log10(math.e), floor=floor)
    return transform.apply(values), transform


def select_evenly(count: int, max_count: int) -> NDArray[np.intp]:
    """Return up to `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count, min(count, max_count), endpoint=False).astype(np.intp)


def _get_values(sample: TubeSample, role: Role, channel: ChannelName) -> FloatArray:
    has_channel = role in sample.channels and sample.channels[role].has_name(channel.detector)
    return sample.values[role] if has_channel else np.full(sample.event_count, np.nan)


def _assign_scatter_roles(channels: Sequence[ChannelName]) -> dict[Role, ChannelName]:
    # The first channel of each kind takes precedence.
    scatter: dict[tuple[str | None, str], ChannelName] = {
        (channel.scatter_direction, channel.pulse_feature): channel for channel in reversed(channels)
    }
    roles: dict[Role, ChannelName] = {}
    if size := scatter.get(("forward", "area")) or scatter.get(("forward", "height")):
        roles["size"] = size
    if granularity := scatter.get(("side", "area")) or scatter.get(("side", "height")):
        roles["granularity"] = granularity
    for direction in ("forward", "side"):
        for x, y in _PULSE_FEATURE_PAIRS:
            if (direction, x) in scatter and (direction, y) in scatter:
                return roles | {"pulse_x": scatter[direction, x], "pulse_y": scatter[direction, y]}
    return roles


def _find_viability_channels(events: EventTable, label: ChannelName | None) -> list[ChannelName]:
    """Return the channels that are named after a viability dye, preferring stain names and pulse areas."""
    named = [
        events.channels[events.find_channel(channel.detector)]
        for channel in events.channels
        # A detector that is named after a dye can hold another stain.
        if channel.is_fluorescence and _VIABILITY_DYE.search(channel.stain or channel.detector)
    ]
    matches = [
        channel
        for channel in dict.fromkeys(named)
        if channel.pulse_feature != "width" and (label is None or channel.base_name != label.base_name)
    ]
    matches = [channel for channel in matches if channel.stain not in ("", channel.detector)] or matches
    return [channel for channel in matches if channel.pulse_feature == "area"] or matches
