"""Conversions of stored records from earlier schema versions.

Renaming a Python class or field needs no migration (see `declare_storage`), and neither does adding a field
with a default. Append a migration when a stored field is removed, split, or changes its type or meaning.
Never edit or reorder released migrations.
"""

from collections.abc import Callable
from typing import Any

# Maps the decoded fields of one version, keyed by stored name, to those of the next version.
type Migration = Callable[[dict[str, Any]], dict[str, Any]]

# For each record kind, the migrations from version 1 to 2, from 2 to 3, and so on.
MIGRATIONS: dict[str, list[Migration]] = {}

INITIAL_SCHEMA_VERSION = 1


def get_schema_version(kind: str) -> int:
    """Return the schema version with which records of `kind` are written."""
    return INITIAL_SCHEMA_VERSION + len(MIGRATIONS.get(kind, ()))


def migrate_fields(kind: str, version: int, fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the `fields` of a record from schema `version` to the current version."""
    for migration in MIGRATIONS.get(kind, [])[version - INITIAL_SCHEMA_VERSION :]:
        fields = migration(fields)
    return fields
