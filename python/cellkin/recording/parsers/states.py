"""Decoding of site columns, whose entries are numeric states, allele names or ambiguous sets of either."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin.recording.symbols import (
    MISSING,
    UNEDITED,
    UNREADABLE,
    is_indel_name,
    is_sequence,
    is_unedited_name,
    parse_state,
    split_candidates,
)
from cellkin.tables.table import Table

_DEFAULT_UNEDITED_SYMBOLS = ("0", "*")
# This many edits decide whether a table holds numbers or names.
_MIN_COUNTED_EDITS = 50
# Small columns are decoded together, up to this many entries, because each Arrow call has a fixed cost.
_BATCH_ENTRIES = 1 << 16
_BASES_OR_NUMBERED_NAME = re.compile(r"[ACGTNacgtn]+|(?!-[0-9]+$).*[0-9].*")
# A failed call, a spreadsheet error or a run of unknown bases.
_FAILURE_WORD = re.compile(
    r"(fail|error|no[ _-]?(read|data|cov|signal|seq)|not[ _-]|low[ _-]?(cov|qual|read)|un(det|call|seq)).*"
    r"|ambig.*|#.*[!?]|n/d|n+",
    re.IGNORECASE,
)
_INDEL_LENGTH = re.compile(r"[+-][0-9]+")


@dataclass(frozen=True)
class SymbolTable:
    """The meaning of the distinct symbols of a column.

    For text, state ``k`` is ``alleles[k - 1]``. An ambiguous symbol is `MISSING` in `states`, and its index
    is a key of `candidates`.
    """

    states: NDArray[np.int32]
    candidates: dict[int, list[int]]
    alleles: list[str]
    has_unedited_option: bool

    @classmethod
    def from_symbols(cls, symbols: Sequence[str], unedited: str | None, *, is_text: bool) -> SymbolTable:
        tokens = [_parse_symbol(symbol, unedited, is_text) for symbol in symbols]
        alleles = sorted({token for group in tokens for token in group if isinstance(token, str)})
        allele_states = {allele: state for state, allele in enumerate(alleles, 1)}
        states = np.full(len(symbols), MISSING, np.int32)
        candidates = {}
        for index, group in enumerate(tokens):
            values = sorted(allele_states[token] if isinstance(token, str) else token for token in group)
            if len(values) == 1 or UNREADABLE in values:
                states[index] = values[0]
            elif values:
                candidates[index] = values
        has_unedited_option = unedited is not None and any(
            symbol == unedited or (parse_state(symbol) == parse_state(unedited) != UNREADABLE)
            for symbol in symbols
        )
        return cls(states, candidates, alleles, has_unedited_option)

    def expand_candidates(self, codes: NDArray[np.integer]) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """Return one index into `codes` and one state for each candidate of each ambiguous entry."""
        indices = (
            np.flatnonzero(np.isin(codes, list(self.candidates))) if self.candidates else np.empty(0, np.intp)
        )
        state_lists = [self.candidates[code] for code in codes[indices].tolist()]
        states = np.array([state for state_list in state_lists for state in state_list], np.int32)
        return np.repeat(indices, [len(state_list) for state_list in state_lists]), states


def decode_site_columns(
    table: Table, columns: Sequence[str], unedited: str | None, *, is_text: bool
) -> tuple[NDArray[np.int32], SymbolTable]:
    """Return codes (columns by rows) and the meaning of each code. Raise for an entry that is not a state."""
    codes, texts = table.dictionary_encode_columns(columns)
    symbols = texts.to_pylist()
    symbol_table = SymbolTable.from_symbols(symbols, unedited, is_text=is_text)

    def reject_symbols(is_invalid: NDArray[np.bool_], problem: str) -> None:
        if is_invalid.any():
            row, column = np.argwhere(is_invalid[codes].T)[0]
            table.raise_row_error(
                row, f"site {columns[column]!r} is {symbols[codes[column, row]]!r}, {problem}"
            )

    reject_symbols(
        symbol_table.states == UNREADABLE,
        "which is not a state; use 0 for unedited, -1 for missing and 1, 2, ... for edits, "
        "give another unedited symbol with --unedited, or name the sites with --sites",
    )
    if unedited is None and not is_text and "0" in symbols:
        reject_symbols(
            np.array(symbols, object) == "None",
            "but other entries are 0; replace it by 0 if it is unedited, or by -1 if it is missing",
        )
    if any(map(_INDEL_LENGTH.fullmatch, symbol_table.alleles)):
        reject_symbols(
            np.array(symbols, object) == "-1",
            "among signed indel lengths; replace it by 1D if it is a deletion, or by NA if it is missing",
        )
    if unedited != "None" and (words := _find_foreign_words(symbol_table.alleles)):
        reject_symbols(
            np.isin(symbols, words),
            "unlike its other alleles; give it with --unedited if it is unedited, replace it by a blank if "
            "it is missing, or pass --unedited None if it is an edit",
        )
    return codes, symbol_table


def get_column_batch_size(table: Table) -> int:
    return max(_BATCH_ENTRIES // len(table), 1)


def has_text_alleles(table: Table, columns: Sequence[str], unedited: str | None) -> bool:
    """Return whether edits are indels or mostly names. Other text among numbers is an error in decoding."""
    numeric_count = text_count = 0
    for batch in batched(columns, get_column_batch_size(table), strict=False):
        codes, symbols = table.dictionary_encode_columns(batch)
        for symbol, count in zip(symbols.to_pylist(), np.bincount(codes.ravel()).tolist(), strict=True):
            tokens = _parse_symbol(symbol, unedited, False)
            if is_indel_name(symbol) and UNREADABLE in tokens:
                return True
            if UNREADABLE in tokens:
                text_count += count
            elif max(tokens, default=UNEDITED) != UNEDITED:
                numeric_count += count
        if numeric_count + text_count >= _MIN_COUNTED_EDITS:
            break
    return text_count > numeric_count


def _find_foreign_words(alleles: Sequence[str]) -> list[str]:
    """Find words such as "failed", and any word among indels or sequences. They would be shared edits."""
    has_notation = any(is_indel_name(allele) or is_sequence(allele) for allele in alleles)
    return [
        allele
        for allele in alleles
        if _FAILURE_WORD.fullmatch(allele) or (has_notation and not _BASES_OR_NUMBERED_NAME.fullmatch(allele))
    ]


def build_ambiguous_table(
    rows: NDArray[np.intp], site_indices: NDArray[np.intp], states: NDArray[np.int32], sites: Sequence[str]
) -> pd.DataFrame | None:
    """Build `RecordingLayout.ambiguous`."""
    if not len(rows):
        return None
    order = np.lexsort((states, site_indices, rows))
    site_names = np.array(sites, object)[site_indices[order]]
    return pd.DataFrame(
        {"row": rows[order].astype(np.int64), "site": site_names, "state": states[order].astype(np.int64)}
    )


def describe_unedited(unedited: str | None, is_text: bool) -> str:
    if unedited == "":
        unedited = "blank"
    if is_text:
        return ", ".join(dict.fromkeys([unedited or "WT", "WT"])) + " or any allele with None"
    return unedited or " or ".join(_DEFAULT_UNEDITED_SYMBOLS)


@lru_cache(1 << 16)
def _parse_symbol(symbol: str, unedited: str | None, is_text: bool) -> frozenset[int | str]:
    """Return the candidates of `symbol` that are not missing: states, or the names of edits if `is_text`."""
    tokens: set[int | str] = set()
    for candidate in [symbol] if symbol == unedited else split_candidates(symbol):
        state = parse_state(candidate, unedited)
        if state == UNREADABLE and is_unedited_name(candidate):
            state = UNEDITED
        if state != MISSING:
            tokens.add(candidate if is_text and state != UNEDITED else state)
    return frozenset(tokens)
