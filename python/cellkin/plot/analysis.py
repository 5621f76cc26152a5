"""Plots of heritability, growth, fate coupling and spatial spread."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cellkin._util.validation import validate_bool, validate_instance
from cellkin.analysis.coupling import COUPLING_FDR, FateCoupling
from cellkin.analysis.growth import Growth
from cellkin.analysis.heritability import Heritability
from cellkin.analysis.spatial import SpatialSpread
from cellkin.plot.colors import DARK_GRAY, FOREGROUND_COLOR, LIGHT_GRAY, PALETTE
from cellkin.plot.style import escape_mathtext, resolve_axes

_MAX_BAR_COUNT = 25
_MAX_TICK_LABEL_COUNT = 40
_MAX_CURVE_COUNT = 8
_MAX_LABEL_LENGTH = 30
_MATRIX_SIZE = (6.4, 5.4)


def heritability_ranking(result: Heritability, *, ax: Axes | None = None) -> Figure:
    """Plot the autocorrelation of the 25 most significant features, in gray if they are not significant.

    Parameters
    ----------
    result
        From `compute_heritability`.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If an argument has the wrong type.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "x": [0, 1, 5, 7], "y": [1, 2, 4, 4]})
    >>> figure = ck.plot.heritability_ranking(ck.analysis.compute_heritability(tree, table))
    """
    features = validate_instance("result", result, Heritability).features.head(_MAX_BAR_COUNT)
    features = features.sort_values("autocorrelation")
    figure, ax = resolve_axes(ax, size=(6, 1 + 0.2 * len(features)))
    colors = np.where(features["q_value"] <= result.fdr, PALETTE[0], DARK_GRAY).tolist()
    ax.barh(range(len(features)), features["autocorrelation"], color=colors)
    ax.set_yticks(range(len(features)), _format_labels(features["feature"]))
    ax.set(xlabel="Autocorrelation among near relatives (Moran's I)", ylim=(-0.6, len(features) - 0.4))
    return figure


def module_matrix(result: Heritability, *, ax: Axes | None = None) -> Figure:
    """Plot the correlations of the inherited components of heritable features, with each module outlined.

    Parameters
    ----------
    result
        From `compute_heritability`.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If an argument has the wrong type.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "x": [0, 1, 5, 7], "y": [1, 2, 4, 4]})
    >>> figure = ck.plot.module_matrix(ck.analysis.compute_heritability(tree, table, fdr=0.9))
    """
    correlations = validate_instance("result", result, Heritability).correlations.set_index("feature")
    figure, ax = resolve_axes(ax, size=_MATRIX_SIZE)
    if correlations.empty:
        ax.set_title("Fewer than two features are heritable", loc="left")
        ax.set_axis_off()
        return figure
    _draw_matrix(figure, ax, correlations, 1, "Correlation of inherited components")
    modules = result.features.set_index("feature")["module"].loc[correlations.index].to_numpy()
    for module, start, size in zip(*np.unique(modules, return_index=True, return_counts=True), strict=True):
        if module:
            ax.add_patch(
                Rectangle((start - 0.5, start - 0.5), size, size, fill=False, color=FOREGROUND_COLOR)
            )
    return figure


def growth_curves(result: Growth, *, population: bool = False, ax: Axes | None = None) -> Figure:
    """Plot the lineages through time of the 8 largest colonies, with their bands.

    Parameters
    ----------
    result
        From `estimate_growth`.
    population
        Whether to plot all living cells in place of the ancestors of the sampled cells.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If an argument has the wrong type.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> figure = ck.plot.growth_curves(ck.analysis.estimate_growth(tree))
    """
    validate_instance("result", result, Growth)
    table = result.population if validate_bool("population", population) else result.lineages
    figure, ax = resolve_axes(ax, size=(7, 4))
    colonies = result.colonies.nlargest(_MAX_CURVE_COUNT, "cells")["colony"]
    lines = []
    for colony, color in zip(colonies, PALETTE, strict=False):
        curve = table[table["colony"] == colony]
        lines += ax.plot(curve["time"], curve["estimate"], color=color)
        ax.fill_between(curve["time"], curve["lower"], curve["upper"], color=color, alpha=0.15, linewidth=0)
    ax.legend(lines, _format_labels(colonies), frameon=False, loc="upper left", fontsize="small")
    ax.set(xlim=(0, 1), yscale="log", xlabel="Fraction of the experiment")
    ax.set_ylabel("Living cells" if population else "Ancestors of the sampled cells")
    return figure


def coupling_matrix(result: FateCoupling, *, ax: Axes | None = None) -> Figure:
    """Plot the z-score of each pair of cell types, with a dot where the q-value is at most 0.05.

    Parameters
    ----------
    result
        From `compute_fate_coupling`.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If an argument has the wrong type.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "type": list("xxyy")})
    >>> figure = ck.plot.coupling_matrix(ck.analysis.compute_fate_coupling(tree, table, column="type"))
    """
    pairs = validate_instance("result", result, FateCoupling).pairs
    pairs = pd.concat([pairs, pairs.rename(columns={"first": "second", "second": "first"})])
    scores = pairs.pivot(index="first", columns="second", values="z_score")
    figure, ax = resolve_axes(ax, size=_MATRIX_SIZE)
    _draw_matrix(
        figure, ax, scores, max(float(pairs["z_score"].abs().quantile(0.9)), 3), "z-score of shared ancestry"
    )
    rows, columns = np.nonzero(pairs.pivot(index="first", columns="second", values="q_value") <= COUPLING_FDR)
    ax.scatter(
        columns, rows, s=min(200 / len(scores), 16), c=FOREGROUND_COLOR, edgecolors="white", linewidths=0.5
    )
    return figure


def spatial_spread(result: SpatialSpread, *, ax: Axes | None = None) -> Figure:
    """Plot the distance between cells against the time since their common ancestor.

    Parameters
    ----------
    result
        From `estimate_spatial_spread`.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If an argument has the wrong type.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    >>> table = pd.DataFrame({"cell": list("abcd"), "x": [0, 1, 5, 7], "y": [1, 2, 4, 4]})
    >>> figure = ck.plot.spatial_spread(ck.analysis.estimate_spatial_spread(tree, table))
    """
    curve = validate_instance("result", result, SpatialSpread).curve
    figure, ax = resolve_axes(ax)
    ax.plot(curve["time"], curve["estimate"], marker="o", color=PALETTE[0])
    ax.fill_between(curve["time"], curve["lower"], curve["upper"], color=PALETTE[0], alpha=0.15, linewidth=0)
    ax.set(xlabel="Time since the common ancestor", ylabel="Root mean squared distance")
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    return figure


def _format_labels(names: pd.Series[str] | pd.Index[str]) -> list[str]:
    return [escape_mathtext(name[:_MAX_LABEL_LENGTH]) for name in names]


def _draw_matrix(figure: Figure, ax: Axes, matrix: pd.DataFrame, bound: float, label: str) -> None:
    image = ax.imshow(matrix.to_numpy(), cmap="RdBu_r", vmin=-bound, vmax=bound, interpolation="none")
    figure.colorbar(image, ax=ax, label=label, shrink=0.7)
    labels = _format_labels(matrix.index) if len(matrix) <= _MAX_TICK_LABEL_COUNT else []
    ax.set_xticks(range(len(labels)), labels, rotation=90, fontsize="small")
    ax.set_yticks(range(len(labels)), labels, fontsize="small")
    ax.set_facecolor(LIGHT_GRAY)
    ax.spines[:].set_visible(False)
