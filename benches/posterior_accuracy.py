"""Accuracy of every method, and calibration of the posterior, on the public data.

python benches/posterior_accuracy.py intmemoir|dream2|laml [METHOD...]
python benches/posterior_accuracy.py overconfidence
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from calibration import SUPPORT_BIN_COUNT, compute_calibration_error
from public_datasets import DATA_DIRECTORY, load_dream2, load_intmemoir, load_laml_replicates

import cellkin as ck

METHOD_OPTIONS = {
    "posterior": {},
    "posterior-binary": {"binary": True},
    **{name: {"method": name, "bootstrap": 0} for name in ("nj", "upgma", "pairing", "parsimony")},
}
# The parameters that disable each component of the error model when they are fixed at 0.
ERROR_COMPONENTS = {
    "rates": ("colony_spread", "cell_spread"),
    "misreads": ("misread",),
    "outliers": ("outliers",),
}
MIN_HIGH_SUPPORT = 0.9
# The name of a LAML replicate is its condition followed by a suffix such as "p01".
REPLICATE_SUFFIX_LENGTH = 3


def get_clade_supports(tree):
    """Return the support of each nontrivial clade, keyed by its leaf names."""
    leaf_sets = [{name} if is_leaf else set() for name, is_leaf in zip(tree.names, tree.is_leaf, strict=True)]
    for node in range(len(leaf_sets) - 1, 0, -1):
        leaf_sets[tree.parent[node]] |= leaf_sets[node]
    return {
        frozenset(leaf_set): support
        for leaf_set, support in zip(leaf_sets, tree.support, strict=True)
        if 1 < len(leaf_set) < len(leaf_sets[0])
    }


def build_clade_table(trees, truth):
    """Return one row per estimated clade: its support, and whether the true tree has it."""
    rows = []
    for colony, tree in trees.items():
        true_clades = get_clade_supports(truth[colony])
        rows += [(support, clade in true_clades) for clade, support in get_clade_supports(tree).items()]
    return pd.DataFrame(rows, columns=["support", "is_true"])


def print_calibration(clade_table):
    bin_edges = np.linspace(0, 1, SUPPORT_BIN_COUNT + 1)
    bins = pd.cut(clade_table["support"], bin_edges, include_lowest=True).rename("bin")
    table = clade_table.groupby(bins, observed=True).agg(
        clade_count=("is_true", "size"), mean_support=("support", "mean"), true_fraction=("is_true", "mean")
    )
    print(table.round(3))
    print(
        f"calibration error {compute_calibration_error(clade_table['support'], clade_table['is_true']):.3f}"
    )


def time_reconstruction(recording, method):
    """Return the trees and the elapsed seconds."""
    start_time = time.perf_counter()
    trees = ck.reconstruct(recording, **METHOD_OPTIONS[method]).trees
    return trees, time.perf_counter() - start_time


def format_dream_scores(trees, truth):
    means = ck.compare(trees, truth).summary["mean"]
    return f"RF {means['dream_rf']:.3f}  triplet {means['dream_triplet']:.3f}"


def evaluate_dream_dataset(load_dataset, *methods):
    recording, truth = load_dataset()
    for method in methods or METHOD_OPTIONS:
        trees, seconds = time_reconstruction(recording, method)
        print(f"{method:17} {format_dream_scores(trees, truth)}  {seconds:5.1f} s")
        if method == "posterior":
            print_calibration(build_clade_table(trees, truth))


def evaluate_laml(*methods):
    replicates = load_laml_replicates()
    published = pd.read_csv(DATA_DIRECTORY / "laml/published_rf.csv", index_col="replicate")
    rf_table = published.add_suffix(" (published)")
    for method in methods or METHOD_OPTIONS:
        max_seconds = 0
        clade_tables = []
        for name, (recording, truth) in replicates.items():
            trees, seconds = time_reconstruction(recording, method)
            rf_table.loc[name, method] = ck.robinson_foulds(
                trees[name], truth[name], rooted=False, normalize=True
            )
            max_seconds = max(max_seconds, seconds)
            clade_tables.append(build_clade_table(trees, truth))
        print(f"{method:17} RF {rf_table[method].mean():.3f}  slowest replicate {max_seconds:.1f} s")
        if method == "posterior":
            print_calibration(pd.concat(clade_tables))
    means_by_condition = rf_table.groupby(rf_table.index.str[:-REPLICATE_SUFFIX_LENGTH]).mean().T
    print(means_by_condition.assign(all=rf_table.mean()).round(3))


def evaluate_overconfidence():
    """Print the precision of high-support clades with none, each one, and all of the error components."""
    recording, truth = load_intmemoir()
    for enabled_components in ([], *([name] for name in ERROR_COMPONENTS), list(ERROR_COMPONENTS)):
        fixed_parameters = {
            parameter: 0
            for name, parameters in ERROR_COMPONENTS.items()
            if name not in enabled_components
            for parameter in parameters
        }
        trees = ck.reconstruct(recording, fixed=fixed_parameters).trees
        clade_table = build_clade_table(trees, truth)
        supported = clade_table[clade_table["support"] >= MIN_HIGH_SUPPORT]
        print(
            f"{', '.join(enabled_components) or 'none':28} {len(supported)} clades, "
            f"support {supported['support'].mean():.2f}, true {supported['is_true'].mean():.2f}; "
            f"{format_dream_scores(trees, truth)}"
        )


if __name__ == "__main__":
    evaluations = {
        "intmemoir": partial(evaluate_dream_dataset, load_intmemoir),
        "dream2": partial(evaluate_dream_dataset, load_dream2),
        "laml": evaluate_laml,
        "overconfidence": evaluate_overconfidence,
    }
    evaluations[sys.argv[1]](*sys.argv[2:])
