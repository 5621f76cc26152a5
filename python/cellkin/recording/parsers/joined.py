"""GESTALT's joined alleles: one column with the allele of every target, as in ``4D+120-NONE-9D+200``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellkin.recording.parsers.sites import MAX_SAMPLED_ROWS
from cellkin.recording.symbols import MISSING_SYMBOLS
from cellkin.tables.table import Table

_TARGET = r"(?:NONE|UNKNOWN|WT|(?:[0-9]++[DIS]\+[0-9]++(?:\+[A-Z]++)?&?)++)"
_SEPARATORS = ("-", "_", ";", ",", " ")


@dataclass(frozen=True)
class JoinedColumn:
    """A column that holds the alleles of `target_count` sites."""

    name: str
    separator: str
    target_count: int

    @property
    def sites(self) -> list[str]:
        return [f"{self.name}_{position}" for position in range(1, self.target_count + 1)]

    def append_site_columns(self, table: Table) -> Table:
        codes, texts = table.dictionary_encode(self.name)
        is_missing = pc.is_in(pc.utf8_lower(texts), pa.array(MISSING_SYMBOLS))
        blank = pa.scalar(self.separator * (self.target_count - 1), texts.type)
        targets = pc.split_pattern(pc.if_else(is_missing, blank, texts), self.separator)
        target_counts = pc.list_value_length(targets).to_numpy()[codes]
        if (target_counts != self.target_count).any():
            row = int((target_counts != self.target_count).argmax())
            problem = f"{self.name} has {target_counts[row]} targets, but other rows have {self.target_count}"
            table.raise_row_error(row, f"{problem}; correct or remove the row")
        return table.append_columns(
            {site: pc.list_element(targets, index).take(codes) for index, site in enumerate(self.sites)}
        )


def find_joined_columns(table: Table, candidates: Sequence[str]) -> list[JoinedColumn]:
    """Find the columns in which most entries are several GESTALT alleles, joined by one separator."""
    sample = table.sample(MAX_SAMPLED_ROWS)
    joined_columns = []
    for column in candidates:
        texts = [text for text in sample.get_texts(column) if text.lower() not in MISSING_SYMBOLS]
        for separator in _SEPARATORS:
            pattern = re.compile(f"{_TARGET}(?:{separator}{_TARGET})+", re.IGNORECASE)
            target_counts = [text.count(separator) + 1 for text in texts if pattern.fullmatch(text)]
            if 2 * len(target_counts) > len(texts):
                joined_columns.append(
                    JoinedColumn(column, separator, int(np.bincount(target_counts).argmax()))
                )
    return joined_columns
