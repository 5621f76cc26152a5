"""Serialization of results: tables, trees and recordings become files, and other values JSON in run.json.

The JSON form of a value is its *descriptor*. Strings, finite numbers, booleans, None and lists are their own
descriptors. Every other type has an object whose first key identifies the type.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from cellkin import _core
from cellkin.io.migrations import INITIAL_SCHEMA_VERSION
from cellkin.io.run_directory import RunDirectory
from cellkin.io.schema import RecordSchema, UnknownSchemaError
from cellkin.io.stored_recording import encode_recording, read_stored_recording
from cellkin.io.stored_table import encode_arrow_table, read_arrow_table, read_stored_table
from cellkin.recording import Recording
from cellkin.tables.files import read_text
from cellkin.tables.spreadsheet import encode_csv
from cellkin.tree import Trees

# A value that has its own file, to which further values of the same type can be appended.
type StoredChunk = pd.DataFrame | pa.Table | Trees | Recording

SCHEMAS_BY_KIND: dict[str, RecordSchema] = {}
_PICKLE_VERSION_KEY = "_schema_version"


class Record:
    """Base class of storable dataclasses, declared as ``class Site(Record, kind="reconstruction.site")``.

    Files identify the class by `kind`, which must never change. Files and pickles identify a field by its
    stored name: see `cellkin.io.schema.declare_storage`.
    """

    _schema: ClassVar[RecordSchema]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        # `dataclass(slots=True)` creates a second class from the namespace of the first, without `kind`.
        if kind is None and "_schema" in vars(cls):
            kind = cls._schema.kind
        if kind is not None:
            cls._schema = SCHEMAS_BY_KIND[kind] = RecordSchema(kind, cls)

    def __getstate__(self) -> dict[str, Any]:
        values = {field.name: getattr(self, attribute) for attribute, field in self._schema.fields.items()}
        return {**values, _PICKLE_VERSION_KEY: self._schema.version}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of 0.1.0 have no version, and may include private cached properties.
        version = state.get(_PICKLE_VERSION_KEY, INITIAL_SCHEMA_VERSION)
        values = {name: value for name, value in state.items() if not name.startswith("_")}
        type(self).__init__(self, **self._schema.convert_to_arguments(version, values))


def get_schema(record_class: type[Record]) -> RecordSchema:
    return record_class._schema  # noqa: SLF001


@dataclasses.dataclass(frozen=True)
class ChunkStream:
    """A table, `Trees` or recording that is stored one chunk at a time, and restored as a single value."""

    chunks: Iterable[StoredChunk]


def store_value(value: Any, file_stem: str, run: RunDirectory) -> Any:
    """Write the files of `value` to `run`, and return its descriptor.

    The files of nested values are named ``<file_stem>_<field or index>``. If `file_stem` is empty, the files
    of a record are named after its fields alone.
    """
    match value:
        case Record():
            schema = get_schema(type(value))
            prefix = f"{file_stem}_" if file_stem else ""
            field_descriptors = {
                attribute: store_value(getattr(value, attribute), prefix + field.file_stem, run)
                for attribute, field in schema.fields.items()
            }
            return build_record_descriptor(schema, field_descriptors)
        case pd.DataFrame() | pa.Table() | Trees() | Recording():
            return store_chunk(value, file_stem, run, is_first=True)
        case ChunkStream():
            descriptor = None
            for chunk in value.chunks:
                descriptor = store_chunk(chunk, file_stem, run, is_first=descriptor is None)
            return descriptor
        case np.ndarray():
            items = store_value(value.ravel().tolist(), file_stem, run)
            return {"array": items, "dtype": value.dtype.str, "shape": value.shape}
        case Mapping():
            # Keys may be arbitrary user text, so the files of the items are named by index.
            return {"mapping": store_value([list(pair) for pair in value.items()], file_stem, run)}
        case tuple():
            return {"tuple": store_value(list(value), file_stem, run)}
        case list():
            return [store_value(item, f"{file_stem}_{index}", run) for index, item in enumerate(value)]
        case np.generic():
            return store_value(value.item(), file_stem, run)
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def build_record_descriptor(schema: RecordSchema, field_descriptors: Mapping[str, Any]) -> dict[str, Any]:
    """Combine the descriptors of all fields, keyed by Python name, into the descriptor of a record."""
    fields = {field.name: field_descriptors[attribute] for attribute, field in schema.fields.items()}
    version = {} if schema.version == INITIAL_SCHEMA_VERSION else {"version": schema.version}
    return {"record": schema.kind, **version, "fields": fields}


def store_chunk(chunk: StoredChunk, file_stem: str, run: RunDirectory, *, is_first: bool) -> dict[str, Any]:
    """Write `chunk` to a new file if `is_first`, or else append it, and return the descriptor of the file."""
    descriptor: dict[str, Any]
    match chunk:
        case Trees():
            file_name = f"{file_stem}.nwk"
            content = chunk.to_newick().encode()
            descriptor = {"trees": file_name, "unit": chunk.unit}
        case Recording():
            file_name = f"{file_stem}.arrow"
            content = encode_recording(chunk)
            descriptor = {"recording": file_name}
        case pa.Table():
            file_name = f"{file_stem}.arrow"
            content = encode_arrow_table(chunk)
            descriptor = {"arrow": file_name}
        case _:
            index_columns = [name for name in chunk.index.names if name is not None]
            table = chunk.reset_index() if index_columns else chunk
            file_name = f"{file_stem}.csv"
            content = encode_csv(table, header=is_first)
            dtypes = {str(name): str(dtype) for name, dtype in table.dtypes.items()}
            descriptor = {"table": file_name, "columns": dtypes, "index": index_columns}
    with run.get_staging_path(file_name).open("wb" if is_first else "ab") as stream:
        stream.write(content)
    return descriptor


def restore_value(descriptor: Any, directory: Path) -> Any:
    """Rebuild a value from its descriptor and the files in `directory`."""

    def get_path(file_name: str) -> Path:
        # An edited run.json must not be able to read files outside its directory.
        return directory / Path(file_name).name

    match descriptor:
        case {"record": kind}:
            if (schema := SCHEMAS_BY_KIND.get(kind)) is None:
                raise UnknownSchemaError(f"record kind {kind!r} is unknown")
            values = {name: restore_value(field, directory) for name, field in descriptor["fields"].items()}
            version = descriptor.get("version", INITIAL_SCHEMA_VERSION)
            return schema.record_class(**schema.convert_to_arguments(version, values))
        case {"table": file_name, "columns": dtypes, "index": index_columns}:
            return read_stored_table(get_path(file_name), dtypes, index_columns)
        case {"trees": file_name, "unit": unit}:
            forest = _core.Forest.from_newick(read_text(get_path(file_name)))
            return Trees(forest.root_labels(), forest, unit)
        case {"recording": file_name}:
            return read_stored_recording(get_path(file_name))
        case {"arrow": file_name}:
            return read_arrow_table(get_path(file_name))
        case {"array": items, "dtype": dtype, "shape": shape}:
            return np.array(restore_value(items, directory), dtype).reshape(shape)
        case {"mapping": pairs}:
            return dict(restore_value(pairs, directory))
        case {"tuple": items}:
            return tuple(restore_value(items, directory))
        case {"float": text}:
            return float(text)
        case list():
            return [restore_value(item, directory) for item in descriptor]
    return descriptor
