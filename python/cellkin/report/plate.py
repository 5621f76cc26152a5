"""The parts of the division report that show each well: the overview, the quality table and the cards."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.replicate_keys import POPULATION_FACTOR
from cellkin.dilution.replicates import format_group_title, read_keys
from cellkin.dilution.result import PEAK_COLUMN_PREFIX, Divisions, select_peak_columns
from cellkin.plot.colors import DARK_GRAY, PALETTE
from cellkin.plot.cytometry import render_gate_thumbnails
from cellkin.plot.dilution import choose_intensity_ticks, merge_sparse_bins
from cellkin.tables.table import normalize_header

_WELL_PATTERN = re.compile(r"(?:.*[^A-Z0-9])?([A-P])0?([1-9]|1[0-9]|2[0-4])", re.IGNORECASE)
_MAX_CARD_COUNT = 400
_MAX_TILE_OPACITY = 0.6
_PERCENT_COLUMNS = ("saturated", "dim", "debris", "doublets", "outliers")

# The histogram of a card, in pixels.
_HISTOGRAM_WIDTH = 340
_HISTOGRAM_HEIGHT = 130
_MAX_TICK_COUNT = 6
_MIN_PLOTTED_PEAK_FRACTION = 0.003
_PEAK_COLOR_COUNT = 6


@dataclass(frozen=True)
class Tile:
    """One well of the overview. `anchor` is the index of its card, and `fold_change` is NaN unless fitted."""

    anchor: int
    name: str
    description: str
    status: str
    fold_change: float
    opacity: float


@dataclass(frozen=True)
class PlateGrid:
    """The tiles of one population, by row label and then by column label."""

    title: str
    columns: list[str]
    rows: dict[str, dict[str, list[Tile]]]


@dataclass(frozen=True)
class PeakOutline:
    """One fitted peak as an SVG polygon, with the position of its label."""

    name: str
    color: str
    points: str
    label_x: float
    label_y: float


@dataclass(frozen=True)
class HistogramOutline:
    """SVG point lists of a replicate's events, control and fit."""

    events: str
    control: str
    fit: str
    peaks: list[PeakOutline]
    ticks: dict[float, str]
    width: int = _HISTOGRAM_WIDTH
    height: int = _HISTOGRAM_HEIGHT


@dataclass(frozen=True)
class WellCard:
    """One well's heading, statistics, gates as SVG markup, and histogram."""

    name: str
    description: str
    failure: str
    gate_svg: str
    histogram: HistogramOutline | None
    statistics: dict[str, float] = field(default_factory=dict)


def build_overview(result: Divisions) -> list[PlateGrid]:
    """Arrange the wells by their positions if all have a distinct one, and otherwise by group and time."""
    wells = result.wells
    if wells is None:
        return []
    log_fold_changes = np.log(wells["fold_change"].to_numpy(float))
    opacities = _MAX_TILE_OPACITY * np.nan_to_num(log_fold_changes / max(np.nanmax(log_fold_changes), 1))
    keys = read_keys(wells, result.factors)
    tiles = [
        Tile(
            index,
            row["animal"],
            ", ".join(filter(None, (Path(row["tube"]).name, format_group_title(key)))),
            row["role"] if row["status"] == "ok" else row["status"],
            row["fold_change"],
            round(opacities[index], 2),
        )
        for index, (row, key) in enumerate(zip(wells.to_dict("records"), keys, strict=True))
    ]
    populations = [dict(key.factors).get(POPULATION_FACTOR, "") for key in keys]
    positions = _find_positions(wells)
    has_positions = positions is not None and len(set(zip(populations, positions, strict=True))) == len(wells)
    if positions is not None and has_positions:
        row_labels = list(ascii_uppercase[: ascii_uppercase.index(max(row for row, _ in positions)) + 1])
        column_labels = [str(number + 1) for number in range(max(int(column) for _, column in positions))]
    else:
        positions = [
            (
                format_group_title(
                    key.series._replace(
                        factors=tuple(item for item in key.factors if item[0] != POPULATION_FACTOR)
                    )
                )
                if role == "sample"
                else "controls",
                format_group_title(key._replace(condition="", factors=())),
            )
            for key, role in zip(keys, wells["role"], strict=True)
        ]
        row_labels = list(dict.fromkeys(row for row, _ in positions))
        times = {column: key.time for (_, column), key in zip(positions, keys, strict=True)}
        column_labels = sorted(
            times, key=lambda label: -1 if isinstance(times[label], str) else float(times[label])
        )
    grids = {
        population: PlateGrid(population, column_labels, {row: defaultdict(list) for row in row_labels})
        for population in populations
    }
    for tile, population, (row, column) in zip(tiles, populations, positions, strict=True):
        grids[population].rows[row][column].append(tile)
    return list(grids.values())


def build_quality_table(result: Divisions) -> pd.DataFrame | None:
    """Return the status, event counts and fit quality of each well, with the failed wells first."""
    if result.wells is None:
        return None
    wells = result.wells.assign(tube=[Path(tube).name for tube in result.wells["tube"]])
    if "events" in wells:
        wells["kept %"] = 100 * wells["gated_events"] / wells["events"].astype(float)
    for name in wells.columns.intersection(list(_PERCENT_COLUMNS)):
        wells[f"{name} %"] = (100 * wells[name]).round(1)
    columns = [
        *("tube", POPULATION_FACTOR, "role", "status", "gated_events", "kept %", "median", "fold_change"),
        *(f"{name} %" for name in _PERCENT_COLUMNS),
        "dispersion",
    ]
    return wells.filter(columns).sort_values("status", key=lambda status: status != "failed", kind="stable")


