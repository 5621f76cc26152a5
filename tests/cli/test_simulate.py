import pandas as pd

import cellkin as ck


def test_simulate_colonies_matches_api_and_provides_levels_for_design(run_cellkin, tmp_path):
    run_cellkin("simulate", "colonies", "--colonies", 30, "--barcodes", 4, "--seed", 3, "--out", "sim")
    expected = ck.simulate.colonies(30, barcodes=4, seed=3)
    assert (ck.read_recording(tmp_path / "sim/readout.csv").total == expected.recording.total).all()
    assert (tmp_path / "sim/truth.nwk").read_text() == expected.trees.to_newick()

    run_cellkin("simulate", "noise", "sim/readout.csv", "--out", "noise")
    assert ck.load(tmp_path / "noise").readout == ck.simulate.measure_noise(expected.recording).readout

    sweep_options = [
        "--collapse",
        "0.1:0.3:0.1",
        "--barcodes",
        "5,9",
        "--colonies",
        20,
        "--method",
        "pairing",
    ]
    process = run_cellkin("design", *sweep_options, "--levels", "noise", "--out", "design")
    assert "No design reaches" in process.stdout
    assert pd.read_csv(tmp_path / "design/table.csv")["collapse"].tolist() == [0.1, 0.2, 0.3] * 2
    assert "Error budget" in (tmp_path / "design/report.html").read_text()


def test_simulate_compose_parses_stage_arguments_and_newick_genealogy(run_cellkin, tmp_path):
    assert (
        "equivalent full tree" in run_cellkin("simulate", "sparse", "--leaves", 12, "--out", "sparse").stdout
    )
    stage_options = ["--genealogy", "sparse/truth.nwk", "--recorder", "edits:sites=7,rate=0.2"]
    run_cellkin(
        "simulate", "compose", *stage_options, "--readout", "dropout", "--colonies", 2, "--out", "crispr"
    )
    assert ck.load(tmp_path / "crispr").recording.states.shape == (24, 7)


def test_simulate_and_design_with_invalid_options_create_no_output(run_cellkin, tmp_path):
    process = run_cellkin("simulate", "compose", "--recorder", "edits:site=7", "--out", "output", status=2)
    assert "no parameter 'site'" in process.stderr
    process = run_cellkin("design", "--barcodes", "9:5", "--out", "output", status=2)
    assert "--barcodes takes" in process.stderr
    assert not (tmp_path / "output").exists()
