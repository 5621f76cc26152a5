"""The trees over which an analysis integrates, drawn in chunks of colonies to bound memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_colony_count
from cellkin._util.resources import create_job, resolve_thread_count
from cellkin._util.validation import validate_float, validate_integer, validate_seed
from cellkin.analysis.identical_cells import CellGroups, group_identical_cells
from cellkin.analysis.lineage import Lineage, LineageLike, resolve_lineage
from cellkin.analysis.result import build_failure_table
from cellkin.errors import InputError, ResourceLimitError
from cellkin.tree import LengthUnit, Trees, to_core_forest

DEFAULT_DRAW_COUNT = 100
MAX_DRAW_COUNT = 10_000
_MIN_DEFAULT_DRAW_COUNT = 4
# Cells in all trees of one chunk: the budget that sets defaults, and the limit for a requested draw count.
_CHUNK_CELL_BUDGET = 5_000_000
_MAX_CHUNK_CELL_COUNT = 100_000_000
_MAX_CHUNK_COLONY_COUNT = 256
# Posterior trees share one estimate of how the editing rate changed, so their times share an error. This is
# its standard deviation in the middle of the experiment, as a fraction of the duration.
_CLOCK_DEVIATION = 0.025
_NO_TIMES_REASON = (
    "the branch lengths are absent or are not times; reconstruct with method='posterior', or pass the unit "
    "'time' if the lengths are times"
)


class LengthKind(IntEnum):
    """What the branch lengths of a tree measure. The values are those of `classify_lengths`."""

    ABSENT = 0
    DISTANCE = 1
    TIME = 2


class CommonFields(TypedDict):
    """The fields of `AnalysisResult`."""

    colonies: pd.DataFrame
    failures: pd.DataFrame
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class DrawChunk:
    """Equally many draws of consecutive colonies. `colonies` and `cells` index those of the ensemble."""

    core: _core.analysis.TreeDraws
    unit: LengthUnit
    clock_deviation: float
    job: _core.Job
    draw_count: int
    colonies: slice
    cells: slice
    cell_counts: NDArray[np.intp]

    @property
    def colony_count(self) -> int:
        return len(self.cell_counts)

    @cached_property
    def cell_offsets(self) -> NDArray[np.intp]:
        """The index within the chunk of each colony's first cell, and then the number of cells."""
        return compute_offsets(self.cell_counts)

    def split_draws[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Reshape the flat result of a kernel to one row per draw."""
        return values.reshape(self.draw_count, -1)


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """A lineage with the number of trees to draw per colony, which is 1 for fixed trees."""

    lineage: Lineage
    draw_count: int
    seed: int
    threads: int
    failure_reasons: dict[str, str] = field(default_factory=dict)

    @property
    def job(self) -> _core.Job:
        return create_job(self.threads)

    @cached_property
    def cell_offsets(self) -> NDArray[np.intp]:
        """The index of each colony's first cell, and then the number of cells."""
        return compute_offsets(self.lineage.cell_counts)

    @cached_property
    def length_kinds(self) -> NDArray[np.uint8]:
        """The `LengthKind` of each colony's draws. Posterior trees have times, whatever the method."""
        trees = self.lineage.trees
        if self.lineage.source is not None:
            return np.full(len(trees), LengthKind.TIME, np.uint8)
        return _core.analysis.classify_lengths(to_core_forest(trees), _is_time_unit(trees.unit))

    def require_times(self) -> TreeEnsemble:
        """Move the colonies whose lengths are not times to the failures. Raise if that leaves none."""
        return self.exclude_colonies(self.length_kinds != LengthKind.TIME, _NO_TIMES_REASON)

    def exclude_colonies(self, is_excluded: NDArray[np.bool_], reason: str) -> TreeEnsemble:
        """Move colonies to the failures. Raise `InputError` if that leaves none."""
        if not is_excluded.any():
            return self
        names = np.array(list(self.lineage.trees), object)
        if is_excluded.all():
            raise InputError(f"colony {names[0]!r}: {reason}")
        return replace(
            self,
            lineage=replace(self.lineage, trees=self.lineage.trees.select(names[~is_excluded])),
            failure_reasons=self.failure_reasons | dict.fromkeys(names[is_excluded], reason),
        )

    def describe_untimed_trees(self, consequence: str) -> list[str]:
        """Return a note if any tree has no times."""
        if not (
            count := int(((self.length_kinds != LengthKind.TIME) & (self.lineage.cell_counts > 1)).sum())
        ):
            return []
        return [
            f"The branch lengths of {format_colony_count(count)} are absent or are not times, {consequence}."
        ]

    def iterate_chunks(self) -> Iterator[DrawChunk]:
        """Draw the trees of each chunk in turn. Sampling may be slow, so iterate once per analysis."""
        names = list(self.lineage.trees)
        is_sampled = self.lineage.source is not None
        start = 0
        while start < len(names):
            max_cell_offset = self.cell_offsets[start] + _CHUNK_CELL_BUDGET // self.draw_count
            end = int(np.searchsorted(self.cell_offsets, max_cell_offset, "right")) - 1
            end = min(max(end, start + 1), start + _MAX_CHUNK_COLONY_COUNT)
            core, unit = self._draw_trees(self.lineage.trees.select(names[start:end]))
            yield DrawChunk(
                core=core,
                unit=unit,
                clock_deviation=_CLOCK_DEVIATION if is_sampled and unit == "fraction" else 0,
                job=self.job,
                draw_count=self.draw_count,
                colonies=slice(start, end),
                cells=slice(self.cell_offsets[start], self.cell_offsets[end]),
                cell_counts=self.lineage.cell_counts[start:end],
            )
            start = end

    def _draw_trees(self, trees: Trees) -> tuple[_core.analysis.TreeDraws, LengthUnit]:
        point_estimates = to_core_forest(trees)
        if self.lineage.source is None:
            forest, unit = point_estimates, trees.unit
        else:
            samples = self.lineage.source.sample_trees(list(trees), self.draw_count, threads=self.threads)
            # Systematic resampling turns weights back into repeated draws.
            positions = np.arange(0.5, len(trees) * self.draw_count) / self.draw_count
            indices = np.searchsorted(np.cumsum(samples.weights), positions)
            forest, unit = samples.forest.take(indices.tolist()), samples.unit
        return _core.analysis.TreeDraws(
            point_estimates, forest, _is_time_unit(unit), self.seed, self.job
        ), unit

    def group_identical_cells(self, chunk: DrawChunk) -> CellGroups:
        return group_identical_cells(
            self.lineage, self.lineage.nodes.colony_names[chunk.colonies].to_pylist()
        )

    def get_colony_names(self, indices: NDArray[np.integer[Any]]) -> pd.Series[str]:
        """Build a column of the names of the colonies at `indices`."""
        names: pd.Series[str] = self.lineage.nodes.colony_names.take(indices).to_pandas()
        return names

    def get_cell_names(self, indices: NDArray[np.integer[Any]]) -> pd.Series[str]:
        """Build a column of the names of the cells at `indices`."""
        names: pd.Series[str] = self.lineage.nodes.cell_names.take(indices).to_pandas()
        return names

    def build_cell_table(self, **columns: Any) -> pd.DataFrame:
        """Build a table of `colony`, `cell` and `columns`, with one row per cell."""
        return pd.DataFrame(self.lineage.nodes.build_cell_id_columns() | columns, copy=False)

    def build_common_fields(self, notes: Iterable[str] = (), **colony_columns: Any) -> CommonFields:
        """Build the fields that every result has."""
        source = self.lineage.source
        all_notes = [*self.lineage.notes, *notes]
        if source is not None and source.method != "posterior":
            all_notes.append(
                f"The run used the method {source.method!r}; trees were drawn from the posterior of its "
                "recording. Pass trust_trees to analyze the run's own trees."
            )
        colonies = {
            "colony": self.lineage.nodes.colony_names.to_pandas(),
            "cells": self.lineage.cell_counts,
            "draws": 0 if source is None else self.draw_count,
        }
        return CommonFields(
            colonies=pd.DataFrame(colonies | colony_columns),
            failures=build_failure_table(self.failure_reasons),
            notes=tuple(all_notes),
        )


def create_ensemble(
    lineage: LineageLike,
    *,
    draws: int | None,
    trust_trees: bool,
    seed: int,
    threads: int | None,
    total_cell_budget: float = np.inf,
) -> TreeEnsemble:
    """Validate the options that all analyses share.

    By default, the draws of all colonies together have at most about `total_cell_budget` cells.
    """
    seed = validate_seed(seed)
    threads = resolve_thread_count(threads)
    draws = None if draws is None else validate_integer("draws", draws, 1, MAX_DRAW_COUNT)
    resolved = resolve_lineage(lineage, trust_trees=trust_trees)
    max_cell_count = resolved.cell_counts.max()
    if resolved.source is None:
        draws = 1
    elif draws is None:
        affordable = min(_CHUNK_CELL_BUDGET / max_cell_count, total_cell_budget / resolved.cell_counts.sum())
        draws = int(np.clip(affordable, _MIN_DEFAULT_DRAW_COUNT, DEFAULT_DRAW_COUNT))
    elif draws * max_cell_count > _MAX_CHUNK_CELL_COUNT:
        raise ResourceLimitError(
            f"draws={draws:,} trees of {max_cell_count:,} cells exceed {_MAX_CHUNK_CELL_COUNT:,} cells in "
            "total; lower draws"
        )
    return TreeEnsemble(resolved, draws, seed, threads)


def validate_level(level: object) -> float:
    return validate_float("level", level, 0, 1, strict=True)


def summarize_draws(
    values: FloatArray, level: float, center: Literal["mean", "median"] = "median"
) -> dict[str, FloatArray]:
    """Reduce the first axis of `values` to flat columns `estimate`, `lower` and `upper`."""
    ordered = np.sort(values, axis=0).reshape(len(values), -1)
    # A further draw is below the k-th smallest of n with probability k / (n + 1).
    rank = max(int((len(values) + 1) * (1 - level) / 2) - 1, 0)
    middle = ordered if center == "mean" else ordered[(len(values) - 1) // 2 : len(values) // 2 + 1]
    estimate = middle.mean(axis=0)
    return {
        "estimate": estimate,
        "lower": np.minimum(ordered[rank], estimate),
        "upper": np.maximum(ordered[-1 - rank], estimate),
    }


def concatenate_columns(parts: list[dict[str, Any]]) -> dict[str, NDArray[Any]]:
    """Concatenate the columns that each chunk produced."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def compute_offsets(counts: NDArray[np.integer[Any]]) -> NDArray[np.intp]:
    """Return the cumulative sums of `counts`, preceded by 0."""
    return np.cumulative_sum(counts, dtype=np.intp, include_initial=True)


def _is_time_unit(unit: LengthUnit) -> bool | None:
    return None if unit == "unknown" else unit != "distance"
