"""The sample sheet, which assigns a role, an animal, a condition, factors and a time to each file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from cellkin._util.paths import PathLike, as_path
from cellkin.cytometry.replicate_keys import (
    FactorLevels,
    ReplicateKey,
    get_optional_texts,
    is_annotation_column,
    list_extra_columns,
    parse_replicate_keys,
    resolve_factor_columns,
)
from cellkin.errors import InputError
from cellkin.tables.files import as_table
from cellkin.tables.table import Table, normalize_header

type TubeRole = Literal["sample", "control", "unlabelled"]

_ROLES_BY_NAME: dict[str, TubeRole] = {
    "": "sample",
    "sample": "sample",
    "control": "control",
    "unlabelled": "unlabelled",
    "unlabeled": "unlabelled",
    "unstained": "unlabelled",
}
_CELL_COUNT_COLUMNS = ("cell_count", "absolute_count", "total_cells")


@dataclass(frozen=True, eq=False)
class Tube:
    """One row of a sample sheet, or one file on the command line.

    Attributes
    ----------
    file, data_set
        The file, and the number or name of the data set if it has several.
    role, key
        The purpose of the tube, and the replicate that it belongs to.
    cell_count
        Absolute number of cells in the culture, or NaN.
    annotations
        The columns that are not factors.
    location
        The sheet and row, for messages.
    """

    file: Path
    role: TubeRole = "sample"
    key: ReplicateKey = field(default_factory=ReplicateKey)
    data_set: int | str | None = None
    cell_count: float = math.nan
    annotations: FactorLevels = ()
    location: str = ""


def read_sample_sheet(sheet: PathLike | pd.DataFrame, factors: Sequence[str] | None = None) -> list[Tube]:
    """Read and validate the rows of `sheet`. File paths are relative to the sheet's directory.

    By default, the `factors` are all extra columns that vary, except annotations such as the well.
    """
    table = as_table(sheet, ["file"])
    directory = Path() if isinstance(sheet, pd.DataFrame) else as_path(sheet).parent
    file_column = table.require_column("file", "filename", "path")
    table.encode_ids(file_column)  # Raises on a blank file name.
    role_column = table.find_column("role")
    data_set_column = table.find_column("data_set")
    count_column = table.find_column(*_CELL_COUNT_COLUMNS)
    roles = _parse_roles(table, role_column)
    extra_columns = list_extra_columns(table, [file_column, role_column, data_set_column, count_column])
    extra_texts = {column: table.get_texts(column) for column in extra_columns}
    if factors is None:
        factor_columns = [
            column for column in extra_columns if _is_factor(column, extra_texts[column], roles)
        ]
    else:
        factor_columns = resolve_factor_columns(table, factors, extra_columns)
    annotation_columns = [column for column in extra_columns if column not in factor_columns]
    keys = parse_replicate_keys(table, factor_columns)
    data_sets = get_optional_texts(table, data_set_column)
    cell_counts = table.parse_floats(count_column, missing=True) if count_column else [math.nan] * len(table)
    tubes = []
    for row_index, name in enumerate(table.get_texts(file_column)):
        file = directory / Path(name.replace("\\", "/")).expanduser()
        if not file.is_file():
            table.raise_row_error(
                row_index, f"{file} is not a file; give its path relative to the sheet's directory"
            )
        if cell_counts[row_index] <= 0:
            table.raise_row_error(
                row_index, f"{count_column} must be positive or blank; got {cell_counts[row_index]:g}"
            )
        tubes.append(
            Tube(
                file,
                roles[row_index],
                keys[row_index],
                data_set=parse_data_set(data_sets[row_index]),
                cell_count=float(cell_counts[row_index]),
                annotations=tuple((column, extra_texts[column][row_index]) for column in annotation_columns),
                location=f"{table.source}, row {table.row_numbers[row_index]}",
            )
        )
    return tubes


def parse_data_set(text: str | None) -> int | str | None:
    """Parse the number or name of an FCS data set. Blank text selects the default."""
    return int(text) if text and text.isdecimal() else text or None


def check_distinct_tubes(tubes: Sequence[Tube]) -> None:
    """Reject a sample that is listed twice, and a tube with two roles. A control may be listed repeatedly."""
    roles: dict[tuple[Path, int | str], TubeRole] = {}
    for tube in tubes:
        identity = (tube.file.resolve(), tube.data_set or 1)
        earlier_role = roles.get(identity)
        roles[identity] = tube.role
        prefix = f"{tube.location}: " if tube.location else ""
        if earlier_role == tube.role == "sample":
            raise InputError(f"{prefix}{tube.file} is listed twice as a sample; remove one")
        if earlier_role not in (None, tube.role):
            raise InputError(
                f"{prefix}{tube.file} is listed as both {earlier_role} and {tube.role}; give it one role"
            )


def _parse_roles(table: Table, column: str | None) -> list[TubeRole]:
    roles = []
    for row_index, name in enumerate(get_optional_texts(table, column)):
        role = _ROLES_BY_NAME.get(normalize_header(name))
        if role is None:
            table.raise_row_error(row_index, f"role must be sample, control or unlabelled; got {name!r}")
        roles.append(role)
    return roles


def _is_factor(column: str, levels: Sequence[str], roles: Sequence[TubeRole]) -> bool:
    """Return whether `column` distinguishes samples or controls. A blank in a control is not a level."""
    distinct_levels = {level for level, role in zip(levels, roles, strict=True) if level or role == "sample"}
    return len(distinct_levels) > 1 and not is_annotation_column(column)
