"""Reader of tables that give the count or proportion of cells in each generation."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike
from cellkin._util.validation import validate_integer
from cellkin.cytometry.replicate_keys import (
    ReplicateKey,
    format_time_label,
    is_annotation_column,
    list_extra_columns,
    parse_replicate_keys,
    resolve_factor_columns,
)
from cellkin.errors import InputError
from cellkin.tables.files import as_table
from cellkin.tables.table import Table, normalize_header

_GENERATION_COLUMNS = ("divisions", "division", "generation")
_COUNT_PREFIXES = ("count", "cells", "events")
_PROPORTION_PREFIXES = ("proportion", "frequency", "fraction", "share", "percent", "estimate", "%", "pct")
_PROPORTION_PATTERN = re.compile("%|percent|pct|proportion|fraction|freq")
# Normalized names of columns that hold a measurement of each generation.
_MEASUREMENT_PATTERN = re.compile("lower|upper|sd|se|sem|error|mean|median|mfi|cv|peak|divisions?|generation")
_UNIT_SUM_TOLERANCE = 0.02
_GENERATION_PATTERN = re.compile(r"([0-9]{1,2})(\.0*)?")
_DIM_PEAK_PATTERN = re.compile(r"dim|unlabell?ed|[0-9]+\s*(\+|or more.*)|(>=?|≥)\s*[0-9]+")
_DIM_PEAK_KEY = -1
_MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class GenerationTable:
    """For each replicate, one count or proportion per generation, followed by that of the dim peak."""

    source: str
    values_by_replicate: dict[ReplicateKey, FloatArray]
    has_counts: bool
    notes: tuple[str, ...]


def read_generation_table(
    source: PathLike | pd.DataFrame,
    *,
    undivided_generation: int | None = None,
    factors: Sequence[str] | None = None,
) -> GenerationTable:
    """Read a table with one row per replicate and generation. An absent generation has the value 0."""
    table = as_table(source, _GENERATION_COLUMNS)
    value_column = _find_value_column(table)
    values = table.parse_floats(value_column)
    # In cellkin's own proportions.csv, only the column `peak` identifies the dim peak.
    generation_column = table.find_column("peak") or table.require_column(*_GENERATION_COLUMNS)
    peak_names = table.get_texts(generation_column)
    generations = _parse_generations(table, generation_column, undivided_generation)
    extra_columns = list_extra_columns(table, [value_column, generation_column])
    if factors is None:
        factor_columns = _detect_factors(table, extra_columns, generations)
    else:
        factor_columns = resolve_factor_columns(table, factors, extra_columns)
    keys = parse_replicate_keys(table, factor_columns)
    has_time_labels = any(isinstance(key.time, str) for key in keys)
    replicates: dict[ReplicateKey, dict[int, float]] = defaultdict(dict)
    for row_index, (peak_name, generation, key) in enumerate(zip(peak_names, generations, keys, strict=True)):
        time = format_time_label(key.time) if has_time_labels else key.time
        values_by_generation = replicates[key._replace(animal=key.animal or "1", time=time)]
        if generation in values_by_generation:
            table.raise_row_error(
                row_index,
                f"generation {peak_name!r} appears twice; distinguish the rows by animal, condition or time",
            )
        values_by_generation[generation] = values[row_index]
    vectors = {
        key: _to_dense_vector(values_by_generation) for key, values_by_generation in replicates.items()
    }
    notes = [f"Replicates are grouped by the extra columns {format_list(factor_columns)}."] * bool(
        factor_columns
    )
    has_counts = not _PROPORTION_PATTERN.search(normalize_header(value_column)) and normalize_header(
        value_column
    ).startswith(_COUNT_PREFIXES)
    if (
        has_counts
        and (values % 1).any()
        and all(is_unit_sum(vector.sum(), _UNIT_SUM_TOLERANCE) for vector in vectors.values())
    ):
        has_counts = False
        notes.append(
            f"Column {value_column!r} was read as proportions, because its values are fractional and sum "
            "to 1 or 100."
        )
    return GenerationTable(table.source, vectors, has_counts, tuple(notes))


def is_unit_sum(total: float, tolerance: float) -> bool:
    """Return whether `total` is within the relative `tolerance` of 1 or of 100."""
    return min(abs(total - 1), abs(total / 100 - 1)) < tolerance


def _detect_factors(table: Table, extra_columns: Sequence[str], generations: Sequence[int]) -> list[str]:
    """Select the columns that distinguish replicates, and not those that describe each generation."""
    keys = parse_replicate_keys(table)
    has_duplicates = len(set(zip(keys, generations, strict=True))) < len(table)
    factor_columns = []
    for column in extra_columns:
        name = normalize_header(column)
        is_value = name.startswith(
            (*_COUNT_PREFIXES, *_PROPORTION_PREFIXES)
        ) or _MEASUREMENT_PATTERN.fullmatch(name)
        levels = table.get_texts(column)
        if is_value or is_annotation_column(column) or len(set(levels)) == 1:
            continue
        cell_count = len(set(zip(keys, levels, strict=True)))
        is_constant_in_replicates = cell_count == len(set(keys))
        depends_on_generation = len(set(zip(generations, levels, strict=True))) == len(set(generations))
        if is_constant_in_replicates or (
            has_duplicates and cell_count < len(table) and not depends_on_generation
        ):
            factor_columns.append(column)
    return factor_columns


def _parse_generations(table: Table, column: str, undivided_generation: int | None) -> list[int]:
    """Return each row's divisions. Programs number the undivided generation either 0 or 1."""
    numbers = [
        _parse_generation(name, table, row_index) for row_index, name in enumerate(table.get_texts(column))
    ]
    if undivided_generation is None:
        if normalize_header(column) != "divisions" and 1 in numbers and 0 not in numbers:
            raise InputError(
                f"{table.source}: {column} starts at 1; pass undivided_generation=1 "
                "(--undivided-generation 1) if generation 1 is undivided, or 0 if it has divided once"
            )
        return numbers
    offset = validate_integer("undivided_generation", undivided_generation, 0, 1)
    if offset and 0 in numbers:
        table.raise_row_error(
            numbers.index(0), f"{column} is 0, but undivided_generation is 1; omit that option"
        )
    return [number if number == _DIM_PEAK_KEY else number - offset for number in numbers]


