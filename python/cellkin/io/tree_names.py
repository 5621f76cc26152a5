"""The colony name of each tree in a set of files."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cellkin._util.paths import get_distinct_stems
from cellkin.errors import InputError

_GENERIC_ROOT_LABEL = re.compile(r"root|node_?[0-9]*", re.IGNORECASE)


@dataclass(frozen=True)
class TreeLabels:
    """The root labels of a file, or its NEXUS tree names. `are_node_ids` if they do not name colonies."""

    path: Path
    labels: list[str]
    are_node_ids: bool

    @classmethod
    def from_root_labels(cls, path: Path, labels: list[str], *, has_internal_names: bool) -> TreeLabels:
        # A tool that names every node names the root in the same way.
        return cls(path, labels, has_internal_names or all(map(_GENERIC_ROOT_LABEL.fullmatch, labels)))


class ColonyNames(NamedTuple):
    """The colony of each tree, in order, and a second name by which a colony may be paired with another."""

    colonies: list[str]
    aliases: dict[str, str]


def assign_colony_names(files: Sequence[TreeLabels]) -> ColonyNames:
    stems = get_distinct_stems([file.path for file in files])
    label_counts = Counter(label for file in files for label in file.labels)
    single_files = [(file, stem) for file, stem in zip(files, stems, strict=True) if len(file.labels) == 1]
    stem_set = set(stems)
    # One scheme names all single-tree files, so that no name depends on which labels happen to repeat.
    uses_labels = all(
        (label := file.labels[0])
        and not file.are_node_ids
        and label_counts[label] == 1
        and (label == stem or label not in stem_set)
        for file, stem in single_files
    )
    paths_by_colony: dict[str, Path] = {}
    aliases = {}
    for file, stem in zip(files, stems, strict=True):
        if len(file.labels) > 1:
            colonies = _name_several_trees(file, label_counts, f"{stem}/" if len(files) > 1 else "")
        else:
            [label] = file.labels
            colonies = [label if uses_labels else stem]
            if uses_labels:
                aliases[label] = stem
            elif label and label_counts[label] == 1 and not (file.are_node_ids and label.isdecimal()):
                aliases[stem] = label
        for colony in colonies:
            if (first_path := paths_by_colony.get(colony)) is not None:
                location = file.path if first_path == file.path else f"{first_path} and {file.path}"
                raise InputError(
                    f"{location}: two trees have the colony name {colony!r}; give each root a distinct label"
                )
            paths_by_colony[colony] = file.path
    return ColonyNames(list(paths_by_colony), aliases)


def _name_several_trees(file: TreeLabels, label_counts: Counter[str], prefix: str) -> list[str]:
    """Name the trees of a file by label, or else by `prefix` and position."""
    ignores_labels = file.are_node_ids and any(label_counts[label] > 1 for label in file.labels)
    return [
        label if label and not ignores_labels else f"{prefix}{tree_number}"
        for tree_number, label in enumerate(file.labels, 1)
    ]
