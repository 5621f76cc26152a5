from contextlib import nullcontext

import anndata
import networkx as nx
import numpy as np
import pandas as pd
import pycea
import pytest
import treedata
from scipy import sparse

import cellkin as ck
from cellkin.errors import CellkinWarning


@pytest.fixture
def reconstruction():
    frame = pd.DataFrame(
        {"cell": [*"abcd"], "r1": [1, 1, 0, 0], "r2": [0, 0, 2, 2], "r3": [3, 0, -1, 1], "x": [0.5, 1, 2, 3]}
    )
    return ck.reconstruct(ck.Characters.from_frame(frame), method="nj")


def test_to_treedata_supports_pycea_and_round_trips(reconstruction, tmp_path):
    ck.to_treedata(reconstruction).write_h5td(tmp_path / "run.h5td")
    tdata = treedata.read_h5td(tmp_path / "run.h5td")
    tree = reconstruction.trees["colony"]
    expected_times = dict(zip(tree.leaves, tree.root_distance[tree.is_leaf], strict=True))
    assert {cell: tdata.obst["tree"].nodes[cell]["time"] for cell in tdata.obs_names} == expected_times
    pycea.tl.clades(tdata, depth=1, depth_key="depth")
    assert tdata.obs["clade"]["a"] == tdata.obs["clade"]["b"] != tdata.obs["clade"]["c"]
    assert pycea.pl.tree(tdata, keys="characters") is not None
    assert ck.trees_from_treedata(tdata)["colony"] == tree
    pd.testing.assert_frame_equal(
        ck.recording_from_treedata(tdata).to_frame().iloc[:, :6], reconstruction.recording.to_frame()
    )


def test_to_treedata_with_repeated_cell_names_round_trips(tmp_path):
    simulation = ck.simulate.colonies(3, seed=0)
    ck.to_treedata(simulation).write_h5td(tmp_path / "run.h5td")
    tdata = treedata.read_h5td(tmp_path / "run.h5td")
    assert dict(ck.trees_from_treedata(tdata)) == dict(simulation.trees)
    recording = ck.recording_from_treedata(tdata)
    assert recording.cells == simulation.recording.cells
    np.testing.assert_array_equal(recording.colocalized, simulation.recording.colocalized)


def test_from_treedata_reads_object_of_another_tool():
    graph = nx.DiGraph([("root", "n"), ("n", "a"), ("n", "b"), ("root", "c")])
    nx.set_node_attributes(graph, {"root": 0, "n": 0.25, "a": 1, "b": 1, "c": 1}, "time")
    characters = pd.DataFrame([["1", "*"], ["1", "-"], ["*", "2"]], [*"abc"], ["r1", "r2"])
    tdata = treedata.TreeData(
        obs=pd.DataFrame(index=[*"abc"]), obsm={"characters": characters}, obst={"t": graph}
    )
    assert ck.trees_from_treedata(tdata)["t"].to_newick() == "((a:0.75,b:0.75):0.25,c:1);"
    assert ck.recording_from_treedata(tdata)["t"].states.tolist() == [[1, 0], [1, -1], [0, 2]]
    with pytest.raises(ck.InputError, match="key is 'alleles'.*'characters'"):
        ck.recording_from_treedata(tdata, key="alleles")


def make_adata(cells, **obs):
    counts = sparse.csr_matrix(np.arange(2.0 * len(cells)).reshape(-1, 2))
    adata = anndata.AnnData(counts, pd.DataFrame(obs, list(cells)), layers={"counts": counts.copy()})
    adata.obsm["X_umap"] = np.ones((len(cells), 2))
    adata.uns["log1p"] = {"base": 2}
    adata.raw = adata
    return adata


def make_graph(root, leaves, **times):
    graph = nx.DiGraph([(root, leaf) for leaf in leaves])
    for key, values in times.items():
        nx.set_node_attributes(graph, dict(zip(graph, values, strict=True)), key)
    return graph


