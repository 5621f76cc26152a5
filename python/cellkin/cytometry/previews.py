"""Subsamples of each gate's parent population, binned on axes that all tubes share."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.automatic.flow import FlowGate
from cellkin.cytometry.automatic.pool import select_evenly
from cellkin.cytometry.channels import ChannelName
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.gates import Dimension, Gate, RegionGate
from cellkin.cytometry.regions import Mask
from cellkin.cytometry.summary import BIN_COUNT

_MAX_EVENT_COUNT = 2000
_RANGE_QUANTILES = (0.001, 0.999)
_MAX_COFACTOR_DECADES = 3.5
_INVERSION_POINT_COUNT = 512
_ELAPSED_TIME_LABEL = "Elapsed time (fraction)"
_HISTOGRAM_COLUMNS = ["tube_index", "gate_index", "x_bin", "y_bin", "inside", "outside"]


class PlotAxis(NamedTuple):
    """An axis from `minimum` to `maximum` that is ``arcsinh(x / cofactor)``, or linear if `cofactor` is 0."""

    label: str = ""
    minimum: float = 0.0
    maximum: float = 1.0
    cofactor: float = 0.0

    @classmethod
    def from_values(cls, label: str, values: FloatArray, *, is_linear: bool) -> Self:
        values = values[np.isfinite(values)]
        low, high = np.quantile(values, _RANGE_QUANTILES).tolist() if len(values) else (0.0, 1.0)
        high = max(high, low + 1e-9 * abs(low)) if high != 0 or low != 0 else 1.0
        if is_linear or high <= 0:
            return cls(label, min(low, 0), high)
        return cls(label, low, high, max(-low / 2, high / 10**_MAX_COFACTOR_DECADES))

    def compute_positions(self, values: FloatArray) -> FloatArray:
        """Map linear values to positions, which are 0 and 1 at the ends of the axis."""
        start, stop = self._scale(np.array([self.minimum, self.maximum]))
        return np.asarray((self._scale(values) - start) / (stop - start))

    def compute_values(self, positions: FloatArray) -> FloatArray:
        start, stop = self._scale(np.array([self.minimum, self.maximum]))
        scaled = start + positions * (stop - start)
        return np.asarray(self.cofactor * np.sinh(scaled) if self.cofactor else scaled)

    def _scale(self, values: FloatArray) -> FloatArray:
        return np.arcsinh(values / self.cofactor) if self.cofactor else values


class GatePreview(NamedTuple):
    """Linear values of a few events on two axes, which are the gate's in reverse if `is_flipped`."""

    gate: Gate
    dimensions: tuple[Dimension, ...]
    values: tuple[FloatArray, ...]
    is_inside: Mask
    is_flipped: bool


def create_preview(
    gate: Gate, events: EventTable, parent: Mask, mask: Mask, label: str
) -> GatePreview | None:
    """Sample the parent population of `gate`. Return None if the gate has no axes, like a Boolean gate."""
    indices = np.flatnonzero(parent)
    indices = indices[select_evenly(len(indices), _MAX_EVENT_COUNT)]
    if isinstance(gate, FlowGate) and gate.time_channel in events:
        times = events[gate.time_channel]
        with np.errstate(invalid="ignore", divide="ignore"):
            elapsed = (times[indices] - times.min()) / np.ptp(times)
        axes = (Dimension(_ELAPSED_TIME_LABEL), Dimension(label))
        return GatePreview(gate, axes, (elapsed, events[label][indices]), mask[indices], False)
    if not isinstance(gate, RegionGate):
        return None
    # A gate on one channel is drawn against forward scatter, or else against the label.
    others = [channel.detector for channel in events.channels if channel.scatter_direction == "forward"]
    second = next((name for name in others if name != gate.dimensions[0].channel), label)
    dimensions = (*gate.dimensions, Dimension(second))[:2]
    # By convention, forward scatter is on the horizontal axis of a scatter plot.
    is_flipped = [ChannelName(item.channel, "").scatter_direction for item in dimensions] == [
        "side",
        "forward",
    ]
    shown = dimensions[::-1] if is_flipped else dimensions
    values = tuple(dimension.read_values(events, indices) for dimension in shown)
    return GatePreview(gate, shown, values, mask[indices], is_flipped)


