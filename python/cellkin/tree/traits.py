"""A discrete cell trait, and draws of its history on fixed trees or together with uncertain ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.progress import ProgressCallback, ProgressTracker
from cellkin.tree.samples import TreeSamples
from cellkin.tree.tree import LengthUnit

# The joint sampler's sweeps before its first draw. On colonies of 128 cells, the rates converge in 20 to 40.
JOINT_BURN_IN_SWEEPS = 40
# By default, the updates of one colony's tree with its readout, after the burn-in, times its number of cells.
_COLONY_CELL_UPDATE_BUDGET = 200_000


@dataclass(frozen=True, kw_only=True, eq=False)
class DiscreteTrait:
    """The observed trait of some cells, and the constraints on its evolution.

    Attributes
    ----------
    emissions
        Observations by states: the likelihood of each observation, scaled to a maximum of 1.
    observations
        The row of `emissions` of each leaf of the point estimates, colony after colony.
    is_allowed
        States by states: whether each transition is possible. The diagonal is false.
    founder_state
        The state of every founder, or None to estimate their distribution.
    """

    emissions: FloatArray
    observations: NDArray[np.uint32]
    is_allowed: NDArray[np.bool_]
    founder_state: int | None

    def select_cells(self, cells: slice) -> DiscreteTrait:
        """Restrict the trait to consecutive cells."""
        return replace(self, observations=self.observations[cells])


@dataclass(frozen=True, kw_only=True)
class TraitSamplerSettings:
    """The length of a run of the trait sampler, and what it returns.

    Attributes
    ----------
    burn_in_sweeps, draw_count, thinning_interval
        The sweeps before the first draw, the number of draws, and the sweeps per draw.
    returns_trees
        Whether to return the sampled trees instead of summaries for the cells and nodes.
    cells_per_sweep
        The tree of a colony with k times this many cells is updated with its readout, and returned, for only
        every k-th draw. Cheaper moves update it for the others.
    """

    burn_in_sweeps: int
    draw_count: int
    thinning_interval: int
    returns_trees: bool
    seed: int
    cells_per_sweep: int


@dataclass(frozen=True, kw_only=True, eq=False)
class TraitDraws:
    """Draws from the joint posterior of a trait's rates, its histories and, if uncertain, the trees.

    The draws of one run follow those of another. Times are fractions of the distance from a colony's founder
    to its deepest cell.

    Attributes
    ----------
    rates
        Updates by source states by target states, per unit of branch length. A draw may span several updates.
    timed_counts, first_times
        Draws by source states by target states: the transitions in equal intervals of time (the last axis),
        and the time of the first one, or infinity.
    founder_counts, colony_counts
        Draws by states: the number of founders. Draws by colonies: the number of transitions.
    samples, uninformed_samples
        If trees were requested: the drawn trees, weighted to represent the posterior given the readout
        alone; and a few trees, or the point estimate, that do not depend on the trait.
    node_probabilities, plasticities, path_counts
        Otherwise, for each node of the point estimates: the state probabilities of the most recent common
        ancestor of its cells. For each cell: the transitions per branch in the subtree of an ancestor,
        averaged over its ancestors; and the transitions since the founder.
    """

    run_count: int
    rates: FloatArray
    timed_counts: NDArray[np.uint32]
    first_times: FloatArray
    founder_counts: NDArray[np.uint32]
    colony_counts: NDArray[np.uint32]
    samples: TreeSamples
    uninformed_samples: TreeSamples
    node_probabilities: NDArray[np.float32]
    plasticities: FloatArray
    path_counts: FloatArray

    @classmethod
    def from_arrays(
        cls, arrays: _core.traits._TraitDrawArrays, colonies: list[str], state_count: int, unit: LengthUnit
    ) -> TraitDraws:
        """Convert the output of a sampler of `_core.traits`."""

        def build_samples(
            forest: _core.Forest, counts: np.ndarray, weights: FloatArray | None
        ) -> TreeSamples:
            counts = counts.astype(np.int64)
            if weights is None:
                weights = 1 / counts.repeat(counts)
            return TreeSamples(
                colonies, np.cumulative_sum(counts, include_initial=True), forest, weights, unit
            )

        shape = (-1, state_count, state_count)
        return cls(
            run_count=arrays["run_count"],
            rates=arrays["rates"].reshape(shape),
            timed_counts=arrays["timed_counts"].reshape(*shape, _core.traits.TIME_BIN_COUNT),
            first_times=arrays["first_times"].reshape(shape),
            founder_counts=arrays["founder_counts"].reshape(-1, state_count),
            colony_counts=arrays["transition_counts"].reshape(len(colonies), -1).T,
            samples=build_samples(arrays["trees"], arrays["tree_counts"], arrays["weights"]),
            uninformed_samples=build_samples(
                arrays["uninformed_trees"], arrays["uninformed_tree_counts"], None
            ),
            node_probabilities=arrays["node_probabilities"].reshape(-1, state_count),
            plasticities=arrays["plasticities"],
            path_counts=arrays["path_counts"],
        )


def compute_cells_per_sweep(default_draw_count: int) -> int:
    """Compute the `cells_per_sweep` that bounds the time of one colony at `default_draw_count`."""
    return _COLONY_CELL_UPDATE_BUDGET // default_draw_count


class ColonyRange(NamedTuple):
    """Consecutive colonies, and their cells."""

    colonies: slice
    cells: slice


def iter_colony_ranges(cell_counts: NDArray[np.integer], cells_per_range: int) -> Iterator[ColonyRange]:
    """Divide colonies into ranges of similar size, each of at most about `cells_per_range` cells."""
    offsets = np.concatenate([[0], np.cumsum(cell_counts, dtype=np.int64)])
    range_count = -(-offsets[-1] // cells_per_range)
    starts = np.unique(offsets[:-1] * range_count // offsets[-1], return_index=True)[1]
    for start, end in pairwise([*starts.tolist(), len(cell_counts)]):
        yield ColonyRange(slice(start, end), slice(int(offsets[start]), int(offsets[end])))


def track_completed_colonies(tracker: ProgressTracker) -> ProgressCallback:
    """Adapt `tracker`, which takes increments, to one job, which reports its number of completed colonies."""
    previous_count = 0.0

    def report_count(count: float) -> None:
        nonlocal previous_count
        tracker(count - previous_count)
        previous_count = count

    return report_count


def build_label_emissions(state_count: int) -> FloatArray:
    """Build the emissions of states that are observed without error. The last row is an unmeasured cell."""
    return np.vstack([np.eye(state_count), np.ones(state_count)])
