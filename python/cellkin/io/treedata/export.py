"""Export of trees and their recording to a new TreeData, or to a copy of the user's AnnData."""

import copy
import warnings
from collections.abc import Container, Iterable
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin._util.validation import validate_instance
from cellkin.errors import CellkinWarning, InputError
from cellkin.io.anndata_source import import_optional, validate_anndata
from cellkin.io.annotations import convert_to_storable
from cellkin.io.cell_join import CellKeys, as_text_index, find_cell_rows, get_obs_keys
from cellkin.io.treedata.conventions import (
    CHARACTERS_KEY,
    DEFAULT_TREE_KEY,
    EXPORT_KEY,
    LENGTH_UNIT_KEY,
    escape_tree_key,
)
from cellkin.io.treedata.graphs import build_graph, insert_graphs
from cellkin.recording import MISSING, Characters, Recording
from cellkin.recording.blocks import FILL_VALUES
from cellkin.tree import Tree, Trees

_ID_COLUMNS = ["colony", "cell"]
_CLADE_COLUMNS = ["transfer_support", "time_lower", "time_upper"]

# The attributes of some nodes of a tree, by node index.
type _NodeAttributes = dict[int, dict[str, float]]


def to_treedata(trees: Any, recording: Recording | None = None, *, adata: Any = None) -> Any:
    """Convert trees and their recording to a TreeData object.

    Parameters
    ----------
    trees
        A `Reconstruction`, a `Simulation`, or a mapping from colony to `Tree`.
    recording
        The recording of the leaves. The default is that of a `Reconstruction` or `Simulation`.
    adata
        An AnnData or TreeData to which to add the trees, joined by cell name. It is not modified: the result
        has all its cells and elements, and shares its matrices. Where a key is in use with other content,
        cellkin's element gets the prefix ``cellkin_``. Leaves that `adata` lacks are pruned, with a warning.

    Returns
    -------
    treedata.TreeData
        ``obst`` has one graph per colony, or the key ``"tree"`` if there is one colony. Nodes have the
        attributes ``time``, ``depth`` and ``support``, and edges have ``length``. Internal nodes also have
        ``transfer_support``, ``time_lower`` and ``time_upper`` from `Reconstruction.clades`.

        The recording is in ``obsm["characters"]``, or in ``obsm["total"]`` and ``obsm["colocalized"]``, and
        its allele names and cassettes are in ``uns["cellkin"]``. ``obs`` has ``colony``, the metadata and the
        per-cell results. Without `adata`, it also has ``cell``, and its index is the cell name, or
        ``colony:cell`` if cell names repeat.

    Raises
    ------
    MissingDependencyError
        If the treedata package is not installed.
    InputError
        If a leaf is not a cell of `recording`, two cells would have the same index, or no leaf is in `adata`.

    Examples
    --------
    >>> recording = ck.Characters([[1, 0], [1, 2], [0, 3]])
    >>> tdata = ck.to_treedata(ck.reconstruct(recording, method="nj"))
    >>> list(tdata.obst), tdata.obsm["characters"].shape
    (['tree'], (3, 2))
    """
    treedata = import_optional("treedata", "to_treedata")
    if recording is None:
        recording = getattr(trees, "recording", None)
    trees_by_colony = Trees.from_mapping(getattr(trees, "trees", trees))
    if not trees_by_colony:
        raise InputError("trees is empty; pass at least one tree")
    leaf_lists = [tree.leaves for tree in trees_by_colony.values()]
    leaves = CellKeys.from_names(
        np.repeat(np.array(list(trees_by_colony), object), list(map(len, leaf_lists))),
        list(chain.from_iterable(leaf_lists)),
    )
    if recording is not None:
        validate_instance("recording", recording, Recording)  # type: ignore[type-abstract]
        recording = recording.select(trees_by_colony).drop_absent_sites()
    cell_table, leaf_indices = _build_cell_table(leaves, recording, getattr(trees, "cells", None))

    if adata is None:
        tdata = treedata.TreeData(obs=pd.DataFrame(index=_build_obs_index(cell_table)), label=None)
        obs_rows = np.arange(len(cell_table))
    else:
        tdata = _copy_as_treedata(treedata, validate_anndata("adata", adata))
        cells = CellKeys.from_names(cell_table["colony"], cell_table["cell"])
        obs_rows = find_cell_rows(get_obs_keys(tdata.obs), cells, "adata")
    description = _add_obs_columns(tdata, cell_table, obs_rows, is_new=adata is None)
    if recording is not None:
        description |= _add_recording(tdata, recording, obs_rows)
    label = getattr(adata, "label", None)
    if label is None and len(trees_by_colony) == 1:
        label = _find_unused_key(DEFAULT_TREE_KEY, tdata.obs.columns)
    clades = _group_clade_attributes(getattr(trees, "clade_table", None))
    description["tree_keys"] = _add_trees(tdata, trees_by_colony, clades, obs_rows[leaf_indices], label)
    tdata.uns.setdefault("default_depth", "time")
    tdata.uns.setdefault("missing_state_indicator", MISSING)
    # `length_unit` applies to all trees, so it is unknown if the user's trees may have another.
    has_other_trees = bool(getattr(adata, "obst", None))
    tdata.uns.setdefault(LENGTH_UNIT_KEY, "unknown" if has_other_trees else trees_by_colony.unit)
    tdata.uns[EXPORT_KEY] = description | {LENGTH_UNIT_KEY: trees_by_colony.unit}
    return tdata