def _find_value_column(table: Table) -> str:
    for prefix in (*_COUNT_PREFIXES, *_PROPORTION_PREFIXES):
        matches = [column for column in table.columns if normalize_header(column).startswith(prefix)]
        # "Cells" is preferred to "Cells (%)".
        matches = [
            column for column in matches if not _PROPORTION_PATTERN.search(column.casefold())
        ] or matches
        if len(matches) > 1:
            raise InputError(f"{table.source} has several value columns, {format_list(matches)}; keep one")
        if matches:
            return matches[0]
    available = format_list(table.columns, _MAX_LISTED_COLUMNS)
    raise InputError(f"{table.source} has no column 'proportion' or 'count'; its columns are {available}")


def _parse_generation(peak_name: str, table: Table, row_index: int) -> int:
    if match := _GENERATION_PATTERN.fullmatch(peak_name):
        return int(match[1])
    if not _DIM_PEAK_PATTERN.fullmatch(peak_name.casefold()):
        table.raise_row_error(
            row_index, f"divisions must be an integer, 'dim' or a lower bound such as '7+'; got {peak_name!r}"
        )
    return _DIM_PEAK_KEY


def _to_dense_vector(values_by_generation: Mapping[int, float]) -> FloatArray:
    generations = (*range(max(values_by_generation) + 1), _DIM_PEAK_KEY)
    return np.array([values_by_generation.get(generation, 0.0) for generation in generations])
