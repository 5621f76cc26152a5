"""Per-cell values from a DataFrame, a table file or an AnnData, and their join to cells by name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_instance, validate_names
from cellkin.errors import InputError
from cellkin.io.anndata_source import AnnDataSource, is_anndata, open_anndata, validate_anndata
from cellkin.io.cell_join import CellKeys, find_cell_rows, get_obs_keys
from cellkin.io.protection import register_inputs
from cellkin.recording.parsers.cells import CELL_COLUMNS, COLONY_COLUMNS
from cellkin.tables.files import as_table
from cellkin.tables.table import Table

# The last member stands for AnnData, which is an optional dependency.
type AnnotationSource = pd.DataFrame | PathLike | Any

# The columns of `var` in which Cell Ranger, CELLxGENE and scanpy store a second name of each gene.
_GENE_NAME_COLUMNS = ("gene_symbols", "feature_name", "gene_name", "symbol", "gene_ids")


@dataclass(frozen=True, kw_only=True, eq=False)
class CellAnnotations:
    """Columns of values with one row per cell.

    Attributes
    ----------
    table
        The selected columns of a table or of `obs`. Its `source` names the input.
    keys
        The alternative identifiers of the rows, in order of preference.
    gene_names, gene_matrix
        The selected genes of an AnnData, and their cells-by-genes values as a CSR, CSC or NumPy array.
    """

    table: Table
    keys: tuple[CellKeys, ...]
    gene_names: list[str] = field(default_factory=list)
    gene_matrix: Any = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def source(self) -> str:
        return self.table.source

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns, then those of the genes."""
        return [*self.table.columns, *self.gene_names]

    @cached_property
    def _gene_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.gene_names)}

    def find_rows(self, colonies: Any, cells: Any) -> NDArray[np.intp]:
        """Return the row of each of `cells`, or -1. Raises if no cell matches, or a match is ambiguous."""
        return find_cell_rows(self.keys, CellKeys.from_names(colonies, cells), self.source)

    def get_column(self, name: str) -> Table:
        """Return a column or gene as a table whose only column is `name`, for parsing with row errors."""
        if name in self._gene_indices:
            return replace(self.table, data=pa.table([self.get_floats([name])[:, 0]], [name]))
        column = self.table.select_column(self.table.require_column(name))
        return replace(column, data=column.data.rename_columns([name]))

    def get_floats(self, names: Sequence[str]) -> FloatArray:
        """Return a dense array of shape (rows, `names`), with NaN for a blank. Request genes in blocks."""
        values = np.empty((len(self), len(names)), order="F")
        gene_indices = np.array([self._gene_indices.get(name, -1) for name in names], np.intp)
        if (is_gene := gene_indices >= 0).any():
            block = self.gene_matrix[:, gene_indices[is_gene]]
            values[:, is_gene] = block if isinstance(block, np.ndarray) else block.toarray()
        for index in np.flatnonzero(~is_gene).tolist():
            values[:, index] = self.table.parse_floats(self.table.require_column(names[index]), missing=True)
        return values

    def find_numeric_columns(self) -> list[str]:
        """Return the columns of `table` that hold only numbers and blanks."""
        return [
            name
            for name in self.table.columns
            if not pa.types.is_dictionary(self.table.data[name].type)
            and self.table.infer_values(name).dtype.kind in "if"
        ]


