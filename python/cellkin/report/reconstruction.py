"""The HTML reports of `reconstruct` and `compare`."""

import math
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cellkin.analysis.lineage import Lineage
from cellkin.comparison.result import Comparison
from cellkin.explorer.columns import ColumnSet
from cellkin.explorer.page import Explorer, build_explorer
from cellkin.pipeline.reliability import MIN_RELIABLE_SUPPORT
from cellkin.pipeline.summary import ColonyPreview, RunSummary
from cellkin.reconstruction.chunks import build_failure_table
from cellkin.recording import Recording
from cellkin.report.cards import TreeCard, build_tree_card
from cellkin.report.page import render_page
from cellkin.tree import Trees

type _AccuracyMeasure = Literal["relationship accuracy", "clade accuracy"]

# The `histogram` macro in scores.html lays out this many bars.
_HISTOGRAM_BIN_COUNT = 20
_MAX_TABLE_COLONIES = 10
_COLONY_COLUMNS = (
    "colony",
    "cells",
    "confidence",
    "parsimony",
    "log_likelihood",
    "squared_error",
    "converged",
)


def render_reconstruction_report(summary: RunSummary) -> str:
    # This is the measure that the posterior's confidence estimates, so the two are directly comparable.
    measure: _AccuracyMeasure = "relationship accuracy" if summary.is_synchronous else "clade accuracy"
    accuracies = _compute_accuracies(summary.comparison, measure)
    confidences = summary.confidences
    headlines: dict[str, object] = {
        "colony" if summary.colony_count == 1 else "colonies": summary.colony_count,
        "cell" if summary.cell_count == 1 else "cells": summary.cell_count,
        "method": summary.settings.method,
    }
    if len(confidences):
        headlines["confidence" if summary.colony_count == 1 else "mean confidence"] = confidences.mean()
    if summary.comparison is not None:
        headlines[measure] = accuracies.mean()
    return render_page(
        "reconstruction.html",
        summary=summary,
        headlines=headlines,
        cards=[
            _build_card(preview, accuracies.get(preview.colony, math.nan)) for preview in summary.previews
        ],
        explorer=_build_explorer(summary) if summary.previews else None,
        colony_table=_build_colony_table(summary),
        min_reliable_support=MIN_RELIABLE_SUPPORT,
        failures=build_failure_table(summary.failures),
        confidence_counts=_compute_histogram(confidences),
        accuracy_counts=_compute_histogram(accuracies.dropna()),
        measure=measure,
    )


def render_comparison_report(comparison: Comparison) -> str:
    measure: _AccuracyMeasure = "clade accuracy"
    counts = _compute_histogram(_compute_accuracies(comparison, measure).dropna())
    return render_page("comparison.html", comparison=comparison, accuracy_counts=counts, measure=measure)


def _compute_accuracies(comparison: Comparison | None, measure: _AccuracyMeasure) -> pd.Series[float]:
    """Return the accuracy of each scored colony, indexed by colony."""
    if comparison is None:
        return pd.Series(dtype=float)
    scores = comparison.scores.set_index("colony")
    return 1 - scores["rf_normalized"] if measure == "clade accuracy" else scores["relationship_accuracy"]


def _build_colony_table(summary: RunSummary) -> pd.DataFrame:
    """Build the leading rows of `colonies.csv`, with those of `_COLONY_COLUMNS` that have values."""
    table = pd.DataFrame([preview.statistics for preview in summary.previews[:_MAX_TABLE_COLONIES]])
    return table.filter(_COLONY_COLUMNS).dropna(axis="columns", how="all")


def _build_explorer(summary: RunSummary) -> Explorer:
    previews = summary.previews
    trees = Trees.from_mapping({preview.colony: preview.tree for preview in previews})
    recording = Recording.concat([preview.recording for preview in previews])
    clade_table = pd.concat(summary.preview_clades) if summary.preview_clades else None
    return build_explorer(ColumnSet(Lineage(trees, None, ())), recording, clade_table)


def _build_card(preview: ColonyPreview, accuracy: float) -> TreeCard:
    statistics = {"confidence": preview.statistics["confidence"], "accuracy": accuracy}
    caption_parts = [
        "1 cell" if (cell_count := preview.recording.sizes[0]) == 1 else f"{cell_count:,} cells",
        *(f"{name} {value:.2f}" for name, value in statistics.items() if not math.isnan(value)),
    ]
    return build_tree_card(preview.colony, preview.tree, preview.recording, ", ".join(caption_parts))


def _compute_histogram(fractions: ArrayLike) -> list[int]:
    counts, _ = np.histogram(np.clip(fractions, 0, 1), _HISTOGRAM_BIN_COUNT, (0, 1))
    return list(counts.tolist())
