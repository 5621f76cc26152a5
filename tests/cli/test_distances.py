import pandas as pd
import pytest

import cellkin as ck


def test_distances_of_run_colony_match_python_matrix(run_cellkin, tmp_path):
    recording = ck.simulate.colonies(3).recording
    ck.reconstruct(recording, method="nj", bootstrap=0).save(tmp_path / "run")
    run_cellkin("distances", "run", "--colony", "colony2", "--out", "out")
    expected = ck.distances(recording["colony2"]).to_frame()
    assert pd.read_csv(tmp_path / "out/matrix.csv", index_col=0).to_numpy() == pytest.approx(
        expected.to_numpy()
    )
    pairs = pd.read_csv(tmp_path / "out/distances.csv")
    assert len(pairs) == 28
    assert pairs["distance"].tolist() == pytest.approx(
        [expected.loc[row.first, row.second] for row in pairs.itertuples()]
    )


def test_distances_of_readout_has_one_heat_map_per_colony(run_cellkin, tmp_path):
    ck.simulate.colonies(2).recording.to_frame().to_csv(tmp_path / "readout.csv", index=False)
    run_cellkin("distances", "readout.csv", "--out", "out")
    assert len(pd.read_csv(tmp_path / "out/distances.csv")) == 56
    assert (tmp_path / "out/report.html").read_text().count("<figure>") == 2
