from typing import Protocol, TypedDict

import numpy as np
from numpy.typing import NDArray

from cellkin._core import Batch, Forest, Job
from cellkin._core.posterior import _Model

type _FloatArray = NDArray[np.float64]

TIME_BIN_COUNT: int

class _Trait(Protocol):
    @property
    def emissions(self) -> _FloatArray: ...
    @property
    def observations(self) -> NDArray[np.uint32]: ...
    @property
    def is_allowed(self) -> NDArray[np.bool_]: ...
    @property
    def founder_state(self) -> int | None: ...

class _Settings(Protocol):
    @property
    def burn_in_sweeps(self) -> int: ...
    @property
    def draw_count(self) -> int: ...
    @property
    def thinning_interval(self) -> int: ...
    @property
    def returns_trees(self) -> bool: ...
    @property
    def seed(self) -> int: ...
    @property
    def cells_per_sweep(self) -> int: ...

class _TraitDrawArrays(TypedDict):
    run_count: int
    rates: _FloatArray
    timed_counts: NDArray[np.uint32]
    first_times: _FloatArray
    founder_counts: NDArray[np.uint32]
    weights: _FloatArray
    transition_counts: NDArray[np.uint32]
    node_probabilities: NDArray[np.float32]
    plasticities: _FloatArray
    path_counts: _FloatArray
    tree_counts: NDArray[np.uintp]
    uninformed_tree_counts: NDArray[np.uintp]
    trees: Forest
    uninformed_trees: Forest

class _BrownianArrays(TypedDict):
    squared_contrast_sum: float
    log_variance_sum: float
    means: _FloatArray
    variances: _FloatArray

def sample_on_fixed_trees(
    trees: Forest,
    colony_names: list[str],
    branch_lengths: _FloatArray,
    is_discrete: bool,
    discrete_trait: _Trait,
    settings: _Settings,
    job: Job,
) -> _TraitDrawArrays: ...
def sample_on_topologies(
    trees: Forest, colony_names: list[str], discrete_trait: _Trait, settings: _Settings, job: Job
) -> _TraitDrawArrays: ...
def sample_with_trees(
    batch: Batch,
    model: _Model,
    point_estimates: Forest,
    topologies: Forest | None,
    discrete_trait: _Trait,
    settings: _Settings,
    job: Job,
) -> _TraitDrawArrays: ...
def compute_brownian_posterior(
    point_estimates: Forest, trees: Forest | None, values: _FloatArray, rate: float, noise: float, job: Job
) -> _BrownianArrays: ...
