"""Readers of one channel's gated intensities, from an FCS file or an exported table."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_argument
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_bool
from cellkin.cytometry.channels import ChannelName, find_channel_index
from cellkin.cytometry.display_scale import build_display_scale_error, is_channel_number_scale
from cellkin.cytometry.event_table import (
    EventTable,
    SpilloverLike,
    resolve_spillover,
    warn_about_default_data_set,
)
from cellkin.cytometry.fcs.data_sets import DataSetKey, is_fcs_file
from cellkin.cytometry.fcs.source import EventSelection, FcsSource
from cellkin.cytometry.gates import GateBounds
from cellkin.cytometry.ranges import build_empty_gate_error, parse_range_gates
from cellkin.cytometry.spillover import Spillover
from cellkin.cytometry.table_source import TableSource, parse_intensity_column
from cellkin.errors import CellkinWarning, InputError
from cellkin.tables.files import read_table

_MIN_EVENTS_FOR_SCALE_CHECK = 100
_MIN_ROW_NUMBER_COUNT = 3


@dataclass(frozen=True)
class AcquisitionMetadata:
    """Properties of one channel of one file, which determine whether two tubes are comparable.

    Attributes
    ----------
    file
        Path of the source file.
    voltage
        Detector voltage, or 0 if the file does not state it.
    saturated_fraction
        Fraction of the gated events at the detector's maximum, or 0 if unknown.
    is_linear
        Whether the scale is known to be linear, from the file format or from the user.
    debris_intensities
        The predicted intensities of the debris that passed the automatic gates, if any.
    """

    file: str
    voltage: float = 0.0
    saturated_fraction: float = 0.0
    is_linear: bool = False
    debris_intensities: FloatArray | None = field(default=None, compare=False, repr=False)


class ChannelEvents(np.ndarray[Any, np.dtype[np.float64]]):
    """One channel's intensities with their `metadata`. Indexing keeps the metadata; arithmetic drops it."""

    metadata: AcquisitionMetadata | None

    def __array_finalize__(self, source: object) -> None:
        self.metadata = source.metadata if isinstance(source, ChannelEvents) else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Any:
        return attach_metadata, (np.asarray(self), self.metadata)


def attach_metadata(intensities: FloatArray, metadata: AcquisitionMetadata | None) -> ChannelEvents:
    """Return a view of `intensities` with `metadata`. Pickles refer to this function by name."""
    events = intensities.view(ChannelEvents)
    events.metadata = metadata
    return events


def read_events(
    path: PathLike,
    channel: str,
    *,
    gates: GateBounds | None = None,
    compensate: bool = True,
    linear: bool = False,
    data_set: DataSetKey = None,
    spillover: SpilloverLike = None,
) -> ChannelEvents:
    """Read one channel's linear, compensated intensities.

    Parameters
    ----------
    path
        An FCS file, or a table with one row per event, such as FlowJo's export of scale values.
    channel
        Detector name or stain name, in any letter case.
    gates
        Mapping from channel name to the inclusive ``(minimum, maximum)`` intensity of the events to keep.
        A bound of None is open.
    compensate
        Whether to apply the spillover matrix of an FCS file. A table is assumed to be compensated.
    linear
        Whether to assume a linear scale for a table whose values resemble channel numbers.
    data_set
        The number (from 1) or name of a data set in an FCS file that has several. The default is the first,
        with a warning that names it.
    spillover
        A `cellkin.cytometry.Spillover`, or the path of a matrix, to use in place of the file's own.

    Returns
    -------
    numpy.ndarray
        One intensity per gated event. The array also holds the file's voltage and saturated fraction,
        which `fit` checks.

    Raises
    ------
    InputError
        If the file is unreadable, a channel name matches no channel or several, no event passes the gates,
        or the values appear to be on a display scale.

    Examples
    --------
    >>> table = pd.DataFrame({"Comp-FITC-A :: GFP": [1500.5, 730.0, 90.5], "PI": [20, 35, 9000]})
    >>> table.to_csv("tube.csv", index=False)
    >>> ck.dilution.read_events("tube.csv", "GFP", gates={"PI": (None, 1000)}).tolist()
    [1500.5, 730.0]
    """
    file = as_path(path)
    range_gates = parse_range_gates(gates)
    compensate = validate_bool("compensate", compensate)
    linear = validate_bool("linear", linear)
    matrix = resolve_spillover(spillover, compensate=compensate)
    events = read_tube(file, channel, data_set=data_set, compensate=compensate, spillover=matrix)
    warn_about_default_data_set(events)
    if note := events.describe_incomplete_compensation(channel):
        warnings.warn(f"{file}: {note}", CellkinWarning, stacklevel=2)
    mask = np.ones(len(events), bool)
    for gate in range_gates:
        if not (mask := gate.compute_mask(events, mask, {})).any():
            raise build_empty_gate_error(gate, events)
    return extract_channel(events, channel, mask if range_gates else slice(None), is_linear=linear)


