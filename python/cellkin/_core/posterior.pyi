from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypedDict, final

import numpy as np
from numpy.typing import NDArray

from cellkin._core import Batch, Forest, Job, _Estimates

DEFAULT_MAX_DISAGREEMENT: float
MAX_EXACT_GENERATIONS: int
MAX_INTEGRATIONS: int
MAX_STORED_DRAWS: int
MAX_TRANSCRIPTS: int
MAX_UNPARTITIONED_CELLS: int

type _StateFrequencies = Sequence[tuple[int, float]]

class _ParameterSpec(TypedDict):
    name: str
    scope: str
    default: float
    lower_bound: float
    upper_bound: float
    neutral: float | None
    prior: str
    prior_scale: float
    description: str

class _Site(Protocol):
    @property
    def rate(self) -> float: ...
    @property
    def integrations(self) -> int: ...
    @property
    def outcomes(self) -> _StateFrequencies: ...
    @property
    def misread_calls(self) -> _StateFrequencies: ...

class _Model(TypedDict):
    site_model: str
    parameters: Mapping[str, float]
    sites: Sequence[_Site]
    emissions: NDArray[np.float32] | None

class _SamplerSettings(Protocol):
    @property
    def chain_count(self) -> int | None: ...
    @property
    def burn_in_sweeps(self) -> int | None: ...
    @property
    def sampling_sweeps(self) -> int | None: ...
    @property
    def thinning_interval(self) -> int | None: ...
    @property
    def max_disagreement(self) -> float | None: ...

class _Posterior(TypedDict):
    model: _Model
    sampler: _SamplerSettings | None
    topologies: Forest | None
    seed: int

class _Tables(TypedDict):
    clades: dict[str, NDArray[Any]]
    cells: dict[str, NDArray[Any]]
    draws: list[tuple[int, bytes]]

class _SamplerStatistics(TypedDict):
    disagreement: float
    has_converged: bool
    sweep_count: int
    acceptance_rates: dict[str, float]
    log_likelihoods: list[NDArray[np.float64]]

class _TreeDraws(TypedDict):
    tree_counts: NDArray[np.int64]
    forest: Forest
    weights: NDArray[np.float64]
    statistics: list[_SamplerStatistics | None]

class _SiteEstimate(TypedDict):
    rate: float
    integrations: int
    outcomes: _StateFrequencies
    misread_calls: _StateFrequencies

class _ModelEstimate(TypedDict):
    parameters: dict[str, float]
    sites: list[_SiteEstimate]

class _AncestralStates(TypedDict):
    row_counts: NDArray[np.int64]
    nodes: NDArray[np.uint32]
    site_indices: NDArray[np.uint32]
    states: NDArray[np.int32]
    probabilities: NDArray[np.float32]

@final
class SubproblemWorker:
    def solve_subproblem(self, subproblem: bytes) -> bytes: ...

def create_subproblem_worker(batch: Batch, posterior: _Posterior, job: Job) -> SubproblemWorker: ...
def get_parameter_specs() -> list[_ParameterSpec]: ...
def get_site_model_names() -> list[str]: ...
def rescale_counts(
    total: NDArray[np.uint32], colocalized: NDArray[np.uint32]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
def estimate_trees(
    batch: Batch, posterior: _Posterior, is_binary: bool, max_stored_draws: int, job: Job
) -> tuple[_Estimates, _Tables]: ...
def sample_trees(
    batch: Batch, posterior: _Posterior, draw_count: int, encoded_draws: dict[int, bytes], job: Job
) -> _TreeDraws: ...
def compute_log_evidence(batch: Batch, model: _Model, job: Job) -> float: ...
def estimate_model(
    batch: Batch,
    initial_model: _Model,
    fixed_names: Sequence[str],
    has_shared_alphabet: bool,
    seed: int,
    job: Job,
) -> _ModelEstimate: ...
def infer_ancestral_states(
    batch: Batch, model: _Model, trees: Forest, is_timed: bool, job: Job
) -> _AncestralStates: ...
