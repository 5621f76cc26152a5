"""Plots of a switching analysis: counts, similarity of relatives, and rates."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betainc

from cellkin._util.validation import validate_instance
from cellkin.errors import InputError
from cellkin.plot.colors import DARK_GRAY, FOREGROUND_COLOR, LIGHT_GRAY, PALETTE
from cellkin.plot.style import create_subplots, escape_mathtext, resolve_axes
from cellkin.switching.kinship import DEFAULT_DEGREE, describe_degree
from cellkin.switching.result import Switching

_MAX_BIN_COUNT = 50
# The histogram ends at this multiple of this quantile of the counts, or at their maximum.
_HISTOGRAM_QUANTILE = 0.99
_HISTOGRAM_MARGIN = 1.5
_NULL_BAR_WIDTH = 0.4

_MAX_TRANSITION_COUNT = 12
_MAX_ROW_COUNT = 30
_MAX_RATE_COLUMN_COUNT = 3


def expression_histogram(result: Switching, *, ax: Axes | None = None) -> Figure:
    """Plot the histogram of counts, with each state's negative binomial distribution and their sum.

    Parameters
    ----------
    result
        The result of `cellkin.switching.infer` on counts.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that contains the plot.

    Raises
    ------
    InputError
        If `result` was fitted to state labels.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=20)
    >>> table = ck.switching.simulate(trees, unit="generations")
    >>> result = ck.switching.infer(trees, table, gene="Esrrb", unit="generations")
    >>> ck.plot.expression_histogram(result).axes[0].get_xlabel()
    'Esrrb transcripts'
    """
    validate_single_fit(result)
    if "count" not in result.cells:
        raise InputError("result was fitted to state labels, so it has no counts to plot; use state_trees")
    counts = result.cells["count"].dropna().to_numpy()
    range_end = min(counts.max(), _HISTOGRAM_MARGIN * np.quantile(counts, _HISTOGRAM_QUANTILE)) + 1
    bin_width = np.ceil(range_end / min(_MAX_BIN_COUNT, 2 * np.sqrt(len(counts))))
    bin_edges = np.arange(0, range_end + bin_width, bin_width)
    bin_centers = bin_edges[:-1] + (bin_width - 1) / 2

    figure, ax = resolve_axes(ax)
    ax.stairs(np.histogram(counts, bin_edges)[0], bin_edges - 0.5, fill=True, color=LIGHT_GRAY)
    total_expected = np.zeros(len(bin_centers))
    proportions = result.states["cells"] / result.states["cells"].sum()
    states = result.states.assign(share=proportions)[["state", "share", "mean", "size"]].to_numpy()
    for (name, proportion, mean, size), color in zip(states, get_state_colors(result), strict=True):
        cdf = betainc(size, bin_edges[1:], size / (size + mean))
        expected = len(counts) * proportion * np.diff(cdf, prepend=0)
        total_expected += expected
        ax.fill_between(bin_centers, expected, color=color, alpha=0.4, lw=0, label=f"{name}: mean {mean:.3g}")
    ax.plot(bin_centers, total_expected, color=FOREGROUND_COLOR, linewidth=1)
    ax.set(xlabel=escape_mathtext(f"{result.gene} transcripts"), ylabel="cells", xlim=(-0.5, bin_edges[-1]))
    ax.legend(frameon=False)
    return figure


def kinship(result: Switching, *, ax: Axes | None = None) -> Figure:
    """Plot the same-state frequency of each degree of relatives, against permutations within colonies.

    Parameters
    ----------
    result
        The result of `cellkin.switching.infer` with ``all_methods=True``, or with a pair method.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that contains the plot.

    Raises
    ------
    InputError
        If `result` has no `kinship` table.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=20)
    >>> table = ck.switching.simulate(trees, unit="generations")
    >>> options = {"gene": "true_state", "unit": "generations", "method": "pairs", "resamples": 20}
    >>> ck.plot.kinship(ck.switching.infer(trees, table, **options)).axes[0].get_xticks().tolist()
    [1, 2, 3]
    """
    table = validate_single_fit(result).kinship
    if table is None or table.empty:
        raise InputError("result has no pair frequencies; call infer with all_methods=True")
    is_own_figure = ax is None
    figure, ax = resolve_axes(ax)
    degrees = table["degree"]
    null_range = table["null_upper"] - table["null_lower"]
    ax.bar(
        degrees,
        null_range,
        _NULL_BAR_WIDTH,
        table["null_lower"],
        color=LIGHT_GRAY,
        label="permuted within colonies",
    )
    ax.hlines(
        table["null_mean"], degrees - _NULL_BAR_WIDTH / 2, degrees + _NULL_BAR_WIDTH / 2, color=DARK_GRAY
    )
    ax.errorbar(degrees, table["same_state"], table["counting_error"], fmt="o-", label="observed")
    if "tested_same_state" in table and not np.allclose(table["tested_same_state"], table["same_state"]):
        ax.plot(
            degrees, table["tested_same_state"], "o--", fillstyle="none", label="trees from barcodes alone"
        )
    ax.axhline(table["unrelated"].iloc[0], color=DARK_GRAY, linestyle=":", label="unrelated cells")
    tick_labels = [name.replace(" ", "\n") for name in table["relatives"]]
    ax.set(xticks=degrees, xticklabels=tick_labels, ylabel="fraction of pairs in the same state")
    ax.use_sticky_edges = False
    if is_own_figure:
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
    else:
        ax.legend(frameon=False)
    return figure


def switching_rates(result: Switching) -> Figure:
    """Plot the estimate and interval from each method that was run, for the 12 fastest transitions.

    Parameters
    ----------
    result
        The result of `cellkin.switching.infer`.

    Returns
    -------
    matplotlib.figure.Figure
        A figure with one panel per transition and unit. For several genes or groups, its rows are the first
        30 of those instead of the methods.

    Raises
    ------
    InputError
        If `result` has no rates.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=20)
    >>> table = ck.switching.simulate(trees, unit="generations")
    >>> result = ck.switching.infer(trees, table, gene="true_state", unit="generations")
    >>> [ax.get_title() for ax in ck.plot.switching_rates(result).axes]
    ['low to high', 'high to low']
    """
    table = select_plotted_estimates(validate_instance("result", result, Switching))
    if table.empty:
        raise InputError("result has no rates to plot; result.notes gives the reason")
    labels = [
        f"{method}, {describe_degree(degree)}" if degree else method
        for method, degree in zip(table["method"], table["degree"], strict=True)
    ]
    if keys := _get_key_columns(result):
        labels = table[keys].agg(", ".join, axis=1).map(escape_mathtext).tolist()
    table = table.assign(label=labels)
    transitions = (
        table.drop_duplicates(["from", "to"]).nlargest(_MAX_TRANSITION_COUNT, "estimate").sort_index()
    )
    unit_groups = list(table.groupby("unit", sort=False))
    column_count = min(len(transitions), _MAX_RATE_COLUMN_COUNT)
    unit_heights = [0.6 + 0.25 * rows["label"].nunique() for _, rows in unit_groups]
    heights = unit_heights * math.ceil(len(transitions) / column_count)
    size = (2 + 2.8 * column_count, sum(heights) + 0.5 * len(heights))
    figure, axes = create_subplots(
        len(heights), column_count, size=size, squeeze=False, height_ratios=heights
    )
    for ax in axes.flat:
        ax.set_visible(False)
    for transition_index, (from_state, to_state) in enumerate(transitions[["from", "to"]].to_numpy()):
        row, column = divmod(transition_index, column_count)
        for unit_index, (unit, unit_rows) in enumerate(unit_groups):
            ax = axes[row * len(unit_groups) + unit_index, column]
            estimates = unit_rows[(unit_rows["from"] == from_state) & (unit_rows["to"] == to_state)]
            row_labels = unit_rows["label"].unique()
            _draw_intervals(ax, estimates.set_index("label").reindex(row_labels), result.method)
            ax.set(visible=True, xlabel=unit)
            ax.set_yticks(range(len(row_labels)), row_labels if column == 0 else [])
            if unit_index == 0:
                ax.set_title(escape_mathtext(f"{from_state} to {to_state}"))
    return figure


def select_plotted_estimates(result: Switching) -> pd.DataFrame:
    """Select the rows of `result.methods` that `switching_rates` can plot."""
    if keys := _get_key_columns(result):
        is_shown = result.rates.groupby(keys, sort=False).ngroup() < _MAX_ROW_COUNT
        return result.rates[is_shown].assign(method=result.method, degree=0)
    table = result.methods
    return table[(table["degree"] <= DEFAULT_DEGREE) & table["estimate"].notna()]


def _get_key_columns(result: Switching) -> list[str]:
    return [column for column in ("gene", "group") if column in result.states]


def validate_single_fit(result: Switching) -> Switching:
    """Require the result of one gene in one group."""
    if keys := _get_key_columns(validate_instance("result", result, Switching)):
        raise InputError(f"result has a column {keys[0]!r}; plot one with result.select({keys[0]}=...)")
    return result


def _draw_intervals(ax: Axes, estimates: pd.DataFrame, reported_method: str) -> None:
    """Draw one row per estimate. An infinite upper bound extends to the end of the axis."""
    colors = np.where(estimates["method"] == reported_method, PALETTE[0], DARK_GRAY).tolist()
    x_limit = 1.05 * np.nan_to_num(estimates[["estimate", "upper"]].to_numpy(), posinf=0).max() or 1
    positions = range(len(estimates))
    ax.hlines(positions, estimates["lower"], estimates["upper"].clip(upper=x_limit), colors)
    ax.scatter(estimates["estimate"], positions, color=colors, zorder=3, clip_on=False)
    ax.set(xlim=(0, x_limit), ylim=(len(estimates) - 0.5, -0.5))
    ax.locator_params(axis="x", nbins=4)


def get_state_colors(result: Switching) -> list[str]:
    """Return one color per row of `result.states`."""
    return [PALETTE[index % len(PALETTE)] for index in range(len(result.states))]
