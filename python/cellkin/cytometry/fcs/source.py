"""The channels of one FCS data set, decoded on demand."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.channels import ChannelName
from cellkin.cytometry.fcs.data_sets import DataSetKey, build_truncation_error, read_index
from cellkin.cytometry.fcs.keywords import parse_number
from cellkin.cytometry.fcs.layout import locate_events
from cellkin.errors import InputError
from cellkin.tables.files import translate_read_errors

# An index into the events. A slice selects them without copying.
type EventSelection = NDArray[np.intp] | NDArray[np.bool_] | slice

_ALL_EVENTS = slice(None)
_NATIVE_INTEGER_SIZES = (1, 2, 4, 8)
_MIN_SATURATED_FRACTION_OF_MAXIMUM = 0.999
_MAX_DECADES = 30
# The largest $PnR of a logarithmic analog-to-digital converter.
_MAX_LOG_CHANNEL_RANGE = 4096


class FcsSource:
    """One data set of an FCS file. A channel's keywords are parsed only when that channel is read."""

    def __init__(self, file: Path, data_set_key: DataSetKey = None) -> None:
        index = read_index(file)
        data_set = index.select(data_set_key)
        self.file = file
        self.keywords = data_set.keywords
        self.location = self.keywords.location
        with translate_read_errors(file), file.open("rb") as stream:
            layout = locate_events(stream, data_set, index.get_end_offset(data_set))
            content = np.empty(layout.segment.size, np.uint8)
            if layout.event_count:
                stream.seek(layout.segment.start)
                if stream.readinto(content.data) != content.size:
                    raise build_truncation_error(self.location, "it changed while it was read")
        self._fields = layout.fields
        self._event_bytes = content.reshape(layout.event_count, layout.event_size)
        self.event_count = layout.event_count
        self.channels = tuple(self._parse_channel_name(number) for number in range(1, len(self._fields) + 1))
        self.selection_note = ""
        if data_set_key is None and len(index.data_sets) > 1:
            self.selection_note = (
                f"The file has {len(index.data_sets)} data sets, and data set {data_set.describe()} was "
                "read; select another with data_set (--data-set)."
            )
        elif data_set_key is None and index.next_data_set_error:
            self.selection_note = "Only the first data set was read: $NEXTDATA names an unreadable one."
        self.notes = tuple(filter(None, (self.selection_note, layout.note)))

    def get_voltage(self, channel_index: int) -> float:
        """Return the detector voltage ($PnV), or 0 if it is absent or not a number."""
        return parse_number(self.keywords.get(f"$P{channel_index + 1}V", "")) or 0.0

    def compute_saturation_mask(
        self, channel_index: int, selection: EventSelection = _ALL_EVENTS
    ) -> NDArray[np.bool_]:
        """Return whether each selected event was clipped at the top of the channel's range ($PnR)."""
        values = self._decode_stored_values(channel_index, selection)
        channel_range = parse_number(self.keywords.get(f"$P{channel_index + 1}R", "")) or math.inf
        # Some instruments store unclipped floats far above $PnR, so the observed maximum also applies.
        maximum = float(np.fmax.reduce(values, initial=0))
        return values >= max(channel_range - 1, _MIN_SATURATED_FRACTION_OF_MAXIMUM * maximum)

    def read_values(self, channel_index: int) -> FloatArray:
        """Return linear values, with the amplification ($PnE) or gain ($PnG) inverted, or time in seconds."""
        prefix = f"$P{channel_index + 1}"
        values = self._decode_stored_values(channel_index)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.channels[channel_index].is_time:
                # Instruments repeat $TIMESTEP or a detector's gain in the $PnG of time, so it is ignored.
                values *= parse_number(self.keywords.get("$TIMESTEP", "").replace(",", ".")) or 1
                return values
            decades, value_at_zero = self._parse_amplification(f"{prefix}E")
            if decades and self._has_channel_numbers(channel_index, values):
                if not (channel_range := self.keywords.parse_float(f"{prefix}R")):
                    raise self.keywords.build_value_error(f"{prefix}R", "positive")
                return np.asarray((value_at_zero or 1) * 10 ** (decades * values / channel_range))
            if (gain := self.keywords.parse_float(f"{prefix}G", 1)) not in (0, 1):
                values /= gain
        return values

    def _parse_channel_name(self, number: int) -> ChannelName:
        stain = self.keywords.get(f"$P{number}S", "")
        # $PnN is optional in FCS 2.0.
        return ChannelName(self.keywords.get(f"$P{number}N") or stain or f"P{number}", stain)

    def _parse_amplification(self, name: str) -> tuple[float, float]:
        match [parse_number(part) for part in self.keywords.get(name, "0,0").split(",")]:
            case [0, *_]:
                return 0, 0
            case [float(decades), float(value_at_zero)] if 0 < decades <= _MAX_DECADES and value_at_zero >= 0:
                return decades, value_at_zero
        raise self.keywords.build_value_error(name, "the number of decades and the value at zero, as in 4,1")

    def _has_channel_numbers(self, channel_index: int, values: FloatArray) -> bool:
        """Return whether $PnE applies. Exporters keep it on floats that they have already linearized."""
        if self._fields[channel_index].data_type in "IA":
            return True
        channel_range = self.keywords.parse_float(f"$P{channel_index + 1}R", 0)
        return channel_range <= _MAX_LOG_CHANNEL_RANGE and bool(
            ((values >= 0) & (values < channel_range) & (values == np.round(values))).all()
        )

    def _decode_stored_values(
        self, channel_index: int, selection: EventSelection = _ALL_EVENTS
    ) -> FloatArray:
        """Return a new array of the channel's values as stored, without scaling."""
        data_type, start, size = self._fields[channel_index]
        field_bytes = self._event_bytes[selection, start : start + size]
        if data_type == "A":
            try:
                return field_bytes.view(f"S{size}")[:, 0].astype(float)
            except ValueError:
                raise InputError(
                    f"{self.location}: channel {self.channels[channel_index].detector!r} has text that is "
                    "not a number ($DATATYPE='A'); export the file again"
                ) from None
        byte_indices = self._order_bytes(size)
        kind = "u" if data_type == "I" else "f"
        if size in _NATIVE_INTEGER_SIZES and byte_indices == sorted(byte_indices):
            words = field_bytes.view(f"<{kind}{size}")
        elif size in _NATIVE_INTEGER_SIZES and byte_indices == sorted(byte_indices, reverse=True):
            words = field_bytes.view(f">{kind}{size}")
        else:
            padded_bytes = np.zeros((len(field_bytes), 1 << (size - 1).bit_length()), np.uint8)
            padded_bytes[:, :size] = field_bytes[:, byte_indices]
            words = padded_bytes.view(f"<{kind}{padded_bytes.shape[1]}")
        values = words[:, 0]
        if data_type == "I" and (bit_count := self._count_value_bits(channel_index)) < 8 * size:
            values = values & (2**bit_count - 1)
        with np.errstate(invalid="ignore"):
            return values.astype(float)

    def _count_value_bits(self, channel_index: int) -> int:
        """Return the number of low bits that hold the value. Bits above the range hold instrument flags."""
        bit_width = self.keywords.parse_integer(f"$P{channel_index + 1}B")
        channel_range = math.ceil(self.keywords.parse_float(f"$P{channel_index + 1}R", 0))
        return (channel_range - 1).bit_length() if channel_range > 1 else bit_width

    def _order_bytes(self, size: int) -> list[int]:
        """Return the index of each byte of a field of `size` bytes, from the least significant."""
        significances = self._byte_significances
        if size == 1 or significances == sorted(significances):
            return list(range(size))
        if significances == sorted(significances, reverse=True):
            return list(reversed(range(size)))
        if size > len(significances):
            raise self.keywords.build_value_error("$BYTEORD", f"1,2,3,4 or 4,3,2,1 for {8 * size}-bit values")
        used = [significance for significance in significances if significance <= size]
        return [used.index(significance) for significance in range(1, size + 1)]

    @cached_property
    def _byte_significances(self) -> list[int]:
        digits = [character for character in self.keywords.require("$BYTEORD") if character not in ", "]
        if len(digits) < 2 or "".join(sorted(digits)) != "12345678"[: len(digits)]:
            raise self.keywords.build_value_error("$BYTEORD", "a byte order, such as 1,2,3,4 or 4,3,2,1")
        return list(map(int, digits))
