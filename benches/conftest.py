"""Benchmark fixtures. Speed ratios against baseline tools are measured in one run and printed at its end."""

import time
from typing import NamedTuple

import pytest


class TimingComparison(NamedTuple):
    benchmark_name: str
    candidate_seconds: float
    baseline_seconds: float
    target_ratio: float

    @property
    def ratio(self):
        return self.baseline_seconds / self.candidate_seconds

    def format_row(self):
        status = "met" if self.ratio >= self.target_ratio else "MISSED"
        return (
            f"{self.benchmark_name:<{NAME_WIDTH}} cellkin {self.candidate_seconds * 1e3:10.2f} ms   "
            f"baseline {self.baseline_seconds * 1e3:10.2f} ms {self.ratio:7.1f}x   "
            f"target {self.target_ratio}x {status}"
        )


NAME_WIDTH = 72
_COMPARISONS = []
_MEASUREMENT_ROWS = []


def pytest_ignore_collect(collection_path):
    """Keep `--doctest-modules` from importing the standalone scripts."""
    return True if collection_path.suffix == ".py" and not collection_path.name.startswith("test_") else None


@pytest.fixture
def compare_timings(benchmark, request):
    """A function that times `candidate` and `baseline` alternately, and compares their minimum times.

    The benchmark fails unless `candidate` is at least `target` times as fast.
    """

    def time_alternately(candidate, baseline, *, target, rounds=5):
        baseline_times = []

        def time_baseline():
            start_time = time.perf_counter()
            baseline()
            baseline_times.append(time.perf_counter() - start_time)

        result = benchmark.pedantic(candidate, setup=time_baseline, rounds=rounds, warmup_rounds=1)
        comparison = TimingComparison(request.node.name, benchmark.stats["min"], min(baseline_times), target)
        benchmark.extra_info.update(
            baseline_seconds=comparison.baseline_seconds, ratio=comparison.ratio, target=target
        )
        _COMPARISONS.append(comparison)
        assert comparison.ratio >= target, comparison.format_row()
        return result

    return time_alternately


@pytest.fixture
def record_measurement(request):
    """A function that adds a measurement without a baseline to the summary."""
    return lambda text: _MEASUREMENT_ROWS.append(f"{request.node.name:<{NAME_WIDTH}} {text}")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("comparison with baselines")
    for row in [*(comparison.format_row() for comparison in _COMPARISONS), *_MEASUREMENT_ROWS]:
        terminalreporter.line(row)
