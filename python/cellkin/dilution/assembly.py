"""Assembles the fits of an experiment's replicates into the tables of a `Divisions` result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cellkin.dilution.cohorts import COHORT_NOTE, build_cohort_table
from cellkin.dilution.comparisons import build_comparison_table
from cellkin.dilution.dirichlet import build_credible_set_table
from cellkin.dilution.fitting.sample_fit import FittedHistogram, SampleFit
from cellkin.dilution.intervals import build_proportion_table, build_summary_table, count_common_generations
from cellkin.dilution.notes import merge_keyed_notes
from cellkin.dilution.rates import BaselinesBySeries, fit_time_courses
from cellkin.dilution.replicates import (
    ReplicateFit,
    build_group_columns,
    drop_blank_key_columns,
    get_column_name,
    group_replicates,
)
from cellkin.dilution.result import PEAK_COLUMN_PREFIX, Divisions
from cellkin.dilution.settings import DilutionSettings
from cellkin.dilution.statistics import compute_statistics
from cellkin.errors import InputError

_DIM_FRACTION_NOTE_THRESHOLD = 0.03
_EXPECTED_COUNT_DECIMALS = 6


def assemble_result(
    replicates: Sequence[ReplicateFit],
    settings: DilutionSettings,
    method: str,
    baselines: BaselinesBySeries | None = None,
) -> Divisions:
    """Summarize and compare the groups of `replicates` that share a condition, factor levels and a time."""
    if settings.all_labeled:
        replicates = [
            replace(replicate, fit=replicate.fit.count_dim_peak_as_divided()) for replicate in replicates
        ]
    groups = group_replicates(replicates)
    comparisons = build_comparison_table(groups, settings.reference, settings.level)
    proportion_tables = []
    summary_tables = []
    credible_set_tables = []
    group_notes = []
    for key, members in groups.items():
        fits = [replicate.fit for replicate in members]
        labels = build_group_columns(key)
        proportion_tables.append(_prepend_columns(build_proportion_table(fits, settings.level), labels))
        summary_tables.append(_prepend_columns(build_summary_table(fits, settings.level), labels))
        notes = list(_generate_group_notes(fits))
        if _is_dirichlet_enabled(fits, settings):
            credible_sets = build_credible_set_table(fits, count_common_generations(fits), settings)
            credible_set_tables.append(_prepend_columns(credible_sets, labels))
            if not credible_sets["converged"].all():
                notes.append("The Dirichlet credible sets did not converge; see their effective_draws.")
        group_notes.append((key, notes))
    time_courses = fit_time_courses(replicates, baselines or {}, settings.level)
    cohorts = build_cohort_table(groups, baselines or {}, settings.level)
    return Divisions(
        proportions=_concatenate_groups(proportion_tables),
        summary=drop_blank_key_columns(pd.concat(summary_tables)),
        replicates=_build_replicate_table(replicates),
        histograms=_build_histogram_table(replicates),
        dirichlet=_concatenate_groups(credible_set_tables) if credible_set_tables else None,
        rates=time_courses.rates,
        notes=(
            *merge_keyed_notes([(replicate.key, replicate.fit.notes) for replicate in replicates]),
            *merge_keyed_notes(group_notes),
            *time_courses.notes,
            *[COHORT_NOTE] * (cohorts is not None),
        ),
        method=method,
        level=float(settings.level),
        factors=tuple(get_column_name(name) for name, _ in replicates[0].key.factors),
        comparisons=comparisons,
        kinetics=time_courses.kinetics,
        cohorts=cohorts,
    )


def _concatenate_groups(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return drop_blank_key_columns(pd.concat(tables, ignore_index=True))


def _prepend_columns(table: pd.DataFrame, values: dict[str, float | str]) -> pd.DataFrame:
    return table.assign(**values)[[*values, *table.columns]]


def _is_dirichlet_enabled(fits: Sequence[SampleFit], settings: DilutionSettings) -> bool:
    has_fit_errors = all(fit.has_fit_error for fit in fits)
    is_requested = settings.dirichlet or settings.prior is not None
    if is_requested and not has_fit_errors:
        raise InputError(
            "dirichlet and prior require the fit error of each replicate, which proportions lack; pass cell "
            "counts, or omit these options"
        )
    is_default = has_fit_errors and (len(fits) > 1 or settings.method == "mixture")
    return is_requested or (settings.dirichlet is None and is_default)


def _generate_group_notes(fits: Sequence[SampleFit]) -> Iterator[str]:
    if len(fits) == 1 and fits[0].has_fit_error:
        yield "With one sample, the intervals cover fit error only, and not the variation between animals."
    elif len(fits) == 1:
        yield "Proportions from one sample have no intervals; provide cell counts or several animals."
    if np.mean([fit.dim_fraction for fit in fits]) > _DIM_FRACTION_NOTE_THRESHOLD:
        yield (
            f"More than {_DIM_FRACTION_NOTE_THRESHOLD:.0%} of the cells are in the dim peak (see dim), and "
            "may be unlabeled or highly divided. The fold change is between fold_change and "
            "fold_change_upper, and the other statistics exclude these cells."
        )
    if np.mean([fit.censored_fraction for fit in fits]) > _DIM_FRACTION_NOTE_THRESHOLD:
        yield (
            f"More than {_DIM_FRACTION_NOTE_THRESHOLD:.0%} of the cells are in the dim peak (see dim). With "
            "all_labeled, they count as the last generation, so the statistics are lower bounds."
        )


def _build_replicate_table(replicates: Sequence[ReplicateFit]) -> pd.DataFrame:
    has_donors = any(replicate.key.donor not in ("", replicate.key.animal) for replicate in replicates)
    rows = []
    for replicate_number, replicate in enumerate(replicates, 1):
        fit = replicate.fit
        rows.append(
            {
                "replicate": replicate_number,
                **build_group_columns(replicate.key),
                **({"donor": replicate.key.donor} if has_donors else {}),
                "animal": replicate.key.animal,
                "events": round(fit.event_count) if fit.has_fit_error else np.nan,
                **{name: float(value) for name, value in compute_statistics(fit.proportions).items()},
                "dim": fit.dim_fraction + fit.censored_fraction,
                **fit.diagnostics,
            }
        )
    return drop_blank_key_columns(pd.DataFrame(rows))


def _build_histogram_table(replicates: Sequence[ReplicateFit]) -> pd.DataFrame | None:
    tables = [
        _tabulate_bins(replicate.fit.fitted_histogram, replicate_number)
        for replicate_number, replicate in enumerate(replicates, 1)
        if replicate.fit.fitted_histogram
    ]
    if not tables:
        return None
    # The replicate with the most generations defines the column order.
    columns = max((table.columns for table in tables), key=len)
    return pd.concat(tables, ignore_index=True)[columns]


def _tabulate_bins(fitted: FittedHistogram, replicate_number: int) -> pd.DataFrame:
    generation_count = len(fitted.expected_counts) - 2
    peak_columns = [f"{PEAK_COLUMN_PREFIX}{peak}" for peak in (*range(generation_count), "dim", "outlier")]
    return pd.DataFrame(
        {
            "replicate": replicate_number,
            "low": fitted.histogram.edges[:-1],
            "high": fitted.histogram.edges[1:],
            "events": fitted.histogram.counts,
            **({} if fitted.control_counts is None else {"control": fitted.control_counts}),
            **dict(zip(peak_columns, fitted.expected_counts.round(_EXPECTED_COUNT_DECIMALS), strict=True)),
        }
    )
