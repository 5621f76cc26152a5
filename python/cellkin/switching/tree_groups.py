"""The trees of an analysis, grouped by their source, with their branch lengths in the unit of the rates."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.errors import InputError
from cellkin.switching.settings import RateUnit
from cellkin.tree import Trees, TreeSource
from cellkin.tree.node_table import NodeTable


@dataclass(frozen=True, kw_only=True)
class TreeGroup:
    """Colonies whose trees have the same source and time scale.

    Attributes
    ----------
    trees
        One tree per colony.
    is_generation_based
        Whether the branches are measured in generations.
    uses_lengths
        Whether the branch lengths count. Otherwise each branch is one generation.
    time_scale
        The time per generation if `is_generation_based`, and otherwise per unit of branch length.
    source
        The distribution that the likelihood sums over, or None if `trees` are treated as true.
    """

    trees: Trees
    is_generation_based: bool
    time_scale: float
    uses_lengths: bool = True
    source: TreeSource | None = None

    @cached_property
    def nodes(self) -> NodeTable:
        """The nodes of `trees`."""
        return NodeTable.from_trees(self.trees)

    @cached_property
    def cell_counts(self) -> NDArray[np.intp]:
        """The number of cells of each colony."""
        return np.bincount(self.nodes.cell_colony_indices)

    def compute_branch_lengths(self) -> FloatArray:
        """Compute the scaled length of the branch above each of `nodes`. That of a root is its stem."""
        nodes = self.nodes
        lengths = nodes.branch_lengths if self.uses_lengths else np.full(nodes.node_count, np.nan)
        default_length = 1 if self.is_generation_based else np.nan
        lengths = np.where(
            nodes.is_root, np.fmax(lengths, 0), np.where(np.isnan(lengths), default_length, lengths)
        )
        is_invalid = ~(lengths >= 0)
        if is_invalid.any():
            node_index = is_invalid.argmax()
            colony = nodes.colony_names[nodes.node_colony_indices[node_index]].as_py()
            if np.isnan(lengths[node_index]):
                raise InputError(
                    f"the tree of colony {colony!r} has a branch without a length; give every branch its "
                    "duration, or use unit='generations'"
                )
            raise InputError(
                f"the tree of colony {colony!r} has a negative branch length, {lengths[node_index]:g}; with "
                "unit='time', lengths must be at least 0"
            )
        return lengths * self.time_scale


@dataclass(frozen=True)
class ResolvedLineage:
    """All colonies of an analysis, group after group, with the unit of the rates and notes for the user."""

    groups: tuple[TreeGroup, ...]
    unit: RateUnit
    notes: tuple[str, ...]

    @cached_property
    def trees(self) -> Trees:
        """One tree per colony: the given tree, or the point estimate of its source."""
        return Trees.concat([group.trees for group in self.groups])

    @cached_property
    def nodes(self) -> NodeTable:
        """The nodes of `trees`."""
        return self.groups[0].nodes if len(self.groups) == 1 else NodeTable.from_trees(self.trees)

    @cached_property
    def cell_id_columns(self) -> dict[str, pd.Series[str]]:
        """The columns `colony` and `cell` of a table with one row per cell."""
        return self.nodes.build_cell_id_columns()

    @cached_property
    def mean_branch_length(self) -> float:
        """The mean length of the branches of `trees`, in `unit`. Raises if the lengths are invalid."""
        lengths = np.concatenate([group.compute_branch_lengths() for group in self.groups])
        if not lengths.any() and not self.nodes.is_root.all():
            raise InputError(
                "every branch of the trees has length 0; give the branches their durations, or use "
                "unit='generations'"
            )
        return float(lengths.mean()) or 1.0

    @cached_property
    def generation_lengths(self) -> FloatArray:
        """For each colony, the length of one generation in `unit`, or NaN if its branches are times."""
        lengths = [group.time_scale if group.is_generation_based else np.nan for group in self.groups]
        return np.repeat(lengths, [len(group.trees) for group in self.groups])

    @property
    def is_sampled(self) -> NDArray[np.bool_]:
        """Whether the likelihood of each colony is summed over sampled trees."""
        colony_counts = [len(group.trees) for group in self.groups]
        return np.repeat([group.source is not None for group in self.groups], colony_counts)

    def select_colonies(self, is_selected: NDArray[np.bool_]) -> ResolvedLineage:
        """Keep the selected colonies, in their current order."""
        if is_selected.all():
            return self
        masks = np.split(is_selected, np.cumsum([len(group.trees) for group in self.groups])[:-1])
        groups = (
            replace(group, trees=group.trees.select(compress(group.trees, mask)))
            for group, mask in zip(self.groups, masks, strict=True)
            if mask.any()
        )
        return replace(self, groups=tuple(groups))
