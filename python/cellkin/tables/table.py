"""A table whose columns are parsed as text or numbers on request, with errors that name the row."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin._util.names import NameArray, as_name_array
from cellkin.errors import InputError
from cellkin.tables.numbers import AmbiguousNumberError, parse_numbers
from cellkin.tables.spreadsheet import unescape_formulas

_MAX_EXACT_INTEGER = 2**53


@lru_cache(1 << 16)
def normalize_header(name: str) -> str:
    """Remove the letter case, spaces and punctuation of a column name."""
    return re.sub(r"[\s_.-]+", "", name).casefold()


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of a file or a DataFrame. `row_numbers` holds the number that the user sees for each row."""

    source: str
    data: Any  # a pyarrow.Table
    row_numbers: NDArray[np.int64]
    delimiter: str | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str = "the DataFrame") -> Table:
        """Convert the columns of `frame`, preceded by its index levels that are named or hold text."""
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"expected a DataFrame; got {type(frame).__name__}")
        if frame.empty:
            raise InputError(f"{source} has no rows of data")
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        columns = [
            ("" if level.name is None else str(level.name), level.to_series())
            for level in levels
            if level.name not in frame.columns and (level.name is not None or level.dtype.kind not in "iu")
        ]
        columns += [(str(name).strip(), values) for name, values in frame.items()]
        names = [name for name, _ in columns]
        check_unique_columns(source, names)
        data = pa.table([_convert_to_arrow(values) for _, values in columns], names)
        return cls(source, data, np.arange(1, len(frame) + 1))

    @classmethod
    def concat(cls, parts: Sequence[Table]) -> Table:
        if len(parts) == 1:
            return parts[0]
        data = pa.concat_tables([part.data for part in parts])
        return replace(parts[0], data=data, row_numbers=np.concatenate([part.row_numbers for part in parts]))

    @property
    def columns(self) -> list[str]:
        return list(self.data.column_names)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def _columns_by_key(self) -> dict[str, list[str]]:
        columns_by_key: dict[str, list[str]] = {}
        for column in self.columns:
            columns_by_key.setdefault(normalize_header(column), []).append(column)
        return columns_by_key

    def find_column(self, *names: str) -> str | None:
        """Find the column that matches the earliest of `names`, ignoring case and punctuation."""
        for name in names:
            matches = self._columns_by_key.get(normalize_header(name), [])
            if name in matches:
                return name
            if len(matches) > 1:
                raise InputError(f"{self.source}: {len(matches)} columns are called {name!r}; keep one")
            if matches:
                return matches[0]
        return None

    def require_column(self, *names: str) -> str:
        """Call `find_column`, and raise if no column matches."""
        column = self.find_column(*names)
        if column is None:
            raise InputError(
                f"{self.source} has no column {names[0]!r}; its columns are {format_list(self.columns, 20)}"
            )
        return column

    def raise_row_error(self, row_index: int, problem: str) -> NoReturn:
        raise InputError(f"{self.source}, row {self.row_numbers[row_index]}: {problem}")

    def take(self, rows: NDArray[np.intp] | slice) -> Table:
        data = self.data[rows] if isinstance(rows, slice) else self.data.take(rows)
        return replace(self, data=data, row_numbers=self.row_numbers[rows])

    def select_column(self, column: str) -> Table:
        return replace(self, data=self.data.select([column]))

    def append_columns(self, columns: Mapping[str, NameArray]) -> Table:
        check_unique_columns(self.source, names := [*self.columns, *columns])
        return replace(self, data=pa.table([*self.data.columns, *columns.values()], names))

    def sample(self, row_count: int) -> Table:
        """Return at most `row_count` rows, evenly spaced, because a file is often sorted by colony."""
        if len(self) <= row_count:
            return self
        return self.take(np.linspace(0, len(self) - 1, row_count).astype(np.intp))

    def dictionary_encode(self, column: str) -> tuple[NDArray[np.int32], NameArray]:
        """Return a code per row, and the distinct trimmed texts in order of appearance that it indexes."""
        values = self.data[column]
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        try:
            encoded = values.dictionary_encode("encode").combine_chunks()
            raw_texts = as_name_array(encoded.dictionary)
        except pa.ArrowException:
            raise InputError(f"{self.source}: column {column!r} holds neither text nor numbers") from None
        codes = encoded.indices.to_numpy()
        texts = pc.utf8_trim_whitespace(raw_texts.fill_null("") if raw_texts.null_count else raw_texts)
        texts = unescape_formulas(texts)
        if texts.equals(raw_texts):
            return codes, texts
        merged = texts.dictionary_encode()
        return merged.indices.to_numpy()[codes], merged.dictionary

    def dictionary_encode_columns(self, columns: Sequence[str]) -> tuple[NDArray[np.int32], NameArray]:
        """Call `dictionary_encode` with one dictionary for all `columns`. The codes are columns by rows."""
        values = [self.data[column] for column in columns]
        if len({column.type for column in values}) > 1:
            values = [
                pa.chunked_array([texts.take(codes)]) for codes, texts in map(self.dictionary_encode, columns)
            ]
        stacked = pa.chunked_array([chunk for column in values for chunk in column.chunks], values[0].type)
        codes, texts = replace(self, data=pa.table({columns[0]: stacked})).dictionary_encode(columns[0])
        return codes.reshape(len(columns), len(self)), texts

    def encode_ids(self, column: str) -> tuple[NDArray[np.int32], NameArray]:
        """Call `dictionary_encode` on a column of identifiers, which may not be blank."""
        codes, texts = self.dictionary_encode(column)
        if (blank_code := pc.index(texts, "").as_py()) >= 0:
            problem = f"{column.strip() or 'the name'} is blank; fill it in on every row"
            self.raise_row_error(int((codes == blank_code).argmax()), problem)
        return codes, texts

    def get_texts(self, column: str) -> list[str]:
        """Return a column as trimmed text, with "" for a blank. "NA" and "007" stay verbatim."""
        codes, texts = self.dictionary_encode(column)
        return list(texts.take(codes).to_pylist())

    def parse_floats(self, column: str, *, missing: bool = False, infinite: bool = False) -> FloatArray:
        """Parse finite numbers. `missing` allows blanks and NA, as NaN, and `infinite` allows infinities."""
        values, codes = self._parse_distinct_numbers(column, missing, infinite)
        return values[codes]

    def parse_counts(self, column: str, *, maximum: int = 2**31 - 1) -> NDArray[np.uint32]:
        """Parse integers from 0 to `maximum`."""
        values, codes = self._parse_distinct_numbers(column)
        is_invalid = (values < 0) | (values > maximum) | (values != np.round(values))
        if is_invalid.any():
            row = int(is_invalid[codes].argmax())
            problem = (
                f"{column} is {values[codes][row]:g}; give raw counts, as integers from 0 to {maximum:,}"
            )
            self.raise_row_error(row, problem)
        return values.astype(np.uint32)[codes]

    def infer_values(self, column: str) -> NDArray[Any]:
        """Return a column as numbers if it holds nothing else, and otherwise as text."""
        codes, texts = self.dictionary_encode(column)
        try:
            numbers = self.parse_floats(column, missing=True)
        except InputError:
            numbers = None
        if numbers is None or pc.any(pc.match_substring_regex(texts, "^0[0-9]")).as_py():
            return np.array(texts.to_pylist(), object)[codes]
        is_integral = (np.abs(numbers) < _MAX_EXACT_INTEGER).all() and (numbers == np.round(numbers)).all()
        return numbers.astype(np.int64) if is_integral else numbers

    def _parse_distinct_numbers(
        self, column: str, missing: bool = False, infinite: bool = False
    ) -> tuple[FloatArray, NDArray[np.int32] | slice]:
        """Return the values of a column, and the index that expands them to its rows."""
        stored = self.data[column]
        if pa.types.is_integer(stored.type) or pa.types.is_floating(stored.type):
            values = stored.cast(pa.float64(), safe=False).to_numpy().copy()
            if (np.isfinite(values) | (missing & np.isnan(values))).all():
                return values, slice(None)
        codes, texts = self.dictionary_encode(column)
        try:
            values, is_missing = parse_numbers(texts, self.delimiter)
        except AmbiguousNumberError as error:
            self.raise_row_error(int((codes == error.index).argmax()), f"{column} is {error}")
        is_invalid = ~np.isfinite(values) & ~(is_missing & missing) & ~(np.isinf(values) & infinite)
        if is_invalid.any():
            row = int(is_invalid[codes].argmax())
            text = texts[codes[row]].as_py()
            self.raise_row_error(row, f"{column} is {repr(text) if text else 'blank'}, but must be a number")
        return values, codes


def check_unique_columns(source: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            is_value = re.fullmatch(r"[-?*]|-?[0-9.]+|NA|WT|.*None.*", name)
            hint = "the table seems to have no header row; add one" if is_value else "rename or remove one"
            raise InputError(f"{source}: two columns are called {name!r}; {hint}")


def _convert_to_arrow(values: pd.Series[Any]) -> Any:
    try:
        array = pa.array(values, from_pandas=True)
        if not pa.types.is_nested(array.type):
            return array
    except pa.ArrowException, OverflowError:
        pass
    # The column mixes types, or holds tuples.
    return pa.array(values.map(str, na_action="ignore").astype("string"), from_pandas=True)
