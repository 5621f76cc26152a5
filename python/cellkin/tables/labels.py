"""A column of state labels, such as cell types or tissues."""

import unicodedata
from typing import NamedTuple

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin._util.names import get_natural_sort_key
from cellkin.tables.table import Table

# Fewer than the missing values of a numeric column, because "none" is a plausible label.
_MISSING_LABELS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "<na>"})
# A dash is a missing value, unless the column also has a plus sign, as in a marker that is "+" or "-".
_DASHES = frozenset({"-", "--", "\N{MINUS SIGN}", "\N{EN DASH}", "\N{EM DASH}"})
# These labels sort by rank, and before all others.
_ORDINAL_LABEL_RANKS = {"low": 0, "mid": 1, "middle": 1, "medium": 1, "high": 2}


class LabelColumn(NamedTuple):
    """Each row's index into the sorted `labels`, or NaN for a missing value."""

    codes: FloatArray
    labels: tuple[str, ...]


def parse_labels(table: Table, column: str) -> LabelColumn:
    """Parse `column`. Raise `InputError` if two labels are spellings of the same word."""
    codes, distinct_texts = table.dictionary_encode(column)
    texts: list[str] = distinct_texts.to_pylist()
    has_plus_sign = any(set(text) == {"+"} for text in texts)
    missing_labels = _MISSING_LABELS if has_plus_sign else _MISSING_LABELS | _DASHES
    labels = [text for text in texts if text.casefold() not in missing_labels]
    first_spellings: dict[str, str] = {}
    for label in labels:
        normalized = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        first_spelling = first_spellings.setdefault(normalized, label)
        # Single letters that differ in case, such as "A" and "a", are distinct states.
        if first_spelling != label and len(label) > 1:
            table.raise_row_error(
                int((codes == texts.index(label)).argmax()),
                f"{column} is {label!r}, but {first_spelling!r} above; use one spelling per state",
            )
    last_rank = len(_ORDINAL_LABEL_RANKS)
    labels.sort(
        key=lambda label: (_ORDINAL_LABEL_RANKS.get(label.casefold(), last_rank), get_natural_sort_key(label))
    )
    label_indices = {label: index for index, label in enumerate(labels)}
    text_codes = np.array([label_indices.get(text, np.nan) for text in texts], np.float64)
    return LabelColumn(text_codes[codes], tuple(labels))
