"""Tables of parsimony costs, with one row per parent state and one column per child state."""

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin._util.paths import PathLike
from cellkin.errors import InputError
from cellkin.recording.symbols import parse_state
from cellkin.tables.files import read_table


def read_costs(path: PathLike) -> FloatArray:
    """Read a table with the header ``from, 0, 1, ...``, in which ``inf`` forbids a state change."""
    table = read_table(path, expected=["from"])
    state_count = len(table)
    parent_column = table.find_column("from") or table.columns[0]
    if parent_column[:1].isdigit():
        raise InputError(f"{path}: the rows have no labels; start with a column 'from' of the parent states")
    parent_states = table.parse_counts(parent_column)
    if sorted(parent_states) != list(range(state_count)):
        raise InputError(
            f"{path}: column {parent_column!r} must hold each state from 0 to {state_count - 1} once"
        )
    # A spreadsheet may have saved the header's 1 as 1.0.
    columns_by_state = {parse_state(column): column for column in table.columns if column[:1].isdigit()}
    child_columns = [
        table.require_column(str(state), columns_by_state.get(state, str(state)))
        for state in range(state_count)
    ]
    costs = np.stack([table.parse_floats(column, infinite=True) for column in child_columns], axis=1)
    return costs[np.argsort(parent_states)]
