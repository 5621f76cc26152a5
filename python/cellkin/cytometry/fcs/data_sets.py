"""The HEADER and TEXT segments of each data set in a file."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cellkin._util.formatting import format_argument, format_list
from cellkin.cytometry.fcs.keywords import PADDING_BYTES, Keywords, parse_text_segment
from cellkin.errors import InputError
from cellkin.tables.files import translate_read_errors

_HEADER_SIZE = 58
_VERSION_FIELD_SIZE = 10
_OFFSET_FIELD_SIZE = 8
_VERSION_FIELD = re.compile(rb"FCS\d\.\d")
_SUPPORTED_VERSIONS = ("2.0", "3.0", "3.1", "3.2")
_FILE_SUFFIXES = (".fcs", ".lmd")
# In order of preference.
_NAME_KEYWORDS = ("$WELLID", "$LOCATIONID", "WELL ID", "GTI$WELL", "$SMNO", "TUBE NAME", "$SRC", "$FIL")

# The `data_set` argument: a number from 1, a name, or None for the first data set.
type DataSetKey = int | str | None


class Segment(NamedTuple):
    """A half-open range of byte offsets from the start of the file."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def overlaps(self, other: Segment) -> bool:
        return max(self.start, other.start) < min(self.stop, other.stop)


@dataclass(frozen=True)
class DataSet:
    """The metadata of one data set.

    Attributes
    ----------
    number
        Position in the file, from 1.
    offset
        File offset of the HEADER, to which all other offsets are relative.
    header_data_offsets
        First and last byte of the DATA segment as the HEADER states them, or 0 where it does not.
    metadata_segments
        The bytes of the HEADER, the TEXT and the supplemental TEXT, which cannot hold events.
    """

    number: int
    offset: int
    version: str
    keywords: Keywords
    header_data_offsets: tuple[int, int]
    metadata_segments: tuple[Segment, ...]

    @property
    def names(self) -> list[str]:
        """The well, sample and file names that the keywords state."""
        return [self.keywords[keyword] for keyword in _NAME_KEYWORDS if keyword in self.keywords]

    def describe(self) -> str:
        return f"{self.number} ({format_argument(self.names[0])})" if self.names else str(self.number)


