"""What `Counts` and `Characters` share: colonies of named cells, stored in flat arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from cellkin import _core
from cellkin._util.arrays import as_array, ensure_aligned, make_read_only
from cellkin._util.formatting import format_colony_count
from cellkin._util.list_cache import ListCache
from cellkin._util.names import get_name_buffers
from cellkin._util.validation import validate_instance, validate_names
from cellkin.errors import InputError
from cellkin.recording.annotations import encode_annotations
from cellkin.recording.blocks import ArrayBlock, densify_blocks, get_row_offsets, take_block_rows
from cellkin.recording.layout import RecordingLayout
from cellkin.recording.merging import concatenate_recordings
from cellkin.recording.metadata import align_metadata

# The number of synchronous divisions of each colony, if known.
type GenerationCounts = NDArray[np.uint32] | None


class Recording(ABC):
    """The immutable readout of any number of colonies. Its matrices are cells by sites.

    ``len(recording)`` is the number of colonies, iteration yields their names, and ``recording[colony]``
    selects one.
    """

    # The names of the matrices, as Rust takes them.
    ARRAY_NAMES: ClassVar[tuple[str, ...]]

    _layout: RecordingLayout
    _blocks: tuple[ArrayBlock, ...]

    @classmethod
    def from_blocks(cls, layout: RecordingLayout, blocks: Sequence[ArrayBlock]) -> Self:
        """Wrap validated blocks of the right dtype, without a copy."""
        recording = object.__new__(cls)
        recording._initialize(layout, blocks)
        return recording

    @classmethod
    def from_arrays(cls, layout: RecordingLayout, **arrays: NDArray[Any]) -> Self:
        """Wrap validated dense matrices of the right dtype, without a copy."""
        return cls.from_blocks(layout, [ArrayBlock.from_dense(arrays)])

    def _initialize(self, layout: RecordingLayout, blocks: Sequence[ArrayBlock]) -> None:
        self._layout = layout
        self._blocks = tuple(blocks)
        make_read_only(layout.offsets)
        for block in blocks:
            for array in block.arrays.values():
                make_read_only(array)

    def replace_data(self, layout: RecordingLayout, blocks: Sequence[ArrayBlock]) -> Self:
        """Create a recording with the same type and flags as this one."""
        return self.from_blocks(layout, blocks)

    @property
    def layout(self) -> RecordingLayout:
        """The internal description of the rows and columns."""
        return self._layout

    @property
    def blocks(self) -> tuple[ArrayBlock, ...]:
        """The internal storage of the matrices, in which colonies hold only their own sites."""
        return self._blocks

    @cached_property
    def arrays(self) -> Mapping[str, NDArray[Any]]:
        """The dense matrices by name, over the sites of all colonies."""
        dense = densify_blocks(self._blocks, len(self.sites))
        return {name: make_read_only(array) for name, array in dense.arrays.items()}

    @property
    def colonies(self) -> list[str]:
        """The names of the colonies."""
        return self._colony_name_cache.get_list(self._layout.colonies.to_pylist)

    @property
    def cells(self) -> list[str]:
        """The name of the cell in each row. Names are unique within a colony."""
        return self._cell_name_cache.get_list(self._layout.cells.to_pylist)

    @property
    def sites(self) -> tuple[str, ...]:
        """The name of the site in each column."""
        return self._layout.sites

    @property
    def offsets(self) -> NDArray[np.int64]:
        """The row offsets: colony ``c`` holds the rows ``offsets[c]:offsets[c + 1]``."""
        return self._layout.offsets

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The number of cells in each colony."""
        return np.diff(self.offsets)

    @property
    def metadata(self) -> pd.DataFrame:
        """One row per cell: `colony`, `cell`, and the other per-cell columns of the input."""
        return pd.concat([self._build_identifier_table(), self._layout.metadata], axis=1)

    def with_metadata(self, metadata: pd.DataFrame) -> Self:
        """Replace the cell metadata.

        Parameters
        ----------
        metadata
            One row per cell. Rows are joined by the `cell` column (and `colony`, if present) or by a text
            index. A table without cell names must have exactly one row per cell, in order.

        Returns
        -------
        Counts or Characters
            The same readout with the new metadata. Cells without a row get missing values and a warning.

        Raises
        ------
        InputError
            If no name matches, a cell is listed twice, or an unnamed table has the wrong length.

        Examples
        --------
        >>> recording = ck.Characters(pd.DataFrame({"r1": [1, 0]}, ["a", "b"]))
        >>> recording.with_metadata(pd.DataFrame({"cell": ["b", "a"], "x": [2, 1]})).metadata["x"].tolist()
        [1, 2]
        """
        aligned = align_metadata(
            validate_instance("metadata", metadata, pd.DataFrame), self._build_identifier_table()
        )
        return self.replace_data(replace(self._layout, metadata=aligned), self._blocks)

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the recording as a table in its file layout."""

    def select(self, colonies: Iterable[str]) -> Self:
        """Select colonies by name.

        Parameters
        ----------
        colonies
            The colony names, in the order of the result.

        Returns
        -------
        Counts or Characters

        Raises
        ------
        InputError
            If the recording has no such colony.

        Examples
        --------
        >>> ck.simulate.colonies(3).recording.select(["colony3", "colony1"]).colonies
        ['colony3', 'colony1']
        """
        names = dict.fromkeys(validate_names("colonies", colonies))
        try:
            return self.take([self._colony_indices[colony] for colony in names])
        except KeyError as error:
            raise InputError(f"the recording has no colony called {error.args[0]!r}") from None

    def take(self, positions: ArrayLike) -> Self:
        """Select colonies by index.

        Parameters
        ----------
        positions
            Distinct colony indices, in the order of the result.

        Returns
        -------
        Counts or Characters

        Raises
        ------
        InputError
            If an index is repeated or out of range.

        Examples
        --------
        >>> ck.simulate.colonies(3).recording.take([1]).colonies
        ['colony2']
        """
        indices = as_array("positions", positions)
        is_index_vector = indices.ndim == 1 and (indices.dtype.kind in "iu" or not indices.size)
        if (
            not is_index_vector
            or ((indices < 0) | (indices >= len(self))).any()
            or not pd.Index(indices).is_unique
        ):
            raise InputError(f"positions must be a list of distinct integers from 0 to {len(self) - 1:,}")
        indices = indices.astype(np.int64)
        source = self._layout
        cell_counts = source.offsets[indices + 1] - source.offsets[indices]
        offsets = np.concatenate([[0], np.cumsum(cell_counts)])
        rows = np.arange(offsets[-1]) + np.repeat(source.offsets[indices] - offsets[:-1], cell_counts)
        layout = replace(
            source,
            colonies=source.colonies.take(indices),
            offsets=offsets,
            cells=source.cells.take(rows),
            metadata=None if source.metadata is None else source.metadata.iloc[rows].reset_index(drop=True),
            ambiguous=_take_ambiguous_rows(source.ambiguous, rows),
        )
        return self.replace_data(layout, take_block_rows(self._blocks, self._block_row_offsets, rows))

    def densify(self) -> Self:
        """Return the same recording, stored as one block with every site."""
        return self.replace_data(self._layout, [ArrayBlock.from_dense(self.arrays)])

    def drop_absent_sites(self) -> Self:
        """Drop the sites that belong only to other colonies of the recording that this was selected from."""
        kept = np.unique(np.concatenate([block.site_indices for block in self._blocks]))
        if len(kept) == len(self.sites):
            return self
        sites = tuple(self.sites[index] for index in kept)
        layout = replace(
            self._layout,
            sites=sites,
            cassettes=_select_keys(self._layout.cassettes, sites),
            alleles=_select_keys(self._layout.alleles, sites),
        )
        blocks = [
            ArrayBlock(np.searchsorted(kept, block.site_indices), block.arrays) for block in self._blocks
        ]
        return self.replace_data(layout, blocks)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Concatenate recordings of distinct colonies.

        Parameters
        ----------
        parts
            Recordings of one type. Sites are matched by name, and so are named alleles.

        Returns
        -------
        Counts or Characters

        Examples
        --------
        >>> parts = [ck.Characters([[0, 1]], colony=name) for name in "xy"]
        >>> ck.Characters.concat(parts)
        <Characters: 2 colonies, 2 cells, 2 sites>
        """
        if len(parts) == 1:
            return parts[0]
        return parts[0].replace_data(*concatenate_recordings([(part.layout, part.blocks) for part in parts]))

    def _build_identifier_table(self) -> pd.DataFrame:
        colonies = self._layout.colonies.take(np.repeat(np.arange(len(self)), self.sizes))
        identifiers: pd.DataFrame = pa.table({"colony": colonies, "cell": self._layout.cells}).to_pandas()
        return identifiers

    @cached_property
    def _colony_indices(self) -> dict[str, int]:
        return {colony: index for index, colony in enumerate(self._layout.colonies.to_pylist())}

    @cached_property
    def _block_row_offsets(self) -> NDArray[np.int64]:
        return get_row_offsets(self._blocks)

    @cached_property
    def _colony_name_cache(self) -> ListCache:
        return ListCache()

    @cached_property
    def _cell_name_cache(self) -> ListCache:
        return ListCache()

    def __len__(self) -> int:
        return len(self._layout.colonies)

    def __iter__(self) -> Iterator[str]:
        return iter(self.colonies)

    def __contains__(self, colony: object) -> bool:
        return isinstance(colony, str) and colony in self._colony_indices

    def __getitem__(self, colony: str) -> Self:
        return self.select([colony])

    def __getstate__(self) -> dict[str, Any]:
        cached_names = {
            name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)
        }
        return {name: value for name, value in vars(self).items() if name not in cached_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of version 0.1.0 hold dense matrices.
        if "_tables" in state:
            state["_blocks"] = [ArrayBlock.from_dense(state.pop("_tables"))]
        vars(self).update(state)
        self._initialize(self._layout, self._blocks)

    def __repr__(self) -> str:
        shape = f"{format_colony_count(len(self))}, {self.offsets[-1]:,} cells, {len(self.sites):,} sites"
        return f"<{type(self).__name__}: {shape}>"


def to_core_batch(recording: Recording, generations: GenerationCounts = None) -> _core.Batch:
    """Copy `recording` into its Rust representation."""
    layout = recording.layout
    blocks = [
        ArrayBlock(ensure_aligned(block.site_indices), _align_arrays(block.arrays, recording.ARRAY_NAMES))
        for block in recording.blocks
    ]
    return _core.Batch(
        get_name_buffers(layout.colonies),
        ensure_aligned(layout.offsets),
        get_name_buffers(layout.cells),
        len(layout.sites),
        blocks,
        ensure_aligned(generations),
        encode_annotations(layout),
    )


def _align_arrays(arrays: Mapping[str, NDArray[Any]], names: Iterable[str]) -> dict[str, Any]:
    return {name: ensure_aligned(arrays.get(name)) for name in names}


def _take_ambiguous_rows(ambiguous: pd.DataFrame | None, rows: NDArray[np.intp]) -> pd.DataFrame | None:
    if ambiguous is None:
        return None
    new_rows = pd.Index(rows).get_indexer(pd.Index(ambiguous["row"]))
    selected = ambiguous.assign(row=new_rows)[new_rows >= 0]
    return selected.reset_index(drop=True) if len(selected) else None


def _select_keys[Value](mapping: Mapping[str, Value] | None, keys: Iterable[str]) -> dict[str, Value] | None:
    return None if mapping is None else {key: mapping[key] for key in keys if key in mapping}
