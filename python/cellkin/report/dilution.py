"""The HTML report of `cellkin divisions`."""

import pandas as pd

from cellkin.dilution.replicates import drop_blank_key_columns
from cellkin.dilution.result import Divisions
from cellkin.dilution.statistics import FLOWJO_INDICES
from cellkin.plot.cytometry import gates
from cellkin.plot.dilution import dilution_histogram, division_proportions, division_rate, fold_change_bounds
from cellkin.report.page import format_value, render_page
from cellkin.report.plate import build_overview, build_quality_table, build_well_cards

# Matplotlib figures are slow, so larger experiments have only the thumbnails of the well cards.
_MAX_RESIDUAL_FIGURES = 8
_MAX_PROPORTION_PANELS = 18
_MAX_FOLD_CHANGE_ROWS = 100
_MAX_TABLE_ROWS = 400
_MAX_OPEN_TABLE_ROWS = 40
_COMPARISON_COLUMNS_OMITTED = ["statistic", "suppression_lower", "suppression_upper"]
_HEADLINE_LABELS = {
    "fold_change": "fold change, dim peak unlabeled",
    "fold_change_upper": "fold change, dim peak highly divided",
    "mean_divisions": "mean divisions",
    "divisions_per_week": "divisions per week",
}
_STATISTIC_DEFINITIONS = {
    "fold_change": "final cells per founder without cell loss, if the dim peak is unlabeled (lower bound)",
    "fold_change_upper": "the same ratio, if the dim peak is highly divided (upper bound)",
    "mean_divisions": "mean divisions of the final cells",
    "percent_divided": "percentage of the founders that divided",
    "division_index": "mean divisions per founder",
    "proliferation_index": "mean divisions per founder that divided",
    "expansion_index": "final cells per founder",
    "replication_index": "final cells per founder that divided",
    "lost_per_initial_cell": "lower bound on the cells lost per initial cell",
    "lost_per_final_cell": "lower bound on the cells lost per final cell",
    "cells_lost": "lower bound on the number of cells lost",
}


def render_dilution_report(result: Divisions) -> str:
    """Return the report of `result` as a self-contained HTML page."""
    has_residual_figures = result.histograms is not None and len(result.replicates) <= _MAX_RESIDUAL_FIGURES
    group_count = len(result.summary.loc[["fold_change"]])
    has_gate_plots = result.gating is not None and not result.gating.histograms.empty
    # The replicate table is too wide for the page, so the diagnostics, which follow `dim`, are separate.
    replicates = result.replicates.drop(columns=list(FLOWJO_INDICES))
    statistic_columns = replicates.columns[: list(replicates.columns).index("dim") + 1]
    return render_page(
        "dilution.html",
        result=result,
        max_table_rows=_MAX_TABLE_ROWS,
        max_open_table_rows=_MAX_OPEN_TABLE_ROWS,
        headlines=_build_headlines(result),
        overview=build_overview(result),
        quality=build_quality_table(result),
        comparisons=_split_comparisons(result),
        gate_figure=gates(result.gating) if result.gating and has_gate_plots else None,
        well_cards=build_well_cards(result),
        summary=result.summary.reset_index(),
        definitions={name: _STATISTIC_DEFINITIONS[name] for name in result.summary.index},
        replicate_statistics=replicates[statistic_columns],
        replicate_diagnostics=replicates.drop(columns=statistic_columns.drop("replicate")),
        histogram_figures=[
            dilution_histogram(result, replicate=number)
            for number in result.replicates["replicate"]
            if has_residual_figures
        ],
        proportion_figure=division_proportions(result) if group_count <= _MAX_PROPORTION_PANELS else None,
        fold_change_figure=fold_change_bounds(result) if group_count <= _MAX_FOLD_CHANGE_ROWS else None,
        rate_figure=None if result.rates is None else division_rate(result),
    )


def _split_comparisons(result: Divisions) -> dict[str, pd.DataFrame]:
    """Return the comparisons of each statistic, with the smallest p-values first if there are many."""
    if result.comparisons is None:
        return {}
    tables = {}
    for statistic, rows in drop_blank_key_columns(result.comparisons).groupby("statistic", sort=False):
        table = rows.drop(columns=_COMPARISON_COLUMNS_OMITTED)
        tables[str(statistic)] = (
            table.sort_values("p_value", kind="stable") if len(table) > _MAX_OPEN_TABLE_ROWS else table
        )
    return tables


def _build_headlines(result: Divisions) -> dict[str, float]:
    """Map a label with the interval to the estimate, for each main statistic that has only one row."""
    rows = pd.concat([result.summary, None if result.rates is None else result.rates.set_index("statistic")])
    is_headline = rows.index.isin(_HEADLINE_LABELS) & ~rows.index.duplicated(keep=False)
    headlines = {}
    for name, row in rows[is_headline].iterrows():
        label = _HEADLINE_LABELS[str(name)]
        if pd.notna(row["lower"]):
            label += f" ({format_value(row['lower'])} to {format_value(row['upper'])})"
        headlines[label] = row["estimate"]
    return headlines
