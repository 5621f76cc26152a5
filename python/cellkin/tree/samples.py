"""Weighted samples of trees."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_colony_count
from cellkin.tree.tree import LengthUnit, Tree


class WeightedTrees(NamedTuple):
    """The distinct sampled trees of one colony.

    Attributes
    ----------
    trees
        The distinct trees.
    weights
        The fraction of the draws that gave each tree. The weights sum to 1.
    """

    trees: list[Tree]
    weights: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class TreeSamples(Mapping[str, WeightedTrees]):
    """A mapping from colony to the trees drawn from its posterior, with their weights.

    Attributes
    ----------
    colonies
        The colony names.
    offsets
        Colony ``c`` owns the trees and weights ``offsets[c]:offsets[c + 1]``.
    weights
        The weight of every tree, colony after colony.
    unit
        The unit of the branch lengths.

    Examples
    --------
    >>> recording = ck.Characters([[1, 0], [1, 2], [0, 3]])
    >>> trees, weights = ck.reconstruct(recording, generations=2).samples(draws=20)["colony"]
    >>> round(float(weights.sum()), 6)
    1.0
    """

    colonies: list[str]
    offsets: NDArray[np.int64]
    forest: _core.Forest
    weights: FloatArray
    unit: LengthUnit

    @cached_property
    def _colony_indices(self) -> dict[str, int]:
        return {colony: index for index, colony in enumerate(self.colonies)}

    def __getitem__(self, colony: str) -> WeightedTrees:
        start, end = self.offsets[self._colony_indices[colony] :][:2]
        trees = [Tree(self.forest.get(index), self.unit) for index in range(start, end)]
        return WeightedTrees(trees, self.weights[start:end])

    def __iter__(self) -> Iterator[str]:
        return iter(self.colonies)

    def __len__(self) -> int:
        return len(self.colonies)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __reduce__(self) -> tuple[Any, ...]:
        newick = self.forest.to_newick(self.forest.root_labels())
        return _restore_samples, (self.colonies, self.offsets, newick, self.weights, self.unit)

    def __repr__(self) -> str:
        colonies = format_colony_count(len(self))
        return f"<TreeSamples: {len(self.forest):,} trees of {colonies}, lengths: {self.unit}>"


def _restore_samples(
    colonies: list[str], offsets: NDArray[np.int64], newick: str, weights: FloatArray, unit: LengthUnit
) -> TreeSamples:
    return TreeSamples(colonies, offsets, _core.Forest.from_newick(newick), weights, unit)
