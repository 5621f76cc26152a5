"""Simulated cytometer events with known generations."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.validation import validate_float, validate_integer, validate_seed
from cellkin.dilution.arguments import as_proportions
from cellkin.dilution.statistics import compute_statistics

_MAX_EVENTS = 10**8
_MAX_INTENSITY = 1e12
_AUTOFLUORESCENCE_LOG_SD = 0.35
_OUTLIER_LOG2_RANGE = (-10, 2)  # relative to the undivided label
_NO_GENERATION = -1


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedEvents:
    """A sample and its two controls, as returned by `simulate`.

    Attributes
    ----------
    sample, control, unlabelled
        Linear intensities of the sample, the undivided control and the unlabeled control.
    divisions
        True generation of each event in `sample`, or -1 for an unlabeled cell or an outlier.
    fold_change
        True fold change of the population from which the labeled cells were drawn.

    Examples
    --------
    >>> ck.dilution.simulate([0, 1], events=3).divisions.tolist()
    [1, 1, 1]
    """

    sample: FloatArray
    control: FloatArray
    unlabelled: FloatArray
    divisions: NDArray[np.int64]
    fold_change: float

    def __repr__(self) -> str:
        return f"<SimulatedEvents: {len(self.sample):,} events per tube, fold change {self.fold_change:.3g}>"


class _SimulatedTube(NamedTuple):
    intensities: FloatArray
    divisions: NDArray[np.int64]


def simulate(
    proportions: ArrayLike,
    *,
    events: int = 10_000,
    brightness: float = 50_000.0,
    width: float = 0.18,
    widening: float = 0.03,
    ratio: float = 0.5,
    autofluorescence: float = 60.0,
    noise: float = 25.0,
    unlabelled_share: float = 0.0,
    outlier_share: float = 0.0,
    fading: float = 1.0,
    seed: int = 0,
) -> SimulatedEvents:
    """Simulate a sample, its undivided control and its unlabeled control.

    Parameters
    ----------
    proportions
        Proportions of the labeled cells that divided 0, 1, 2, ... times. They are scaled to sum to 1.
    events
        Number of events per tube.
    brightness
        Mean label of the undivided control.
    width
        SD of the log label of undivided cells.
    widening
        SD that each division adds to the log label, in quadrature, by partitioning it unevenly.
    ratio
        Mean label of a daughter cell divided by that of its mother.
    autofluorescence
        Mean autofluorescence, which is log-normal with a coefficient of variation of 36%.
    noise
        SD of the additive noise from the detector and compensation, which can make intensities negative.
    unlabelled_share
        Fraction of the cells in the sample and the undivided control that were never labeled.
    outlier_share
        Fraction of the events that are outliers, uniform in log intensity.
    fading
        Mean label of the sample's undivided cells divided by that of the control.
    seed
        Seed of the random number generator.

    Returns
    -------
    SimulatedEvents
        The three tubes, and the true generations and fold change.

    Raises
    ------
    InputError
        If a proportion is negative, or a parameter is out of range.

    Examples
    --------
    >>> ck.dilution.simulate([0.2, 0.4, 0.4], events=5000)
    <SimulatedEvents: 5,000 events per tube, fold change 2>
    """
    probabilities = as_proportions("proportions", proportions)
    event_count = validate_integer("events", events, 1, _MAX_EVENTS)
    validate_float("brightness", brightness, 1e-9, _MAX_INTENSITY)
    validate_float("width", width, 0, 3)
    validate_float("widening", widening, 0, 1)
    validate_float("ratio", ratio, 0.1, 1)
    validate_float("autofluorescence", autofluorescence, 0, _MAX_INTENSITY)
    validate_float("noise", noise, 0, _MAX_INTENSITY)
    validate_float("unlabelled_share", unlabelled_share, 0, 1)
    validate_float("outlier_share", outlier_share, 0, 1)
    validate_float("fading", fading, 0.01, 100)
    rng = np.random.default_rng(validate_seed(seed))

    def sample_unit_log_normal(log_sd: FloatArray | float) -> FloatArray:
        return np.asarray(np.exp(log_sd * rng.standard_normal(event_count) - log_sd**2 / 2))

    def simulate_tube(divisions: NDArray[np.int64], undivided_label: float) -> _SimulatedTube:
        label_log_sds = np.sqrt(width**2 + divisions * widening**2)
        labels = undivided_label * ratio**divisions * sample_unit_log_normal(label_log_sds)
        is_unlabeled = rng.random(event_count) < unlabelled_share
        is_outlier = rng.random(event_count) < outlier_share
        labels[is_unlabeled] = 0
        labels[is_outlier] = undivided_label * 2 ** rng.uniform(*_OUTLIER_LOG2_RANGE, is_outlier.sum())
        intensities = labels + autofluorescence * sample_unit_log_normal(_AUTOFLUORESCENCE_LOG_SD)
        intensities += noise * rng.standard_normal(event_count)
        return _SimulatedTube(intensities, np.where(is_unlabeled | is_outlier, _NO_GENERATION, divisions))

    sample = simulate_tube(rng.choice(len(probabilities), event_count, p=probabilities), brightness * fading)
    no_divisions = np.zeros(event_count, np.int64)
    return SimulatedEvents(
        sample=sample.intensities,
        control=simulate_tube(no_divisions, brightness).intensities,
        unlabelled=simulate_tube(no_divisions, 0).intensities,
        divisions=sample.divisions,
        fold_change=float(compute_statistics(np.append(probabilities, 0))["fold_change"]),
    )
