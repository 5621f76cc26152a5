"""Reading of tree files: Newick, NEXUS and TreeData."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from cellkin import _core
from cellkin._util.paths import PathLike, as_path_list, expand_paths
from cellkin._util.validation import validate_choice
from cellkin.errors import InputError
from cellkin.io.anndata_source import ANNDATA_SUFFIXES, is_anndata
from cellkin.io.protection import register_inputs
from cellkin.io.stored_source import StoredTreeSource, TreeProvenance, find_stored_trees
from cellkin.io.tree_names import TreeLabels, assign_colony_names
from cellkin.io.treedata.trees import trees_from_treedata
from cellkin.tables.files import read_text
from cellkin.tree import LENGTH_UNITS, LengthUnit, Trees
from cellkin.tree.resolution import TreesLike, as_trees
from cellkin.tree.trees import to_core_forest

# A directory stands for the files of the first group that it has. BEAST's samples (.trees) and IQ-TREE's
# consensus (.contree) usually lie beside the tree that is meant.
_SUFFIX_GROUPS = (
    (".nwk", ".newick", ".nw", ".nhx", ".tree", ".tre", ".treefile", ".nex", ".nexus", ".nxs"),
    (".trees", ".contree"),
    ANNDATA_SUFFIXES,
    (".txt",),
)


class _TreeFile(NamedTuple):
    forest: _core.Forest
    labels: TreeLabels
    unit: LengthUnit
    provenance: TreeProvenance | None = None


def find_tree_files(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """List `paths`, with each directory replaced by the tree files in it, or by those of its result."""
    files = []
    for path in as_path_list(paths):
        if not path.is_dir() or is_anndata(path):
            files.append(path)
        elif provenance := find_stored_trees(path):
            files.append(provenance.path)
        else:
            expansions = (expand_paths(path, suffixes) for suffixes in _SUFFIX_GROUPS)
            files += next((matches for matches in expansions if matches != [path]), [path])
    return files


def load_trees(source: TreesLike | PathLike | Any) -> Trees:
    """Read a path or a TreeData with `read_trees`, and convert anything else with `as_trees`."""
    return (
        read_trees(source)
        if isinstance(source, str | os.PathLike) or is_anndata(source)
        else as_trees(source)
    )


def read_trees(paths: PathLike | Iterable[PathLike] | Any, *, unit: LengthUnit = "unknown") -> Trees:
    r"""Read Newick, NEXUS or TreeData as a mapping from colony to `Tree`.

    In a file of several trees, the root label or NEXUS tree name is the colony name, and unlabeled trees are
    named by position: "1", "2", ... Files of one tree are named by their root labels if each has a distinct
    one that is not a node ID. Otherwise all are named after their files, or after their directories if the
    file names repeat.

    Parameters
    ----------
    paths
        One or more files, each with any number of trees, or directories of such files, or a TreeData object.
    unit
        The unit of the branch lengths, as in `Tree.unit`. For the tree file of a run directory and for a
        TreeData, the default is the unit that is recorded there.

    Returns
    -------
    Trees
        The trees, in file order. If `paths` is the ``trees.nwk`` of a reconstruction, their `source` is that
        run, so analyses can integrate over its posterior.

    Raises
    ------
    InputError
        If a file is unreadable, empty or not valid Newick or NEXUS, or two trees have the same colony name.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("trees.nwk").write_text("((a,b),c)first;\n(a,b)second;\n")
    >>> {colony: tree.leaves for colony, tree in ck.read_trees("trees.nwk").items()}
    {'first': ['a', 'b', 'c'], 'second': ['a', 'b']}
    """
    unit = validate_choice("unit", unit, LENGTH_UNITS)
    if is_anndata(paths) and not isinstance(paths, str | os.PathLike):
        return trees_from_treedata(paths, unit=None if unit == "unknown" else unit)
    files = [_read_tree_file(path) for path in find_tree_files(paths)]
    names = assign_colony_names([file.labels for file in files])
    if unit == "unknown" and len({file.unit for file in files}) == 1:
        unit = files[0].unit
    source = None
    if len(files) == 1 and (provenance := files[0].provenance) and provenance.is_reconstruction:
        source = StoredTreeSource(provenance.path.parent.resolve(), tuple(names.colonies))
    forest = _core.Forest.concat([file.forest for file in files])
    return Trees(names.colonies, forest, unit, source=source, aliases=names.aliases)


def _read_tree_file(path: Path) -> _TreeFile:
    if is_anndata(path):
        trees = trees_from_treedata(path)
        return _TreeFile(to_core_forest(trees), TreeLabels(path, list(trees), are_node_ids=False), trees.unit)
    text = read_text(path)
    register_inputs([path])
    provenance = find_stored_trees(path.parent)
    provenance = provenance if provenance and provenance.path == path else None
    try:
        forest, nexus_names = (
            (_core.Forest.from_newick(text), None) if provenance else _core.Forest.from_file_text(text)
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not len(forest):
        raise InputError(f"{path} contains no tree; pass a Newick or NEXUS file with at least one")
    if provenance:
        labels = TreeLabels(path, forest.root_labels(), are_node_ids=False)
        return _TreeFile(forest, labels, provenance.unit, provenance)
    if nexus_names is not None:
        # Programs give the only tree of a file a fixed name, such as TREE1.
        return _TreeFile(forest, TreeLabels(path, nexus_names, are_node_ids=True), "unknown")
    if len(forest) == 1 and forest.leaf_counts()[0] == 1 and "(" not in text and ";" not in text:
        raise InputError(f"{path} is not Newick or NEXUS, as it has no parenthesis; pass a tree file")
    labels = TreeLabels.from_root_labels(
        path, forest.root_labels(), has_internal_names=forest.has_internal_names()
    )
    return _TreeFile(forest, labels, "unknown")
