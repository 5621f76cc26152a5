"""Maps over a `concurrent.futures.Executor` or a Dask client, with a bounded number of pending tasks."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

from cellkin._util.cluster import ClusterError, DaskExecutor, connect_client
from cellkin.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

type ExecutorLike = Executor | Client | None

# A finite timeout lets Ctrl-C interrupt the wait on Windows.
_POLL_INTERVAL_SECONDS = 0.5
_PENDING_TASKS_PER_WORKER = 4
# Assumed for an executor of unknown size, and for a cluster that may still be starting.
_DEFAULT_WORKER_COUNT = 16


def map_unordered[Key, Task, Output](
    function: Callable[[Task], Output],
    tasks: Iterable[tuple[Key, Task]],
    executor: ExecutorLike,
    *,
    max_pending: int | None = None,
) -> Iterator[tuple[Key, Output]]:
    """Yield each task's key and output in completion order. Without an executor, run them sequentially."""
    if executor is None:
        yield from ((key, function(task)) for key, task in tasks)
        return
    pool, worker_count = _resolve_executor(executor)
    max_pending = max_pending or _PENDING_TASKS_PER_WORKER * worker_count
    unsubmitted = iter(tasks)
    pending: dict[Future[Output], Key] = {}
    try:
        while True:
            for key, task in islice(unsubmitted, max_pending - len(pending)):
                pending[pool.submit(function, task)] = key
            if not pending:
                return
            finished = wait(pending, timeout=_POLL_INTERVAL_SECONDS, return_when=FIRST_COMPLETED).done
            if not finished and isinstance(pool, DaskExecutor):
                pool.check_workers()
            # Successful tasks come first, so that the caller can checkpoint them before an error is raised.
            for future in sorted(finished, key=lambda future: future.cancelled() or bool(future.exception())):
                output = pool.get_result(future) if isinstance(pool, DaskExecutor) else future.result()
                yield pending.pop(future), output
    except BrokenExecutor:
        raise ClusterError(
            "a worker process of executor died, probably out of memory; "
            "create a new executor with fewer workers, and repeat the call"
        ) from None
    finally:
        for future in pending:
            future.cancel()


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, none of which is None, while a second thread computes the next one."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item


@contextmanager
def connect_scheduler(address: str | None) -> Iterator[ExecutorLike]:
    """Yield a client of the Dask scheduler at `address`, or None without an address."""
    if address is None:
        yield None
        return
    with connect_client(address) as client:
        yield client


def _resolve_executor(executor: ExecutorLike) -> tuple[Executor, int]:
    """Return the executor and its approximate worker count."""
    if isinstance(executor, Executor):
        return executor, max(getattr(executor, "_max_workers", _DEFAULT_WORKER_COUNT), os.cpu_count() or 1)
    if executor is None or not hasattr(executor, "get_executor"):
        raise InputError(f"executor must be a concurrent.futures.Executor or a Dask client; got {executor!r}")
    pool = DaskExecutor(executor)
    return pool, max(pool.check_workers(), _DEFAULT_WORKER_COUNT)