def read_columns(path: PathLike, *, linear: bool = False) -> dict[str, ChannelEvents]:
    """Read a wide table that has one column of intensities per animal.

    Parameters
    ----------
    path
        The table. Columns may differ in length. Unnamed columns and columns of row numbers are skipped.
    linear
        Whether to assume a linear scale for values that resemble channel numbers.

    Returns
    -------
    dict of str to numpy.ndarray
        The intensities in each column, by column name.

    Raises
    ------
    InputError
        If a column has a non-numeric value or a blank above its last value, or appears to be on a display
        scale.

    Examples
    --------
    >>> pd.DataFrame({"m1": [810.5, 395.0], "m2": [402.5, None]}).to_csv("wide.csv", index=False)
    >>> {name: events.tolist() for name, events in ck.dilution.read_columns("wide.csv").items()}
    {'m1': [810.5, 395.0], 'm2': [402.5]}
    """
    file = as_path(path)
    table = read_table(file)
    metadata = AcquisitionMetadata(str(file), is_linear=validate_bool("linear", linear))
    columns = {name: parse_intensity_column(table, name) for name in table.columns if name.strip()}
    events_by_animal = {}
    for name, intensities in columns.items():
        if not _is_row_number_column(intensities):
            _check_linear_scale(intensities, name, metadata)
            events_by_animal[name] = attach_metadata(intensities, metadata)
    return events_by_animal


def read_tube(
    file: Path,
    channel: str,
    *,
    data_set: DataSetKey = None,
    compensate: bool = True,
    spillover: Spillover | None = None,
) -> EventTable:
    """Read an FCS file or a table that has at least one event in `channel`."""
    if not isinstance(channel, str):
        raise InputError(f"channel must be a detector name or a stain name; got {format_argument(channel)}")
    source: FcsSource | TableSource
    if is_fcs_file(file):
        source = FcsSource(file, data_set)
        if not source.event_count:
            raise InputError(f"{source.location} has no events; acquire the tube again, or omit it")
    elif data_set is not None:
        raise InputError(f"{file} is a table, which has no data set {data_set!r}; omit data_set (--data-set)")
    else:
        table = read_table(file, expected=[channel, f"<{channel}>", f"Comp-{channel}"])
        channel_names = [ChannelName.from_column_name(column) for column in table.columns]
        index = find_channel_index(channel, channel_names, file, prefer_compensated=compensate)
        event_count = len(parse_intensity_column(table, table.columns[index]))
        source = TableSource(table.take(slice(event_count)), file)
    return EventTable(source, compensate=compensate, spillover=spillover)


def extract_channel(
    events: EventTable,
    channel: str,
    selection: EventSelection,
    *,
    is_linear: bool,
    debris_intensities: FloatArray | None = None,
) -> ChannelEvents:
    """Copy the selected intensities of `channel`, and attach their metadata."""
    source = events.source
    index = events.find_channel(channel)
    metadata = AcquisitionMetadata(
        source.location,
        voltage=source.get_voltage(index),
        saturated_fraction=float(source.compute_saturation_mask(index)[selection].mean()),
        is_linear=is_linear or isinstance(source, FcsSource),
        debris_intensities=debris_intensities,
    )
    _check_linear_scale(events[channel], events.channels[index].full_name, metadata)
    return attach_metadata(np.require(events[channel][selection], requirements="W"), metadata)


def _check_linear_scale(intensities: FloatArray, column: str, metadata: AcquisitionMetadata) -> None:
    is_checked = not metadata.is_linear and len(intensities) >= _MIN_EVENTS_FOR_SCALE_CHECK
    if is_checked and is_channel_number_scale(intensities):
        raise build_display_scale_error(f"{metadata.file}: column {column!r}")


def _is_row_number_column(values: FloatArray) -> bool:
    return len(values) >= _MIN_ROW_NUMBER_COUNT and bool((np.diff(values) == 1).all())
