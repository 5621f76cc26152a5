"""Trees whose branches are colored by a per-cell result."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_instance
from cellkin.analysis.clades import Clades
from cellkin.analysis.expansions import Expansions
from cellkin.analysis.fitness import Fitness
from cellkin.errors import InputError
from cellkin.plot.colors import PALETTE
from cellkin.plot.node_values import compute_clade_means
from cellkin.plot.style import escape_mathtext, resolve_axes
from cellkin.plot.tree_canvas import TreeCanvas
from cellkin.tree import Tree

_FIGURE_SIZE = (7, 4.8)
_NEUTRAL_COLOR = "#b8b8b8"
_MIN_FITNESS_RANGE = 2
_MAX_TRACK_ROW_COUNT = 2_000
_TRACK_WIDTH = 0.04


def expansion_tree(result: Expansions, *, colony: str | None = None, ax: Axes | None = None) -> Figure:
    """Draw a tree colored by the probability of being in an expansion.

    Parameters
    ----------
    result
        From `detect_expansions`.
    colony
        The colony. The default is the largest.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `result` has no such colony.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> figure = ck.plot.expansion_tree(ck.analysis.detect_expansions(tree))
    """
    colony, cells = _select_colony(validate_instance("result", result, Expansions), colony)
    colormap = LinearSegmentedColormap.from_list("expansion", [_NEUTRAL_COLOR, PALETTE[1]])
    scale = ScalarMappable(Normalize(0, 1), colormap)
    figure, ax = _draw_values(result.trees[colony], colony, cells["expansion_probability"], scale, ax)
    figure.colorbar(scale, ax=ax, label="Probability of an expansion", shrink=0.7)
    return figure


def fitness_tree(result: Fitness, *, colony: str | None = None, ax: Axes | None = None) -> Figure:
    """Draw a tree colored by fitness.

    Parameters
    ----------
    result
        From `estimate_fitness`.
    colony
        The colony. The default is the largest.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `result` has no such colony.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> figure = ck.plot.fitness_tree(ck.analysis.estimate_fitness(tree))
    """
    colony, cells = _select_colony(validate_instance("result", result, Fitness), colony)
    values = cells["estimate"]
    if result.method == "lbi":
        scale = ScalarMappable(Normalize(values.min(), values.max()), "viridis")
    else:
        bound = max(values.max(), 1 / values.min(), _MIN_FITNESS_RANGE)
        colormap = LinearSegmentedColormap.from_list("fitness", [PALETTE[0], _NEUTRAL_COLOR, PALETTE[1]])
        scale = ScalarMappable(LogNorm(1 / bound, bound), colormap)
    figure, ax = _draw_values(result.trees[colony], colony, values, scale, ax)
    colorbar = figure.colorbar(scale, ax=ax, label=result.quantity, shrink=0.7)
    if result.method != "lbi":
        colorbar.locator = LogLocator(subs=(1, 2, 5))
        colorbar.formatter = ScalarFormatter()
        colorbar.minorformatter = NullFormatter()
    return figure


def clade_tree(result: Clades, *, colony: str | None = None, ax: Axes | None = None) -> Figure:
    """Draw a tree with the clade of each cell beside it. Colors repeat after 12 clades.

    Parameters
    ----------
    result
        From `assign_clades`.
    colony
        The colony. The default is the largest.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `result` has no such colony.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> figure = ck.plot.clade_tree(ck.analysis.assign_clades(tree, count=2))
    """
    colony, cells = _select_colony(validate_instance("result", result, Clades), colony)
    tree = result.trees[colony]
    clades = cells["clade"].to_numpy()
    colors = to_rgba_array(PALETTE)[(clades - 1) % len(PALETTE)]
    first_cells = np.cumsum(tree.is_leaf) - tree.is_leaf
    run_numbers = np.cumsum(np.diff(clades, prepend=0) != 0)
    is_pure = run_numbers[first_cells] == run_numbers[first_cells + tree.size - 1]
    node_colors = np.where(is_pure[:, None], colors[first_cells], to_rgba_array(_NEUTRAL_COLOR))
    return _draw_tree(tree, colony, node_colors, ax)[0]


def _select_colony(result: Expansions | Fitness | Clades, colony: str | None) -> tuple[str, pd.DataFrame]:
    if colony is None:
        colony = result.colonies["colony"].iloc[int(result.colonies["cells"].argmax())]
    if not isinstance(colony, str) or colony not in result.trees:
        raise InputError(f"colony must name one of the result's colonies; got {colony!r}")
    return colony, result.cells[result.cells["colony"] == colony]


def _draw_values(
    tree: Tree, colony: str, cell_values: pd.Series[float], scale: ScalarMappable, ax: Axes | None
) -> tuple[Figure, Axes]:
    return _draw_tree(tree, colony, scale.to_rgba(compute_clade_means(tree, cell_values).to_numpy()), ax)


def _draw_tree(tree: Tree, colony: str, node_colors: FloatArray, ax: Axes | None) -> tuple[Figure, Axes]:
    figure, ax = resolve_axes(ax, size=_FIGURE_SIZE)
    canvas = TreeCanvas(ax, tree)
    canvas.draw_branches(node_colors)
    leaf_colors = node_colors[tree.is_leaf]
    canvas.draw_track(
        leaf_colors[:: math.ceil(len(leaf_colors) / _MAX_TRACK_ROW_COUNT), None], [""], _TRACK_WIDTH
    )
    canvas.draw_axis()
    ax.set_title(f"{escape_mathtext(colony)} ({len(leaf_colors):,} cells)", loc="left")
    return figure, ax
