"""Scoring of a run against true trees, one chunk at a time."""

import pandas as pd

from cellkin._util.resources import create_job
from cellkin.comparison.metrics import score_trees
from cellkin.comparison.result import (
    Comparison,
    UnmatchedEntry,
    build_comparison,
    check_shared_colonies,
    find_unmatched_cells,
)
from cellkin.reconstruction.chunks import Chunk
from cellkin.reconstruction.registry import METHOD_REGISTRY
from cellkin.reconstruction.ties import score_tied_trees
from cellkin.tree import Trees


class ComparisonBuilder:
    """Accumulates the scores of the run's `colonies` against `truth`, which must share at least one."""

    def __init__(self, colonies: list[str], truth: Trees, threads: int | None) -> None:
        self._colonies = colonies
        self._truth = truth.match_colonies(colonies)
        self._threads = threads
        self._score_tables: list[pd.DataFrame] = []
        self._unmatched_cells: list[UnmatchedEntry] = []
        check_shared_colonies(colonies, self._truth)

    def add_chunk(self, chunk: Chunk, trees: Trees) -> None:
        true_trees = self._truth.select(colony for colony in trees if colony in self._truth)
        if not true_trees:
            return
        if METHOD_REGISTRY[chunk.settings.method].has_ties:
            job = create_job(self._threads)
            scores = score_tied_trees(chunk.recording, chunk.generations, chunk.settings, true_trees, job)
        else:
            scores = score_trees(trees, true_trees, threads=self._threads)
        self._score_tables.append(scores)
        self._unmatched_cells.extend(find_unmatched_cells(scores, trees, true_trees))

    def build(self) -> Comparison | None:
        """Return the comparison, or None if every colony with a true tree failed."""
        if not self._score_tables:
            return None
        scores = pd.concat(self._score_tables, ignore_index=True)
        return build_comparison(scores, self._unmatched_cells, self._colonies, self._truth)
