"""The trees of a switching analysis, colored by the states of their cells and ancestors."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.transforms import Bbox, BboxTransform

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_names
from cellkin.errors import InputError
from cellkin.plot.colors import DARK_GRAY, LIGHT_GRAY
from cellkin.plot.style import escape_mathtext, resolve_axes
from cellkin.plot.switching import get_state_colors, validate_single_fit
from cellkin.plot.tree_canvas import MAX_LABELED_LEAVES, TreeCanvas
from cellkin.switching.result import Switching
from cellkin.tree import Tree

_MAX_DEFAULT_TREE_COUNT = 30
_MAX_DEFAULT_CELL_COUNT = 5000
_MAX_TREE_COUNT = 200
_MAX_TRACK_ROW_COUNT = 2000
_TRACK_WIDTH = 0.06
_MAX_TITLE_LENGTH = 24
_MAX_SMALL_TREE_LEAF_COUNT = 32
_SMALL_TREE_COLUMN_COUNT = 6
_LARGE_TREE_COLUMN_COUNT = 3
# The fraction of its grid cell's width that a tree fills.
_TREE_WIDTH_FRACTION = 0.8
# Vertical dimensions of a grid cell, in inches.
_LEAF_SPACING = 0.13
_TREE_PADDING = 0.4
_TREE_TOP_MARGIN = 0.25
_TITLE_OFFSET = 0.08
_ROW_HEIGHT_RANGE = (1, 7)
_LEGEND_HEIGHT = 0.4
_FIGURE_WIDTH_RANGE = (6, 10)
# The width of a legend's entry, in inches: that of its patch, and that of each character.
_LEGEND_ENTRY_WIDTHS = (0.7, 0.085)


def state_trees(
    result: Switching, *, colonies: Iterable[str] | None = None, ax: Axes | None = None
) -> Figure:
    """Plot trees with each node in the color of its most probable state, faded by its uncertainty.

    Parameters
    ----------
    result
        The result of `cellkin.switching.infer`.
    colonies
        The names of 1 to 200 colonies. By default the first ones, up to 30 colonies or 5,000 cells.
    ax
        The axes on which to draw all trees, in a grid. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that contains the plot.

    Raises
    ------
    InputError
        If `colonies` is empty or too long, or names a colony that `result` lacks.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=20)
    >>> table = ck.switching.simulate(trees, unit="generations")
    >>> result = ck.switching.infer(trees, table, gene="true_state", unit="generations")
    >>> figure = ck.plot.state_trees(result, colonies=["colony1", "colony2"])
    >>> [text.get_text() for text in figure.axes[0].texts]
    ['colony1', 'colony2']
    """
    validate_single_fit(result)
    colony_names = _resolve_colonies(result, colonies)
    trees = [result.trees[colony] for colony in colony_names]
    max_leaf_count = max(int(tree.size[0]) for tree in trees)
    is_small = max_leaf_count <= _MAX_SMALL_TREE_LEAF_COUNT
    column_count = min(len(trees), _SMALL_TREE_COLUMN_COUNT if is_small else _LARGE_TREE_COLUMN_COUNT)
    row_count = math.ceil(len(trees) / column_count)
    row_height = float(np.clip(_LEAF_SPACING * max_leaf_count + _TREE_PADDING, *_ROW_HEIGHT_RANGE))
    is_own_figure = ax is None
    # All trees share one Axes, because creating an Axes costs more than drawing a tree.
    figure_width = float(np.clip(4 * column_count, *_FIGURE_WIDTH_RANGE))
    figure, ax = resolve_axes(ax, size=(figure_width, row_count * row_height + _LEGEND_HEIGHT))

    cell_colors = _compute_node_colors(result, result.cells, colony_names)
    ancestor_colors = (
        {} if result.ancestors is None else _compute_node_colors(result, result.ancestors, colony_names)
    )
    marker_area = float(np.clip((60 * row_height / max_leaf_count) ** 2, 3, 40))
    for index, (colony, tree) in enumerate(zip(colony_names, trees, strict=True)):
        node_colors = to_rgba_array(LIGHT_GRAY).repeat(len(tree.parent), axis=0)
        for is_selected, colors in ((~tree.is_leaf, ancestor_colors), (tree.is_leaf, cell_colors)):
            if colony in colors:
                node_colors[is_selected] = colors[colony]
        row, column = divmod(index, column_count)
        top = row + _TREE_TOP_MARGIN / row_height
        bounds = Bbox.from_bounds(column, top, _TREE_WIDTH_FRACTION, 1 - _TREE_PADDING / row_height)
        _draw_tree(ax, tree, node_colors, bounds, marker_area)
        title = escape_mathtext(colony[:_MAX_TITLE_LENGTH])
        ax.text(column, top - _TITLE_OFFSET / row_height, title, fontsize=8, color=DARK_GRAY)
    ax.set(xlim=(-0.05, column_count), ylim=(row_count, 0))
    ax.set_axis_off()

    handles = [Patch(color=color) for color in get_state_colors(result)]
    labels = [escape_mathtext(name) for name in result.states["state"]]
    entry_width = _LEGEND_ENTRY_WIDTHS[0] + _LEGEND_ENTRY_WIDTHS[1] * max(map(len, labels))
    legend_column_count = int(np.clip(figure_width // entry_width, 1, len(handles)))
    if is_own_figure:
        figure.legend(handles, labels, loc="outside upper center", ncols=legend_column_count, frameon=False)
    else:
        ax.legend(
            handles,
            labels,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=legend_column_count,
            frameon=False,
        )
    return figure


def _draw_tree(ax: Axes, tree: Tree, node_colors: FloatArray, bounds: Bbox, marker_area: float) -> None:
    """Draw `tree` within `bounds`, with a marker per node or, if it is large, a track of its cells."""
    collection_count = len(ax.collections)
    text_count = len(ax.texts)
    canvas = TreeCanvas(ax, tree)
    canvas.draw_branches(node_colors)
    layout = canvas.layout
    leaf_colors = node_colors[tree.is_leaf]
    tree_bounds = Bbox.from_bounds(0, 0, layout.x.max() or 1, max(len(leaf_colors) - 1, 1))
    transform = BboxTransform(tree_bounds, bounds)
    has_markers = len(leaf_colors) <= MAX_LABELED_LEAVES
    if not has_markers:
        step = math.ceil(len(leaf_colors) / _MAX_TRACK_ROW_COUNT)
        canvas.draw_track(leaf_colors[::step, None], [""], _TRACK_WIDTH)
        # The track's name is empty, and has its own coordinates.
        ax.texts[-1].remove()
    for artist in (*ax.collections[collection_count:], *ax.texts[text_count:]):
        artist.set_transform(transform + ax.transData)
    if has_markers:
        x, y = transform.transform(np.column_stack([layout.x, layout.y])).T
        ax.scatter(x, y, marker_area, node_colors, lw=0, zorder=3)


def _resolve_colonies(result: Switching, colonies: Iterable[str] | None) -> list[str]:
    if colonies is None:
        cumulative_cell_counts = result.colonies["cells"].head(_MAX_DEFAULT_TREE_COUNT).cumsum()
        colony_count = int((cumulative_cell_counts <= _MAX_DEFAULT_CELL_COUNT).sum())
        return list(islice(result.trees, max(colony_count, 1)))
    names = validate_names("colonies", colonies)
    if not 1 <= len(names) <= _MAX_TREE_COUNT:
        raise InputError(f"colonies must have from 1 to {_MAX_TREE_COUNT} names; got {len(names):,}")
    for name in names:
        if name not in result.trees:
            raise InputError(
                f"colonies includes {name!r}, which is not in result; choose from result.colonies"
            )
    return names


def _compute_node_colors(
    result: Switching, table: pd.DataFrame, colonies: list[str]
) -> dict[str, FloatArray]:
    """Compute the RGBA color of each row by colony. It fades to gray as the probabilities become uniform."""
    table = table[table["colony"].isin(colonies)]
    probabilities = table[[f"p_{name}" for name in result.states["state"]]].fillna(0).to_numpy()
    uniform = 1 / max(len(result.states), 2)
    saturation = np.maximum((probabilities.max(axis=1, keepdims=True) - uniform) / (1 - uniform), 0)
    state_colors = to_rgba_array(get_state_colors(result))[probabilities.argmax(axis=1)]
    colors = np.clip(saturation * state_colors + (1 - saturation) * to_rgba_array(LIGHT_GRAY), 0, 1)
    return {
        str(colony): colors[row_indices] for colony, row_indices in table.groupby("colony").indices.items()
    }