def read_annotations(
    source: AnnotationSource,
    columns: str | Sequence[str] | None = None,
    *,
    layer: str | None = None,
    parameter_name: str = "annotations",
) -> CellAnnotations:
    """Read `columns`, or every column and gene. A sparse matrix stays sparse.

    For an AnnData, a name is a column of `obs` or a gene of `layer`: None for X, a key of `layers`, or
    ``"raw"``. Messages call an in-memory `source` by `parameter_name`.
    """
    names = None if columns is None else list(dict.fromkeys(validate_names("columns", columns)))
    if layer is not None:
        validate_instance("layer", layer, str)
    if is_anndata(source):
        with open_anndata(source, parameter_name) as adata:
            return _read_anndata_annotations(adata, names, layer)
    table = as_table(source, CELL_COLUMNS, parameter_name)
    if not isinstance(source, pd.DataFrame):
        register_inputs([as_path(source)])
    if layer is not None:
        raise InputError(f"layer={layer!r} applies to an AnnData, but {table.source} is a table; omit it")
    # R and pandas write row names as a first column without a header.
    has_row_names = not table.columns[0].strip() and table.find_column(*CELL_COLUMNS) is None
    cell_column = table.columns[0] if has_row_names else table.require_column(*CELL_COLUMNS)
    colony_column = table.find_column(*COLONY_COLUMNS)
    keys = CellKeys.from_table(table, colony_column, cell_column)
    if names is None:
        names = [name for name in table.columns if name.strip() and name not in (colony_column, cell_column)]
    else:
        names = list(dict.fromkeys(map(table.require_column, names)))
        if cell_column in names or colony_column in names:
            identifier = cell_column if cell_column in names else colony_column
            raise InputError(
                f"{table.source}: {identifier!r} is a column of identifiers; choose a column of values"
            )
    return CellAnnotations(table=replace(table, data=table.data.select(names)), keys=(keys,))


def _read_anndata_annotations(
    adata: AnnDataSource, names: list[str] | None, layer: str | None
) -> CellAnnotations:
    obs = adata.obs.rename(columns=str).reset_index(drop=True)
    var = adata.read_var(layer)
    if names is None:
        # A gene hides a column of obs with the same name, which is usually a copy of it.
        obs_columns = [name for name in obs if name not in ("colony", "cell") and name not in var.index]
        gene_names = _make_names_unique(var.index)
        gene_indices = np.arange(len(var))
    else:
        obs_columns = [name for name in names if name in obs]
        gene_names = [name for name in names if name not in obs]
        if ambiguous := [name for name in obs_columns if name in var.index]:
            raise InputError(
                f"{adata.name}: {ambiguous[0]!r} is both a column of obs and a gene; rename the column"
            )
        gene_indices = _find_gene_indices(adata, var, gene_names)
    table = Table(adata.name, pa.table({}), np.arange(1, len(obs) + 1))
    if obs_columns:
        converted = Table.from_frame(obs[obs_columns], adata.name)
        table = replace(converted, data=converted.data.rename_columns(obs_columns))
    return CellAnnotations(
        table=table,
        keys=get_obs_keys(adata.obs),
        gene_names=gene_names,
        gene_matrix=adata.read_genes(layer, gene_indices) if gene_names else None,
    )


def _make_names_unique(names: pd.Index[Any]) -> list[str]:
    """Add the suffixes that `AnnData.var_names_make_unique` adds."""
    from anndata.utils import make_index_unique

    return list(map(str, make_index_unique(names.astype(str))))


def _find_gene_indices(adata: AnnDataSource, var: pd.DataFrame, names: list[str]) -> NDArray[np.intp]:
    indices = np.full(len(names), -1, np.intp)
    for candidates in [var.index, *(var[column] for column in _GENE_NAME_COLUMNS if column in var)]:
        indices_by_name = pd.Series(np.arange(len(var))).groupby(np.asarray(candidates, str)).indices
        for position in np.flatnonzero(indices < 0):
            matches = indices_by_name.get(names[position], [-1])
            if len(matches) > 1:
                raise InputError(
                    f"{adata.name} has {len(matches)} genes called {names[position]!r}; "
                    "call var_names_make_unique(), and choose one by its index"
                )
            indices[position] = matches[0]
    if (indices < 0).any():
        name = names[int(indices.argmin())]
        known = [*map(str, adata.obs.columns), *map(str, var.index)]
        similar = [other for other in known if other.casefold() == name.casefold()]
        hint = f"use {similar[0]!r}" if similar else f"obs has {format_list(list(adata.obs), 10) or 'none'}"
        raise InputError(f"{adata.name} has no column of obs and no gene called {name!r}; {hint}")
    return indices


