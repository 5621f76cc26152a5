# Each dictionary mirrors a type or enum variant in rust/core/src/simulate, which documents its fields.

from typing import Any, Literal, TypedDict, type_check_only

import numpy as np
from numpy.typing import NDArray

from cellkin._core import Forest, Job, Tree

@type_check_only
class SynchronousModel(TypedDict):
    kind: Literal["synchronous"]
    generation_count: int

@type_check_only
class CellCycleModel(TypedDict):
    kind: Literal["cell_cycles"]
    shape: float
    death_probability: float
    growth_sd: float
    duration: float | None
    max_cell_count: int | None

@type_check_only
class SparseTreeModel(TypedDict):
    kind: Literal["sparse"]
    leaf_count: int
    branching_rate: float
    target_depth: float | None

@type_check_only
class FixedTreeModel(TypedDict):
    kind: Literal["fixed"]
    trees: Forest

type GenealogyModel = SynchronousModel | CellCycleModel | SparseTreeModel | FixedTreeModel

@type_check_only
class CellLossModel(TypedDict):
    missing_count: int
    loss_probability: float

@type_check_only
class RateVariation(TypedDict):
    within_colony_cv: float
    between_colony_cv: float

@type_check_only
class RecorderModel(TypedDict):
    edit_rates: list[float]
    barcode_count: int
    outcome_cdf: list[float]
    cassette_size: int
    silencing_rate: float
    deletion_probability: float
    is_ordered: bool
    rate_variations: list[RateVariation]
    is_stochastic: bool

@type_check_only
class CallErrorModel(TypedDict):
    kind: Literal["calls"]
    dropout_probability: float
    misread_probability: float
    doublet_probability: float
    ambiguity_probability: float

@type_check_only
class BarcodeExpression(TypedDict):
    mean: float
    shape: float
    between_colony_cv: float

@type_check_only
class SmFishModel(TypedDict):
    kind: Literal["smfish"]
    expression: list[BarcodeExpression]
    intact_colocalization: float
    collapsed_colocalization: float
    max_count: int

type ReadoutModel = CallErrorModel | SmFishModel

@type_check_only
class AssayModel(TypedDict):
    recorder: RecorderModel
    readout: ReadoutModel

@type_check_only
class ExperimentModel(TypedDict):
    genealogy: GenealogyModel
    cell_loss: CellLossModel
    assay: AssayModel | None

@type_check_only
class SimulatedCounts(TypedDict):
    kind: Literal["counts"]
    total: NDArray[np.uint32]
    colocalized: NDArray[np.uint32]

@type_check_only
class SimulatedCharacters(TypedDict):
    kind: Literal["characters"]
    states: NDArray[np.int32]

@type_check_only
class SimulatedColonies(TypedDict):
    trees: Forest
    cell_counts: NDArray[np.uint32]
    mean_edit_counts: NDArray[np.float64]
    marked_clade_fractions: NDArray[np.float64]
    is_doublet: NDArray[np.bool_]
    alternative_states: NDArray[np.int32]
    cell_name_bytes: NDArray[np.uint8]
    cell_name_ends: NDArray[np.unsignedinteger[Any]]
    readout: SimulatedCounts | SimulatedCharacters | None

def count_named_leaves(tree: Tree) -> int | None: ...
def simulate_colonies(
    experiment: ExperimentModel, *, start_index: int, stop_index: int, seed: int, job: Job
) -> SimulatedColonies: ...