def bin_previews(
    previews: Mapping[int, Mapping[int, GatePreview]],
) -> tuple[dict[int, list[PlotAxis]], pd.DataFrame, pd.DataFrame]:
    """Return the axes of each gate, the histograms and the outlines, from previews by gate and tube index."""
    axes_by_gate = {}
    histograms = [np.empty((0, len(_HISTOGRAM_COLUMNS)), int)]
    outlines = [np.empty((0, 4))]
    for gate_index, by_tube in previews.items():
        axes = axes_by_gate[gate_index] = _choose_axes(list(by_tube.values()))
        common_gate = Counter(preview.gate for preview in by_tube.values()).most_common(1)[0][0]
        outlined = {-1 if item.gate == common_gate else index: item for index, item in by_tube.items()}
        for tube_index, preview in by_tube.items():
            histograms.append(_prepend_indices(tube_index, gate_index, _count_bins(preview, axes)))
        for tube_index, preview in outlined.items():
            outlines.append(_prepend_indices(tube_index, gate_index, _locate_outline(preview, axes)))
    outline_table = pd.DataFrame(
        np.concatenate(outlines).round(4), columns=["tube_index", "gate_index", "x", "y"]
    )
    return (
        axes_by_gate,
        pd.DataFrame(np.concatenate(histograms), columns=_HISTOGRAM_COLUMNS),
        outline_table.astype({"tube_index": int, "gate_index": int}),
    )


def _prepend_indices(tube_index: int, gate_index: int, rows: FloatArray) -> FloatArray:
    return np.column_stack([np.tile([tube_index, gate_index], (len(rows), 1)), rows])


def _choose_axes(previews: list[GatePreview]) -> list[PlotAxis]:
    return [
        PlotAxis(dimension.label)
        if dimension.label == _ELAPSED_TIME_LABEL
        else PlotAxis.from_values(
            dimension.label,
            np.concatenate([preview.values[index] for preview in previews]),
            is_linear=not dimension.is_fluorescence,
        )
        for index, dimension in enumerate(previews[0].dimensions)
    ]


def _count_bins(preview: GatePreview, axes: list[PlotAxis]) -> FloatArray:
    """Return the rows ``x_bin, y_bin, inside, outside`` of the nonempty bins."""
    x_bins, y_bins = (
        np.clip(np.nan_to_num(axis.compute_positions(values) * BIN_COUNT), 0, BIN_COUNT - 1).astype(int)
        for axis, values in zip(axes, preview.values, strict=True)
    )
    bins = x_bins * BIN_COUNT + y_bins
    inside, outside = (
        np.bincount(bins[mask], minlength=BIN_COUNT**2) for mask in (preview.is_inside, ~preview.is_inside)
    )
    nonempty = np.flatnonzero(inside + outside)
    return np.column_stack([*np.divmod(nonempty, BIN_COUNT), inside[nonempty], outside[nonempty]])


def _locate_outline(preview: GatePreview, axes: list[PlotAxis]) -> FloatArray:
    """Map the outline from the gate's transformed coordinates to positions on the axes."""
    if not isinstance(preview.gate, RegionGate):
        return np.empty((0, 2))
    outline = preview.gate.region.compute_outline().T
    positions = np.linspace(-0.5, 1.5, _INVERSION_POINT_COUNT)
    columns = []
    for axis, dimension, coordinates in zip(
        axes, preview.dimensions, outline[::-1] if preview.is_flipped else outline, strict=True
    ):
        grid = np.nan_to_num(
            dimension.apply_transform(axis.compute_values(positions)), nan=-1e30, neginf=-1e30
        )
        columns.append(np.interp(coordinates, grid, positions))
    return np.column_stack(columns)
