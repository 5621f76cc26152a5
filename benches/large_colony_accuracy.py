"""The table of docs/large-colonies.md: the default command on one large colony, beside FastTree.

python -m benches.large_colony_accuracy CELL_COUNT [SEED...] [--no-fasttree]
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cellkin as ck
from benches.calibration import compute_calibration_error
from benches.large_colony_data import run_fasttree, write_colony
from benches.test_throughput import measure_command


def hash_clades(tree):
    """Return for each node the sum of the hashes of its leaves' names."""
    sums = np.cumulative_sum(pd.util.hash_array(np.array(tree.leaves, object)), include_initial=True)
    starts = np.cumsum(tree.is_leaf) - tree.is_leaf
    return sums[starts + tree.size] - sums[starts]


def score_tree(tree, truth):
    scores = {
        "rf": ck.robinson_foulds(tree, truth, normalize=True),
        "triplet_error": ck.triplet_distance(tree, truth) / math.comb(len(truth.leaves), 3),
    }
    if (has_support := ~np.isnan(tree.support)).any():
        is_true = np.isin(hash_clades(tree)[has_support], hash_clades(truth))
        scores["calibration_error"] = compute_calibration_error(tree.support[has_support], is_true)
    return scores


def compare_methods(cell_count, seed, *, runs_fasttree=True):
    """Return the CPU time and the errors of each method on one simulated colony."""
    with tempfile.TemporaryDirectory() as directory:
        matrix_path, truth_path = write_colony(cell_count, seed, directory)
        [truth] = ck.read_trees(truth_path).values()
        usage = measure_command("reconstruct", matrix_path, "--out", Path(directory, "run"))
        result = ck.load(Path(directory, "run"))
        scores = score_tree(*result.trees.values(), truth)
        rows = {"default": usage._asdict() | scores | {"converged": result.colonies["converged"][0]}}
        if runs_fasttree:
            tree, cpu_seconds = run_fasttree(matrix_path)
            rows["FastTree"] = {"cpu_seconds": cpu_seconds} | score_tree(tree, truth)
    return pd.DataFrame.from_dict(rows, orient="index")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cell_count", type=int)
    parser.add_argument("seeds", type=int, nargs="*", default=[1])
    parser.add_argument("--no-fasttree", action="store_true")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        table = compare_methods(arguments.cell_count, seed, runs_fasttree=not arguments.no_fasttree)
        print(f"seed {seed}\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
