"""The choice of the site columns among the other columns of a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NoReturn

import numpy as np

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.recording.parsers.inheritance import find_uninherited_columns
from cellkin.recording.parsers.similarity import MAX_SAMPLED_CELLS
from cellkin.recording.parsers.states import SymbolTable
from cellkin.recording.symbols import MISSING, UNEDITED, is_indel_name, is_sequence, is_unedited_name
from cellkin.tables.table import Table, normalize_header

MAX_SAMPLED_ROWS = 2000
# Matched against names without their case, punctuation and digits.
_METADATA_NAME = re.compile(
    r"(pos|position|centroid|cent(er|re)|spatial)?[xyz](um|px|pos|position|coord|centroid)?"
    r"|.*(cluster|leiden|louvain|type|batch|sample|count|umi|reads|score|index|area|volume|intensity|depth"
    r"|coverage|prob|probability|frac|fraction|proportion|quality|expr|expression|spots)s?(id|ident)?"
    r"|(umap|tsne|unnamed:|n?genes|n?features?|ncount|area).*|pca?|(orig)?ident|.*barcode|(.{2,})?bc"
    r"|(row|col|column|well|plate|fov|frame|slice|time|timepoint|day|age|generations?|size|total|label|group"
    r"|condition|treatment|dose|replicate|rep|clone|lineage|lineage(grp|group)|colony|tumou?r|animal|mouse"
    r"|embryo|phase|notes?|comments?|passage|tissue|organ|sex|strain|donor|doublet|stage|lane|(cell)?cycle"
    r"|qc|passqc|qcpass)?(id)?"
)
# Matched against the name as it is, as in n_edits or pct.mito.
_STATISTIC_NAME = re.compile(r"(n|num|is|has|pct|percent)[_. ][a-z_. ]{3,}", re.IGNORECASE)
# Such a column usually holds a reporter level or a label, although a recorder can target a reporter gene.
_REPORTER_NAME = re.compile(
    r"(e|sf|tag|turbo|zs|h2b|i|m)?([bcgry]fp|cherry|tomato|venus|citrine|scarlet|(neon)?green|kate|cerulean)[0-9]*"
    r"(pos|neg|level|status|bin|gate|\+)?|tdtomato|dsred|dapi|hoechst|cfse|ctv|edu|brdu|fitc|cas9|dox|hto|moi"
)
# Beside named sites, such a column holds their concatenation.
_WHOLE_ALLELE_NAMES = ("allele", "seq", "sequence")
# A numbered family with such a name is certainly the sites, so no other column is one.
_SITE_FAMILY = re.compile(
    r"(.|col|column|(target|cut|edit)?site|target|char(acter)?|pos(ition)?|locus|edit)?#.*"
)
# The site of a name such as AAAA_r1, whose prefix is an integration.
_CASSETTE_SITE = re.compile(r".+[-_.:]((r|site|target)[0-9]+)", re.IGNORECASE)
_PREFIXED_NAME = re.compile(r"(.+)[-_.:]([^-_.:]*[A-Za-z][^-_.:]*)")
# If sites typically have this many unedited or missing entries, a site has none with probability below 0.01.
_MIN_DIAGNOSTIC_COUNT = 5
_MAX_STATE_RATIO = 5
_MIN_TYPICAL_MAX_STATE = 3


@dataclass(frozen=True)
class _ColumnProfile:
    """A summary of the sampled values of a column."""

    is_numeric: bool
    is_text: bool
    has_named_edits: bool
    unedited_count: int
    observed_count: int
    missing_count: int
    max_state: int


def match_site_patterns(
    names: Sequence[str], patterns: Sequence[str], source: str, kind: str = "column"
) -> list[str]:
    """Select the `names` that `--sites` gives, exactly, by a pattern such as ``r*``, or ignoring case."""
    available = set(names)
    selected = set()
    for pattern in patterns:
        matches = (
            [pattern] if pattern in available else [name for name in names if fnmatchcase(name, pattern)]
        )
        matches = matches or [name for name in names if normalize_header(name) == normalize_header(pattern)]
        if not matches:
            raise InputError(
                f"{source} has no {kind} {pattern!r} for --sites; it has {format_list(names, 20)}"
            )
        selected.update(matches)
    return [name for name in names if name in selected]


def infer_site_columns(table: Table, candidates: Sequence[str], unedited: str | None) -> list[str]:
    """Find the columns that hold states and are not named like metadata. Raise if the choice is doubtful."""
    families = defaultdict(list)
    for column in candidates:
        if match := _CASSETTE_SITE.fullmatch(column):
            families[f"#{get_name_family(match[1])}"].append(column)
        elif not is_metadata_name(column):
            families[get_name_family(column)].append(column)
    numbered = {
        family: columns
        for family, columns in families.items()
        if len(columns) > 1 and _is_site_family(table, columns, unedited)
    }
    profiles = {
        columns[0]: _profile_column(table, columns[0], unedited)
        for columns in families.values()
        if len(columns) == 1
    }
    numeric = [column for column, profile in profiles.items() if profile.is_numeric]
    textual = [column for column, profile in profiles.items() if profile.is_text]
    textual = [column for column in textual if normalize_header(column) not in _WHOLE_ALLELE_NAMES] or textual
    unnumbered = textual if len(textual) > len(numeric) else numeric
    # Edited and unedited allele names together are strong evidence of a site, which numbers are not.
    allele_columns = [
        column for column in textual if profiles[column].has_named_edits and profiles[column].unedited_count
    ]
    if not numbered:
        if unnumbered is numeric and (
            allele_columns
            or (len(numeric) == 1 and any(profiles[column].has_named_edits for column in textual))
        ):
            _raise_doubtful_sites(table, [*numeric[:2], *textual])
        site_profiles = {column: profiles[column] for column in unnumbered}
        _check_similar_values(table, site_profiles)
        if unnumbered is numeric:
            _check_similar_names(table, site_profiles)
            _check_inheritance(table, unnumbered, unedited)
        return unnumbered
    sites = [column for columns in numbered.values() for column in columns]
    is_generic = len(numbered) > 1 or bool(_SITE_FAMILY.fullmatch(next(iter(numbered))))
    # Beside HEK2, HEK3 and HEK4, a column EMX1 with unedited entries is as likely a site.
    has_rivals = len(allele_columns) > 1 or (
        not is_generic and any(profiles[column].unedited_count for column in unnumbered)
    )
    if has_rivals or len(numeric) >= len(sites) or not _is_site_grid(numbered):
        _raise_doubtful_sites(table, [*(columns[0] for columns in numbered.values()), *unnumbered])
    site_set = set(sites)
    return [column for column in candidates if column in site_set]


def has_numbered_family(columns: Sequence[str]) -> bool:
    return len(set(map(get_name_family, columns))) < len(columns)


def infer_cassettes(sites: Sequence[str]) -> dict[str, str] | None:
    """Read cassettes from site names such as ``AAAA_r1``, if several prefixes have the same suffixes."""
    suffixes = defaultdict(list)
    cassettes = {}
    for site in sites:
        if (match := _PREFIXED_NAME.fullmatch(site)) is None:
            return None
        suffixes[match[1]].append(match[2])
        cassettes[site] = match[1]
    suffix_lists = set(map(tuple, suffixes.values()))
    return cassettes if len(suffixes) > 1 and len(suffix_lists) == 1 and len(suffixes) < len(sites) else None


@lru_cache(1 << 16)
def get_name_family(column: str) -> str:
    """Normalize a column name, with ``#`` for each run of digits."""
    return re.sub(r"[0-9]+", "#", normalize_header(column))


