"""Checks that the files of one recording, and the chunks of a file, are consistent with each other."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.recording.merging import find_numbered_sites
from cellkin.recording.parsers.cells import describe_case_conflict
from cellkin.recording.parsers.long import LongParser
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.parsers.packed import LEADING_ZEROS_HINT, PackedParser
from cellkin.recording.parsers.sites import has_numbered_family
from cellkin.recording.parsers.wide import WideParser

_COMPATIBLE_LAYOUTS = {LongParser.layout_name, WideParser.layout_name}


class UngroupedRowsError(Exception):
    """The rows of a colony are not contiguous, so its file cannot be streamed."""


@dataclass(frozen=True)
class _FirstChunk:
    source: str
    layout_name: str
    sites: tuple[str, ...]


@dataclass
class ChunkValidator:
    """Validates each chunk of one pass over the files against the earlier chunks."""

    is_single_chunk: bool
    has_multiple_files: bool
    has_detected_sites: bool
    # The files that raised `UngroupedRowsError`. The caller keeps the set between passes.
    ungrouped_files: set[str]
    # Each colony's name and file, by its case-folded name.
    _colonies: dict[str, tuple[str, str]] = field(default_factory=dict, init=False)
    _first: _FirstChunk | None = field(default=None, init=False)
    # Whether the edits of each site have names, and the file that showed it.
    _site_kinds: dict[str, tuple[bool, str]] = field(default_factory=dict, init=False)

    def validate_chunk(
        self, parsed: ParsedRecording, layout_name: str, file: str, *, is_continuation: bool
    ) -> None:
        if self.is_single_chunk:
            return
        site_count = len(parsed.layout.sites)
        first = self._first = self._first or _FirstChunk(file, layout_name, parsed.layout.sites)
        if layout_name != first.layout_name and {layout_name, first.layout_name} != _COMPATIBLE_LAYOUTS:
            raise InputError(
                f"{first.source} holds {first.layout_name} but {file} holds {layout_name}; "
                "run them separately"
            )
        if layout_name == PackedParser.layout_name and site_count != len(first.sites):
            raise InputError(
                f"states have {site_count} sites in {file} but {len(first.sites)} in {first.source}; "
                f"{LEADING_ZEROS_HINT}"
            )
        if layout_name == WideParser.layout_name and self.has_detected_sites:
            _check_same_kind_of_sites(first, file, parsed.layout.sites)
        if layout_name in _COMPATIBLE_LAYOUTS and self.has_multiple_files:
            self._check_site_kinds(parsed, file)
        self._check_colony_names(parsed, file, is_continuation=is_continuation)

    def _check_colony_names(self, parsed: ParsedRecording, file: str, *, is_continuation: bool) -> None:
        for colony in parsed.layout.colonies.to_pylist():
            key = colony.lower() if colony.isascii() else unicodedata.normalize("NFC", colony).lower()
            if key not in self._colonies:
                self._colonies[key] = colony, file
                continue
            other_colony, other_file = self._colonies[key]
            if other_file == file and is_continuation:
                self.ungrouped_files.add(file)
                raise UngroupedRowsError
            if other_colony != colony:
                raise InputError(
                    f"{other_file} and {file}: {describe_case_conflict('colony', other_colony, colony)}"
                )
            raise InputError(f"{other_file} and {file} both name a colony {colony!r}; rename one")

    def _check_site_kinds(self, parsed: ParsedRecording, file: str) -> None:
        """Reject a site with allele names in one file and numbers in another, which would share states."""
        kinds = dict.fromkeys(sorted(find_numbered_sites(parsed.layout, parsed.blocks)), False)
        kinds |= {site: True for site, names in (parsed.layout.alleles or {}).items() if names}
        for site, has_names in kinds.items():
            other_has_names, other_file = self._site_kinds.setdefault(site, (has_names, file))
            if other_has_names != has_names:
                named_file, numbered_file = (file, other_file) if has_names else (other_file, file)
                raise InputError(
                    f"site {site!r} has allele names in {named_file} but numbers in {numbered_file}; "
                    "run them separately"
                )


def _check_same_kind_of_sites(first: _FirstChunk, file: str, sites: Sequence[str]) -> None:
    """Reject a table of other measurements, such as expression counts, among character matrices."""
    if has_numbered_family(sites) != has_numbered_family(first.sites) and set(sites).isdisjoint(first.sites):
        raise InputError(
            f"{first.source} has sites {format_list(first.sites, 3)} but {file} has {format_list(sites, 3)}, "
            "so one may not be a recording; leave it out, or run them separately"
        )