def test_to_treedata_with_adata_keeps_every_element(reconstruction, tmp_path):
    adata = make_adata("edcba", tree=list("vwxyz"), colony="plate")
    original = adata.copy()
    ck.to_treedata(reconstruction, adata=adata).write_h5td(tmp_path / "run.h5td")
    tdata = treedata.read_h5td(tmp_path / "run.h5td")
    pd.testing.assert_frame_equal(adata.obs, original.obs)
    assert (list(adata.obsm), list(adata.uns)) == (["X_umap"], ["log1p"])
    for actual in (tdata.X, tdata.layers["counts"], tdata.raw.X):
        assert (actual != original.X).nnz == 0
    assert (tdata.uns["log1p"], tdata.obsm["X_umap"].shape) == ({"base": 2}, (5, 2))
    assert (tdata.obs["tree"].tolist(), set(tdata.obs["colony"])) == (list("vwxyz"), {"plate"})
    assert tdata.obs["x"].dropna().to_dict() == {"a": 0.5, "b": 1, "c": 2, "d": 3}
    assert tdata.obsm["characters"].loc[["e", "a"]].to_numpy().tolist() == [[-1, -1, -1], [1, 0, 3]]
    assert dict(ck.trees_from_treedata(tdata)) == dict(reconstruction.trees)


def test_to_treedata_with_treedata_keeps_its_trees_and_prunes_absent_leaves(reconstruction):
    original = treedata.TreeData(
        make_adata("abc"), obst={"tree": make_graph("r", "abc")}, allow_overlap=False
    )
    with pytest.warns(ck.errors.CellkinWarning, match="1 leaves are not in adata.*'d'"):
        tdata = ck.to_treedata(reconstruction, adata=original)
    trees = ck.trees_from_treedata(tdata)
    assert (list(original.obst), list(trees)) == (["tree"], ["tree", "cellkin_tree"])
    assert tdata.copy().obs["tree"].tolist() == original.obs["tree"].tolist()
    expected = {"colony": reconstruction.trees["colony"].subset(["a", "b", "c"])}
    assert dict(ck.trees_from_treedata(tdata, keys="cellkin_tree")) == expected


def test_to_treedata_of_many_colonies_behaves_like_validated_treedata():
    tdata = ck.to_treedata(ck.simulate.colonies(4, seed=0))
    validated = tdata.copy()
    assert (tdata.alignment, tdata.allow_overlap, tdata.has_overlap) == ("leaves", True, False)
    for key in tdata.obst:
        assert set(tdata[::3].obst[key].edges) == set(validated[::3].obst[key].edges)
    with pytest.raises(ValueError, match="must be in obs_names"):
        tdata.obst["other"] = make_graph("r", ["absent"])


def test_to_treedata_keeps_metadata_column_called_tree(reconstruction):
    recording = reconstruction.recording.with_metadata(pd.DataFrame({"tree": list("wxyz")}))
    tdata = ck.to_treedata(reconstruction.trees, recording)
    assert ck.recording_from_treedata(tdata).metadata["tree"].tolist() == list("wxyz")


@pytest.mark.parametrize("suffix", [".h5td", ".zarr"])
def test_export_round_trips_alleles_cassettes_and_ambiguous_states(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "colony": "x/1",
            "cellBC": [*"aabbcc"],
            "intBC": [*"TGTGTG"],
            "r1": ["12:3D", "None", "12:3D", "9:1I", "None", "9:1I|7:2D"],
            "r2": ["None", "5:5D", "None", "None", "8:1D", None],
        }
    )
    expected = ck.Characters.from_frame(frame)
    tdata = ck.to_treedata({"x/1": ck.Tree.from_newick("((a:1,b:1):1,c:2);")}, expected)
    path = tmp_path / f"run{suffix}"
    (tdata.write_zarr if suffix == ".zarr" else tdata.write_h5td)(path)
    actual = ck.read_recording(path)
    assert (actual.sites, len(actual.ambiguous_states)) == (expected.sites, 2)
    pd.testing.assert_frame_equal(actual.to_frame(alleles=True), expected.to_frame(alleles=True))
    pd.testing.assert_frame_equal(actual.cassettes, expected.cassettes)
    assert ck.read_trees(path)["x/1"].to_newick() == "((a:1,b:1):1,c:2);"


