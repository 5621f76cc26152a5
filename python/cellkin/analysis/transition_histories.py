"""Runs of the trait sampler for `count_transitions`, on fixed trees or together with uncertain ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.progress import ProgressCallback, ProgressTracker
from cellkin._util.resources import create_job
from cellkin.analysis.lineage import Lineage
from cellkin.tree import LengthUnit, TreeSource, to_core_forest
from cellkin.tree.traits import (
    JOINT_BURN_IN_SWEEPS,
    DiscreteTrait,
    TraitDraws,
    TraitSamplerSettings,
    compute_cells_per_sweep,
    iter_colony_ranges,
    track_completed_colonies,
)

# Uncertain colonies are in memory, and share their rates, in ranges of this many cells.
_CELLS_PER_RANGE = 100_000
# The default number of draws is a budget divided by the number of cells, within this range.
_DEFAULT_DRAW_RANGE = (60, 400)
_UNCERTAIN_CELL_BUDGET = 200_000
_GIVEN_CELL_BUDGET = 10_000_000
# On given trees, what the draws leave of that budget goes to thinning.
_MAX_THINNING_INTERVAL = 10
_MIN_GIVEN_BURN_IN_SWEEPS = 20
_SWEEPS_PER_BURN_IN_SWEEP = 4
_MAX_BRANCH_GENERATIONS = 1000
# The largest split R-hat of the total count that passes without a note.
_MAX_SCALE_REDUCTION = 1.3
_SEGMENT_COUNT = 4
# Above this number, a note says that the direction of the transitions depends on the model.
_MAX_TRANSITIONS_PER_CELL = 0.4


@dataclass(frozen=True, kw_only=True, eq=False)
class Histories:
    """The fields of `TraitDraws` for all colonies of a lineage, with notes on how they were sampled."""

    timed_counts: NDArray[np.integer]
    first_times: FloatArray
    founder_counts: NDArray[np.integer]
    colony_counts: NDArray[np.integer]
    node_probabilities: NDArray[np.float32]
    plasticities: FloatArray
    path_counts: FloatArray
    notes: tuple[str, ...]


def sample_histories(
    lineage: Lineage,
    trait: DiscreteTrait,
    *,
    draw_count: int | None,
    seed: int,
    threads: int | None,
    progress: ProgressCallback | None,
) -> Histories:
    """Sample the history of `trait` in every colony of `lineage`."""
    settings = _plan_run(lineage, draw_count, seed)
    tracker = ProgressTracker(len(lineage.trees), progress)
    notes: list[str] = []
    if lineage.source is None:
        job = create_job(threads, track_completed_colonies(tracker))
        parts = [_sample_on_given_trees(lineage, trait, settings, job, notes)]
    else:
        parts = list(_iter_joint_draws(lineage, lineage.source, trait, settings, threads, tracker))
    colony_counts = np.hstack([part.colony_counts for part in parts])
    if (scale_reduction := _compute_scale_reduction(colony_counts.sum(axis=1))) > _MAX_SCALE_REDUCTION:
        notes.append(
            f"The total count has not converged (split R-hat {scale_reduction:.2f} > "
            f"{_MAX_SCALE_REDUCTION}), so the intervals may be too narrow; increase draws."
        )
    frequency = colony_counts.sum(axis=1).mean() / lineage.cell_counts.sum()
    if frequency > _MAX_TRANSITIONS_PER_CELL:
        notes.append(
            f"Transitions are frequent ({frequency:.2f} per cell), so the cells retain little of their early "
            "ancestors' states. The direction of the transitions then rests on the assumption that the rates "
            "are constant, which differentiation violates."
        )
    return Histories(
        timed_counts=np.sum([part.timed_counts for part in parts], axis=0),
        first_times=np.stack([part.first_times for part in parts]).min(axis=0),
        founder_counts=np.sum([part.founder_counts for part in parts], axis=0),
        colony_counts=colony_counts,
        node_probabilities=np.concatenate([part.node_probabilities for part in parts]),
        plasticities=np.concatenate([part.plasticities for part in parts]),
        path_counts=np.concatenate([part.path_counts for part in parts]),
        notes=tuple(notes),
    )


def _plan_run(lineage: Lineage, draw_count: int | None, seed: int) -> TraitSamplerSettings:
    is_given = lineage.source is None
    sweep_budget = (_GIVEN_CELL_BUDGET if is_given else _UNCERTAIN_CELL_BUDGET) // lineage.cell_counts.sum()
    default_draw_count = int(np.clip(sweep_budget, *_DEFAULT_DRAW_RANGE))
    draw_count = draw_count or default_draw_count
    thinning_interval = int(
        np.clip(sweep_budget // default_draw_count, 1, _MAX_THINNING_INTERVAL if is_given else 1)
    )
    return TraitSamplerSettings(
        burn_in_sweeps=max(
            draw_count * thinning_interval // _SWEEPS_PER_BURN_IN_SWEEP,
            _MIN_GIVEN_BURN_IN_SWEEPS if is_given else JOINT_BURN_IN_SWEEPS,
        ),
        # Every run then has the same number of draws, in segments of equal length.
        draw_count=-(-draw_count // _SEGMENT_COUNT) * _SEGMENT_COUNT,
        thinning_interval=thinning_interval,
        returns_trees=False,
        seed=seed,
        cells_per_sweep=compute_cells_per_sweep(default_draw_count),
    )


def _iter_joint_draws(
    lineage: Lineage,
    source: TreeSource,
    trait: DiscreteTrait,
    settings: TraitSamplerSettings,
    threads: int | None,
    tracker: ProgressTracker,
) -> Iterator[TraitDraws]:
    colonies = list(lineage.trees)
    for colony_range in iter_colony_ranges(lineage.cell_counts, _CELLS_PER_RANGE):
        job = create_job(threads, track_completed_colonies(tracker))
        yield source.sample_with_trait(
            colonies[colony_range.colonies], trait.select_cells(colony_range.cells), settings, job
        )


def _sample_on_given_trees(
    lineage: Lineage, trait: DiscreteTrait, settings: TraitSamplerSettings, job: _core.Job, notes: list[str]
) -> TraitDraws:
    nodes = lineage.nodes
    unit = lineage.trees.unit
    colonies = list(lineage.trees)
    forest = to_core_forest(lineage.trees)
    lengths = np.where(nodes.is_root, np.fmax(nodes.branch_lengths, 0), nodes.branch_lengths)
    polytomy_count = int((np.bincount(nodes.parents + 1)[1:] > 2).sum())
    if not _are_lengths_times(lengths, unit, has_polytomies=polytomy_count > 0):
        notes.append(
            "The trees have no branch lengths in time, so their node times and the resolution of any "
            "polytomies were sampled with the labels, under exponential growth. The times of transitions "
            "depend on that prior."
        )
        arrays = _core.traits.sample_on_topologies(forest, colonies, trait, settings, job)
        return TraitDraws.from_arrays(arrays, colonies, len(trait.is_allowed), "fraction")
    if polytomy_count:
        notes.append(
            f"The trees have {polytomy_count:,} polytomies, whose children were treated as independent. That "
            "inflates the counts; to resolve them, pass a reconstruction, or read the trees with unit "
            "'distance', which ignores their lengths."
        )
    is_discrete = (
        unit == "generations" and not (lengths % 1).any() and lengths.max() <= _MAX_BRANCH_GENERATIONS
    )
    arrays = _core.traits.sample_on_fixed_trees(
        forest, colonies, lengths, bool(is_discrete), trait, settings, job
    )
    return TraitDraws.from_arrays(arrays, colonies, len(trait.is_allowed), unit)


def _are_lengths_times(lengths: FloatArray, unit: LengthUnit, *, has_polytomies: bool) -> bool:
    if unit == "distance" or not (np.isfinite(lengths) & (lengths >= 0)).all() or not lengths.any():
        return False
    # Tools that leave polytomies write numbers of edits, or 1 as a placeholder.
    return unit != "unknown" or not has_polytomies or bool((lengths % 1).any())


def _compute_scale_reduction(totals: NDArray[np.integer]) -> float:
    """Compute the potential scale reduction factor of Gelman and Rubin, over equal segments of the draws."""
    segments = totals.reshape(_SEGMENT_COUNT, -1)
    # The variance of rounding keeps the ratio finite if the count is constant within a segment.
    within_variance = segments.var(axis=1, ddof=1).mean() + 1 / 12
    return float(np.sqrt(1 + segments.mean(axis=1).var(ddof=1) / within_variance))
