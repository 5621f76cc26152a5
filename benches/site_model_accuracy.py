"""Accuracy and calibration of the site models, on the simulator of recorder_effects.py.

python benches/site_model_accuracy.py STUDY [--cells 800] [--seeds 4] [--variants NAME...]
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from calibration import compute_calibration_error
from posterior_accuracy import get_clade_supports
from recorder_effects import Design, simulate_colony
from scipy import stats

import cellkin as ck

DELETIONS = Design(deletion_fraction=0.12)
DOUBLETS = Design(doublet_fraction=0.1)
TAPES = Design(cassette_count=12, cassette_size=5, rate=3.0, outcome_count=19, is_ordered=True)
AMBIGUOUS = Design(ambiguous_fraction=0.3)
MISREADS = Design(misread=0.03)


def keep_colony(colony):
    return colony.recording


def remove_doublets(colony):
    frame = colony.recording.to_frame()
    return ck.Characters.from_frame(frame[frame["cell"].isin(colony.singlets)])


def remove_ambiguous_entries(colony):
    cells = colony.recording.to_frame()["cell"].tolist()
    return ck.Characters(pd.DataFrame(colony.recording.states, cells, colony.recording.sites))


NJ = {"method": "nj", "bootstrap": 0}
# For each study and variant: the design, the preparation of its recording, and the options of `reconstruct`.
STUDIES = {
    "deletions": {
        "default": (DELETIONS, keep_colony, {}),
        "no-deletions": (Design(), keep_colony, {}),
        "characters": (DELETIONS, keep_colony, {"site_model": "characters"}),
        "nj": (DELETIONS, keep_colony, NJ),
    },
    "doublets": {
        "default": (DOUBLETS, keep_colony, {}),
        "removed": (DOUBLETS, remove_doublets, {}),
        "disabled": (DOUBLETS, keep_colony, {"fixed": {"doublets": 0}}),
        "both-alleles": (replace(DOUBLETS, has_ambiguous_doublets=True), keep_colony, {}),
        "nj": (DOUBLETS, keep_colony, NJ),
    },
    "tapes": {
        "default": (TAPES, keep_colony, {}),
        "characters": (TAPES, keep_colony, {"site_model": "characters"}),
        "with-doublets": (replace(TAPES, doublet_fraction=0.1), keep_colony, {}),
        "nj": (TAPES, keep_colony, NJ),
    },
    "ambiguous": {
        "default": (AMBIGUOUS, keep_colony, {}),
        "as-missing": (AMBIGUOUS, remove_ambiguous_entries, {}),
    },
    "misreads": {"default": (MISREADS, keep_colony, {}), "nj": (MISREADS, keep_colony, NJ)},
    "growth": {
        "default": (Design(growth_change_probability=0.02), keep_colony, {}),
        "nj": (Design(growth_change_probability=0.02), keep_colony, NJ),
    },
}


def list_singlet_clades(tree, truth, singlets):
    """Return the support of each clade of the singlets, and whether it is true."""
    true_clades = get_clade_supports(truth.subset(singlets))
    supports = {}
    for clade, support in get_clade_supports(tree).items():
        if 1 < len(cells := clade.intersection(singlets)) < len(singlets):
            supports[cells] = np.fmax(support, supports.get(cells, np.nan))
    return [(support, clade in true_clades) for clade, support in supports.items() if not np.isnan(support)]


def compute_doublet_auroc(cells, singlets):
    is_singlet = cells["cell"].isin(singlets)
    doublets, others = (cells["doublet_probability"][mask] for mask in (~is_singlet, is_singlet))
    return stats.mannwhitneyu(doublets, others).statistic / (len(doublets) * len(others))


def evaluate_variant(design, prepare_recording, options, seeds):
    """Return the scores of each seed among the singlets, and the calibration error of their clades."""
    rows = []
    clades = []
    for seed in seeds:
        colony = simulate_colony(design, seed)
        recording = prepare_recording(colony)
        start_time = time.process_time()
        result = ck.reconstruct(recording, **options)
        row = {"seed": seed, "cpu_seconds": time.process_time() - start_time}
        [tree] = result.trees.values()
        singlet_trees = (tree.subset(colony.singlets), colony.truth.subset(colony.singlets))
        count = len(colony.singlets)
        row["rf"] = ck.robinson_foulds(*singlet_trees, normalize=True)
        row["triplet_error"] = ck.triplet_distance(*singlet_trees) / (count * (count - 1) * (count - 2) / 6)
        if result.method == "posterior":
            row["site_model"] = result.model.site_model
            row |= {name: result.model.parameters[name] for name in ("misread", "outliers", "doublets")}
            clades += list_singlet_clades(tree, colony.truth, colony.singlets)
            if len(tree.leaves) > count:
                row["doublet_auroc"] = compute_doublet_auroc(result.cells, colony.singlets)
        rows.append(row)
    return pd.DataFrame(rows), compute_calibration_error(*np.array(clades).T) if clades else np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--cells", type=int, default=800)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--variants", nargs="+")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name in arguments.variants or STUDIES[arguments.study]:
        design, prepare_recording, options = STUDIES[arguments.study][name]
        design = replace(design, cell_count=arguments.cells)
        table, calibration_error = evaluate_variant(design, prepare_recording, options, seeds)
        print(f"{arguments.study}, {name}:\n{table.round(4).to_string(index=False)}")
        print(
            f"mean RF {table['rf'].mean():.3f}; triplet error: mean {table['triplet_error'].mean():.3f}, "
            f"median {table['triplet_error'].median():.3f}; calibration error {calibration_error:.3f}\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
