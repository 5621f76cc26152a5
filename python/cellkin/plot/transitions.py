"""Plots of transitions between labels: the migration graph, and their times."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from cellkin._util.validation import validate_instance
from cellkin.analysis.transitions import Transitions
from cellkin.plot.colors import DARK_GRAY, PALETTE
from cellkin.plot.style import escape_mathtext, resolve_axes

# An edge is drawn if its posterior probability is at least this value.
_MIN_EDGE_PROBABILITY = 0.5
_MAX_EDGE_COUNT = 20
_MAX_LABELED_EDGE_COUNT = 12
_EDGE_CURVATURE = 0.12
# The position of an edge's label, as a fraction of the way to its target.
_LABEL_POSITION = 0.4
_LINE_WIDTH_RANGE = (0.6, 6)
_NODE_AREA_RANGE = (80, 900)
_NODE_LABEL_MARGIN = 3
_MAX_TIMED_PAIR_COUNT = 12


def migration_graph(result: Transitions, *, ax: Axes | None = None) -> Figure:
    """Plot the labels as nodes, with arrows for the 20 most frequent transitions that probably occurred.

    Parameters
    ----------
    result
        The result of `cellkin.analysis.count_transitions`.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure. A node's area grows with its cells, and an arrow's width with its expected count.

    Raises
    ------
    InputError
        If `result` is not a `Transitions`.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);")
    >>> table = pd.DataFrame({"cell": list("abcd"), "tissue": ["lung", "lung", "lung", "liver"]})
    >>> figure = ck.plot.migration_graph(ck.analysis.count_transitions(tree, table, column="tissue"))
    >>> figure.axes[0].texts[0].get_text().split()
    ['liver', '1', 'cells']
    """
    states = validate_instance("result", result, Transitions).states
    figure, ax = resolve_axes(ax, size=(6.5, 5.5))
    angles = np.pi - 2 * np.pi * np.arange(len(states)) / len(states)
    positions = np.column_stack([np.cos(angles), np.sin(angles)])
    areas = np.interp(states["cells"] / states["cells"].max(), (0, 1), _NODE_AREA_RANGE)
    colors = [PALETTE[index % len(PALETTE)] for index in range(len(states))]
    ax.scatter(positions[:, 0], positions[:, 1], areas, colors, zorder=3)
    for (x, y), area, state, cell_count in zip(
        positions, areas, states["state"], states["cells"], strict=True
    ):
        # An offset in points clears the marker at any size of the axes.
        offset = np.sqrt(area) / 2 + _NODE_LABEL_MARGIN
        ax.annotate(
            f"{escape_mathtext(state)}\n{cell_count:,} cells",
            (x, y),
            (offset * x, offset * y),
            textcoords="offset points",
            ha=("right", "center", "left")[round(x) + 1],
            va=("top", "center", "bottom")[round(y) + 1],
            fontsize=9,
        )
    indices = {state: index for index, state in enumerate(states["state"])}
    edges = result.counts[result.counts["probability"] >= _MIN_EDGE_PROBABILITY].nlargest(
        _MAX_EDGE_COUNT, "estimate"
    )
    for rank, (source_name, target_name, count) in enumerate(edges[["from", "to", "estimate"]].to_numpy()):
        source = indices[source_name]
        target = indices[target_name]
        line_width = float(np.interp(count / edges["estimate"].max(), (0, 1), _LINE_WIDTH_RANGE))
        arrow = FancyArrowPatch(
            positions[source],
            positions[target],
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={_EDGE_CURVATURE}",
            mutation_scale=10 + 2 * line_width,
            linewidth=line_width,
            color=colors[source],
            alpha=0.8,
            shrinkA=np.sqrt(areas[source]) / 2 + 3,
            shrinkB=np.sqrt(areas[target]) / 2 + 3,
        )
        ax.add_patch(arrow)
        if rank < _MAX_LABELED_EDGE_COUNT:
            delta = positions[target] - positions[source]
            bulge = 2 * _LABEL_POSITION * (1 - _LABEL_POSITION) * _EDGE_CURVATURE * delta[::-1] * [1, -1]
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            x, y = positions[source] + _LABEL_POSITION * delta + bulge
            ax.text(x, y, f"{count:.3g}", ha="center", va="center", fontsize=8, bbox=box)
    y_limit = 1.5 if len(states) > 2 else 0.5
    ax.set(xlim=(-1.6, 1.6), ylim=(-y_limit, y_limit), aspect="equal")
    ax.set_axis_off()
    return figure


def transition_times(result: Transitions, *, ax: Axes | None = None) -> Figure:
    """Plot when the most frequent transitions occurred, and the time of the first of each with its interval.

    Parameters
    ----------
    result
        The result of `cellkin.analysis.count_transitions`.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, with one row for each of up to 12 pairs of labels.

    Raises
    ------
    InputError
        If `result` is not a `Transitions`.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):1,(c:1,d:1):1);")
    >>> table = pd.DataFrame({"cell": list("abcd"), "tissue": ["lung", "lung", "lung", "liver"]})
    >>> figure = ck.plot.transition_times(ck.analysis.count_transitions(tree, table, column="tissue"))
    >>> len(figure.axes[0].get_yticks())
    2
    """
    pairs = validate_instance("result", result, Transitions).counts.nlargest(
        _MAX_TIMED_PAIR_COUNT, "estimate"
    )
    figure, ax = resolve_axes(ax, size=(6.5, 1.3 + 0.3 * len(pairs)))
    matrix = result.timing["estimate"].to_numpy().reshape(len(result.counts), -1)[pairs.index]
    image = ax.imshow(matrix, "Blues", vmin=0, aspect="auto", extent=(0, 1, len(pairs) - 0.5, -0.5))
    figure.colorbar(image, ax=ax, label="transitions")
    rows = range(len(pairs))
    ax.hlines(rows, pairs["first_time_lower"], pairs["first_time_upper"], DARK_GRAY)
    ax.scatter(pairs["first_time"], rows, color="white", edgecolors=DARK_GRAY, zorder=3, clip_on=False)
    ax.set_yticks(rows, [escape_mathtext(label) for label in pairs["from"] + " to " + pairs["to"]])
    ax.set(xlim=(0, 1), xlabel="time from the founder to the cells")
    return figure
