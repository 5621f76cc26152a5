"""The tables of a `Switching` result, for one gene in one set of colonies."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin._util.names import as_name_array
from cellkin.stats.count_mixture import decode_component_parameters
from cellkin.switching.analysis import DatasetAnalysis, LikelihoodAnalysis
from cellkin.switching.dataset import StateEstimates, SwitchingDataset
from cellkin.switching.goodness_of_fit import HETEROGENEITY_STATISTIC, FitCheck
from cellkin.switching.settings import RATE_UNIT_DESCRIPTIONS
from cellkin.tree.node_table import NodeTable
from cellkin.tree.state_tables import build_ancestor_columns, build_state_columns

# The value of the column `degree` for the likelihood, which uses relatives of every degree.
LIKELIHOOD_DEGREE = 0
REJECTED_STATUS = "rejected"
RATE_COLUMNS = ["from", "to", "estimate", "lower", "upper", "unit"]
METHOD_COLUMNS = ["method", "degree", *RATE_COLUMNS, "monte_carlo_error", "unsolved_resamples", "status"]


def build_tables(
    analysis: DatasetAnalysis, *, has_cells: bool, has_ancestors: bool
) -> dict[str, pd.DataFrame]:
    """Build the tables that `analysis` has data for, keyed by their attribute of `Switching`."""
    dataset = analysis.dataset
    names = dataset.state_names
    likelihood = analysis.likelihood
    states = _get_state_estimates(analysis)
    method_rows = list(_iter_method_rows(analysis))
    tables = {
        "methods": pd.DataFrame(method_rows, columns=METHOD_COLUMNS),
        "states": _build_state_table(names, states),
    }
    if has_cells:
        tables["cells"] = _build_cell_table(dataset, states.cell_probabilities)
    if likelihood is not None:
        tables |= _build_likelihood_tables(dataset, likelihood)
        if has_ancestors:
            tables["ancestors"] = _build_ancestor_table(
                dataset.lineage.nodes, names, likelihood.probabilities.nodes
            )
    if analysis.pairs is not None and analysis.pairs.degrees:
        tables["kinship"] = analysis.pairs.build_kinship_table()
        tables["frequencies"] = analysis.pairs.build_frequency_table(names)
        tables["misclassification"] = pd.DataFrame(
            analysis.pairs.misclassification,
            pd.Index(names, name="assigned"),
            [f"true_{name}" for name in names],
        )
    return tables


def list_reported_rates(analysis: DatasetAnalysis, method: str) -> list[tuple[Any, ...]]:
    """List the rows of `Switching.rates`."""
    degree = LIKELIHOOD_DEGREE if analysis.reported_pairs is None else analysis.reported_pairs.degree
    return [
        row[2:8]
        for row in _iter_method_rows(analysis)
        if row[:2] == (method, degree) and not np.isnan(row[4]) and row[-1] != REJECTED_STATUS
    ]


def build_colony_table(
    nodes: NodeTable, is_measured: np.ndarray, is_sampled: np.ndarray, efficiencies: FloatArray | float
) -> pd.DataFrame:
    """Build `Switching.colonies`."""
    return pd.DataFrame(
        {
            "colony": nodes.colony_names.to_pandas(),
            "cells": np.bincount(nodes.cell_colony_indices),
            "measured": np.bincount(nodes.cell_colony_indices[is_measured], minlength=nodes.colony_count),
            "tree": np.where(is_sampled, "posterior", "given"),
            "efficiency": efficiencies,
        }
    )


def _get_state_estimates(analysis: DatasetAnalysis) -> StateEstimates:
    if analysis.likelihood is None or analysis.reported_pairs is not None:
        return analysis.dataset.estimate_states()
    fit = analysis.likelihood.rates.fit
    return StateEstimates(
        fit.stationary_distribution, fit.emission_parameters, analysis.likelihood.probabilities.cells
    )


def _iter_method_rows(analysis: DatasetAnalysis) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `Switching.methods`. The estimates from pairs are per generation."""
    names = np.array(analysis.dataset.state_names, object)
    if (likelihood := analysis.likelihood) is not None:
        unit = RATE_UNIT_DESCRIPTIONS[analysis.dataset.lineage.unit]
        transitions = names[np.argwhere(likelihood.rates.fit.likelihood.model.is_allowed)]
        for transition, *interval in zip(transitions, *likelihood.rates.intervals, strict=True):
            status = REJECTED_STATUS if likelihood.is_rejected else "" if interval[0] else "boundary"
            yield ("likelihood", LIKELIHOOD_DEGREE, *transition, *interval, unit, np.nan, np.nan, status)
    transitions = names[np.argwhere(~np.eye(len(names), dtype=bool))]
    for result in analysis.pair_estimates:
        for transition, *interval, error in zip(
            transitions, *result.rates, result.monte_carlo_errors, strict=True
        ):
            rate = (*transition, *interval, RATE_UNIT_DESCRIPTIONS["generations"])
            yield (result.method, result.degree, *rate, error, result.unsolved_fraction, result.status)


