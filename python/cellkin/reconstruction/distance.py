"""Pairwise distances between the cells of a colony."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray, make_read_only
from cellkin._util.resources import create_job, require_memory
from cellkin._util.validation import validate_choice
from cellkin.errors import InputError, ResourceLimitError
from cellkin.recording import MISSING, Characters, Counts, Recording, to_core_batch

# The first metric of each type of recording is its default.
COUNT_METRICS = ("barcode",)
CHARACTER_METRICS = ("weighted-hamming", "hamming")

# A square float64 matrix of this size takes 5 GB.
MAX_CELL_COUNT = 25_000


@dataclass(frozen=True, eq=False, repr=False)
class Distances:
    """The distance matrix of one colony. It supports `numpy.asarray` and array indexing.

    Attributes
    ----------
    matrix
        The symmetric distances, of shape ``(len(cells), len(cells))``.
    cells
        The cell names, in the order of the rows and columns.
    metric
        The name of the metric.

    Examples
    --------
    >>> distances = ck.distances(ck.Characters([[1, 0], [1, 2]]))
    >>> distances
    <Distances between 2 cells, metric: weighted-hamming>
    >>> float(distances[0, 1])
    0.5
    """

    matrix: FloatArray
    cells: tuple[str, ...]
    metric: str
    # Whether each site of each cell was observed, of shape (cells, sites).
    _observed: NDArray[np.bool_] = field(repr=False)

    @cached_property
    def nothing_in_common(self) -> NDArray[np.bool_]:
        """The mask of the pairs of cells that share no observed site, and whose distance is imputed."""
        patterns, pattern_indices = np.unique(self._observed, axis=0, return_inverse=True)
        indicators = patterns.astype(np.float32)
        shared_site_counts = indicators @ indicators.T
        cell_pairs = np.ix_(pattern_indices.ravel(), pattern_indices.ravel())
        is_disjoint: NDArray[np.bool_] = (shared_site_counts == 0)[cell_pairs]
        np.fill_diagonal(is_disjoint, False)
        return make_read_only(is_disjoint)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `matrix`."""
        return self.matrix.shape

    def to_frame(self) -> pd.DataFrame:
        """Convert the matrix to a labeled table.

        Returns
        -------
        pandas.DataFrame
            The distances, with the cell names as the index and the columns.

        Examples
        --------
        >>> ck.distances(ck.Characters([[1, 0], [1, 2]])).to_frame()
             0    1
        0  0.0  0.5
        1  0.5  0.0
        """
        return pd.DataFrame(self.matrix, index=list(self.cells), columns=list(self.cells))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.matrix, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.matrix[index]

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        return f"<Distances between {len(self):,} cells, metric: {self.metric}>"


def distances(recording: Recording, *, metric: str | None = None, threads: int | None = None) -> Distances:
    """Compute the distance between each pair of cells of one colony, over the sites observed in both.

    Parameters
    ----------
    recording
        `Counts` or `Characters` of exactly one colony, with at most 25,000 cells.
    metric
        For counts, ``"barcode"``: the expected absolute difference in the colocalized fraction of each
        barcode, averaged with the smaller transcript count as the weight. For characters,
        ``"weighted-hamming"`` (default): edits per site, so that two different edits count twice; or
        ``"hamming"``: the fraction of sites that differ.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    Distances
        The square matrix. A pair with no jointly observed site gets the mean of the colony's positive
        distances, or 1 if there are none, and is marked in `nothing_in_common`.

    Raises
    ------
    InputError
        If `recording` does not have exactly one colony, `metric` does not apply to it, or the matrix
        exceeds the size limit or the available memory.

    References
    ----------
    Frieda et al. (2017), doi:10.1038/nature20777, supplementary methods 1, for the barcode distance.

    Examples
    --------
    >>> recording = ck.Characters([[1, 0], [2, 0]])
    >>> [float(ck.distances(recording, metric=name)[0, 1]) for name in ("weighted-hamming", "hamming")]
    [1.0, 0.5]
    """
    if not isinstance(recording, Counts | Characters):
        raise InputError(f"recording must be Counts or Characters; got {type(recording).__name__}")
    if len(recording) != 1:
        raise InputError(f"recording must have one colony; got {len(recording):,}; pass recording[colony]")
    metric = resolve_metric(recording, metric)
    cell_count = int(recording.sizes[0])
    if cell_count > MAX_CELL_COUNT:
        raise ResourceLimitError(
            f"recording must have at most {MAX_CELL_COUNT:,} cells for a square matrix; got {cell_count:,}; "
            "reconstruct does not need this matrix"
        )
    require_memory(f"the distance matrix of {cell_count:,} cells", np.float64().itemsize * cell_count**2)
    matrix = np.empty((cell_count, cell_count))
    _core.distance.fill_distance_matrix(
        to_core_batch(recording.densify()), metric, matrix, create_job(threads)
    )
    is_observed = recording.total > 0 if isinstance(recording, Counts) else recording.states != MISSING
    return Distances(matrix, tuple(recording.cells), metric, is_observed)


def resolve_metric(recording: Recording, metric: str | None) -> str:
    """Validate `metric` for the type of `recording`, or return the default of that type."""
    choices = COUNT_METRICS if isinstance(recording, Counts) else CHARACTER_METRICS
    if metric is None:
        return choices[0]
    return validate_choice(f"metric for {type(recording).__name__}", metric, choices)
