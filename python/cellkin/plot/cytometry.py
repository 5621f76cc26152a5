"""Density plots of the gates of an experiment."""

import base64
import math
from collections.abc import Iterator
from html import escape
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_argument, format_list, replace_control_characters
from cellkin._util.validation import validate_instance
from cellkin.cytometry.previews import PlotAxis
from cellkin.cytometry.summary import BIN_COUNT, GatingSummary
from cellkin.errors import InputError
from cellkin.plot.colors import DARK_GRAY, FOREGROUND_COLOR, PALETTE
from cellkin.plot.style import Figure, create_subplots, escape_mathtext

_INSIDE_COLOR, _OUTSIDE_COLOR = PALETTE[:2]
_MAX_COLUMN_COUNT = 4
_PANEL_SIZE = 2.9  # inches
_MIN_OPACITY = 0.2
_MIN_TICK_DISTANCE = 0.12
_THUMBNAIL_SIZE = 130  # pixels
_THUMBNAIL_MARGIN = 18
_MAX_THUMBNAIL_LABEL_LENGTH = 24


class _Panel(NamedTuple):
    """One gate. The first row of the RGB `image` is the top, and `outline` is in axis fractions."""

    name: str
    fraction: float
    x_axis: PlotAxis
    y_axis: PlotAxis
    image: NDArray[np.uint8]
    outline: FloatArray

    @property
    def percent_label(self) -> str:
        return f"{self.fraction:.1%}" if math.isfinite(self.fraction) else "no events"


def gates(summary: GatingSummary, tube: str | None = None) -> Figure:
    """Plot the events that each gate keeps (blue) and removes (orange), with the percentage kept.

    Parameters
    ----------
    summary
        The gating of a dilution result.
    tube
        One of ``summary.tubes``, or its file name. The default pools all tubes.

    Returns
    -------
    Figure
        One panel per gate, except Boolean gates.

    Examples
    --------
    >>> from cellkin.cytometry.experiment import GatingSettings, TubeSource, gate_tubes
    >>> from pathlib import Path
    >>> pd.DataFrame({"CFSE": [900.5, 450, 30], "CD4": [5, 800, 700]}).to_csv("tube.csv", index=False)
    >>> settings = GatingSettings(gates={"CD4": (100, None)})
    >>> summary = gate_tubes([TubeSource(Path("tube.csv"))], "CFSE", settings).summary
    >>> ck.plot.gates(summary).axes[0].get_title()
    'CD4=100: (66.7%)'
    """
    panels = list(_iter_panels(validate_instance("summary", summary, GatingSummary), tube))
    if not panels:
        raise InputError("summary has no gate to plot, because none was applied; see summary.notes")
    column_count = min(len(panels), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(panels) / column_count)
    size = (_PANEL_SIZE * column_count, _PANEL_SIZE * row_count)
    figure, axes = create_subplots(row_count, column_count, size=size, squeeze=False)
    for ax, panel in zip(axes.flat, panels, strict=False):
        _draw_panel(ax, panel)
    for ax in axes.flat[len(panels) :]:
        ax.remove()
    return figure


def render_gate_thumbnails(summary: GatingSummary, tube: str) -> str:
    """Render the gates of `tube` as inline SVG, quickly enough for every well. Return "" if it has none."""
    size, margin = _THUMBNAIL_SIZE, _THUMBNAIL_MARGIN
    groups = []
    for index, panel in enumerate(_iter_panels(summary, tube)):
        Image.fromarray(panel.image).save(buffer := BytesIO(), "png")
        points = " ".join(f"{x * size:.0f},{(1 - y) * size:.0f}" for x, y in panel.outline)
        title = f"{_shorten_label(panel.name, 15)} {panel.percent_label}"
        x_label, y_label = (_shorten_label(axis.label) for axis in (panel.x_axis, panel.y_axis))
        groups.append(
            f'<g transform="translate({margin + index * (size + 2 * margin)} {margin})">'
            f'<svg width="{size}" height="{size}"><image width="{size}" height="{size}" '
            f'style="image-rendering:pixelated" href="data:image/png;base64,'
            f'{base64.b64encode(buffer.getvalue()).decode()}"/>'
            f'<polyline points="{points}" fill="none" stroke="{FOREGROUND_COLOR}"/></svg>'
            f'<rect width="{size}" height="{size}" fill="none" stroke="{DARK_GRAY}"/>'
            f'<text x="{size / 2}" y="-5">{title}</text><text x="{size / 2}" y="{size + 13}">{x_label}</text>'
            f'<text transform="rotate(-90)" x="{-size / 2}" y="-5">{y_label}</text></g>'
        )
    if not groups:
        return ""
    width, height = len(groups) * (size + 2 * margin), size + 2 * margin
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Gates" width="{width}" '
        f'viewBox="0 0 {width} {height}" font-size="11" text-anchor="middle" fill="currentColor" '
        f'style="max-width:100%">{"".join(groups)}</svg>'
    )


