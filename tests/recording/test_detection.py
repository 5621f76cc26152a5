"""Tables whose columns or symbols could be read in more than one way."""

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.io.recordings import RecordingFiles

NAMED_SITES = ["HEK3", "EMX1", "RNF2", "UBC", "PCSK9"]
NUMBERED_SITES = ["r1", "r2", "r3", "r4"]
MATRIX = "cell,r1,r2\na,1,0\nb,0,1\n"


def build_matrix(sites, **columns):
    states = np.random.default_rng(0).choice([-1, 0, 0, 1, 2], (12, len(sites)))
    frame = pd.DataFrame(states, columns=sites).assign(**columns)
    return frame.rename_axis("cell").to_csv()


@pytest.mark.parametrize("column", ["clone_barcode", "ES_clone", "Colony#", "founder", "lineage", "mouse_id"])
def test_likely_clone_column_requires_colony_column(read_contents, column):
    content = build_matrix(NUMBERED_SITES, **{column: [1, 2] * 6})
    with pytest.raises(ck.InputError, match="--colony-column"):
        read_contents(content)
    assert read_contents(content, colony_column=column).colonies == ["1", "2"]


@pytest.mark.parametrize("column", ["sample", "tissue", "subclone"])
def test_parts_of_one_clone_stay_metadata(read_contents, column):
    recording = read_contents(build_matrix(NUMBERED_SITES, **{column: ["x", "y"] * 6}))
    assert (len(recording), recording.metadata.columns[2]) == (1, column)


def test_wide_groups_with_own_sites_are_colonies(read_contents):
    recording = read_contents("cell,Tumor,r1,r2\na,T1,1,\nb,T1,0,\nc,T2,,0\nd,T2,,1\n")
    assert recording.colonies == ["T1", "T2"]


def test_nested_groups_with_own_integrations_use_finest(read_contents):
    rows = "a,A,0,m1,T1\nb,C,1,m1,T2\nc,G,0,m2,T3\n"
    assert read_contents(f"cellBC,intBC,r1,mouse,Tumor\n{rows}").colonies == ["T1", "T2", "T3"]


@pytest.mark.parametrize(
    ("sites", "columns"),
    [
        (NAMED_SITES, {"n_edits": 2, "pct_mito": 0, "QC": 1, "drug": "None", "guide": "ACGT"}),
        (NUMBERED_SITES, {f"{site}_depth": 9 for site in NUMBERED_SITES}),
        (["ACGT_r1", "ACGT_r2", "TTGA_r1", "TTGA_r2", "GGCA_r1"], {"Sox2": 3}),
        (["int1-HEK3", "int1-EMX1", "int2-HEK3", "int2-EMX1"], {}),
    ],
)
def test_site_detection_separates_measurements(read_contents, sites, columns):
    assert list(read_contents(build_matrix(sites, **columns)).sites) == sites


@pytest.mark.parametrize(
    "content",
    [
        build_matrix(NAMED_SITES, Sox2=[0, 1, 3] * 4),
        build_matrix(NAMED_SITES, GAPDH=[0, 40, 90] * 4),
        build_matrix(["r1", "r2"], Hoxa1=[0, 1] * 6, Hoxa2=[2, 0] * 6),
        "cell,intBC,RNF2,HEK3,qa,qb,qc\na,G,None,ACGTA,3,4,5\na,T,TTGCA,None,6,7,8\n",
        "cell,stain,scar\na,7,47M6D28M\nb,0,40M2I33M\n",
    ],
)
def test_doubtful_site_columns_require_sites(read_contents, content):
    with pytest.raises(ck.InputError, match="--sites"):
        read_contents(content)


@pytest.mark.parametrize("separator", "-_; ")
def test_joined_alleles_are_split_at_any_separator(read_contents, separator):
    recording = read_contents(f"cell,allele\na,4D+120{separator}NONE\nb,NONE{separator}9D+200\n")
    assert recording.states.tolist() == [[1, 0], [0, 1]]


def test_word_among_indels_requires_unedited(read_contents):
    content = "cell,r1,r2\na,5:2D,None\nb,other,6:1I\n"
    with pytest.raises(ck.InputError, match="row 3: site 'r1' is 'other'"):
        read_contents(content)
    assert read_contents(content, unedited="other").states.tolist() == [[1, 0], [0, 1]]
    assert read_contents(content, unedited="None").states.tolist() == [[1, 0], [2, 1]]


def test_allele_names_after_many_unedited_rows_are_read(read_contents):
    rows = "".join(f"c{index},G,None\n" for index in range(2500))
    assert read_contents(f"cell,intBC,r1\n{rows}z,G,5:2D\n").alleles["allele"].tolist() == ["5:2D"]


def test_row_index_before_cell_names_is_ignored(read_contents):
    assert read_contents(",barcode,r1,r2\n0,a,1,0\n1,b,0,1\n").cells == ["a", "b"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (["cellA,0,1,2\ncellB,1,0,0\n"], "no header"),
        (["1,0,2,3\n2,1,0,0\n"], "no header"),
        (["a,ACG,TTG,None\nb,None,TTG,None\n"], "no header"),
        (["cell,r1,r2\na,0,None\nb,1,2\n"], "row 2: site 'r2' is 'None', but other entries are 0"),
        (["cell,intBC,r1\na,G,5:2D\ncell,intBC,r1\nb,G,None\n"], "row 3: the header is repeated"),
        (["cell,intBC,site,allele\na,G,r1,5:2D\na,G,r2,None\n"], "one row per site"),
        (["cell,intBC,r1\na,AC,0\nb,ac,1\n"], "row 3: intBC 'ac' differs from 'AC'"),
        (['"cell,r1,r2\na,1,0\n'], "row 1: a quote"),
        (['cell,r1,"notes\na,1,\nb,0,x"\nc,1,\n'], "row 1: a quote"),
        ([MATRIX, "cell,r1,r2\na,5:2D,None\n"], "allele names in .*file1.csv but numbers in"),
        ([MATRIX, "cell,Sox2,Nanog\na,1,3\nb,2,0\n"], "may not be a recording"),
    ],
)
def test_read_recording_misleading_table_names_cause(read_contents, contents, message):
    with pytest.raises(ck.InputError, match=message):
        read_contents(*contents)


def test_file_without_edits_keeps_allele_names_of_others(read_contents):
    recording = read_contents("cell,intBC,r1\na,G,None\n", "cell,intBC,r1\na,G,5:2D\nb,G,None\n")
    assert recording.alleles.to_numpy().tolist() == [["G_r1", 1, "5:2D"]]


def test_site_order_of_allele_table_is_independent_of_other_files(read_contents):
    first = "cell,intBC,RNF2,HEK3\na,G,None,ACG\na,T,TTG,None\n"
    second = "cell,intBC,RNF2,HEK3\na,A,None,ACG\na,G,TTG,None\n"
    assert read_contents(first, second).sites[:4] == read_contents(second).sites


def test_nested_directories_name_colonies_and_report_skipped_entries(tmp_path):
    for name in ("m1/A/characters.txt", "m2/A/characters.txt", "figures/tree.png", "README.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(MATRIX)
    assert ck.read_recording(tmp_path).colonies == ["m1/A", "m2/A"]
    assert "'README.txt', 'figures'." in next(iter(RecordingFiles(tmp_path).descriptions))
