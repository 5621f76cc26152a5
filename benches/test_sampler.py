"""Speed of the MCMC posterior on public data, including model estimation."""

import os
import time
from pathlib import Path

import pytest

import cellkin as ck


@pytest.mark.skipif("CELLKIN_DATA" not in os.environ, reason="CELLKIN_DATA is not set")
@pytest.mark.parametrize(
    ("path", "read_options", "target_seconds"),
    [("intmemoir/colonies", {"unedited": 1}, 20), ("laml/s50d50p01.csv", {}, 15)],
    ids=["intmemoir", "laml"],
)
def test_mcmc_on_two_threads_against_one(record_measurement, path, read_options, target_seconds):
    recording = ck.read_recording(Path(os.environ["CELLKIN_DATA"]) / path, **read_options)
    ck.reconstruct(ck.Characters([[0], [1]]))  # Excludes the lazy imports from the timings.

    def time_reconstruction(thread_count):
        start_time = time.perf_counter()
        ck.reconstruct(recording, threads=thread_count)
        return time.perf_counter() - start_time

    serial_seconds = time_reconstruction(1)
    parallel_seconds = time_reconstruction(2)
    record_measurement(
        f"{parallel_seconds:.1f} s on two threads (target {target_seconds} s), "
        f"speedup {serial_seconds / parallel_seconds:.2f}x (target 1.7x)"
    )
