"""Tables that parse, but whose rows or columns do not mean what their position suggests."""

import anndata
import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.errors import CellkinWarning
from cellkin.io.recordings import RecordingFiles
from tests.recording.tables import build_allele_table, simulate_clone

GENES = ["HEK3", "EMX1", "RNF2", "UBC", "PCSK9", "HBB", "TYR", "CCR5", "FANCF", "VEGFA", "RUNX1", "AAVS1"]
MATRIX = "cell,r1,r2\nc1,1,0\nc2,0,1\nc3,0,2\n"


def simulate_pool(column):
    return pd.concat([simulate_clone(4, seed).assign(**{column: f"K{seed}"}) for seed in range(3)])


@pytest.mark.parametrize("column", ["GFP", "EGFP", "H2B-GFP", "DAPI", "RFP_POS"])
def test_reporter_beside_named_sites_requires_sites(read_contents, column):
    content = simulate_clone(3, 0, GENES).assign(**{column: [0, 1] * 4}).to_csv()
    with pytest.raises(ck.InputError, match=f"{column}.*--sites"):
        read_contents(content)
    assert list(read_contents(content, sites=GENES).sites) == GENES


@pytest.mark.parametrize("seed", range(3))
def test_uninherited_column_beside_named_sites_requires_sites(read_contents, seed):
    frame = simulate_clone(7, seed, GENES)
    assert list(read_contents(frame.to_csv()).sites) == GENES
    with pytest.raises(ck.InputError, match=r"values of 'MYC' .*--sites"):
        read_contents(frame.assign(MYC=np.random.default_rng(9).integers(3, size=len(frame))).to_csv())


def test_unrecognized_column_with_separate_edits_requires_colony_column(read_contents):
    frame = simulate_pool("prep")
    with pytest.raises(ck.InputError, match="--colony-column prep"):
        read_contents(frame.to_csv())
    assert len(read_contents(frame.to_csv(), colony_column="prep")) == 3
    assert len(read_contents(frame.to_csv(), colony_column="none")) == 1
    adata = anndata.AnnData(obs=frame[["prep"]], obsm={"characters": frame.drop(columns="prep")})
    with pytest.raises(ck.InputError, match="--colony-column prep"):
        ck.read_recording(adata)


@pytest.mark.parametrize("column", ["tissue", "cell_type", "fate", "germ_layer", "leiden"])
def test_phenotype_column_with_separate_edits_stays_metadata(read_contents, column):
    assert len(read_contents(simulate_pool(column).to_csv())) == 1


@pytest.mark.parametrize("values", [["a", "b"] * 32, ["low"] * 32 + ["high"] * 32, np.arange(64) / 7])
def test_unrecognized_column_of_one_clone_stays_metadata(read_contents, values):
    assert len(read_contents(simulate_clone(6, 0).assign(prep=values).to_csv())) == 1


def test_unrecognized_column_with_own_integrations_names_colonies(read_contents):
    frame = build_allele_table(3, chromosome=lambda frame: frame["intBC"].str[-1])
    assert read_contents(frame.to_csv(index=False)).colonies == ["0", "1", "2"]


def test_column_of_integration_properties_names_no_colonies(read_contents):
    frame = build_allele_table(1, chromosome=lambda frame: frame["intBC"].isin(["I00", "I01"]))
    assert len(read_contents(frame.to_csv(index=False))) == 1


@pytest.mark.parametrize("doublet_rows", ["", "z,I00,1\nz,I10,1\n"])
def test_pooled_clones_without_column_are_reported(tmp_path, doublet_rows):
    path = tmp_path / "pool.csv"
    path.write_text(build_allele_table(3).drop(columns="LG").to_csv(index=False) + doublet_rows)
    with pytest.raises(ck.InputError, match="cellkin clones"):
        list(RecordingFiles(path).iter_chunks())
    with pytest.warns(CellkinWarning, match="assign_clones"):
        assert len(ck.read_recording(path)) == 1
    assert len(ck.read_recording(path, colony_column="none")) == 1
    with pytest.warns(CellkinWarning, match="assign_clones"):
        assert len(ck.Characters.from_frame(pd.read_csv(path))) == 1
    assert len(ck.Characters.from_frame(pd.read_csv(path), colony_column="none")) == 1


