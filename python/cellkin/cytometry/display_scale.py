"""Detection of values that were exported on a display scale, on which a label does not halve."""

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.errors import InputError

# Range of the largest value in an export of 10-bit channel numbers.
_MIN_TOP_CHANNEL_NUMBER = 100
_MAX_TOP_CHANNEL_NUMBER = 1024


def is_channel_number_scale(values: FloatArray) -> bool:
    """Return whether `values` resemble channel numbers: integer axis positions from 0 to 1,023."""
    return bool(
        values.min() >= 0
        and _MIN_TOP_CHANNEL_NUMBER < values.max() <= _MAX_TOP_CHANNEL_NUMBER
        and (values == np.round(values)).all()
    )


def build_display_scale_error(location: str) -> InputError:
    return InputError(
        f"{location} appears to be on a display scale (channel numbers, logicle or log), but linear "
        "intensities are required; export scale values, or assume a linear scale with linear=True (--linear)"
    )
