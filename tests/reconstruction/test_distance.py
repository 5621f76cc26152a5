"""`distances`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial.distance import pdist, squareform

import cellkin as ck
from cellkin.errors import ResourceLimitError
from tests.reference import distance as reference

BARCODE_RELATIVE_TOLERANCE = 2e-4

totals = st.integers(1, 30) | st.integers(1, 600) | st.integers(1, 1_000_000)
count_pairs = totals.flatmap(lambda total: st.tuples(st.just(total), st.integers(0, total)))


def compute_barcode_distance(first_counts, second_counts):
    """Return the distance between two cells of one barcode, each given as (total, colocalized)."""
    total, colocalized = np.transpose([first_counts, second_counts])
    return ck.distances(ck.Counts(total[:, None], colocalized[:, None]))[0, 1]


@pytest.mark.parametrize(
    ("first_counts", "second_counts", "expected"),
    [
        ((20, 10), (20, 10), 0.1264),
        ((50, 25), (50, 25), 0.0799),
        ((1, 0), (1, 1), 0.4773),
        ((5, 0), (5, 5), 0.7946),
        ((20, 0), (20, 20), 0.8942),
    ],
)
def test_barcode_distance_matches_known_integrals(first_counts, second_counts, expected):
    assert compute_barcode_distance(first_counts, second_counts) == pytest.approx(expected, abs=5e-5)


@given(count_pairs, count_pairs)
def test_barcode_distance_for_any_counts_is_symmetric_and_matches_reference(first_counts, second_counts):
    for other_counts in (first_counts, second_counts):
        expected = reference.compute_barcode_integral(first_counts, other_counts)
        actual = compute_barcode_distance(first_counts, other_counts)
        assert actual == pytest.approx(expected, rel=BARCODE_RELATIVE_TOLERANCE)
    assert compute_barcode_distance(first_counts, second_counts) == compute_barcode_distance(
        second_counts, first_counts
    )


@pytest.mark.parametrize(
    ("cell_count", "site_count", "mean_total"),
    [(1, 3, 5), (9, 2, 0.7), (8, 13, 5), (140, 2, 1.5), (6, 3, 900)],
)
def test_distances_of_counts_match_reference(cell_count, site_count, mean_total):
    rng = np.random.default_rng(cell_count)
    total = rng.poisson(mean_total, (cell_count, site_count))
    colocalized = rng.binomial(total, rng.choice([0.05, 0.87], total.shape))
    expected = reference.compute_barcode_distances(total, colocalized)
    actual = ck.distances(ck.Counts(total, colocalized))
    np.testing.assert_allclose(actual, expected.matrix, rtol=BARCODE_RELATIVE_TOLERANCE)
    np.testing.assert_array_equal(actual.nothing_in_common, expected.nothing_in_common)


@given(
    arrays(np.int32, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=st.integers(-1, 3)),
    st.sampled_from([1, 65_535, 2**29]),
    st.booleans(),
)
def test_distances_of_characters_match_reference(states, state_multiplier, is_weighted):
    states = np.where(states > 0, states * state_multiplier, states)
    expected = reference.compute_hamming_distances(states, is_weighted=is_weighted)
    actual = ck.distances(ck.Characters(states), metric="weighted-hamming" if is_weighted else "hamming")
    np.testing.assert_allclose(actual, expected.matrix, rtol=1e-12)
    np.testing.assert_array_equal(actual.nothing_in_common, expected.nothing_in_common)
    assert (actual.matrix[expected.nothing_in_common] > 0).all()


@pytest.mark.parametrize("shape", [(333, 40), (3, 70_000)])
@pytest.mark.parametrize("threads", [1, 2])
def test_hamming_distances_equal_scipy(shape, threads):
    states = np.random.default_rng(0).integers(0, 50, shape)
    actual = ck.distances(ck.Characters(states), metric="hamming", threads=threads)
    np.testing.assert_array_equal(actual, squareform(pdist(states, "hamming")))


def test_distances_keep_cell_names_through_pickle_and_joining():
    distances = ck.distances(ck.Characters(pd.DataFrame([[1, 0], [1, 2], [0, 0]], index=["z", "x", "y"])))
    assert distances.cells == ("z", "x", "y")
    assert pickle.loads(pickle.dumps(distances)).to_frame().loc["x", "y"] == distances[1, 2] > distances[0, 1]
    assert sorted(ck.neighbor_joining(distances).leaves) == ["x", "y", "z"]


def test_distances_rejects_invalid_input():
    colony = ck.Characters([[0], [1]])
    with pytest.raises(ck.InputError, match="metric for Characters must be one of .*got 'barcode'"):
        ck.distances(colony, metric="barcode")
    with pytest.raises(ck.InputError, match="one colony; got 2"):
        ck.distances(ck.Characters.concat([colony, ck.Characters([[1]], colony="other")]))
    with pytest.raises(ck.InputError, match="Counts or Characters; got ndarray"):
        ck.distances(np.zeros((2, 2)))
    with pytest.raises(ResourceLimitError, match="at most 25,000 cells.*got 25,001"):
        ck.distances(ck.Characters(np.zeros((25_001, 1), int)))
