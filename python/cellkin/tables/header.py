"""Detection of the delimiter and the header among the leading rows of a file, below any title."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice

from cellkin.tables.table import normalize_header

MAX_LEADING_ROWS = 60
_DELIMITERS = "\t;,|"
# The default limit of the csv module is below the length of a row of packed states or a Newick string.
_MAX_FIELD_LENGTH = 2**31 - 1


@dataclass(frozen=True)
class LeadingRows:
    """The first rows of a delimited file. Row ``i`` ends on physical line ``end_lines[i]``."""

    delimiter: str
    rows: list[list[str]]
    end_lines: list[int]


@dataclass(frozen=True)
class Header:
    """The column names, and the index of the first row of data."""

    names: list[str]
    first_data_row: int


def split_leading_rows(text: str) -> LeadingRows:
    """Split `text` by the delimiter that gives the most rows of equal width."""
    candidates = [_split_rows(text, delimiter) for delimiter in _DELIMITERS if delimiter in text]
    best = max(candidates, key=_count_regular_rows, default=None)
    if best is not None and _count_regular_rows(best):
        return best
    # R's write.table separates fields by spaces. Names in a single column have too few, or varying numbers.
    spaced = _split_rows(text, " ")
    widths = {len(row) for row in spaced.rows[1:] if row}
    return spaced if len(widths) == 1 and widths.pop() > 2 else _split_rows(text, "\t")


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> Header | None:
    """Find the first row with an `expected` column name, or else the first row that is mostly filled."""
    filled_counts = [len(row) - list(map(str.strip, row)).count("") for row in rows]
    nonempty_rows = list(compress(rows, filled_counts))
    width = _get_modal_width(nonempty_rows)
    max_filled_count = max(filled_counts, default=0)
    candidates = [
        index
        for index, (row, filled_count) in enumerate(zip(rows, filled_counts, strict=True))
        if 2 * filled_count > max_filled_count
        or (filled_count and max_filled_count == 2 and len(row) == 2 and not row[0])
    ]
    with_expected_name = (index for index in candidates if has_expected_name(rows[index], expected))
    with_full_width = (index for index in candidates if len(rows[index]) >= width - 1)
    if (header_index := next(chain(with_expected_name, with_full_width), None)) is None:
        return None
    names = [name.strip() for name in rows[header_index]]
    if len(names) == width - 1:
        # Either the rows end in a delimiter, or R has left its column of row names unnamed.
        has_trailing_delimiter = all(not row[-1].strip() for row in nonempty_rows if len(row) == width)
        names = [*names, ""] if has_trailing_delimiter else ["", *names]
    return Header(names, header_index + 1)


def has_expected_name(row: Sequence[str], expected: Collection[str]) -> bool:
    return not set(map(normalize_header, expected)).isdisjoint(map(normalize_header, row))


def _split_rows(text: str, delimiter: str) -> LeadingRows:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_LENGTH))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    numbered_rows = [(row, reader.line_num) for row in islice(reader, MAX_LEADING_ROWS)]
    return LeadingRows(delimiter, [row for row, _ in numbered_rows], [line for _, line in numbered_rows])


def _count_regular_rows(leading: LeadingRows) -> int:
    rows = list(filter(any, leading.rows))
    width = _get_modal_width(rows)
    # A single column of decimal commas also splits in two, but its header does not.
    is_delimited = width > 2 or (width == 2 and any(len(row) == 2 and not _is_number(row) for row in rows))
    return list(map(len, rows)).count(width) if is_delimited else 0


def _get_modal_width(rows: Sequence[Sequence[str]]) -> int:
    width_counts = Counter(map(len, rows))
    return max(width_counts, key=lambda width: (width_counts[width], width), default=0)


def _is_number(row: Sequence[str]) -> bool:
    return "".join(row).strip().lstrip("+-").isdigit()
