"""An imaging recorder's log-likelihood of each state, as baseMEMOIR and LAML-Pro write it."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike
from cellkin.errors import InputError
from cellkin.recording import Characters
from cellkin.recording.parsers.cells import CELL_COLUMNS, COLONY_COLUMNS
from cellkin.tables.files import read_table
from cellkin.tables.table import Table, normalize_header

MAX_STATES = 9

_STATE_COLUMN = re.compile(r"state([0-9]+)(prob|score|loglikelihood)?")
_PROBABILITY_SUM_TOLERANCE = 0.02
_MIN_LOG_LIKELIHOOD = -1e30


def read_scores(path: PathLike, characters: Characters) -> Characters:
    """Attach the log-likelihoods of a table ``cell, target_site, state0_prob, state1_prob, ...``.

    State 0 is unedited. An entry without a row keeps its call. Several colonies need a `colony` column.
    """
    table = read_table(path, expected=CELL_COLUMNS)
    if characters.layout.alleles:
        raise InputError(
            f"{table.source} numbers its states, but the recording has allele names; give it as numbers"
        )
    columns = _find_state_columns(table, int(characters.states.max()))
    rows = _match_cells(table, characters)
    site_indices = _match_sites(table, characters)
    if (is_duplicate := pd.Index(rows * len(characters.sites) + site_indices).duplicated()).any():
        table.raise_row_error(
            int(is_duplicate.argmax()), "this cell and site are listed twice; remove one row"
        )
    log_likelihoods = np.stack([table.parse_floats(column, infinite=True) for column in columns], axis=1)
    maxima = log_likelihoods.max(axis=1, keepdims=True)
    if not (is_finite := np.isfinite(maxima)).all():
        table.raise_row_error(
            int(is_finite.argmin()), "the highest score is infinite; remove the row to use the call"
        )
    if (log_likelihoods >= 0).all() and np.allclose(
        log_likelihoods.sum(axis=1), 1, atol=_PROBABILITY_SUM_TOLERANCE
    ):
        raise InputError(
            f"{table.source}: the scores sum to 1, like probabilities; give their natural logarithms"
        )
    scores = np.full((*characters.states.shape, len(columns)), np.nan, np.float32)
    # Only differences within a row matter, and those fit in single precision.
    scores[rows, site_indices] = np.maximum(log_likelihoods - maxima, _MIN_LOG_LIKELIHOOD)
    return characters.with_scores(scores)


def _find_state_columns(table: Table, max_called_state: int) -> list[str]:
    matches = ((_STATE_COLUMN.fullmatch(normalize_header(column)), column) for column in table.columns)
    columns_by_state = {int(match[1]): column for match, column in matches if match}
    state_count = max(max_called_state, 1, *columns_by_state) + 1
    if state_count > MAX_STATES:
        raise InputError(
            f"{table.source}: scores cover at most {MAX_STATES} states; got {state_count:,}. Omit the scores"
        )
    return [
        columns_by_state.get(state) or table.require_column(f"state{state}_prob")
        for state in range(state_count)
    ]


def _match_cells(table: Table, characters: Characters) -> NDArray[np.intp]:
    identifiers = characters.metadata[["colony", "cell"]]
    cells = table.get_texts(table.require_column(*CELL_COLUMNS))
    if len(characters) == 1:
        rows = pd.Index(identifiers["cell"]).get_indexer(pd.Index(cells))
    else:
        keys = pd.MultiIndex.from_arrays([table.get_texts(table.require_column(*COLONY_COLUMNS)), cells])
        rows = pd.MultiIndex.from_frame(identifiers).get_indexer(keys)
    if (rows < 0).any():
        row = int(rows.argmin())
        table.raise_row_error(
            row, f"the recording has no cell {cells[row]!r}; give the scores of the same cells"
        )
    return np.asarray(rows)


def _match_sites(table: Table, characters: Characters) -> NDArray[np.intp]:
    """Match the site labels by name, or else by position from 0."""
    codes, names = table.encode_ids(table.require_column("target_site", "site", "character"))
    labels = pd.Index(names.to_pylist())
    by_name = pd.Index(characters.sites).get_indexer(labels)
    by_position = pd.RangeIndex(len(characters.sites)).astype(str).get_indexer(labels)
    site_indices = (by_position if by_name.min() < 0 <= by_position.min() else by_name)[codes]
    if (site_indices < 0).any():
        row = int(site_indices.argmin())
        table.raise_row_error(
            row,
            f"the recording has no site {labels[codes[row]]!r}; "
            f"its sites are {format_list(characters.sites)}",
        )
    return site_indices
