import pickle

import pandas as pd
import pytest

import cellkin as ck
from cellkin.io.run_directory import RunDirectory
from cellkin.simulate import CellCycles, Dropout, Edits, Synchronous, colonies, compose, experiment, grow


def test_simulated_colony_depends_only_on_seed_and_index():
    large_batch = colonies(300, seed=9, threads=2)
    small_batch = colonies(70, seed=9, threads=1)
    newick = small_batch.trees.to_newick()
    assert large_batch.recording.take(range(70)).to_frame().equals(small_batch.recording.to_frame())
    assert large_batch.trees.select(small_batch.trees).to_newick() == newick
    assert colonies(70, seed=10).trees.to_newick() != newick
    assert grow(Synchronous(), colonies=70, seed=9).to_newick() == newick


def test_simulation_round_trips_through_save_and_pickle(tmp_path):
    simulation = compose(CellCycles(duration=3, death=0.1), Edits(), Dropout(), colonies=5)
    simulation.save(tmp_path)
    for restored in (ck.load(tmp_path), pickle.loads(pickle.dumps(simulation))):
        assert restored.trees.to_newick() == simulation.trees.to_newick()
        assert restored.recording.to_frame().equals(simulation.recording.to_frame())
        pd.testing.assert_frame_equal(restored.colonies, simulation.colonies)
    assert (ck.read_recording(tmp_path / "readout.csv").states == simulation.recording.states).all()


def test_write_simulation_in_chunks_equals_single_simulation(tmp_path):
    model = experiment.Experiment(Synchronous(), Edits(sites=4))
    chunks = (model.simulate_colonies(indices, 0, 1) for indices in (range(2), range(2, 5)))
    with RunDirectory(tmp_path / "chunked") as run:
        experiment.write_simulation(chunks, run)
    model.simulate_colonies(range(5), 0, 1).save(tmp_path / "single")
    for file_name in ("readout.csv", "truth.nwk", "colonies.csv"):
        assert (tmp_path / "chunked" / file_name).read_text() == (tmp_path / "single" / file_name).read_text()
    assert ck.load(tmp_path / "chunked").recording.states.shape == (40, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compose(CellCycles(duration=100), Edits()), "above the limit .* reduce duration"),
        (lambda: compose(ck.Tree.from_newick("(a,a);"), Edits()), "leaf names are empty or duplicated"),
        (lambda: compose(ck.Tree.from_newick("(a:-1,b:1);"), Edits()), "a branch length is negative"),
        (lambda: compose(grow(Synchronous(), colonies=2), Edits(), colonies=3), r"trees in genealogy \(2\)"),
        (lambda: compose(Edits(), Synchronous()), "genealogy must be"),
        (lambda: compose(Synchronous(), Dropout()), "recorder must be"),
        (lambda: compose(Synchronous(), Edits(), Edits()), "readout must be"),
    ],
)
def test_compose_rejects_invalid_arguments(call, message):
    with pytest.raises(ck.InputError, match=message):
        call()
