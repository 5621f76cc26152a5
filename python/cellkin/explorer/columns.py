"""The values that can color a tree: annotations, results of analyses, and support."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cellkin._util.paths import as_path
from cellkin.analysis.lineage import Lineage, match_annotations
from cellkin.errors import InputError
from cellkin.io.anndata_source import is_anndata, open_anndata
from cellkin.io.annotations import CellAnnotations, read_annotations
from cellkin.io.cell_join import CellKeys, find_cell_rows
from cellkin.io.manifest import MANIFEST_NAME
from cellkin.io.results import Result, load
from cellkin.plot.node_values import is_continuous, select_rows

# At 4 bytes per value, the browser holds 400 MB.
MAX_VALUE_COUNT = 100_000_000
_IDENTIFIER_COLUMNS = ("colony", "cell")
# Integers in such columns are labels, however many there are.
_LABEL_COLUMN = re.compile(r"(clade|clone|cluster|leiden|louvain)$", re.IGNORECASE)
_EMBEDDING_KEY = re.compile(r"^X_|spatial|umap|tsne", re.IGNORECASE)
_FIRST_COORDINATE = re.compile(r"(|.*[ _.])x|(.*(?:umap|t.?sne|pca?|phate)[ _.]?)1", re.IGNORECASE)
_SPATIAL_NAME = re.compile(r"spatial|^position$|centroid|center", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """One value per cell, per node, or both. Without `node_values`, the page summarizes each clade."""

    name: str
    group: str
    is_continuous: bool
    cell_values: pd.Series[Any] | None = None
    node_values: pd.Series[Any] | None = None


@dataclass(frozen=True)
class Embedding:
    """The two coordinates of each cell. Spatial ones are not comparable between colonies."""

    name: str
    points: NDArray[np.float32]

    @property
    def is_spatial(self) -> bool:
        return _SPATIAL_NAME.search(self.name) is not None


@dataclass
class ColumnSet:
    """Collects the columns and embeddings of `lineage`, in the order of its cells and nodes."""

    lineage: Lineage
    columns: dict[str, Column] = field(default_factory=dict)
    embeddings: list[Embedding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_source(self, source: object, genes: Sequence[str], layer: str | None) -> None:
        """Add a result or its directory, an AnnData, or a table."""
        if isinstance(source, str | os.PathLike) and (as_path(source) / MANIFEST_NAME).is_file():
            source = load(source)
        if isinstance(source, Result):
            self._add_result(source)
        elif is_anndata(source):
            self._add_anndata(source, genes, layer)
        else:
            self._add_annotations(read_annotations(source))

    def add_cell_table(self, table: pd.DataFrame, group: str, prefix: str = "") -> None:
        """Add the columns of a table that has `colony` and `cell`."""
        names = [name for name in table.columns if name not in _IDENTIFIER_COLUMNS]
        if not names:
            return
        cells = self.lineage.build_cell_table()
        rows = find_cell_rows(
            [CellKeys.from_names(table["colony"], table["cell"])],
            CellKeys.from_names(cells["colony"], cells["cell"]),
            group,
        )
        self._check_size(len(names), group)
        self._add_cell_values({f"{prefix}{name}": select_rows(table[name], rows) for name in names}, group)

    def select_node_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the row of each node from a table that has `colony` and `node`, or missing values."""
        nodes = self.lineage.nodes
        colony_indices = pd.Index(list(self.lineage.trees)).get_indexer(pd.Index(table["colony"]))
        node_indices = nodes.root_indices[colony_indices] + table["node"].to_numpy()
        selected = table.set_axis(node_indices)[colony_indices >= 0]
        return selected[~selected.index.duplicated()].reindex(range(nodes.node_count))

    def add_column(self, column: Column) -> None:
        """Add `column` unless it is empty. A repeated name is qualified by the group."""
        if any(
            values is not None and values.notna().any() for values in (column.cell_values, column.node_values)
        ):
            name = f"{column.name} ({column.group})" if column.name in self.columns else column.name
            while name in self.columns:
                name += "'"
            self.columns[name] = column

    def _add_result(self, result: Result) -> None:
        group = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(result).__name__).lower()
        cells = getattr(result, "cells", None)
        if not isinstance(cells, pd.DataFrame) or not set(_IDENTIFIER_COLUMNS) <= set(cells.columns):
            raise InputError(f"the result {type(result).__name__} has no values per cell; omit it")
        for gene, table in cells.groupby("gene", sort=False) if "gene" in cells else [("", cells)]:
            prefix = f"{group} of {gene!s}: " if gene else f"{group}: "
            self.add_cell_table(table.drop(columns="gene", errors="ignore"), group, prefix)
        ancestors = getattr(result, "ancestors", None)
        if isinstance(ancestors, pd.DataFrame) and len(ancestors) and "gene" not in cells:
            self._add_ancestors(ancestors, group)

    def _add_ancestors(self, ancestors: pd.DataFrame, group: str) -> None:
        """Color the branches of a result's cell column by its inferred ancestors."""
        nodes = self.lineage.nodes
        rows = self.select_node_rows(ancestors)
        is_listed = rows["node"].notna().to_numpy()
        supports = rows["support"].to_numpy(float)
        if (is_listed == nodes.is_leaf).any() or not np.allclose(
            supports[is_listed], nodes.supports[is_listed], atol=1e-3, equal_nan=True
        ):
            self.notes.append(f"The ancestors of {group} belong to other trees, and are not shown.")
            return
        node_values = rows["state" if "state" in rows else "estimate"]
        for name in ("state", "label", "estimate"):
            if (column := self.columns.get(f"{group}: {name}")) is not None:
                self.add_column(
                    Column(f"{group}: ancestors", group, name == "estimate", column.cell_values, node_values)
                )
                return

    def _add_anndata(self, source: object, genes: Sequence[str], layer: str | None) -> None:
        with open_anndata(source, "annotations") as adata:
            gene_names = adata.read_var(layer).index
            names = [name for name in map(str, adata.obs) if name not in _IDENTIFIER_COLUMNS]
            names = [name for name in names if name not in gene_names]
            keys = [key for key in adata.list_keys("obsm") if _EMBEDDING_KEY.search(key)]
            # The first embedding is shown first, and principal components are the least informative.
            keys.sort(key=lambda key: "pca" in key.lower())
            matrices = {key: np.asarray(adata.read_element("obsm", key)) for key in keys}
        rows = self._add_annotations(read_annotations(source, [*names, *genes], layer=layer))
        for key, matrix in matrices.items():
            if matrix.ndim == 2 and matrix.shape[1] >= 2 and matrix.dtype.kind in "iuf":
                points = np.where(rows[:, None] >= 0, matrix[rows, :2], np.nan).astype(np.float32)
                self.embeddings.append(Embedding(key.removeprefix("X_"), points))

    def _add_annotations(self, annotations: CellAnnotations) -> NDArray[np.intp]:
        match = match_annotations(self.lineage, annotations)
        self.notes.extend(match.notes)
        self._check_size(len(annotations.columns), annotations.source)
        table = annotations.table
        columns = {}
        for name in table.columns:
            is_categorical = pa.types.is_dictionary(table.data[name].type)
            values = pd.Series(table.get_texts(name) if is_categorical else table.infer_values(name))
            columns[name] = select_rows(values, match.rows)
        self._add_cell_values(columns, "annotations")
        for gene in annotations.gene_names:
            values = select_rows(pd.Series(annotations.get_floats([gene])[:, 0]), match.rows)
            self.add_column(Column(gene, "genes", True, values))
        return match.rows

    def _add_cell_values(self, columns: dict[str, pd.Series[Any]], group: str) -> None:
        """Add columns, and an embedding for each pair of them such as x and y, or UMAP_1 and UMAP_2."""
        numeric_names = [name for name, values in columns.items() if values.dtype.kind in "iuf"]
        for name in numeric_names:
            partner = name[:-1] + name[-1:].translate(str.maketrans("xX1", "yY2"))
            if _FIRST_COORDINATE.fullmatch(name) and partner in numeric_names:
                points = np.stack(
                    [columns[key].to_numpy(np.float32, na_value=np.nan) for key in (name, partner)], 1
                )
                self.embeddings.append(Embedding(name[:-1].rstrip(" _.") or "position", points))
        for name, values in columns.items():
            self.add_column(
                Column(name, group, is_continuous(values) and not _LABEL_COLUMN.search(name), values)
            )

    def _check_size(self, added_count: int, source_name: str) -> None:
        value_count = (len(self.columns) + added_count) * len(self.lineage.nodes.cell_names)
        if value_count > MAX_VALUE_COUNT:
            raise InputError(
                f"{source_name} brings the explorer to {value_count:,} values, and the limit is "
                f"{MAX_VALUE_COUNT:,}; pass fewer columns or colonies"
            )