def _build_state_table(state_names: Sequence[str], states: StateEstimates) -> pd.DataFrame:
    cell_counts = np.nansum(states.cell_probabilities, axis=0)
    columns = {"state": state_names, "cells": cell_counts, "share": states.proportions}
    if len(states.emission_parameters):
        columns["mean"], columns["size"] = decode_component_parameters(states.emission_parameters)
    return pd.DataFrame(columns)


def _build_likelihood_tables(
    dataset: SwitchingDataset, likelihood: LikelihoodAnalysis
) -> dict[str, pd.DataFrame]:
    names = dataset.state_names
    tables = {
        "models": _build_model_table(likelihood),
        "stationarity": _build_stationarity_table(dataset, likelihood),
    }
    if likelihood.check is not None:
        tables["goodness_of_fit"] = _build_check_table(names, likelihood.check)
    if likelihood.division_rates is not None:
        columns = dict(zip(("estimate", "lower", "upper"), likelihood.division_rates, strict=True))
        tables["division_rates"] = pd.DataFrame({"state": names, **columns})
    return tables


def _build_model_table(likelihood: LikelihoodAnalysis) -> pd.DataFrame:
    comparison = likelihood.comparison
    rows = []
    for name, test in comparison.tests.items():
        is_reported = name == comparison.reported_name
        fit = likelihood.rates.fit if is_reported else test.fit
        rows.append((name, is_reported, fit.parameter_count, fit.maximum.value, fit.aic, *test[1:]))
    columns = ["model", "reported", "parameters", "log_likelihood", "aic", "reference", "p_value"]
    return pd.DataFrame(rows, columns=columns)


def _build_stationarity_table(dataset: SwitchingDataset, likelihood: LikelihoodAnalysis) -> pd.DataFrame:
    """Tabulate the proportions and flows under the model that does not assume steady founders."""
    fit = likelihood.comparison.unsteady_fit
    chain = fit.likelihood.chain
    observed = likelihood.probabilities.cells[dataset.is_measured].mean(axis=0)
    weights = np.exp(chain.split_parameters(fit.maximum.point).rates)
    flows = np.zeros(chain.is_allowed.shape)
    flows[chain.is_allowed] = chain.convert_weights(weights, weights)
    flows *= observed[:, None]
    return pd.DataFrame(
        {
            "state": dataset.state_names,
            "founders": fit.founder_distribution,
            "observed": observed,
            "stationary": fit.stationary_distribution,
            "inflow": flows.sum(axis=0),
            "outflow": flows.sum(axis=1),
            "p_value": likelihood.comparison.stationarity_p_value,
        }
    )


def _build_check_table(state_names: Sequence[str], check: FitCheck) -> pd.DataFrame:
    statistics = [*(f"fraction {name}" for name in state_names), HETEROGENEITY_STATISTIC]
    names = ("observed", "expected", "lower", "upper", "p_value", "reproduced")
    return pd.DataFrame({"statistic": statistics, **dict(zip(names, check, strict=True))})


def _build_cell_table(dataset: SwitchingDataset, cell_probabilities: FloatArray) -> pd.DataFrame:
    columns: dict[str, Any] = dict(dataset.lineage.cell_id_columns)
    if dataset.labels:
        columns["label"] = as_name_array([*dataset.labels, ""]).take(dataset.value_indices).to_pandas()
    else:
        columns["count"] = dataset.values
    return pd.DataFrame(columns | build_state_columns(dataset.state_names, cell_probabilities))


def _build_ancestor_table(
    nodes: NodeTable, state_names: Sequence[str], probabilities: FloatArray
) -> pd.DataFrame:
    columns = build_state_columns(state_names, probabilities[~nodes.is_leaf])
    return pd.DataFrame(build_ancestor_columns(nodes) | columns)
