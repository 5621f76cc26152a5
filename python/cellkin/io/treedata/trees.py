"""The trees of a TreeData."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cellkin._util.formatting import format_list
from cellkin._util.validation import validate_choice, validate_names
from cellkin.errors import InputError
from cellkin.io.anndata_source import AnnDataSource, Graph, open_anndata
from cellkin.io.treedata.conventions import LENGTH_UNIT_KEY, ObsIdentifiers, read_export_description
from cellkin.tree import LENGTH_UNITS, LengthUnit, Tree, Trees

# These say nothing about the lengths of the edges: "depth" counts edges, and "time" is their sum.
_DERIVED_DEPTH_KEYS = ("time", "depth")


def trees_from_treedata(
    tdata: Any, *, unit: LengthUnit | None = None, keys: str | Sequence[str] | None = None
) -> Trees:
    """Extract the trees of a TreeData.

    Parameters
    ----------
    tdata
        A TreeData object, or the path of an .h5td file or a .zarr store.
    unit
        The unit of the branch lengths, as in `Tree.unit`. The default is ``tdata.uns["length_unit"]``, or
        ``"unknown"`` if that is absent.
    keys
        The keys of ``obst`` to read. The default is every nonempty graph.

    Returns
    -------
    Trees
        One colony per graph. It is named by ``obs["colony"]`` if its cells share a value that no other graph
        has, and otherwise by its key. A branch length is the ``length`` of the edge, or else the difference
        in node ``time``. Another node attribute that ``uns["default_depth"]`` names takes precedence.

    Raises
    ------
    InputError
        If `tdata` is not a TreeData with trees, or `unit` or `keys` is invalid.

    Examples
    --------
    >>> tdata = ck.to_treedata({"clone": ck.Tree.from_newick("((a:1,b:1):2,c:3);")})
    >>> ck.trees_from_treedata(tdata)["clone"].to_newick()
    '((a:1,b:1):2,c:3);'
    """
    with open_anndata(tdata, "tdata") as adata:
        graphs = _select_graphs(adata, keys)
        unit = validate_choice(
            "unit", _read_length_unit(adata, graphs) if unit is None else unit, LENGTH_UNITS
        )
        identifiers = ObsIdentifiers.from_anndata(adata).keys
        obs_names = adata.obs.index.tolist()
        cell_names = dict(zip(obs_names, identifiers.cells.tolist(), strict=True))
        colony_values = (
            [""] * len(obs_names) if identifiers.colonies is None else identifiers.colonies.tolist()
        )
        colonies = _name_colonies(graphs, dict(zip(obs_names, colony_values, strict=True)))
        depth_key = str(adata.read_element("uns", "default_depth") or "time")
        trees = {}
        for key, graph in graphs.items():
            try:
                trees[colonies[key]] = _convert_graph(graph, cell_names, depth_key, unit)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{adata.name}: obst[{key!r}] is not a tree with numeric times and lengths ({error})"
                ) from None
    return Trees.from_mapping(trees)


def _select_graphs(adata: AnnDataSource, keys: str | Sequence[str] | None) -> dict[str, Graph]:
    graphs = adata.read_graphs()
    if not graphs:
        raise InputError(f"{adata.name} has no trees in obst; pass a TreeData, such as to_treedata returns")
    selected = list(graphs) if keys is None else validate_names("keys", keys)
    if not selected or any(key not in graphs for key in selected):
        raise InputError(f"keys is [{format_list(selected)}], but obst has {format_list(list(graphs))}")
    return {key: graphs[key] for key in selected}


def _read_length_unit(adata: AnnDataSource, keys: Iterable[str]) -> str:
    export = read_export_description(adata)
    is_exported = set(keys) <= set(export.get("tree_keys", ()))
    unit = str(export.get(LENGTH_UNIT_KEY) if is_exported else adata.read_element("uns", LENGTH_UNIT_KEY))
    return unit if unit in LENGTH_UNITS else "unknown"


def _name_colonies(graphs: Mapping[str, Graph], colonies_by_cell: Mapping[str, str]) -> dict[str, str]:
    names = {}
    for key, graph in graphs.items():
        values = {colonies_by_cell.get(node, "") for node in graph.nodes} - {""}
        names[key] = values.pop() if len(values) == 1 else key
    counts = Counter(names.values())
    names = {key: name if counts[name] == 1 else key for key, name in names.items()}
    # A key that replaced a repeated name may be another graph's colony.
    return names if len(set(names.values())) == len(names) else {key: key for key in graphs}


def _convert_graph(graph: Graph, cell_names: Mapping[Any, str], depth_key: str, unit: LengthUnit) -> Tree:
    node_indices = {node_id: node_index for node_index, node_id in enumerate(graph.nodes)}
    parent_indices = np.full(len(node_indices), -1)
    edge_lengths = np.full(len(node_indices), np.nan)
    for parent_id, edges in graph.edges.items():
        for child_id, edge in edges.items():
            parent_indices[node_indices[child_id]] = node_indices[parent_id]
            edge_lengths[node_indices[child_id]] = edge.get("length")

    def compute_differences(key: str) -> Any:
        values = np.array([node.get(key) for node in graph.nodes.values()], float)
        # The value of the root is the length of the stem.
        return np.where(
            parent_indices < 0, np.where(values > 0, values, np.nan), values - values[parent_indices]
        )

    candidates = [edge_lengths, compute_differences("time")]
    if depth_key not in _DERIVED_DEPTH_KEYS:
        candidates.insert(0, compute_differences(depth_key))
    elif depth_key == "depth":
        candidates.append(compute_differences(depth_key))
    lengths = candidates[0]
    for candidate in candidates[1:]:
        lengths = np.where(np.isnan(lengths), candidate, lengths)
    names = ["" if graph.edges.get(node_id) else cell_names.get(node_id, node_id) for node_id in graph.nodes]
    supports = np.array([node.get("support") for node in graph.nodes.values()], float)
    return Tree.from_parents(parent_indices, names, length=lengths, support=supports, unit=unit)
