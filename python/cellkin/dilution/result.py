"""The result of a dilution analysis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cellkin._util.validation import validate_float, validate_integer
from cellkin.cytometry.summary import GatingSummary
from cellkin.dilution.arguments import as_finite_vector
from cellkin.dilution.intervals import INTERVAL_COLUMNS
from cellkin.dilution.loss import LOSS_RATIO_STATISTICS, cell_loss
from cellkin.dilution.replicates import drop_blank_key_columns, format_group_title, iter_groups, prefix_title
from cellkin.dilution.statistics import PRIMARY_STATISTICS
from cellkin.errors import InputError
from cellkin.io.results import Result

PEAK_COLUMN_PREFIX = "peak_"
_MAX_PRINTED_ROWS = 60
_LOSS_STATISTICS = (*LOSS_RATIO_STATISTICS, "cells_lost")


@dataclass(frozen=True, eq=False, repr=False)
class Divisions(Result, kind="dilution"):
    """Generation proportions and proliferation statistics, as returned by `fit`.

    If the experiment has conditions, factors or times, the tables also have those columns.

    Attributes
    ----------
    proportions
        One row per generation, with ``divisions, estimate, lower, upper, peak``. The last row is the dim
        peak: cells that divided at least that many times, or were never labeled.
    summary
        ``estimate, lower, upper`` and the kind of ``interval``, indexed by statistic.
    replicates
        The statistics and the fit diagnostics of each replicate.
    histograms
        One row per replicate and bin: the edges ``low`` and ``high``, the observed ``events``, the events
        of the ``control``, and the expected count of each peak. None if the result was not fitted to events.
    dirichlet
        The credible sets of Zhang et al. (2009), or None. They describe the variation between animals, and
        not the uncertainty of the mean.
    rates
        Divisions per week for each condition with a series of chase times and its test of linearity, or None.
    notes
        Caveats that limit the result.
    method
        ``"ladder"``, ``"mixture"``, or ``"given"`` for precomputed counts or proportions.
    level
        Confidence level of the intervals.
    factors
        The columns that define a group in addition to ``condition`` and ``time``.
    comparisons
        For each statistic and pair of groups at one time, the ``ratio`` of ``second`` to ``first`` with its
        interval, ``p_value``, ``q_value`` and ``percent_suppression``. None if there is no such pair.
    kinetics
        The doubling time of each time course, and its lag and plateau if it is not linear, or None.
    cohorts
        The cells, the cohort number and its loss at each time, or None without absolute counts.
    decay
        The label that undivided controls retained at each time, or None if they have one time.
    wells
        One row per tube and population, with its status, gate counts and quality. None without files.
    failures
        One row per tube or array that the results exclude, with the ``reason``. None without events.
    gating
        The gates and the compensation, for `cellkin.plot.gates`. None without files.

    Examples
    --------
    >>> result = ck.dilution.from_proportions([0.2, 0.4, 0.4])
    >>> result.summary.loc[["fold_change", "percent_divided"], "estimate"].round(6).tolist()
    [2.0, 60.0]
    """

    proportions: pd.DataFrame
    summary: pd.DataFrame
    replicates: pd.DataFrame
    histograms: pd.DataFrame | None
    dirichlet: pd.DataFrame | None
    rates: pd.DataFrame | None
    notes: tuple[str, ...]
    method: str
    level: float
    factors: tuple[str, ...] = ()
    comparisons: pd.DataFrame | None = None
    kinetics: pd.DataFrame | None = None
    cohorts: pd.DataFrame | None = None
    decay: pd.DataFrame | None = None
    wells: pd.DataFrame | None = None
    failures: pd.DataFrame | None = None
    gating: GatingSummary | None = None

    def __repr__(self) -> str:
        tables = [self.summary[self.summary.index.isin([*PRIMARY_STATISTICS, *_LOSS_STATISTICS])]]
        tables += [table.set_index("statistic") for table in (self.rates, self.kinetics) if table is not None]
        if self.comparisons is not None:
            comparisons = self.comparisons.set_index("statistic").loc[["fold_change"], :"q_value"]
            tables.append(drop_blank_key_columns(comparisons))
        heading = f"Divisions ({self.method}; {100 * self.level:g}% intervals)"
        table_texts = [
            table.to_string(float_format="{:.4g}".format, index_names=False, max_rows=_MAX_PRINTED_ROWS)
            for table in tables
        ]
        return "\n".join([heading, *table_texts, *(f"Note: {note}" for note in self.notes)])

    def generations(self, events: ArrayLike, *, replicate: int = 1) -> pd.DataFrame:
        """Assign each event to its most probable peak.

        Parameters
        ----------
        events
            Linear intensities.
        replicate
            The replicate whose fit is used, as numbered from 1 in `replicates`.

        Returns
        -------
        pandas.DataFrame
            One row per event: ``intensity``, ``peak``, ``divisions`` (missing for the dim peak and outliers),
            and the posterior ``probability`` of that peak.

        Raises
        ------
        InputError
            If the result was not fitted to events, `replicate` is out of range, or an event is not finite.

        Examples
        --------
        >>> events = ck.dilution.simulate([0.2, 0.4, 0.4], brightness=40_000)
        >>> result = ck.dilution.fit(events.sample, control=events.control)
        >>> result.generations([40_000, 20_000, 10_000])["divisions"].tolist()
        [0, 1, 2]
        """
        bins = select_replicate_bins(self, replicate)
        intensities = as_finite_vector("events", events)
        peak_table = select_peak_columns(bins)
        expected_counts = peak_table.to_numpy()
        peak_names = peak_table.columns.str.removeprefix(PEAK_COLUMN_PREFIX)
        outlier_index = len(peak_names) - 1
        dim_index = outlier_index - 1
        bin_totals = expected_counts.sum(axis=1)
        is_modeled = bin_totals > 0
        bin_peaks = np.where(is_modeled, expected_counts.argmax(axis=1), outlier_index)
        bin_probabilities = np.divide(
            expected_counts.max(axis=1), bin_totals, out=np.ones(len(bins)), where=is_modeled
        )
        bin_indices = np.searchsorted(bins["high"].to_numpy()[:-1], intensities)
        peak_indices = bin_peaks[bin_indices]
        return pd.DataFrame(
            {
                "intensity": intensities,
                "peak": pd.Categorical.from_codes(peak_indices, peak_names),
                "divisions": pd.arrays.IntegerArray(peak_indices, mask=peak_indices >= dim_index),
                "probability": bin_probabilities[bin_indices],
            }
        )

    def with_loss(
        self, measured_fold_change: float | Sequence[float], *, initial_cells: float | None = None
    ) -> Divisions:
        """Add lower bounds on cell loss to the summary.

        Parameters
        ----------
        measured_fold_change
            Final cell count divided by the initial count, measured independently of the label and treated as
            exact. One value per condition and time, in the order of `summary`.
        initial_cells
            Initial cell count, for example from `bulge_cells`.

        Returns
        -------
        Divisions
            A copy whose summary has the rows ``lost_per_initial_cell``, ``lost_per_final_cell`` and, given
            `initial_cells`, ``cells_lost``. They replace any earlier loss rows.

        Raises
        ------
        InputError
            If a value is not positive, or the number of values differs from the number of groups.

        Examples
        --------
        >>> result = ck.dilution.from_proportions([0, 0, 1]).with_loss(3, initial_cells=100)
        >>> float(result.summary.loc["cells_lost", "estimate"])
        25.0
        """
        measured_values = as_finite_vector("measured_fold_change", np.atleast_1d(measured_fold_change))
        groups = list(iter_groups(self.summary[~self.summary.index.isin(_LOSS_STATISTICS)], self.factors))
        if len(measured_values) != len(groups):
            raise InputError(
                f"measured_fold_change must have one value per condition and time, which is {len(groups)}; "
                f"got {len(measured_values)}"
            )
        if initial_cells is not None:
            validate_float("initial_cells", initial_cells, 0, strict=True)
        tables = []
        notes = list(self.notes)
        for (key, summary), measured in zip(groups, measured_values, strict=True):
            tables += [summary, _build_loss_rows(summary, measured, initial_cells)]
            if measured > summary["upper"].fillna(summary["estimate"])["fold_change_upper"]:
                note = (
                    f"The measured fold change of {measured:g} exceeds the upper limit of fold_change_upper; "
                    "cells may have migrated into the population."
                )
                notes.append(prefix_title(format_group_title(key), note))
        return replace(self, summary=pd.concat(tables), notes=tuple(dict.fromkeys(notes)))


def select_replicate_bins(result: Divisions, replicate: int) -> pd.DataFrame:
    """Return the rows of `result.histograms` for the replicate with this 1-based number."""
    if result.histograms is None:
        raise InputError(
            "result.histograms is None, because the input was counts or proportions; fit events instead"
        )
    validate_integer("replicate", replicate, 1, len(result.replicates))
    return result.histograms[result.histograms["replicate"] == replicate]


def select_peak_columns(bins: pd.DataFrame) -> pd.DataFrame:
    """Return one replicate's expected counts: each generation, then the dim peak, then outliers."""
    return bins.filter(regex=f"^{PEAK_COLUMN_PREFIX}").dropna(axis="columns")


def _build_loss_rows(summary: pd.DataFrame, measured: float, initial_cells: float | None) -> pd.DataFrame:
    # Loss is monotonic in the fold change, so the limits of its interval map to limits of the loss.
    fold_changes = {column: summary[column]["fold_change"] for column in INTERVAL_COLUMNS}
    losses = {
        column: cell_loss(measured, fold_change)
        for column, fold_change in fold_changes.items()
        if math.isfinite(fold_change)
    }
    rows = pd.DataFrame(losses, index=list(LOSS_RATIO_STATISTICS), columns=INTERVAL_COLUMNS, dtype=float)
    if initial_cells is not None:
        rows.loc["cells_lost"] = initial_cells * rows.loc["lost_per_initial_cell"]
    labels = {column: summary[column].iloc[0] for column in summary.columns.difference(INTERVAL_COLUMNS)}
    return rows.assign(**labels).rename_axis("statistic")[summary.columns]
