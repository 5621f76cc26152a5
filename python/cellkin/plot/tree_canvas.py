"""Branches, wedges and annotation tracks of a tree, in the rectangular or the circular layout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.plot.colors import DARK_GRAY, FOREGROUND_COLOR
from cellkin.plot.style import escape_mathtext
from cellkin.tree import Tree
from cellkin.tree.collapse import collapse_clades
from cellkin.tree.layout import compute_tree_layout, find_supported_nodes, get_axis_label

MAX_LABELED_LEAVES = 80
# Larger trees are collapsed to about this many wedges.
_MAX_EXPANDED_LEAVES = 400
_TARGET_WEDGE_COUNT = 120
# Larger collections are rasterized, which keeps SVG and PDF files small.
_MAX_VECTOR_ELEMENTS = 20_000
_MAX_GRID_COLUMNS = 40
# The circular layout leaves a gap at the top for the time axis and the track names.
_CIRCLE_FRACTION = 0.93
_ARC_POINT_COUNT = 48
_WEDGE_EDGE_POINT_COUNT = 16
_WEDGE_ALPHA = 0.6
_WEDGE_LINE_WIDTH = 0.4
# Larger wedges show their cell count. These are fractions of the leaves and of the depth.
_MIN_LABELED_WEDGE_HEIGHT = 0.035
_MIN_LABELED_WEDGE_WIDTH = 0.4


class TreeCanvas:
    """Draws on `ax` in tree coordinates: x is the distance from the founder, and y the leaf index."""

    def __init__(self, ax: Axes, tree: Tree, *, is_circular: bool = False) -> None:
        self._ax = ax
        self._tree = tree
        self._is_circular = is_circular
        self.layout = compute_tree_layout(tree)
        self._leaf_count = int(tree.size[0])
        self._depth = float(self.layout.x.max()) or 1.0
        # The x at which the next track starts.
        self._right = self._depth

    def draw_branches(self, node_colors: FloatArray | None = None, max_clade_size: int | None = None) -> None:
        """Draw the tree, with clades of up to `max_clade_size` leaves as wedges. None adapts the size."""
        if max_clade_size is None:
            is_large = self._leaf_count > _MAX_EXPANDED_LEAVES
            max_clade_size = math.ceil(self._leaf_count / _TARGET_WEDGE_COUNT) if is_large else 1
        collapsed = collapse_clades(self._tree, self.layout, max_clade_size)
        row_count = len(collapsed.wedges) or self._leaf_count

        def get_colors(nodes: NDArray[np.intp]) -> FloatArray:
            return to_rgba_array(FOREGROUND_COLOR) if node_colors is None else node_colors[nodes]

        branches = LineCollection(
            list(self._project(self._subdivide_arcs(collapsed.segments))),
            colors=get_colors(collapsed.segment_nodes),
            linewidths=float(np.clip(130 / row_count, 0.3, 1)),
            capstyle="projecting",
            clip_on=False,
            rasterized=len(collapsed.segments) > _MAX_VECTOR_ELEMENTS,
        )
        wedge_colors = get_colors(collapsed.wedge_nodes)
        wedges = PolyCollection(
            list(self._project(self._round_wedges(collapsed.wedges))),
            facecolors=wedge_colors * (1, 1, 1, _WEDGE_ALPHA / (2 if node_colors is None else 1)),
            edgecolors=wedge_colors,
            linewidths=_WEDGE_LINE_WIDTH,
            clip_on=False,
            rasterized=len(collapsed.wedges) > _MAX_VECTOR_ELEMENTS,
        )
        self._ax.add_collection(wedges)
        self._ax.add_collection(branches)
        self._label_wedges(collapsed.wedges)

    def draw_support_values(self) -> None:
        style: dict[str, Any] = {"fontsize": 6, "color": DARK_GRAY, "ha": "right", "va": "bottom"}
        for node in find_supported_nodes(self._tree):
            position = tuple(self._project(np.array([self.layout.x[node], self.layout.y[node]])))
            self._ax.annotate(
                f"{self._tree.support[node]:.2g}", position, (-1, 1), textcoords="offset points", **style
            )

    def draw_track(self, colors: FloatArray, names: Sequence[str], relative_width: float) -> None:
        """Add a heat map whose rows divide the leaves evenly. Its width is relative to that of the tree.

        `names` has one name per column, or one for the whole track.
        """
        row_count, column_count = colors.shape[:2]
        start = self._right + 0.02 * self._depth
        self._right = start + relative_width * self._depth
        x_edges = np.linspace(start, self._right, column_count + 1)
        # In a circle, a row is split so that its edges follow the arc.
        repeat_count = math.ceil(4 * _ARC_POINT_COUNT / row_count) if self._is_circular else 1
        y_edges = np.linspace(-0.5, self._leaf_count - 0.5, row_count * repeat_count + 1)
        corners = self._project(np.stack(np.meshgrid(x_edges, y_edges), axis=-1))
        has_grid = (
            column_count <= _MAX_GRID_COLUMNS and row_count <= MAX_LABELED_LEAVES and not self._is_circular
        )
        self._ax.pcolormesh(
            corners[..., 0],
            corners[..., 1],
            colors.repeat(repeat_count, axis=0),
            edgecolors="white" if has_grid else "none",
            linewidth=0.5,
            rasterized=not has_grid,
        )
        if len(names) == 1:
            self._label_column((start + self._right) / 2, names[0], is_vertical=column_count == 1)
        else:
            for x, name in zip((x_edges[1:] + x_edges[:-1]) / 2, names, strict=True):
                self._label_column(x, name, is_vertical=True)

    def draw_leaf_labels(self) -> None:
        for row, name in enumerate(self._tree.leaves):
            x, y = self._project(np.array([self._right + 0.02 * self._depth, row]))
            angle = math.degrees(math.atan2(y, x)) if self._is_circular else 0
            is_flipped = abs(angle) > 90
            self._ax.text(
                x,
                y,
                escape_mathtext(name),
                rotation=angle + 180 * is_flipped,
                rotation_mode="anchor",
                ha="right" if is_flipped else "left",
                va="center",
                fontsize=8,
            )

    def draw_axis(self) -> None:
        """Set the limits, and draw the time axis. Call this after the last track."""
        ax = self._ax
        label = get_axis_label(self._tree.unit, self.layout.has_lengths)
        locator = MaxNLocator(
            3 if self._is_circular else 5, steps=[1, 2, 5, 10], integer=not self.layout.has_lengths
        )
        ticks = [tick for tick in locator.tick_values(0, self._depth) if 0 <= tick <= self._depth * 1.001]
        if self._is_circular:
            radius = 1.01 * self._right
            ax.set(xlim=(-radius, radius), ylim=(-radius, radius), aspect="equal")
            ax.set_axis_off()
            for tick in ticks[1:]:
                ax.annotate(
                    f"{tick:g}",
                    (0, tick),
                    (-3, 0),
                    textcoords="offset points",
                    ha="right",
                    va="top",
                    fontsize=7,
                )
            ax.text(0.5, -0.02, f"radius: {label}", transform=ax.transAxes, ha="center", va="top", fontsize=8)
            return
        ax.set(
            xlim=(-0.01 * self._depth, self._right),
            ylim=(self._leaf_count - 0.5, -0.5),
            xticks=ticks,
            yticks=[],
        )
        ax.spines["left"].set_visible(False)
        ax.spines["bottom"].set_bounds(0, self._depth)
        ax.set_xlabel(label, x=self._depth / self._right / 2)

    def _label_wedges(self, wedges: FloatArray) -> None:
        is_large = wedges[:, 2, 1] - wedges[:, 1, 1] > _MIN_LABELED_WEDGE_HEIGHT * self._leaf_count
        is_large &= wedges[:, 1, 0] - wedges[:, 0, 0] > _MIN_LABELED_WEDGE_WIDTH * self._depth
        for (_, middle), (tip_x, top), (_, bottom) in wedges[is_large]:
            x, y = self._project(
                np.array([tip_x - (0.2 if self._is_circular else 0.015) * self._depth, middle])
            )
            text = "1 cell" if bottom - top == 1 else f"{bottom - top:,.0f} cells"
            self._ax.text(x, y, text, ha="center" if self._is_circular else "right", va="center", fontsize=7)

    def _round_wedges(self, wedges: FloatArray) -> FloatArray:
        """In a circle, subdivide the three edges of each wedge, so that they follow the projection."""
        if not self._is_circular:
            return wedges
        edges = np.linspace(wedges, np.roll(wedges, -1, axis=1), _WEDGE_EDGE_POINT_COUNT, axis=2)
        return edges.reshape(len(wedges), 3 * _WEDGE_EDGE_POINT_COUNT, 2)

    def _label_column(self, x: float, name: str, *, is_vertical: bool) -> None:
        style: dict[str, Any] = {"textcoords": "offset points", "fontsize": 7, "annotation_clip": False}
        if self._is_circular:
            self._ax.annotate(escape_mathtext(name), (0, x), (-3, 0), ha="right", va="center", **style)
        else:
            self._ax.annotate(
                escape_mathtext(name),
                (x, -0.5),
                (0, 3),
                ha="center",
                va="bottom",
                rotation=90 * is_vertical,
                **style,
            )

    def _subdivide_arcs(self, segments: FloatArray) -> FloatArray:
        if not self._is_circular:
            return segments
        return np.linspace(segments[:, 0], segments[:, 1], _ARC_POINT_COUNT, axis=1)

    def _project(self, points: FloatArray) -> FloatArray:
        if not self._is_circular:
            return points
        angle = math.tau * _CIRCLE_FRACTION * (points[..., 1] + 0.5) / self._leaf_count
        return np.stack([points[..., 0] * np.sin(angle), points[..., 0] * np.cos(angle)], axis=-1)
