"""Entry points for generation counts or proportions that were estimated by other software."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin._util.paths import PathLike
from cellkin._util.validation import validate_bool
from cellkin.cytometry.replicate_keys import ReplicateKey
from cellkin.dilution.arguments import ReplicateArrays, as_finite_vector, as_named_replicates, as_proportions
from cellkin.dilution.assembly import assemble_result
from cellkin.dilution.comparisons import check_reference
from cellkin.dilution.fitting.sample_fit import DRAW_COUNT, SampleFit
from cellkin.dilution.generation_table import is_unit_sum, read_generation_table
from cellkin.dilution.proportions import normalize_weights
from cellkin.dilution.replicates import ReplicateFit, format_replicate_title
from cellkin.dilution.result import Divisions
from cellkin.dilution.settings import DilutionSettings
from cellkin.errors import InputError

_METHOD_NAME = "given"
_BOOTSTRAP_DRAW_COUNT = 4 * DRAW_COUNT
_MIN_CELLS = 2
# Relative deviations of the sum of the proportions from 1 or 100: for a note, and for an error in a table.
_SUM_NOTE_TOLERANCE = 0.05
_SUM_ERROR_TOLERANCE = 0.25


def from_proportions(proportions: ReplicateArrays, *, last_is_dim: bool = False, **options: Any) -> Divisions:
    """Compute the proliferation statistics from known generation proportions.

    Parameters
    ----------
    proportions
        Proportions of the cells that divided 0, 1, 2, ... times: one array, or one per replicate as a list or
        a mapping. Each array is scaled to sum to 1.
    last_is_dim
        Whether the last value of each array is the dim peak.
    **options
        `level` and `all_labeled`, as in `fit`.

    Returns
    -------
    Divisions
        The statistics. Intervals require two or more replicates.

    Raises
    ------
    InputError
        If a value is negative or not finite, no cell is outside the dim peak, or credible sets are requested.

    Examples
    --------
    >>> result = ck.dilution.from_proportions([0, 0, 0.8, 0.2], last_is_dim=True)
    >>> result.summary.loc[["fold_change", "fold_change_upper"], "estimate"].tolist()
    [4.0, 5.0]
    """
    settings = DilutionSettings.from_summary_options(**options)
    return _summarize_arrays("proportions", proportions, _fit_proportions, settings, last_is_dim=last_is_dim)


def from_counts(counts: ReplicateArrays, *, last_is_dim: bool = False, **options: Any) -> Divisions:
    """Compute the proliferation statistics from the number of cells in each generation.

    Parameters
    ----------
    counts
        Numbers of cells that divided 0, 1, 2, ... times: one array, or one per replicate as a list or a
        mapping.
    last_is_dim
        Whether the last value of each array is the dim peak.
    **options
        `level`, `seed`, `dirichlet`, `prior` and `all_labeled`, as in `fit`.

    Returns
    -------
    Divisions
        The statistics. The intervals of a single sample cover its multinomial sampling error.

    Raises
    ------
    InputError
        If a count is negative or not finite, the total is below 2, or no cell is outside the dim peak.

    Examples
    --------
    >>> ck.dilution.from_counts([300, 700]).proportions.loc[0, ["lower", "upper"]].astype(float).round(2)
    lower    0.28
    upper    0.32
    Name: 0, dtype: float64
    """
    settings = DilutionSettings.from_summary_options(**options)
    fit_counts = partial(_fit_counts, seed=settings.seed)
    return _summarize_arrays("counts", counts, fit_counts, settings, last_is_dim=last_is_dim)


def from_table(
    table: PathLike | pd.DataFrame,
    *,
    undivided_generation: int | None = None,
    factors: Sequence[str] | None = None,
    **options: Any,
) -> Divisions:
    """Compute the proliferation statistics from a table with one row per replicate and generation.

    Parameters
    ----------
    table
        A table with the columns ``divisions`` and one of ``proportion``, ``percent`` and ``count``, and
        optionally ``animal``, ``condition`` and ``time``. The dim peak is ``dim``, or a bound such as ``7+``.
    undivided_generation
        The number of the undivided generation, 0 or 1. It is required if a column ``generation`` starts at 1.
    factors
        The extra columns that define groups. By default, all that distinguish replicates.
    **options
        `level`, `seed`, `dirichlet`, `prior`, `all_labeled` and `reference`, as in `fit`.

    Returns
    -------
    Divisions
        The statistics of each condition and time. Counts at several times also give ``cohorts``.

    Raises
    ------
    InputError
        If a column is missing, a row is invalid or duplicated, or a replicate's proportions do not sum to
        approximately 1 or 100.

    Examples
    --------
    >>> table = pd.DataFrame({"divisions": ["0", "1", "2+"], "percent": [25, 50, 25]})
    >>> ck.dilution.from_table(table).summary.loc[["fold_change", "fold_change_upper"], "estimate"].tolist()
    [1.5, 2.0]
    """
    settings = DilutionSettings.from_summary_options(**options)
    generation_table = read_generation_table(
        table, undivided_generation=undivided_generation, factors=factors
    )
    check_reference(list(generation_table.values_by_replicate), settings.reference)
    replicates = []
    for key, values in generation_table.values_by_replicate.items():
        name = f"{generation_table.source}, {format_replicate_title(key)}"
        if generation_table.has_counts:
            fit = _fit_counts(name, values, seed=settings.seed)
        elif is_unit_sum(values.sum(), _SUM_ERROR_TOLERANCE):
            fit = _fit_proportions(name, values)
        else:
            raise InputError(
                f"{name}: the proportions sum to {values.sum():.3g}, but must sum to 1 or 100; check that "
                "its rows spell the animal, condition and time identically, or rename the column to 'count'"
            )
        cell_count = fit.event_count if generation_table.has_counts else math.nan
        replicates.append(ReplicateFit(fit, key, cell_count=cell_count))
    result = assemble_result(replicates, settings, _METHOD_NAME)
    return replace(result, notes=(*result.notes, *generation_table.notes))


def _summarize_arrays(
    name: str,
    arrays: ReplicateArrays,
    fit_values: Callable[[str, FloatArray], SampleFit],
    settings: DilutionSettings,
    *,
    last_is_dim: bool,
) -> Divisions:
    settings.reject_options(["reference"], "arrays, which have no conditions")
    padding = 0 if validate_bool("last_is_dim", last_is_dim) else 1
    replicates = [
        ReplicateFit(
            fit_values(name, np.pad(as_finite_vector(name, values), (0, padding))), ReplicateKey(animal)
        )
        for animal, values in as_named_replicates(name, arrays).items()
    ]
    return assemble_result(replicates, settings, _METHOD_NAME)


def _fit_proportions(name: str, values: FloatArray) -> SampleFit:
    proportions = _as_labeled_proportions(name, values)
    total = float(values.sum())
    rescaling_note = f"The proportions sum to {total:.3g}, and were scaled to sum to 1."
    return SampleFit(
        proportions,
        draws=np.zeros((0, len(proportions))),
        event_count=math.inf,
        notes=() if is_unit_sum(total, _SUM_NOTE_TOLERANCE) else (rescaling_note,),
    )


def _fit_counts(name: str, counts: FloatArray, *, seed: int) -> SampleFit:
    proportions = _as_labeled_proportions(name, counts)
    cell_count = float(counts.sum())
    if cell_count < _MIN_CELLS or counts.min() < 0:
        raise InputError(
            f"{name} must be nonnegative cell counts with a sum of at least {_MIN_CELLS}; got minimum "
            f"{counts.min():g} and sum {cell_count:g}, so pass them as proportions if they are fractions"
        )
    # The Bayesian bootstrap, in which an empty generation stays empty.
    weights = np.random.default_rng(seed).gamma(counts, size=(_BOOTSTRAP_DRAW_COUNT, len(counts)))
    return SampleFit(proportions, normalize_weights(weights), cell_count)


def _as_labeled_proportions(name: str, values: FloatArray) -> FloatArray:
    proportions = as_proportions(name, values)
    if not proportions[:-1].any():
        raise InputError(f"{name}: every cell is in the dim peak, so the fold change is undefined")
    return proportions
