"""The posterior of a colony that is sampled as subproblems: its accuracy, its workers and its checkpoints."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import cellkin as ck
from cellkin import _core
from cellkin.reconstruction import subproblems
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.simulate import CellCycles, Dropout, Edits, compose
from tests.reference.trees import get_leaf_sets

pytestmark = pytest.mark.slow

CELL_COUNT = _core.posterior.MAX_UNPARTITIONED_CELLS + 100
SAMPLER = SamplerSettings(burn_in_sweeps=2, sampling_sweeps=8, max_disagreement=1)
SAMPLER_ARGUMENTS = ("--burn-in", "2", "--sweeps", "8", "--max-disagreement", "1")
# Runs the command with a checkpoint after every round, and kills it after as many as its first argument says.
LAUNCHER = """
import itertools, os, runpy, signal, sys
from cellkin.reconstruction import subproblems

max_count, counts = int(sys.argv.pop(1)), itertools.count(1)
save_checkpoint = subproblems.ColonyScheduler.save_checkpoint

def save_and_count(*arguments):
    save_checkpoint(*arguments)
    print("checkpoint saved", flush=True)
    if next(counts) == max_count:
        os.kill(os.getpid(), signal.SIGKILL)

subproblems.CHECKPOINT_INTERVAL_SECONDS = 0
subproblems.ColonyScheduler.save_checkpoint = save_and_count
runpy.run_module("cellkin", run_name="__main__")
"""


@pytest.fixture(scope="module")
def simulation():
    return compose(CellCycles(cells=CELL_COUNT), Edits(sites=30, silencing=0.01), Dropout(0.05), seed=1)


@pytest.fixture(scope="module")
def result(simulation):
    return ck.reconstruct(simulation.recording, sampler=SAMPLER)


def reconstruct_again(result, **options):
    return ck.reconstruct(result.recording, model=result.model, sampler=SAMPLER, **options)


def assert_results_equal(actual, expected):
    assert actual.trees.to_newick() == expected.trees.to_newick()
    assert actual.stored_draws.equals(expected.stored_draws)
    pd.testing.assert_frame_equal(actual.cells, expected.cells)


def test_subproblems_give_accurate_tree_and_calibrated_support(simulation, result):
    [tree], [true_tree] = result.trees.values(), simulation.trees.values()
    [baseline] = ck.reconstruct(simulation.recording, method="parsimony").trees.values()
    assert ck.robinson_foulds(tree, true_tree) < 0.85 * ck.robinson_foulds(baseline, true_tree)
    true_clades = set(map(frozenset, get_leaf_sets(true_tree)))
    is_true = np.array([frozenset(clade) in true_clades for clade in get_leaf_sets(tree)])
    for is_in_bin in ((tree.support >= 0.5) & (tree.support < 0.9), tree.support >= 0.9):
        assert is_true[is_in_bin].mean() == pytest.approx(tree.support[is_in_bin].mean(), abs=0.07)


def test_draws_are_binary_and_have_true_lineage_counts(simulation, result):
    def count_lineages(tree):
        times = tree.root_distance[~tree.is_leaf] / tree.root_distance.max()
        return np.array([1 + (times < time).sum() for time in (0.5, 0.7, 0.85)])

    [(trees, _)] = result.samples(draws=2).values()
    expected = count_lineages(*simulation.trees.values())
    for tree in trees:
        assert len(tree.parent) == 2 * len(tree.leaves) - 1
        np.testing.assert_allclose(np.log2(count_lineages(tree)), np.log2(expected), atol=0.6)


def test_process_pool_gives_local_result(result):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_results_equal(reconstruct_again(result, executor=pool, threads=1), result)


def test_dask_with_lost_worker_gives_local_result(result):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        workers = [next(iter(cluster.workers.values()))]

        def kill_worker(fraction):
            if fraction > 0.5 and workers:
                os.kill(workers.pop().pid, signal.SIGTERM)

        assert_results_equal(reconstruct_again(result, executor=client, progress=kill_worker), result)
        assert not workers


def test_executor_error_is_raised(result, monkeypatch):
    def raise_error(*_):
        raise MemoryError("worker")

    monkeypatch.setattr(subproblems, "_solve_subproblem", raise_error)
    with ThreadPoolExecutor(1) as pool, pytest.raises(MemoryError, match="worker"):
        reconstruct_again(result, executor=pool)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_command_after_sigkill_resumes_from_checkpoint_of_chains(result, tmp_path):
    result.recording.to_frame().to_csv(tmp_path / "readout.csv", index=False)
    result.model.save(tmp_path / "model.json")

    def count_checkpoints(output_name, max_count):
        arguments = ("reconstruct", "readout.csv", "--model", "model.json", "--out", output_name)
        command = [sys.executable, "-c", LAUNCHER, str(max_count), *arguments, *SAMPLER_ARGUMENTS]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert process.returncode == (-signal.SIGKILL if max_count else 0), process.stderr
        return process.stdout.count("checkpoint saved")

    assert count_checkpoints("resumed", 5) == 5
    assert count_checkpoints("resumed", 0) == count_checkpoints("uninterrupted", 0) - 5
    for name in ("trees.nwk", "clades.csv", "draws.arrow"):
        assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "uninterrupted" / name).read_bytes()


def test_topology_is_kept_in_every_draw(simulation, result):
    topology = ck.reconstruct(simulation.recording, method="parsimony").trees
    dated = ck.reconstruct(
        result.recording, model=result.model, sampler=replace(SAMPLER, sampling_sweeps=2), topology=topology
    )
    expected = set(map(frozenset, get_leaf_sets(*topology.values())))
    [(trees, _)] = dated.samples(draws=2).values()
    assert all(expected <= set(map(frozenset, get_leaf_sets(tree))) for tree in trees)
