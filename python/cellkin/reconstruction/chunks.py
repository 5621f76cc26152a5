"""Chunks of whole colonies, which are the unit of scheduling and checkpointing, and their results."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin import _core
from cellkin.errors import InputError
from cellkin.reconstruction.generations import GenerationRule, find_capacity_violations, resolve_generations
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.posterior_tables import PosteriorTables
from cellkin.reconstruction.registry import METHOD_REGISTRY
from cellkin.recording import GenerationCounts, Recording
from cellkin.tree import Trees

_COMMON_COLUMNS = ("colony", "cells", "method", "confidence", "confidence_kind", "generations")


class ColonyFailure(NamedTuple):
    """A colony that could not be reconstructed."""

    colony: str
    reason: str


@dataclass(frozen=True)
class Chunk:
    """Whole colonies, with everything that a worker needs to reconstruct them."""

    recording: Recording
    generations: GenerationCounts
    settings: ReconstructionSettings

    @property
    def cell_count(self) -> int:
        return int(self.recording.offsets[-1])

    def take(self, colony_indices: NDArray[np.intp]) -> Chunk:
        """Select the colonies at `colony_indices`, which must be increasing."""
        if len(colony_indices) == len(self.recording):
            return self
        generations = None if self.generations is None else self.generations[colony_indices]
        recording = self.recording.take(colony_indices).drop_absent_sites()
        settings = self.settings
        if (topology := settings.topology) is not None:
            # A worker then receives only the trees of its own colonies.
            colonies = [colony for colony in recording.colonies if colony in topology]
            settings = replace(settings, topology=topology.select(colonies))
        return Chunk(recording, generations, settings)

    def split(self, chunk_size: int) -> Iterator[Chunk]:
        """Split into consecutive chunks of about `chunk_size` cells each, or of one larger colony."""
        is_next_interval = np.diff(self.recording.offsets[:-1] // chunk_size, prepend=-1) > 0
        starts = np.flatnonzero(is_next_interval | (self.recording.sizes > chunk_size))
        return (self.take(np.arange(start, end)) for start, end in pairwise([*starts, len(self.recording)]))

    def select_reconstructed(self, trees: Trees) -> Chunk:
        """Select the colonies that have a tree in `trees`."""
        return self.take(np.flatnonzero([colony in trees for colony in self.recording.colonies]))


@dataclass(frozen=True)
class ChunkResult:
    """The trees and table rows of the reconstructed colonies of a chunk, and the failures of the others."""

    trees: Trees
    colony_table: pd.DataFrame
    failures: list[ColonyFailure]
    tables: PosteriorTables = field(default_factory=PosteriorTables)


def split_into_chunks(
    recording: Recording, rule: GenerationRule, settings: ReconstructionSettings
) -> Iterator[Chunk]:
    """Split `recording` at boundaries that depend on the arguments only, so that checkpoints stay valid."""
    generations = resolve_generations(recording, rule)
    chunk_size = METHOD_REGISTRY[settings.method].get_chunk_size(settings, generations)
    return Chunk(recording, generations, settings).split(chunk_size)


def reconstruct_chunk(chunk: Chunk, job: _core.Job) -> ChunkResult:
    """Run the method of `chunk.settings` on every colony that fits in its generations, or has a topology."""
    method = chunk.settings.method
    colony_names = np.array(chunk.recording.colonies, object)
    reasons = find_capacity_violations(chunk.recording, chunk.generations)
    if (topology := chunk.settings.topology) is not None:
        reasons |= {
            index: "topology has no tree with this name; add one, or remove the colony from the recording"
            for index, colony in enumerate(colony_names)
            if colony not in topology
        }

    def list_failures() -> list[ColonyFailure]:
        return [ColonyFailure(colony_names[index], reasons[index]) for index in sorted(reasons)]

    valid_indices = np.delete(np.arange(len(colony_names)), list(reasons))
    if not len(valid_indices):
        return ChunkResult(Trees.from_mapping({}), pd.DataFrame(), list_failures())
    valid_chunk = chunk.take(valid_indices)
    estimator = METHOD_REGISTRY[method].load_estimator()
    estimates = estimator(valid_chunk.recording, valid_chunk.generations, chunk.settings, job)
    forest, statistics, method_failures = estimates.raw
    reasons.update({valid_indices[index]: reason for index, reason in method_failures})
    reconstructed_indices = np.delete(valid_indices, [index for index, _ in method_failures])
    columns = {
        "colony": colony_names[reconstructed_indices],
        "cells": chunk.recording.sizes[reconstructed_indices],
        "method": method,
        "confidence_kind": estimates.confidence_kind,
        **dict(statistics),
    }
    if chunk.generations is not None:
        columns["generations"] = chunk.generations[reconstructed_indices].astype(np.int64)
    return ChunkResult(
        Trees(colony_names[reconstructed_indices].tolist(), forest, estimates.unit),
        normalize_colony_table(pd.DataFrame(columns), method),
        list_failures(),
        estimates.tables,
    )


def concat_chunk_results(results: Sequence[ChunkResult], method: str) -> ChunkResult:
    if len(results) == 1:
        return results[0]
    nonempty_results = [result for result in results if result.trees] or results[:1]
    colony_table = pd.concat([result.colony_table for result in nonempty_results], ignore_index=True)
    return ChunkResult(
        Trees.concat([result.trees for result in nonempty_results]),
        normalize_colony_table(colony_table, method),
        [failure for result in results for failure in result.failures],
        PosteriorTables.concat(result.tables for result in results),
    )


def normalize_colony_table(
    table: pd.DataFrame, method: str, extra_columns: Iterable[str] = ()
) -> pd.DataFrame:
    """Add `extra_columns` if absent, put the columns in canonical order, and apply the method's dtypes.

    The method's own columns are sorted by name, because chunks can differ in which of them they have.
    """
    names = {*table.columns, *extra_columns}
    order = [name for name in _COMMON_COLUMNS if name in names] + sorted(names.difference(_COMMON_COLUMNS))
    dtypes = {name: dtype for name, dtype in METHOD_REGISTRY[method].output_columns.items() if name in names}
    return table.reindex(columns=order).astype(dtypes)


def build_failure_table(failures: Sequence[ColonyFailure]) -> pd.DataFrame:
    return pd.DataFrame(list(failures), columns=list(ColonyFailure._fields), dtype=object)


def build_failure_error(failures: Sequence[ColonyFailure]) -> InputError:
    """Report the first failure, and count the others."""
    first, *others = failures
    suffix = f" (and {len(others):,} more colonies)" if others else ""
    return InputError(f"colony {first.colony!r}: {first.reason}{suffix}")
