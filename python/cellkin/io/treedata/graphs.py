"""Conversion of trees to the networkx graphs of `obst`, and their insertion in linear time."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from cellkin.tree import Tree


def build_graph(
    tree: Tree,
    leaf_ids: list[str],
    id_prefix: str,
    used_ids: Container[str],
    node_attributes: Mapping[int, Mapping[str, float]],
) -> Any:
    """Convert `tree`, and add `node_attributes` by node index.

    An internal node gets the ID ``<id_prefix>:node<index>``, made unique if necessary.
    """
    import networkx

    remaining_leaf_ids = iter(leaf_ids)
    node_ids = []
    for node_index, is_leaf in enumerate(tree.is_leaf.tolist()):
        node_id = next(remaining_leaf_ids) if is_leaf else f"{id_prefix}:node{node_index}"
        while not is_leaf and node_id in used_ids:
            node_id += "_"
        node_ids.append(node_id)
    has_lengths = not np.isnan(tree.length[1:]).any()
    times = tree.root_distance if has_lengths else tree.depth.astype(float)
    columns = [array.tolist() for array in (tree.parent, times, tree.depth, tree.support, tree.length)]
    graph = networkx.DiGraph()
    for node_id, parent_index, time, depth, support, length in zip(node_ids, *columns, strict=True):
        graph.add_node(node_id, time=time, depth=depth, **_omit_nan("support", support))
        if parent_index >= 0:
            graph.add_edge(node_ids[parent_index], node_id, **_omit_nan("length", length))
    for node_index, attributes in node_attributes.items():
        for name, value in attributes.items():
            graph.nodes[node_ids[node_index]].update(_omit_nan(name, value))
    return graph


def insert_graphs(tdata: Any, graphs: Mapping[str, Any], *, label: str | None, has_overlap: bool) -> None:
    """Add `graphs`, whose leaves are obs names, to `tdata`, and set its `label`.

    For each inserted tree, TreeData scans all cells to check the alignment, to find overlaps and to update
    the label column. Those steps are disabled until the last tree.
    """
    alignment = "subset" if tdata.alignment == "nodes" else tdata.alignment
    allows_overlap = tdata.allow_overlap or has_overlap
    tdata.label = None
    tdata.alignment = "subset"
    tdata.allow_overlap = has_overlap or tdata.has_overlap
    *leading_keys, last_key = graphs
    for key in leading_keys:
        tdata.obst[key] = graphs[key]
    # The public setter would validate every tree again, with one scan of the cells per tree.
    tdata._alignment = alignment  # noqa: SLF001
    if tdata.alignment != alignment:  # A release of treedata has renamed the private attribute.
        tdata.alignment = alignment
    tdata.allow_overlap = allows_overlap
    tdata.label = label
    tdata.obst[last_key] = graphs[last_key]


def _omit_nan(name: str, value: float) -> dict[str, float]:
    return {} if math.isnan(value) else {name: value}
