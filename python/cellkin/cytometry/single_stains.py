"""`compute_spillover`: a spillover matrix from single-stain controls."""

from collections.abc import Mapping

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_argument, format_list
from cellkin._util.paths import PathLike, as_path
from cellkin.cytometry.automatic.debris import fit_debris_gate
from cellkin.cytometry.automatic.density import compute_robust_sd
from cellkin.cytometry.automatic.pool import EventPool, TubeSample
from cellkin.cytometry.automatic.positives import find_positive_threshold
from cellkin.cytometry.event_table import EventTable
from cellkin.cytometry.events import read_tube
from cellkin.cytometry.spillover import Spillover
from cellkin.errors import InputError

_MIN_EVENT_COUNT = 20
# The positive median must exceed the negative one by this many standard deviations of the negatives.
_MIN_SEPARATION = 5


def compute_spillover(
    controls: Mapping[str, PathLike | EventTable], *, unstained: PathLike | EventTable | None = None
) -> Spillover:
    """Compute a spillover matrix from one single-stain control per channel.

    Debris and saturated events are removed. The coefficient of a detector is then the median, over the
    positive events, of its signal divided by that of the stain's own channel, both above the median of the
    negative events.

    Parameters
    ----------
    controls
        Mapping from the channel of each stain to its control: a file, or an `EventTable`.
    unstained
        The negative events for a control that has none of its own.

    Returns
    -------
    Spillover
        A square matrix for the channels in `controls`.

    Raises
    ------
    InputError
        If a control has no distinct positive and negative events, or the controls differ in voltage.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> def simulate_control(spectrum):
    ...     signal = np.outer(np.repeat([0, 20_000], 500), spectrum) + rng.normal(100, 20, (1000, 2))
    ...     return ck.cytometry.EventTable.from_frame(pd.DataFrame(signal, columns=["FITC-A", "PE-A"]))
    >>> controls = {"FITC-A": simulate_control([1, 0.2]), "PE-A": simulate_control([0.05, 1])}
    >>> ck.cytometry.compute_spillover(controls).to_frame().round(3)
            FITC-A  PE-A
    FITC-A    1.00   0.2
    PE-A      0.05   1.0
    """
    if not isinstance(controls, Mapping) or len(controls) < 2:
        raise InputError(
            "the single-stain controls must map at least 2 channels to files, as in "
            f"{{'FITC-A': 'cfse.fcs', 'PE-A': 'pe.fcs'}}; got {format_argument(controls)}"
        )
    tables = [_read_control(control, channel) for channel, control in controls.items()]
    detectors = [
        table.channels[table.find_channel(channel)].detector
        for channel, table in zip(controls, tables, strict=True)
    ]
    blank = None if unstained is None else _read_control(unstained, detectors[0])
    _check_voltages(tables if blank is None else [*tables, blank], detectors)
    background = None if blank is None else _select_events(blank, detectors, None)
    rows = [_estimate_row(table, detectors, index, background) for index, table in enumerate(tables)]
    origin = f"the spillover matrix from the single-stain controls of {format_list(detectors, 12)}"
    return Spillover.from_matrix(rows, detectors, origin=origin)


def _read_control(control: PathLike | EventTable, channel: str) -> EventTable:
    events = control if isinstance(control, EventTable) else read_tube(as_path(control), channel)
    return events.with_compensation(False)


def _check_voltages(tables: list[EventTable], detectors: list[str]) -> None:
    for detector in detectors:
        files = {
            table.source.get_voltage(table.find_channel(detector)): table.source.location for table in tables
        }
        if len(voltages := sorted(files.keys() - {0})) > 1:
            raise InputError(
                f"{detector!r} has the voltage {voltages[0]:g} in {files[voltages[0]]} and {voltages[-1]:g} "
                f"in {files[voltages[-1]]}; acquire all controls with the settings of the samples"
            )


def _select_events(events: EventTable, detectors: list[str], primary: str | None) -> FloatArray:
    """Return the events that are neither debris nor saturated, with one column per detector."""
    mask = np.ones(len(events), bool)
    # Each control has its own gate, since beads and cells differ in size.
    sample = TubeSample.from_events(events, label=primary, viability=None, tube_count=1)
    if gate := fit_debris_gate(EventPool.from_samples([sample]), np.ones(sample.event_count, bool)):
        mask = gate.compute_mask(events, mask, {})
    for detector in detectors:
        index = events.find_channel(detector)
        if events.channels[index].is_compensated:
            raise InputError(
                f"{events.source.location}: {events.channels[index].detector!r} is already compensated; "
                "export the control without compensation"
            )
        mask &= ~events.source.compute_saturation_mask(index) & np.isfinite(events[detector])
    return np.column_stack([events[detector][mask] for detector in detectors])


def _estimate_row(
    events: EventTable, detectors: list[str], index: int, background: FloatArray | None
) -> FloatArray:
    values = _select_events(events, detectors, detectors[index])
    candidates = []
    if (threshold := find_positive_threshold([values[:, index]])) is not None:
        is_positive = values[:, index] >= threshold
        candidates.append((values[is_positive], values[~is_positive]))
    if background is not None:
        candidates.append((values, background))
    for positives, negatives in candidates:
        if min(len(positives), len(negatives)) < _MIN_EVENT_COUNT:
            continue
        signals = positives - np.median(negatives, axis=0)
        median_signal = np.median(signals[:, index])
        if median_signal > _MIN_SEPARATION * compute_robust_sd(negatives[:, index]):
            # The brighter half has the least relative noise.
            signals = signals[signals[:, index] >= median_signal]
            return np.asarray(np.median(signals / signals[:, [index]], axis=0))
    action = "use a brighter control that is on scale" + (", or add an unstained tube" * (background is None))
    raise InputError(
        f"{events.source.location} has no distinct positive and negative events in {detectors[index]!r}; "
        f"{action}"
    )
