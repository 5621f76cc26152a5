"""The `lineage` argument of every analysis, and the join of annotations to its cells."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_bool
from cellkin.errors import InputError
from cellkin.io.anndata_source import is_anndata
from cellkin.io.annotations import CellAnnotations
from cellkin.io.newick import read_trees
from cellkin.io.results import load
from cellkin.io.run_directory import MANIFEST_NAME
from cellkin.tree import LengthUnit, Trees, TreeSource
from cellkin.tree.node_table import NodeTable
from cellkin.tree.resolution import TreesLike, resolve_trees

type LineageLike = TreeSource | TreesLike | PathLike


@dataclass(frozen=True, eq=False)
class Lineage:
    """The point estimates of an analysis, and their `source`, which is None if they are treated as true.

    Per-cell arrays of every analysis follow the order of the cells in `nodes`.
    """

    trees: Trees
    source: TreeSource | None
    notes: tuple[str, ...]

    @cached_property
    def nodes(self) -> NodeTable:
        return NodeTable.from_trees(self.trees)

    @cached_property
    def cell_counts(self) -> NDArray[np.intp]:
        """The number of cells of each colony."""
        return np.bincount(self.nodes.cell_colony_indices)

    def build_cell_table(self) -> pd.DataFrame:
        """Build a table with the `colony` and `cell` of each cell."""
        return pd.DataFrame(self.nodes.build_cell_id_columns())


@dataclass(frozen=True, eq=False)
class AnnotationMatch:
    """The annotation row of each cell of a `Lineage`, or -1, and notes on the unmatched cells and rows."""

    rows: NDArray[np.intp]
    notes: tuple[str, ...]


def read_lineage(path: PathLike, *, unit: LengthUnit = "unknown") -> TreeSource | Trees:
    """Read a run directory, or the trees of a file or directory."""
    if not (as_path(path) / MANIFEST_NAME).is_file():
        return read_trees(path, unit=unit)
    result = load(path)
    if isinstance(result, TreeSource):
        return result
    if not isinstance(trees := getattr(result, "trees", None), Trees):
        raise InputError(f"{path} holds a {type(result).__name__}, which has no trees; pass a reconstruction")
    return trees


def resolve_lineage(lineage: LineageLike, *, trust_trees: bool = False) -> Lineage:
    """Resolve a reconstruction, trees, a TreeData or a path. `trust_trees` discards the posterior."""
    trust_trees = validate_bool("trust_trees", trust_trees)
    if isinstance(lineage, str | os.PathLike):
        lineage = read_lineage(lineage)
    elif is_anndata(lineage):
        lineage = read_trees(lineage)
    trees, source, notes = resolve_trees(lineage)
    if not trees:
        raise InputError("lineage has no trees; pass at least one colony")
    return Lineage(trees, None if trust_trees else source, notes)


def match_annotations(lineage: Lineage, annotations: CellAnnotations) -> AnnotationMatch:
    """Join `annotations` to the cells of `lineage` by name. Raise `InputError` if no cell matches."""
    cells = lineage.build_cell_table()
    rows = annotations.find_rows(cells["colony"], cells["cell"])
    notes = []
    if (is_unmatched := rows < 0).any():
        examples = format_list(cells["cell"][is_unmatched].head(3).tolist())
        notes.append(
            f"{is_unmatched.sum():,} of {len(rows):,} cells of the trees have no row in "
            f"{annotations.source}, and were treated as unmeasured (such as {examples})."
        )
    if unused_row_count := len(annotations) - int((~is_unmatched).sum()):
        notes.append(
            f"{unused_row_count:,} of {len(annotations):,} rows of {annotations.source} match no cell of the "
            "trees, and were excluded."
        )
    return AnnotationMatch(rows, tuple(notes))
