"""MEMOIR's readout: the transcripts of each barcode, and how many colocalize with an intact scratchpad."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cellkin.errors import InputError
from cellkin.recording.base import Recording
from cellkin.recording.blocks import ArrayBlock
from cellkin.recording.layout import (
    DEFAULT_COLONY,
    RecordingLayout,
    build_single_colony_layout,
    validate_entries,
)
from cellkin.recording.parsers.detection import parse_frame
from cellkin.recording.parsers.options import ReadOptions
from cellkin.recording.symbols import MAX_COUNT


class Counts(Recording):
    """Transcript counts of barcoded scratchpads.

    Parameters
    ----------
    total
        The cells-by-barcodes matrix of transcript counts of one colony.
    colocalized
        How many of those transcripts colocalize with an intact scratchpad. Two DataFrames are aligned by
        name.
    colony
        The name of the colony.

    Raises
    ------
    InputError
        If a count is not an integer from 0 to a million, or `colocalized` exceeds `total`.

    References
    ----------
    Frieda et al. (2017). Synthetic recording and in situ readout of lineage information in single cells.

    Examples
    --------
    >>> ck.Counts([[10, 4], [8, 6]], [[9, 0], [1, 0]])
    <Counts: 1 colony, 2 cells, 2 sites>
    """

    ARRAY_NAMES: ClassVar[tuple[str, ...]] = ("total", "colocalized")

    def __init__(
        self,
        total: ArrayLike | pd.DataFrame,
        colocalized: ArrayLike | pd.DataFrame,
        *,
        colony: str = DEFAULT_COLONY,
    ) -> None:
        layout, total_counts = build_single_colony_layout("total", total, colony)
        colocalized_layout, colocalized_counts = build_single_colony_layout(
            "colocalized", colocalized, colony
        )
        if total_counts.shape != colocalized_counts.shape:
            raise InputError(
                f"total has shape {total_counts.shape} but colocalized has shape {colocalized_counts.shape}; "
                "they must be equal"
            )
        if isinstance(total, pd.DataFrame) and isinstance(colocalized, pd.DataFrame):
            rows = pd.Index(colocalized_layout.cells.to_pylist()).get_indexer(
                pd.Index(layout.cells.to_pylist())
            )
            columns = pd.Index(colocalized_layout.sites).get_indexer(pd.Index(layout.sites))
            if min(rows.min(), columns.min()) < 0:
                raise InputError("total and colocalized must name the same cells and the same barcodes")
            colocalized_counts = colocalized_counts[np.ix_(rows, columns)]
        elif isinstance(colocalized, pd.DataFrame):
            layout = colocalized_layout
        arrays = {
            "total": _validate_counts("total", total_counts, layout),
            "colocalized": _validate_counts("colocalized", colocalized_counts, layout),
        }
        problem = "colocalized ({}) is above total; check whether the two are swapped"
        validate_entries(layout, arrays["colocalized"] > arrays["total"], arrays["colocalized"], problem)
        self._initialize(layout, [ArrayBlock.from_dense(arrays)])

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, *, sites: Sequence[str] | None = None, colony_column: str | None = None
    ) -> Counts:
        """Parse a table with one row per cell and barcode.

        Parameters
        ----------
        frame
            The columns `cell`, `barcode`, `total`, `colocalized`, and optionally `colony`.
        sites, colony_column
            As in `read_recording`.

        Returns
        -------
        Counts

        Raises
        ------
        InputError
            If a column is absent, a count is invalid, or a cell and barcode are listed twice.

        Examples
        --------
        >>> frame = pd.DataFrame({"cell": ["a", "b"], "barcode": "bc1", "total": 5, "colocalized": [5, 0]})
        >>> ck.Counts.from_frame(frame).colocalized.tolist()
        [[5], [0]]
        """
        parsed = parse_frame(frame, ReadOptions.from_arguments(None, sites, colony_column), is_counts=True)
        return cls.from_blocks(parsed.layout, parsed.blocks)

    @property
    def total(self) -> NDArray[np.uint32]:
        """The transcript count of each cell and barcode."""
        return self.arrays["total"]

    @property
    def colocalized(self) -> NDArray[np.uint32]:
        """The number of those transcripts that colocalize with an intact scratchpad."""
        return self.arrays["colocalized"]

    def list_observed_entries(self) -> tuple[NDArray[np.intp], NDArray[np.uint32], NDArray[np.uint32]]:
        """Return the barcode index, total count and colocalized count of each entry that has a transcript."""
        entries = []
        for block in self.blocks:
            observed = np.nonzero(block.arrays["total"])
            entries.append(
                (
                    block.site_indices[observed[1]],
                    *(block.arrays[name][observed] for name in self.ARRAY_NAMES),
                )
            )
        barcodes, total, colocalized = map(np.concatenate, zip(*entries, strict=True))
        return barcodes, total, colocalized

    def to_frame(self) -> pd.DataFrame:
        """Return the recording with one row per cell and barcode, which `Counts.from_frame` reads.

        Returns
        -------
        pandas.DataFrame
            `colony`, `cell`, `barcode`, `total`, `colocalized`, and the metadata.

        Examples
        --------
        >>> ck.Counts([[10]], [[9]]).to_frame()
           colony cell barcode  total  colocalized
        0  colony    0       0     10            9
        """
        widths = np.concatenate([np.full(block.row_count, len(block.site_indices)) for block in self.blocks])
        frame = self.metadata.iloc[np.repeat(np.arange(len(widths)), widths)].reset_index(drop=True)
        site_indices = np.concatenate([np.tile(block.site_indices, block.row_count) for block in self.blocks])
        frame.insert(2, "barcode", np.array(self.sites, object)[site_indices])
        for position, name in enumerate(self.ARRAY_NAMES, 3):
            counts = np.concatenate([block.arrays[name].ravel() for block in self.blocks])
            frame.insert(position, name, counts.astype(np.int64))
        return frame


def _validate_counts(name: str, values: NDArray[Any], layout: RecordingLayout) -> NDArray[np.uint32]:
    numbers = values
    if values.dtype.kind not in "iuf":
        numbers = pd.to_numeric(pd.Series(values.ravel()), errors="coerce").to_numpy(float, na_value=np.nan)
        numbers = numbers.reshape(values.shape)
    is_valid = (numbers >= 0) & (numbers <= MAX_COUNT) & (numbers == np.round(numbers))
    problem = f"{name} is {{}}; give raw counts, as integers from 0 to {MAX_COUNT:,}"
    validate_entries(layout, ~is_valid, values, problem)
    return numbers.astype(np.uint32)
