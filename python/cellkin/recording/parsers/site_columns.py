"""The resolved site columns of the wide and the long layout."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cellkin.errors import InputError
from cellkin.recording.parsers.joined import JoinedColumn, find_joined_columns
from cellkin.recording.parsers.options import ReadOptions
from cellkin.recording.parsers.sites import (
    has_numbered_family,
    infer_site_columns,
    match_site_patterns,
)
from cellkin.recording.parsers.states import has_text_alleles
from cellkin.tables.table import Table

# Testing a column for joined alleles is slow, so a table with many site columns is not tested.
_MAX_JOINED_CANDIDATES = 32


@dataclass(frozen=True)
class SiteColumns:
    """The site columns of a table after `expand_joined_columns`, and whether they hold allele names."""

    names: Sequence[str]
    joined: Sequence[JoinedColumn]
    is_text: bool

    @property
    def used_columns(self) -> set[str]:
        return {*self.names, *(column.name for column in self.joined)}

    def expand_joined_columns(self, table: Table) -> Table:
        for column in self.joined:
            table = column.append_site_columns(table)
        return table


def select_site_columns(
    table: Table, candidates: Sequence[str], options: ReadOptions, *, is_long: bool
) -> SiteColumns:
    if options.site_patterns is not None:
        names = match_site_patterns(candidates, options.site_patterns, table.source)
    else:
        # Cassiopeia's cut sites need no further evidence.
        names = [column for column in candidates if is_long and re.fullmatch(r"[rR][0-9]+", column)]
        names = names or infer_site_columns(table, candidates, options.unedited)
    joined = []
    is_numbered = has_numbered_family(names)
    is_text = bool(names) and has_text_alleles(table, names, options.unedited)
    if options.site_patterns is None and not is_numbered:
        joined = find_joined_columns(table, candidates[:_MAX_JOINED_CANDIDATES])
    elif is_text:
        joined = find_joined_columns(table, names[:_MAX_JOINED_CANDIDATES])
    if not joined:
        return SiteColumns(names, joined, is_text)
    if options.site_patterns is None and not is_numbered and len(joined) > 1:
        raise InputError(
            f"{table.source}: {joined[0].name!r} and {joined[1].name!r} both hold joined alleles; "
            "name the sites with --sites"
        )
    targets = {column.name: column.sites for column in joined}
    selected = names if options.site_patterns is not None or is_numbered else list(targets)
    return SiteColumns(
        [site for name in selected for site in targets.get(name, [name])], joined, is_text=True
    )
