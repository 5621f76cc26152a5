"""Plots of recorder design sweeps and of estimated noise levels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure as MatplotlibFigure

from cellkin._util.validation import validate_choice, validate_instance
from cellkin.errors import InputError
from cellkin.plot.colors import DARK_GRAY, FOREGROUND_COLOR, PALETTE
from cellkin.plot.style import Figure, create_subplots, escape_mathtext, resolve_axes
from cellkin.recorder_design.design import Design
from cellkin.recording import Counts
from cellkin.simulate.memoir import NoiseLevels

MAX_PANEL_COUNT = 24
_MAX_TICK_COUNT = 10
_MAX_CURVE_COUNT = 12
# A numeric parameter with at least this many values gets a sequential color map.
_MIN_SEQUENTIAL_COLOR_COUNT = 4
_MAX_BIN_COUNT = 50
_HISTOGRAM_UPPER_QUANTILE = 0.995
# The half-width of a 95% confidence interval, in standard errors.
_CRITICAL_Z_SCORE = 1.96


class _Facet(NamedTuple):
    """One panel, and the rows of the design table that it shows."""

    ax: Axes
    rows: pd.DataFrame


def accuracy_curves(design: Design, *, x: str | None = None, color: str | None = None) -> Figure:
    """Plot the mean accuracy and its 95% confidence interval against one parameter of a sweep.

    Each combination of the other swept parameters has its own panel. At most 24 panels are drawn.

    Parameters
    ----------
    design
        The result of `cellkin.design`.
    x, color
        The parameter on the horizontal axis, and the parameter that has one curve per value. The defaults are
        the parameters with the most values.

    Returns
    -------
    Figure
        The curves, with the target accuracy as a dotted line.

    Raises
    ------
    InputError
        If `x` or `color` is not a parameter of the sweep, or they are equal.

    Examples
    --------
    >>> sweep = ck.design(barcodes=[5, 10], noise="collapse", method="pairing", colonies=5)
    >>> ck.plot.accuracy_curves(sweep).axes[0].get_xlabel()
    'barcodes'
    """
    x, color = _resolve_plot_parameters(design, x=x, color=color)
    figure, facets = _create_facets(design, (x, color))
    distinct_values = list(design.table[color].drop_duplicates())
    curve_values = [distinct_values[index] for index in _thin_indices(len(distinct_values), _MAX_CURVE_COUNT)]
    is_sequential = _is_numeric(design.table[color]) and len(curve_values) >= _MIN_SEQUENTIAL_COLOR_COUNT
    curve_colors = (
        mpl.colormaps["viridis"](np.linspace(0, 0.9, len(curve_values))) if is_sequential else PALETTE
    )
    is_x_numeric = _is_numeric(design.table[x])
    for ax, rows in facets:
        for value, curve_color in zip(curve_values, curve_colors, strict=False):
            curve = rows if len(curve_values) == 1 else rows[rows[color] == value]
            if is_x_numeric:
                curve = curve.sort_values(x)
            ax.errorbar(
                curve[x],
                curve["accuracy"],
                _CRITICAL_Z_SCORE * curve["standard_error"],
                label=_format_label(value),
                color=curve_color,
                linestyle="-" if is_x_numeric else "",
                marker="o",
                markersize=3,
            )
        ax.tick_params(axis="x", labelrotation=0 if is_x_numeric else 90)
        ax.axhline(design.target, color=DARK_GRAY, linestyle=":", linewidth=1)
        ax.set(xlabel=x, ylabel="accuracy")
    if len(curve_values) > 1:
        handles, labels = facets[0].ax.get_legend_handles_labels()
        figure.legend(handles, labels, title=color, loc="outside right upper", frameon=False)
    return figure


def accuracy_map(design: Design, *, x: str | None = None, y: str | None = None) -> Figure:
    """Plot a heat map of the mean accuracy over two parameters of a sweep.

    Each combination of the other swept parameters has its own panel. At most 24 panels are drawn.

    Parameters
    ----------
    design
        The result of `cellkin.design`.
    x, y
        The parameters on the two axes. The defaults are the parameters with the most values.

    Returns
    -------
    Figure
        The heat map, with a dot on each design that reaches the target accuracy.

    Raises
    ------
    InputError
        If `x` or `y` is not a parameter of the sweep, or they are equal.

    Examples
    --------
    >>> sweep = ck.design(barcodes=[5, 10], collapse=[0.1, 0.2], noise="none", method="pairing", colonies=5)
    >>> ck.plot.accuracy_map(sweep, x="collapse").axes[0].get_ylabel()
    'barcodes'
    """
    x, y = _resolve_plot_parameters(design, x=x, y=y)
    figure, facets = _create_facets(design, (x, y))
    x_values = _get_axis_values(design.table[x])
    y_values = _get_axis_values(design.table[y])
    color_scale = Normalize(design.table["accuracy"].min(), design.table["accuracy"].max())
    for ax, rows in facets:
        accuracies = np.full((len(y_values), len(x_values)), np.nan)
        x_indices = x_values.get_indexer(pd.Index(rows[x]))
        y_indices = y_values.get_indexer(pd.Index(rows[y]))
        accuracies[y_indices, x_indices] = rows["accuracy"]
        image = ax.imshow(accuracies, norm=color_scale, origin="lower", aspect="auto", interpolation="none")
        ax.plot(*np.nonzero(design.target <= accuracies.T), ".", color=FOREGROUND_COLOR, markersize=3)
        for axis, values in ((ax.xaxis, x_values), (ax.yaxis, y_values)):
            tick_indices = _thin_indices(len(values), _MAX_TICK_COUNT)
            axis.set_ticks(tick_indices, [_format_label(values[index]) for index in tick_indices], fontsize=8)
        ax.set(xlabel=x, ylabel=y)
    figure.colorbar(image, ax=[facet.ax for facet in facets], label="accuracy")
    return figure


def error_budget(design: Design, *, ax: Axes | None = None) -> MatplotlibFigure:
    """Plot the accuracy that each noise source costs alone, and the accuracy that its removal gains.

    Parameters
    ----------
    design
        The result of `cellkin.design`.
    ax
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        A bar chart of ``design.budget``, with 95% confidence intervals.

    Raises
    ------
    InputError
        If the sweep is of sparse trees, or its selected design has no noise.

    Examples
    --------
    >>> sweep = ck.design(noise="collapse+smfish", method="pairing", colonies=5)
    >>> [label.get_text() for label in ck.plot.error_budget(sweep).axes[0].get_yticklabels()]
    ['collapse', 'smfish']
    """
    budget = validate_instance("design", design, Design).budget
    if budget is None or budget.empty:
        raise InputError("design.budget is empty; run a sweep of full trees with at least one noise source")
    is_new_figure = ax is None
    figure, ax = resolve_axes(ax, size=(6, 1.2 + 0.45 * len(budget)))
    positions = np.arange(len(budget))
    for offset, column, label in (
        (-0.2, "cost_alone", "cost alone"),
        (0.2, "gain_without", "gain on removal"),
    ):
        half_widths = _CRITICAL_Z_SCORE * budget[f"{column}_error"]
        ax.barh(positions + offset, budget[column], height=0.38, xerr=half_widths, label=label)
    ax.set(yticks=positions, yticklabels=budget["source"], xlabel="accuracy")
    ax.yaxis.set_inverted(True)
    if is_new_figure:
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
    else:
        ax.legend(frameon=False)
    return figure


def transcript_fits(counts: Counts, levels: NoiseLevels) -> Figure:
    """Plot the histogram of each barcode's transcript counts with its fitted gamma distribution.

    Parameters
    ----------
    counts
        The transcript counts. The first 24 barcodes are drawn.
    levels
        The result of ``measure_noise(counts)``.

    Returns
    -------
    Figure
        One panel per barcode.

    Raises
    ------
    InputError
        If `levels` has no estimates for the barcodes of `counts`.

    Examples
    --------
    >>> counts = ck.simulate.colonies(10, barcodes=3).recording
    >>> [ax.get_title() for ax in ck.plot.transcript_fits(counts, ck.simulate.measure_noise(counts)).axes]
    ['b1', 'b2', 'b3']
    """
    from scipy import special

    barcode_count = len(validate_instance("counts", counts, Counts).sites)
    estimates = validate_instance("levels", levels, NoiseLevels).measured
    if estimates is None or tuple(estimates["source"].tail(barcode_count)) != counts.sites:
        raise InputError("levels.measured does not match the barcodes of counts; pass measure_noise(counts)")
    fits = estimates.tail(barcode_count).head(MAX_PANEL_COUNT)
    figure, panels = _create_panel_grid(len(fits), max_column_count=5, panel_size=(2.1, 1.6))
    for ax, totals, (_, fit) in zip(panels, counts.total.T, fits.iterrows(), strict=False):
        max_total = int(np.quantile(totals, _HISTOGRAM_UPPER_QUANTILE)) + 1
        bin_edges = np.arange(0, max_total + 2, math.ceil(max_total / _MAX_BIN_COUNT)) - 0.5
        ax.stairs(np.histogram(totals, bin_edges)[0] / len(totals), bin_edges, fill=True, alpha=0.6)
        with np.errstate(invalid="ignore"):
            cdf = special.gammainc(fit["gamma_shape"], bin_edges.clip(0) * fit["gamma_shape"] / fit["mean"])
        ax.plot((bin_edges[1:] + bin_edges[:-1]) / 2, np.diff(cdf), color=FOREGROUND_COLOR, linewidth=1)
        ax.set_title(escape_mathtext(fit["source"]), fontsize=9)
    figure.supxlabel("transcripts", fontsize=10)
    figure.supylabel("fraction of cells", fontsize=10)
    return figure


def _resolve_plot_parameters(design: Design, **arguments: str | None) -> tuple[str, str]:
    """Validate two arguments that name parameters. An omitted one is the parameter with the most values."""
    parameter_names = validate_instance("design", design, Design).parameter_names
    requested_names = [
        None if value is None else validate_choice(argument_name, value, parameter_names)
        for argument_name, value in arguments.items()
    ]
    default_names = (
        name
        for name in dict.fromkeys([*design.swept_parameters, *parameter_names])
        if name not in requested_names
    )
    first_name, second_name = (name or next(default_names) for name in requested_names)
    if first_name == second_name:
        raise InputError(
            f"{' and '.join(arguments)} must be different parameters; got {first_name!r} for both"
        )
    return first_name, second_name


def _create_facets(design: Design, plotted_parameters: Sequence[str]) -> tuple[Figure, list[_Facet]]:
    """Create one panel per combination of the swept parameters that are not plotted."""
    facet_parameters = [name for name in design.swept_parameters if name not in plotted_parameters]
    groups: list[Any] = [((), design.table)]
    if facet_parameters:
        groups = list(design.table.groupby(facet_parameters, sort=False))[:MAX_PANEL_COUNT]
    panel_size = (3.8, 3.1) if facet_parameters else (6, 4)
    figure, panels = _create_panel_grid(len(groups), max_column_count=3, panel_size=panel_size, share_y=True)
    facets = []
    for ax, (values, rows) in zip(panels, groups, strict=True):
        labels = (
            f"{name} {_format_label(value)}" for name, value in zip(facet_parameters, values, strict=True)
        )
        ax.set_title(", ".join(labels), fontsize=9)
        facets.append(_Facet(ax, rows))
    return figure, facets


def _create_panel_grid(
    panel_count: int, *, max_column_count: int, panel_size: tuple[float, float], share_y: bool = False
) -> tuple[Figure, list[Axes]]:
    row_count = math.ceil(panel_count / max_column_count)
    column_count = min(panel_count, max_column_count)
    panel_width, panel_height = panel_size
    size = (panel_width * column_count + 0.8, panel_height * row_count)
    figure, axes = create_subplots(row_count, column_count, size=size, squeeze=False, sharey=share_y)
    for unused_ax in axes.ravel()[panel_count:]:
        unused_ax.remove()
    return figure, list(axes.ravel()[:panel_count])


def _get_axis_values(column: pd.Series) -> pd.Index:
    """Return the distinct values: sorted if they are numeric, and otherwise in order of appearance."""
    values: pd.Index = pd.Index(column.drop_duplicates())
    return values.sort_values() if _is_numeric(column) else values


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _thin_indices(count: int, max_count: int) -> list[int]:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return list(range(0, count, math.ceil(count / max_count)))


def _format_label(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else escape_mathtext(value)