def test_from_treedata_obeys_uns_and_colony_column():
    tdata = treedata.TreeData(
        obs=pd.DataFrame({"colony": [7, 7, 8, 8, None]}, [*"abcde"]),
        obsm={"characters": np.array([[1, 99], [0, 2], [99, 0], [3, 3], [0, 0]])},
        obst={"t1": make_graph("r", "ab", age=[0, 2, 3]), "t2": make_graph("s", "cd", age=[1, 2, 2])},
        uns={"missing_state_indicator": 99, "default_depth": "age"},
    )
    assert ck.trees_from_treedata(tdata).to_newick() == "(a:2,b:3)7;\n(c:1,d:1)8:1;\n"
    with pytest.warns(ck.errors.CellkinWarning, match="Omitted 1 cells"):
        recording = ck.read_recording(tdata)
    assert (recording.colonies, recording.states.tolist()) == (["7", "8"], [[1, -1], [0, 2], [-1, 0], [3, 3]])


def test_read_recording_of_anndata_with_clone_column_requires_choice():
    adata = make_adata("abcd", clone=list("xyxy"))
    adata.obsm["characters"] = pd.DataFrame({"r1": [1, 0, 2, 0], "r2": [0, 1, 0, -1]}, adata.obs_names)
    with pytest.raises(ck.InputError, match="--colony-column clone"):
        ck.read_recording(adata)
    recording = ck.read_recording(adata, colony_column="clone", sites=["r1"])
    assert (recording.cells, recording.states.tolist()) == ([*"acbd"], [[1], [2], [0], [0]])
    adata.obsm["characters"].loc["c", "r2"] = -7
    with pytest.raises(ck.InputError, match="characters, row 3: site 'r2' is '-7'"):
        ck.read_recording(adata, colony_column="none")


def test_reconstruct_command_reads_zarr_store(reconstruction, tmp_path, run_cellkin):
    adata = make_adata("abcd", tissue=pd.Categorical(list("xxyy")))
    adata.obsm["characters"] = reconstruction.recording.states.copy()
    adata.write_zarr(tmp_path / "clone.zarr")
    run_cellkin("reconstruct", "clone.zarr", "--method", "nj", "--out", "run")
    result = ck.load(tmp_path / "run")
    assert ck.robinson_foulds(result.trees["clone"], reconstruction.trees["colony"]) == 0
    assert result.recording.metadata["tissue"].tolist() == list("xxyy")


@pytest.mark.parametrize("cells", ["012345", "2345"])
def test_to_treedata_exports_clade_columns_as_node_attributes(cells):
    states = [[1, 1, 0, 0], [1, 1, 0, 0], [2, 0, 1, 1], [2, 0, 1, 1], [2, 2, 0, 2], [2, 2, 0, 2]]
    result = ck.reconstruct(ck.Characters(states))
    is_pruned = len(cells) < len(states)
    with pytest.warns(CellkinWarning, match="pruned") if is_pruned else nullcontext():
        tdata = ck.to_treedata(result, adata=anndata.AnnData(obs=pd.DataFrame(index=list(cells))))
    clades = result.clades[["time", "transfer_support", "time_lower", "time_upper"]]
    nodes = [node for _, node in tdata.obst["tree"].nodes(data=True) if "time_lower" in node]
    assert len(nodes) == len(cells) - 1 + is_pruned
    for values in pd.DataFrame(nodes)[clades.columns].to_numpy():
        assert np.isclose(clades, values, atol=1e-3, equal_nan=True).all(axis=1).any()
