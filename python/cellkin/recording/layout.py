"""The rows and columns of a recording, and what is known about them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cellkin._util.arrays import as_array
from cellkin._util.names import NameArray, as_name_array, get_natural_sort_key
from cellkin.errors import InputError, ResourceLimitError

DEFAULT_COLONY = "colony"
MAX_ENTRIES = 1_000_000_000


@dataclass(frozen=True, eq=False)
class RecordingLayout:
    """Colony ``c`` holds the rows ``offsets[c]:offsets[c + 1]``. Rows are cells, and columns are sites."""

    colonies: NameArray
    offsets: NDArray[np.int64]
    cells: NameArray
    sites: tuple[str, ...]
    # One row per cell.
    metadata: pd.DataFrame | None = None
    # The cassette of each site that has a known one. The sites of a cassette are in the order of `sites`.
    cassettes: Mapping[str, str] | None = None
    # The sorted allele names of each site that was read as text. State ``k`` is the name at index ``k - 1``.
    alleles: Mapping[str, tuple[str, ...]] | None = None
    # The columns ``row, site, state``: one row per candidate of an ambiguous entry, whose state is missing.
    ambiguous: pd.DataFrame | None = None


def merge_sites(layouts: Sequence[RecordingLayout]) -> tuple[str, ...]:
    """Return the union. Sorted lists merge to a sorted list, so no colony's order depends on the others."""
    distinct_lists = dict.fromkeys(layout.sites for layout in layouts)
    sites = tuple(dict.fromkeys(site for site_list in distinct_lists for site in site_list))
    if len(distinct_lists) == 1:
        return sites
    # An allele table is sorted by integration, and keeps the order of its columns within each.
    cassettes = merge_cassettes(layouts)
    keys: list[Callable[[str], Any]] = [get_natural_sort_key]
    if len(cassettes) == len(sites):
        keys.insert(0, cassettes.__getitem__)
    for key in keys:
        if all(list(order) == sorted(order, key=key) for order in distinct_lists):
            return tuple(sorted(sites, key=key))
    return sites


def merge_cassettes(layouts: Sequence[RecordingLayout]) -> dict[str, str]:
    return {site: name for layout in layouts for site, name in (layout.cassettes or {}).items()}


def merge_metadata(layouts: Sequence[RecordingLayout]) -> pd.DataFrame | None:
    if all(layout.metadata is None for layout in layouts):
        return None
    frames = [
        pd.DataFrame(index=range(len(layout.cells))) if layout.metadata is None else layout.metadata
        for layout in layouts
    ]
    return pd.concat(frames, ignore_index=True)


def build_single_colony_layout(
    name: str, matrix: ArrayLike | pd.DataFrame, colony: str
) -> tuple[RecordingLayout, NDArray[Any]]:
    """Return the layout and the values of a matrix. The cells and sites of an array are "0", "1", ..."""
    values = as_array(name, matrix)
    if values.ndim != 2 or 0 in values.shape:
        raise InputError(f"{name} must be a matrix of cells by sites; got shape {values.shape}")
    axes = matrix.axes if isinstance(matrix, pd.DataFrame) else [range(size) for size in values.shape]
    cells, sites = ([str(label) for label in axis] for axis in axes)
    for axis_name, labels in (("cells", cells), ("sites", sites)):
        if len(set(labels)) < len(labels):
            duplicate = labels[int(pd.Index(labels).duplicated().argmax())]
            raise InputError(f"two {axis_name} of {name} are called {duplicate!r}; give each a unique name")
    offsets = np.array([0, len(cells)], np.int64)
    return RecordingLayout(as_name_array([colony]), offsets, as_name_array(cells), tuple(sites)), values


def check_size_limit(
    source: str, cell_count: int, site_count: int, hint: str = "select fewer colonies"
) -> None:
    if cell_count * site_count > MAX_ENTRIES:
        raise ResourceLimitError(
            f"{source}: "
            f"{cell_count:,} cells by {site_count:,} sites is more than {MAX_ENTRIES:,} entries; {hint}"
        )


def validate_entries(
    layout: RecordingLayout, is_invalid: NDArray[np.bool_], values: NDArray[Any], problem: str
) -> None:
    """Raise for the first invalid entry of a cells-by-sites matrix. `problem` has ``{}`` for its value."""
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        location = f"cell {layout.cells[row].as_py()!r}, site {layout.sites[column]!r}"
        raise InputError(f"{location}: {problem.format(values[row, column])}")
