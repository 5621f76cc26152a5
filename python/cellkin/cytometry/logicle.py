"""The logicle transform of Parks et al. (2006): linear near zero, and logarithmic far from it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from flowutils import transforms

from cellkin._util.arrays import FloatArray

_NEGATIVE_REFERENCE_QUANTILE = 0.05
_MIN_DECADES_PER_LINEAR_DECADE = 2.5


@dataclass(frozen=True)
class LogicleTransform:
    """A logicle transform with no additional negative decades.

    Attributes
    ----------
    top
        Parameter T: the intensity that maps to 1.
    linear_decades
        Parameter W: the width of the approximately linear region, in decades.
    decades
        Parameter M: the width of the whole scale, in decades.
    """

    top: float = 262_144.0
    linear_decades: float = 0.5
    decades: float = 4.5

    @classmethod
    def from_intensities(cls, sorted_intensities: FloatArray) -> Self:
        """Choose T as the maximum, and W so that the linear region covers 95% of the negative events."""
        top = float(sorted_intensities[-1])
        negatives = sorted_intensities[: np.searchsorted(sorted_intensities, 0)]
        if not len(negatives):
            return cls(top)
        reference = -float(negatives[round(_NEGATIVE_REFERENCE_QUANTILE * (len(negatives) - 1))])
        linear_decades = (cls.decades - math.log10(top / reference)) / 2
        max_linear_decades = cls.decades / _MIN_DECADES_PER_LINEAR_DECADE
        return cls(top, min(max(linear_decades, cls.linear_decades), max_linear_decades))

    def apply(self, intensities: FloatArray) -> FloatArray:
        """Map linear intensities to logicle values."""
        return np.asarray(transforms.logicle(intensities, None, self.top, self.decades, self.linear_decades))

    def apply_inverse(self, values: FloatArray) -> FloatArray:
        """Map logicle values to linear intensities."""
        return np.asarray(
            transforms.logicle_inverse(values, None, self.top, self.decades, self.linear_decades)
        )
