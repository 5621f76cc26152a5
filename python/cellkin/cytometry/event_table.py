"""`EventTable`: the events of one tube in every channel."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray, make_read_only
from cellkin._util.formatting import format_argument, format_list
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_bool, validate_instance, validate_names
from cellkin.cytometry.channels import ChannelName, find_channel_index, match_channels
from cellkin.cytometry.fcs.data_sets import DataSetKey, read_index
from cellkin.cytometry.fcs.keywords import parse_number
from cellkin.cytometry.fcs.source import FcsSource
from cellkin.cytometry.spillover import Compensation, Spillover, parse_spillover_keyword, read_spillover
from cellkin.cytometry.table_source import TableSource
from cellkin.errors import CellkinWarning, InputError
from cellkin.tables.table import Table

# The `spillover` argument: a matrix, the path of one, or None for the matrix in the file.
type SpilloverLike = Spillover | PathLike | None


class EventTable:
    """The linear intensities of one tube, with one row per event and one column per channel.

    ``events["FITC-A"]`` is a read-only array. A channel is identified by its detector or its stain, in any
    letter case, and is decoded and compensated when it is first used. Time is in seconds.

    Attributes
    ----------
    source
        The decoder of the file.

    Examples
    --------
    >>> frame = pd.DataFrame({"FSC-A": [9.0, 7], "FITC-A :: GFP": [5, 3]})
    >>> events = ck.cytometry.EventTable.from_frame(frame)
    >>> events
    EventTable(2 events, channels 'FSC-A', 'FITC-A :: GFP')
    >>> events["gfp"].tolist()
    [5.0, 3.0]
    """

    def __init__(
        self, source: FcsSource | TableSource, *, compensate: bool = True, spillover: Spillover | None = None
    ) -> None:
        self.source = source
        self._compensate = compensate
        self._spillover = spillover
        # Tables that differ only in their compensation share these caches.
        self._values: dict[int | tuple[Spillover, str], FloatArray] = {}
        self._compensations: dict[Spillover | None, Compensation | None] = {}

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Wrap a DataFrame of linear values, whose column names are ``detector`` or ``detector :: stain``."""
        return cls(TableSource(Table.from_frame(validate_instance("frame", frame, pd.DataFrame)), None))

    @property
    def channels(self) -> tuple[ChannelName, ...]:
        """The ``detector`` and ``stain`` name of each channel."""
        return self.source.channels

    @property
    def keywords(self) -> Mapping[str, str]:
        """The FCS keywords that have a value, by name in any letter case, such as ``"$CYT"``."""
        return self.source.keywords

    @property
    def notes(self) -> tuple[str, ...]:
        """The choices that reading the file required, such as the data set."""
        return self.source.notes

    @property
    def spillover(self) -> Spillover | None:
        """The matrix that compensates the channels, or None."""
        compensation = self._get_compensation()
        return compensation.spillover if compensation else None

    def __len__(self) -> int:
        return self.source.event_count

    def __contains__(self, channel: object) -> bool:
        return isinstance(channel, str) and any(name.has_name(channel) for name in self.channels)

    def __getitem__(self, channel: str) -> FloatArray:
        if self._spillover is not None and self._compensate and isinstance(channel, str):
            compensation = self._get_compensation()
            is_stored = any(name.is_compensated and name.has_name(channel) for name in self.channels)
            if compensation and channel in compensation.weights and not is_stored:
                return self._read_fluorochrome(compensation, channel)
        return self._read_channel(self.find_channel(channel))

    def __repr__(self) -> str:
        names = format_list([channel.full_name for channel in self.channels], 8)
        return f"EventTable({len(self):,} events, channels {names})"

    def find_channel(self, channel: str) -> int:
        """Return the index in `channels` of the channel with the detector or stain name `channel`."""
        if not isinstance(channel, str):
            raise InputError(
                f"channel must be a detector name or a stain name; got {format_argument(channel)}"
            )
        return find_channel_index(
            channel, self.channels, self.source.location, prefer_compensated=self._compensate
        )

    def to_frame(self, channels: Iterable[str] | None = None) -> pd.DataFrame:
        """Return `channels`, or all channels by detector name, as the columns of a DataFrame."""
        if channels is not None:
            return pd.DataFrame({name: self[name] for name in validate_names("channels", channels)})
        name_counts = Counter(channel.detector for channel in self.channels)
        names = [
            name if name_counts[name] == 1 else f"{name} (P{number})"
            for number, (name, _) in enumerate(self.channels, 1)
        ]
        # Filling one array, without the caches, allocates a third of the memory.
        values = np.empty((len(names), len(self)))
        for index in range(len(names)):
            values[index] = self.source.read_values(index)
        if any(channel.is_fluorescence for channel in self.channels) and (
            compensation := self._get_compensation()
        ):
            compensation.apply_in_place(values)
        return pd.DataFrame(values.T, columns=names, copy=False)

    def with_compensation(self, compensation: Spillover | bool) -> Self:
        """Return the same events with another matrix, with compensation on (True), or without it (False)."""
        table = copy.copy(self)
        if isinstance(compensation, Spillover):
            table._spillover = compensation  # noqa: SLF001
        table._compensate = bool(compensation)  # noqa: SLF001
        return table

    def describe_compensation(self, channel: str) -> str:
        """Return a sentence that states which matrix compensates `channel`, or why none does."""
        index = self.find_channel(channel)
        if self.channels[index].is_compensated:
            return "The channel was already compensated when it was exported."
        if not self._compensate:
            return "Not compensated, as requested."
        compensation = self._get_compensation() if self.channels[index].is_fluorescence else None
        if compensation is None:
            if isinstance(self.source, TableSource):
                return "The table is assumed to be compensated."
            if any(
                parse_number(item) not in (0, 1) for item in self.keywords.get("$COMP", "").split(",")[1:]
            ):
                return "Not compensated: $COMP does not name its channels; pass spillover (--spillover)."
            return "Not compensated: the file has no spillover matrix."
        origin = compensation.spillover.origin if self._spillover else "the spillover matrix in the FCS file"
        if (fluorochrome := compensation.fluorochromes_by_channel.get(index)) is None:
            return f"Not compensated: {origin} does not include the channel."
        if warning := self.describe_incomplete_compensation(channel):
            return f"Compensated with {origin}. {warning}"
        if compensation.weights[fluorochrome].keys() == {index}:
            return f"Unchanged by {origin}, which has no spillover into the channel."
        return f"Compensated with {origin}."

    def describe_incomplete_compensation(self, channel: str) -> str:
        """Return a sentence if `channel` receives spillover from detectors that the file lacks, else ""."""
        index = self.find_channel(channel)
        compensation = self._get_compensation() if self.channels[index].is_fluorescence else None
        if not compensation:
            return ""
        if compensation.fluorochromes_by_channel.get(index) not in compensation.incomplete_fluorochromes:
            return ""
        return (
            f"The file lacks the detectors {format_list(compensation.absent_detectors)} of the matrix, so "
            f"their spillover remains in {self.channels[index].detector!r}."
        )

    def _read_channel(self, index: int) -> FloatArray:
        channel = self.channels[index]
        # An invalid matrix must not make scatter, time or compensated channels unreadable.
        if channel.is_fluorescence and not channel.is_compensated:
            compensation = self._get_compensation()
            if compensation and (fluorochrome := compensation.fluorochromes_by_channel.get(index)):
                return self._read_fluorochrome(compensation, fluorochrome)
        return self._read_uncompensated(index)

    def _read_uncompensated(self, index: int) -> FloatArray:
        if index not in self._values:
            self._values[index] = make_read_only(self.source.read_values(index))
        return self._values[index]

    def _read_fluorochrome(self, compensation: Compensation, fluorochrome: str) -> FloatArray:
        key = (compensation.spillover, fluorochrome)
        if key not in self._values:
            values = compensation.compute_values(fluorochrome, self._read_uncompensated)
            self._values[key] = make_read_only(values)
        return self._values[key]

    def _get_compensation(self) -> Compensation | None:
        if not self._compensate:
            return None
        if self._spillover not in self._compensations:
            self._compensations[self._spillover] = self._resolve_compensation()
        return self._compensations[self._spillover]

    def _resolve_compensation(self) -> Compensation | None:
        location = self.source.location
        if self._spillover is not None:
            absent = [
                name
                for name in self._spillover.detectors
                if not match_channels(name, self.channels, prefer_compensated=False)
            ]
            if len(absent) == len(self._spillover.detectors):
                raise InputError(
                    f"{location} has none of the detectors {format_list(absent)} of "
                    f"{self._spillover.origin}; pass the matrix of this panel"
                )
            return Compensation.from_channels(self._spillover, self.channels, location)
        try:
            spillover = parse_spillover_keyword(self.keywords, f"the spillover matrix in {location}")
        except InputError as error:
            cause = str(error).rpartition("; ")[0] or str(error)
            raise InputError(
                f"{cause}; pass spillover (--spillover), or compensate=False (--no-compensate)"
            ) from None
        return Compensation.from_channels(spillover, self.channels, location) if spillover else None