def build_well_cards(result: Divisions) -> list[WellCard]:
    """Return a card for each of the first wells, or for each replicate of a result without wells."""
    if result.histograms is None:
        return []
    table = (result.replicates if result.wells is None else result.wells).head(_MAX_CARD_COUNT)
    bins_by_replicate = dict(iter(result.histograms.groupby("replicate")))
    statistics = result.replicates.set_index("replicate")[
        ["fold_change", "percent_divided", "mean_divisions"]
    ]
    failures: dict[tuple[str, str], str] = {}
    if result.failures is not None:
        has_populations = POPULATION_FACTOR in result.factors
        for tube, population, reason in result.failures[["tube", POPULATION_FACTOR, "reason"]].to_numpy():
            failures[tube, population if has_populations else ""] = reason
    gated_tubes = set(result.gating.tubes if result.gating else ())
    gate_svgs = {}
    cards = []
    for row, key in zip(table.to_dict("records"), read_keys(table, result.factors), strict=True):
        tube = row.get("tube", "")
        if result.gating and tube in gated_tubes and tube not in gate_svgs:
            gate_svgs[tube] = render_gate_thumbnails(result.gating, tube)
        bins = bins_by_replicate.get(row["replicate"])
        role = row.get("role", "sample")
        cards.append(
            WellCard(
                name=Path(tube).name or key.animal,
                description=", ".join(
                    filter(None, (key.animal if role == "sample" else role, format_group_title(key)))
                ),
                failure=failures.get(
                    (tube, row.get(POPULATION_FACTOR, "") if POPULATION_FACTOR in result.factors else ""), ""
                ),
                gate_svg=gate_svgs.get(tube, ""),
                histogram=None if bins is None else _outline_histogram(bins),
                statistics={} if bins is None else _get_statistics(statistics, row["replicate"]),
            )
        )
    return cards


def _get_statistics(statistics: pd.DataFrame, replicate: Any) -> dict[str, float]:
    return {name.replace("_", " "): float(statistics[name][replicate]) for name in statistics.columns}


def _find_positions(wells: pd.DataFrame) -> list[tuple[str, str]] | None:
    """Parse positions such as B07 from the well column or the file names. Return None if any lacks one."""
    well_columns = [column for column in wells.columns if normalize_header(column) in ("well", "wellid")]
    texts = (
        wells[well_columns[0]]
        if well_columns
        else [tube.rpartition("#")[2] if "#" in tube else Path(tube).stem for tube in wells["tube"]]
    )
    positions = []
    for text in texts:
        if not (match := _WELL_PATTERN.fullmatch(text)):
            return None
        positions.append((match[1].upper(), match[2]))
    return positions


def _outline_histogram(replicate_bins: pd.DataFrame) -> HistogramOutline:
    # The first and last bins are omitted because they include all events beyond them.
    bins = merge_sparse_bins(replicate_bins.iloc[1:-1])
    peak_counts = select_peak_columns(bins)
    observed = bins["events"].to_numpy()
    expected = peak_counts.to_numpy().sum(axis=1)
    bin_width = _HISTOGRAM_WIDTH / len(bins)
    x_values = bin_width * (np.arange(len(bins)) + 0.5)
    y_scale = 0.88 * _HISTOGRAM_HEIGHT / max(observed.max(), expected.max(), 1)

    def format_points(counts: FloatArray) -> str:
        heights = np.pad(np.round(y_scale * counts).astype(int), 1)
        is_vertex = np.convolve(heights, [1, 1, 1], "same") > 0
        points = zip(
            np.pad(x_values, 1, "edge")[is_vertex].tolist(), heights[is_vertex].tolist(), strict=True
        )
        return " ".join(f"{x:.0f},{_HISTOGRAM_HEIGHT - height}" for x, height in points)

    peaks = []
    for peak_index, column in enumerate(peak_counts.columns[:-1]):  # The last column holds the outliers.
        counts = peak_counts[column].to_numpy()
        if counts.sum() > _MIN_PLOTTED_PEAK_FRACTION * observed.sum():
            name = column.removeprefix(PEAK_COLUMN_PREFIX)
            color = DARK_GRAY if name == "dim" else PALETTE[peak_index % _PEAK_COLOR_COUNT]
            mode_index = counts.argmax()
            label_y = _HISTOGRAM_HEIGHT - 4 - y_scale * max(expected[mode_index], observed[mode_index])
            peaks.append(
                PeakOutline(name, color, format_points(counts), round(x_values[mode_index]), round(label_y))
            )
    control_maximum = bins["control"].max() if "control" in bins else math.nan
    control = (
        format_points(bins["control"].to_numpy() * observed.max() / control_maximum)
        if control_maximum > 0
        else ""
    )
    ticks = choose_intensity_ticks(np.append(bins["low"].iloc[0], bins["high"]), _MAX_TICK_COUNT)
    scaled_ticks = {round(bin_width * position, 1): label for position, label in ticks.items()}
    return HistogramOutline(format_points(observed), control, format_points(expected), peaks, scaled_ticks)
