import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellkin as ck
from cellkin.io.stored_recording import encode_recording, read_stored_recording


def list_alleles(recording):
    """Return the observed allele of each colony, cell and site."""
    frame = recording.to_frame(alleles=True).set_index(["colony", "cell"])[list(recording.sites)]
    return {key: allele for key, allele in frame.stack().items() if allele != ""}


@pytest.mark.parametrize(
    ("header", "first_row", "second_row", "sites"),
    [
        ("cellBC,intBC,r1,r2,UMI", "a,G,5:2D,None,3", "b,G,NC,6:1I,3", ("G_r1", "G_r2")),
        ("intID,cellBC,RNF2,HEK3,readCount", "G,a,ACGTA,None,30", "G,b,,TTGCA,40", ("G_RNF2", "G_HEK3")),
        (
            '"",Cell,TargetBC,Site1,Site2,joined',
            '1,a,G,1,0,"1,0"',
            '2,b,G,NA,1,"NA,1"',
            ("G_Site1", "G_Site2"),
        ),
        ("cell,intBC,r1,r2", "a,G,del,0", "b,G,missing,ins", ("G_r1", "G_r2")),
        ("cell,G_r1,G_r2", "a,AC[5:2D]T,AC[None]T", "b,,AC[6:1I]T", ("G_r1", "G_r2")),
        ("cell,cluster,HMID", "a,3,4D+120&1I+130+T-NONE", "b,5,UNKNOWN-9D+200", ("HMID_1", "HMID_2")),
        ("cell,r1,r2", "a,1,WT", "b,0:0.25/2:0.75,1", ("r1", "r2")),
    ],
)
def test_layouts_of_other_tools_give_same_matrix(read_contents, header, first_row, second_row, sites):
    recording = read_contents(f"{header}\n{first_row}\n{second_row}\n")
    assert (recording.sites, recording.cells) == (sites, ["a", "b"])
    assert recording.states.tolist() == [[1, 0], [-1, 1]]


def test_long_layout_obeys_sites_and_unedited(read_contents):
    recording = read_contents("cellBC,intBC,r1,r2,r3\na,G,x,y,y\nb,G,y,None,z\n", unedited="y", sites="r1,r2")
    assert recording.states.tolist() == [[1, 0], [0, 0]]


def test_cassettes_keep_order_of_sites(read_contents):
    expected = [["G_b", "G", 1], ["G_a", "G", 2], ["T_b", "T", 1], ["T_a", "T", 2]]
    for content in ("cell,intBC,b,a\nx,T,0,1\nx,G,1,0\n", "cell,G_b,G_a,T_b,T_a\nx,1,0,0,1\n"):
        assert read_contents(content).cassettes.to_numpy().tolist() == expected


@pytest.mark.parametrize("entry", ['"(1, 2)"', "2|1", '"[1, 2]"', '"(np.int64(1), np.int64(2), -1)"'])
def test_ambiguous_entry_keeps_its_candidates(read_contents, entry):
    recording = read_contents(f'cell,r1,r2\na,{entry},0\nb,"(3,)",1\n')
    assert recording.states.tolist() == [[-1, 0], [3, 1]]
    for copy in (recording, ck.Characters.from_frame(recording.to_frame())):
        assert copy.ambiguous_states.to_numpy().tolist() == [["file0", "a", "r1", 1], ["file0", "a", "r1", 2]]


def test_colony_column_is_inferred_from_integrations(read_contents):
    rows = [f"{cell},{integration},None,{group}" for cell, integration, group in ("aG1", "bG1", "cT2", "dT2")]
    content = "\n".join(["cellBC,intBC,r1,lineageGrp", *rows])
    assert read_contents(content).colonies == ["1", "2"]
    assert read_contents(content, colony_column="none").colonies == ["file0"]
    with pytest.raises(ck.InputError, match="--colony-column lineageGrp"):
        read_contents(content.replace("T", "G"))


def test_colony_column_option_keeps_other_colony_column_as_metadata(read_contents):
    recording = read_contents("colony,well,cell,r1\nx,A,a,0\nx,B,a,1\n", colony_column="well")
    assert recording.metadata.to_numpy().tolist() == [["A", "a", "x"], ["B", "a", "x"]]


ALLELES = st.sampled_from(["None", "", "1:1D", "2:2D", "3:1I", "1:1D|3:1I"])
RECORDS = st.dictionaries(
    st.tuples(st.sampled_from("AB"), st.sampled_from("abc"), st.sampled_from("GT")),
    st.tuples(ALLELES, ALLELES),
    min_size=1,
)


@given(RECORDS)
def test_allele_names_survive_concat_select_pickle_and_storage(tmp_path, records):
    frame = pd.DataFrame(
        [(*key, *value) for key, value in records.items()], columns=["colony", "cell", "intBC", "r1", "r2"]
    )
    frame["r3"] = "9:9D"
    expected = {
        (row.colony, row.cell, f"{row.intBC}_{site}"): getattr(row, site)
        for row in frame.itertuples()
        for site in ("r1", "r2", "r3")
        if getattr(row, site)
    }
    whole = ck.Characters.from_frame(frame)
    merged = ck.Characters.concat([ck.Characters.from_frame(part) for _, part in frame.groupby("colony")])
    (tmp_path / "recording.arrow").write_bytes(encode_recording(merged))
    stored = read_stored_recording(tmp_path / "recording.arrow")
    for recording in (
        whole,
        merged,
        stored,
        whole.select(whole.colonies[::-1]),
        pickle.loads(pickle.dumps(whole)),
    ):
        assert list_alleles(recording) == expected


def test_colonies_with_own_sites_are_stored_sparsely(tmp_path):
    colony, cell, integration = np.indices((200, 6, 3)).reshape(3, -1)
    alleles = np.random.default_rng(0).choice(["None", "1:1D", "2:2D"], len(cell))
    frame = pd.DataFrame({"colony": colony, "cell": cell, "intBC": 3 * colony + integration, "r1": alleles})
    whole = ck.Characters.from_frame(frame)
    merged = ck.Characters.concat([ck.Characters.from_frame(part) for _, part in frame.groupby("colony")])
    (tmp_path / "recording.arrow").write_bytes(encode_recording(whole))
    stored = read_stored_recording(tmp_path / "recording.arrow")
    assert stored.sites == whole.sites
    for recording in (whole, merged, stored):
        assert sum(block.arrays["states"].size for block in recording.blocks) == len(frame)
        assert list_alleles(recording.select(["7", "3"]).drop_absent_sites()) == list_alleles(
            ck.Characters.from_frame(frame[frame["colony"].isin([3, 7])])
        )
    np.testing.assert_array_equal(stored.states, whole.states)
