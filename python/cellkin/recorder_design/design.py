"""Parameter sweeps that estimate the reconstruction accuracy of recorder designs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from cellkin._util.executors import ExecutorLike
from cellkin._util.paths import PathLike, as_path
from cellkin._util.progress import ProgressCallback, ProgressTracker
from cellkin._util.validation import validate_float, validate_integer, validate_seed
from cellkin.errors import InputError
from cellkin.io.results import Result
from cellkin.recorder_design.error_budget import EXPECTED_BUDGET_POINT_COUNT, compute_error_budget
from cellkin.recorder_design.grid import build_design_point, expand_parameter_grid
from cellkin.recorder_design.sweep import DesignEvaluator
from cellkin.simulate.experiment import MAX_COLONY_COUNT
from cellkin.simulate.memoir import NoiseLevels

type SweepValues[Value] = Value | Iterable[Value] | None

_DEFAULT_FULL_COLONY_COUNT = 1000
_DEFAULT_SPARSE_COLONY_COUNT = 100
_DEFAULT_CRISPR_COLONY_COUNT = 10
# The parameters that the experimenter optimizes. Each combination of the other parameters is a condition.
_DECISION_PARAMETERS = ("barcodes", "integrations", "collapse", "sites", "rate")


@dataclass(frozen=True, eq=False, repr=False)
class Design(Result, kind="design"):
    """The estimated accuracy of each design in a sweep.

    Attributes
    ----------
    table
        One row per design: its parameters, then ``accuracy``, its ``standard_error``, ``mean_depth``
        (collapses per cell) and ``marked_clades`` (the fraction of true clades with a stem collapse).
    budget
        One row per noise ``source`` of `selected_design`: the accuracy lost when the source is added to ideal
        scratchpads (``cost_alone``), the accuracy gained when only it is removed (``gain_without``), and
        their standard errors. None unless the sweep is of MEMOIR colonies.
    target
        The required accuracy.
    colonies
        The number of simulated colonies per design.

    Examples
    --------
    >>> sweep = ck.design(barcodes=[3, 60], noise="collapse", method="pairing", colonies=20, target=0.8)
    >>> sweep.swept_parameters
    ['barcodes']
    >>> sweep.selected_design["barcodes"]
    60
    """

    table: pd.DataFrame
    budget: pd.DataFrame | None
    target: float
    colonies: int

    @property
    def parameter_names(self) -> list[str]:
        """The columns of `table` that identify a design."""
        columns = list(self.table.columns)
        return columns[: columns.index("accuracy")]

    @property
    def swept_parameters(self) -> list[str]:
        """The parameters that have more than one value, in descending order of their number of values."""
        value_counts = self.table[self.parameter_names].nunique()
        return list(value_counts[value_counts > 1].sort_values(ascending=False, kind="stable").index)

    @property
    def smallest(self) -> pd.DataFrame:
        """For each condition, the most accurate of the designs that reach `target` with the fewest sites.

        A condition is a combination of the parameters other than ``barcodes``, ``integrations``,
        ``collapse``, ``sites`` and ``rate``. A condition in which no design reaches `target` has no row.
        """
        feasible_designs = self.table[self.table["accuracy"] >= self.target]
        ranked_designs = feasible_designs.sort_values(
            ["sites" if "sites" in self.table else "barcodes", "accuracy"],
            ascending=[True, False],
            kind="stable",
        )
        condition_columns = [name for name in self.parameter_names if name not in _DECISION_PARAMETERS]
        return ranked_designs.drop_duplicates(condition_columns).sort_index()

    @property
    def selected_design(self) -> dict[str, Any]:
        """The first row of `smallest`, or the most accurate design if none reaches `target`."""
        smallest = self.smallest
        candidates = smallest if len(smallest) else self.table.nlargest(1, "accuracy")
        return {str(name): value for name, value in candidates.head(1).to_dict("records")[0].items()}

    @property
    def summary_text(self) -> str:
        """A description of `selected_design` that states whether it reaches `target`."""
        row = self.selected_design
        parameters = ", ".join(
            f"{name} {row[name]}" for name in self.parameter_names if not pd.isna(row[name])
        )
        description = (
            f"{parameters} (accuracy {row['accuracy']:.3f}, standard error {row['standard_error']:.3f})"
        )
        if row["accuracy"] >= self.target:
            return f"The smallest design that reaches {self.target:g} is {description}."
        return f"No design reaches {self.target:g}. The most accurate is {description}."

    def __repr__(self) -> str:
        return f"<Design: {len(self.table):,} evaluated. {self.summary_text}>\n{self.table.round(3)}"


def design(
    *,
    barcodes: SweepValues[int] = None,
    collapse: SweepValues[float] = None,
    generations: SweepValues[int] = None,
    integrations: SweepValues[int] = None,
    missing: SweepValues[int] = None,
    noise: SweepValues[str] = None,
    leaves: SweepValues[int] = None,
    depth: SweepValues[float] = None,
    cells: SweepValues[int] = None,
    sites: SweepValues[int] = None,
    rate: SweepValues[float] = None,
    cassette: SweepValues[int] = None,
    deletion: SweepValues[float] = None,
    ordered: SweepValues[bool] = None,
    dropout: SweepValues[float] = None,
    misread: SweepValues[float] = None,
    ambiguous: SweepValues[float] = None,
    doublets: SweepValues[float] = None,
    growth_sd: SweepValues[float] = None,
    method: SweepValues[str] = None,
    levels: NoiseLevels | None = None,
    colonies: int | None = None,
    target: float = 0.9,
    seed: int = 0,
    threads: int | None = None,
    executor: ExecutorLike = None,
    progress: ProgressCallback | None = None,
    checkpoint_directory: PathLike | None = None,
) -> Design:
    """Simulate, reconstruct and score every combination of the given parameter values.

    Each parameter from `barcodes` to `method` takes one value or a list. Accuracy is relationship accuracy
    for MEMOIR colonies, and otherwise 1 - RF/RFmax of the unrooted trees.

    Parameters
    ----------
    barcodes, collapse, generations, integrations, missing, noise
        As in `simulate.colonies`, with the same defaults. Each value of `noise` is a string.
    leaves, depth
        As in `simulate.sparse_tree`. Passing `leaves` selects sparse trees, with `barcodes` scratchpads
        (100 by default). Combinations whose depth is very improbable for their leaf count are omitted.
    cells, growth_sd
        As in `simulate.CellCycles`. Passing `cells` selects a CRISPR recorder in asynchronous colonies.
    sites, rate, cassette, deletion, ordered
        As in `simulate.Edits`, with the same defaults.
    dropout, misread, ambiguous, doublets
        As in `simulate.Dropout`, whose ``rate`` is `dropout`.
    method
        A method of `reconstruct`. The default is ``"auto"``, or ``"parsimony"`` for sparse trees. Scores are
        averaged over tied trees.
    levels
        As in `simulate.colonies`.
    colonies
        The number of simulated colonies per design. The default is 1,000, or 100 with `leaves`, or 10 with
        `cells`.
    target
        The accuracy that the designs in ``.smallest`` must reach, in [0, 1].
    seed, threads, executor, progress
        As in `reconstruct`. All designs use the same seed.
    checkpoint_directory
        A directory in which each evaluated design is stored. A later call with the same directory, `seed` and
        `colonies` evaluates only the other designs.

    Returns
    -------
    Design
        The accuracy of each design, and the error budget of the selected design.

    Raises
    ------
    InputError
        If any combination is invalid, or there are more than 100,000. All are checked before any is run.

    Examples
    --------
    >>> sweep = ck.design(barcodes=[3, 60], noise="collapse", method="pairing", colonies=20, target=0.8)
    >>> sweep.table["barcodes"].tolist()
    [3, 60]
    >>> sweep.smallest["barcodes"].tolist()
    [60]
    """
    is_memoir = leaves is None and cells is None
    if not is_memoir and levels is not None:
        raise InputError(
            "levels does not apply to sparse trees or CRISPR recorders; omit levels, or leaves and cells"
        )
    arguments = {
        "barcodes": barcodes,
        "collapse": collapse,
        "generations": generations,
        "integrations": integrations,
        "missing": missing,
        "noise": noise,
        "leaves": leaves,
        "depth": depth,
        "cells": cells,
        "sites": sites,
        "rate": rate,
        "cassette": cassette,
        "deletion": deletion,
        "ordered": ordered,
        "dropout": dropout,
        "misread": misread,
        "ambiguous": ambiguous,
        "doublets": doublets,
        "growth_sd": growth_sd,
        "method": method,
    }
    grid = expand_parameter_grid(arguments)
    points = [build_design_point(parameters, levels) for parameters in grid]
    if colonies is None:
        colonies = _DEFAULT_FULL_COLONY_COUNT
        if not is_memoir:
            colonies = _DEFAULT_SPARSE_COLONY_COUNT if cells is None else _DEFAULT_CRISPR_COLONY_COUNT
    colony_count = validate_integer("colonies", colonies, 2, MAX_COLONY_COUNT)
    target = validate_float("target", target, 0, 1)
    if checkpoint_directory is not None:
        checkpoint_directory = as_path(checkpoint_directory)
    evaluator = DesignEvaluator(colony_count, validate_seed(seed), threads, executor, checkpoint_directory)
    point_count = len(points) + (EXPECTED_BUDGET_POINT_COUNT if is_memoir else 0)
    tracker = ProgressTracker(colony_count * point_count, progress)

    parameter_table = pd.DataFrame(grid).astype(
        {name: float for name in ("depth", "collapse") if name in grid[0]}
    )
    table = pd.concat([parameter_table, evaluator.evaluate_points(points, tracker)], axis=1)
    result = Design(table, budget=None, target=target, colonies=colony_count)
    if not is_memoir:
        return result
    selected_design = result.selected_design
    selected_parameters = {name: selected_design[name] for name in result.parameter_names}
    return replace(result, budget=compute_error_budget(selected_parameters, levels, evaluator, tracker))
