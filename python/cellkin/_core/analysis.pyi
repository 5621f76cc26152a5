from collections.abc import Sequence
from typing import TypedDict, final

import numpy as np
from numpy.typing import NDArray

from cellkin._core import Forest, Job

type _FloatArray = NDArray[np.float64]

STATE_COUNT: int
OFFSET_COUNT: int
NEUTRAL_OFFSET: int

class _CompressedArrays(TypedDict):
    offsets: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: _FloatArray

class _GraphArrays(TypedDict):
    upper: _CompressedArrays
    degrees: _FloatArray
    colony_offsets: NDArray[np.int64]
    coefficients: _FloatArray

class _PassArrays(TypedDict):
    tables: _FloatArray
    jumps: _FloatArray
    draw_indices: NDArray[np.uint32]
    table_indices: NDArray[np.uint32]
    ages: _FloatArray
    cumulative_jumps: _FloatArray
    root_quantiles: _FloatArray

class _NeighborArrays(TypedDict):
    counts: NDArray[np.uint32]
    neighbors: NDArray[np.uint32]
    probabilities: _FloatArray
    distances: _FloatArray

class _ExpansionArrays(TypedDict):
    probabilities: _FloatArray
    labels: NDArray[np.uint8]
    times: _FloatArray

class _PartitionArrays(TypedDict):
    clades: NDArray[np.uint32]
    supports: _FloatArray

@final
class TreeDraws:
    def __new__(
        cls, point_estimates: Forest, trees: Forest, is_timed: bool | None, seed: int, job: Job
    ) -> TreeDraws: ...
    def compute_heights(self, job: Job) -> _FloatArray: ...
    def bin_splits(self, bin_count: int, job: Job) -> _FloatArray: ...
    def compute_mean_distances(self, job: Job) -> _FloatArray: ...
    def compute_local_branching_index(self, relative_scale: float, job: Job) -> _FloatArray: ...
    def compute_pair_distances(
        self, pairs: NDArray[np.uint32], offsets: Sequence[int], job: Job
    ) -> _FloatArray: ...
    def find_neighbors(
        self, is_included: NDArray[np.bool_], neighbor_counts: Sequence[int], job: Job
    ) -> _NeighborArrays: ...
    def detect_expansions(
        self, min_sizes: Sequence[int], prior_odds: float, job: Job
    ) -> _ExpansionArrays: ...
    def compute_log_likelihoods(self, passes: _PassArrays, job: Job) -> _FloatArray: ...
    def compute_offset_posteriors(self, passes: _PassArrays, job: Job) -> NDArray[np.float32]: ...
    def sum_shared_ancestry(
        self,
        labels: NDArray[np.uint32],
        label_count: int,
        permutation_count: int,
        size_exponent: float,
        job: Job,
    ) -> _FloatArray: ...
    def assign_clades(self, time: float | None, count: int | None, job: Job) -> _PartitionArrays: ...

def classify_lengths(trees: Forest, is_timed: bool | None) -> NDArray[np.uint8]: ...
def sum_triangles(upper: _CompressedArrays, job: Job) -> _FloatArray: ...
def compute_quadratic_forms(
    graph: _GraphArrays, features: _CompressedArrays, row_cells: NDArray[np.int32], job: Job
) -> _FloatArray: ...
