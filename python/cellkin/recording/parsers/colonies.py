"""The choice of the column that names the colony."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellkin._util.formatting import format_list
from cellkin._util.names import NameArray
from cellkin.errors import InputError
from cellkin.recording.parsers.cells import COLONY_COLUMNS, check_assigned, find_varying_row, has_duplicates
from cellkin.recording.parsers.sites import MAX_SAMPLED_ROWS
from cellkin.recording.symbols import MISSING, parse_state
from cellkin.tables.table import Table, normalize_header

# The value of --colony-column that puts all cells in one colony.
NO_COLONY_COLUMN = "none"

ID_SUFFIX = r"(id|name|number|num|no|#|label|index|idx|bc|barcode)?"
# Cells that differ in such a column are usually unrelated.
_CLONE_COLUMN = re.compile(
    r"((?!sub).*(clone|colony)|clonal|clonotype|lineage(grp|group)|clonal(group|population)|founder|tree|embryo"
    rf"|organoid|gastruloid|spheroid|fish|pedigree|celltag){ID_SUFFIX}"
)
# Cells that differ in such a column are usually unrelated, unless they share their integrations.
_ORIGIN_COLUMN = re.compile(rf"(lineage|tumou?r|metfamily|family|mouse|animal){ID_SUFFIX}")
# Cells that differ in such a column are usually parts of one clone, unless they have their own sites.
_GROUP_COLUMN = re.compile(rf"(well|sample|group|origin|line|cellline|population){ID_SUFFIX}")
# The subtrees of one clone often differ in such a column, and so do measurements.
_PHENOTYPE_COLUMN = re.compile(
    r"sub.*|.*(type|state|fate|tissue|organ|cluster|leiden|louvain|annot|ident$|identity|class|region|site"
    r"|location|layer|zone|niche|compartment|side$|stage|phase|clade|marker|metasta|allele|seq|umi|count|reads"
    r"|score|depth|generation|time|day).*|[xyz]"
)
# Groups are unrelated if at least this fraction of the entries are at sites that are specific to their group.
_MIN_SPECIFIC_FRACTION = 0.9


@dataclass(frozen=True)
class ColonyColumn:
    """The chosen column, and the evidence for it if neither its name nor the user chose it."""

    name: str | None
    evidence: str | None = None
    # The columns that `name` combines, if the user named several.
    components: tuple[str, ...] = ()

    @property
    def source_columns(self) -> tuple[str, ...]:
        return self.components or (() if self.name is None else (self.name,))

    def add_to_table(self, table: Table) -> Table:
        """Append the combined column, unless `table` has it or there are no `components`."""
        if self.name is None or self.name in table.columns:
            return table
        return table.append_columns({self.name: join_colony_names(table, self.components)})


def find_declared_colony_column(table: Table, requested: str | None) -> ColonyColumn | None:
    """Resolve `--colony-column`, or else find a column called colony."""
    if requested is None:
        name = table.find_column(*COLONY_COLUMNS)
        return None if name is None else ColonyColumn(name)
    if requested.lower() == NO_COLONY_COLUMN:
        return ColonyColumn(None)
    if "," in requested and table.find_column(requested) is None:
        components = tuple(table.require_column(name.strip()) for name in requested.split(","))
        return ColonyColumn(",".join(components), components=components)
    return ColonyColumn(table.require_column(requested))


def join_colony_names(table: Table, columns: Sequence[str]) -> NameArray:
    """Name the colony of each row by its values in `columns`, joined with underscores."""
    components = []
    encoded = [table.encode_ids(column) for column in columns]
    for column, (codes, values) in zip(columns, encoded, strict=True):
        check_assigned(table, column, codes, values)
        components.append(values.take(codes))
    names: NameArray = pc.binary_join_element_wise(*components, pa.scalar("_", components[0].type))
    name_codes = names.dictionary_encode().indices.to_numpy()
    for codes, _ in encoded:
        if (row := find_varying_row(name_codes, codes)) is not None:
            table.raise_row_error(
                row,
                f"two combinations of {format_list(columns)} give the colony name {names[row].as_py()!r}; "
                "rename one of the values",
            )
    return names


def is_grouping_column(column: str) -> bool:
    key = normalize_header(column)
    return any(pattern.fullmatch(key) for pattern in (_CLONE_COLUMN, _ORIGIN_COLUMN, _GROUP_COLUMN))


def is_unrecognized_column(column: str) -> bool:
    """Return whether the name of `column` says nothing about the relatedness of its groups."""
    key = normalize_header(column)
    return bool(key) and not is_grouping_column(column) and not _PHENOTYPE_COLUMN.fullmatch(key)


def raise_doubtful_colony_column(source: str, column: str, names: Sequence[str]) -> NoReturn:
    raise InputError(
        f"{source}: column {column!r} ({format_list(names, 3)}) may separate unrelated clones; "
        f"pass --colony-column {shlex.quote(column)} for one tree per value, or --colony-column "
        f"{NO_COLONY_COLUMN} for one tree"
    )


def infer_colony_column(
    table: Table, cell_column: str, integration_column: str | None, site_columns: Sequence[str] = ()
) -> ColonyColumn:
    """Decide from a whole table whether a column such as `clone` separates unrelated cells.

    The evidence is the `integration_column` of a long table, or else the `site_columns` of a wide one.
    """
    # Each column that separates unrelated cells, with its number of groups.
    decided: list[tuple[int, ColonyColumn]] = []
    doubtful = []
    excluded = {cell_column, integration_column, *site_columns}
    for column in table.columns:
        if column in excluded or not (
            is_grouping_column(column) or _may_name_clones(table, column, cell_column, integration_column)
        ):
            continue
        group_codes, groups = table.dictionary_encode(column)
        if len(groups) < 2:
            continue
        is_clone = bool(_CLONE_COLUMN.fullmatch(normalize_header(column)))
        is_likely = is_clone or (
            integration_column is None and bool(_ORIGIN_COLUMN.fullmatch(normalize_header(column)))
        )
        if _has_specific_sites(table, group_codes, integration_column, site_columns):
            decided.append(
                (len(groups), ColonyColumn(column, f"each has its own {integration_column or 'sites'}"))
            )
        elif is_clone and integration_column is None and _has_repeated_names(table, cell_column, group_codes):
            decided.append((len(groups), ColonyColumn(column, "cell names repeat between them")))
        elif is_likely:
            doubtful.append((column, groups.to_pylist()))
    # The tumors of a mouse are unrelated too, so the finest grouping counts.
    group_count, finest = max(decided, key=lambda pair: pair[0], default=(1, ColonyColumn(None)))
    for column, names in doubtful:
        if len(names) > group_count:
            raise_doubtful_colony_column(table.source, column, names)
    return finest


def _may_name_clones(table: Table, column: str, cell_column: str, integration_column: str | None) -> bool:
    """Return whether an unrecognized column of an allele table groups its cells, and not its integrations."""
    if integration_column is None or not is_unrecognized_column(column):
        return False
    # Sampling makes integrations look more specific, so a column that fails on a sample fails on the table.
    sample = table.sample(MAX_SAMPLED_ROWS)
    if not _has_specific_sites(sample, sample.dictionary_encode(column)[0], integration_column, ()):
        return False
    group_codes, groups = table.dictionary_encode(column)
    cell_codes, cells = table.dictionary_encode(cell_column)
    return 2 * len(groups) <= len(cells) and find_varying_row(cell_codes, group_codes) is None


def _has_repeated_names(table: Table, cell_column: str, group_codes: NDArray[np.int32]) -> bool:
    """Return whether cell names repeat between the groups, and not within one."""
    cell_codes = table.dictionary_encode(cell_column)[0].astype(np.intp)
    return has_duplicates(cell_codes) and not has_duplicates(
        cell_codes * (group_codes.max() + 1) + group_codes
    )


def _has_specific_sites(
    table: Table, group_codes: NDArray[np.int32], integration_column: str | None, site_columns: Sequence[str]
) -> bool:
    """Return whether, in every group, most entries are at a site that is observed mostly in that group."""
    if integration_column is not None:
        site_codes = table.dictionary_encode(integration_column)[0]
    elif site_columns and np.bincount(group_codes).min() > 1:
        codes, symbols = table.dictionary_encode_columns(site_columns)
        is_observed = np.array([parse_state(symbol) != MISSING for symbol in symbols.to_pylist()])
        site_indices, rows = np.nonzero(is_observed[codes])
        site_codes = site_indices.astype(np.int32)
        group_codes = group_codes[rows]
    else:
        return False
    pair_counts = pd.DataFrame({"group": group_codes, "site": site_codes}).groupby(["group", "site"]).size()
    is_specific = pair_counts / pair_counts.groupby("site").transform("sum") > 0.5
    specific_counts = (pair_counts * is_specific).groupby("group").sum()
    is_distinct_group = specific_counts > pair_counts.groupby("group").sum() / 2
    return bool(
        len(is_distinct_group) > 1
        and specific_counts.sum() >= _MIN_SPECIFIC_FRACTION * len(site_codes)
        and is_distinct_group.mean() >= _MIN_SPECIFIC_FRACTION
    )
