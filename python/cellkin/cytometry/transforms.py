"""The axis transforms of Gating-ML 2.0 and FlowJo. Each maps its display range to [0, 1], and is monotone."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from cellkin._util.arrays import FloatArray

_LN_10 = math.log(10)
_BIEXPONENTIAL_CHANNEL_COUNT = 4096
_MAX_DECADES = 50
# Four display ranges, which is far beyond any intensity.
_MAX_INVERTED_BOUND = 4
_ULP_RADIUS = 64


class Transform(Protocol):
    """A nondecreasing function of linear intensity."""

    def apply(self, values: FloatArray) -> FloatArray: ...


class TransformParameterError(ValueError):
    """The parameters of a transform are outside its domain. The message states the requirement."""


def _require(condition: bool, requirement: str) -> None:
    if not condition:
        raise TransformParameterError(requirement)


@dataclass(frozen=True)
class LinearTransform:
    """Gating-ML's `flin`, with `minimum` = -A and `maximum` = T."""

    minimum: float
    maximum: float

    def __post_init__(self) -> None:
        _require(self.minimum < self.maximum, "a maximum above its minimum")

    def apply(self, values: FloatArray) -> FloatArray:
        return (values - self.minimum) / (self.maximum - self.minimum)


@dataclass(frozen=True)
class LogTransform:
    """Gating-ML's `flog`. Values below `floor` are raised to it; without one, they have no logarithm."""

    top: float
    decades: float
    floor: float | None = None

    def __post_init__(self) -> None:
        _require(self.top > 0 and 0 < self.decades <= _MAX_DECADES, f"T > 0 and 0 < M <= {_MAX_DECADES}")

    def apply(self, values: FloatArray) -> FloatArray:
        clipped = values if self.floor is None else np.maximum(values, self.floor)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log10(clipped / self.top) / self.decades + 1


@dataclass(frozen=True)
class ArcsinhTransform:
    """Gating-ML's `fasinh`, with the parameters T, M and A."""

    top: float
    decades: float
    negative_decades: float

    def __post_init__(self) -> None:
        _require(
            self.top > 0 and 0 < self.decades <= _MAX_DECADES and self.decades + self.negative_decades > 0,
            f"T > 0, 0 < M <= {_MAX_DECADES} and M + A > 0",
        )

    def apply(self, values: FloatArray) -> FloatArray:
        scaled = np.arcsinh(values * math.sinh(self.decades * _LN_10) / self.top) / _LN_10
        return (scaled + self.negative_decades) / (self.decades + self.negative_decades)


@dataclass(frozen=True)
class LogLinearTransform:
    """Gating-ML's `logicle` or `hyperlog`, with the parameters T, W, M and A."""

    kind: Literal["logicle", "hyperlog"]
    top: float
    linear_decades: float
    decades: float
    negative_decades: float

    def __post_init__(self) -> None:
        width = self.linear_decades
        _require(
            self.top > 0
            and 0 < self.decades <= _MAX_DECADES
            and (width > 0 or (width == 0 and self.kind == "logicle"))
            and 2 * width <= self.decades
            and -width <= self.negative_decades <= self.decades - 2 * width,
            f"T > 0, 0 < M <= {_MAX_DECADES}, 0 <= W <= M / 2 (W > 0 for hyperlog) and -W <= A <= M - 2 W",
        )

    def apply(self, values: FloatArray) -> FloatArray:
        from flowutils import transforms

        function = transforms.logicle if self.kind == "logicle" else transforms.hyperlog
        is_finite = np.isfinite(values)
        result = values.astype(float)
        if is_finite.any():
            result[is_finite] = function(
                values[is_finite], None, self.top, self.decades, self.linear_decades, self.negative_decades
            )
        return result

    def invert_bound(self, bound: float) -> float:
        """Return the smallest linear value whose transformed value is at least `bound`."""
        from flowutils import transforms

        if abs(bound) > _MAX_INVERTED_BOUND:
            return math.copysign(math.inf, bound)
        inverse = transforms.logicle_inverse if self.kind == "logicle" else transforms.hyperlog_inverse
        parameters = (self.top, self.decades, self.linear_decades, self.negative_decades)
        estimate = inverse(np.array([bound]), None, *parameters)[0]
        # Rounding errors of the inverse would misclassify the events that lie exactly on the bound.
        candidates = estimate + np.spacing(abs(estimate)) * np.arange(-_ULP_RADIUS, _ULP_RADIUS + 1)
        return float(candidates[self.apply(candidates) >= bound].min(initial=candidates[-1]))


@dataclass(frozen=True)
class BiexponentialTransform:
    """FlowJo's `biex`: a logicle-like table of 4,096 channels, which clips values outside its range."""

    top: float
    width_basis: float
    decades: float
    negative_decades: float

    def __post_init__(self) -> None:
        _require(
            self.top > 0
            and self.width_basis <= -1
            and math.log10(-self.width_basis) / 2 < self.decades <= _MAX_DECADES
            and self.negative_decades <= _MAX_DECADES,
            f"maxRange > 0, width <= -1, log10(-width) / 2 < pos <= {_MAX_DECADES} and neg <= {_MAX_DECADES}",
        )

    def apply(self, values: FloatArray) -> FloatArray:
        return np.interp(values, self.channel_values, np.linspace(0, 1, len(self.channel_values)))

    @cached_property
    def channel_values(self) -> FloatArray:
        """The linear value at each channel boundary."""
        from scipy.optimize import brentq

        channel_count = _BIEXPONENTIAL_CHANNEL_COUNT
        half_width = math.log10(-self.width_basis) / 2
        decades_below_zero = max(self.negative_decades, 0) + half_width
        decades = self.decades - half_width
        zero_fraction = min(decades_below_zero / (decades_below_zero + decades), 0.5)
        # Zero falls on a channel boundary, and the number of decades is adjusted to match.
        if zero_channel := int(zero_fraction * channel_count):
            decades = decades_below_zero * channel_count / zero_channel
        width = half_width / decades
        growth = _LN_10 * decades
        # As in the logicle function, the second derivative vanishes at zero.
        decay = brentq(lambda rate: 2 * math.log(rate / growth) + width * (growth + rate), 1e-300, growth)
        positions = np.arange(zero_channel, channel_count + 1) / (channel_count + 1)
        inflection = width + decades_below_zero / decades
        curve = np.exp(growth * positions) - np.exp((growth + decay) * inflection - decay * positions)
        positives = self.top * math.exp(-growth) * (curve - curve[0])
        return np.concatenate([-positives[zero_channel:0:-1], positives])


@dataclass(frozen=True)
class BoundedTransform:
    """A transform whose result is clipped to Gating-ML's `boundMin` and `boundMax`."""

    transform: Transform
    minimum: float
    maximum: float

    def apply(self, values: FloatArray) -> FloatArray:
        return np.clip(self.transform.apply(values), self.minimum, self.maximum)
