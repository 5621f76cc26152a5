"""Neighbor joining against anjl's fastest algorithm, with equal thread counts."""

from typing import NamedTuple

import anjl
import numba
import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import cellkin as ck


class RecorderParameters(NamedTuple):
    site_count: int
    outcome_count: int
    edit_probability: float


RECORDERS = {"noisy": RecorderParameters(60, 20, 0.08), "ties": RecorderParameters(20, 3, 0.06)}
NOISE_AMPLITUDE = 0.05


def simulate_states(cell_count, recorder, rng):
    """Simulate irreversible edits on a synchronous tree, and sample at most half of its leaves."""
    states = np.zeros((1, recorder.site_count), np.int32)
    while len(states) < 2 * cell_count:
        states = np.repeat(states, 2, axis=0)
        is_edited = (states == 0) & (rng.random(states.shape) < recorder.edit_probability)
        states[is_edited] = rng.integers(1, recorder.outcome_count + 1, is_edited.sum())
    return rng.permutation(states)[:cell_count]


def generate_condensed_matrix(matrix_type, cell_count):
    rng = np.random.default_rng(cell_count)
    if matrix_type == "points":
        return pdist(rng.normal(size=(cell_count, 10))).astype(np.float32)
    distances = pdist(simulate_states(cell_count, RECORDERS[matrix_type], rng), "hamming").astype(np.float32)
    if matrix_type == "noisy":
        distances += NOISE_AMPLITUDE * rng.random(len(distances), np.float32)
    return distances


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("matrix_type", ["noisy", "ties", "points"])
@pytest.mark.parametrize("cell_count", [1000, 5000, 10_000])
def test_neighbor_joining_of_large_matrix_against_anjl(
    compare_timings, cell_count, matrix_type, thread_count
):
    matrix = generate_condensed_matrix(matrix_type, cell_count)
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
    tree = compare_timings(
        lambda: ck.neighbor_joining(matrix, threads=thread_count),
        lambda: anjl.dynamic_nj(matrix, parallel=thread_count > 1),
        target=2,
        rounds=5 if cell_count <= 1000 else 1,
    )
    assert len(tree.leaves) == cell_count


def test_neighbor_joining_batch_against_anjl(compare_timings):
    rng = np.random.default_rng(0)
    stack = np.array([squareform(pdist(rng.random((8, 13)))) for _ in range(10_000)], np.float32)
    trees = compare_timings(
        lambda: ck.neighbor_joining_batch(stack, threads=1),
        lambda: [anjl.dynamic_nj(matrix, parallel=False) for matrix in stack],
        target=10,
    )
    assert len(trees) == len(stack)
