from typing import Any

from numpy.typing import NDArray

from cellkin._core import Batch, Forest, Job, _Estimates

MAX_ROWS: int

def join_matrices(matrices: NDArray[Any], names: list[str], average: bool, seed: int, job: Job) -> Forest: ...
def reconstruct_colonies(
    batch: Batch, method: str, metric: str, binary: bool, replicates: int | None, seed: int, job: Job
) -> _Estimates: ...
