"""The results of the posterior besides the trees: one table of clades, one of cells, and the stored draws."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellkin import _core
from cellkin.recording import Recording

CLADE_SCHEMA = pa.schema(
    [
        ("colony", pa.large_string()),
        ("node", pa.int64()),
        ("cells", pa.int64()),
        *(
            (name, pa.float64())
            for name in ("support", "transfer_support", "time", "time_lower", "time_upper")
        ),
    ]
)
CELL_SCHEMA = pa.schema(
    [
        *((name, pa.large_string()) for name in ("colony", "cell")),
        *((name, pa.float64()) for name in ("doublet_probability", "outlier_probability")),
    ]
)
DRAW_SCHEMA = pa.schema([("colony", pa.large_string()), ("draws", pa.large_binary())])

# The limit on the encoded draws of one run, before compression.
MAX_STORED_DRAW_BYTES = 256 << 20
# A draw takes two bytes per cell for the heights, and a leaf index of one to four bytes.
_MAX_BYTES_PER_DRAWN_CELL = 6


class PosteriorTables(NamedTuple):
    """Three tables in the order of the colonies. The fields are named after those of `Reconstruction`."""

    clade_table: pa.Table = CLADE_SCHEMA.empty_table()
    cell_table: pa.Table = CELL_SCHEMA.empty_table()
    stored_draws: pa.Table = DRAW_SCHEMA.empty_table()

    @classmethod
    def from_core(cls, recording: Recording, columns: _core.posterior._Tables) -> Self:
        """Convert the output of Rust for `recording`, which identifies colonies and cells by index."""
        colonies = pa.array(recording.colonies, pa.large_string())
        clades = dict(columns["clades"])
        cells = dict(columns["cells"])
        rows = cells.pop("row")
        cell_colonies = colonies.take(recording.offsets.searchsorted(rows, "right") - 1)
        cell_names = pa.array(recording.cells if len(rows) else [], pa.large_string()).take(rows)
        colony_names = recording.colonies
        draws = [{"colony": colony_names[index], "draws": encoded} for index, encoded in columns["draws"]]
        return cls(
            pa.table({**clades, "colony": colonies.take(clades["colony"])}, CLADE_SCHEMA),
            pa.table({**cells, "colony": cell_colonies, "cell": cell_names}, CELL_SCHEMA),
            pa.Table.from_pylist(draws, DRAW_SCHEMA),
        )

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(pa.concat_tables, zip(*parts, strict=True)))

    def to_field_values(self) -> dict[str, pd.DataFrame | pa.Table]:
        """Return the tables that have rows, by name and in the types of the fields of `Reconstruction`."""
        return {
            name: table if name == "stored_draws" else table.to_pandas(use_threads=False)
            for name, table in self._asdict().items()
            if len(table)
        }


def compute_max_stored_draws(cell_count: int) -> int:
    """Compute the number of draws per colony that a run of `cell_count` cells can store."""
    affordable_count = MAX_STORED_DRAW_BYTES // (_MAX_BYTES_PER_DRAWN_CELL * max(cell_count, 1))
    return min(affordable_count, _core.posterior.MAX_STORED_DRAWS)


def select_stored_draws(stored_draws: pa.Table, colonies: Collection[str]) -> pa.Table:
    return stored_draws.filter(pc.is_in(stored_draws["colony"], pa.array(colonies, pa.large_string())))
