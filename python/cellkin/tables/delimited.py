"""CSV and TSV files, one block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cellkin.errors import InputError
from cellkin.tables.encoding import read_utf8_blocks
from cellkin.tables.header import Header, LeadingRows, split_leading_rows
from cellkin.tables.table import Table

BLOCK_BYTES = 8 << 20
_LEADING_BYTES = 1 << 20
_MAX_ARROW_BLOCK_BYTES = 1 << 30


@dataclass(frozen=True)
class _Dialect:
    file: Path
    delimiter: str
    names: list[str]


def read_delimited_blocks(
    file: Path, locate_header: Callable[[list[list[str]]], Header | None]
) -> Iterator[Table]:
    """Yield the rows below the header that `locate_header` finds among the leading rows."""
    # Arrow's streaming reader frees Python objects on its own threads, which can abort an exiting process.
    blocks = _split_at_row_ends(read_utf8_blocks(file, BLOCK_BYTES))
    leading_blocks = [b""]
    while sum(map(len, leading_blocks)) < _LEADING_BYTES and (block := next(blocks, None)) is not None:
        leading_blocks.append(block)
    leading_text = b"".join(block[:_LEADING_BYTES] for block in leading_blocks).decode(errors="ignore")
    leading = split_leading_rows(leading_text)
    if (header := locate_header(leading.rows)) is None:
        return
    _check_leading_rows(file, leading, header)
    dialect = _Dialect(file, leading.delimiter, header.names)
    skipped_line_count = leading.end_lines[header.first_data_row - 1] if header.first_data_row else 0
    preceding_row_count = header.first_data_row
    for block in chain(leading_blocks, blocks):
        start = 0
        while skipped_line_count and start < len(block):
            start = _find_line_end(block, start)
            skipped_line_count -= 1
        if start < len(block):
            table, row_count = _parse_block(block, start, dialect, preceding_row_count)
            preceding_row_count += row_count
            yield table


def _check_leading_rows(file: Path, leading: LeadingRows, header: Header) -> None:
    """Reject a title or header into which a stray quote has merged the following rows."""
    has_data = len(leading.rows) > header.first_data_row
    for row_index, row in enumerate(leading.rows[: header.first_data_row]):
        for field in row:
            is_multiline = len(field.strip().splitlines()) > 1
            if is_multiline and (
                not has_data or field.count(leading.delimiter) >= max(len(header.names) - 1, 1)
            ):
                _raise_open_quote(file, row_index + 1)


def _split_at_row_ends(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Regroup the bytes into blocks that end at a line break outside quotes."""
    pending: list[bytes] = []
    quote_count = 0
    for block in blocks:
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        quote_count += block.count(b'"') if b'"' in block else 0
        if end and (quote_count - block.count(b'"', end)) % 2 == 0:
            yield b"".join([*pending, memoryview(block)[:end]])
            pending = []
            block = block[end:]
        pending.append(block)
    if any(pending):
        yield b"".join(pending)


def _find_line_end(block: bytes, start: int) -> int:
    line_feed = block.find(b"\n", start) + 1 or len(block)
    carriage_return = block.find(b"\r", start, line_feed) + 1
    return (
        carriage_return
        if carriage_return and block[carriage_return : carriage_return + 1] != b"\n"
        else line_feed
    )


def _parse_block(block: bytes, start: int, dialect: _Dialect, preceding_row_count: int) -> tuple[Table, int]:
    """Parse ``block[start:]``. Also return its number of rows, empty ones included."""
    empty_rows: list[int] = []
    ragged_rows: list[Any] = []

    def handle_ragged_row(row: Any) -> str:
        if row.text.replace(dialect.delimiter, "").strip():
            ragged_rows.append(row)
            return "error"
        empty_rows.append(row.number - 1)
        return "skip"

    has_quotes = b'"' in block
    arrow_buffer = pa.BufferOutputStream()
    arrow_buffer.write(memoryview(block)[start:])
    try:
        data = pyarrow.csv.read_csv(
            arrow_buffer.getvalue(),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=min(len(block) + 1, _MAX_ARROW_BLOCK_BYTES),
                column_names=dialect.names,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handle_ragged_row,
            ),
            # `read_utf8_blocks` has validated the text.
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(dialect.names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise
        row = ragged_rows[0]
        if row.text.count('"') % 2 or "\n" in row.text:
            _raise_open_quote(dialect.file, preceding_row_count + row.number)
        raise InputError(
            f"{dialect.file}, row {preceding_row_count + row.number}: the header has {row.expected_columns} "
            f"fields, but this row has {row.actual_columns}; complete or remove it"
        ) from None
    row_count = len(data) + len(empty_rows)
    row_numbers = np.delete(np.arange(row_count) + preceding_row_count + 1, empty_rows)
    table = Table(str(dialect.file), data, row_numbers, dialect.delimiter)
    if has_quotes and max(block.count(b"\n", start, -1), block.count(b"\r", start, -2)) >= row_count:
        _check_multiline_fields(table, dialect)
    return table, row_count


def _check_multiline_fields(table: Table, dialect: _Dialect) -> None:
    """Reject a quoted field whose lines have as many delimiters as rows do: a stray quote has merged them."""
    first_rows: list[int] = []
    for column in table.data.columns:
        continuation_counts = pc.count_substring_regex(column, r"[\r\n]+[^\r\n]").to_numpy()
        delimiter_counts = pc.count_substring(column, dialect.delimiter).to_numpy()
        is_merged = (continuation_counts > 0) & (
            delimiter_counts >= continuation_counts * (len(dialect.names) - 1)
        )
        first_rows.extend(np.flatnonzero(is_merged)[:1])
    if first_rows:
        _raise_open_quote(dialect.file, int(table.row_numbers[min(first_rows)]))


def _raise_open_quote(file: Path, row_number: int) -> NoReturn:
    raise InputError(
        f'{file}, row {row_number}: a quote (") is not closed on this row, so the next rows would become '
        "part of one field; remove or close it"
    ) from None
