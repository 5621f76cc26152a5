"""Progress reporting."""

from collections.abc import Callable
from threading import Lock

from cellkin._util.formatting import format_argument
from cellkin.errors import InputError

type ProgressCallback = Callable[[float], None]


def validate_progress(progress: ProgressCallback | None) -> ProgressCallback | None:
    if progress is not None and not callable(progress):
        raise InputError(
            f"progress must be a function of the completed fraction; got {format_argument(progress)}"
        )
    return progress


class ProgressTracker:
    """Accumulates completed work across threads, and passes its fraction of `total` to `progress`."""

    def __init__(self, total: int, progress: ProgressCallback | None) -> None:
        self._total = total
        self._progress = validate_progress(progress)
        self._completed = 0.0
        self._lock = Lock()

    def __call__(self, increment: float) -> None:
        with self._lock:
            self._completed += increment
            if self._progress is not None:
                self._progress(min(self._completed / self._total, 1))

    def create_phase(self, amount: float, step_count: int = 1) -> ProgressCallback:
        """Return a callback for the completed ones of `step_count` steps, which add up to `amount`."""
        reported_count = 0.0

        def report_steps(completed_count: float) -> None:
            nonlocal reported_count
            increment = min(completed_count, step_count) - reported_count
            if increment >= 0:
                reported_count += increment
                self(increment * amount / step_count)

        return report_steps

    def skip(self, amount: int) -> None:
        """Exclude work that an earlier run completed, so that it does not bias the time estimate."""
        self._total = max(self._total - amount, 1)
