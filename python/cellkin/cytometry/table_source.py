"""The channels of an exported table with one row per event."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.cytometry.channels import ChannelName
from cellkin.cytometry.fcs.source import EventSelection
from cellkin.tables.table import Table


class TableSource:
    """A table of linear values, which has no acquisition metadata."""

    def __init__(self, table: Table, file: Path | None) -> None:
        self._table = table
        self.file = file
        self.location = "the DataFrame" if file is None else str(file)
        self.keywords: Mapping[str, str] = {}
        self.notes: tuple[str, ...] = ()
        self.channels = tuple(map(ChannelName.from_column_name, table.columns))
        self.event_count = len(table)

    def get_voltage(self, channel_index: int) -> float:
        return 0.0

    def compute_saturation_mask(
        self, channel_index: int, selection: EventSelection = slice(None)
    ) -> NDArray[np.bool_]:
        return np.zeros(self.event_count, bool)[selection]

    def read_values(self, channel_index: int) -> FloatArray:
        return self._table.parse_floats(self._table.columns[channel_index])


def parse_intensity_column(table: Table, column: str) -> FloatArray:
    """Parse `column` without its trailing blanks. Any other blank is an error."""
    values = table.parse_floats(column, missing=True)
    is_blank = np.isnan(values)
    event_count = len(values) - int(is_blank[::-1].argmin())
    if is_blank[:event_count].any():
        table.raise_row_error(int(is_blank.argmax()), f"{column} is blank, but must be a number")
    return values[:event_count]
