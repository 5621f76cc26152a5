"""The scatter gate that separates cells from debris.

It has no upper limit, because activated cells grow, and removing them would remove the divided cells.
"""

from itertools import pairwise

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.automatic.density import compute_robust_sd, find_valleys
from cellkin.cytometry.automatic.pool import EventPool, compute_log_scatter
from cellkin.cytometry.automatic.residual_debris import DebrisGate, LeastDividedTube, ResidualDebris
from cellkin.cytometry.gates import Dimension
from cellkin.cytometry.regions import Boundary, Mask, Rectangle

# All sizes are natural logarithms of forward scatter.
_BANDWIDTH = 0.06
_MIN_EVENT_COUNT = 100
_MIN_REFERENCE_FRACTION = 0.03
_MIN_TUBE_EVENT_COUNT = 10
# A mode is compared with the largest mode above it. Small resting cells are narrow and hold the label.
_MAX_DEBRIS_SIZE_RATIO = 0.5
_MIN_CELL_SIZE_RATIO = 0.15
_MIN_CELL_SIZE_RATIO_WITHOUT_LABEL = 0.35
_MAX_CELL_SD = 0.3
_MIN_CELL_LABEL_RATIO = 0.25
_MAX_DEBRIS_LABEL_RATIO = 2
# Debris without a mode of its own is a lower tail that is dim, or too heavy to be cells.
_CELL_SIZE_QUANTILE = 0.75
_MAX_LABEL_THRESHOLD_SIZE_RATIO = 0.75
_TAIL_SD_COUNT = 4
_MAX_TAIL_SIZE_RATIO = 0.35
_MIN_TAIL_FRACTION = 0.02
# The threshold rises from the valley until it has removed this fraction of the smallest mode of cells,
# or this many events for each one within a bandwidth of the valley.
_MAX_CELL_LOSS = 0.02
_MAX_LOSS_PER_VALLEY_EVENT = 6
_SIDE_SCATTER_WEIGHTS = (-0.5, -0.25, 0.25, 0.5, 1.0)
_MAX_OVERLAP_RATIO = 0.7
_MAX_RECLASSIFIED_CELL_FRACTION = 0.03
_MAX_RECLASSIFIED_DEBRIS_FRACTION = 0.15


def fit_debris_gate(pool: EventPool, eligible: Mask) -> DebrisGate | None:
    """Fit the gate to the `eligible` events of the pool. Return None if they have no debris."""
    if "size" not in pool.channels:
        return None
    sizes, size_transform = compute_log_scatter(pool.values["size"])
    eligible = eligible & np.isfinite(sizes)
    if (
        eligible.sum() < _MIN_EVENT_COUNT
        or (threshold := _find_size_threshold(pool, sizes, eligible)) is None
    ):
        return None
    size_name = pool.channels["size"].detector
    if "granularity" not in pool.channels:
        threshold, residual = _model_overlap(pool, sizes, eligible, threshold)
        region = Rectangle(((float(np.exp(threshold)), np.inf),))
        return DebrisGate(name="cells", dimensions=(Dimension(size_name),), region=region, residual=residual)
    granularities, granularity_transform = compute_log_scatter(pool.values["granularity"])
    granularity_name = pool.channels["granularity"].detector
    eligible &= np.isfinite(granularities)
    weight = 0.0
    residual = None
    ends = np.array([0.0, 1.0])
    if eligible.sum() >= _MIN_EVENT_COUNT:
        weight, threshold = _tilt_boundary(sizes[eligible], granularities[eligible], threshold)
        scores = sizes + weight * np.where(eligible, granularities, 0)
        threshold, residual = _model_overlap(pool, scores, eligible, threshold)
        ends = np.array([granularities[eligible].min(), granularities[eligible].max() + _BANDWIDTH])
    product = f"{size_name} * {granularity_name}^{weight:g}" if weight else size_name
    return DebrisGate(
        name="cells",
        dimensions=(Dimension(granularity_name, granularity_transform), Dimension(size_name, size_transform)),
        region=Boundary(tuple((x, threshold - weight * x) for x in ends.tolist()), is_upper=False),
        description=f"{product} at least {np.exp(threshold):.4g}",
        residual=residual,
    )


def _find_size_threshold(pool: EventPool, sizes: FloatArray, eligible: Mask) -> float | None:
    edges = [-np.inf, *(valley.position for valley in find_valleys(sizes[eligible], _BANDWIDTH)), np.inf]
    modes = [eligible & (sizes >= low) & (sizes < high) for low, high in pairwise(edges)]
    for index in reversed(range(len(modes) - 1)):
        reference = max(modes[index + 1 :], key=np.count_nonzero)
        is_large_enough = reference.sum() >= _MIN_REFERENCE_FRACTION * eligible.sum()
        if is_large_enough and _is_debris(pool, sizes, modes[index], reference):
            return edges[index + 1]
    if (threshold := _find_label_threshold(pool, sizes, eligible)) is not None:
        return threshold
    lowest_mode = sizes[modes[0]]
    margin = max(_TAIL_SD_COUNT * compute_robust_sd(lowest_mode), -np.log(_MAX_TAIL_SIZE_RATIO))
    threshold = float(np.median(lowest_mode) - margin)
    return threshold if np.mean(sizes[eligible] < threshold) >= _MIN_TAIL_FRACTION else None


