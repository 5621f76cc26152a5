"""The controls of each sample: checked, summarized once, matched by time and corrected for label decay."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from cellkin.cytometry.samples import AnimalEvents, CytometrySample
from cellkin.dilution.event_pool import (
    EventPool,
    check_contrast,
    check_equal_voltages,
    check_linear_scale,
    check_signal,
)
from cellkin.dilution.fitting.controls import ShiftedLogNormal, UndividedControl
from cellkin.dilution.rates import ChaseBaseline
from cellkin.errors import InputError

type Animals = tuple[AnimalEvents, ...]


@dataclass(frozen=True)
class ControlSet:
    """The controls of one sample. If `is_interpolated`, `control` is scaled to the sample's time."""

    undivided_pool: EventPool | None = None
    control: UndividedControl | None = None
    unlabeled_pool: EventPool | None = None
    background: ShiftedLogNormal | None = None
    is_interpolated: bool = False


@dataclass(frozen=True)
class _UndividedSummary:
    pool: EventPool
    control: UndividedControl
    baselines: dict[AnimalEvents, ChaseBaseline]


class ControlRegistry:
    """Summarizes each distinct combination of control tubes once.

    Attributes
    ----------
    failures
        The reason why each unusable control animal was excluded.
    """

    def __init__(self, *, assume_linear: bool) -> None:
        self.failures: dict[AnimalEvents, str] = {}
        self._assume_linear = assume_linear
        self._get_undivided = cache(self._summarize_undivided)
        self._get_unlabeled = cache(self._summarize_unlabeled)
        self._get_interpolated = cache(self._interpolate_control)

    def get_control_set(self, sample: CytometrySample) -> ControlSet:
        """Return the controls of the sample's time, or else interpolate between those of other times."""
        time = sample.animal.key.time
        control_set = ControlSet()
        if unlabeled := self._get_unlabeled(_select_by_time(sample.unlabeled_controls, time)):
            control_set = replace(control_set, unlabeled_pool=unlabeled[0], background=unlabeled[1])
        if not sample.undivided_controls:
            return control_set
        series = _group_by_day(sample.undivided_controls)
        is_interpolated = not isinstance(time, str) and len(series) > 1 and time not in series
        if is_interpolated:
            pool, control = self._get_interpolated(sample.undivided_controls, float(time))
        else:
            summary = self._get_undivided(_select_by_time(sample.undivided_controls, time))
            pool = summary.pool
            control = summary.control
        check_contrast(pool, control, control_set.background)
        return replace(control_set, undivided_pool=pool, control=control, is_interpolated=is_interpolated)

    def get_baselines(self, animals: Animals) -> dict[AnimalEvents, ChaseBaseline]:
        """Return the earliest usable of the control `animals` as observations at day 0."""
        summaries = self._summarize_series(animals)
        return summaries[min(summaries)].baselines if summaries else {}

    def build_decay_table(self, samples: Sequence[CytometrySample]) -> pd.DataFrame | None:
        """Return `Divisions.decay`, with the intensity of each series of controls at two or more times."""
        rows = []
        for series_number, animals in enumerate(
            dict.fromkeys(sample.undivided_controls for sample in samples), 1
        ):
            summaries = self._summarize_series(animals)
            if len(summaries) < 2:
                continue
            initial_mean = summaries[min(summaries)].control.mean
            rows += [
                {
                    "series": series_number,
                    "controls": ", ".join(animal.key.animal for animal in summary.baselines),
                    "time": day,
                    "undivided": summary.control.mean,
                    "retained": summary.control.mean / initial_mean,
                }
                for day, summary in summaries.items()
            ]
        return pd.DataFrame(rows) if rows else None

    def _summarize_series(self, animals: Animals) -> dict[float, _UndividedSummary]:
        summaries = {}
        for day, day_animals in _group_by_day(animals).items():
            try:
                summaries[day] = self._get_undivided(day_animals)
            except InputError:
                continue  # The animals are in `failures`.
        return summaries

    def _interpolate_control(self, animals: Animals, day: float) -> tuple[EventPool, UndividedControl]:
        """Assume exponential decay between the two nearest controls, and beyond the first and last."""
        series = _group_by_day(animals)
        days = list(series)
        start_index = int(np.clip(np.searchsorted(days, day) - 1, 0, len(days) - 2))
        start_day, end_day = days[start_index : start_index + 2]
        start = self._get_undivided(series[start_day])
        end = self._get_undivided(series[end_day])
        factor = (end.control.mean / start.control.mean) ** ((day - start_day) / (end_day - start_day))
        control = replace(
            start.control,
            sorted_intensities=factor * start.control.sorted_intensities,
            mean=factor * start.control.mean,
        )
        check_equal_voltages([start.pool, end.pool])
        return start.pool, control

    def _summarize_undivided(self, animals: Animals) -> _UndividedSummary:
        """Pool the usable `animals`. Raise the error of the first if there is none."""
        pools = {}
        for animal in animals:
            try:
                pool = self._pool_events(
                    [animal], "the control" if len(animals) == 1 else f"control {animal.key.animal}"
                )
                check_signal(pool)
                pools[animal] = pool
            except InputError as error:
                self.failures[animal] = str(error)
        if not pools:
            raise InputError(self.failures[animals[0]])
        controls = {
            animal: UndividedControl.from_intensities(pool.sorted_intensities)
            for animal, pool in pools.items()
        }
        if len(pools) > 1:
            pool = self._pool_events(list(pools), "the control")
            pooled_control = UndividedControl.from_intensities(pool.sorted_intensities)
        else:
            (pool,) = pools.values()
            (pooled_control,) = controls.values()
        check_linear_scale(pool, pooled_control)
        baselines = {
            animal: ChaseBaseline(
                math.log2(pooled_control.mean / control.mean), control.dim_fraction, animal.cell_count
            )
            for animal, control in controls.items()
        }
        return _UndividedSummary(pool, pooled_control, baselines)

    def _summarize_unlabeled(self, animals: Animals) -> tuple[EventPool, ShiftedLogNormal] | None:
        """Pool the `animals`. This control is optional, so a failed tube leaves the samples without it."""
        if not animals:
            return None
        try:
            pool = self._pool_events(animals, "the unlabeled control")
        except InputError as error:
            if not animals[0].wells:
                raise
            self.failures.update(dict.fromkeys(animals, str(error)))
            return None
        return pool, ShiftedLogNormal.from_intensities(pool.sorted_intensities)

    def _pool_events(self, animals: Sequence[AnimalEvents], description: str) -> EventPool:
        return EventPool.from_animals(animals, description, assume_linear=self._assume_linear)


def _select_by_time(animals: Animals, time: float | str) -> Animals:
    """Keep the `animals` of `time`, else those without a time, else all."""
    matching = tuple(animal for animal in animals if animal.key.time == time)
    return matching or tuple(animal for animal in animals if animal.key.time == "") or animals


def _group_by_day(animals: Animals) -> dict[float, Animals]:
    """Group the `animals` in increasing time. A blank time is day 0, and other labels are omitted."""
    groups = defaultdict(list)
    for animal in animals:
        day = animal.key.time or 0.0
        if not isinstance(day, str):
            groups[day].append(animal)
    return {day: tuple(groups[day]) for day in sorted(groups)}
