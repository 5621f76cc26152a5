import pandas as pd

import cellkin as ck


def test_switching_with_run_and_true_trees_matches_infer(run_cellkin, tmp_path):
    simulation = ck.simulate.colonies(30)
    reconstruction = ck.reconstruct(simulation.recording, generations=3)
    reconstruction.save(tmp_path / "run")
    newick_lines = simulation.trees.to_newick().splitlines(keepends=True)
    (tmp_path / "all.nwk").write_text("".join(newick_lines))
    (tmp_path / "movie.nwk").write_text("".join(newick_lines[:4]))
    run_cellkin(
        "simulate", "expression", "all.nwk", "--unit", "generations", "--gene", "Rex1", "--out", "cells"
    )

    arguments = [
        "switching",
        "cells/expression.csv",
        "--gene",
        "Rex1",
        "--run",
        "run",
        "--trees",
        "movie.nwk",
    ]
    assert "unit is required" in run_cellkin(*arguments, "--out", "rates", status=2).stderr
    process = run_cellkin(*arguments, "--unit", "generations", "--resamples", 50, "--out", "rates")
    assert "probability per generation" in process.stdout

    true_trees = ck.read_trees(tmp_path / "movie.nwk")
    expected = ck.switching.infer(
        reconstruction,
        tmp_path / "cells/expression.csv",
        gene="Rex1",
        unit="generations",
        true_trees=true_trees,
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "rates/rates.csv"), expected.rates)
    assert (tmp_path / "rates/report.html").read_text().count("<figure>") == 4


def test_switching_without_rates_exits_with_status_3(run_cellkin, tmp_path):
    (tmp_path / "tree.nwk").write_text("((a,b),(c,d));")
    (tmp_path / "cells.csv").write_text("cell,state\na,on\nb,on\nc,on\nd,on\n")
    arguments = ["cells.csv", "--gene", "state", "--trees", "tree.nwk", "--unit", "generations"]
    assert "no rates" in run_cellkin("switching", *arguments, "--out", "rates", status=3).stderr
    assert (tmp_path / "rates/report.html").is_file()


def test_switching_with_genes_and_groups_writes_comparisons_and_failures(run_cellkin, tmp_path):
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=40)
    (tmp_path / "trees.nwk").write_text(trees.to_newick())
    table = ck.switching.simulate(trees, unit="generations", rates=(0.2, 0.1), founder_state="low")
    table.assign(constant=3, medium=["a"] * 160 + ["b"] * 160).to_csv(tmp_path / "cells.csv", index=False)
    options = ["--all-genes", "--group-column", "medium", "--founder-state", "low", "--unit", "generations"]
    run_cellkin("switching", "cells.csv", "--trees", "trees.nwk", *options, "--out", "rates", status=3)
    assert (
        pd.read_csv(tmp_path / "rates/comparisons.csv")["gene"].tolist() == ["Esrrb"] * 2 + ["true_state"] * 2
    )
    assert set(pd.read_csv(tmp_path / "rates/failures.csv")["gene"]) == {"constant"}
