"""Concurrent reconstruction of chunks, on this process's threads or on an executor."""

from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from threading import Event

from cellkin import _core
from cellkin._util.executors import ExecutorLike, map_unordered
from cellkin._util.progress import ProgressTracker
from cellkin._util.resources import create_job, resolve_thread_count
from cellkin.reconstruction.chunks import Chunk, ChunkResult, reconstruct_chunk
from cellkin.reconstruction.subproblems import ColonyScheduler

type _IndexedChunks = Iterable[tuple[int, Chunk]]
type _IndexedResults = Iterator[tuple[int, ChunkResult]]

# A large colony with a smaller fraction of the run's cells goes to one worker, as other colonies do.
_MIN_DISTRIBUTED_FRACTION = 1 / 16


@dataclass(frozen=True)
class ChunkScheduler:
    """Reconstructs the chunks of a run of `cell_count` cells.

    `tracker` receives each increment of completed work, in cells. The chains of a large colony are
    checkpointed in `checkpoint_directory`, if there is one.
    """

    cell_count: int
    threads: int | None
    executor: ExecutorLike
    tracker: ProgressTracker
    checkpoint_directory: Path | None = None
    _cancellation: Event = field(default_factory=Event)

    def reconstruct_chunks(self, indexed_chunks: _IndexedChunks) -> _IndexedResults:
        """Yield the index and result of each chunk in completion order."""
        if self.executor is None:
            yield from self._reconstruct_locally(iter(indexed_chunks))
            return
        distributed_chunks: list[tuple[int, Chunk]] = []

        def iter_tasks() -> Iterator[tuple[tuple[int, int], Chunk]]:
            for chunk_index, chunk in indexed_chunks:
                if _is_partitioned(chunk) and chunk.cell_count >= _MIN_DISTRIBUTED_FRACTION * self.cell_count:
                    distributed_chunks.append((chunk_index, chunk))
                else:
                    yield (chunk_index, chunk.cell_count), chunk

        threads_per_task = resolve_thread_count(1 if self.threads is None else self.threads)
        run_task = partial(_run_executor_task, thread_count=threads_per_task)
        for (chunk_index, cell_count), result in map_unordered(run_task, iter_tasks(), self.executor):
            self.tracker(cell_count)
            yield chunk_index, result
        for indexed_chunk in distributed_chunks:
            yield indexed_chunk[0], self._run_local_task(indexed_chunk)

    def _reconstruct_locally(self, indexed_chunks: Iterator[tuple[int, Chunk]]) -> _IndexedResults:
        leading_chunks = list(islice(indexed_chunks, 2))
        tasks = ((indexed_chunk[0], indexed_chunk) for indexed_chunk in chain(leading_chunks, indexed_chunks))
        if len(leading_chunks) < 2:
            yield from map_unordered(self._run_local_task, tasks, None)
            return
        # All chunks share one Rust thread pool. Overlapping them keeps it busy at the end of each.
        max_pending = resolve_thread_count(self.threads) + 1
        with ThreadPoolExecutor(max_pending) as submitters:
            try:
                yield from map_unordered(self._run_local_task, tasks, submitters, max_pending=max_pending)
            finally:
                self._cancellation.set()

    def _run_local_task(self, indexed_chunk: tuple[int, Chunk]) -> ChunkResult:
        chunk_index, chunk = indexed_chunk
        add_progress = self.tracker.create_phase(chunk.cell_count, len(chunk.recording))

        def report_progress(finished_count: float) -> None:
            if self._cancellation.is_set():
                raise CancelledError
            add_progress(finished_count)

        scheduler = None
        if _is_partitioned(chunk):
            directory = self.checkpoint_directory
            scheduler = ColonyScheduler(chunk, self.executor, directory and directory / str(chunk_index))
        job = _core.Job(resolve_thread_count(self.threads), report_progress, scheduler)
        result = reconstruct_chunk(chunk, job)
        report_progress(len(chunk.recording))
        return result


def _is_partitioned(chunk: Chunk) -> bool:
    """Return whether `chunk` is one colony whose chains run as subproblems."""
    is_timed_posterior = chunk.settings.method == "posterior" and chunk.generations is None
    is_large = chunk.cell_count > _core.posterior.MAX_UNPARTITIONED_CELLS
    return is_timed_posterior and is_large and len(chunk.recording) == 1


def _run_executor_task(chunk: Chunk, thread_count: int) -> ChunkResult:
    return reconstruct_chunk(chunk, create_job(thread_count))