class FcsIndex(NamedTuple):
    """The readable data sets of a file, and the reason why a further one is unreadable, if there is one."""

    file: Path
    file_size: int
    data_sets: tuple[DataSet, ...]
    next_data_set_error: str

    def select(self, key: DataSetKey) -> DataSet:
        """Return the data set with the name or number `key`."""
        if key is None:
            return self.data_sets[0]
        if isinstance(key, bool) or not isinstance(key, int | str):
            raise InputError(f"data_set must be a number from 1 or a name; got {format_argument(key)}")
        text = str(key).strip().casefold()
        by_name = [item for item in self.data_sets if text in map(str.casefold, item.names)]
        by_number = [item for item in self.data_sets if text == str(item.number)]
        matches = by_number or (by_name if isinstance(key, str) else [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"{self.file}: data_set={key!r} matches the data sets "
                f"{format_list([item.number for item in matches])}; pass one of these numbers"
            )
        available = format_list([item.describe().replace("'", "") for item in self.data_sets], 12)
        cause = f" ({self.next_data_set_error})" if self.next_data_set_error else ""
        raise InputError(f"{self.file} has no data set {key!r}{cause}; pass one of {available}")

    def get_end_offset(self, data_set: DataSet) -> int:
        """Return the offset at which the next data set starts, or the file size."""
        is_last = data_set.number == len(self.data_sets)
        return self.file_size if is_last else self.data_sets[data_set.number].offset


def is_fcs_file(file: Path) -> bool:
    """Return whether `file` has an FCS suffix or starts with an FCS version field."""
    with translate_read_errors(file), file.open("rb") as stream:
        version_field = stream.read(_VERSION_FIELD_SIZE)
    has_version_field = bool(_VERSION_FIELD.match(version_field)) and version_field.endswith(b"    ")
    return file.suffix.lower() in _FILE_SUFFIXES or has_version_field


def read_index(file: Path) -> FcsIndex:
    """Read the metadata of every data set in `file`."""
    with translate_read_errors(file), file.open("rb") as stream:
        status = file.stat()
        first = _read_data_set(stream, status.st_size, str(file), number=1, offset=0)
        if first.keywords.get("$NEXTDATA", "0").strip("0") == "":
            return FcsIndex(file, status.st_size, (first,), "")
        return _read_chained_data_sets(file, status.st_size, (status.st_ino, status.st_ctime_ns))


def read_segment(stream: BinaryIO, segment: Segment) -> bytes:
    stream.seek(segment.start)
    return stream.read(max(segment.size, 0))


def build_truncation_error(location: str, detail: str) -> InputError:
    return InputError(f"{location} is truncated: {detail}; copy or export it again")


# Without the cache, reading each of the wells in one file would take quadratic time.
@lru_cache(maxsize=1)
def _read_chained_data_sets(file: Path, file_size: int, _file_version: tuple[int, int]) -> FcsIndex:
    with file.open("rb") as stream:
        data_sets = [_read_data_set(stream, file_size, str(file), number=1, offset=0)]
        try:
            while offset := _find_next_offset(stream, file_size, data_sets[-1]):
                number = len(data_sets) + 1
                location = f"{file} (data set {number})"
                data_sets.append(_read_data_set(stream, file_size, location, number=number, offset=offset))
        except InputError as error:
            return FcsIndex(file, file_size, tuple(data_sets), str(error))
    return FcsIndex(file, file_size, tuple(data_sets), "")


def _find_next_offset(stream: BinaryIO, file_size: int, data_set: DataSet) -> int:
    """Return the file offset of the data set that follows `data_set`, or 0 if it is the last."""
    stated_offset = data_set.keywords.parse_integer("$NEXTDATA", 0)
    if stated_offset == 0 or data_set.offset + stated_offset == file_size:
        return 0
    metadata_stop = max(segment.stop for segment in data_set.metadata_segments)
    # The standard counts from the start of the data set; some writers count from the start of the file.
    for offset in (data_set.offset + stated_offset, stated_offset):
        version_field = Segment(offset, offset + _VERSION_FIELD_SIZE)
        if metadata_stop <= offset < file_size and _VERSION_FIELD.match(read_segment(stream, version_field)):
            return offset
    raise data_set.keywords.build_value_error("$NEXTDATA", "the offset of a data set")


def _read_data_set(stream: BinaryIO, file_size: int, location: str, *, number: int, offset: int) -> DataSet:
    header_segment = Segment(offset, offset + _HEADER_SIZE)
    version, (text_first, text_last, *data_offsets) = _parse_header(
        read_segment(stream, header_segment), location
    )
    if not _HEADER_SIZE <= text_first < text_last:
        raise InputError(
            f"{location} has invalid FCS offsets: the HEADER puts the TEXT segment at bytes {text_first:,} "
            f"to {text_last:,}; export it again"
        )
    if offset + text_last > file_size:
        raise build_truncation_error(location, "it ends inside the TEXT segment")
    text = read_segment(stream, Segment(offset + text_first, offset + text_last + 1))
    delimiter = text[:1]
    if data_offsets[0] == text_last and (text[-2:-1] == delimiter or text[-1:] != delimiter):
        # The end offset is exclusive, so the last byte belongs to the DATA segment.
        text = text[:-1]
    values = parse_text_segment(text, delimiter)
    text_size = len(text.rstrip(PADDING_BYTES.replace(delimiter, b"")))
    segments = [header_segment, Segment(offset + text_first, offset + text_first + text_size)]

    if supplement := _locate_supplemental_text(Keywords(values, location), offset):
        if supplement.stop > file_size + 1:
            raise build_truncation_error(location, "it ends inside the supplemental TEXT segment")
        supplemental_text = read_segment(stream, supplement)
        # Some instruments store other content here, such as a ZIP archive of their settings.
        if delimiter in (supplemental_text[:1], supplemental_text.rstrip(b" \0")[-1:]):
            values = parse_text_segment(supplemental_text, delimiter) | values
            segments.append(Segment(supplement.start, supplement.stop - 1))
    keywords = Keywords(values, location)
    return DataSet(number, offset, version, keywords, (data_offsets[0], data_offsets[1]), tuple(segments))


def _parse_header(header: bytes, location: str) -> tuple[str, list[int]]:
    """Return the version, and the first and last byte of the TEXT and DATA segments."""
    if not header.startswith(b"FCS"):
        raise InputError(f"{location} is not an FCS file: it does not start with 'FCS'; export it again")
    if len(header) < _HEADER_SIZE:
        raise build_truncation_error(location, "it ends inside the HEADER segment")
    version = header[3:6].decode(errors="replace")
    if version not in _SUPPORTED_VERSIONS:
        raise InputError(f"{location} has the unsupported FCS version {version!r}; export it as FCS 3.1")
    starts = range(_VERSION_FIELD_SIZE, _VERSION_FIELD_SIZE + 4 * _OFFSET_FIELD_SIZE, _OFFSET_FIELD_SIZE)
    fields = [header[start : start + _OFFSET_FIELD_SIZE].strip(PADDING_BYTES) for start in starts]
    # A blank or negative offset is unknown, like 0.
    return version, [int(field) if field.isdigit() else 0 for field in fields]


def _locate_supplemental_text(keywords: Keywords, offset: int) -> Segment | None:
    first, last = (parse_offset(keywords, name) for name in ("$BEGINSTEXT", "$ENDSTEXT"))
    return Segment(offset + first, offset + last + 1) if _HEADER_SIZE <= first < last else None


def parse_offset(keywords: Keywords, name: str) -> int:
    """Return the offset in the keyword `name`, or 0 if it is absent or not a nonnegative integer."""
    try:
        return keywords.parse_integer(name, 0)
    except InputError:
        return 0