def is_metadata_name(column: str) -> bool:
    family = get_name_family(column)
    word = family.replace("#", "")
    # A bare number names a site, and so do a numbered letter such as x1 and a numbered barcode.
    is_numbered_site = "#" in family and (
        len(word) <= 1 or word in ("col", "column") or word.endswith(("barcode", "bc"))
    )
    return not is_numbered_site and bool(_METADATA_NAME.fullmatch(word) or _STATISTIC_NAME.fullmatch(column))


def _is_site_family(table: Table, columns: Sequence[str], unedited: str | None) -> bool:
    profiles = (_profile_column(table, column, unedited) for column in columns)
    return any(profile.is_numeric or profile.is_text or not profile.observed_count for profile in profiles)


def _is_site_grid(families: Mapping[str, Sequence[str]]) -> bool:
    """Return whether the families are parallel, as a1, a2, b1, b2 or int1-HEK3, int1-EMX1 are."""
    if len({len(columns) for columns in families.values()}) > 1 or (len(families) > 1 and "r#" in families):
        return False
    matches = [_PREFIXED_NAME.fullmatch(columns[0]) for columns in families.values()]
    return len(set(map(len, families))) == 1 or all(matches)


def _profile_column(table: Table, column: str, unedited: str | None) -> _ColumnProfile:
    codes, symbols = table.select_column(column).sample(MAX_SAMPLED_ROWS).dictionary_encode(column)
    names = symbols.to_pylist()
    states = SymbolTable.from_symbols(names, unedited, is_text=False).states[codes]
    observed_count = int((states != MISSING).sum())
    is_named_unedited = np.array(
        [is_unedited_name(name) or (name == unedited and not name.isdecimal()) for name in names]
    )
    has_named_edits = any(is_indel_name(name) or is_sequence(name) for name in names)
    # The majority decides, so that a typing error in a site is reported and does not hide the site.
    numeric_count = int(((states >= UNEDITED) & ~is_named_unedited[codes]).sum())
    is_numeric = observed_count > 0 and 2 * numeric_count >= observed_count
    return _ColumnProfile(
        is_numeric=is_numeric,
        is_text=not is_numeric and (has_named_edits or bool(is_named_unedited.any())),
        has_named_edits=has_named_edits,
        unedited_count=int((states == UNEDITED).sum()),
        observed_count=observed_count,
        missing_count=len(states) - observed_count,
        max_state=int(states.max()),
    )