def _build_cell_table(
    leaves: CellKeys, recording: Recording | None, cell_results: object
) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    """Return `colony`, `cell`, the metadata and the results of each cell, and the row of each leaf."""
    leaf_table = pd.DataFrame({"colony": leaves.colonies, "cell": leaves.cells})
    if leaf_table.duplicated().any():
        colony, cell = leaf_table[leaf_table.duplicated()].iloc[0]
        raise InputError(f"colony {colony!r} has two leaves called {cell!r}; give each a unique name")
    table = leaf_table if recording is None else recording.metadata
    leaf_indices = pd.MultiIndex.from_frame(table[_ID_COLUMNS]).get_indexer(
        pd.MultiIndex.from_frame(leaf_table)
    )
    if (leaf_indices < 0).any():
        colony, cell = leaf_table.iloc[int(leaf_indices.argmin())]
        raise InputError(
            f"leaf {cell!r} of colony {colony!r} is not in recording; remove it with Tree.subset"
        )
    if isinstance(cell_results, pd.DataFrame) and len(cell_results) and {*_ID_COLUMNS} <= {*cell_results}:
        table = table.merge(cell_results, how="left", on=_ID_COLUMNS, suffixes=("", "_cellkin"))
    return table, leaf_indices


def _build_obs_index(cell_table: pd.DataFrame) -> pd.Index[str]:
    cells = cell_table["cell"]
    index: pd.Index[str] = pd.Index(cells if cells.is_unique else cell_table["colony"] + ":" + cells).rename(
        None
    )
    if not index.is_unique:
        duplicate = index[index.duplicated()][0]
        raise InputError(f"two cells would have the obs index {duplicate!r}; rename a cell or its colony")
    return index


def _copy_as_treedata(treedata: Any, adata: Any) -> Any:
    """Copy the tables and trees of `adata`, but not its matrices."""
    if not adata.obs_names.is_unique:
        duplicate = adata.obs_names[adata.obs_names.duplicated()][0]
        raise InputError(f"adata has several cells called {duplicate!r}; make its obs_names unique")
    if adata.isbacked:
        adata = adata.to_memory()
    elif adata.is_view:
        adata = adata.copy()
    mappings = {
        attribute: {key: value for key, value in getattr(adata, attribute).items() if key is not None}
        for attribute in ("obsm", "varm", "obsp", "varp", "layers", "obst", "vart")
        if hasattr(adata, attribute)
    }
    return treedata.TreeData(
        adata.X,
        adata.obs.copy(),
        adata.var.copy(),
        copy.copy(adata.uns),
        raw=adata.raw and {"X": adata.raw.X, "var": adata.raw.var, "varm": dict(adata.raw.varm)},
        label=None,
        alignment=getattr(adata, "alignment", "leaves"),
        allow_overlap=getattr(adata, "allow_overlap", True),
        **mappings,
    )


def _add_obs_columns(
    tdata: Any, cell_table: pd.DataFrame, obs_rows: NDArray[np.intp], *, is_new: bool
) -> dict[str, Any]:
    """Add the columns that `obs` does not have yet, and return the names of the identifier columns."""
    obs = tdata.obs
    is_matched = obs_rows >= 0
    matched = cell_table[is_matched].set_axis(obs_rows[is_matched])
    if not is_new and (obs.index[matched.index] == matched["cell"].array).all():
        matched = matched.drop(columns="cell")
    aligned = matched if is_new else convert_to_storable(matched.reindex(range(len(obs))))
    new_columns: dict[str, Any] = {}
    description = {}
    for name, values in aligned.items():
        key = str(name)
        if key not in obs or not _has_equal_values(obs[key].iloc[matched.index], matched[name]):
            key = _find_unused_key(key, {*obs.columns, *new_columns})
            new_columns[key] = values.array
        if name in _ID_COLUMNS:
            description[f"{name}_column"] = key
    tdata.obs = pd.concat([obs, pd.DataFrame(new_columns, obs.index)], axis=1)
    return description


def _has_equal_values(first: pd.Series[Any], second: pd.Series[Any]) -> bool:
    return as_text_index(first).equals(as_text_index(second))


