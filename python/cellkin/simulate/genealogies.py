"""Genealogy models: the first stage of a simulation."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from cellkin import _core
from cellkin._util.formatting import format_argument
from cellkin._util.validation import validate_float, validate_integer
from cellkin.errors import InputError
from cellkin.tree import LengthUnit, Tree, Trees, to_core_forest, to_core_tree

MAX_CELL_COUNT = 20_000_000
MAX_GENERATION_COUNT = 24
_MAX_DURATION = 1000
_CYCLE_SHAPE_RANGE = (0.1, 1e6)
# At 0.5 the branching process is critical, and goes extinct with probability 1.
_MAX_DEATH_PROBABILITY = 0.45
_BRANCHING_RATE_RANGE = (1e-9, 1e9)
# Prevents overflow in the estimate of a colony's size.
_MAX_LOG_CELL_COUNT = 100
# The feasible depths of a sparse tree, in standard deviations from the mean. Depth is right-skewed.
_MIN_DEPTH_Z_SCORE = -1.8
_MAX_DEPTH_Z_SCORE = 2.2


@dataclass(frozen=True)
class Synchronous:
    """A genealogy in which every cell divides once per generation.

    Recording starts at the founder's division, and branch lengths are in generations.

    Parameters
    ----------
    generations
        The number of divisions, from 0 to 24. A colony has ``2 ** generations`` cells.

    Raises
    ------
    InputError
        If `generations` is out of range.

    Examples
    --------
    >>> len(ck.simulate.grow(ck.simulate.Synchronous(4))["colony1"].leaves)
    16
    """

    generations: int = 3

    def __post_init__(self) -> None:
        validate_integer("generations", self.generations, 0, MAX_GENERATION_COUNT)


@dataclass(frozen=True, kw_only=True)
class CellCycles:
    """An age-dependent branching process with gamma-distributed cell cycles, conditioned on survival.

    The unit of time is the mean cell cycle. Exactly one of `duration` and `cells` is required.

    Parameters
    ----------
    duration
        The length of the experiment, in mean cell cycles.
    cells
        The number of living cells at which the experiment ends.
    shape
        The gamma shape of the cycle length, whose coefficient of variation is ``1 / sqrt(shape)``. A shape of
        1 gives a birth-death process.
    death
        The probability that a cycle ends in death instead of division, from 0 to 0.45.
    growth_sd
        The standard deviation of the heritable change in a cell's log growth rate at its birth, from 0 to 1.
        A lineage grows at most 4 times faster or slower than the founder.

    Raises
    ------
    InputError
        If both or neither of `duration` and `cells` are given, or a parameter is out of range.

    Examples
    --------
    >>> len(ck.simulate.grow(ck.simulate.CellCycles(cells=50, death=0.1))["colony1"].leaves)
    50
    """

    duration: float | None = None
    cells: int | None = None
    shape: float = 16.0
    death: float = 0.0
    _: KW_ONLY
    growth_sd: float = 0.0

    def __post_init__(self) -> None:
        if (self.duration is None) == (self.cells is None):
            raise InputError(
                "CellCycles requires exactly one of duration and cells; "
                f"got duration={format_argument(self.duration)}, cells={format_argument(self.cells)}"
            )
        if self.cells is None:
            validate_float("duration", self.duration, 0, _MAX_DURATION, strict=True)
        else:
            validate_integer("cells", self.cells, 1, MAX_CELL_COUNT)
        validate_float("shape", self.shape, *_CYCLE_SHAPE_RANGE)
        validate_float("death", self.death, 0, _MAX_DEATH_PROBABILITY)
        validate_float("growth_sd", self.growth_sd, 0, 1)


@dataclass(frozen=True)
class Sparse:
    """A Yule tree of collapse events, in which one child of every branching receives one new edit.

    The recorder's own edit rate is ignored.

    Parameters
    ----------
    leaves
        The number of leaves.
    rate
        The branching rate of each lineage, per generation.
    depth
        If given, trees are rejected unless their mean number of edits per leaf is within 0.25 of it.

    Raises
    ------
    InputError
        If a parameter is out of range, or `depth` is very improbable for this number of leaves.

    Examples
    --------
    >>> len(ck.simulate.grow(ck.simulate.Sparse(20, depth=2.5))["colony1"].leaves)
    20
    """

    leaves: int
    rate: float = 0.5
    depth: float | None = None

    def __post_init__(self) -> None:
        validate_integer("leaves", self.leaves, 1, MAX_CELL_COUNT)
        validate_float("rate", self.rate, *_BRANCHING_RATE_RANGE)
        if self.depth is not None:
            min_depth, max_depth = compute_feasible_depth_range(self.leaves)
            if not min_depth <= validate_float("depth", self.depth, 0) <= max_depth:
                raise InputError(
                    f"depth must be from {min_depth:g} to {max_depth:g} for leaves={self.leaves:,}, because "
                    f"other depths are too rare to sample; got {self.depth:g}; change or omit depth"
                )


type Genealogy = Synchronous | CellCycles | Sparse | Tree | Mapping[Any, Tree]


@dataclass(frozen=True, kw_only=True)
class GenealogySpec:
    """The core model of a genealogy, and the properties of its colonies that are known in advance."""

    core_model: _core.simulate.GenealogyModel
    unit: LengthUnit
    # The mean number of leaves per colony, including cells that die. It determines the memory use.
    expected_cell_count: float
    # The number of extant cells that every colony has at least, or None if there is no such bound.
    min_cell_count: int | None
    # The keys of a mapping of trees, which also fix the number of colonies.
    colony_names: list[str] | None = None


def build_genealogy_spec(genealogy: Genealogy) -> GenealogySpec:
    match genealogy:
        case Synchronous():
            cell_count = 2 ** int(genealogy.generations)
            return GenealogySpec(
                core_model={"kind": "synchronous", "generation_count": genealogy.generations},
                unit="generations",
                expected_cell_count=cell_count,
                min_cell_count=cell_count,
            )
        case CellCycles():
            return GenealogySpec(
                core_model={
                    "kind": "cell_cycles",
                    "shape": genealogy.shape,
                    "death_probability": genealogy.death,
                    "growth_sd": genealogy.growth_sd,
                    "duration": genealogy.duration,
                    "max_cell_count": genealogy.cells,
                },
                unit="time",
                expected_cell_count=_estimate_cell_count(genealogy),
                min_cell_count=genealogy.cells,
            )
        case Sparse():
            return GenealogySpec(
                core_model={
                    "kind": "sparse",
                    "leaf_count": genealogy.leaves,
                    "branching_rate": genealogy.rate,
                    "target_depth": genealogy.depth,
                },
                unit="time",
                expected_cell_count=genealogy.leaves,
                min_cell_count=genealogy.leaves,
            )
        case Tree():
            return replace(build_genealogy_spec({"tree": genealogy}), colony_names=None)
        case Mapping() if genealogy:
            trees = Trees.from_mapping(genealogy)
            leaf_counts = [_count_valid_leaves(colony, tree) for colony, tree in trees.items()]
            return GenealogySpec(
                core_model={"kind": "fixed", "trees": to_core_forest(trees)},
                unit=trees.unit,
                expected_cell_count=sum(leaf_counts) / len(leaf_counts),
                min_cell_count=min(leaf_counts),
                colony_names=list(trees),
            )
    raise InputError(
        "genealogy must be Synchronous, CellCycles, Sparse, a Tree or a nonempty mapping of Trees; "
        f"got {type(genealogy).__name__}"
    )


@lru_cache
def compute_feasible_depth_range(leaf_count: int) -> tuple[float, float]:
    """Return the range of depths that rejection sampling reaches, rounded outward to one decimal.

    The edit patterns of a sparse tree form a random recursive tree, whose mean depth has known moments.
    """
    reciprocals = 1 / np.arange(1, leaf_count + 1)
    harmonic_number = reciprocals.sum()
    mean = harmonic_number - 1
    variance = float(2 - reciprocals @ reciprocals - harmonic_number / leaf_count)
    standard_deviation = math.sqrt(max(variance, 0))
    min_depth = mean + _MIN_DEPTH_Z_SCORE * standard_deviation
    max_depth = mean + _MAX_DEPTH_Z_SCORE * standard_deviation
    return math.floor(10 * min_depth) / 10, math.ceil(10 * max_depth) / 10


def _estimate_cell_count(genealogy: CellCycles) -> float:
    """Approximate the mean number of cells that are extant at the end or die before it."""
    malthusian_rate = genealogy.shape * ((2 * (1 - genealogy.death)) ** (1 / genealogy.shape) - 1)
    survival_probability = (1 - 2 * genealogy.death) / (1 - genealogy.death)
    log_growth = min(malthusian_rate * (genealogy.duration or 0), _MAX_LOG_CELL_COUNT)
    extant_count = genealogy.cells or math.exp(log_growth) / survival_probability
    return extant_count / survival_probability


def _count_valid_leaves(colony: str, tree: Tree) -> int:
    """Return the number of leaves, after checking that `tree` can serve as a genealogy."""
    if (leaf_count := _core.simulate.count_named_leaves(to_core_tree(tree))) is None:
        raise InputError(
            f"genealogy of colony {colony!r}: leaf names are empty or duplicated; make them unique"
        )
    if tree.unit == "distance" or (tree.length < 0).any():
        cause = "unit is 'distance'" if tree.unit == "distance" else "a branch length is negative"
        raise InputError(
            f"genealogy of colony {colony!r}: branch lengths must be times, but {cause}; "
            "pass a timed tree, or a tree without branch lengths"
        )
    return leaf_count
