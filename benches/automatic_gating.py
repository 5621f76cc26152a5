"""Accuracy of the automatic gates on simulated raw tubes: `python -m benches.automatic_gating`.

Each experiment has an undivided control, a stimulated tube and an unstimulated one, and is analyzed with the
defaults. The fold change is compared with that of the tube's live single cells.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cellkin as ck
from tests.reference.fcs import write_fcs
from tests.reference.raw_tubes import simulate_label, simulate_raw_tube

PROPORTIONS = [0.04, 0.08, 0.16, 0.30, 0.27, 0.15]
SEED_COUNT = 10
CLEAN = {"debris": 0, "dead": 0, "doublets": 0}
# The options of `simulate_raw_tube`, with the size of divided cells and the number of cells per tube.
SCENARIOS = {
    "20% debris, 15% dead, 5% doublets": {},
    "divided cells do not grow": {"blast_size": 1},
    "divided cells grow 2.5-fold": {"blast_size": 2.5},
    "pulse width grows steeply with size": {"blast_size": 2, "width_exponent": 0.5},
    "broad size distribution": {"size_sd": 0.28},
    "debris overlaps the cells": {"debris_size": 20_000, "debris_sd": 0.5},
    "70% debris": {"debris": 0.7, "dead": 0.05, "doublets": 0.02},
    "60% dead": {"debris": 0.1, "dead": 0.6, "doublets": 0.02},
    "noisy pulse height": {"pulse_sd": 0.1},
    "doublets of any overlap": {"max_doublet_overlap": 1},
    "1,000 cells per tube": {"cell_count": 1000},
    "already gated": CLEAN,
    "already gated, 2.5-fold growth": CLEAN | {"blast_size": 2.5, "width_exponent": 0.5},
}


def measure_experiment(directory, seed, *, blast_size=1.6, cell_count=12_000, **options):
    rng = np.random.default_rng(seed)
    files = []
    truths = []
    for index, proportions in enumerate(([1], [1], PROPORTIONS)):
        label, generations = simulate_label(rng, proportions, cell_count)
        factors = np.where(generations > 0, blast_size, 1)
        channels, truth = simulate_raw_tube(rng, label, size_factors=factors, **options)
        files.append(write_fcs(directory / f"{index}.fcs", channels))
        truths.append(truth)
    tubes = list(map(ck.cytometry.read_fcs, files))
    strategy = ck.cytometry.fit_gates(tubes, channel="FITC-A")
    mask = np.concatenate([strategy.compute_masks(tube).all(axis=1) for tube in tubes])
    truth = np.concatenate(truths)
    sheet = pd.DataFrame({"file": files, "role": ["control", "sample", "sample"]})
    replicates = ck.dilution.fit_sheet(sheet, "FITC-A", dirichlet=False).replicates
    return {
        "cells kept": mask[truth >= 0].mean(),
        **{
            f"{name} kept": mask[truth == code].mean() if (truth == code).any() else np.nan
            for code, name in ((-1, "debris"), (-2, "dead"), (-3, "doublets"))
        },
        "fold error": replicates["fold_change"][1] * np.mean(0.5**generations) - 1,
        "unstimulated divided": replicates["percent_divided"][0] / 100,
    }


def main():
    rows = {}
    for name, options in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as directory:
            table = pd.DataFrame(
                measure_experiment(Path(directory), seed, **options) for seed in range(SEED_COUNT)
            )
        maxima = table[["fold error", "unstimulated divided"]].abs().max().add_prefix("largest ")
        rows[name] = {**table.mean(), **maxima}
    print(f"Percentages, as means over {SEED_COUNT} seeds")
    print((100 * pd.DataFrame(rows).T).round(2).to_string())


if __name__ == "__main__":
    main()
