"""Progress on standard error: a progress bar on a terminal, and log lines otherwise."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from cellkin._util.progress import ProgressCallback

_LOG_INTERVAL_SECONDS = 10


@contextmanager
def show_progress(label: str) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed fraction."""
    if not sys.stderr.isatty():
        yield _create_progress_logger(label)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


def _create_progress_logger(label: str) -> ProgressCallback:
    # The first line comes after a second, so that a short run prints none.
    last_log_time = time.monotonic() - _LOG_INTERVAL_SECONDS + 1
    first_report: tuple[float, float] | None = None

    def log_progress(fraction: float) -> None:
        nonlocal last_log_time, first_report
        now = time.monotonic()
        # The rate is measured from the first report, which excludes reading.
        first_report = first_report or (now, fraction)
        start_time, start_fraction = first_report
        if now - last_log_time < _LOG_INTERVAL_SECONDS:
            return
        last_log_time = now
        remaining: timedelta | str = "?"
        if fraction > start_fraction and now - start_time >= 1:
            seconds = (now - start_time) * (1 - fraction) / (fraction - start_fraction)
            remaining = timedelta(seconds=round(seconds))
        print(f"{label}: {fraction:.0%} done, {remaining} left", file=sys.stderr, flush=True)

    return log_progress
