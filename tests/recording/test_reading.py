import pickle

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.io.chunk_validation import UngroupedRowsError
from cellkin.io.recordings import RecordingFiles
from cellkin.tables import delimited

COUNTS = "cell,barcode,total,colocalized\n"


def test_wide_layout_parses_state_symbols(read_contents):
    recording = read_contents("cell,r1,r2,r3,r4\na,0,*,2,3.0\nb,-1,-,?,NA\nc,,1,1,1\n")
    assert recording.states.tolist() == [[0, 0, 2, 3], [-1, -1, -1, -1], [-1, 1, 1, 1]]
    assert (recording.colonies, recording.shared_alphabet) == (["file0"], False)


@pytest.mark.parametrize(
    ("header", "sites"),
    [
        ("cell,r1,r2,r3,x,y,cluster", ("r1", "r2", "r3")),
        ("cell,x,y,cluster,0,1,2", ("0", "1", "2")),
        ("name,site_1,site_2,passage,site_3,UMAP_1,UMAP_2", ("site_1", "site_2", "site_3")),
        (",HEK3,EMX1,RNF2,x,y,leiden", ("HEK3", "EMX1", "RNF2")),
        ("cell,a_r1,a_r2,b_r1,b_r2,state,n_genes", ("a_r1", "a_r2", "b_r1", "b_r2")),
    ],
)
def test_wide_layout_keeps_integer_metadata_out_of_sites(read_contents, header, sites):
    recording = read_contents(f"{header}\na,1,2,3,4,5,6\nb,0,0,1,1,2,2\n")
    assert recording.sites == sites
    assert recording.metadata.shape == (2, 8 - len(sites))


def test_wide_layout_two_numbered_families_require_sites(read_contents):
    content = "cell,r1,r2,r3,gate1,gate2\na,1,2,3,4,5\n"
    with pytest.raises(ck.InputError, match="--sites"):
        read_contents(content)
    assert (
        read_contents(content, sites="r*").sites
        == read_contents(content, sites=["r1", "R2", "r3"]).sites
        == ("r1", "r2", "r3")
    )


def test_unedited_option_swaps_symbol_with_zero(read_contents):
    packed = read_contents("cell,state\na,0112\nb,'2-1?\nc,\n", unedited=1)
    assert packed.states.tolist() == [[1, 0, 0, 2], [2, -1, 0, -1], [-1] * 4]
    assert packed.shared_alphabet
    assert read_contents("cell,s1,s2,s3\na,0,1,2\n", unedited="1").states.tolist() == [[1, 0, 2]]


def test_multiple_files_match_sites_by_name(read_contents):
    recording = read_contents("cell,r2,r3\na,1,2\n", "cell,r1,r2\na,3,4\n")
    assert recording.sites == ("r1", "r2", "r3")
    assert recording.states.tolist() == [[-1, 1, 2], [3, 4, -1]]


