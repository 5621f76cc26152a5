from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

from cellkin._core import Batch, Forest, Job, Tree, _Estimates
from cellkin._core.compare import _ScoreColumns

@final
class CostModel:
    @staticmethod
    def new_irreversible() -> CostModel: ...
    @staticmethod
    def new_fitch() -> CostModel: ...
    @staticmethod
    def from_matrix(rows: Sequence[Sequence[float]]) -> CostModel: ...

@final
class OptimalityMethod:
    @staticmethod
    def new_parsimony(costs: CostModel, *, is_binary: bool) -> OptimalityMethod: ...
    @staticmethod
    def new_least_squares() -> OptimalityMethod: ...
    def estimate_trees(
        self, batch: Batch, job: Job, *, seed: int, replicate_count: int | None
    ) -> _Estimates: ...
    def find_tied_trees(self, batch: Batch, job: Job, *, seed: int) -> list[Forest]: ...
    def score_tied_trees(self, batch: Batch, true_trees: Forest, job: Job, *, seed: int) -> _ScoreColumns: ...

def compute_score(tree: Tree, batch: Batch, costs: CostModel, job: Job) -> float: ...
def reconstruct_ancestral_states(
    tree: Tree, batch: Batch, costs: CostModel, job: Job
) -> NDArray[np.int32]: ...
