"""Clone numbers that restart in each mouse or sample, and clones that do span several."""

import anndata
import pandas as pd
import pytest

import cellkin as ck
from cellkin.io.recordings import RecordingFiles
from tests.recording.tables import build_allele_table, simulate_clone

COMBINATIONS = ["M0_1", "M0_2", "M0_3", "M1_1", "M1_2", "M1_3"]


def simulate_restarted_clones(scope="mouse", seed=0):
    return pd.concat(
        simulate_clone(4, 6 * seed + index).assign(clone=index % 3 + 1, **{scope: f"M{index // 3}"})
        for index in range(6)
    )


@pytest.mark.parametrize(("seed", "scope"), list(enumerate(["mouse", "sample", "Tumor_ID"])))
def test_restarted_clones_with_separate_edits_require_combination(read_contents, seed, scope):
    content = simulate_restarted_clones(scope, seed).to_csv()
    with pytest.raises(ck.InputError, match=f"--colony-column {scope},clone"):
        read_contents(content, colony_column="clone")
    with pytest.raises(ck.InputError, match=f"--colony-column {scope},colony"):
        read_contents(content.replace("clone", "colony"))
    recording = read_contents(content, colony_column=f"{scope}, clone")
    assert (recording.colonies, len(recording.sites)) == (COMBINATIONS, 20)
    assert list(recording.metadata) == ["colony", "cell", "clone", scope]
    assert len(read_contents(content.replace(scope, "location"), colony_column="clone")) == 3


@pytest.mark.parametrize("colony_column", [None, "clone"])
def test_restarted_clones_with_own_integrations_require_combination(colony_column):
    frame = build_allele_table(6, clone=lambda rows: rows["LG"] % 3 + 1, mouse=lambda rows: rows["LG"] // 3)
    frame = frame.drop(columns="LG")
    with pytest.raises(ck.InputError, match="--colony-column mouse,clone"):
        ck.Characters.from_frame(frame, colony_column=colony_column)
    assert len(ck.Characters.from_frame(frame, colony_column="mouse,clone")) == 6
    assert len(ck.Characters.from_frame(frame, colony_column="mouse")) == 2


def test_cell_name_in_two_mice_requires_combination(read_contents):
    content = "mouse,colony,cell,intBC,r1\nA,1,c,G,0\nB,1,c,T,1\n"
    with pytest.raises(ck.InputError, match=r"row 2: cell 'c' .*--colony-column mouse,colony"):
        read_contents(content)
    assert read_contents(content, colony_column="mouse,colony").colonies == ["A_1", "B_1"]


@pytest.mark.parametrize(
    "columns",
    [{"sample": ["a", "b"] * 8}, {"sample": ["a"] * 8 + ["b"] * 8, "r20": 7}],
    ids=["mixed", "founder"],
)
def test_clones_that_span_samples_are_read(columns):
    frame = pd.concat(simulate_clone(4, seed).assign(colony=seed, **columns) for seed in range(4))
    assert len(ck.Characters.from_frame(frame)) == 4


def test_clones_with_subclade_in_second_sample_are_read():
    samples = ["primary"] * 24 + ["metastasis"] * 8
    frame = pd.concat(simulate_clone(5, seed).assign(colony=seed, sample=samples) for seed in range(4))
    assert len(ck.Characters.from_frame(frame)) == 4


def test_clones_with_shared_integrations_across_mice_are_read():
    frame = build_allele_table(3, mouse=lambda rows: rows["cellBC"].str[-1] < "3")
    assert len(ck.Characters.from_frame(frame, colony_column="LG")) == 3


def test_combination_names_colonies_of_stream(tmp_path):
    simulate_restarted_clones().to_csv(path := tmp_path / "cells.csv")
    chunks = RecordingFiles(path, colony_column="mouse,clone").iter_chunks()
    assert [colony for chunk in chunks for colony in chunk.colonies] == COMBINATIONS


def test_combination_names_colonies_of_anndata():
    frame = simulate_restarted_clones()
    adata = anndata.AnnData(obs=frame[["mouse", "clone"]], obsm={"characters": frame.filter(like="r")})
    with pytest.raises(ck.InputError, match="--colony-column mouse,clone"):
        ck.read_recording(adata, colony_column="clone")
    assert ck.read_recording(adata, colony_column="mouse,clone").colonies == COMBINATIONS


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a_b,c,x,0\na,b_c,y,1\n", "colony name 'a_b_c'"), ("a,1,x,0\na,NA,y,1\n", "row 3: clone is 'NA'")],
)
def test_combination_with_invalid_values_names_cause(read_contents, rows, message):
    with pytest.raises(ck.InputError, match=message):
        read_contents(f"mouse,clone,cell,r1\n{rows}", colony_column="mouse,clone")
