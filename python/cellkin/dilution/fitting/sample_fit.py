"""The input and the estimate for one sample, which all methods share."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.controls import ShiftedLogNormal, UndividedControl
from cellkin.dilution.fitting.histogram import Histogram

DRAW_COUNT = 1000


@dataclass(frozen=True, eq=False)
class FitInput:
    """One sample's events with the summaries of its controls. Samples with equal `time` aged equally."""

    sorted_intensities: FloatArray
    control: UndividedControl | None
    background: ShiftedLogNormal | None
    time: float | str = ""
    debris_fraction: float = 0.0  # of the gated events; already subtracted


@dataclass(frozen=True)
class FittedHistogram:
    """A histogram with its `expected_counts`: one row per generation, then the dim peak, then outliers."""

    histogram: Histogram
    expected_counts: FloatArray
    control_counts: FloatArray | None = None


@dataclass(frozen=True)
class SampleFit:
    """The generation proportions of one sample, and their sampling distribution.

    Attributes
    ----------
    proportions
        Fraction of the cells in each generation, followed by the fraction in the dim peak.
    draws
        Draws of `proportions` from the fit error, one per row. There are no rows if the error is unknown.
    event_count
        Number of events or cells; infinite if only proportions were given.
    fitted_histogram
        Observed and expected bin counts, if the estimate comes from events.
    diagnostics
        Method-specific columns of `Divisions.replicates`.
    notes
        Caveats for the user.
    has_shared_control_error
        Whether the error comes mainly from the control, so that it does not average out over replicates.
    censored_fraction
        Fraction of the cells that `count_dim_peak_as_divided` moved from the dim peak to the last generation.
    """

    proportions: FloatArray
    draws: FloatArray
    event_count: float
    fitted_histogram: FittedHistogram | None = None
    diagnostics: dict[str, float | bool] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    has_shared_control_error: bool = False
    censored_fraction: float = 0.0

    def count_dim_peak_as_divided(self) -> Self:
        """Assign the dim peak to the first unresolved generation, for a sample with no unlabeled cells."""
        return replace(
            self,
            proportions=np.append(self.proportions, 0),
            draws=np.pad(self.draws, ((0, 0), (0, 1))),
            censored_fraction=self.dim_fraction,
        )

    @property
    def generation_count(self) -> int:
        """The number of generations, excluding the dim peak."""
        return len(self.proportions) - 1

    @property
    def dim_fraction(self) -> float:
        """The fraction of the cells in the dim peak."""
        return float(self.proportions[-1])

    @property
    def has_fit_error(self) -> bool:
        """Whether there are draws from the fit error."""
        return len(self.draws) > 0
