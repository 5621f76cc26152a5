"""Distances between 2,000 cells, on one thread because the baselines use one."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

import cellkin as ck

CELL_COUNT = 2000


def test_barcode_distances_against_numpy(compare_timings):
    rng = np.random.default_rng(0)
    total = np.rint(rng.gamma(2, 2.7, (CELL_COUNT, 13))).astype(int)
    colocalized = rng.binomial(total, rng.choice([0.05, 0.87], total.shape))
    # The baseline gets a precomputed table of integrals, and works in single precision.
    count_pairs, pair_indices = np.unique(
        np.c_[total.ravel(), colocalized.ravel()], axis=0, return_inverse=True
    )
    pair_count = len(count_pairs)
    # Each pair appears twice, because the diagonal of a distance matrix is 0 and not the integral.
    single_barcode_cells = ck.Counts(*np.tile(count_pairs, (2, 1)).T[:, :, None])
    integrals = ck.distances(single_barcode_cells)[:pair_count, pair_count:].astype(np.float32)
    pair_indices = pair_indices.reshape(total.shape)
    float_totals = total.astype(np.float32)

    def compute_numpy_distances():
        weighted_sums, weight_sums = np.zeros((2, CELL_COUNT, CELL_COUNT), np.float32)
        for site_pair_indices, site_totals in zip(pair_indices.T, float_totals.T, strict=True):
            weights = np.minimum.outer(site_totals, site_totals)
            weighted_sums += weights * integrals[:, site_pair_indices][site_pair_indices]
            weight_sums += weights
        return weighted_sums / weight_sums

    recording = ck.Counts(total, colocalized)
    actual = compare_timings(lambda: ck.distances(recording, threads=1), compute_numpy_distances, target=3)
    np.testing.assert_allclose(np.tril(actual, -1), np.tril(compute_numpy_distances(), -1), rtol=1e-5)


def test_hamming_distances_against_scipy(compare_timings):
    states = np.random.default_rng(0).integers(0, 10, (CELL_COUNT, 40))
    recording = ck.Characters(states)
    actual = compare_timings(
        lambda: ck.distances(recording, metric="hamming", threads=1),
        lambda: pdist(states, "hamming"),
        target=3,
    )
    np.testing.assert_allclose(actual, squareform(pdist(states, "hamming")))
