"""Tasks on a Dask cluster, with its faults reduced to one line that says how to resume."""

import logging
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from cellkin import _core
from cellkin.errors import InputError, MissingDependencyError

_CONNECT_TIMEOUT_SECONDS = 10
# A scheduler that is busy with a large graph can be slow to answer.
_RESPONSE_TIMEOUT_SECONDS = 60
_CLOSE_TIMEOUT_SECONDS = 3
_WORKER_CHECK_INTERVAL_SECONDS = 2
_RESUME_HINT = "repeat the command to resume"

_logger = logging.getLogger("cellkin")
# The clients for which the absence of workers has been reported, until a worker joins.
_clients_without_workers: WeakSet[Any] = WeakSet()


class ClusterError(ConnectionError):
    """A scheduler or its workers failed. The input is valid, so a command keeps its checkpoints."""


class _WorkerVersionError(Exception):
    """A worker has another version of cellkin, which is the only argument."""


@contextmanager
def connect_client(address: str) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`. Disables the tracebacks that Dask logs."""
    try:
        import dask
        from distributed import Client
    except ImportError:
        raise MissingDependencyError("--scheduler needs Dask; run: pip install 'dask[distributed]'") from None
    # Each worker needs the data of a large colony once.
    dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"})
    for logger_name in ("distributed", "distributed.client", "tornado.application", "asyncio"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL + 1)
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InputError(
            f"no Dask scheduler answers at {address}; check the address and port, and {_RESUME_HINT}"
        ) from None
    try:
        # The first task may be minutes away, after the model has been estimated.
        DaskExecutor(client).check_workers()
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=_CLOSE_TIMEOUT_SECONDS)


class DaskExecutor(Executor):
    """Submits tasks in a form that only the workers unpickle, so the scheduler does not need cellkin."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._address = getattr(client.scheduler, "address", "its address")
        self._executor = client.get_executor(pure=False)
        self._last_check_time = -float("inf")
        self._thread_count = 0

    def submit[Output](self, function: Callable[..., Output], /, *args: Any, **kwargs: Any) -> Future[Output]:
        from distributed.protocol.pickle import dumps

        payload = pickle.dumps(_RemoteCall(dumps((function, args, kwargs))))
        with self._translate_connection_errors():
            future: Future[Output] = self._executor.submit(pickle.loads, payload)
        return future

    def get_result[Output](self, future: Future[Output]) -> Output:
        """Return the output of a finished task, or raise its error."""
        from distributed import KilledWorker

        try:
            return future.result()
        except CancelledError:
            raise self._build_connection_error() from None
        except KilledWorker:
            problem = "workers died repeatedly on one task, probably out of memory; give them more memory"
        except ImportError as error:
            problem = f"a worker cannot import {error.name or 'cellkin'}; {_describe_installation()}"
        except _WorkerVersionError as error:
            problem = f"a worker has cellkin {error}; {_describe_installation()}"
        raise ClusterError(f"Dask cluster at {self._address}: {problem}, and {_RESUME_HINT}")

    def check_workers(self) -> int:
        """Return the number of worker threads, and log a notice when it becomes zero."""
        if time.monotonic() - self._last_check_time < _WORKER_CHECK_INTERVAL_SECONDS:
            return self._thread_count
        client = self._client
        with self._translate_connection_errors():
            threads_by_worker = client.sync(
                client.scheduler.ncores, callback_timeout=_RESPONSE_TIMEOUT_SECONDS
            )
        self._last_check_time = time.monotonic()
        self._thread_count = sum(threads_by_worker.values())
        if self._thread_count:
            _clients_without_workers.discard(client)
        elif client not in _clients_without_workers:
            # Waiting is right for workers that are still in a batch queue, and for an adaptive cluster.
            _clients_without_workers.add(client)
            _logger.warning(
                "cellkin: the Dask scheduler at %s has no workers; waiting for one. Start workers with "
                "'dask worker %s', or press Ctrl-C and %s later",
                self._address,
                self._address,
                _RESUME_HINT,
            )
        return self._thread_count

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        # Dask raises various types once its client has begun to reconnect or close.
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError):
                raise
            raise self._build_connection_error() from None

    def _build_connection_error(self) -> ClusterError:
        return ClusterError(
            f"lost the Dask scheduler at {self._address}, or it cancelled the tasks; "
            f"restart it or omit --scheduler, and {_RESUME_HINT}"
        )


class _RemoteCall:
    """A pickled call whose own unpickling runs it, and yields its output."""

    def __init__(self, call: bytes) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return _run_remote_call, (_core.__version__, self._call)


def _run_remote_call(version: str, call: bytes) -> Any:
    if version != _core.__version__:
        raise _WorkerVersionError(_core.__version__)
    function, args, kwargs = pickle.loads(call)
    return function(*args, **kwargs)


def _describe_installation() -> str:
    return f"install cellkin {_core.__version__} on every worker"