def test_heavy_dropout_is_not_reported_as_pooled_clones(read_contents):
    frame = simulate_clone(7, 0, ["r1", "r2", "r3", "r4"])
    assert len(read_contents(frame.mask(np.random.default_rng(0).random(frame.shape) < 0.5).to_csv())) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{MATRIX}Exported from LIMS,,\n", "row 5: 'Exported from LIMS' has no states"),
        ("cell,r1,r2,x\nunits,-,-,um\nc1,1,0,3\n", "row 2: 'units' has no states"),
        ("cell,r1,r2\nid,allele,allele\na,del5,WT\n", "row 2: 'id' has no states"),
        ("cell,r1,r2\nc1,1,0\nPlate 2,,\nc2,0,1\n", "row 3: 'Plate 2' has no states"),
        (f"{MATRIX}Count,3,3\n", "row 5: 'Count' looks like a summary"),
        ("site,c1,c2\ns1,1,0\ns2,0,1\n", "transpose"),
        (",c1,c2\nr1,1,0\nr2,0,1\n", "transpose"),
        (",AAACCTGAGC-1,AAACGGTAGC-1\nHEK3,1,0\nEMX1,0,1\n", "transpose"),
        ("cell,intBC,r1,lineageGrp\na,A,0,1\nb,C,1,NA\n", "row 3: lineageGrp is 'NA'"),
        ("cell,intBC,r1\na,A,0\na,NA,1\n", "row 3: intBC is 'NA'"),
        ("cell,t1,t2\na,del5,WT\nb,no_reads,ins2\n", "row 3: site 't1' is 'no_reads'"),
        ("cell,t1,t2\na,ACG,None\nb,NNN,TTG\n", "row 3: site 't1' is 'NNN'"),
        ("cell,t1,t2\na,-1,WT\nb,+1,-7\n", "row 2: site 't1' is '-1', among signed indel lengths"),
        ("cell,r1,r2,x1,x2\na,1,0,101,322\nb,0,1,55,912\n", "--sites"),
        ("cell,lenti,r1,r2\na,A,0,1\na,C,1,0\n", "'intBC'"),
    ],
)
def test_read_recording_implausible_table_names_cause(read_contents, content, message):
    with pytest.raises(ck.InputError, match=message):
        read_contents(content)


def test_footer_of_packed_states_is_rejected(read_contents):
    with pytest.raises(ck.InputError, match="row 4: 'movie 3' has no states"):
        read_contents("cell,state\n1,0112\n2,1112\nmovie 3,\n", unedited=1)


def test_failure_word_is_rejected_with_unedited_option(read_contents):
    with pytest.raises(ck.InputError, match="'failed'"):
        read_contents("cell,r1,r2\na,5:2D,WT\nb,failed,6:1I\n", unedited="WT")


@pytest.mark.parametrize("row", ["c4,,", "empty well,NA,NA", "ghost,-,-"])
def test_cell_without_observations_is_kept(read_contents, row):
    assert read_contents(f"{MATRIX}{row}\n").states[3].tolist() == [-1, -1]


def test_space_delimited_table_from_r_is_read(read_contents):
    recording = read_contents('"r1" "r2"\n"cell a" 1 0\n"cell b" 0 2\n')
    assert (recording.cells, recording.states.tolist()) == (["cell a", "cell b"], [[1, 0], [0, 2]])


def test_ancestral_states_with_alleles_returns_names(read_contents):
    recording = read_contents("cell,r1,r2\na,5:2D,None\nb,5:2D,6:1I\nc,None,\n")
    tree = ck.Tree.from_newick("((a,b),c);")
    assert ck.ancestral_states(tree, recording)["r1"].tolist() == [0, 1, 1, 1, 0]
    names = ck.ancestral_states(tree, recording, alleles=True)
    assert names["r1"].tolist() == ["None", "5:2D", "5:2D", "5:2D", "None"]


@pytest.mark.parametrize(("path", "message"), [("", "results of a run"), ("truth.nwk", "a tree file")])
def test_read_recording_other_output_of_simulation_names_cause(tmp_path, path, message):
    ck.simulate.colonies(2).save(tmp_path)
    with pytest.raises(ck.InputError, match=message):
        ck.read_recording(tmp_path / path)


@pytest.mark.parametrize("label", [-1, "unassigned"])
def test_unassigned_cells_do_not_form_a_colony(read_contents, label):
    frame = simulate_clone(2, 0).assign(clone=[1, 1, label, label])
    with pytest.raises(ck.InputError, match=f"row 4: clone is '{label}'"):
        read_contents(frame.to_csv(), colony_column="clone")
    adata = anndata.AnnData(obs=frame[["clone"]], obsm={"characters": frame.drop(columns="clone")})
    with pytest.warns(CellkinWarning, match="Omitted 2 cells"):
        assert ck.read_recording(adata, colony_column="clone").colonies == ["1"]
