"""Plots of a dilution analysis: fitted histograms, generation proportions, fold change and division rate."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_instance
from cellkin.dilution.rates import DAYS_PER_WEEK
from cellkin.dilution.replicates import format_group_title, format_replicate_title, iter_groups, read_keys
from cellkin.dilution.result import PEAK_COLUMN_PREFIX, Divisions, select_peak_columns, select_replicate_bins
from cellkin.errors import InputError
from cellkin.plot.colors import DARK_GRAY, FOREGROUND_COLOR, LIGHT_GRAY, PALETTE
from cellkin.plot.style import create_subplots, escape_mathtext, resolve_axes

_MIN_EVENTS_FOR_FULL_RESOLUTION = 20_000
_MAX_MERGED_BINS = 6
_MIN_PLOTTED_PEAK_FRACTION = 0.003
_PEAK_COLOR_COUNT = 6
_ANSCOMBE_OFFSET = 3 / 8
_INTENSITY_TICK_DECADE_COUNT = 8
_MAX_INTENSITY_TICKS = 12

_MAX_PANELS_PER_ROW = 3
_MAX_GENERATION_TICKS_SINGLE_PANEL = 18
_MAX_GENERATION_TICKS = 12

_FOLD_CHANGE_LABELS = {"fold_change": "dim peak unlabeled", "fold_change_upper": "dim peak highly divided"}
_MAX_LINEAR_AXIS_RATIO = 10


def dilution_histogram(result: Divisions, *, replicate: int = 1) -> Figure:
    """Plot one replicate's histogram with its fitted peaks and its control (dashed), above the residuals.

    Parameters
    ----------
    result
        A result that was fitted to events.
    replicate
        The replicate to plot, as numbered from 1 in ``result.replicates``.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels. The residuals are in units of the Poisson SD.

    Raises
    ------
    InputError
        If `result` has no histograms, or `replicate` is out of range.

    Examples
    --------
    >>> events = ck.dilution.simulate([0.2, 0.4, 0.4])
    >>> figure = ck.plot.dilution_histogram(ck.dilution.fit(events.sample, control=events.control))
    >>> [ax.get_ylabel() for ax in figure.axes]
    ['events', 'residual']
    """
    validate_instance("result", result, Divisions)
    # The first and last bins are omitted because they include all events beyond them.
    bins = merge_sparse_bins(select_replicate_bins(result, replicate).iloc[1:-1])
    peak_counts = select_peak_columns(bins)
    observed = bins["events"].to_numpy()
    expected = peak_counts.to_numpy().sum(axis=1)
    # The bins have equal widths on the fitted scale, so the x coordinate is the bin index.
    edge_positions = np.arange(len(bins) + 1)
    center_positions = edge_positions[1:] - 0.5
    y_limit = 1.12 * max(observed.max(), expected.max())

    figure, (histogram_ax, residual_ax) = create_subplots(
        2, size=(6.4, 3.8), sharex=True, height_ratios=(3.5, 1)
    )
    histogram_ax.stairs(observed, edge_positions, fill=True, color=LIGHT_GRAY)
    histogram_ax.stairs(observed, edge_positions, color=DARK_GRAY, linewidth=0.6, zorder=2)
    for peak_index, column in enumerate(peak_counts.columns[:-1]):  # The last column holds the outliers.
        counts = peak_counts[column].to_numpy()
        if counts.sum() <= _MIN_PLOTTED_PEAK_FRACTION * observed.sum():
            continue
        peak_name = column.removeprefix(PEAK_COLUMN_PREFIX)
        color = DARK_GRAY if peak_name == "dim" else PALETTE[peak_index % _PEAK_COLOR_COUNT]
        histogram_ax.fill_between(center_positions, counts, color=color, alpha=0.35, linewidth=0)
        mode_index = counts.argmax()
        local_maximum = max(expected[mode_index], observed[max(mode_index - 2, 0) : mode_index + 3].max())
        label_y = min(local_maximum + 0.02 * y_limit, 0.94 * y_limit)
        histogram_ax.text(
            center_positions[mode_index], label_y, peak_name, ha="center", color=color, weight="bold"
        )
    histogram_ax.plot(center_positions, expected, color=FOREGROUND_COLOR, linewidth=0.8)
    if "control" in bins and bins["control"].max() > 0:
        control_heights = bins["control"] * observed.max() / bins["control"].max()
        histogram_ax.plot(center_positions, control_heights, "--", color=DARK_GRAY, linewidth=0.8)
    histogram_ax.set(ylabel="events", ylim=(0, y_limit), title=_format_histogram_title(result, replicate))

    residuals = 2 * (np.sqrt(observed + _ANSCOMBE_OFFSET) - np.sqrt(expected + _ANSCOMBE_OFFSET))
    residual_ax.stairs(residuals, edge_positions, fill=True, color=DARK_GRAY)
    residual_ax.set(xlabel="intensity", ylabel="residual", xlim=(0, len(bins)))
    ticks = choose_intensity_ticks(np.append(bins["low"].iloc[0], bins["high"]), _MAX_INTENSITY_TICKS)
    residual_ax.set_xticks(list(ticks), list(ticks.values()))
    return figure


def division_proportions(result: Divisions) -> Figure:
    """Plot the proportion of cells in each generation, with its interval.

    Parameters
    ----------
    result
        The result of a dilution analysis.

    Returns
    -------
    matplotlib.figure.Figure
        One bar chart per condition and time.

    Raises
    ------
    InputError
        If `result` is not a `Divisions`.

    Examples
    --------
    >>> figure = ck.plot.division_proportions(ck.dilution.from_counts([250, 750]))
    >>> [float(bar.get_height()) for bar in figure.axes[0].patches]
    [0.25, 0.75, 0.0]
    """
    validate_instance("result", result, Divisions)
    groups = list(iter_groups(result.proportions, result.factors))
    column_count = min(len(groups), _MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(groups) / _MAX_PANELS_PER_ROW)
    size = (2.4 + 3 * column_count, 0.4 + 2.6 * row_count)
    figure, axes = create_subplots(row_count, column_count, size=size, squeeze=False, sharey=True)
    max_tick_count = _MAX_GENERATION_TICKS_SINGLE_PANEL if column_count == 1 else _MAX_GENERATION_TICKS
    for ax, (key, table) in zip(axes.flat, groups, strict=False):
        divisions = table["divisions"].to_numpy()
        ax.bar(divisions, table["estimate"], color=[PALETTE[0]] * (len(table) - 1) + [DARK_GRAY])
        ax.vlines(divisions, table["lower"], table["upper"], color=FOREGROUND_COLOR)
        # Step backward from the dim peak, so that it always has a tick.
        tick_step = 1 + len(table) // max_tick_count
        ticks = divisions[::-tick_step][::-1]
        ax.set_xticks(ticks, [*map(str, ticks[:-1]), f"{ticks[-1]}+\ndim"])
        ax.set(xlabel="divisions", title=escape_mathtext(format_group_title(key)))
    for ax in axes[:, 0]:
        ax.set_ylabel("proportion of cells")
    for ax in axes.flat[len(groups) :]:
        ax.remove()
    return figure


def fold_change_bounds(result: Divisions, *, ax: Axes | None = None) -> Figure:
    """Plot the lower and upper bound on the fold change, with their intervals and each replicate's value.

    Parameters
    ----------
    result
        The result of a dilution analysis.
    ax
        Axes to draw in. By default, a new figure is created.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, with one row per condition and time.

    Raises
    ------
    InputError
        If `result` is not a `Divisions`.

    Examples
    --------
    >>> figure = ck.plot.fold_change_bounds(ck.dilution.from_counts([250, 700, 50], last_is_dim=True))
    >>> figure.axes[0].get_legend_handles_labels()[1]
    ['dim peak unlabeled', 'dim peak highly divided']
    """
    validate_instance("result", result, Divisions)
    replicates_by_key = dict(iter_groups(result.replicates, result.factors))
    titles = list(map(format_group_title, replicates_by_key))
    figure, ax = resolve_axes(ax, size=(6.4, 1.6 + 0.3 * len(titles)))
    for bound_index, (statistic, label) in enumerate(_FOLD_CHANGE_LABELS.items()):
        y_positions = np.arange(len(titles)) + 0.3 * bound_index - 0.15
        color = PALETTE[bound_index]
        intervals = result.summary.loc[[statistic]]
        ax.hlines(y_positions, intervals["lower"], intervals["upper"], color=color)
        ax.plot(intervals["estimate"], y_positions, "o", color=color, label=label)
        group_sizes = list(map(len, replicates_by_key.values()))
        values = np.concatenate([table[statistic] for table in replicates_by_key.values()])
        ax.plot(values, np.repeat(y_positions, group_sizes), "|", color=color)
    estimates = result.summary.loc[list(_FOLD_CHANGE_LABELS), "estimate"]
    if estimates.max() > _MAX_LINEAR_AXIS_RATIO * estimates.min():
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(titles)), [escape_mathtext(title) for title in titles])
    ax.tick_params(left=False)
    ax.set(xlabel="fold change without cell loss", ylim=(len(titles) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def division_rate(result: Divisions, *, ax: Axes | None = None) -> Figure:
    """Plot each replicate's mean divisions against the days of chase, with the fitted time course.

    Parameters
    ----------
    result
        A result with ``rates``, from `chase` or from a table whose times are days.
    ax
        Axes to draw in. By default, a new figure is created.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, with one line per condition. If it is not straight, it has the lag and the plateau of
        ``result.kinetics``.

    Raises
    ------
    InputError
        If ``result.rates`` is None.

    Examples
    --------
    >>> table = pd.DataFrame({"time": [7, 14], "divisions": [2, 4], "proportion": 1})
    >>> figure = ck.plot.division_rate(ck.dilution.from_table(table))
    >>> figure.axes[0].get_legend().get_texts()[0].get_text()
    '2.00 per week'
    """
    validate_instance("result", result, Divisions)
    if result.rates is None:
        raise InputError("result.rates is None; use chase, or a sample sheet whose time column is in days")
    figure, ax = resolve_axes(ax)
    lines = []
    labels = []
    kinetics = {} if result.kinetics is None else dict(iter_groups(result.kinetics, result.factors))
    replicate_series = [key.series for key in read_keys(result.replicates, result.factors)]
    for series, rates in iter_groups(result.rates, result.factors):
        replicates = result.replicates[[key == series for key in replicate_series]]
        (points,) = ax.plot(replicates["time"], replicates["mean_divisions"], "o", alpha=0.6)
        days, divisions, description = _predict_divisions(
            rates, kinetics.get(series), replicates["time"].max()
        )
        lines += ax.plot(days, divisions, color=points.get_color())
        labels.append(escape_mathtext(f"{format_group_title(series)} {description}".strip()))
    ax.set(xlabel="days of chase", ylabel="mean divisions")
    ax.legend(lines, labels, frameon=False)
    return figure


def _predict_divisions(
    rates: pd.DataFrame, kinetics: pd.DataFrame | None, last_day: float
) -> tuple[FloatArray, FloatArray, str]:
    """Return the vertices of one fitted time course, and a description of its slope."""
    estimates = {} if kinetics is None else kinetics.set_index("statistic")["estimate"].to_dict()
    if "lag_days" not in estimates:
        days = np.array([0, last_day])
        rate = rates["estimate"].item()
        return days, rates["intercept"].item() + rate * days / DAYS_PER_WEEK, f"{rate:.2f} per week"
    lag = estimates["lag_days"]
    end = estimates.get("plateau_start_days", last_day)
    days = np.array([0, lag, end, last_day])
    doubling_time = estimates["doubling_time_days"]
    return days, (days.clip(lag, end) - lag) / doubling_time, f"doubling time {doubling_time:.2g} days"


def merge_sparse_bins(bins: pd.DataFrame) -> pd.DataFrame:
    """Merge adjacent bins when there are few events, to reduce the counting noise in the plot."""
    merge_factor = np.sqrt(_MIN_EVENTS_FOR_FULL_RESOLUTION / (bins["events"].sum() + 1))
    groups = bins.groupby(np.arange(len(bins)) // int(np.clip(merge_factor, 1, _MAX_MERGED_BINS)))
    return groups.sum(min_count=1).assign(low=groups["low"].min(), high=groups["high"].max())


def _format_histogram_title(result: Divisions, replicate: int) -> str:
    (key,) = read_keys(result.replicates.iloc[[replicate - 1]], result.factors)
    title = format_replicate_title(key)
    return escape_mathtext(f"replicate {title}" if title.isdecimal() else title)


def choose_intensity_ticks(edges: FloatArray, max_count: int) -> dict[float, str]:
    """Map bin positions to the labels of round intensities, skipping any that is too near a preferred one."""
    log_maximum = np.log10(edges[-1])
    powers = 10.0 ** np.arange(np.ceil(log_maximum), log_maximum - _INTENSITY_TICK_DECADE_COUNT, -1)
    min_spacing = len(edges) / max_count
    intensities_by_position: dict[float, float] = {}
    for intensity in (0, *powers, *-powers, *3 * powers, *2 * powers, *5 * powers):
        position = float(np.interp(intensity, edges, np.arange(len(edges))))
        is_separated = all(abs(position - other) > min_spacing for other in intensities_by_position)
        if edges[0] <= intensity <= edges[-1] and is_separated:
            intensities_by_position[position] = intensity
    return {position: f"{intensity:,.10g}" for position, intensity in intensities_by_position.items()}
