"""Speed of the posterior: enumeration on MEMOIR colonies, and sampling on real and simulated colonies."""

import os
import shutil
from pathlib import Path

import pytest

import cellkin as ck
from benches.large_colony_accuracy import compare_methods
from benches.test_throughput import measure_command

COLONY_COUNT = 50_000


@pytest.mark.skipif("CELLKIN_DATA" not in os.environ, reason="CELLKIN_DATA is not set")
@pytest.mark.parametrize(
    "file_name",
    ["3513_NT_T1_Fam_character_matrix.txt", "petracer_clone4.csv", "3724_NT_All_character_matrix.txt"],
)
def test_posterior_of_real_colony_on_two_threads(file_name, tmp_path, record_measurement):
    path = Path(os.environ["CELLKIN_DATA"], "crispr", file_name)
    usage = measure_command("reconstruct", path, "--threads", 2, "--out", tmp_path)
    record_measurement(f"{usage.seconds:.0f} s (target 300); {usage.peak_gigabytes:.2f} GB (target 4)")


@pytest.mark.parametrize("integrations", [1, 2])
def test_enumerated_posterior_on_one_thread(integrations, benchmark, record_measurement):
    recording = ck.simulate.colonies(COLONY_COUNT, integrations=integrations).recording
    options = {"generations": 3, "threads": 1}
    model = ck.reconstruct(recording.take(range(1000)), **options).model
    benchmark.pedantic(lambda: ck.reconstruct(recording, model=model, **options), rounds=3)
    record_measurement(f"{COLONY_COUNT / benchmark.stats['min']:,.0f} colonies per second (target 20,000)")


@pytest.mark.skipif(shutil.which("fasttree") is None, reason="fasttree is not installed")
def test_posterior_of_100_000_cells_against_fasttree(record_measurement):
    table = compare_methods(100_000, seed=1)[["cpu_seconds", "rf", "triplet_error"]]
    ratios = table.loc["default"] / table.loc["FastTree"]
    record_measurement(f"ratios to FastTree: {ratios.round(2).to_dict()} (targets 0.5, 0.6, 1)")
    assert (ratios <= [0.5, 0.6, 1]).all()
