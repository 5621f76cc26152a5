"""The recording.arrow format: concatenated Arrow IPC streams, so that a large run can append chunks.

Each stream has one row per cell: `colony` (dictionary-encoded), `cell`, one fixed-size list column per array
of the recording, and the metadata columns. Its schema metadata holds a JSON header with the site names, the
shape of each array per cell, the `shared_alphabet` flag, and any cassettes, allele names and ambiguous
entries.
A chunk whose colonies have their own sites is one stream per block. The header of its first stream has
`chunk`:
the number of its streams, and the order of all its sites.
"""

import json
import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cellkin._util.names import as_name_array
from cellkin.recording import Characters, Counts, Recording
from cellkin.recording.blocks import get_row_offsets
from cellkin.recording.layout import RecordingLayout
from cellkin.recording.merging import concatenate_recordings
from cellkin.tables.files import translate_read_errors

_HEADER_KEY = b"cellkin"
_METADATA_PREFIX = "metadata."


def encode_recording(recording: Recording) -> bytes:
    """Serialize `recording` as one chunk."""
    if len(recording.blocks) == 1 and len(recording.blocks[0].site_indices) == len(recording.sites):
        return _encode_stream(recording, None)
    colony_offsets = np.searchsorted(recording.offsets, get_row_offsets(recording.blocks))
    chunk_header = {"stream_count": len(recording.blocks), "sites": recording.sites}
    return b"".join(
        _encode_stream(
            recording.take(np.arange(start, end)).drop_absent_sites(), None if start else chunk_header
        )
        for start, end in pairwise(colony_offsets)
    )


def _encode_stream(recording: Recording, chunk_header: dict[str, object] | None) -> bytes:
    layout = recording.layout
    colony_indices = np.repeat(np.arange(len(recording), dtype=np.int32), recording.sizes)
    columns = {
        "colony": pa.DictionaryArray.from_arrays(colony_indices, layout.colonies),
        "cell": layout.cells,
    }
    for name, array in recording.arrays.items():
        columns[name] = pa.FixedSizeListArray.from_arrays(array.ravel(), math.prod(array.shape[1:]))
    if layout.metadata is not None:
        for label, values in layout.metadata.items():
            # Arrow has no column type for objects of mixed types.
            typed_values = values.astype("string") if values.dtype == object else values
            columns[f"{_METADATA_PREFIX}{label}"] = pa.array(typed_values, from_pandas=True)
    header: dict[str, object] = {
        "sites": layout.sites,
        "shapes": {name: array.shape[1:] for name, array in recording.arrays.items()},
        "shared_alphabet": isinstance(recording, Characters) and recording.shared_alphabet,
    }
    optional_fields = {
        "cassettes": layout.cassettes,
        "alleles": layout.alleles,
        "ambiguous": None if layout.ambiguous is None else layout.ambiguous.to_dict("list"),
        "chunk": chunk_header,
    }
    header |= {name: value for name, value in optional_fields.items() if value is not None}
    table = pa.table(columns, metadata={_HEADER_KEY: json.dumps(header)})
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def read_stored_recording(path: Path) -> Recording:
    """Read all chunks of a file as one recording."""
    return Recording.concat(list(iter_stored_recordings(path)))


def iter_stored_recordings(path: Path) -> Iterator[Recording]:
    """Yield the chunks of a file one at a time, in the order in which they were appended."""
    with translate_read_errors(path), pa.OSFile(str(path)) as stream:
        while stream.tell() < stream.size():
            table = pa.ipc.open_stream(stream).read_all()
            first = _decode_recording(table)
            if (chunk := json.loads(table.schema.metadata[_HEADER_KEY]).get("chunk")) is None:
                yield first
                continue
            others = [
                _decode_recording(pa.ipc.open_stream(stream).read_all())
                for _ in range(chunk["stream_count"] - 1)
            ]
            parts = [(part.layout, part.blocks) for part in (first, *others)]
            yield first.replace_data(*concatenate_recordings(parts, tuple(chunk["sites"])))


def _decode_recording(table: pa.Table) -> Recording:
    header = json.loads(table.schema.metadata[_HEADER_KEY])
    layout = _decode_layout(table, header)
    arrays = {
        name: table[name].combine_chunks().flatten().to_numpy().reshape(len(table), *shape)
        for name, shape in header["shapes"].items()
    }
    if "total" in arrays:
        return Counts.from_arrays(layout, **arrays)
    return Characters.from_arrays(layout, **arrays).with_shared_alphabet(header["shared_alphabet"])


def _decode_layout(table: pa.Table, header: dict[str, Any]) -> RecordingLayout:
    colony_column = table["colony"].combine_chunks()
    colony_names = colony_column.dictionary
    offsets = np.searchsorted(colony_column.indices.to_numpy(), np.arange(len(colony_names) + 1))
    metadata = None
    if metadata_columns := [name for name in table.column_names if name.startswith(_METADATA_PREFIX)]:
        labels = [name.removeprefix(_METADATA_PREFIX) for name in metadata_columns]
        metadata = table.select(metadata_columns).rename_columns(labels).to_pandas()
    alleles = header.get("alleles")
    return RecordingLayout(
        colonies=colony_names,
        offsets=offsets,
        cells=as_name_array(table["cell"]),
        sites=tuple(header["sites"]),
        metadata=metadata,
        cassettes=header.get("cassettes"),
        alleles=alleles and {site: tuple(names) for site, names in alleles.items()},
        ambiguous=pd.DataFrame(header["ambiguous"]) if "ambiguous" in header else None,
    )
