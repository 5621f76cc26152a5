"""The distribution of one large colony's subproblems, and the checkpoints of its chains."""

import pickle
import time
import uuid
from collections.abc import Iterator, Sequence
from compression import zstd
from functools import cached_property, partial
from pathlib import Path
from threading import Lock

from cellkin import _core
from cellkin._util.executors import ExecutorLike, map_unordered
from cellkin._util.resources import create_job
from cellkin.io.run_directory import write_atomically
from cellkin.reconstruction.chunks import Chunk
from cellkin.reconstruction.posterior.inference import create_subproblem_worker

CHECKPOINT_INTERVAL_SECONDS = 30.0
# The number of tasks that carry the colony's data at one time.
_MAX_TASKS_WITH_DATA = 8
_MAX_CACHED_COLONIES = 2

# In a worker process: the colonies that it has received, by scheduler, from the oldest to the newest.
_cached_workers: dict[str, _core.posterior.SubproblemWorker] = {}
_cache_lock = Lock()


class ColonyScheduler:
    """Serves the chains of the only colony of `chunk`, which call it from Rust.

    Subproblems run on `executor`, if there is one. Checkpoints are files that start with `checkpoint_prefix`,
    if there is one.
    """

    def __init__(self, chunk: Chunk, executor: ExecutorLike, checkpoint_prefix: Path | None) -> None:
        self.has_workers = executor is not None
        self._chunk = chunk
        self._executor = executor
        self._checkpoint_prefix = checkpoint_prefix
        self._cache_key = uuid.uuid4().hex
        self._last_checkpoint_time = time.monotonic()

    @cached_property
    def _colony_data(self) -> bytes:
        return zstd.compress(pickle.dumps(self._chunk))

    def solve_subproblems(self, subproblems: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yield the index and the solution of each subproblem, in completion order.

        An executor cannot address its workers, and may replace them at any time. So a task first goes without
        the colony's data, and is repeated with it if its worker had none.
        """
        unsolved = dict(enumerate(subproblems))
        run_task = partial(_solve_subproblem, self._cache_key)
        count_with_data = 0
        while unsolved:
            tasks = [
                (index, (subproblem, self._colony_data if position < count_with_data else None))
                for position, (index, subproblem) in enumerate(unsolved.items())
            ]
            for index, solution in map_unordered(run_task, tasks, self._executor):
                if solution is not None:
                    del unsolved[index]
                    yield index, solution
            count_with_data = _MAX_TASKS_WITH_DATA

    def load_checkpoint(self, name: str) -> bytes | None:
        path = self._get_checkpoint_path(name)
        return path.read_bytes() if path is not None and path.exists() else None

    def is_checkpoint_due(self) -> bool:
        elapsed_seconds = time.monotonic() - self._last_checkpoint_time
        return self._checkpoint_prefix is not None and elapsed_seconds >= CHECKPOINT_INTERVAL_SECONDS

    def save_checkpoint(self, name: str, state: bytes) -> None:
        if (path := self._get_checkpoint_path(name)) is not None:
            write_atomically(path, state)
        self._last_checkpoint_time = time.monotonic()

    def _get_checkpoint_path(self, name: str) -> Path | None:
        prefix = self._checkpoint_prefix
        return None if prefix is None else prefix.with_name(f"{prefix.name}.{name}.chains")


def _solve_subproblem(cache_key: str, task: tuple[bytes, bytes | None]) -> bytes | None:
    """Return None if this process does not have the colony's data."""
    subproblem, colony_data = task
    job = create_job(1)
    with _cache_lock:
        if cache_key not in _cached_workers:
            if colony_data is None:
                return None
            if len(_cached_workers) == _MAX_CACHED_COLONIES:
                del _cached_workers[next(iter(_cached_workers))]
            chunk: Chunk = pickle.loads(zstd.decompress(colony_data))
            _cached_workers[cache_key] = create_subproblem_worker(chunk.recording, chunk.settings, job)
        worker = _cached_workers[cache_key]
    return worker.solve_subproblem(subproblem)
