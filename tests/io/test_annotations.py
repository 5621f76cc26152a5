import anndata
import numpy as np
import pandas as pd
import pytest
import treedata
from scipy import sparse

import cellkin as ck
from cellkin.io.annotations import add_annotations, read_annotations

COUNTS = np.array([[0, 5, 0], [2, 0, 0], [0, 7, 1]], np.float32)


def make_adata(matrix_type=sparse.csr_matrix):
    obs = pd.DataFrame({"tissue": pd.Categorical(["lung", None, "liver"]), "size": [1, 2.5, 3]}, list("abc"))
    var = pd.DataFrame({"gene_symbols": ["Esrrb", "Nanog", "Sox2"]}, ["g0", "g1", "g2"])
    adata = anndata.AnnData(matrix_type(np.log1p(COUNTS)), obs, var, layers={"counts": matrix_type(COUNTS)})
    adata.raw = anndata.AnnData(matrix_type(2 * COUNTS), obs, var)
    return adata


def store_adata(adata, directory, suffix):
    if suffix is None:
        return adata
    path = directory / f"cells{suffix}"
    writers = {".h5ad": adata.write_h5ad, ".zarr": adata.write_zarr}
    (writers.get(suffix) or treedata.TreeData(adata).write_h5td)(path)
    return path


@pytest.mark.parametrize("suffix", [None, ".h5ad", ".h5td", ".zarr"])
@pytest.mark.parametrize("matrix_type", [sparse.csr_matrix, sparse.csc_matrix, np.array])
def test_read_annotations_of_anndata_returns_obs_and_genes(tmp_path, suffix, matrix_type):
    source = store_adata(make_adata(matrix_type), tmp_path, suffix)
    annotations = read_annotations(source, ["Sox2", "tissue", "g1", "size"], layer="counts")
    assert sparse.issparse(annotations.gene_matrix) == (matrix_type is not np.array)
    assert annotations.get_floats(["g1", "size", "Sox2"]).tolist() == [[5, 1, 0], [0, 2.5, 0], [7, 3, 1]]
    assert annotations.get_column("tissue").get_texts("tissue") == ["lung", "", "liver"]
    assert annotations.find_rows(["x"] * 3, ["c", "z", "a"]).tolist() == [2, -1, 0]
    assert read_annotations(source, "g0", layer="raw").get_column("g0").parse_counts("g0").tolist() == [
        0,
        4,
        0,
    ]
    everything = read_annotations(source)
    assert everything.columns == ["tissue", "size", "g0", "g1", "g2"]
    assert everything.find_numeric_columns() == ["size"]


def test_read_annotations_of_table_joins_by_colony_and_cell(tmp_path):
    frame = pd.DataFrame({"colony": ["x", "y", "y"], "cell": [1, 1, 2], "Gene": [10, 20, 30]})
    frame.to_csv(tmp_path / "table.csv", index=False)
    for source in (frame, tmp_path / "table.csv"):
        annotations = read_annotations(source, "gene")
        assert annotations.find_rows(["y", "x", "x"], ["1", "1", "2"]).tolist() == [1, 0, -1]
        assert annotations.get_column("gene").parse_counts("gene").tolist() == [10, 20, 30]


def test_find_rows_with_qualified_obs_names_matches_colony_and_cell():
    adata = make_adata()
    adata.obs_names = ["x:1", "y:1", "y:2"]
    assert read_annotations(adata, []).find_rows(["y", "x"], ["1", "1"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("colonies", "cells", "message"),
    [(["x", "y"], ["a", "a"], "several colonies have a cell 'a'"), (["x"], ["q"], "no cell of annotations")],
)
def test_find_rows_rejects_ambiguous_or_disjoint_names(colonies, cells, message):
    with pytest.raises(ck.InputError, match=message):
        read_annotations(make_adata(), "size").find_rows(colonies, cells)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"columns": "G0"}, "use 'g0'"), ({"layer": "spliced"}, "choose one of 'X', 'counts', 'raw'")],
)
def test_read_annotations_rejects_unknown_name(options, message):
    with pytest.raises(ck.InputError, match=message):
        read_annotations(make_adata(), **options)


def test_read_annotations_rejects_truncated_file(tmp_path):
    path = store_adata(make_adata(), tmp_path, ".h5ad")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ck.InputError, match=r"cells\.h5ad cannot be read as AnnData"):
        read_annotations(path)


def test_add_annotations_joins_by_name_and_stays_writable(tmp_path):
    adata = make_adata()
    cells = pd.DataFrame({"colony": "x", "cell": ["c", "z", "a"], "clade": list("pqr"), "is_large": True})
    genes = pd.DataFrame({"feature": ["g2", "size"], "p_value": [0.1, 0.2]})
    added = add_annotations(adata, cells=cells, genes=genes, prefix="test")
    assert added == ["test_clade", "test_is_large", "test_p_value"]
    stored = anndata.read_h5ad(store_adata(adata, tmp_path, ".h5ad"))
    assert stored.obs["test_clade"].dropna().to_dict() == {"a": "r", "c": "p"}
    assert stored.var["test_p_value"].dropna().to_dict() == {"g2": 0.1}
