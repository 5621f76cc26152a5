"""Accuracy on ungated tubes, and the time and memory of a 96-well plate from files to report."""

import os
import sys
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cellkin as ck
from tests.reference.fcs import write_fcs
from tests.reference.raw_tubes import simulate_label, simulate_raw_tube

LIVE_SINGLET_FRACTION = 0.6  # The rest is 20% debris, 15% dead cells and 5% doublets.
GENERATIONS = np.arange(7)
PLATE_COUNT = 10
MAX_SECONDS = 30
MAX_BYTES = 1e9


def compute_proportions(mean_divisions):
    proportions = stats.poisson.pmf(GENERATIONS, mean_divisions)
    return proportions / proportions.sum()


def write_raw_tube(file, rng, proportions, event_count):
    """Write an ungated tube, in which divided cells are larger. Without `proportions`, it is unlabeled.

    Return the fold change of its live single cells.
    """
    cell_count = round(LIVE_SINGLET_FRACTION * event_count)
    if proportions is None:
        labels, generations = rng.normal(60, 30, cell_count), np.zeros(cell_count)
    else:
        labels, generations = simulate_label(rng, proportions, cell_count)
    channels, _ = simulate_raw_tube(rng, labels, size_factors=np.where(generations > 0, 1.4, 1))
    write_fcs(file, channels)
    return 1 / np.mean(0.5**generations)


@pytest.mark.parametrize("event_count", [20_000, 100_000])
def test_ungated_tubes_meet_accuracy_targets(record_measurement, tmp_path, event_count):
    errors = []
    percents_divided = []
    for seed in range(PLATE_COUNT):
        rng = np.random.default_rng(seed)
        proportions = compute_proportions(rng.uniform(1, 4.5))
        files = [tmp_path / f"{name}.fcs" for name in ("stimulated", "unstimulated", "control")]
        expected, *_ = [
            write_raw_tube(file, rng, row, event_count)
            for file, row in zip(files, (proportions, [1], [1]), strict=True)
        ]
        sheet = pd.DataFrame({"file": files, "role": ["sample", "sample", "control"]})
        replicates = ck.dilution.fit_sheet(sheet, "FITC-A", dirichlet=False).replicates
        errors.append(replicates["fold_change"][0] / expected - 1)
        percents_divided.append(replicates["percent_divided"][1])
    record_measurement(
        f"fold change error: mean {np.mean(errors):+.1%}, maximum {np.abs(errors).max():.1%} (target 3%); "
        f"unstimulated: at most {max(percents_divided):.2f}% divided (target 1%)"
    )
    assert np.abs(errors).max() < 0.03
    assert max(percents_divided) < 1


def test_96_well_plate_time_and_memory(record_measurement, tmp_path):
    rng = np.random.default_rng(0)
    wells = [f"{row}{column:02}" for row in "ABCDEFGH" for column in range(1, 13)]
    rows = [{"role": "control"}] * 2 + [{"role": "unlabelled"}]
    proportions = [[1], [1], None]
    for condition_index in range(31):
        for donor in ("d1", "d2", "d3"):
            rows.append({"role": "sample", "donor": donor, "condition": f"c{condition_index}"})
            proportions.append(compute_proportions((0.2 + 0.12 * condition_index) * rng.lognormal(0, 0.05)))
    for well, row in zip(wells, proportions, strict=True):
        write_raw_tube(tmp_path / f"{well}.fcs", rng, row, 100_000)
    sheet_file = tmp_path / "sheet.csv"
    pd.DataFrame(rows).assign(file=[f"{well}.fcs" for well in wells]).to_csv(sheet_file, index=False)

    options = ["--sheet", str(sheet_file), "--channel", "FITC-A", "--out", str(tmp_path / "out")]
    start_time = time.perf_counter()
    process_id = os.posix_spawn(
        sys.executable, [sys.executable, "-m", "cellkin", "divisions", *options], os.environ
    )
    _, status, usage = os.wait4(process_id, 0)
    seconds = time.perf_counter() - start_time
    assert os.waitstatus_to_exitcode(status) == 0
    expected = [1 / (row @ 0.5**GENERATIONS) for row in proportions[3:]]
    errors = ck.load(tmp_path / "out").replicates["fold_change"] / expected - 1
    record_measurement(
        f"{seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s (target {MAX_SECONDS} s); "
        f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB (target {MAX_BYTES / 1e6:.0f} MB); "
        f"maximum fold change error {errors.abs().max():.1%}"
    )