def annotate_anndata(adata: Any, result: Any, *, prefix: str | None = None) -> list[str]:
    """Add the per-cell and per-gene columns of a result to an AnnData, in place.

    Parameters
    ----------
    adata
        An AnnData or TreeData object. Cells and genes are joined by name, and one without a result gets a
        missing value.
    result
        A result whose `cells` table goes into ``obs`` and whose `features` table goes into ``var``, or a
        DataFrame with `colony`, `cell` and values.
    prefix
        The new columns are called ``<prefix>_<column>``, and replace columns of those names. The default is
        the class name of `result` in lowercase, or ``"cellkin"`` for a DataFrame.

    Returns
    -------
    list of str
        The names of the new columns.

    Raises
    ------
    InputError
        If `result` has neither table, or none of its cells or genes is in `adata`.

    Examples
    --------
    >>> tdata = ck.to_treedata({"x": ck.Tree.from_newick("(a,b);")})
    >>> ck.annotate_anndata(tdata, pd.DataFrame({"colony": "x", "cell": ["b", "a"], "clade": [2, 1]}))
    ['cellkin_clade']
    >>> tdata.obs["cellkin_clade"].to_dict()
    {'a': 1, 'b': 2}
    """
    is_frame = isinstance(result, pd.DataFrame)
    cells = result if is_frame else getattr(result, "cells", None)
    genes = None if is_frame else getattr(result, "features", None)
    cells = cells if isinstance(cells, pd.DataFrame) and {"colony", "cell"} <= set(cells.columns) else None
    genes = genes if isinstance(genes, pd.DataFrame) else None
    if cells is None and genes is None:
        raise InputError(
            "result must have a table of cells (with the columns colony and cell) or of features; "
            f"got {type(result).__name__}"
        )
    if prefix is None:
        prefix = "cellkin" if is_frame else type(result).__name__.lower()
    added = add_annotations(adata, cells=cells, genes=genes, prefix=validate_instance("prefix", prefix, str))
    if not added:
        raise InputError("result has no values for the cells or genes of adata; use the same names in both")
    return added


def add_annotations(
    adata: Any, *, cells: pd.DataFrame | None = None, genes: pd.DataFrame | None = None, prefix: str
) -> list[str]:
    """Add results to `adata` in place, as columns ``<prefix>_<column>``, and return their names.

    `cells` has `colony`, `cell` and values, and goes into `obs`. The first column of `genes` names the
    genes, and its other columns go into `var`. A cell or gene without a result gets a missing value.
    """
    validate_anndata("adata", adata)
    obs_values = var_values = pd.DataFrame()
    if cells is not None:
        targets = CellKeys.from_names(cells["colony"], cells["cell"])
        obs_rows = find_cell_rows(get_obs_keys(adata.obs), targets, "adata")
        if cells.duplicated(["colony", "cell"]).any():
            raise InputError("cells has several rows per cell; select one gene or feature first")
        obs_values = cells.drop(columns=["colony", "cell"]).set_axis(obs_rows)[obs_rows >= 0]
    if genes is not None:
        gene_rows = pd.Index(_make_names_unique(adata.var_names)).get_indexer(pd.Index(genes.iloc[:, 0]))
        var_values = genes.iloc[:, 1:].set_axis(gene_rows)[gene_rows >= 0]
    added = []
    for attribute, values in (("obs", obs_values), ("var", var_values)):
        if values.size:
            frame = getattr(adata, attribute)
            values = convert_to_storable(values.reindex(range(len(frame)))).add_prefix(f"{prefix}_")
            setattr(
                adata, attribute, frame.assign(**{str(name): column.array for name, column in values.items()})
            )
            added += list(values.columns)
    return added


def convert_to_storable(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert columns of text or mixed objects to types that AnnData can write with missing values."""
    converted = frame.copy()
    for name, column in frame.items():
        if pd.api.types.infer_dtype(column) == "boolean":
            converted[name] = column.astype("boolean" if column.hasnans else bool)
        elif column.dtype == object or isinstance(column.dtype, pd.StringDtype):
            converted[name] = column.map(str, na_action="ignore").astype("str").astype("category")
    return converted
