"""The `reconstruct`, `demo` and `compare` commands."""

import json

import pandas as pd
import pytest

import cellkin as ck

WIDE_TABLE = "cell,r1,r2,r3,x\na,1,0,3,0.5\nb,1,0,0,1.5\nc,0,2,0,2\nd,0,2,1,3\n"
# The expected relationship accuracy of a random balanced tree of eight cells.
RANDOM_ACCURACY = 3 / 7


def test_demo_writes_scores_and_input_that_reproduces_its_trees(run_cellkin, tmp_path):
    stdout = run_cellkin("demo", "--out", "demo").stdout
    assert "108 colonies" in stdout
    for name in ("report", "explorer", "switching", "divisions"):
        assert f"{name}.html" in stdout
        assert (tmp_path / "demo" / f"{name}.html").is_file()
    accuracy = pd.read_csv(tmp_path / "demo" / "scores.csv")["relationship_accuracy"].mean()
    assert f"{accuracy:.3f}" in stdout
    assert accuracy > RANDOM_ACCURACY + 0.05
    run_cellkin("reconstruct", "demo/readout.csv", "--generations", 3, "--out", "rerun")
    newick = (tmp_path / "rerun" / "trees.nwk").read_text()
    assert newick == (tmp_path / "demo" / "trees.nwk").read_text()
    recording = ck.read_recording(tmp_path / "demo/readout.csv")
    assert newick == ck.reconstruct(recording, generations=3).trees.to_newick()
    assert len(ck.load(tmp_path / "rerun").colonies) == 108


def test_reconstruct_reports_input_interpretation_and_records_settings(run_cellkin, tmp_path):
    (tmp_path / "clone.csv").write_text(WIDE_TABLE)
    stdout = run_cellkin("reconstruct", "clone.csv", "--out", "out", "--seed", 4).stdout
    assert "3 sites (r1, r2, r3); unedited is 0 or *; kept as metadata: 'x'" in stdout
    manifest = json.loads((tmp_path / "out" / "run.json").read_text())
    assert manifest["settings"]["seed"] == 4
    assert manifest["inputs"][0]["file"] == "clone.csv"
    assert list(ck.read_trees(tmp_path / "out" / "trees.nwk")) == ["clone"]
    assert "--overwrite" in run_cellkin("reconstruct", "clone.csv", "--out", "out", status=2).stderr


