"""Time and memory of the tree analyses at their target sizes.

Run ``python -m benches.analysis_scale genes`` or ``python -m benches.analysis_scale cells``.
"""

import argparse
import resource
import time

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import cellkin as ck
from tests.reference.tumors import simulate_tumor


def measure(name, analyze):
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    result = analyze()
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{name:<16}{time.perf_counter() - start_time:7.1f} s"
        f"{time.process_time() - start_cpu_time:7.1f} CPU s{peak_gigabytes:7.2f} GB peak of the process",
        flush=True,
    )
    return result


def simulate_tree(rng, cell_count):
    """Simulate a clone with a driver and at least `cell_count` cells, and keep exactly that many."""
    tumor = simulate_tumor(rng, 2 * cell_count, sampling_fraction=1, cycle_shape=10, driver_fitness=1.3)
    return tumor.build_tree().subset(rng.choice(tumor.cells, cell_count, replace=False).tolist())


def measure_heritability(rng, cell_count, gene_count, density):
    """Every tenth cell expresses the same genes as the previous leaf, so that modules are computed too."""
    tree = simulate_tree(rng, cell_count)
    row_size = round(density * gene_count)
    stride = gene_count // row_size
    indices = rng.integers(stride, size=(cell_count, row_size), dtype=np.int32)
    indices += np.arange(row_size, dtype=np.int32) * stride
    indices[1::10] = indices[::10]
    offsets = np.arange(cell_count + 1, dtype=np.int32) * row_size
    matrix = sparse.csr_matrix((rng.random(indices.size, np.float32), indices.ravel(), offsets))
    adata = anndata.AnnData(matrix, obs=pd.DataFrame(index=tree.leaves))
    measure(
        "input", lambda: print(f"{matrix.shape}, {(matrix.data.nbytes + matrix.indices.nbytes) / 1e9:.1f} GB")
    )
    measure("heritability", lambda: ck.analysis.compute_heritability(tree, adata))


def measure_all_analyses(rng, cell_count):
    tree = measure("input", lambda: simulate_tree(rng, cell_count))
    table = pd.DataFrame(rng.normal(size=(cell_count, 2)).cumsum(axis=0), columns=["x", "y"])
    table = table.assign(cell=tree.leaves, fate=rng.choice(list("abcde"), cell_count))
    measure("expansions", lambda: ck.analysis.detect_expansions(tree))
    measure("growth", lambda: ck.analysis.estimate_growth(tree))
    measure("clades", lambda: ck.analysis.assign_clades(tree, count=100))
    measure("distances", lambda: ck.analysis.compute_tree_distances(tree))
    measure("spatial", lambda: ck.analysis.estimate_spatial_spread(tree, table))
    measure("coupling", lambda: ck.analysis.compute_fate_coupling(tree, table, column="fate"))
    measure("neighbors", lambda: ck.analysis.find_tree_neighbors(tree))
    measure("heritability", lambda: ck.analysis.compute_heritability(tree, table))
    measure("fitness", lambda: ck.analysis.estimate_fitness(tree))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["genes", "cells"])
    if parser.parse_args().size == "genes":
        measure_heritability(np.random.default_rng(0), 100_000, 20_000, 0.1)
    else:
        measure_all_analyses(np.random.default_rng(0), 1_000_000)