def read_fcs(
    path: PathLike, *, data_set: DataSetKey = None, compensate: bool = True, spillover: SpilloverLike = None
) -> EventTable:
    """Read every channel of an FCS 2.0 to 3.2 or LMD file.

    Parameters
    ----------
    path
        The file.
    data_set
        For a file with several data sets: the number (from 1), or the well or sample name, of the one to
        read. The default is the first, with a warning that names it.
    compensate
        Whether to apply a spillover matrix.
    spillover
        A `Spillover`, or a path for `read_spillover`, to use in place of the file's own matrix.

    Returns
    -------
    EventTable
        Linear intensities: logarithmic amplification and gain are inverted.

    Raises
    ------
    InputError
        If the file is truncated, holds histograms, or has keywords that contradict its structure.

    Examples
    --------
    >>> text = "/$PAR/1/$TOT/2/$DATATYPE/F/$BYTEORD/1,2,3,4/$P1N/FITC-A/$P1B/32/"
    >>> header = f"FCS3.1    {58:8}{121:8}{122:8}{129:8}{0:8}{0:8}"
    >>> with open("tube.fcs", "wb") as stream:
    ...     _ = stream.write((header + text).encode() + np.array([1.5, 800], "<f4").tobytes())
    >>> ck.cytometry.read_fcs("tube.fcs").to_frame()
       FITC-A
    0     1.5
    1   800.0
    """
    matrix = resolve_spillover(spillover, compensate=validate_bool("compensate", compensate))
    events = EventTable(FcsSource(as_path(path), data_set), compensate=compensate, spillover=matrix)
    warn_about_default_data_set(events)
    return events


