"""The trees over which the likelihood sums: given ones, posterior draws, or draws that a trait informs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.progress import ProgressCallback, ProgressTracker
from cellkin._util.resources import create_job
from cellkin.switching.tree_groups import ResolvedLineage, TreeGroup
from cellkin.tree import Trees, TreeSamples, to_core_forest
from cellkin.tree.traits import (
    JOINT_BURN_IN_SWEEPS,
    DiscreteTrait,
    TraitSamplerSettings,
    compute_cells_per_sweep,
    iter_colony_ranges,
    track_completed_colonies,
)

# Draws from an enumerated posterior are cheap, and repeated trees are merged.
_ENUMERATED_DRAW_COUNT = 1000
# Many genes share draws that none of them informs, if the colonies have at most this mean and maximum size.
_SHARED_DRAW_COUNT = 64
_SHARED_ENUMERATED_DRAW_COUNT = 200
_MAX_SHARED_CELL_COUNTS = (12, 32)
# The number of joint draws is a budget divided by the number of cells, within this range.
_JOINT_CELL_BUDGET = 40_000
_JOINT_DRAW_RANGE = (80, 320)
_CELLS_PER_CHUNK = 30_000
# Pair frequencies and simulations use this many leaves in all, within this range of draws per colony.
_DRAWN_LEAF_BUDGET = 16_000
_TREE_DRAW_RANGE = (4, 32)


class DrawnTrees(NamedTuple):
    """Weighted trees in preorder, one after another, each of which starts with its founder."""

    # For each node: its parent or -1, the index of its branch in the forest, and its cell or -1.
    parents: NDArray[np.int64]
    branch_indices: NDArray[np.uint32]
    cell_indices: NDArray[np.int64]
    # For each node: the length of its branch, the weight of its tree, and its colony.
    branch_lengths: FloatArray
    weights: FloatArray
    colony_indices: NDArray[np.intp]


class _TreeChunk(NamedTuple):
    point_estimates: Trees
    samples: TreeSamples
    # Only if the trait informed `samples`: trees that it did not inform, and the sampled rates.
    uninformed_samples: TreeSamples | None = None
    rates: FloatArray | None = None
    has_few_trees: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class TreeEnsemble:
    """The weighted trees of every colony of `lineage`.

    Attributes
    ----------
    uninformed_forest
        Trees that do not depend on the trait. It is `forest` unless the trait informed those trees.
    rate_draws
        Posterior draws of the matrix of rates in the unit of `lineage`, if one joint run had all colonies.
    has_few_trees
        Whether a colony is so large that only some of the joint draws gave a tree.
    """

    lineage: ResolvedLineage
    forest: _core.switching.HiddenMarkovForest
    uninformed_forest: _core.switching.HiddenMarkovForest
    job: _core.Job
    rate_draws: FloatArray | None = None
    has_few_trees: bool = False

    @cached_property
    def point_estimates(self) -> TreeEnsemble:
        """The ensemble in which each colony's point estimate is its only tree."""
        if not self.lineage.is_sampled.any():
            return self
        groups = tuple(replace(group, source=None) for group in self.lineage.groups)
        return replace(build_ensemble(replace(self.lineage, groups=groups), None, threads=1), job=self.job)

    @cached_property
    def readout_trees(self) -> DrawnTrees:
        """Trees of `forest`, by their weights given the readout alone."""
        model: _core.switching._HiddenMarkovArrays = {
            "transitions": np.ones((len(self.forest.branch_lengths()), 1, 1)),
            "emissions": np.ones((1, 1)),
            "observations": np.zeros(len(self.lineage.nodes.cell_colony_indices), np.uint32),
        }
        return self.draw_trees(model)

    @cached_property
    def uninformed_trees(self) -> DrawnTrees:
        """Trees that do not depend on the trait in any way, as a permutation test requires."""
        if self.uninformed_forest is self.forest:
            return self.readout_trees
        return replace(self, forest=self.uninformed_forest).readout_trees

    def draw_trees(self, model: _core.switching._HiddenMarkovArrays) -> DrawnTrees:
        """Draw trees given the readout and the trait under `model`."""
        cell_count = len(self.lineage.nodes.cell_colony_indices)
        draw_count = int(np.clip(_DRAWN_LEAF_BUDGET // cell_count, *_TREE_DRAW_RANGE))
        arrays = self.forest.draw_trees(model, draw_count, self.job)
        weights = arrays["weights"]
        tree_indices = np.cumsum(arrays["parents"] < 0) - 1
        return DrawnTrees(
            parents=arrays["parents"],
            branch_indices=arrays["branch_indices"],
            cell_indices=arrays["cell_indices"],
            branch_lengths=self.forest.branch_lengths()[arrays["branch_indices"]],
            weights=weights[tree_indices],
            # The weights of each colony sum to 1.
            colony_indices=(np.cumsum(weights) - weights / 2).astype(np.intp)[tree_indices],
        )


def needs_joint_sampling(group: TreeGroup, *, shares_draws: bool) -> bool:
    """Decide whether draws given the readout alone are too few to cover the trees that a trait favors."""
    if group.source is None or _is_enumerable(group):
        return False
    max_mean, max_count = _MAX_SHARED_CELL_COUNTS
    return not (
        shares_draws and group.cell_counts.mean() <= max_mean and group.cell_counts.max() <= max_count
    )


def build_ensemble(
    lineage: ResolvedLineage,
    trait: DiscreteTrait | None,
    *,
    threads: int | None,
    is_brief: bool = False,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> TreeEnsemble:
    """Sample the uncertain trees of `lineage`. Without a `trait`, no draw depends on it.

    `is_brief` takes fewer draws from an enumerated posterior, for a likelihood that many genes evaluate.
    """
    is_joint = [
        trait is not None and needs_joint_sampling(group, shares_draws=False) for group in lineage.groups
    ]
    forest = _core.switching.HiddenMarkovForest()
    uninformed_forest = _core.switching.HiddenMarkovForest() if any(is_joint) else forest
    job = create_job(threads)
    tracker = ProgressTracker(len(lineage.trees), progress)
    chunk_rates = []
    has_few_trees = False
    cell_offset = 0
    for group, is_group_joint in zip(lineage.groups, is_joint, strict=True):
        cells = slice(cell_offset, cell_offset := cell_offset + int(group.cell_counts.sum()))
        group_trait = trait.select_cells(cells) if trait is not None and is_group_joint else None
        draw_count = _SHARED_DRAW_COUNT
        if is_group_joint:
            draw_count = int(np.clip(_JOINT_CELL_BUDGET // group.cell_counts.sum(), *_JOINT_DRAW_RANGE))
        elif _is_enumerable(group):
            draw_count = _SHARED_ENUMERATED_DRAW_COUNT if is_brief else _ENUMERATED_DRAW_COUNT
        for chunk in _iter_chunks(group, group_trait, draw_count, threads, seed, tracker):
            add_colonies = partial(
                _core.switching.HiddenMarkovForest.add_colonies,
                point_estimates=to_core_forest(chunk.point_estimates),
                job=job,
                time_scale=group.time_scale,
                uses_lengths=group.uses_lengths,
            )
            add_colonies(forest, samples=chunk.samples, is_reweighted=is_group_joint)
            if uninformed_forest is not forest:
                samples = chunk.uninformed_samples or chunk.samples
                add_colonies(uninformed_forest, samples=samples, is_reweighted=False)
            has_few_trees |= chunk.has_few_trees
            has_result_unit = group.is_generation_based == (lineage.unit == "generations")
            chunk_rates.append(
                chunk.rates / group.time_scale if chunk.rates is not None and has_result_unit else None
            )
    return TreeEnsemble(
        lineage=lineage,
        forest=forest,
        uninformed_forest=uninformed_forest,
        job=job,
        rate_draws=chunk_rates[0] if len(chunk_rates) == 1 else None,
        has_few_trees=has_few_trees,
    )


def _is_enumerable(group: TreeGroup) -> bool:
    return group.source is not None and group.is_generation_based and group.source.is_enumerable(group.trees)


def _iter_chunks(
    group: TreeGroup,
    trait: DiscreteTrait | None,
    draw_count: int,
    threads: int | None,
    seed: int,
    tracker: ProgressTracker,
) -> Iterator[_TreeChunk]:
    """Sample trees for a few colonies at a time, so that all samples are never in memory at once."""
    colonies = list(group.trees)
    if group.source is None:
        offsets = np.arange(len(colonies) + 1, dtype=np.int64)
        forest = to_core_forest(group.trees)
        tracker(len(colonies))
        yield _TreeChunk(
            group.trees, TreeSamples(colonies, offsets, forest, np.ones(len(colonies)), group.trees.unit)
        )
        return
    for colony_range in iter_colony_ranges(group.cell_counts, _CELLS_PER_CHUNK):
        trees = group.trees.select(colonies[colony_range.colonies])
        if trait is None:
            yield _TreeChunk(trees, group.source.sample_trees(trees, draw_count, threads=threads))
            tracker(len(trees))
            continue
        settings = TraitSamplerSettings(
            burn_in_sweeps=JOINT_BURN_IN_SWEEPS,
            draw_count=draw_count,
            thinning_interval=1,
            returns_trees=True,
            seed=seed,
            cells_per_sweep=compute_cells_per_sweep(draw_count),
        )
        job = create_job(threads, track_completed_colonies(tracker))
        draws = group.source.sample_with_trait(trees, trait.select_cells(colony_range.cells), settings, job)
        has_few_trees = bool((np.diff(draws.samples.offsets) < draw_count).any())
        yield _TreeChunk(trees, draws.samples, draws.uninformed_samples, draws.rates, has_few_trees)
