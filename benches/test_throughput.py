"""End-to-end throughput from CSV to trees.nwk, parallel speedup, and start-up time."""

import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import cellkin as ck

# A child process inherits its parent's peak memory, so this small process launches the command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def measure_command(*arguments):
    """Run `cellkin` with `arguments` in a new process."""
    command = [sys.executable, "-m", "cellkin", *map(str, arguments)]
    start_time = time.perf_counter()
    cpu_seconds, kibibytes = subprocess.check_output(
        [sys.executable, "-c", LAUNCHER_SCRIPT, *command]
    ).split()
    return ResourceUsage(time.perf_counter() - start_time, float(cpu_seconds), int(kibibytes) * 1024 / 1e9)


def measure_reconstruction(readout_path):
    output_directory = readout_path.parent / "run"
    return measure_command(
        "reconstruct", readout_path, "--generations", 3, "--threads", 2, "--out", output_directory
    )


@pytest.fixture(scope="module")
def get_readout_path(tmp_path_factory):
    """A function that returns the path of a simulated readout of `colony_count` colonies."""

    def simulate_once(colony_count):
        directory = tmp_path_factory.getbasetemp() / f"screen{colony_count}"
        if not directory.exists():
            measure_command(
                "simulate", "colonies", "--colonies", colony_count, "--seed", 7, "--out", directory
            )
        return directory / "readout.csv"

    return simulate_once


def test_reconstruct_100_000_colonies_against_csv_parsing(get_readout_path, compare_timings):
    readout_path = get_readout_path(100_000)

    def spend_time_budget():
        """Take the target time: three `read_csv` calls plus three seconds."""
        for _ in range(3):
            pd.read_csv(readout_path)
        time.sleep(3)

    compare_timings(lambda: measure_reconstruction(readout_path), spend_time_budget, target=1, rounds=2)


def test_reconstruct_million_colonies_scales_linearly(get_readout_path, record_measurement):
    small_seconds = min(measure_reconstruction(get_readout_path(100_000)).seconds for _ in range(2))
    usage = measure_reconstruction(get_readout_path(1_000_000))
    record_measurement(
        f"{usage.seconds:.1f} s, {usage.seconds / small_seconds:.1f} times 100,000 (target 12); "
        f"{usage.peak_gigabytes:.2f} GB (target 2)"
    )


@pytest.fixture(scope="module")
def run_mcmc():
    recording = ck.simulate.colonies(160, seed=11, generations=4).recording
    model = ck.reconstruct(recording.take(range(8))).model
    return partial(ck.reconstruct, recording, model=model)


def test_two_threads_against_one(run_mcmc, compare_timings):
    compare_timings(lambda: run_mcmc(threads=2), lambda: run_mcmc(threads=1), target=1.7, rounds=1)


def test_two_dask_workers_against_one(run_mcmc, compare_timings):
    cluster_options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, **cluster_options) as serial_cluster,
        LocalCluster(n_workers=2, **cluster_options) as parallel_cluster,
        Client(serial_cluster) as serial_client,
        Client(parallel_cluster) as parallel_client,
    ):
        compare_timings(
            lambda: run_mcmc(executor=parallel_client),
            lambda: run_mcmc(executor=serial_client),
            target=1.7,
            rounds=1,
        )


@pytest.mark.parametrize(
    "arguments", [["-c", "import cellkin"], ["-m", "cellkin", "--help"]], ids=["import", "help"]
)
def test_start_up_against_importing_pandas(arguments, compare_timings):
    def run_python(*python_arguments):
        subprocess.run([sys.executable, *python_arguments], stdout=subprocess.DEVNULL, check=True)

    compare_timings(lambda: run_python(*arguments), lambda: run_python("-c", "import pandas"), target=1)
