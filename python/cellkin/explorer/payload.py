"""The data of the page, in the format that static/data.js declares and decodes.

It is gzip of: the byte length of a JSON document, that document, and the arrays that it refers to. User text
is therefore never part of the page's markup.
"""

import base64
import gzip
import json
import struct
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.names import get_natural_sort_key
from cellkin.explorer.columns import Column, ColumnSet
from cellkin.plot.colors import PALETTE
from cellkin.plot.readout_colors import encode_readout, get_readout_legend, list_entry_colors
from cellkin.recording import Counts, Recording
from cellkin.tree import Tree
from cellkin.tree.layout import get_axis_label, has_branch_lengths

# A typed array must start at a multiple of its item size.
_ALIGNMENT = 4
_MAX_READOUT_ENTRIES = 250_000_000
_MAX_SORTED_LABELS = 1000


def encode_payload(column_set: ColumnSet, recording: Recording | None, clades: pd.DataFrame | None) -> str:
    """Encode the trees of `column_set` with their values. `clades` has one row per node."""
    lineage = column_set.lineage
    nodes = lineage.nodes
    notes = column_set.notes
    max_site_count = _MAX_READOUT_ENTRIES // len(nodes.cell_names)
    colonies = []
    for name, tree in lineage.trees.items():
        colony = _encode_tree(name, tree)
        if recording is not None and name in recording:
            entries, sites = encode_readout(tree, recording[name])
            if len(sites) > max_site_count:
                notes.append(f"Colony {name!r} shows the first {max_site_count:,} of {len(sites):,} sites.")
            colony |= {"sites": sites[:max_site_count], "entries": entries[:, :max_site_count].T}
        colonies.append(colony)
    document = {
        "colonies": colonies,
        "cellNames": nodes.cell_names.to_pylist(),
        "columns": [_encode_column(name, column) for name, column in column_set.columns.items()],
        "embeddings": [
            {"name": embedding.name, "isSpatial": embedding.is_spatial, "points": embedding.points}
            for embedding in column_set.embeddings
        ],
        "timeIntervals": None
        if clades is None
        else clades[["time_lower", "time_upper"]].to_numpy(np.float32),
        "readout": None if recording is None else _encode_readout_key(recording),
        "palette": PALETTE,
        "notes": notes,
    }
    return base64.b64encode(gzip.compress(_serialize(document), compresslevel=2, mtime=0)).decode()


def _encode_tree(name: str, tree: Tree) -> dict[str, Any]:
    has_lengths = has_branch_lengths(tree)
    return {
        "name": name,
        # Differences are small, so they compress better than the indices.
        "parentOffsets": (np.arange(len(tree.parent)) - tree.parent).astype(np.uint32),
        "x": (tree.root_distance if has_lengths else tree.depth).astype(np.float32),
        "axisLabel": get_axis_label(tree.unit, has_lengths),
        "sites": [],
        "entries": np.empty(0, np.uint8),
    }


def _encode_column(name: str, column: Column) -> dict[str, Any]:
    """Encode values as floats with NaN for a missing one. A label is its index in `labels`."""
    parts = {"cellValues": column.cell_values, "nodeValues": column.node_values}
    present = {key: values for key, values in parts.items() if values is not None}
    labels = None
    if not column.is_continuous:
        texts = {key: _format_labels(values) for key, values in present.items()}
        labels = pd.concat(texts.values()).value_counts().index.tolist()
        if len(labels) <= _MAX_SORTED_LABELS:
            labels.sort(key=get_natural_sort_key)
        label_indices = pd.Series(np.arange(len(labels)), labels)
        present = {key: values.map(label_indices) for key, values in texts.items()}
    arrays = {key: _as_finite_floats(values) for key, values in present.items()}
    return {"name": name, "group": column.group, "labels": labels} | dict.fromkeys(parts) | arrays


def _format_labels(values: pd.Series[Any]) -> pd.Series[str]:
    # Integers become floats where a cell is missing.
    return (values.convert_dtypes() if values.dtype.kind == "f" else values).astype("str")


def _as_finite_floats(values: pd.Series[Any]) -> NDArray[np.float32]:
    floats = values.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.abs(floats) <= np.finfo(np.float32).max, floats, np.nan).astype(np.float32)


def _encode_readout_key(recording: Recording) -> dict[str, Any]:
    return {
        "isCounts": isinstance(recording, Counts),
        "colors": list_entry_colors(recording),
        "legend": list(get_readout_legend(recording).items()),
        "alleles": list((recording.layout.alleles or {}).items()),
    }


def _serialize(document: dict[str, Any]) -> bytes:
    buffer = bytearray()

    def append_array(array: NDArray[Any]) -> dict[str, Any]:
        reference = {"dtype": array.dtype.name, "offset": len(buffer), "length": array.size}
        buffer.extend(array.tobytes())
        buffer.extend(bytes(-len(buffer) % _ALIGNMENT))
        return reference

    text = json.dumps(document, default=append_array, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return struct.pack("<I", len(text)) + text + buffer
