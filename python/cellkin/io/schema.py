"""The stored schema of a dataclass: its kind, its version and the stored names of its fields."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.io.migrations import get_schema_version, migrate_fields

_STORED_NAME_KEY = "stored_name"
_FILE_STEM_KEY = "file_stem"


class UnknownSchemaError(InputError):
    """A stored record has a kind, version or field that this release does not define."""


def declare_storage(*, name: str | None = None, file_stem: str | None = None) -> dict[str, str | None]:
    """Return the `metadata` of a dataclass field whose stored names differ from its Python name.

    Parameters
    ----------
    name
        The key of the field in run.json and in pickles. The default is the Python name.
    file_stem
        The stem of the file that holds a table, trees or a recording. The default is `name`.
    """
    return {_STORED_NAME_KEY: name, _FILE_STEM_KEY: file_stem}


class StoredField(NamedTuple):
    """The names under which one dataclass field is stored."""

    name: str
    file_stem: str


@dataclasses.dataclass(frozen=True)
class RecordSchema:
    """The mapping between a dataclass and its stored form, in which `kind` identifies the class."""

    kind: str
    record_class: type[Any]

    @property
    def version(self) -> int:
        """The schema version that this release writes."""
        return get_schema_version(self.kind)

    # Lazy, because a class is registered before the `dataclass` decorator has processed its fields.
    @cached_property
    def fields(self) -> dict[str, StoredField]:
        """The stored names of each constructor field, keyed by its Python name."""
        stored_fields = {}
        for field in dataclasses.fields(self.record_class):
            if field.init:
                name = field.metadata.get(_STORED_NAME_KEY) or field.name
                stored_fields[field.name] = StoredField(name, field.metadata.get(_FILE_STEM_KEY) or name)
        return stored_fields

    def convert_to_arguments(self, version: int, stored_values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert values of schema `version`, keyed by stored name, to constructor keyword arguments."""
        if version > self.version:
            raise UnknownSchemaError(
                f"record {self.kind!r} has schema version {version}; the latest supported is {self.version}"
            )
        values = migrate_fields(self.kind, version, dict(stored_values))
        attributes = {field.name: attribute for attribute, field in self.fields.items()}
        if unknown_names := [name for name in values if name not in attributes]:
            raise UnknownSchemaError(f"record {self.kind!r} has unknown fields {format_list(unknown_names)}")
        return {attributes[name]: value for name, value in values.items()}
