"""The options of the recording parsers, and their output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from cellkin._util.validation import validate_instance, validate_names
from cellkin.recording.blocks import ArrayBlock
from cellkin.recording.layout import RecordingLayout
from cellkin.tables.table import Table


@dataclass(frozen=True)
class ReadOptions:
    """The user's choices. None leaves a choice to the data."""

    unedited: str | None = None
    site_patterns: Sequence[str] | None = None
    colony_column: str | None = None

    @classmethod
    def from_arguments(
        cls, unedited: str | int | None, sites: Sequence[str] | None, colony_column: str | None
    ) -> ReadOptions:
        patterns = (
            None
            if sites is None
            else validate_names("sites", sites.split(",") if isinstance(sites, str) else sites)
        )
        return cls(
            None if unedited is None else str(unedited).strip(),
            None if patterns is None else [pattern.strip() for pattern in patterns],
            None if colony_column is None else validate_instance("colony_column", colony_column, str).strip(),
        )


@dataclass(frozen=True)
class ParsedRecording:
    """The contents of a table. `has_unedited_option` is whether the symbol of `--unedited` occurs in it."""

    layout: RecordingLayout
    blocks: Sequence[ArrayBlock]
    has_shared_alphabet: bool = False
    has_unedited_option: bool = False


class RecordingParser(Protocol):
    """A layout with its columns resolved. It can parse each block of whole colonies of one file."""

    @property
    def layout_name(self) -> str: ...

    @property
    def unedited_description(self) -> str: ...

    def parse_table(
        self, table: Table, colony_column: str | None, default_colony: str
    ) -> ParsedRecording: ...
