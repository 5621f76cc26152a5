"""A check of a fitted model: statistics of the data against simulations on the same trees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellkin._util.arrays import FloatArray
from cellkin.switching.ensemble import DrawnTrees
from cellkin.switching.fitting import ModelFit
from cellkin.switching.simulation import sample_categories, sample_node_states

HETEROGENEITY_STATISTIC = "same state within colonies"
# The simulations have at most about this many nodes each, and this many in all, within a range of counts.
_MAX_NODE_COUNT = 50_000
_SIMULATED_NODE_BUDGET = 2_000_000
_SIMULATION_COUNT_RANGE = (99, 399)
# One early switch can dominate a large colony, so a frequency is rejected only after this many simulations.
_MIN_REJECTING_SIMULATION_COUNT = 990
# A statistic is not reproduced if it is outside all simulations, and this far from their mean both in their
# standard deviations and in absolute terms. The latter keeps negligible misfit in large data from counting.
_MIN_Z_SCORE = 3.5
_MIN_DIFFERENCE = 0.05


class FitCheck(NamedTuple):
    """One entry per statistic: the frequency of each state, and then `HETEROGENEITY_STATISTIC`."""

    observed: FloatArray
    expected: FloatArray
    lower: FloatArray
    upper: FloatArray
    p_values: FloatArray
    is_reproduced: NDArray[np.bool_]

    @property
    def reproduces_frequencies(self) -> bool:
        return bool(self.is_reproduced[:-1].all())


def check_fit(fit: ModelFit, *, level: float, seed: int, is_brief: bool) -> FitCheck:
    """Simulate assigned states from `fit`, on one tree per colony. `is_brief` uses the fewest runs."""
    likelihood = fit.likelihood
    dataset = likelihood.dataset
    ensemble = likelihood.ensemble
    arrays = likelihood.build_arrays(fit.maximum.point)
    trees = _select_trees(ensemble.draw_trees(arrays))
    is_measured_leaf = (trees.cell_indices >= 0) & dataset.is_measured[trees.cell_indices]
    cells = trees.cell_indices[is_measured_leaf]
    simulation_count = _SIMULATION_COUNT_RANGE[0]
    if not is_brief:
        simulation_count = int(
            np.clip(_SIMULATED_NODE_BUDGET // len(trees.parents), *_SIMULATION_COUNT_RANGE)
        )
    rng = np.random.default_rng(seed)
    colony_indices = trees.colony_indices[is_measured_leaf]
    assignments = dataset.value_indices[cells].astype(np.intp)
    confusion = None
    if dataset.mixture is not None:
        assignments = dataset.mixture.compute_responsibilities().argmax(axis=0)[assignments]
        confusion = dataset.mixture.compute_confusion(fit.emission_parameters)
    observed = _compute_statistics(assignments[:, None], colony_indices, dataset.state_count)[:, 0]
    batches = []
    while True:
        uniforms = rng.random((len(trees.parents), simulation_count), np.float32)
        states = sample_node_states(trees.parents, arrays["transitions"], trees.branch_indices, uniforms)
        assignments = states[is_measured_leaf]
        if confusion is not None:
            assignments = sample_categories(confusion, assignments, rng.random(assignments.shape, np.float32))
        batches.append(_compute_statistics(assignments, colony_indices, dataset.state_count))
        check = _compare_statistics(observed, np.hstack(batches), level)
        if check.reproduces_frequencies or len(batches) * simulation_count >= _MIN_REJECTING_SIMULATION_COUNT:
            return check


def _compare_statistics(observed: FloatArray, simulated: FloatArray, level: float) -> FitCheck:
    """Compare each of the `observed` statistics with its row of `simulated`."""
    tail_counts = np.minimum(
        (simulated <= observed[:, None]).sum(axis=1), (simulated >= observed[:, None]).sum(axis=1)
    )
    expected = simulated.mean(axis=1)
    is_far = np.abs(observed - expected) > np.maximum(_MIN_Z_SCORE * simulated.std(axis=1), _MIN_DIFFERENCE)
    lower, upper = np.quantile(simulated, [(1 - level) / 2, (1 + level) / 2], axis=1)
    p_values = np.minimum(2 * (1 + tail_counts) / (1 + simulated.shape[1]), 1)
    return FitCheck(observed, expected, lower, upper, p_values, ~(is_far & (tail_counts == 0)))


def _select_trees(trees: DrawnTrees) -> DrawnTrees:
    """Keep the first tree of each colony, and of regularly spaced colonies only if there are many."""
    is_founder = trees.parents < 0
    founders = np.flatnonzero(is_founder)
    is_first = np.diff(trees.colony_indices[founders], prepend=-1) > 0
    is_kept = is_first[np.cumsum(is_founder) - 1]
    is_kept &= trees.colony_indices % -(-is_kept.sum() // _MAX_NODE_COUNT) == 0
    new_indices = np.cumsum(is_kept) - 1
    renumbered = trees._replace(parents=np.where(is_founder, -1, new_indices[trees.parents]))
    return DrawnTrees._make(array[is_kept] for array in renumbered)


def _compute_statistics(
    assignments: NDArray[np.intp], colony_indices: NDArray[np.intp], state_count: int
) -> FloatArray:
    """Compute statistics by data sets, from the assigned state of cells by data sets."""
    cell_count = len(colony_indices)
    shape = (colony_indices.max(initial=0) + 1, cell_count)
    membership = csr_array((np.ones(cell_count), (colony_indices, np.arange(cell_count))), shape)
    counts = np.array([membership @ (assignments == state) for state in range(state_count)])
    sizes = membership.sum(axis=1)
    same_state = (counts * (counts - 1)).sum(axis=(0, 1)) / max(sizes @ (sizes - 1), 1)
    return np.vstack([counts.sum(axis=1) / max(cell_count, 1), same_state])
