"""The `generations` option: the number of synchronous divisions, for all colonies or per colony."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cellkin import _core
from cellkin._util.formatting import format_colony_count
from cellkin._util.paths import PathLike
from cellkin._util.validation import validate_integer
from cellkin.errors import InputError
from cellkin.recording import GenerationCounts, Recording
from cellkin.recording.parsers.cells import COLONY_COLUMNS
from cellkin.tables.files import read_table

MAX_GENERATIONS = 30

type GenerationsLike = int | Mapping[Any, int] | pd.Series[int] | Iterable[int] | None
type GenerationRule = int | dict[str, int] | None


def parse_generation_rule(generations: GenerationsLike, recording: Recording | None = None) -> GenerationRule:
    """Validate the `generations` option. A list follows the order of the colonies in `recording`."""
    if generations is None:
        return None
    if isinstance(generations, Mapping | pd.Series):
        return {str(colony): _validate_count(count) for colony, count in generations.items()}
    if recording is None or isinstance(generations, str) or not isinstance(generations, Iterable):
        return _validate_count(generations)
    counts = list(generations)
    if len(counts) != len(recording):
        raise InputError(
            f"generations has length {len(counts):,}, but the recording has "
            f"{format_colony_count(len(recording))}; give one value per colony"
        )
    return dict(zip(recording.colonies, map(_validate_count, counts), strict=True))


def resolve_generations(recording: Recording, rule: GenerationRule) -> GenerationCounts:
    """Return the generation count of each colony in `recording`, or None if divisions are asynchronous."""
    if not isinstance(rule, dict):
        return None if rule is None else np.full(len(recording), rule, np.uint32)
    try:
        return np.array([rule[colony] for colony in recording.colonies], np.uint32)
    except KeyError as error:
        raise InputError(
            f"generations has no value for colony {error.args[0]!r}; give one value per colony"
        ) from None


def find_capacity_violations(recording: Recording, generations: GenerationCounts) -> dict[int, str]:
    """Return the failure reason, by colony index, of each colony with more than 2^G cells."""
    if generations is None:
        return {}
    cell_counts = recording.sizes
    min_generations = _core.compute_min_generations(cell_counts)
    return {
        index: f"it has {cell_counts[index]} cells, so generations must be at least "
        f"{min_generations[index]}; got {generations[index]}; increase it, or omit it"
        for index in np.flatnonzero(generations < min_generations).tolist()
    }


def read_generations(path: PathLike) -> dict[str, int]:
    """Read a table with the columns `colony` and `generations`."""
    table = read_table(path, expected=COLONY_COLUMNS)
    colonies = table.get_texts(table.require_column(*COLONY_COLUMNS))
    if (is_duplicate := pd.Index(colonies).duplicated()).any():
        row_index = int(is_duplicate.argmax())
        table.raise_row_error(row_index, f"colony {colonies[row_index]!r} is listed twice; remove one row")
    counts = table.parse_counts(table.require_column("generations"), maximum=MAX_GENERATIONS)
    return dict(zip(colonies, counts.tolist(), strict=True))


def _validate_count(generation_count: object) -> int:
    return validate_integer("generations", generation_count, 0, MAX_GENERATIONS)
