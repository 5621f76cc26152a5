"""The pooled events of a sample or control, and the quality checks that precede a fit."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cellkin.cytometry.display_scale import build_display_scale_error, is_channel_number_scale
from cellkin.cytometry.events import ChannelEvents
from cellkin.cytometry.samples import AnimalEvents
from cellkin.dilution.arguments import as_finite_vector
from cellkin.dilution.debris import subtract_debris
from cellkin.dilution.fitting.controls import ShiftedLogNormal, UndividedControl
from cellkin.dilution.fitting.diagnostics import BRIGHTER_THAN_CONTROL_MESSAGE
from cellkin.dilution.fitting.histogram import TOP_QUANTILE, get_quantile
from cellkin.errors import InputError

_MIN_EVENTS = 100
_MAX_INTENSITY = 1e30
_MIN_TIES_FOR_SATURATION = 5
_MAX_SATURATED_FRACTION = 0.01
_VOLTAGE_RELATIVE_TOLERANCE = 0.002
_MIN_CONTRAST_IN_BACKGROUND_SDS = 6

# A sample is brighter than its control if the ratio of these quantiles exceeds the limit.
_SAMPLE_BRIGHTNESS_QUANTILE = 0.75
_CONTROL_BRIGHTNESS_QUANTILE = 0.95
_MAX_BRIGHTNESS_RATIO = 1.6

# A display scale has small values, and an undivided peak with an implausibly small SD of log intensity.
_MAX_TRANSFORMED_VALUE = 20  # exceeds the logarithm, logicle or arcsinh of any intensity
_MAX_TRANSFORMED_LOG_SD = 0.08
_MAX_CHANNEL_NUMBER = 4096
_MAX_CHANNEL_NUMBER_LOG_SD = 0.035
_MAX_LINEAR_DILUTION = 200  # the control's median divided by the sample's maximum


class EventPool:
    """The events of one animal or control, pooled over its tubes.

    Attributes
    ----------
    name
        The description and the source files, for messages.
    sorted_intensities
        The intensities without the residual debris, in increasing order.
    gated_count, debris_fraction
        Number of gated events, and the fraction of them that were subtracted as debris.
    tube_metadata
        Acquisition metadata of the tubes that were read from files.
    is_linear
        Whether the scale of every tube is known to be linear.
    """

    def __init__(self, tubes: Sequence[ArrayLike], description: str, *, assume_linear: bool) -> None:
        self.tube_metadata = [
            tube.metadata for tube in tubes if isinstance(tube, ChannelEvents) and tube.metadata
        ]
        files = ", ".join(dict.fromkeys(metadata.file for metadata in self.tube_metadata))
        self.name = f"{description} ({files})" if files else description
        linear_tube_count = sum(metadata.is_linear for metadata in self.tube_metadata)
        self.is_linear = assume_linear or linear_tube_count == len(tubes)
        self.sorted_intensities = np.concatenate([as_finite_vector(self.name, tube) for tube in tubes])
        self.sorted_intensities.sort()
        self.gated_count = len(self.sorted_intensities)
        debris = [
            item.debris_intensities for item in self.tube_metadata if item.debris_intensities is not None
        ]
        self.sorted_intensities = subtract_debris(
            self.sorted_intensities, np.sort(np.concatenate([[], *debris]))
        )
        self.debris_fraction = 1 - len(self.sorted_intensities) / max(self.gated_count, 1)
        if len(self.sorted_intensities) < _MIN_EVENTS:
            raise InputError(
                f"{self.name} has too few events: {len(self.sorted_intensities)}, but a fit requires "
                f"{_MIN_EVENTS}; widen the gates or acquire more events"
            )
        max_magnitude = max(-self.sorted_intensities[0], self.sorted_intensities[-1])
        if max_magnitude > _MAX_INTENSITY:
            raise InputError(
                f"{self.name} has an intensity of magnitude {max_magnitude:g} (limit {_MAX_INTENSITY:g}); "
                "check the channel"
            )

    @classmethod
    def from_animals(cls, animals: Sequence[AnimalEvents], description: str, *, assume_linear: bool) -> Self:
        """Pool the readable tubes of `animals`. If there is none, raise the failure of the first."""
        tubes = [intensities for animal in animals for intensities in animal.tube_intensities]
        if not tubes:
            raise InputError(f"{description} has no events: {animals[0].wells[0].failure}")
        return cls(tubes, description, assume_linear=assume_linear)


def check_signal(pool: EventPool) -> None:
    """Require a sample or an undivided control to have a positive signal that is not saturated."""
    intensities = pool.sorted_intensities
    if get_quantile(intensities, TOP_QUANTILE) <= max(intensities[0], 1 / _MAX_INTENSITY):
        raise InputError(f"{pool.name} has no signal: its values are constant or negative; check the channel")
    tie_count = len(intensities) - int(np.searchsorted(intensities, intensities[-1]))
    tied_fraction = tie_count / len(intensities) if tie_count >= _MIN_TIES_FOR_SATURATION else 0
    saturated_fraction = max(
        [tied_fraction, *(metadata.saturated_fraction for metadata in pool.tube_metadata)]
    )
    if saturated_fraction > _MAX_SATURATED_FRACTION:
        raise InputError(
            f"{pool.name} is saturated: {saturated_fraction:.1%} of its events are at the detector's maximum "
            f"(limit {_MAX_SATURATED_FRACTION:.0%}); acquire it again at a lower voltage"
        )


def check_linear_scale(pool: EventPool, control: UndividedControl | None) -> None:
    """Require a linear scale in the undivided control, or in the sample if there is no control."""
    if pool.is_linear:
        return
    maximum = pool.sorted_intensities[-1]
    log_sd = control.log_sd if control else 0
    is_transformed = maximum < _MAX_TRANSFORMED_VALUE and log_sd < _MAX_TRANSFORMED_LOG_SD
    is_rescaled = bool(control) and maximum <= _MAX_CHANNEL_NUMBER and log_sd < _MAX_CHANNEL_NUMBER_LOG_SD
    if is_transformed or is_rescaled or is_channel_number_scale(pool.sorted_intensities):
        raise build_display_scale_error(pool.name)


def check_equal_voltages(pools: Sequence[EventPool]) -> None:
    """Require the same detector voltage in all files that state one."""
    tubes = [metadata for pool in pools for metadata in pool.tube_metadata if metadata.voltage]
    for tube in tubes[1:]:
        if not math.isclose(tube.voltage, tubes[0].voltage, rel_tol=_VOLTAGE_RELATIVE_TOLERANCE):
            raise InputError(
                f"{tube.file} was acquired at a detector voltage of {tube.voltage:g} and {tubes[0].file} at "
                f"{tubes[0].voltage:g}, so they are not comparable; acquire both at the same voltage"
            )


def check_contrast(
    pool: EventPool, control: UndividedControl | None, background: ShiftedLogNormal | None
) -> None:
    """Require the undivided cells of `pool` to be much brighter than the measured `background`."""
    if background is None:
        return
    undivided_intensity = control.mean if control else get_quantile(pool.sorted_intensities, TOP_QUANTILE)
    min_intensity = background.mean + max(background.mean, _MIN_CONTRAST_IN_BACKGROUND_SDS * background.sd)
    if undivided_intensity < min_intensity:
        raise InputError(
            f"{pool.name} is not separated from the unlabeled control: its undivided intensity is "
            f"{undivided_intensity:.4g}, but must be at least {min_intensity:.4g}; check the channel, and "
            "that the controls are not swapped"
        )


def check_against_control(sample: EventPool, control: EventPool) -> None:
    """Require `sample` to be on the scale of the undivided `control`, and not brighter."""
    control_median = get_quantile(control.sorted_intensities, 0.5)
    min_linear_maximum = min(_MAX_TRANSFORMED_VALUE, control_median / _MAX_LINEAR_DILUTION)
    is_transformed = sample.sorted_intensities[-1] < min_linear_maximum
    if not sample.is_linear and (is_transformed or is_channel_number_scale(sample.sorted_intensities)):
        raise build_display_scale_error(sample.name)
    sample_brightness = get_quantile(sample.sorted_intensities, _SAMPLE_BRIGHTNESS_QUANTILE)
    control_brightness = get_quantile(control.sorted_intensities, _CONTROL_BRIGHTNESS_QUANTILE)
    if sample_brightness > _MAX_BRIGHTNESS_RATIO * control_brightness:
        raise InputError(f"{sample.name}: {BRIGHTER_THAN_CONTROL_MESSAGE}")
