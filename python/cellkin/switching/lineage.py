"""Resolution of the arguments `lineage`, `true_trees` and the time scale to groups of trees."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.switching.settings import TimeScale
from cellkin.switching.tree_groups import ResolvedLineage, TreeGroup
from cellkin.tree import Trees, TreeSource
from cellkin.tree.resolution import TreesLike, as_trees, find_identical_trees, resolve_trees

UNCERTAIN_TREES_NOTE = (
    "The trees have clade support below 1 but were treated as true, which inflates the rates. If cellkin "
    "reconstructed them, pass the reconstruction itself (--run)."
)
_RECONSTRUCT_HINT = "reconstruct with method='posterior', or with generations"
# Integer branch lengths count generations only if their lower quartile is at most this value, and their
# maximum at most the next. Longer ones are times, such as the frames of a movie.
_MAX_GENERATION_QUARTILE = 3
_MAX_BRANCH_GENERATIONS = 1000


class _TreeInputs(NamedTuple):
    """A source of uncertain trees, and the trees that are treated as true. Either may be absent."""

    source: TreeSource | None
    fixed_trees: Trees | None


def resolve_lineage(
    lineage: TreeSource | TreesLike, true_trees: TreesLike | None, time_scale: TimeScale, *, trust_trees: bool
) -> ResolvedLineage:
    """Determine the trees of each colony, whether they are treated as true, and their time scale."""
    notes: list[str] = []
    source, fixed_trees = _resolve_inputs(lineage, true_trees, trust_trees, notes)
    groups = []
    if fixed_trees:
        group = build_fixed_group(fixed_trees, time_scale)
        groups.append(group)
        notes += _describe_lengths(group)
        if not trust_trees and _has_uncertain_clades(group):
            notes.append(UNCERTAIN_TREES_NOTE)
    if source is not None:
        remaining_colonies = [
            colony for colony in source.trees if not fixed_trees or colony not in fixed_trees
        ]
        if remaining_colonies:
            # With `true_trees`, `unit` describes those trees and not the source.
            source_scale = time_scale if fixed_trees is None else replace(time_scale, unit=None)
            group = _build_source_group(source, source.trees.select(remaining_colonies), source_scale, notes)
            groups.append(replace(group, source=None) if trust_trees else group)
    if not groups:
        raise InputError("lineage has no trees; pass at least one colony")
    _check_time_scale(groups, time_scale)
    is_timed = time_scale.generation_time is not None or not all(
        group.is_generation_based for group in groups
    )
    return ResolvedLineage(tuple(groups), "time" if is_timed else "generations", tuple(notes))


def build_fixed_group(trees: Trees, time_scale: TimeScale) -> TreeGroup:
    """Build the group of `trees` that are treated as true. `time_scale.unit` is required."""
    _reject_distance_lengths(trees)
    if time_scale.unit is None:
        raise InputError(
            "unit is required with given trees; pass 'generations' if the branches are generations, or "
            "'time' if branch lengths are times"
        )
    if time_scale.unit == "generations":
        group = TreeGroup(trees=trees, is_generation_based=True, time_scale=time_scale.generation_time or 1)
        return group if _has_generation_counts(group) else replace(group, uses_lengths=False)
    if trees.unit != "fraction":
        return TreeGroup(trees=trees, is_generation_based=False, time_scale=1)
    if time_scale.duration is None:
        raise InputError("the branch lengths are fractions of the experiment; pass its duration")
    return TreeGroup(trees=trees, is_generation_based=False, time_scale=time_scale.duration)


def _resolve_inputs(
    lineage: TreeSource | TreesLike, true_trees: TreesLike | None, trust_trees: bool, notes: list[str]
) -> _TreeInputs:
    _, source, resolution_notes = resolved = resolve_trees(lineage)
    notes += resolution_notes
    if source is None:
        if true_trees is not None:
            raise InputError(
                "true_trees replaces trees of a reconstruction, but lineage is a set of trees; pass a "
                "reconstruction as lineage, or omit true_trees"
            )
        return _TreeInputs(None, resolved.trees)
    if source is not lineage and not trust_trees:
        notes.append(
            "The trees are those of a reconstruction, so the likelihood was summed over its posterior."
        )
    return _apply_true_trees(source, true_trees, notes)


def _get_given_lengths(group: TreeGroup) -> np.ndarray:
    lengths = group.nodes.branch_lengths[~group.nodes.is_root]
    return lengths[~np.isnan(lengths)]


def _has_generation_counts(group: TreeGroup) -> bool:
    """Decide whether the branch lengths are numbers of generations."""
    lengths = _get_given_lengths(group)
    stems = np.nan_to_num(group.nodes.branch_lengths[group.nodes.is_root])
    all_lengths = np.concatenate([lengths, stems])
    is_count = (all_lengths % 1 == 0) & (all_lengths >= 0) & (all_lengths <= _MAX_BRANCH_GENERATIONS)
    if not lengths.any() or not is_count.all() or group.trees.unit in ("time", "fraction"):
        return False
    return group.trees.unit == "generations" or bool(np.quantile(lengths, 0.25) <= _MAX_GENERATION_QUARTILE)


def _describe_lengths(group: TreeGroup) -> list[str]:
    """State how the branch lengths of trees in generations were read, if that matters."""
    if not group.is_generation_based or (_get_given_lengths(group) == 1).all():
        return []
    if group.uses_lengths:
        return ["The branch lengths are integers, and were read as numbers of generations."]
    return [
        "The branch lengths are not numbers of generations, so each branch was counted as one generation. "
        "If they are times, pass unit='time'."
    ]


def _apply_true_trees(source: TreeSource, true_trees: TreesLike | None, notes: list[str]) -> _TreeInputs:
    if true_trees is None:
        return _TreeInputs(source, None)
    trees = as_trees(true_trees).match_colonies(source.trees)
    if not any(colony in source.trees for colony in trees):
        raise InputError(
            f"true_trees has none of the reconstruction's colonies, {format_list(list(source.trees))}; use "
            "the same colony names in both"
        )
    uncertain_copies = {
        colony for colony in find_identical_trees(trees, source.trees) if (trees[colony].support < 1).any()
    }
    if uncertain_copies:
        notes.append(
            f"{len(uncertain_copies):,} of true_trees are copies of the reconstruction's own trees, and were "
            "not treated as true."
        )
    return _TreeInputs(source, trees.select(colony for colony in trees if colony not in uncertain_copies))


def _build_source_group(
    source: TreeSource, trees: Trees, time_scale: TimeScale, notes: list[str]
) -> TreeGroup:
    """Build the group of `trees`, which are point estimates of `source`."""
    _reject_distance_lengths(trees)
    generation_time = time_scale.generation_time
    if trees.unit == "generations":
        if time_scale.unit == "time" and generation_time is None:
            raise InputError(
                "unit='time', but the reconstruction's branches are generations; pass generation_time, or "
                "omit unit"
            )
        return TreeGroup(
            trees=trees, is_generation_based=True, time_scale=generation_time or 1, source=source
        )
    if trees.unit != "fraction":
        raise InputError(f"the trees of method {source.method!r} have no branch times; {_RECONSTRUCT_HINT}")
    if time_scale.unit == "generations":
        raise InputError(
            "unit='generations', but the reconstruction's branch lengths are times, not generations; omit "
            "unit"
        )
    duration = time_scale.duration
    if duration is None:
        if generation_time is None:
            raise InputError(
                "the reconstruction is timed; pass the experiment's duration, or generation_time"
            )
        division_count = source.estimate_division_count()
        duration = division_count * generation_time
        notes.append(
            f"The duration was set to {duration:.3g}: generation_time times the {division_count:.3g} cell "
            "cycles that the reconstruction estimated. The intervals omit the error of that estimate; pass "
            "duration if it is known."
        )
    return TreeGroup(trees=trees, is_generation_based=False, time_scale=duration, source=source)


def _check_time_scale(groups: list[TreeGroup], time_scale: TimeScale) -> None:
    """Require that all groups convert to one unit, and that each option of `time_scale` has an effect."""
    timed_groups = [group for group in groups if not group.is_generation_based]
    has_generation_groups = len(timed_groups) < len(groups)
    if timed_groups and has_generation_groups and time_scale.generation_time is None:
        raise InputError(
            "some trees have branch lengths in time and others in generations; pass generation_time"
        )
    has_fractional_lengths = any(group.trees.unit == "fraction" for group in timed_groups)
    if time_scale.duration is not None and not has_fractional_lengths:
        hint = "omit duration" if timed_groups else "for rates per unit of time, pass generation_time instead"
        raise InputError(
            f"duration={time_scale.duration} applies only to trees whose branch lengths are fractions of the "
            f"experiment; {hint}"
        )
    uses_generation_time = has_generation_groups or (has_fractional_lengths and time_scale.duration is None)
    if time_scale.generation_time is not None and not uses_generation_time:
        raise InputError(
            f"generation_time={time_scale.generation_time} has no effect, because the branch times are "
            "already known; omit generation_time"
        )


def _reject_distance_lengths(trees: Trees) -> None:
    if trees.unit == "distance":
        raise InputError(
            f"the branch lengths are barcode distances, not generations or times; {_RECONSTRUCT_HINT}"
        )


def _has_uncertain_clades(group: TreeGroup) -> bool:
    supports = group.nodes.supports
    # Other tools write support as a percentage.
    full_support = 100 if (supports > 1).any() else 1
    return bool((supports < full_support).any())
