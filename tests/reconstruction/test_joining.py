"""`neighbor_joining`, `neighbor_joining_batch` and `upgma` on the caller's matrices."""

import numpy as np
import pandas as pd
import pytest
import skbio
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import pdist, squareform

import cellkin as ck
from tests.reference.joining import get_split_lengths, run_neighbor_joining
from tests.reference.trees import get_leaf_sets

seeds = st.integers(0, 2**32)


def generate_matrix(row_count, seed, *, is_euclidean=True):
    rng = np.random.default_rng(seed)
    pair_count = row_count * (row_count - 1) // 2
    return squareform(pdist(rng.random((row_count, 5))) if is_euclidean else rng.random(pair_count))


def get_default_names(row_count):
    return [str(row) for row in range(row_count)]


@given(st.integers(3, 70), seeds, st.booleans())
def test_neighbor_joining_matches_reference(row_count, seed, is_euclidean):
    matrix = generate_matrix(row_count, seed, is_euclidean=is_euclidean)
    expected = run_neighbor_joining(matrix, get_default_names(row_count))
    assert get_split_lengths(ck.neighbor_joining(matrix)) == pytest.approx(expected, abs=1e-9)


def test_neighbor_joining_of_large_matrix_matches_scikit_bio_in_every_layout():
    row_count = 601
    matrix = generate_matrix(row_count, 1).astype(np.float32)
    skbio_tree = skbio.tree.nj(skbio.DistanceMatrix(matrix.astype(float), get_default_names(row_count)))
    expected = get_split_lengths(ck.Tree.from_newick(str(skbio_tree)))
    tree = ck.neighbor_joining(matrix, threads=1)
    assert get_split_lengths(tree) == pytest.approx(expected, abs=1e-5)
    for variant in (
        matrix.astype(float),
        squareform(matrix),
        np.asfortranarray(matrix),
        pd.DataFrame(matrix),
    ):
        assert ck.neighbor_joining(variant, threads=2) == tree


@given(st.integers(2, 60), seeds)
def test_upgma_heights_match_scipy(row_count, seed):
    condensed = squareform(generate_matrix(row_count, seed, is_euclidean=False))
    cophenetic = squareform(cophenet(linkage(condensed, "average")))
    tree = ck.upgma(condensed)
    assert tree.root_distance[tree.is_leaf] == pytest.approx(cophenetic.max() / 2)
    for clade, root_distance in zip(get_leaf_sets(tree), tree.root_distance, strict=True):
        rows = [int(leaf) for leaf in clade]
        assert cophenetic.max() - 2 * root_distance == pytest.approx(cophenetic[np.ix_(rows, rows)].max())


def test_upgma_weights_leaves_equally_unlike_wpgma():
    assert ck.upgma([2, 4, 10, 4, 10, 16], list("abcd")).root_distance.max() == 6


@pytest.mark.parametrize("build_tree", [ck.neighbor_joining, ck.upgma])
@pytest.mark.parametrize("row_count", [7, 40, 530])
def test_joining_breaks_ties_by_seed_and_not_row_order(build_tree, row_count):
    rng = np.random.default_rng(row_count)
    matrix = squareform(pdist(rng.integers(0, 2, (row_count, 2)), "hamming"))
    original_matrix = matrix.copy()
    names = np.array(get_default_names(row_count))
    permutation = rng.permutation(row_count)
    tree = build_tree(matrix, names)
    assert build_tree(matrix[np.ix_(permutation, permutation)], names[permutation]) == tree
    assert build_tree(matrix, names, seed=1) != tree
    assert (tree.length[1:] >= 0).all()
    np.testing.assert_array_equal(matrix, original_matrix)


@pytest.mark.parametrize("build_tree", [ck.neighbor_joining, ck.upgma])
def test_joining_handles_one_and_two_leaves(build_tree):
    assert build_tree([[0]]).leaves == build_tree([]).leaves == ["0"]
    assert list(build_tree([3]).length[1:]) == [1.5, 1.5]


def test_neighbor_joining_aligns_dataframe_by_labels():
    names = list("abcdef")
    frame = pd.DataFrame(generate_matrix(len(names), 0), index=names, columns=names)
    expected = ck.neighbor_joining(frame.to_numpy(), names)
    assert ck.neighbor_joining(frame[names[::-1]]) == expected
    assert ck.neighbor_joining(frame.reset_index(drop=True)) == expected
    with pytest.raises(ck.InputError, match="labels of matrix differ in 'a', 'z'"):
        ck.neighbor_joining(frame.rename(columns={"a": "z"}))


def test_neighbor_joining_batch_equals_single_calls_and_locates_invalid_matrix():
    stack = np.array([generate_matrix(8, seed) for seed in range(20)])
    assert list(ck.neighbor_joining_batch(stack).values()) == [
        ck.neighbor_joining(matrix) for matrix in stack
    ]
    stack[13, 1, 2] = np.nan
    with pytest.raises(ck.InputError, match="matrix 13: "):
        ck.neighbor_joining_batch(stack)


@pytest.mark.parametrize("row_count", [5, 520])
@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        ((1, 3), np.nan, 'from "1" to "3" is NaN'),
        ((3, 1), np.nan, 'from "3" to "1" is NaN'),
        ((4, 2), np.inf, 'from "4" to "2" is inf'),
        ((1, 3), -1, "is -1.0; .*from 0"),
        ((3, 1), 9, "but .*9.0"),
        ((2, 2), 1, "diagonal"),
    ],
)
def test_neighbor_joining_with_invalid_entry_names_it(row_count, index, value, message):
    matrix = generate_matrix(row_count, 0)
    matrix[index] = value
    with pytest.raises(ck.InputError, match=message):
        ck.neighbor_joining(matrix)


@pytest.mark.parametrize(
    ("matrix", "names", "message"),
    [
        (np.zeros((2, 3)), None, r"n by n.*got shape \(2, 3\)"),
        (np.zeros((0, 0)), None, "n by n"),
        ([1, 2], None, "n by n"),
        (None, None, "n by n"),
        ([[0, 1], [1]], None, "only numbers"),
        ("abc", None, "only numbers"),
        (np.ma.masked_equal([1, 2, 3], 2), None, "is NaN"),
        ([1], ["a"], r"one name per matrix row \(2\); got 1"),
        ([1], ["a", "a"], "names contains 'a' more than once"),
        ([1], ["a", ""], r"names\[1\] is empty"),
        ([1], "ab", r"one name per matrix row \(2\); got 1"),
        (np.broadcast_to(0, (60_000, 60_000)), None, "at most 50,000 rows; got 60,000"),
        (ck.Characters([[0]]), None, "got a recording"),
    ],
)
def test_neighbor_joining_rejects_invalid_arguments(matrix, names, message):
    with pytest.raises(ck.InputError, match=message):
        ck.neighbor_joining(matrix, names)