def _shorten_label(text: str, max_length: int = _MAX_THUMBNAIL_LABEL_LENGTH) -> str:
    shortened = text if len(text) <= max_length else f"{text[: max_length - 1]}\N{HORIZONTAL ELLIPSIS}"
    return escape(replace_control_characters(shortened))


def _iter_panels(summary: GatingSummary, tube: str | None) -> Iterator[_Panel]:
    counts, histograms, outlines = summary.counts, summary.histograms, summary.outlines
    tube_index = -1
    if tube is not None:
        tube_index = _find_tube_index(summary.tubes, tube)
        counts = counts[counts["tube"] == summary.tubes[tube_index]]
        histograms = histograms[histograms["tube_index"] == tube_index]
    bins = histograms[["gate_index", "x_bin", "y_bin", "inside", "outside"]].to_numpy()
    points = outlines[["tube_index", "gate_index", "x", "y"]].to_numpy(float)
    rows = list(zip(counts["tube"], counts["gate"], counts["parent"], counts["count"], strict=True))
    event_counts = {(label, name): count for label, name, _, count in rows}
    for gate_index, gate in enumerate(summary.gates.to_dict("records")):
        pairs = [
            (count, event_counts[label, parent])
            for label, name, parent, count in rows
            if name == gate["gate"]
        ]
        if not gate["x"] or not pairs:
            continue
        x_axis, y_axis = (
            PlotAxis(gate[axis], gate[f"{axis}_min"], gate[f"{axis}_max"], gate[f"{axis}_cofactor"])
            for axis in "xy"
        )
        gate_points = points[points[:, 1] == gate_index]
        owner = tube_index if tube_index in gate_points[:, 0] else -1
        total, parent_total = np.sum(pairs, axis=0)
        fraction = total / parent_total if parent_total else math.nan
        image = _render_density(bins[bins[:, 0] == gate_index, 1:])
        yield _Panel(
            gate["gate"], fraction, x_axis, y_axis, image, gate_points[gate_points[:, 0] == owner, 2:]
        )


def _find_tube_index(labels: list[str], tube: object) -> int:
    matches = [index for index, label in enumerate(labels) if label == str(tube)]
    matches = matches or [index for index, label in enumerate(labels) if Path(label).name == str(tube)]
    if len(matches) != 1:
        raise InputError(f"tube must be one of {format_list(labels)}; got {format_argument(tube)}")
    return matches[0]


def _render_density(bins: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Color the rows ``x_bin, y_bin, inside, outside`` by their majority, and shade them by their count."""
    counts = np.zeros((BIN_COUNT, BIN_COUNT, 2))
    np.add.at(counts, (BIN_COUNT - 1 - bins[:, 1], bins[:, 0]), bins[:, 2:])
    totals = counts.sum(axis=2, keepdims=True)
    densities = np.log(np.maximum(totals, 1)) / math.log(max(totals.max(), 2))
    opacities = (totals > 0) * (_MIN_OPACITY + (1 - _MIN_OPACITY) * densities)
    colors = np.where(counts[..., :1] >= counts[..., 1:], to_rgb(_INSIDE_COLOR), to_rgb(_OUTSIDE_COLOR))
    return np.asarray(np.round(255 * (1 - opacities * (1 - colors))), np.uint8)


def _draw_panel(ax: Axes, panel: _Panel) -> None:
    ax.imshow(panel.image, extent=(0, 1, 0, 1), interpolation="none")
    ax.plot(*panel.outline.T, color=FOREGROUND_COLOR, linewidth=1)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set_title(f"{escape_mathtext(panel.name)} ({panel.percent_label})", fontsize="medium")
    for plot_axis, axis in ((panel.x_axis, ax.xaxis), (panel.y_axis, ax.yaxis)):
        ticks = _choose_ticks(plot_axis)
        axis.set_ticks(plot_axis.compute_positions(ticks), list(map(_format_tick, ticks)))
        axis.set_label_text(escape_mathtext(plot_axis.label))


def _choose_ticks(axis: PlotAxis) -> FloatArray:
    if axis.cofactor:
        candidates = np.array([0, *10.0 ** np.arange(-3, 10)])
    else:
        candidates = np.asarray(MaxNLocator(4).tick_values(axis.minimum, axis.maximum))
    ticks: list[float] = []
    last_position = -math.inf
    for value, position in zip(candidates, axis.compute_positions(candidates), strict=True):
        if 0 <= position <= 1 and position - last_position >= _MIN_TICK_DISTANCE:
            ticks.append(value)
            last_position = position
    return np.array(ticks)


def _format_tick(value: float) -> str:
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"
