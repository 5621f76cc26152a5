"""A tree beside its readout and cell annotations, and a spatial map of cells colored by clade."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cellkin._util.arrays import as_array
from cellkin._util.validation import validate_choice, validate_integer, validate_names
from cellkin.errors import InputError
from cellkin.io.annotations import AnnotationSource
from cellkin.plot.color_scales import KEY_WIDTH, ColorScale, draw_keys
from cellkin.plot.colors import DARK_GRAY, PALETTE
from cellkin.plot.node_values import (
    compute_clade_means,
    get_leaf_values,
    infer_node_labels,
    label_largest_clades,
)
from cellkin.plot.readout_colors import MISSING_COLOR, compute_readout_colors, get_readout_legend
from cellkin.plot.style import create_subplots, escape_mathtext, resolve_axes
from cellkin.plot.tree_canvas import MAX_LABELED_LEAVES, TreeCanvas
from cellkin.recording import Recording
from cellkin.tree import Tree

# A track of a larger tree shows evenly spaced leaves.
_MAX_TRACK_ROWS = 1500
_MAX_VECTOR_POINTS = 5_000
# Sizes in inches.
_TREE_WIDTH = 3.2
_ENTRY_SIZE = 0.17
_MAX_READOUT_WIDTH = 3.5
_MIN_LABELED_COLUMN_WIDTH = 0.085
_MAX_HEIGHT = 7
_CIRCLE_DIAMETER = 6.5
_CHARACTER_WIDTH = 0.07


def tree(
    tree: Tree,
    recording: Recording | None = None,
    *,
    metadata: Sequence[str] = (),
    annotations: AnnotationSource | None = None,
    color: str | ArrayLike | None = None,
    clades: int = 8,
    layout: Literal["rectangular", "circular"] = "rectangular",
    collapse: int | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot a tree of any size, beside the annotations and the readout of its cells.

    Parameters
    ----------
    tree
        The tree of one colony.
    recording
        The recording of that colony, as in ``recording[colony]``. Cells are matched to leaves by name.
    metadata
        Columns to draw as annotation tracks, from `annotations` or else from ``recording.metadata``.
    annotations
        A DataFrame or table file with a `cell` column, or an AnnData, whose genes can be columns too.
    color
        What colors the branches: ``"support"``, ``"clade"``, a column, or an array with one value per node.
        A column of labels gives ancestral states by Fitch parsimony, and a column of numbers the mean of
        each clade.
    clades
        The number of clades for ``color="clade"``, from 1 to 12.
    layout
        ``"rectangular"`` or ``"circular"``.
    collapse
        Clades of up to this many leaves are drawn as wedges, and 1 draws every branch. By default, a tree of
        over 400 leaves is collapsed at 1/120 of its leaves.
    title
        The title of the plot.
    ax
        The axes to draw on. Legends go to their right. By default a figure is created.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `recording` has several colonies, no cell matches a leaf, or a column does not exist.

    Examples
    --------
    >>> cells = pd.DataFrame({"cell": [*"abc"], "tissue": ["gut", "gut", "skin"]})
    >>> tree = ck.Tree.from_newick("((a,b),c);")
    >>> ck.plot.tree(tree, annotations=cells, metadata="tissue", color="tissue").axes[0].get_xlabel()
    'edges from the root'
    """
    _validate_types(tree, recording)
    is_circular = validate_choice("layout", layout, ("rectangular", "circular")) == "circular"
    max_clade_size = None if collapse is None else validate_integer("collapse", collapse, 1)
    clade_count = validate_integer("clades", clades, 1, len(PALETTE))
    track_names = validate_names("metadata", metadata)
    is_column = isinstance(color, str) and color not in ("support", "clade")
    scales: dict[str, ColorScale] = {}
    leaf_values = {}
    for name in dict.fromkeys([*track_names, *([str(color)] if is_column else [])]):
        leaf_values[name] = get_leaf_values(tree, recording, annotations, name)
        scales[name] = ColorScale.from_values(name, leaf_values[name], list(scales.values()))
    keys = list(scales.values())
    node_colors = None
    if is_column:
        scale = scales[str(color)]
        summarize = infer_node_labels if scale.mappable is None else compute_clade_means
        node_colors = scale.compute_colors(summarize(tree, leaf_values[str(color)]), DARK_GRAY)
    elif color is not None:
        scale, node_values = _resolve_node_values(tree, color, clade_count, keys)
        node_colors = scale.compute_colors(node_values, DARK_GRAY)
        keys.insert(0, scale)

    leaf_count = int(tree.size[0])
    shown_leaves = np.linspace(0, leaf_count - 1, min(leaf_count, _MAX_TRACK_ROWS)).round().astype(np.intp)
    tracks = [
        (scales[name].compute_colors(leaf_values[name].iloc[shown_leaves], MISSING_COLOR)[:, None], [name])
        for name in track_names
    ]
    if recording is not None:
        readout_colors, sites = compute_readout_colors(tree, recording, shown_leaves)
        tracks.append((readout_colors / 255, sites))
        keys.append(ColorScale("sites", get_readout_legend(recording)))
    track_widths = [min(_ENTRY_SIZE * len(names), _MAX_READOUT_WIDTH) for _, names in tracks]
    is_labeled = leaf_count <= MAX_LABELED_LEAVES
    label_width = _CHARACTER_WIDTH * min(max(map(len, tree.leaves)), 40) + 0.1 if is_labeled else 0
    width = _CIRCLE_DIAMETER if is_circular else _TREE_WIDTH + sum(track_widths) + 0.4
    height = (
        _CIRCLE_DIAMETER
        if is_circular
        else min(_ENTRY_SIZE * leaf_count, 2 * _MAX_HEIGHT if is_labeled else _MAX_HEIGHT) + 1.1
    )
    height = max(height, sum(key.key_height for key in keys) + 1.1)
    is_new_figure = ax is None
    figure, ax = resolve_axes(ax, size=(width + label_width + KEY_WIDTH * bool(keys), height))

    width_ratio = 1.0 if is_new_figure else ax.bbox.width / figure.dpi / width

    canvas = TreeCanvas(ax, tree, is_circular=is_circular)
    canvas.draw_branches(node_colors, max_clade_size)
    for (colors, names), track_width in zip(tracks, track_widths, strict=True):
        has_room = not is_circular and width_ratio * track_width / len(names) >= _MIN_LABELED_COLUMN_WIDTH
        canvas.draw_track(
            colors,
            names if has_room or len(names) == 1 else [f"{len(names)} sites"],
            min(track_width / _TREE_WIDTH, 0.5) if is_circular else track_width / _TREE_WIDTH,
        )
    if is_labeled:
        canvas.draw_leaf_labels()
        if not is_circular and max_clade_size in (None, 1):
            canvas.draw_support_values()
    canvas.draw_axis()
    draw_keys(ax, keys, left_margin=label_width + 0.1)
    if title is not None:
        ax.set_title(escape_mathtext(title), loc="left")
    return figure


