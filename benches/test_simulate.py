import time

import castorbind.legacy
import msprime
import numpy as np
import pytest
import tskit

import cellkin as ck

LEAF_COUNT = 10_000
SITE_COUNT = 40
SEED = 31


def test_sparse_tree_is_faster_than_castor(compare_timings):
    # A Yule process: tip count, no time limits, birth and death rates (intercept, factor, exponent), and no
    # time-varying rates.
    yule_arguments = (
        LEAF_COUNT,
        -1,
        -1,
        -1,
        0,
        0.5,
        1,
        0,
        0,
        1,
        [],
        [],
        [],
        False,
        True,
        2,
        False,
        True,
        False,
        False,
    )
    assert castorbind.legacy.generate_random_tree(*yule_arguments)["Ntips"] == LEAF_COUNT
    trees = compare_timings(
        lambda: ck.simulate.grow(ck.simulate.Sparse(LEAF_COUNT), seed=SEED, threads=1),
        lambda: castorbind.legacy.generate_random_tree(*yule_arguments),
        target=2,
        rounds=100,
    )
    assert len(trees["colony1"].leaves) == LEAF_COUNT


@pytest.mark.parametrize("rate", [0.002, 0.05])
@pytest.mark.parametrize("tree_source", ["given", "grown"])
def test_compose_is_faster_than_msprime(compare_timings, rate, tree_source):
    """Both mutate the same tree at the same rate. msprime is given it; cellkin is too, or else grows it."""
    genealogy = ck.simulate.CellCycles(cells=LEAF_COUNT)
    recorder = ck.simulate.Edits(sites=SITE_COUNT, rate=rate)
    tree = ck.simulate.grow(genealogy, seed=SEED)["colony1"]
    tables = tskit.TableCollection(SITE_COUNT)
    node_ages = np.where(tree.is_leaf, 0, tree.root_distance.max() - tree.root_distance)
    tables.nodes.set_columns(tree.is_leaf.astype(np.uint32), node_ages)
    for child, parent in enumerate(tree.parent[1:], 1):
        tables.edges.add_row(0, SITE_COUNT, parent, child)
    tables.sort()
    tree_sequence = tables.tree_sequence()

    def simulate_genotypes():
        return msprime.sim_mutations(tree_sequence, rate=rate, random_seed=SEED).genotype_matrix()

    assert simulate_genotypes().shape == (SITE_COUNT, LEAF_COUNT)
    simulation = compare_timings(
        lambda: ck.simulate.compose(
            tree if tree_source == "given" else genealogy, recorder, seed=SEED, threads=1
        ),
        simulate_genotypes,
        target=2,
        rounds=30,
    )
    assert simulation.recording.states.shape == (LEAF_COUNT, SITE_COUNT)


def test_design_time_for_400_designs(record_measurement):
    start_time = time.perf_counter()
    sweep = ck.design(
        barcodes=range(5, 45, 2), collapse=np.linspace(0.02, 0.4, 20), method="pairing", threads=2
    )
    assert len(sweep.table) == 400
    record_measurement(
        f"{time.perf_counter() - start_time:.1f} s for 1,000 colonies each, 5 to 43 barcodes (target 20)"
    )
