"""Tables of edit outcome probabilities, as Cassiopeia, LAML and Startle write them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.paths import PathLike
from cellkin._util.validation import validate_instance
from cellkin.errors import InputError
from cellkin.recording import UNEDITED, Characters
from cellkin.recording.symbols import MISSING_SYMBOLS, is_unedited_name
from cellkin.tables.files import read_table
from cellkin.tables.header import Header, find_header, has_expected_name
from cellkin.tables.table import Table

# The value of `priors` that asks for `estimate_priors`.
ESTIMATE = "estimate"

_SITE_COLUMNS = ("site", "character", "target_site", "target", "locus")
_ALLELE_COLUMNS = ("allele", "indel", "edit")
_PROBABILITY_COLUMNS = ("probability", "prob", "prior", "frequency", "freq")
_HEADERLESS_COLUMNS = ["site", "state", "probability"]
_NUMBER = re.compile(r"[0-9.,]+([eE][+-]?[0-9]+)?")

type PriorsLike = PathLike | pd.DataFrame | Mapping[Any, Any] | Priors


@dataclass(frozen=True, eq=False)
class Priors:
    """Outcome probabilities, with their sites and outcomes labeled as in their source.

    `table` has the columns ``site`` (blank for every site), ``position`` (in the cassette, from 1, or 0 for
    every position), ``outcome`` and ``probability``. None stands for an estimate from the recording.
    """

    source: str
    table: pd.DataFrame | None
    has_allele_names: bool = False
    # Cassiopeia's dictionaries number sites from 0. A table may number them from 0 or from 1.
    is_zero_based: bool = False


def read_priors(source: PriorsLike) -> Priors:
    """Read ``site, state, probability``, ``allele, freq`` or a mapping ``{site: {state: probability}}``."""
    if isinstance(source, Priors):
        return source
    if isinstance(source, str) and source == ESTIMATE:
        return Priors("the estimated priors", None, has_allele_names=True)
    table = _as_table(source)
    probability_column = table.require_column(*_PROBABILITY_COLUMNS)
    site_column = table.find_column(*_SITE_COLUMNS)
    # Beside site names, a position is a genomic coordinate.
    position_column = table.find_column("position") if site_column is None else None
    outcome_column = table.find_column(*_ALLELE_COLUMNS, "state")
    # pandas writes the index of Cassiopeia's table of indels without a name.
    outcome_column = outcome_column or (
        table.columns[0] if not table.columns[0].strip() else table.require_column("state", "allele")
    )
    codes, names = table.encode_ids(outcome_column)
    outcomes = np.array(names.to_pylist(), object)[codes]
    # pycea lists its symbols for unedited and missing too.
    is_edit = np.array(
        [
            name != "*" and not is_unedited_name(name) and name.lower() not in MISSING_SYMBOLS
            for name in outcomes
        ]
    )
    if not is_edit.any():
        raise InputError(f"{table.source} lists no edit in {outcome_column!r}; add a row for each edit")
    table = table.take(np.flatnonzero(is_edit))
    outcomes = outcomes[is_edit]
    is_numeric = np.array([_NUMBER.fullmatch(name.lstrip("-")) is not None for name in outcomes])
    has_allele_names = outcome_column == table.find_column(*_ALLELE_COLUMNS) or is_numeric.mean() < 0.5
    if not has_allele_names:
        outcomes = table.parse_counts(outcome_column).astype(str).astype(object)
        _reject_rows(table, outcomes == str(UNEDITED), "state 0 is unedited; list only edits")
        if site_column is None and position_column is None:
            _check_no_site_labels(table, (outcome_column, probability_column, table.find_column("count")))
    if position_column is not None:
        _reject_rows(
            table,
            table.parse_counts(position_column) == 0,
            "position is 0; number the sites of a cassette from 1",
        )
    frame = pd.DataFrame(
        {
            "site": "" if site_column is None else _read_labels(table, site_column),
            "position": 0 if position_column is None else table.parse_counts(position_column),
            "outcome": outcomes,
            "probability": table.parse_floats(probability_column),
        }
    )
    probabilities = frame["probability"].to_numpy()
    if (is_out_of_range := (probabilities <= 0) | (probabilities > 1)).any():
        row = int(is_out_of_range.argmax())
        table.raise_row_error(
            row, f"{probability_column} is {probabilities[row]:.15g}, but must be above 0 and at most 1"
        )
    is_duplicate = frame.duplicated(["site", "position", "outcome"]).to_numpy()
    _reject_rows(table, is_duplicate, "this site and outcome are listed twice; remove one")
    return Priors(table.source, frame, has_allele_names, is_zero_based=isinstance(source, Mapping))


def estimate_priors(recording: Characters) -> pd.DataFrame:
    """Estimate the probability of each allele from its independent occurrences in an allele table.

    Cells that share an allele usually inherited it, so an allele counts once per colony and integration.
    ``priors="estimate"`` and ``--priors estimate`` use this estimate.

    Parameters
    ----------
    recording
        Characters whose cassettes are known, as those of an allele table are.

    Returns
    -------
    pandas.DataFrame
        `position` (of the site in its cassette), `allele`, `count` and `freq`. The frequencies at a
        position sum to 1. `reconstruct` takes the table, or its CSV file, as `priors`.

    Raises
    ------
    InputError
        If the cassettes of `recording` are unknown.

    Examples
    --------
    >>> alleles = ["9:2D", "9:2D", "9:2D", "8:1I"]
    >>> frame = pd.DataFrame({"cellBC": [*"aabb"], "intBC": [*"GTGT"], "r1": alleles})
    >>> ck.estimate_priors(ck.Characters.from_frame(frame)).round(2)
       position allele  count  freq
    0         1   9:2D      2  0.67
    1         1   8:1I      1  0.33
    """
    cassettes = validate_instance("recording", recording, Characters).cassettes
    if cassettes.empty:
        raise InputError(
            "priors can be estimated only from an allele table, whose integrations share their alleles"
        )
    colony_indices = np.repeat(np.arange(len(recording)), recording.sizes)
    occurrences = []
    row_offset = 0
    for block in recording.blocks:
        states = block.arrays["states"]
        rows, columns = np.nonzero(states > UNEDITED)
        edits = {
            "colony": colony_indices[rows + row_offset],
            "site": block.site_indices[columns],
            "state": states[rows, columns],
        }
        occurrences.append(pd.DataFrame(edits).drop_duplicates())
        row_offset += block.row_count
    table = pd.concat(occurrences)
    table = table.assign(site=np.array(recording.sites, object)[table["site"]]).merge(cassettes, on="site")
    table = table.merge(recording.alleles, how="left", on=["site", "state"])
    table["allele"] = table["allele"].fillna(table["state"].astype(str))
    counts = table.groupby(["position", "allele"]).size().rename("count").reset_index()
    counts["freq"] = counts["count"] / counts.groupby("position")["count"].transform("sum")
    return counts.sort_values(
        ["position", "count"], ascending=[True, False], kind="stable", ignore_index=True
    )


def resolve_estimate(priors: Priors, recording: Characters) -> Priors:
    """Replace a request for estimated priors by the estimate from `recording`."""
    if priors.table is not None:
        return priors
    return replace(read_priors(estimate_priors(recording)), source=priors.source)


def _as_table(source: PathLike | pd.DataFrame | Mapping[Any, Any]) -> Table:
    if isinstance(source, Mapping):
        if all(isinstance(value, Mapping) for value in source.values()):
            rows = [(site, *pair) for site, probabilities in source.items() for pair in probabilities.items()]
            source = pd.DataFrame(rows, columns=_HEADERLESS_COLUMNS)
        else:
            source = pd.DataFrame(list(source.items()), columns=_HEADERLESS_COLUMNS[1:])
    if isinstance(source, pd.DataFrame):
        return Table.from_frame(source, "priors")
    expected = (*_SITE_COLUMNS, *_ALLELE_COLUMNS, *_PROBABILITY_COLUMNS, "state")
    return read_table(source, expected=expected, locate_header=_locate_optional_header)


def _locate_optional_header(rows: list[list[str]], expected: Collection[str]) -> Header | None:
    """Supply the column names of LAML's tables, which have no header."""
    header = find_header(rows, expected)
    if header is None or has_expected_name(header.names, expected):
        return header
    first_row = rows[header.first_data_row - 1]
    if len(first_row) >= 3 and _NUMBER.fullmatch(first_row[2].strip()) and not any(first_row[3:]):
        return Header(_HEADERLESS_COLUMNS + [""] * (len(first_row) - 3), header.first_data_row - 1)
    return header


def _check_no_site_labels(table: Table, used_columns: Collection[str | None]) -> None:
    """Reject an unknown column in priors for every site, because it may name the sites."""
    for column in table.columns:
        if column.strip() and column not in used_columns:
            raise InputError(
                f"{table.source}: rename column {column!r} to 'site' if it names the sites, or else remove it"
            )


def _read_labels(table: Table, column: str) -> list[str]:
    codes, labels = table.encode_ids(column)
    # A spreadsheet may have saved the site number 1 as 1.0.
    return [re.sub(r"^([0-9]+)[.,]0+$", r"\1", label) for label in labels.take(codes).to_pylist()]


def _reject_rows(table: Table, is_invalid: NDArray[np.bool_], problem: str) -> None:
    if is_invalid.any():
        table.raise_row_error(int(is_invalid.argmax()), problem)
