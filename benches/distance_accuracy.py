"""Error of each distance metric and parsimony cost model on the public data. Lower is better."""

import numpy as np
from public_datasets import load_intmemoir, load_laml_replicates

import cellkin as ck

METRICS = ("weighted-hamming", "hamming")
OPTION_SETS = [
    *({"method": method, "metric": metric} for method in ("nj", "upgma") for metric in METRICS),
    *({"method": "parsimony", "costs": costs} for costs in ("irreversible", "fitch")),
]


def compute_mean_scores(dataset, options):
    trees = ck.reconstruct(dataset.recording, bootstrap=0, **options).trees
    return ck.compare(trees, dataset.truth).summary["mean"]


def main():
    intmemoir = load_intmemoir()
    laml_replicates = load_laml_replicates().values()
    print(f"{'':26} intMEMOIR RF / triplet   LAML RF")
    for options in OPTION_SETS:
        rf_score, triplet_score = compute_mean_scores(intmemoir, options)[["dream_rf", "dream_triplet"]]
        laml_rf = np.mean(
            [compute_mean_scores(dataset, options)["unrooted_rf_normalized"] for dataset in laml_replicates]
        )
        print(f"{' '.join(options.values()):26} {rf_score:12.3f} / {triplet_score:.3f} {laml_rf:11.3f}")


if __name__ == "__main__":
    main()
