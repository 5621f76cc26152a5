from typing import Protocol, TypedDict, final

import numpy as np
from numpy.typing import NDArray

from cellkin._core import Forest, Job

type _FloatArray = NDArray[np.float64]

MIN_TRANSITION_PROBABILITY: float

class _HiddenMarkovArrays(TypedDict):
    transitions: _FloatArray
    emissions: _FloatArray
    observations: NDArray[np.uint32]

class _TreeSampleArrays(Protocol):
    @property
    def offsets(self) -> NDArray[np.int64]: ...
    @property
    def forest(self) -> Forest: ...
    @property
    def weights(self) -> _FloatArray: ...

class _GradientArrays(TypedDict):
    log_likelihood: float
    transitions: _FloatArray
    emissions: _FloatArray

class _StateProbabilityArrays(TypedDict):
    cells: _FloatArray
    nodes: _FloatArray
    efficiencies: _FloatArray

class _TreeDrawArrays(TypedDict):
    parents: NDArray[np.int64]
    branch_indices: NDArray[np.uint32]
    cell_indices: NDArray[np.int64]
    weights: _FloatArray

@final
class HiddenMarkovForest:
    def __new__(cls) -> HiddenMarkovForest: ...
    def add_colonies(
        self,
        point_estimates: Forest,
        samples: _TreeSampleArrays,
        job: Job,
        *,
        time_scale: float,
        uses_lengths: bool,
        is_reweighted: bool,
    ) -> None: ...
    def branch_lengths(self) -> _FloatArray: ...
    def ends_in_division(self) -> NDArray[np.bool_]: ...
    def node_count(self) -> int: ...
    def draw_trees(self, model: _HiddenMarkovArrays, draw_count: int, job: Job) -> _TreeDrawArrays: ...
    def compute_gradient(self, model: _HiddenMarkovArrays, job: Job) -> _GradientArrays: ...
    def compute_state_probabilities(
        self, model: _HiddenMarkovArrays, job: Job
    ) -> _StateProbabilityArrays: ...