def test_reconstruct_hashes_every_input_file(run_cellkin, tmp_path):
    contents = {
        "clone.csv": "cell,r1,r2\na,1,0\nb,0,1\n",
        "generations.csv": "colony,generations\nclone,1\n",
        "costs.csv": "from,0,1\n0,0,1\n1,2,0\n",
        "truth.nwk": "(a,b);",
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    options = ["--generations", "generations.csv", "--costs", "costs.csv", "--truth", "truth.nwk"]
    run_cellkin("reconstruct", "clone.csv", "--method", "parsimony", *options, "--out", "out")
    manifest = json.loads((tmp_path / "out" / "run.json").read_text())
    assert [entry["file"] for entry in manifest["inputs"]] == list(contents)


def test_reconstruct_writes_samples_ancestors_and_reusable_model(run_cellkin, tmp_path):
    (tmp_path / "clone.csv").write_text(WIDE_TABLE)
    run_cellkin("reconstruct", "clone.csv", "--out", "out", "--samples", 20, "--ancestors")
    samples = pd.read_csv(tmp_path / "out" / "samples.csv")
    assert samples["weight"].sum() == pytest.approx(1)
    assert sorted(ck.Tree.from_newick(samples["tree"][0]).leaves) == [*"abcd"]
    assert len(pd.read_csv(tmp_path / "out" / "ancestors.csv"))
    run_cellkin("reconstruct", "clone.csv", "--out", "rerun", "--model", "out/model.json")
    assert (tmp_path / "rerun" / "trees.nwk").read_text() == (tmp_path / "out" / "trees.nwk").read_text()


def test_reconstruct_with_invalid_input_prints_one_line_and_writes_nothing(run_cellkin, tmp_path):
    (tmp_path / "clone.csv").write_text(WIDE_TABLE + "a,1,1,1,1\n")
    [line] = run_cellkin("reconstruct", "clone.csv", "--out", "out", status=2).stderr.splitlines()
    assert "clone.csv, row 6" in line
    assert not (tmp_path / "out").exists()


def test_reconstruct_with_failed_colony_lists_it_and_finishes_others(run_cellkin, tmp_path):
    (tmp_path / "large.csv").write_text(WIDE_TABLE)
    (tmp_path / "small.csv").write_text("cell,r1,r2\na,1,0\nb,0,1\n")
    command = ["reconstruct", "--generations", 1, "large.csv"]
    assert (
        "'large': it has 4 cells" in run_cellkin(*command, "small.csv", "--out", "partial", status=3).stderr
    )
    result = ck.load(tmp_path / "partial")
    assert list(result.trees) == ["small"]
    assert result.failures["colony"].tolist() == ["large"]
    assert "'large': it has 4 cells" in run_cellkin(*command, "--out", "failed", status=2).stderr
    assert not (tmp_path / "failed").exists()


def test_reconstruct_matches_truth_by_file_name_and_lists_unmatched(run_cellkin, tmp_path):
    (tmp_path / "truth").mkdir()
    true_newicks = {"one": "((a,b),(c,lost))I0;", "two": "((a,b),(c,d))node9;", "three": "(a,b);"}
    for colony, newick in true_newicks.items():
        (tmp_path / "truth" / f"{colony}.nwk").write_text(newick)
        (tmp_path / f"{colony}.csv").write_text(WIDE_TABLE)
    options = ["--truth", "truth", "--method", "nj", "--out", "out"]
    stdout = run_cellkin("reconstruct", "one.csv", "two.csv", *options).stdout
    assert "'one/lost'" in stdout
    assert "'three'" in stdout
    scores = pd.read_csv(tmp_path / "out" / "scores.csv")
    assert scores[["colony", "cells", "rf"]].to_numpy().tolist() == [["one", 3, 0], ["two", 4, 0]]
    run_cellkin("compare", "out/trees.nwk", "truth", "--out", "comparison")
    pd.testing.assert_frame_equal(ck.load(tmp_path / "comparison").scores, scores)


def test_compare_with_malformed_newick_reports_file_and_line(run_cellkin, tmp_path):
    (tmp_path / "a.nwk").write_text("(a,b)x;\n(a,(b,c)y;\n")
    stderr = run_cellkin("compare", "a.nwk", "a.nwk", status=2).stderr
    assert "a.nwk: " in stderr
    assert "Newick at line 2" in stderr


def test_reconstruct_escapes_names_in_html_csv_and_svg(run_cellkin, tmp_path):
    colony = "=1+<b>../x"
    cell = "<script>$a_b$'(;"
    frame = pd.DataFrame({"colony": colony, "cell": [cell, "b", "c"], "r1": [1, 1, 0], "r2": [0, 1, 2]})
    frame.to_csv(tmp_path / "in.csv", index=False)
    run_cellkin("reconstruct", "in.csv", "--out", "out")
    html = (tmp_path / "out" / "report.html").read_text()
    assert "<script>" not in html
    assert "&lt;script&gt;$a_b$" in html
    assert (tmp_path / "out" / "colonies.csv").read_text().splitlines()[1].startswith("'=1+")
    result = ck.load(tmp_path / "out")
    assert result.colonies["colony"].tolist() == [colony]
    assert cell in result.trees[colony].leaves
    assert "$a_b$" in ck.plot.tree(result.trees[colony], result.recording[colony]).to_svg()


def test_reconstruct_of_intmemoir_colonies_beats_random_trees(run_cellkin, public_data, tmp_path):
    data_directory = public_data / "intmemoir"
    options = ["--unedited", 1, "--truth", data_directory / "truth.nwk", "--method", "nj"]
    run_cellkin("reconstruct", data_directory / "colonies", *options, "--out", "out")
    scores = pd.read_csv(tmp_path / "out" / "scores.csv")
    assert len(scores) == 76
    assert scores["dream_triplet"].mean() < 0.8


def test_reconstruct_allele_table_keeps_allele_names_in_outputs(run_cellkin, tmp_path):
    rows = [
        f"{clone},{cell},G,{allele}"
        for clone in "AB"
        for cell, allele in zip("abc", ("9:2D", "9:2D", "None"), strict=True)
    ]
    (tmp_path / "table.csv").write_text("\n".join(["well,cellBC,intBC,r1", *rows]))
    options = ["--colony-column", "well", "--priors", "estimate", "--ancestors", "--generations", 2]
    process = run_cellkin("reconstruct", "table.csv", "--out", "run", *options)
    assert "Matched the estimated priors by allele" in process.stdout
    assert list(ck.load(tmp_path / "run").trees) == ["A", "B"]
    assert (tmp_path / "run/alleles.csv").read_text() == "site,state,allele\nG_r1,1,9:2D\n"
    assert set(pd.read_csv(tmp_path / "run/ancestors.csv", keep_default_na=False)["allele"]) == {
        "None",
        "9:2D",
    }


def test_reconstruct_topology_writes_clades_draws_and_reliability(run_cellkin, tmp_path):
    (tmp_path / "clone.csv").write_text(WIDE_TABLE)
    (tmp_path / "other.nwk").write_text("((a,c),(b,d),e);")
    stdout = run_cellkin("reconstruct", "clone.csv", "--topology", "other.nwk", "--out", "out").stdout
    assert "not in the recording were removed: 1" in stdout
    assert "Most clades of every size are uncertain." in stdout
    result = ck.load(tmp_path / "out")
    topology = ck.Tree.from_newick("((a,c),(b,d));")
    assert result.clades["cells"].tolist() == [4, 2, 2]
    assert result.stored_draws["colony"].to_pylist() == ["clone"]
    for tree in (result.trees["clone"], *result.samples(draws=201)["clone"].trees):
        assert ck.robinson_foulds(tree, topology) == 0
    report = (tmp_path / "out" / "report.html").read_text()
    assert "Which clades are reliable" in report
    assert "<b>1</b>colony<" in report
