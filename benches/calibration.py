"""The calibration error of clade supports."""

import numpy as np

SUPPORT_BIN_COUNT = 5


def compute_calibration_error(supports, is_true):
    """Compute the clade-weighted gap between support and the fraction true, in five bins."""
    bins = np.minimum(supports * SUPPORT_BIN_COUNT, SUPPORT_BIN_COUNT - 1).astype(int)
    return np.abs(np.bincount(bins, supports - is_true)).sum() / len(supports)
