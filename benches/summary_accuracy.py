"""The figures of docs/summary-tree.md, under default settings.

python benches/summary_accuracy.py tumors
python benches/summary_accuracy.py times SITE_COUNT [SEED...]

If CONVEXML_PYTHON names the interpreter of an environment with `convexml`, `times` also runs that.
"""

import json
import os
import subprocess
import sys

import numpy as np
from large_colony_data import Design, simulate_colony
from public_datasets import DATA_DIRECTORY

import cellkin as ck

TUMORS = ("3513_NT_T1_Fam", "3724_NT_All")
MIN_EDIT_CELL_COUNT = 10
MIN_JACCARD_INDEX = 0.9
CELL_COUNT = 1000
PAIR_COUNT = 20_000
CONVEXML_PROGRAM = """
import json, sys
from convexml import convexml
print(convexml(**json.load(sys.stdin), compute_data_log_likelihood_after_solving=False)["tree_newick"])
"""


def count_matched_edits(tree, recording):
    """Count the frequent edits that match a clade among the cells observed at their site, and all of them."""
    rows = dict(zip(recording.cells, recording.states, strict=True))
    starts = np.cumsum(tree.is_leaf) - tree.is_leaf

    def count_by_clade(is_included):
        counts = np.concatenate([[0], np.cumsum(is_included)])
        return counts[starts + tree.size] - counts[starts]

    is_matched = []
    for column in np.array([rows[cell] for cell in tree.leaves]).T:
        observed_counts = count_by_clade(column >= 0)
        for state in np.flatnonzero(np.bincount(column[column > 0]) >= MIN_EDIT_CELL_COUNT):
            overlaps = count_by_clade(column == state)
            is_matched.append(
                (overlaps / (overlaps[0] + observed_counts - overlaps)).max() > MIN_JACCARD_INDEX
            )
    return sum(is_matched), len(is_matched)


def evaluate_tumors():
    for tumor in TUMORS:
        recording = ck.read_recording(DATA_DIRECTORY / f"crispr/{tumor}_character_matrix.txt")
        tree_sets = {
            "published": ck.read_trees(DATA_DIRECTORY / f"crispr/{tumor}_tree.nwk"),
            "parsimony": ck.reconstruct(recording, method="parsimony").trees,
            "posterior": ck.reconstruct(recording).trees,
        }
        for name, trees in tree_sets.items():
            [tree] = trees.values()
            matched_count, edit_count = count_matched_edits(tree, recording)
            score = ck.parsimony_score(tree, recording)
            print(
                f"{tumor} {name:10} parsimony {score:6.0f}  matched {matched_count} of {edit_count}",
                flush=True,
            )


def find_mrcas(tree, cells, pairs):
    nodes = dict(zip(tree.leaves, np.flatnonzero(tree.is_leaf), strict=True))
    return tree.find_mrcas(*np.array([nodes[cell] for cell in cells])[pairs])


def compute_mrca_times(tree, cells, pairs):
    return tree.root_distance[find_mrcas(tree, cells, pairs)] / tree.root_distance.max()


def run_convexml(tree, recording):
    """Date `tree` with ConvexML. The added root is the founder, so that the stem is estimated too."""
    topology = ck.Tree.from_parents(
        [-1, *(tree.parent + 1)], ["", *(f"n{name}" if name else "" for name in tree.names)]
    )
    sequences = {
        f"n{cell}": row.tolist() for cell, row in zip(recording.cells, recording.states, strict=True)
    }
    process = subprocess.run(
        [os.environ["CONVEXML_PYTHON"], "-I", "-c", CONVEXML_PROGRAM],
        input=json.dumps({"tree_newick": topology.to_newick(), "leaf_sequences": sequences}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    dated = ck.Tree.from_newick(process.stdout.splitlines()[-1])
    return ck.Tree.from_parents(dated.parent, [name[1:] for name in dated.names], length=dated.length)


def evaluate_times(site_count, *seeds):
    """Print the errors of the MRCA times of random pairs of cells, and the coverage of their intervals."""
    for seed in map(int, seeds or [1]):
        colony = simulate_colony(CELL_COUNT, seed, Design(cassette_count=int(site_count) // 3))
        recording = ck.Characters(colony.matrix)
        pairs = np.random.default_rng(seed).integers(CELL_COUNT, size=(2, PAIR_COUNT))
        pairs = pairs[:, pairs[0] != pairs[1]]
        true_times = compute_mrca_times(colony.tree, recording.cells, pairs)
        result = ck.reconstruct(recording, binary=True)
        [tree] = result.trees.values()
        rows = result.clades.set_index("node").loc[find_mrcas(tree, recording.cells, pairs)]
        coverage = np.mean((rows["time_lower"] <= true_times) & (true_times <= rows["time_upper"]))
        trees = {"posterior": tree}
        if "CONVEXML_PYTHON" in os.environ:
            trees["ConvexML"] = run_convexml(tree, recording)
        line = f"{site_count} sites, seed {seed}: coverage {coverage:.2f}"
        for name, dated_tree in trees.items():
            errors = compute_mrca_times(dated_tree, recording.cells, pairs) - true_times
            line += f"; {name} bias {errors.mean():+.3f}, absolute error {np.abs(errors).mean():.3f}"
        print(line, flush=True)


if __name__ == "__main__":
    {"tumors": evaluate_tumors, "times": evaluate_times}[sys.argv[1]](*sys.argv[2:])
