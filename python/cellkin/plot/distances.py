"""A tree beside the matrix of distances between its cells."""

import numpy as np
import pandas as pd

from cellkin._util.validation import validate_instance
from cellkin.errors import InputError
from cellkin.plot.style import Figure, create_subplots, escape_mathtext
from cellkin.plot.tree_canvas import TreeCanvas
from cellkin.reconstruction.distance import distances
from cellkin.recording import Recording
from cellkin.tree import Tree

_MAX_LABELED_LEAVES = 40
# A larger matrix shows regularly spaced cells, since the figure has no more pixels than this.
_MAX_MATRIX_SIZE = 1000


def distance_matrix(
    tree: Tree, recording: Recording, *, metric: str | None = None, title: str | None = None
) -> Figure:
    """Plot a tree beside the heat map of its cells' distances, as in Frieda et al. (2017).

    Parameters
    ----------
    tree
        The tree of one colony, whose leaf order is that of the rows and columns.
    recording
        The recording of that colony, as in ``recording[colony]``. Cells are matched to leaves by name.
    metric
        A metric of `cellkin.distances`. By default, that of the type of `recording`.
    title
        The title of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        The tree, the heat map and its color bar.

    Raises
    ------
    InputError
        If `recording` has several colonies, or lacks a leaf of `tree`.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((0,1),2);")
    >>> figure = ck.plot.distance_matrix(tree, ck.Characters([[1, 0], [1, 2], [0, 0]]))
    >>> figure.axes[1].images[0].get_array()[0].tolist()
    [0.0, 0.5, 0.5]
    """
    leaves = validate_instance("tree", tree, Tree).leaves
    result = distances(recording, metric=metric)
    rows = pd.Index(result.cells).get_indexer(pd.Index(leaves))
    if (rows < 0).any():
        raise InputError(
            f"recording has no cell {leaves[rows.argmin()]!r}; pass the recording of the tree's colony"
        )
    rows = rows[:: -(-len(rows) // _MAX_MATRIX_SIZE)]
    figure, (tree_ax, matrix_ax) = create_subplots(1, 2, size=(7.6, 4.6), width_ratios=[2, 4])
    canvas = TreeCanvas(tree_ax, tree)
    canvas.draw_branches(None)
    canvas.draw_axis()
    end = len(leaves) - 0.5
    image = matrix_ax.imshow(
        result.matrix[np.ix_(rows, rows)],
        "magma",
        aspect="auto",
        extent=(-0.5, end, end, -0.5),
        interpolation="none",
    )
    figure.colorbar(image, ax=matrix_ax, label=f"{result.metric} distance")
    tree_ax.set(ylim=(end, -0.5), yticks=[])
    labels = [escape_mathtext(leaf) for leaf in leaves] if len(leaves) <= _MAX_LABELED_LEAVES else []
    matrix_ax.set_xticks(range(len(labels)), labels, rotation=90, fontsize=7)
    matrix_ax.set_yticks(range(len(labels)), labels, fontsize=7)
    matrix_ax.tick_params(length=0)
    matrix_ax.spines[:].set_visible(False)
    if title is not None:
        figure.suptitle(escape_mathtext(title))
    return figure
