import numpy as np
from numpy.typing import NDArray

from cellkin._core import Batch, Job

def fill_distance_matrix(batch: Batch, metric: str, square: NDArray[np.float64], job: Job) -> None: ...