def list_data_sets(path: PathLike) -> pd.DataFrame:
    """List the data sets of an FCS or LMD file, without reading their events.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    pandas.DataFrame
        One row per data set: ``data_set`` (its number, from 1), ``name`` (its well or sample name, or ""),
        ``version``, ``event_count`` ($TOT) and ``channel_count``.

    Examples
    --------
    >>> text = "/$PAR/1/$TOT/0/$WELLID/A01/"
    >>> with open("plate.fcs", "w") as stream:
    ...     _ = stream.write(f"FCS3.1    {58:8}{84:8}{0:8}{0:8}{0:8}{0:8}{text}")
    >>> ck.cytometry.list_data_sets("plate.fcs")
       data_set name version  event_count  channel_count
    0         1  A01     3.1            0              1
    """
    rows = [
        (
            data_set.number,
            next(iter(data_set.names), ""),
            data_set.version,
            data_set.keywords.parse_integer("$TOT", 0),
            data_set.keywords.parse_integer("$PAR"),
        )
        for data_set in read_index(as_path(path)).data_sets
    ]
    return pd.DataFrame(rows, columns=["data_set", "name", "version", "event_count", "channel_count"])


def resolve_spillover(spillover: SpilloverLike, *, compensate: bool) -> Spillover | None:
    """Validate the `spillover` argument, and read it if it is a path."""
    if spillover is not None and not compensate:
        raise InputError(
            "spillover (--spillover) cannot be combined with compensate=False (--no-compensate); omit one"
        )
    return spillover if spillover is None or isinstance(spillover, Spillover) else read_spillover(spillover)


def warn_about_default_data_set(events: EventTable) -> None:
    if isinstance(events.source, FcsSource) and events.source.selection_note:
        warnings.warn(f"{events.source.file}: {events.source.selection_note}", CellkinWarning, stacklevel=3)
