import numpy as np
import pytest
from scipy import stats

import cellkin as ck
from cellkin.simulate import CellCycles, Dropout, Edits, Synchronous, compose, grow

ONE_BRANCH = ck.Tree.from_newick("(a:2);")


def test_ordered_tape_length_is_truncated_poisson():
    recorder = Edits(sites=40, cassette=4, rate=1 - np.exp(-1), ordered=True)
    is_edited = compose(ONE_BRANCH, recorder, colonies=500).recording.states.reshape(-1, 4) > 0
    assert (is_edited[:, 1:] <= is_edited[:, :-1]).all()
    assert is_edited.mean(axis=0) == pytest.approx(stats.poisson(2).sf(range(4)), abs=0.02)


def test_deletion_fraction_matches_probability_and_spans_adjacent_sites():
    recorder = Edits(sites=300, rate=0.01, outcomes=5, deletion=0.3)
    cassettes = compose(ONE_BRANCH, recorder, colonies=1000).recording.states.reshape(-1, 3)
    edited = cassettes[cassettes.any(axis=1)]
    deleted = edited[edited.max(axis=1) > 5]
    assert len(deleted) / len(edited) == pytest.approx(0.3, abs=0.025)
    # A span of two or three sites always covers the middle one.
    assert ((deleted[:, 1] > 5) & ((deleted[:, 1] == deleted[:, 0]) | (deleted[:, 1] == deleted[:, 2]))).all()


def test_doublet_mixes_whole_cassettes_of_two_cells():
    stages = Synchronous(7), Edits(rate=0.3)
    truth = compose(*stages).recording.states.reshape(128, 10, 3)
    recording = compose(*stages, Dropout(0, doublets=0.3)).recording
    observed = recording.states.reshape(truth.shape)
    is_doublet = recording.metadata["doublet"].to_numpy(bool)
    assert is_doublet.mean() == pytest.approx(0.3, abs=0.12)
    np.testing.assert_array_equal(observed[~is_doublet], truth[~is_doublet])
    for cell in np.flatnonzero(is_doublet):
        matches = (observed[cell] == truth).all(axis=2)
        assert (matches | matches[cell]).all(axis=1).any()
    assert (observed[is_doublet] != truth[is_doublet]).any(axis=2).mean() == pytest.approx(0.5, abs=0.12)


def test_ambiguous_call_lists_true_state_and_survives_csv(tmp_path):
    stages = Synchronous(6), Edits()
    truth = compose(*stages).recording.to_frame().set_index("cell")
    simulation = compose(*stages, Dropout(0, ambiguous=0.1))
    candidates = simulation.recording.ambiguous_states.groupby(["cell", "site"])["state"].agg(set)
    assert len(candidates) / (64 * 30) == pytest.approx(0.1, abs=0.03)
    assert all(len(states) == 2 and truth.at[key] in states for key, states in candidates.items())
    simulation.save(tmp_path)
    stored = ck.read_recording(tmp_path / "readout.csv").ambiguous_states
    assert stored.equals(simulation.recording.ambiguous_states)


def test_growth_variation_makes_trees_less_balanced():
    def compute_depth_sd(growth_sd):
        trees = grow(CellCycles(cells=500, growth_sd=growth_sd), colonies=10).values()
        return np.mean([tree.depth[tree.is_leaf].std() for tree in trees])

    assert compute_depth_sd(0.2) > 1.5 * compute_depth_sd(0)


def test_design_sweeps_crispr_effects():
    sweep = ck.design(cells=40, sites=[6, 60], doublets=[0, 0.5], method="nj", target=0.75)
    accuracy = sweep.table.set_index(["sites", "doublets"])["accuracy"]
    assert accuracy[60, 0] > max(accuracy[60, 0.5], accuracy[6, 0]) + 0.1
    assert sweep.selected_design["sites"] == 60
    with pytest.raises(ck.InputError, match="also pass cells"):
        ck.design(deletion=0.1)