def test_long_layout_resolves_duplicate_rows_by_umi(read_contents):
    recording = read_contents(
        "cellBC,intBC,r1,r2,UMI,Tumor\n"
        "a,T,C[None]G,del9,5,t1\nb,T,del2,del9,5,t1\nb,T,del1,del9,2,t1\n"
        "c,T,del1,,3,t2\nc,G,NONE,del1,3,t2\nc,G,del4,del1,3,t2\n"
    )
    assert recording.sites == ("G_r1", "G_r2", "T_r1", "T_r2")
    assert recording.states.tolist() == [[-1, -1, 0, 1], [-1, -1, 2, 1], [-1, 1, 1, -1]]
    assert recording.ambiguous_states.to_numpy().tolist() == [
        ["file0", "c", "G_r1", state] for state in (0, 1)
    ]
    assert recording.metadata["Tumor"].tolist() == ["t1", "t1", "t2"]


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ([COUNTS + "a,b1,3,4\n"], {}, r"row 2: colocalized \(4\) is above total \(3\)"),
        ([COUNTS + "a,b1,-3,0\n"], {}, "row 2: total is -3"),
        ([COUNTS + "a,b1,3,1.5\n"], {}, "row 2: colocalized is 1.5"),
        ([COUNTS + "a,b1,3,\n"], {}, "row 2: colocalized is blank"),
        (
            [COUNTS + "a,b1,3,1\nb,b1,1,1\na,b1,2,1\n"],
            {},
            "row 4: cell 'a', barcode 'b1' is already on row 2",
        ),
        ([COUNTS + ",b1,3,1\n"], {}, "row 2: cell is blank"),
        (["cell,barcode,total\na,b,1\n"], {}, "no column 'colocalized'"),
        (["cell,r1,r2\na,1,2\na,1,1\n"], {}, "row 3: cell 'a' is already on row 2"),
        (["cell,r1,r2\na,1,2\nb,1,O\n"], {}, "row 3: site 'r2' is 'O'"),
        (["cell,r1,r2\na,1,2\nb,1,-2\n"], {}, "row 3: site 'r2' is '-2'"),
        (["r1,r2,r3\n1,1,2\n2,1,1\n"], {}, "no column of cell names"),
        (["cell,state\na,0112\n"], {}, "--unedited"),
        (["cell,state\na,0112\n"], {"unedited": 7}, "no site .* holds '7'"),
        (["cell,state\na,2112\nb,112\n"], {"unedited": 1}, "row 3: .* leading zeros"),
        (["cell,state\na,2112\n", "cell,state\nb,112\n"], {"unedited": 1}, "leading zeros"),
        (["cell,state\na,2.11E+11\n"], {"unedited": 1}, "row 2: .* saved as a number"),
        (["colony,cell,r1\nA,a,1\n", "colony,cell,r1\nA,b,1\n"], {}, "both name a colony 'A'"),
        ([COUNTS + "a,b1,3,1\n", "cell,r1\na,1\n"], {}, "holds counts but"),
        (["x7,2,0,1,-1\nx8,1,0,0,0\n"], {}, "no header"),
        (["x7,0,1,2\nx8,1,0,0\n"], {}, "no header"),
        (["x7,0,0,2\nx8,1,0,0\n"], {}, "no header"),
        (["colony,cell,r1\nWell1,a,0\nwell1,b,1\n"], {}, "row 3: .*'well1' differs from 'Well1'"),
        (["colony,cell,r1\nWell1,a,0\n", "colony,cell,r1\nwell1,b,1\n"], {}, "'well1' differs from 'Well1'"),
        (
            ["cell,r1,r2,r3,r4\na,1,2,1,1\nb,1,3,1,2\nc,2,1,1,2\n"],
            {},
            "unedited symbol is unknown.*--unedited",
        ),
        (["cell,r1,r2\na,x,y\nb,x,None\n"], {"unedited": "wt2"}, "no site .* holds 'wt2'"),
        (["cell,clone,r1\na,A,0\nb,B,1\n"], {}, "--colony-column clone"),
        (["cell,r1\na,0\n"], {"colony_column": "clone"}, "no column 'clone'"),
        (["cell,HEK2,HEK3,HEK4,EMX1\na,0,1,0,0\nb,1,0,0,2\n"], {}, "--sites"),
        (["cellBC,intBC,r1\na,G,None\n"], {"sites": "r4"}, "no column 'r4' for --sites"),
        (["cell,HMID\na,NONE-1D+5\nb,NONE-1D+5\nc,NONE-NONE-2D+7\n"], {}, "row 4: HMID has 3 targets"),
        ([COUNTS + "a,b1,3,1\n"], {"unedited": 0}, "omit --unedited"),
        ([COUNTS + "a,b1,3,1\n"], {"shared_alphabet": True}, "omit --shared-alphabet"),
    ],
)
def test_read_recording_invalid_input_reports_location(read_contents, contents, options, message):
    with pytest.raises(ck.InputError, match=message):
        read_contents(*contents, **options)


