import anndata
import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.explorer import columns, page

TREE = ck.Tree.from_newick("((a:1,b:1)0.9:1,(c:1,d:1)0.4:1);")


def test_view_command_adds_page_to_run_and_never_replaces_a_modified_one(run_cellkin, tmp_path):
    ck.reconstruct(ck.simulate.colonies(2).recording, generations=3).save(tmp_path / "run")
    run_cellkin("view", "run")
    run_cellkin("view", "run", "--colony", "colony2")
    assert len(ck.load(tmp_path / "run").trees) == 2
    (tmp_path / "run" / "explorer.html").write_text("notes")
    assert "modified" in run_cellkin("view", "run", status=2).stderr


def test_save_replaces_only_explorer_pages(tmp_path):
    explorer = ck.view(TREE)
    explorer.save(tmp_path / "page.html")
    explorer.save(tmp_path / "page.html")
    (tmp_path / "notes.html").write_text("notes")
    with pytest.raises(ck.errors.OutputDirectoryError, match="not an explorer page"):
        explorer.save(tmp_path / "notes.html")
    assert (tmp_path / "notes.html").read_text() == "notes"


def test_view_of_anndata_includes_obs_and_requested_genes_and_notes_unmatched_cells():
    obs = pd.DataFrame({"type": ["x", "y", "x"]}, [*"dbz"])
    adata = anndata.AnnData(np.eye(3), obs, pd.DataFrame(index=["Sox2", "Pax6", "T"]))
    explorer = ck.view(TREE, adata, genes="Pax6")
    assert explorer.columns == ("type", "Pax6", "support")
    assert [note[:6] for note in explorer.notes] == ["2 of 4", "1 of 3"]
    with pytest.raises(ck.InputError, match="none was given"):
        ck.view(TREE, genes="Pax6")


def test_view_uses_inferred_ancestors_only_on_the_analyzed_trees():
    cells = pd.DataFrame({"cell": [*"abcd"], "site": [*"xxyy"]})
    transitions = ck.analysis.count_transitions(TREE, cells, column="site", draws=20)
    assert "transitions: ancestors" in ck.view(TREE, transitions).columns
    explorer = ck.view(ck.Tree.from_newick("(((a,c),b),d);"), transitions)
    assert "transitions: ancestors" not in explorer.columns
    assert "belong to other trees" in explorer.notes[0]


def test_view_past_limits_notes_omitted_colonies_and_rejects_values(monkeypatch):
    monkeypatch.setattr(page, "MAX_COLONY_COUNT", 2)
    monkeypatch.setattr(columns, "MAX_VALUE_COUNT", 7)
    explorer = ck.view(dict.fromkeys("xyz", TREE))
    assert explorer.colonies == ("x", "y")
    assert "first 2 of 3 colonies" in explorer.notes[0]
    with pytest.raises(ck.InputError, match="8 values"):
        ck.view(TREE, pd.DataFrame({"cell": [*"abcd"], "u": 1, "v": 2}))