def _find_label_threshold(pool: EventPool, sizes: FloatArray, eligible: Mask) -> float | None:
    """Return the size below which most events of the least divided tube are dim, if they are small."""
    tube = _find_least_divided_tube(pool, sizes, eligible)
    tube_sizes, is_dim = tube.scores, tube.is_dim
    if is_dim.all():
        return None
    order = np.argsort(tube_sizes)
    # This threshold misclassifies the fewest events.
    dim_excesses = np.cumsum(np.where(is_dim[order], 1, -1))
    index = int(dim_excesses.argmax())
    threshold = float(tube_sizes[order[index]])
    is_small = np.exp(threshold - np.median(tube_sizes[~is_dim])) <= _MAX_LABEL_THRESHOLD_SIZE_RATIO
    return threshold if is_small and dim_excesses[index] >= _MIN_TAIL_FRACTION * len(order) else None


def _find_least_divided_tube(pool: EventPool, scores: FloatArray, eligible: Mask) -> LeastDividedTube:
    """Return the tube whose large events are brightest. It is empty if no tube has enough events."""
    labels = pool.values.get("label", np.full(len(scores), np.nan))
    mask = eligible & np.isfinite(labels)
    tubes = []
    for tube_scores, tube_labels in zip(
        pool.split_by_tube(scores, mask), pool.split_by_tube(labels, mask), strict=True
    ):
        if len(tube_labels) >= _MIN_EVENT_COUNT:
            is_large = tube_scores >= np.quantile(tube_scores, _CELL_SIZE_QUANTILE)
            max_dim_label = _MIN_CELL_LABEL_RATIO * float(np.median(tube_labels[is_large]))
            tubes.append(LeastDividedTube(tube_scores, tube_labels, max_dim_label))
    return max(
        tubes, key=lambda tube: tube.max_dim_label, default=LeastDividedTube(scores[:0], labels[:0], 0)
    )


def _is_debris(pool: EventPool, sizes: FloatArray, mode: Mask, reference: Mask) -> bool:
    size_ratio = np.exp(np.median(sizes[mode]) - np.median(sizes[reference]))
    if size_ratio > _MAX_DEBRIS_SIZE_RATIO:
        return False
    is_narrow = compute_robust_sd(sizes[mode]) <= _MAX_CELL_SD
    if "label" not in pool.channels:
        return not (is_narrow and size_ratio >= _MIN_CELL_SIZE_RATIO_WITHOUT_LABEL)
    label, reference_label = (_compute_brightest_label(pool, mask) for mask in (mode, reference))
    if is_narrow and size_ratio >= _MIN_CELL_SIZE_RATIO:
        return label < _MIN_CELL_LABEL_RATIO * reference_label
    # Larger events that hold less label than the mode are beads or feeder cells.
    return label <= _MAX_DEBRIS_LABEL_RATIO * _compute_brightest_label(pool, reference, quantile=0.99)


def _compute_brightest_label(pool: EventPool, mask: Mask, quantile: float = 0.5) -> float:
    """Return the largest `quantile` of any tube's label, which is that of the least divided tube."""
    labels = pool.values["label"]
    tubes = pool.split_by_tube(labels, mask & np.isfinite(labels))
    tubes = [values for values in tubes if len(values) >= _MIN_TUBE_EVENT_COUNT] or tubes
    return max((float(np.quantile(values, quantile)) for values in tubes), default=0.0)


def _model_overlap(
    pool: EventPool, scores: FloatArray, eligible: Mask, valley: float
) -> tuple[float, ResidualDebris | None]:
    """Return the final threshold, and a model of the debris above it."""
    threshold = _raise_threshold(scores[eligible], valley)
    if "label" not in pool.channels:
        return threshold, None
    scores = scores - threshold
    control = _find_least_divided_tube(pool, scores, eligible)
    labels = pool.values["label"][eligible]
    return threshold, ResidualDebris.from_scores(scores[eligible], labels, valley - threshold, control)


def _raise_threshold(scores: FloatArray, threshold: float) -> float:
    """Move `threshold` toward the cells if debris overlaps them.

    Debris that passes is counted as divided cells, whereas the loss of a few small cells has little effect.
    """
    upper = np.sort(scores[scores >= threshold])
    valley_count = np.count_nonzero(np.abs(scores - threshold) < _BANDWIDTH / 2)
    if len(upper) < _MIN_EVENT_COUNT or not valley_count:
        return threshold
    next_valleys = [valley.position for valley in find_valleys(upper, _BANDWIDTH)]
    mode = upper[upper < min(next_valleys, default=np.inf)]
    max_removed_count = min(_MAX_CELL_LOSS * len(mode), _MAX_LOSS_PER_VALLEY_EVENT * int(valley_count))
    return float(mode[int(max_removed_count)])


def _tilt_boundary(sizes: FloatArray, granularities: FloatArray, threshold: float) -> tuple[float, float]:
    """Return the weight of side scatter and the threshold that separate the two classes best."""
    is_cell = sizes >= threshold
    if is_cell.all() or not is_cell.any():
        return 0.0, threshold
    cell_sd = max(compute_robust_sd(sizes[is_cell]), _BANDWIDTH)
    near_count = np.exp(-0.5 * ((sizes - threshold) / _BANDWIDTH) ** 2).sum()
    best = (_MAX_OVERLAP_RATIO * near_count, 0.0, threshold)
    for weight in _SIDE_SCATTER_WEIGHTS:
        scores = sizes + weight * granularities
        # The bandwidth scales with the spread of the cells, so that the counts are comparable.
        bandwidth = _BANDWIDTH * max(compute_robust_sd(scores[is_cell]), _BANDWIDTH) / cell_sd
        for position, count in find_valleys(scores, bandwidth):
            if (
                np.mean(scores[is_cell] < position) <= _MAX_RECLASSIFIED_CELL_FRACTION
                and np.mean(scores[~is_cell] >= position) <= _MAX_RECLASSIFIED_DEBRIS_FRACTION
                and count + 1 < best[0]
            ):
                best = (count, weight, position)
    return best[1:]
