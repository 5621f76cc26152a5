"""Proliferation statistics as functions of the generation proportions."""

import numpy as np

from cellkin._util.arrays import FloatArray

# Ratios of cell counts, which are averaged over replicates on the log scale.
RATIO_STATISTICS = ("fold_change", "fold_change_upper", "expansion_index", "replication_index")
PRIMARY_STATISTICS = ("fold_change", "fold_change_upper", "mean_divisions")
FLOWJO_INDICES = (
    "percent_divided",
    "division_index",
    "proliferation_index",
    "expansion_index",
    "replication_index",
)
# Minimum and maximum of each statistic. None is unbounded.
STATISTIC_BOUNDS = {
    "fold_change": (1, None),
    "fold_change_upper": (1, None),
    "mean_divisions": (0, None),
    "percent_divided": (0, 100),
    "division_index": (0, None),
    "proliferation_index": (1, None),
    "expansion_index": (1, None),
    "replication_index": (2, None),
}


def compute_statistics(proportions: FloatArray) -> dict[str, FloatArray]:
    """Compute each statistic along the last axis of `proportions`, whose last entry is the dim peak.

    All statistics except `fold_change_upper` exclude the dim peak, and are NaN if it holds every cell.
    """
    labeled = proportions[..., :-1]
    divisions = np.arange(labeled.shape[-1])
    founders = labeled * 0.5**divisions
    labeled_total = labeled.sum(-1)
    founder_total = founders.sum(-1)
    responder_total = founders[..., 1:].sum(-1)  # founders that divided at least once
    founder_divisions = founders @ divisions
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "fold_change": labeled_total / founder_total,
            "fold_change_upper": (labeled_total + proportions[..., -1]) / founder_total,
            "mean_divisions": labeled @ divisions / labeled_total,
            "percent_divided": 100 * responder_total / founder_total,
            "division_index": founder_divisions / founder_total,
            "proliferation_index": founder_divisions / responder_total,
            "expansion_index": labeled_total / founder_total,
            "replication_index": labeled[..., 1:].sum(-1) / responder_total,
        }