def clade_map(tree: Tree, recording: Recording, *, clades: int = 4, x: str = "x", y: str = "y") -> Figure:
    """Plot cells at their spatial positions, colored by clade, beside the tree.

    Parameters
    ----------
    tree
        The tree of one colony.
    recording
        The recording of that colony, whose metadata holds the positions.
    clades
        The number of clades to color, from 1 to 12. The largest clade is split until there are as many.
    x, y
        The metadata columns that hold the coordinates.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the columns `x` and `y` are absent or not numeric.

    Examples
    --------
    >>> cells = pd.DataFrame({"cell": [*"abc"], "r1": [1, 1, 0], "x": [0, 1, 5], "y": [0, 1, 0]})
    >>> figure = ck.plot.clade_map(ck.Tree.from_newick("((a,b),c);"), ck.Characters.from_frame(cells))
    >>> figure.axes[1].get_xlabel()
    'x'
    """
    _validate_types(tree, recording)
    if recording is None:
        raise InputError("recording is required, because its metadata holds the positions")
    clade_indices = label_largest_clades(tree, validate_integer("clades", clades, 1, len(PALETTE)))
    coordinates = [
        pd.to_numeric(get_leaf_values(tree, recording, None, str(name)), errors="coerce") for name in (x, y)
    ]
    if any(values.isna().all() for values in coordinates):
        raise InputError(f"columns {x!r} and {y!r} must hold the positions of the cells as numbers")
    figure, (tree_ax, map_ax) = create_subplots(1, 2, size=(8.5, 4.5), width_ratios=[2, 3])
    node_colors = to_rgba_array([*PALETTE, DARK_GRAY])[clade_indices]
    canvas = TreeCanvas(tree_ax, tree)
    canvas.draw_branches(node_colors)
    canvas.draw_axis()
    leaf_count = int(tree.size[0])
    map_ax.scatter(
        *coordinates,
        s=float(np.clip(3000 / leaf_count, 3, 70)),
        c=node_colors[tree.is_leaf],
        linewidths=0,
        rasterized=leaf_count > _MAX_VECTOR_POINTS,
    )
    map_ax.set(xlabel=escape_mathtext(x), ylabel=escape_mathtext(y))
    map_ax.set_aspect("equal", adjustable="datalim")
    return figure


def _validate_types(tree: object, recording: object) -> None:
    if not isinstance(tree, Tree) or not isinstance(recording, Recording | None):
        raise InputError(
            "expected the Tree and the recording of one colony, as in result.trees[c], result.recording[c]"
        )


def _resolve_node_values(
    tree: Tree, color: str | ArrayLike, clade_count: int, earlier: Sequence[ColorScale]
) -> tuple[ColorScale, pd.Series[Any]]:
    """Return the scale and the value of each node, for a `color` that is not a column."""
    if isinstance(color, str) and color == "support":
        # Bootstrap values of other tools are percentages.
        limits = Normalize(0, 100 if (tree.support > 1).any() else 1)
        # The lightest colors of plasma are invisible on white.
        colormap = ListedColormap(colormaps["plasma"](np.linspace(0.85, 0, 256)))
        return ColorScale("support", mappable=ScalarMappable(limits, colormap)), pd.Series(tree.support)
    if isinstance(color, str):
        values = pd.Series(label_largest_clades(tree, clade_count) + 1).where(lambda numbers: numbers > 0)
        return ColorScale.from_values("clade", values, earlier), values
    array = as_array("color", color)
    if array.shape != tree.parent.shape or (array.dtype.kind == "f" and np.isinf(array).any()):
        raise InputError(
            f"color must be a name, or hold one value for each of the {len(tree.parent):,} nodes; "
            f"got shape {array.shape}"
        )
    values = pd.Series(array)
    return ColorScale.from_values(str(getattr(color, "name", None) or "branches"), values, earlier), values
