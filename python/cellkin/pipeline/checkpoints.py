"""Chunk results on disk, from which an interrupted run resumes."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cellkin import _core
from cellkin.io.run_directory import write_atomically
from cellkin.reconstruction.chunks import ChunkResult, ColonyFailure
from cellkin.reconstruction.posterior_tables import PosteriorTables
from cellkin.tree import Trees


class CheckpointStore:
    """One file of Arrow streams per chunk.

    The first stream is the colony table, with the trees and failures in its schema metadata. The
    `PosteriorTables` follow.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def __contains__(self, chunk_index: int) -> bool:
        return self._get_path(chunk_index).exists()

    def save_result(self, chunk_index: int, result: ChunkResult) -> None:
        metadata = {
            "unit": result.trees.unit,
            "failures": json.dumps(result.failures),
            "trees": result.trees.to_newick(),
        }
        table = pa.Table.from_pandas(result.colony_table, preserve_index=False, nthreads=1)
        table = table.replace_schema_metadata(metadata)
        sink = pa.BufferOutputStream()
        for part in (table, *result.tables):
            with pa.ipc.new_stream(sink, part.schema) as writer:
                writer.write_table(part)
        write_atomically(self._get_path(chunk_index), sink.getvalue().to_pybytes())

    def load_result(self, chunk_index: int) -> ChunkResult:
        table, *posterior_tables = self._read_tables(chunk_index, 1 + len(PosteriorTables._fields))
        metadata = table.schema.metadata
        forest = _core.Forest.from_newick(metadata[b"trees"].decode())
        return ChunkResult(
            Trees(forest.root_labels(), forest, metadata[b"unit"].decode()),
            _to_frame(table),
            [ColonyFailure(*failure) for failure in json.loads(metadata[b"failures"])],
            PosteriorTables(*posterior_tables),
        )

    def load_colony_table(self, chunk_index: int) -> pd.DataFrame:
        """Load only the table, which avoids the cost of parsing the trees."""
        return _to_frame(self._read_tables(chunk_index, 1)[0])

    def _read_tables(self, chunk_index: int, table_count: int) -> list[pa.Table]:
        with pa.OSFile(str(self._get_path(chunk_index))) as source:
            return [pa.ipc.open_stream(source).read_all() for _ in range(table_count)]

    def _get_path(self, chunk_index: int) -> Path:
        return self._directory / f"{chunk_index}.arrow"


def _to_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.replace_schema_metadata().to_pandas(use_threads=False)
    return frame