def _check_similar_values(table: Table, profiles: Mapping[str, _ColumnProfile]) -> None:
    """Reject columns that lack the unedited or missing entries of the others, or have far larger values."""
    if len(profiles) < 3:
        return
    typical_unedited_count = np.median([profile.unedited_count for profile in profiles.values()])
    typical_missing_count = np.median([profile.missing_count for profile in profiles.values()])
    typical_max_state = np.median([profile.max_state for profile in profiles.values()])
    outliers = [
        column
        for column, profile in profiles.items()
        if (typical_missing_count >= _MIN_DIAGNOSTIC_COUNT and not profile.missing_count)
        or (
            typical_unedited_count >= _MIN_DIAGNOSTIC_COUNT
            and not profile.unedited_count + profile.missing_count
        )
        or profile.max_state > _MAX_STATE_RATIO * max(typical_max_state, _MIN_TYPICAL_MAX_STATE)
    ]
    _reject_outliers(table, "values", outliers, profiles)


def _check_similar_names(table: Table, profiles: Mapping[str, _ColumnProfile]) -> None:
    """Reject a reporter, or a complete column of atypical letter case, such as Sox2 beside HEK3."""
    reporters = [column for column in profiles if _REPORTER_NAME.fullmatch(normalize_header(column))]
    if len(reporters) < len(profiles):
        _reject_outliers(table, "names", reporters, profiles)
    styles = {column: (column.isupper(), column.islower()) for column in profiles}
    for typical_style, _ in Counter(styles.values()).most_common(1):
        outliers = [
            column
            for column, style in styles.items()
            if style != typical_style and not profiles[column].missing_count
        ]
        _reject_outliers(table, "names", outliers, profiles)


def _check_inheritance(table: Table, columns: Sequence[str], unedited: str | None) -> None:
    """Reject a column on which close relatives agree no more than random cells do."""
    if columns:
        # Adjacent rows are more likely than spaced ones to be from one colony.
        codes, symbols = table.take(slice(MAX_SAMPLED_CELLS)).dictionary_encode_columns(columns)
        states = SymbolTable.from_symbols(symbols.to_pylist(), unedited, is_text=False).states[codes.T]
        outliers = [columns[index] for index in find_uninherited_columns(states)]
        _reject_outliers(table, "values", outliers, columns)


def _reject_outliers(table: Table, aspect: str, outliers: Sequence[str], columns: Iterable[str]) -> None:
    if outliers:
        others = [column for column in columns if column not in outliers]
        raise InputError(
            f"{table.source}: the {aspect} of {format_list(outliers)} are unlike those of the other possible "
            f"sites ({format_list(others, 3)}); name the sites with --sites"
        )


def _raise_doubtful_sites(table: Table, examples: Sequence[str]) -> NoReturn:
    raise InputError(
        f"{table.source}: columns like {format_list(examples)} could all be sites; "
        "name the sites with --sites"
    )