def test_stream_yields_whole_colonies_and_rereads_ungrouped_file(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    frame = ck.simulate.colonies(12, seed=1, barcodes=3).recording.to_frame()
    frame.to_csv(tmp_path / "grouped.csv", index=False)
    chunks = list(RecordingFiles(tmp_path / "grouped.csv").iter_chunks())
    assert len(chunks) > 5
    pd.testing.assert_frame_equal(ck.Counts.concat(chunks).to_frame(), frame)
    frame.sort_values("barcode", kind="stable").to_csv(tmp_path / "ungrouped.csv", index=False)
    ungrouped = RecordingFiles(tmp_path / "ungrouped.csv")
    with pytest.raises(UngroupedRowsError):
        list(ungrouped.iter_chunks())
    pd.testing.assert_frame_equal(ck.Counts.concat(list(ungrouped.iter_chunks())).to_frame(), frame)


def test_characters_accepts_cassiopeia_and_pycea_frames():
    expected = [[0, 2], [-1, 1]]
    for index in (["a", "b"], [10, 11]):
        for values in (expected, [["*", "2"], ["-", "1"]], [[0, 2.0], [np.nan, 1.0]]):
            frame = pd.DataFrame(values, index, ["r1", "r2"])
            for recording in (ck.Characters(frame), ck.Characters.from_frame(frame)):
                assert recording.states.tolist() == expected
                assert recording.cells == [str(name) for name in index]


def test_constructors_copy_validate_and_align_input():
    total = pd.DataFrame([[5, 6], [7, 8]], ["a", "b"], ["x", "y"])
    counts = ck.Counts(total, total.iloc[::-1, ::-1] - 1)
    assert counts.colocalized.tolist() == [[4, 5], [6, 7]]
    total.iloc[0, 0] = 99
    assert pickle.loads(pickle.dumps(counts)).total[0, 0] == 5
    for arguments, message in [
        (([[1, 2]], [[1, 3]]), "cell '0', site '1': colocalized"),
        (([[1.5]], [[0]]), "total is 1.5"),
        (([[np.nan]], [[0]]), "total is nan"),
        (([[1, 2]], [[1]]), "shape"),
        (([1, 2], [1, 2]), "cells by sites"),
    ]:
        with pytest.raises(ck.InputError, match=message):
            ck.Counts(*arguments)
    with pytest.raises(ck.InputError, match="-3 is not a state"):
        ck.Characters([[0, -3]])


def test_read_recording_opens_public_matrices(public_data):
    shapes = {
        "3432_NT_T1_alleletable.txt": (226, 30),
        "3513_NT_T1_Fam_character_matrix.txt": (1227, 14),
        "3513_NT_T1_Fam_pruned_character_matrix.csv": (86, 14),
        "3724_NT_All_character_matrix.txt": (21108, 9),
        "basememoir_colony2.csv": (30, 396),
        "petracer_clone4.csv": (3108, 36),
        "typewriter_edit_table.csv": (1000, 65),
    }
    assert {name: ck.read_recording(public_data / "crispr" / name).states.shape for name in shapes} == shapes
    assert len(ck.read_recording(public_data / "intmemoir" / "colonies", unedited=1)) == 76
    assert ck.read_recording(public_data / "metastasis").offsets[-1] == 10_738


def test_counts_sites_option_selects_barcodes(read_contents):
    recording = read_contents(COUNTS + "a,b1,3,1\na,b2,4,4\nb,b1,5,0\n", sites="b2")
    assert (recording.sites, recording.total.tolist()) == (("b2",), [[4], [0]])


def test_saturated_matrix_is_read_with_explicit_unedited(read_contents):
    content = "cell,r1\n" + "".join(f"c{index},{index % 2 + 1}\n" for index in range(12))
    assert read_contents(content, unedited=0).states.ravel().tolist() == [1, 2] * 6


def test_named_sites_with_expression_column_require_sites(read_contents):
    states = np.random.default_rng(0).integers(0, 4, (30, 4))
    frame = pd.DataFrame(states, columns=["TYR", "PCSK9", "HBB", "FANCF"]).rename_axis("cell")
    assert read_contents(frame.assign(passage=3).to_csv()).sites == tuple(frame.columns)
    with pytest.raises(ck.InputError, match="'Nanog'.*--sites"):
        read_contents(frame.assign(Nanog=np.arange(30) * 5).to_csv())


def test_directories_name_colonies_whose_files_share_a_name(tmp_path):
    for name in ("left", "right"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "matrix.tab").write_text("cell\tr1\na\t0\n")
    assert ck.read_recording(tmp_path).colonies == ["left", "right"]


def test_stream_reports_skipped_files(tmp_path):
    (tmp_path / "a.csv").write_text("cell,r1\na,0\n")
    (tmp_path / "b.xls").write_text("")
    assert any("b.xls" in line for line in RecordingFiles(tmp_path).descriptions)
