"""Control of the false discovery rate."""

import numpy as np

from cellkin._util.arrays import FloatArray


def compute_q_values(p_values: FloatArray) -> FloatArray:
    """Adjust `p_values` by the method of Benjamini and Hochberg (1995)."""
    # scipy.stats takes a second to import.
    from scipy.stats import false_discovery_control

    return np.asarray(false_discovery_control(p_values))
