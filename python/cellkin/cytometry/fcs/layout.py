"""The binary layout of an event, and the location of the events in the file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from cellkin.cytometry.fcs.data_sets import (
    DataSet,
    Segment,
    build_truncation_error,
    parse_offset,
    read_segment,
)
from cellkin.cytometry.fcs.keywords import PADDING_BYTES, Keywords
from cellkin.errors import InputError

_MAX_INTEGER_BITS = 64
_MAX_ASCII_CHARACTERS = 64
_FLOAT_BITS = {"F": 32, "D": 64}
# A HEADER field holds eight digits, so this value stands for any larger offset.
_MAX_HEADER_OFFSET = 99_999_999
_CHECKSUM_SIZE = 8


class Field(NamedTuple):
    """The $DATATYPE (I, F, D or A) of one channel, and its byte range within an event."""

    data_type: str
    start: int
    size: int


@dataclass(frozen=True)
class EventLayout:
    """Where the events of a data set are. `note` states which offsets were used, if they disagree."""

    fields: tuple[Field, ...]
    event_count: int
    segment: Segment
    note: str = ""

    @property
    def event_size(self) -> int:
        return self.fields[-1].start + self.fields[-1].size


class _StatedSegment(NamedTuple):
    """The DATA segment as `origin` (HEADER or TEXT) states it. `size` is None if the end is unknown."""

    origin: str
    start: int
    size: int | None


def parse_channel_count(keywords: Keywords) -> int:
    channel_count = keywords.parse_integer("$PAR")
    if not 0 < channel_count <= len(keywords):
        raise keywords.build_value_error("$PAR", "the number of channels that the keywords describe")
    return channel_count


def locate_events(stream: BinaryIO, data_set: DataSet, end_offset: int) -> EventLayout:
    """Find the only layout that is consistent with the keywords and the structure of the file.

    `end_offset` is the start of the next data set, or the file size.
    """
    keywords = data_set.keywords
    if keywords.get("$MODE", "L").upper() != "L":
        raise InputError(
            f"{keywords.location} holds histograms ($MODE={keywords['$MODE'][:20]!r}), but events are "
            "required; export it as FCS 3.1 in list mode"
        )
    field_choices = _list_field_choices(keywords)
    stated_segments = _list_stated_segments(data_set)
    if not stated_segments:
        if keywords.parse_integer("$TOT", 0) == 0:
            return EventLayout(field_choices[0], 0, Segment(end_offset, end_offset))
        raise InputError(
            f"{keywords.location} has invalid FCS offsets: neither the HEADER nor $BEGINDATA locates the "
            "DATA segment; export it again"
        )
    errors = []
    for fields in field_choices:
        layouts = {}
        for stated in stated_segments:
            try:
                layouts[stated.origin] = _validate_layout(stream, data_set, fields, stated, end_offset)
            except InputError as error:
                errors.append(error)
        if layouts:
            origin = _choose_origin(stream, layouts)
            return _annotate_layout(layouts[origin], origin, stated_segments)
    raise errors[0]


def _list_field_choices(keywords: Keywords) -> list[tuple[Field, ...]]:
    """Return the possible layouts of an event: one, unless some $PnB is not a multiple of 8."""
    data_types = []
    bit_widths = []
    for number in range(1, parse_channel_count(keywords) + 1):
        type_keyword = f"$P{number}DATATYPE" if f"$P{number}DATATYPE" in keywords else "$DATATYPE"
        data_type = keywords.require(type_keyword).upper()
        if data_type not in ("I", "F", "D", "A"):
            raise keywords.build_value_error(type_keyword, "I, F, D or A")
        data_types.append(data_type)
        bit_widths.append(_parse_bit_width(keywords, f"$P{number}B", data_type))
    byte_sizes = [-(-width // 8) for width in bit_widths]
    # Beckman Coulter's software states the converter's resolution, such as 10 bits, and stores whole words.
    word_sizes = [
        1 << (size - 1).bit_length() if width % 8 else size
        for size, width in zip(byte_sizes, bit_widths, strict=True)
    ]
    return [
        tuple(map(Field, data_types, accumulate(sizes[:-1], initial=0), sizes, strict=True))
        for sizes in dict.fromkeys((tuple(word_sizes), tuple(byte_sizes)))
    ]


def _parse_bit_width(keywords: Keywords, name: str, data_type: str) -> int:
    if keywords.get(name) == "*":
        raise InputError(
            f"{keywords.location} stores events as delimited text ({name}='*'), which is unsupported; "
            "export it as FCS 3.1"
        )
    width = keywords.parse_integer(name)
    if data_type in _FLOAT_BITS and width != _FLOAT_BITS[data_type]:
        raise keywords.build_value_error(name, f"{_FLOAT_BITS[data_type]} for the data type {data_type}")
    maximum = _MAX_ASCII_CHARACTERS if data_type == "A" else _MAX_INTEGER_BITS
    if not 0 < width <= maximum:
        raise keywords.build_value_error(name, f"from 1 to {maximum}")
    return 8 * width if data_type == "A" else width


def _list_stated_segments(data_set: DataSet) -> list[_StatedSegment]:
    header_first, header_last = data_set.header_data_offsets
    text_first, text_last = (parse_offset(data_set.keywords, name) for name in ("$BEGINDATA", "$ENDDATA"))
    if header_last == _MAX_HEADER_OFFSET or (header_last == 0 and header_first == text_first):
        header_last = text_last
    return [
        _StatedSegment(origin, data_set.offset + first, max(last + 1 - first, 0) if last else None)
        for origin, first, last in (("HEADER", header_first, header_last), ("TEXT", text_first, text_last))
        if first
    ]


def _validate_layout(
    stream: BinaryIO, data_set: DataSet, fields: tuple[Field, ...], stated: _StatedSegment, end_offset: int
) -> EventLayout:
    location = data_set.keywords.location
    event_size = sum(field.size for field in fields)
    event_count = _count_events(data_set.keywords, stated, event_size)
    segment = Segment(stated.start, stated.start + event_count * event_size)

    def build_size_error() -> InputError:
        return InputError(
            f"{location} has invalid FCS offsets: the DATA segment has {stated.size:,} bytes, but "
            f"{event_count:,} events ($TOT) of {event_size:,} bytes ($PnB) need {segment.size:,}; "
            "export it again"
        )

    # Writers disagree on whether the end offset is inclusive, so it may be off by one byte.
    if stated.size is not None and stated.size + 1 < segment.size:
        raise build_size_error()
    if event_count and segment.stop > end_offset:
        stored_count = max(end_offset - segment.start, 0) // event_size
        raise build_truncation_error(location, f"it contains {stored_count:,} of {event_count:,} events")
    if any(map(segment.overlaps, data_set.metadata_segments)):
        raise InputError(
            f"{location} has invalid FCS offsets: the DATA segment at byte {segment.start:,} overlaps the "
            "HEADER or TEXT segment; export it again"
        )
    if event_count and stated.size is not None and stated.size > segment.size + 1:
        surplus = read_segment(stream, Segment(segment.stop, min(stated.start + stated.size, end_offset)))
        if len(surplus) >= event_size and not _is_trailer(surplus):
            raise build_size_error()
    return EventLayout(fields, event_count, segment)


def _count_events(keywords: Keywords, stated: _StatedSegment, event_size: int) -> int:
    # $TOT is optional in FCS 2.0, and stays 0 if the acquisition software exits before it updates the TEXT.
    if event_count := keywords.parse_integer("$TOT", 0):
        return event_count
    if stated.size is None or stated.size <= 1:
        return 0
    event_count, remainder = divmod(stated.size, event_size)
    if remainder > 1:
        raise keywords.build_value_error("$TOT", "the number of events")
    return event_count


def _is_trailer(content: bytes) -> bool:
    """Return whether `content` is only padding and the checksum that can follow the last segment."""
    stripped = content.strip(PADDING_BYTES)
    return not stripped or (len(stripped) <= _CHECKSUM_SIZE and stripped.isdigit())


def _choose_origin(stream: BinaryIO, layouts: dict[str, EventLayout]) -> str:
    """Prefer the HEADER, unless it covers padding and omits content that the TEXT offsets cover."""
    if len(layouts) == 1:
        return next(iter(layouts))
    header, text = layouts["HEADER"].segment, layouts["TEXT"].segment
    header_only = read_segment(stream, _subtract_segment(header, text))
    text_only = read_segment(stream, _subtract_segment(text, header))
    # A few zero bytes are likely to be part of an event.
    padding = b" \0" if len(header_only) >= layouts["HEADER"].event_size else b" "
    is_header_wrong = header_only and not header_only.strip(padding) and not _is_trailer(text_only)
    return "TEXT" if is_header_wrong else "HEADER"


def _subtract_segment(segment: Segment, other: Segment) -> Segment:
    """Return the part of `segment` outside `other`, which has the same size."""
    if segment.start < other.start:
        return Segment(segment.start, min(segment.stop, other.start))
    return Segment(max(segment.start, other.stop), segment.stop)


def _annotate_layout(layout: EventLayout, origin: str, stated: Sequence[_StatedSegment]) -> EventLayout:
    if len({segment.start for segment in stated}) == 1:
        return layout
    note = f"The HEADER and TEXT segments state different DATA offsets; those of the {origin} were used."
    return EventLayout(layout.fields, layout.event_count, layout.segment, note)
