"""The posterior of colonies that are built by stepwise addition."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.simulate import CellCycles, Dropout, Edits, Synchronous, compose
from tests.reference.trees import get_leaf_sets

pytestmark = pytest.mark.slow

# A given model saves each test the time of estimating one.
PARAMETERS = {"rate": 1.0, "divisions": 9.5, "sampled": 1.0, "dropout": 0.1, "silencing": 0.1, "diversity": 8}


class LargeRun(NamedTuple):
    result: object
    tree: ck.Tree
    true_tree: ck.Tree
    progress_values: list[float]


@pytest.fixture(scope="module")
def model():
    template = ck.reconstruct(ck.Characters(np.eye(2, dtype=int))).model
    return replace(template, parameters={**template.parameters, **PARAMETERS}, sites={})


@pytest.fixture(scope="module")
def run(model):
    simulation = compose(CellCycles(cells=700), Edits(silencing=0.01), Dropout(0.1), seed=1)
    progress_values = []
    result = ck.reconstruct(simulation.recording, model=model, progress=progress_values.append)
    return LargeRun(result, *result.trees.values(), *simulation.trees.values(), progress_values)


def test_large_colony_has_25_percent_less_error_than_neighbor_joining(run):
    [baseline] = ck.reconstruct(run.result.recording, method="nj").trees.values()
    error = ck.robinson_foulds(run.tree, run.true_tree, normalize=True)
    assert error < 0.75 * ck.robinson_foulds(baseline, run.true_tree, normalize=True)
    assert run.result.colonies["confidence"][0] == pytest.approx(1 - error, abs=0.04)


def test_large_colony_has_calibrated_support(run):
    true_clades = set(map(frozenset, get_leaf_sets(run.true_tree)))
    is_true = np.array([frozenset(clade) in true_clades for clade in get_leaf_sets(run.tree)])
    support = run.tree.support
    for is_in_bin in ((support >= 0.5) & (support < 0.9), support >= 0.9):
        assert is_true[is_in_bin].mean() == pytest.approx(support[is_in_bin].mean(), abs=0.1)


def test_large_colony_is_ultrametric_and_has_ancestral_states(run):
    assert run.tree.length.min() >= 0
    assert np.ptp(run.tree.root_distance[run.tree.is_leaf]) < 1e-2
    states = run.result.ancestral_states()
    assert len(states) == 30 * (~run.tree.is_leaf).sum()
    assert states["probability"].median() > 0.95


def test_large_colony_reports_intermediate_progress(run):
    assert run.progress_values == sorted(run.progress_values)
    assert any(0.1 < fraction < 0.9 for fraction in run.progress_values)


def test_keyboard_interrupt_cancels_large_run(run, model):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ck.reconstruct(run.result.recording, model=model, progress=raise_interrupt)


def test_identical_cells_share_a_parent_for_any_thread_count_and_row_order(model):
    rows = np.unique(compose(CellCycles(cells=200), Edits(sites=12, rate=0.2)).recording.states, axis=0)
    states = pd.DataFrame(np.repeat(rows, [3000, 2000] + [4] * (len(rows) - 2), axis=0)).rename(index=str)
    options = {"model": model, "sampler": SamplerSettings(sampling_sweeps=4, max_disagreement=1)}
    result = ck.reconstruct(ck.Characters(states), threads=3, **options)
    [tree] = result.trees.values()
    assert sorted(tree.leaves) == sorted(states.index)
    parents = pd.Series(tree.parent[tree.is_leaf], tree.leaves)
    assert (parents.groupby([states[site] for site in states]).nunique() == 1).all()

    assert ck.reconstruct(ck.Characters(states[::-1]), threads=1, **options).trees == result.trees
    [(trees, weights)] = result.samples(draws=3).values()
    assert [len(tree.leaves) for tree in trees] == [len(states)] * 3
    assert weights.sum() == pytest.approx(1)


def test_large_synchronous_colony_has_25_percent_less_error_than_neighbor_joining():
    simulation = compose(Synchronous(10), Edits(silencing=0.01), Dropout(0.1), missing=400, seed=1)
    [tree] = ck.reconstruct(simulation.recording, generations=10).trees.values()
    [baseline] = ck.reconstruct(simulation.recording, method="nj").trees.values()
    [true_tree] = simulation.trees.values()
    assert set(tree.depth[tree.is_leaf]) == {10}
    assert ck.robinson_foulds(tree, true_tree) < 0.75 * ck.robinson_foulds(baseline, true_tree)
    assert ck.relationship_accuracy(tree, true_tree) > 0.98
