import pandas as pd

import cellkin as ck


def test_analyze_transitions_and_ancestors_write_tables_and_reports(run_cellkin, tmp_path):
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=10)
    (tmp_path / "trees.nwk").write_text(trees.to_newick())
    ck.switching.simulate(trees, unit="generations", rates=(0.2, 0.2)).to_csv(
        tmp_path / "cells.csv", index=False
    )
    run_cellkin(
        "analyze", "transitions", "trees.nwk", "cells.csv", "--column", "true_state", "--out", "counts"
    )
    expected = ck.analysis.count_transitions(
        tmp_path / "trees.nwk", tmp_path / "cells.csv", column="true_state"
    )
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "counts/total.csv"), expected.total, check_dtype=False
    )
    assert (tmp_path / "counts/report.html").read_text().count("<figure>") == 2
    run_cellkin("analyze", "ancestors", "trees.nwk", "cells.csv", "--column", "Esrrb", "--out", "values")
    assert len(pd.read_csv(tmp_path / "values/ancestors.csv")) == 70
