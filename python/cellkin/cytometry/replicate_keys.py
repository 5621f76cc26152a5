"""The columns that identify a replicate in a sample sheet or a generation table."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cellkin._util.validation import validate_names
from cellkin.errors import InputError
from cellkin.tables.table import Table, normalize_header

POPULATION_FACTOR = "population"

_ANIMAL_COLUMNS = ("animal", "mouse", "donor", "patient", "subject", "replicate")
_DONOR_COLUMNS = ("donor", "patient", "subject")
_CONDITION_COLUMNS = ("condition", "group", "treatment", "layer")
_TIME_COLUMNS = ("time", "day", "days", "chase_days", "time_point")
# Normalized names of columns that describe a row, and are not factors unless the user selects them.
_ANNOTATION_PATTERN = re.compile(
    r"(well|sample|tube|replicate|rep)(id|name|number)?|name|id|row|col(umn)?|date|notes?|comments?|description|"
)
_DAYS_PER_UNIT = {
    **dict.fromkeys(("h", "hr", "hour"), 1 / 24),
    **dict.fromkeys(("", "d", "day"), 1),
    **dict.fromkeys(("w", "wk", "week"), 7),
}
_MISSING_TIMES = ("na", "n/a", "nan")
_TIME_PATTERN = re.compile(
    r"(?P<prefix>d|day|w|wk|week)?\s*(?P<value>[0-9]+(?:[.,][0-9]+)?(?:e[+-]?[0-9]{1,2})?)\s*(?:(?P<suffix>[a-z]+?)s?)?"
)

# Pairs of a column name and a level.
type FactorLevels = tuple[tuple[str, str], ...]


class ReplicateKey(NamedTuple):
    """Identifies a replicate. An absent field is empty.

    `time` is a number of days or a label. `donor` pairs replicates across conditions; it equals `animal`
    unless the table has both columns.
    """

    animal: str = ""
    condition: str = ""
    time: float | str = ""
    factors: FactorLevels = ()
    donor: str = ""

    @property
    def group(self) -> ReplicateKey:
        """The key that all replicates of one condition, factor combination and time share."""
        return self._replace(animal="", donor="")

    @property
    def series(self) -> ReplicateKey:
        """The key that all groups of one time course share."""
        return self.group._replace(time="")


def parse_replicate_keys(table: Table, factor_columns: Sequence[str] = ()) -> list[ReplicateKey]:
    """Parse each row's key. The animal, condition and time columns are optional."""
    animals = _parse_levels(table, table.find_column(*_ANIMAL_COLUMNS))
    donors = _parse_levels(table, table.find_column(*_DONOR_COLUMNS, *_ANIMAL_COLUMNS))
    conditions = _parse_levels(table, table.find_column(*_CONDITION_COLUMNS))
    time_column = table.find_column(*_TIME_COLUMNS)
    times = [_parse_time(text) for text in get_optional_texts(table, time_column)]
    _check_spelling(table, time_column, [time if isinstance(time, str) else "" for time in times])
    levels = {column: _parse_levels(table, column) for column in factor_columns}
    factors = [tuple((column, levels[column][row]) for column in levels) for row in range(len(table))]
    return list(map(ReplicateKey, animals, conditions, times, factors, donors, strict=True))


def list_extra_columns(table: Table, used_columns: Collection[str | None]) -> list[str]:
    """Return the named columns that are neither in `used_columns` nor a fixed field of `ReplicateKey`."""
    key_names = (_ANIMAL_COLUMNS, _DONOR_COLUMNS, _CONDITION_COLUMNS, _TIME_COLUMNS)
    excluded = {*used_columns, *(table.find_column(*names) for names in key_names), ""}
    return [column for column in table.columns if column not in excluded]


def is_annotation_column(column: str) -> bool:
    """Return whether the name `column` denotes a description of each row, such as its well."""
    name = normalize_header(column)
    return name in _ANIMAL_COLUMNS or bool(_ANNOTATION_PATTERN.fullmatch(name))


def resolve_factor_columns(table: Table, factors: Sequence[str], extra_columns: Sequence[str]) -> list[str]:
    """Find the columns that the user selected as `factors`. The condition is always one, and is omitted."""
    columns = dict.fromkeys(table.require_column(name) for name in validate_names("factors", factors))
    columns.pop(table.find_column(*_CONDITION_COLUMNS) or "", None)
    for column in columns:
        if column not in extra_columns:
            raise InputError(
                f"{table.source}: column {column!r} has another purpose; omit it from factors (--factor)"
            )
    return list(columns)


def format_time_label(time: float | str) -> str:
    """Convert `time` to text, for an experiment in which some times are not numbers of days."""
    return time if isinstance(time, str) else f"{time:g}"


def get_optional_texts(table: Table, column: str | None) -> list[str]:
    return table.get_texts(column) if column else [""] * len(table)


def _parse_levels(table: Table, column: str | None) -> list[str]:
    texts = get_optional_texts(table, column)
    _check_spelling(table, column, texts)
    return texts


def _check_spelling(table: Table, column: str | None, texts: Sequence[str]) -> None:
    """Reject two values that are probably two spellings of one level."""
    first_spellings: dict[str, str] = {}
    for row_index, text in enumerate(texts):
        first_spelling = first_spellings.setdefault(_normalize_level(text), text)
        if text != first_spelling:
            table.raise_row_error(
                row_index,
                f"{column} is {text!r}, but {first_spelling!r} in an earlier row; spell them identically, or "
                "rename one if they differ",
            )


def _normalize_level(text: str) -> str:
    """Remove differences of letter case, Unicode form, spacing, final period and trailing decimal zeros."""
    folded = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(r"\.0*$", "", folded)


def _parse_time(text: str) -> float | str:
    """Convert "7", "day 7", "36 h" or "2 weeks" to days. Return other text, such as "PD21", unchanged."""
    if text.casefold() in _MISSING_TIMES:
        return ""
    match = _TIME_PATTERN.fullmatch(text.casefold())
    if match is None or (unit := match["prefix"] or match["suffix"] or "") not in _DAYS_PER_UNIT:
        return text
    return float(match["value"].replace(",", ".")) * _DAYS_PER_UNIT[unit]
