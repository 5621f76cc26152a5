"""The analysis of every gene in every group, and the assembly of one result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin.errors import InputError
from cellkin.switching import tables
from cellkin.switching.analysis import DatasetAnalysis, analyze_dataset, scale_progress
from cellkin.switching.dataset import SwitchingDataset, check_relatives
from cellkin.switching.ensemble import TreeEnsemble, build_ensemble, needs_joint_sampling
from cellkin.switching.expression import Expression, describe_unmatched_cells
from cellkin.switching.groups import Condition, compare_groups, split_conditions
from cellkin.switching.result import Switching
from cellkin.switching.settings import RATE_UNIT_DESCRIPTIONS, SwitchingSettings
from cellkin.switching.tree_groups import ResolvedLineage

# Several genes have a table of cells only if it has at most this many rows.
_MAX_CELL_ROW_COUNT = 2_000_000


@dataclass
class _ResultParts:
    """The parts of a result so far. Each is keyed by its gene and group, as far as the result has those."""

    key_names: list[str]
    has_cells: bool
    tables: dict[str, dict[tuple[str, ...], pd.DataFrame]] = field(default_factory=lambda: defaultdict(dict))
    rate_rows: list[tuple[Any, ...]] = field(default_factory=list)
    test_rows: list[tuple[Any, ...]] = field(default_factory=list)
    failure_rows: list[tuple[str, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    efficiencies: dict[str, float] = field(default_factory=dict)
    log_likelihoods: list[float] = field(default_factory=list)
    consistency: float | None = None

    def add_analysis(self, key: tuple[str, ...], analysis: DatasetAnalysis, method: str) -> None:
        has_genes = "gene" in self.key_names
        for name, table in tables.build_tables(
            analysis, has_cells=self.has_cells, has_ancestors=not has_genes
        ).items():
            self.tables[name][key] = table
        rates = tables.list_reported_rates(analysis, method)
        self.rate_rows += [(*key, *row) for row in rates]
        if not rates:
            self.failure_rows.append((*key, " ".join(analysis.notes)))
        if (likelihood := analysis.likelihood) is not None:
            model_name = likelihood.comparison.reported_name
            test = (
                model_name,
                likelihood.rates.kind,
                likelihood.heritability_p_value,
                " ".join(analysis.notes),
            )
            self.test_rows.append((*key, *test))
            self.log_likelihoods.append(likelihood.rates.fit.maximum.value)
        if has_genes:
            return
        self.notes += [f"Group {key[0]!r}: {note}" if key else note for note in analysis.notes]
        if likelihood is not None:
            self.efficiencies |= zip(
                analysis.dataset.lineage.trees, likelihood.probabilities.efficiencies, strict=True
            )
        if not key and analysis.pairs is not None and analysis.pairs.degrees:
            self.consistency = analysis.pairs.consistency_p_value

    def concatenate_tables(self) -> dict[str, Any]:
        if not self.key_names:
            return {name: parts[()] for name, parts in self.tables.items()}
        combined = {}
        for name, parts in self.tables.items():
            frames = [part.reset_index() if part.index.name else part for part in parts.values()]
            table = pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
            keys = np.repeat(np.array(list(parts), object), [len(frame) for frame in frames], axis=0)
            combined[name] = pd.concat(
                [pd.DataFrame(keys, columns=self.key_names, dtype="str"), table], axis=1
            )
        return combined


def analyze_genes(
    lineage: ResolvedLineage, expression: Expression, genes: Sequence[str], settings: SwitchingSettings
) -> Switching:
    """Analyze each of `genes` in each group. With several genes or groups, a failure stops only its own."""
    unmatched = expression.build_unmatched_table(lineage.nodes)
    is_measured = expression.row_indices >= 0
    if not settings.has_gene_list:
        is_measured = ~np.isnan(expression.read_column(genes[0], settings.has_labels).values)
    check_relatives(lineage, is_measured, genes[0])
    has_measured_cell = np.bincount(lineage.nodes.cell_colony_indices, is_measured) > 0
    is_kept = has_measured_cell[lineage.nodes.cell_colony_indices]
    lineage = lineage.select_colonies(has_measured_cell)
    expression = expression.select_cells(is_kept)
    conditions = split_conditions(lineage, expression, settings.group_column)

    key_names = ["gene"] * settings.has_gene_list + ["group"] * (settings.group_column is not None)
    parts = _ResultParts(
        key_names, has_cells=len(genes) == 1 or len(genes) * int(is_kept.sum()) <= _MAX_CELL_ROW_COUNT
    )
    for key, outcome in _iter_analyses(lineage, expression, genes, conditions, settings):
        if isinstance(outcome, DatasetAnalysis):
            parts.add_analysis(key, outcome, settings.method)
        else:
            parts.failure_rows.append((*key, str(outcome)))
    if not parts.tables:
        raise InputError(parts.failure_rows[0][-1])

    efficiencies = np.array([parts.efficiencies.get(colony, np.nan) for colony in lineage.trees])
    colonies = tables.build_colony_table(
        lineage.nodes, is_measured[is_kept], lineage.is_sampled, efficiencies
    )
    if settings.group_column is not None:
        groups = {colony: condition.name for condition in conditions for colony in condition.lineage.trees}
        colonies.insert(0, "group", colonies["colony"].map(groups))
    notes = [*parts.notes, *lineage.notes, *describe_unmatched_cells(unmatched)]
    if settings.has_gene_list and parts.failure_rows:
        failed_count = len({row[0] for row in parts.failure_rows})
        notes.insert(0, f"{failed_count:,} of {len(genes):,} genes lack rates; failures lists the reasons.")
    return Switching(
        **{"cells": pd.DataFrame(columns=[*key_names, "colony", "cell", "state"])}
        | parts.concatenate_tables()
        | _build_summary_tables(parts, settings),
        trees=lineage.trees,
        colonies=colonies,
        unmatched=unmatched,
        notes=tuple(notes),
        gene=f"{len(genes):,} genes" if len(genes) > 1 else genes[0],
        method=settings.method,
        unit=RATE_UNIT_DESCRIPTIONS[lineage.unit if settings.method == "likelihood" else "generations"],
        level=float(settings.level),
        log_likelihood=sum(parts.log_likelihoods) if parts.log_likelihoods and len(genes) == 1 else None,
        consistency=parts.consistency,
    )


def _iter_analyses(
    lineage: ResolvedLineage,
    expression: Expression,
    genes: Sequence[str],
    conditions: Sequence[Condition],
    settings: SwitchingSettings,
) -> Iterator[tuple[tuple[str, ...], DatasetAnalysis | InputError]]:
    """Yield the key of each gene and group, with its analysis or with the error that prevented it."""

    @cache
    def get_shared_ensemble(condition_index: int) -> TreeEnsemble | None:
        lineage = conditions[condition_index].lineage
        shares_draws = not settings.uses_profiles
        if len(genes) == 1 or any(
            needs_joint_sampling(group, shares_draws=shares_draws) for group in lineage.groups
        ):
            return None
        return build_ensemble(lineage, None, threads=settings.threads, is_brief=shares_draws)

    task_count = len(genes) * len(conditions)
    for gene_index, gene in enumerate(genes):
        dataset = None
        for condition_index, condition in enumerate(conditions):
            key = (gene,) * settings.has_gene_list + (() if condition.name is None else (condition.name,))
            task_index = gene_index * len(conditions) + condition_index
            progress = scale_progress(
                settings.progress, task_index / task_count, (task_index + 1) / task_count
            )
            try:
                dataset = dataset or SwitchingDataset.from_values(
                    lineage, gene, expression.read_column(gene, settings.has_labels), settings
                )
                subset = (
                    dataset.select_cells(condition.lineage, condition.is_selected)
                    if condition.name
                    else dataset
                )
                yield key, analyze_dataset(subset, settings, get_shared_ensemble(condition_index), progress)
            except InputError as error:
                if task_count == 1:
                    raise
                yield key, error
            if progress is not None:
                progress(1.0)


def _build_summary_tables(parts: _ResultParts, settings: SwitchingSettings) -> dict[str, Any]:
    key_names = parts.key_names
    rates = pd.DataFrame(parts.rate_rows, columns=[*key_names, *tables.RATE_COLUMNS])
    summaries = {"rates": rates}
    if key_names:
        summaries["failures"] = pd.DataFrame(parts.failure_rows, columns=[*key_names, "reason"], dtype="str")
    if parts.test_rows:
        tests = pd.DataFrame(parts.test_rows, columns=[*key_names, "model", "intervals", "p_value", "notes"])
        # A gene without two states was not tested, but it counts among the hypotheses.
        untested_count = len({row[:-1] for row in parts.failure_rows} - {row[:-4] for row in parts.test_rows})
        tests.insert(
            len(key_names) + 3, "q_value", _compute_q_values(tests["p_value"].to_numpy(), untested_count)
        )
        summaries["heritability"] = tests
    if settings.group_column is not None:
        comparisons = compare_groups(rates, settings.level)
        summaries["comparisons"] = comparisons.assign(
            q_value=_compute_q_values(comparisons["p_value"].to_numpy(float))
        )
    return summaries


def _compute_q_values(p_values: FloatArray, untested_count: int = 0) -> FloatArray:
    """Adjust by the method of Benjamini and Hochberg. A NaN counts as a p-value of 1, and stays NaN."""
    if len(p_values) + untested_count <= 1:
        return p_values
    from scipy.stats import false_discovery_control

    padded = np.concatenate([np.nan_to_num(p_values, nan=1), np.ones(untested_count)])
    return np.where(np.isnan(p_values), np.nan, false_discovery_control(padded)[: len(p_values)])
