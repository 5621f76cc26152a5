"""Thread counts and memory checks for calls into Rust."""

import mmap
import os
from bisect import bisect_left

from cellkin import _core
from cellkin._util.progress import ProgressCallback
from cellkin._util.validation import validate_integer
from cellkin.errors import ResourceLimitError

MAX_THREADS = 1024
# Schedulers that do not pin cores (Snakemake, Dask workers, some Slurm sites) set one of these.
_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "NSLOTS")


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, or by default the number of cores allocated to this process."""
    if threads is not None:
        return validate_integer("threads", threads, 1, MAX_THREADS)
    values = (os.environ.get(variable, "") for variable in _THREAD_LIMIT_VARIABLES)
    limits = [int(value) for value in values if value.isdecimal() and int(value) > 0]
    return min([_core.count_available_threads(), *limits])


def create_job(threads: int | None = None, progress: ProgressCallback | None = None) -> _core.Job:
    """Create the execution context of a call into Rust. `progress` receives the finished colony count."""
    return _core.Job(resolve_thread_count(threads), progress)


def require_memory(description: str, byte_count: float, row_count: int | None = None) -> None:
    """Raise if `byte_count` bytes cannot be allocated. A failed allocation in Rust aborts the process.

    If the memory is proportional to a `row_count`, the error states how many rows would fit.
    """
    if _can_allocate(byte_count):
        return
    hint = "reduce its size"
    if row_count is not None:
        percent = bisect_left(
            range(1, 100), True, key=lambda value: not _can_allocate(byte_count * value / 100)
        )
        hint += f" from about {row_count:,} to {row_count * percent // 100:,} rows"
    raise ResourceLimitError(
        f"{description} needs about {byte_count / 1e9:,.1f} GB, which this process cannot allocate; "
        f"{hint}, or raise the memory limit"
    )


def _can_allocate(byte_count: float) -> bool:
    try:
        mmap.mmap(-1, max(int(byte_count), 1), access=mmap.ACCESS_COPY).close()
    except OSError, OverflowError:
        return False
    return True