def _add_recording(tdata: Any, recording: Recording, obs_rows: NDArray[np.intp]) -> dict[str, Any]:
    """Add the matrices to `obsm`, and return what else `recording_from_treedata` needs to restore them."""
    is_matched = obs_rows >= 0
    keys = {}
    for name, array in recording.arrays.items():
        dtype = np.int64 if array.ndim == 2 else array.dtype
        aligned = np.full((tdata.n_obs, *array.shape[1:]), FILL_VALUES[name], dtype)
        aligned[obs_rows[is_matched]] = array[is_matched]
        value = pd.DataFrame(aligned, tdata.obs_names, recording.sites) if array.ndim == 2 else aligned
        key = CHARACTERS_KEY if name == "states" else name
        if not (isinstance(value, pd.DataFrame) and value.equals(tdata.obsm.get(key))):
            key = _find_unused_key(key, tdata.obsm)
            tdata.obsm[key] = value
        keys[name] = key
    description: dict[str, Any] = {"obsm_keys": keys}
    if isinstance(recording, Characters):
        tables = {"alleles": recording.alleles, "cassettes": recording.cassettes}
        if (ambiguous := recording.layout.ambiguous) is not None:
            ambiguous = ambiguous[is_matched[ambiguous["row"]]]
            obs_names = tdata.obs_names[obs_rows[ambiguous["row"]]]
            tables["ambiguous_states"] = ambiguous[["site", "state"]].assign(obs_name=obs_names.array)
        description |= {name: table.reset_index(drop=True) for name, table in tables.items() if len(table)}
        description["shared_alphabet"] = recording.shared_alphabet
    return description


def _group_clade_attributes(clade_table: pd.DataFrame | None) -> dict[str, _NodeAttributes]:
    attributes: dict[str, _NodeAttributes] = {}
    if clade_table is not None:
        columns = [clade_table[name].tolist() for name in ("colony", "node", *_CLADE_COLUMNS)]
        for colony, node_index, *values in zip(*columns, strict=True):
            attributes.setdefault(colony, {})[node_index] = dict(zip(_CLADE_COLUMNS, values, strict=True))
    return attributes


def _reindex_attributes(attributes: _NodeAttributes, tree: Tree, pruned: Tree) -> _NodeAttributes:
    """Map the node indices of `tree` to those of its subset `pruned`, which keeps their order."""
    is_kept = np.zeros(len(tree.parent), bool)
    is_kept[tree.is_leaf] = pd.Index(tree.leaves).isin(pruned.leaves)
    for node_index in range(len(is_kept) - 1, 0, -1):
        is_kept[tree.parent[node_index]] |= is_kept[node_index]
    kept_indices = np.flatnonzero(is_kept).tolist()
    return {new: attributes[old] for new, old in enumerate(kept_indices) if old in attributes}


def _add_trees(
    tdata: Any,
    trees: Trees,
    clades: dict[str, _NodeAttributes],
    leaf_rows: NDArray[np.intp],
    label: str | None,
) -> list[str]:
    """Add one graph per colony, and return their keys. `leaf_rows` is the obs row of each leaf, or -1."""
    obs_names = tdata.obs_names.tolist()
    existing_nodes = {node for graph in tdata.obst.values() for node in graph}
    used_ids = {*obs_names, *existing_nodes}
    used_keys = set(tdata.obst)
    remaining_rows = iter(leaf_rows.tolist())
    graphs = {}
    absent_leaves = []
    has_overlap = False
    for colony, tree in trees.items():
        rows = dict(zip(tree.leaves, remaining_rows, strict=False))
        absent_leaves += [leaf for leaf, row in rows.items() if row < 0]
        if kept_leaves := [leaf for leaf, row in rows.items() if row >= 0]:
            pruned = tree if len(kept_leaves) == len(rows) else tree.subset(kept_leaves)
            leaf_ids = [obs_names[rows[leaf]] for leaf in pruned.leaves]
            has_overlap |= not existing_nodes.isdisjoint(leaf_ids)
            key = _find_unused_key(
                DEFAULT_TREE_KEY if len(trees) == 1 else escape_tree_key(colony), used_keys
            )
            used_keys.add(key)
            attributes = clades.get(colony, {})
            if attributes and pruned is not tree:
                attributes = _reindex_attributes(attributes, tree, pruned)
            graphs[key] = build_graph(pruned, leaf_ids, colony, used_ids, attributes)
    if not graphs:
        raise InputError(
            f"no leaf ({format_list(absent_leaves)}) is in adata; use the same cell names in both"
        )
    if absent_leaves:
        message = (
            f"{len(absent_leaves):,} leaves are not in adata, and were pruned: {format_list(absent_leaves)}"
        )
        warnings.warn(message, CellkinWarning, stacklevel=3)
    if has_overlap and label in tdata.obs:
        # TreeData would rewrite the user's column with lists of keys.
        label = _find_unused_key(str(label), tdata.obs.columns)
    insert_graphs(tdata, graphs, label=label, has_overlap=has_overlap)
    return list(graphs)


def _find_unused_key(key: str, used_keys: Container[str]) -> str:
    candidates: Iterable[str] = chain(
        [key, f"cellkin_{key}"], (f"cellkin_{key}_{number}" for number in count(2))
    )
    return next(candidate for candidate in candidates if candidate not in used_keys)
