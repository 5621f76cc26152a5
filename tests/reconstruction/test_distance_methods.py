"""`reconstruct` with the methods nj, upgma and pairing."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import cellkin as ck
from tests.reference.joining import get_internal_clades, run_neighbor_joining, run_pairing
from tests.reference.trees import get_leaf_sets

METHODS = ["nj", "upgma", "pairing"]
seeds = st.integers(0, 2**32)


class ColonyEstimate(NamedTuple):
    tree: ck.Tree
    confidence: float


def reconstruct_colony(recording, method, **options):
    result = ck.reconstruct(recording, method=method, **options)
    return ColonyEstimate(result.trees["colony"], result.colonies["confidence"].iloc[0])


def generate_counts(cell_count, seed):
    rng = np.random.default_rng(seed)
    total = rng.poisson(8, (cell_count, 13)) + 1
    return ck.Counts(total, rng.binomial(total, rng.random(total.shape)))


def build_homoplasy_free_recording(cell_indices, site_copy_count=1):
    """Return cells of a three-generation colony in which every branch has its own edits."""
    states = np.array(
        [[1 + (cell >> shift) for shift in range(3)] * site_copy_count for cell in cell_indices]
    )
    return ck.Characters(pd.DataFrame(states, index=[str(cell) for cell in cell_indices]))


def get_clade_depths(tree):
    return set(zip(get_leaf_sets(tree), tree.depth, strict=True))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("generations", [None, 3])
def test_reconstruct_without_homoplasy_recovers_tree_with_full_support(method, generations):
    recording = build_homoplasy_free_recording(range(8), site_copy_count=12)
    tree, confidence = reconstruct_colony(recording, method, generations=generations)
    expected = {frozenset(clade) for clade in ("01", "23", "45", "67", "0123", "4567", "01234567")}
    assert get_internal_clades(tree) == expected
    assert confidence == 1
    assert (tree.support[~tree.is_leaf][1:] == 1).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "cell_indices", [[0, 1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 4, 5], [0, 1, 2, 4, 5, 6], [0, 1, 2, 3, 4, 6]]
)
def test_reconstruct_with_missing_cells_preserves_remaining_relationships(method, cell_indices):
    true_tree = ck.Tree.from_newick("(((0,1),(2,3)),((4,5),(6,7)));").subset(map(str, cell_indices))
    recording = build_homoplasy_free_recording(cell_indices)
    tree = reconstruct_colony(recording, method, generations=3, bootstrap=0).tree
    assert get_clade_depths(tree) == get_clade_depths(true_tree)


@given(st.sampled_from([2, 4, 8, 16, 32]), seeds)
def test_pairing_matches_reference(cell_count, seed):
    recording = generate_counts(cell_count, seed)
    tree = reconstruct_colony(recording, "pairing", bootstrap=0).tree
    assert get_internal_clades(tree) == run_pairing(ck.distances(recording).matrix, recording.cells)
    assert tree.unit == "generations"


@given(st.integers(3, 40), seeds)
def test_nj_matches_reference_with_founder_as_outgroup(cell_count, seed):
    recording = generate_counts(cell_count, seed)
    matrix = np.pad(ck.distances(recording).matrix, (0, 1))
    for cell, (total, colocalized) in enumerate(zip(recording.total, recording.colocalized, strict=True)):
        cell_and_founder = ck.Counts([total, total], [colocalized, total])
        matrix[cell, -1] = matrix[-1, cell] = ck.distances(cell_and_founder)[0, 1]
    # "!" sorts before every cell name, so each split is keyed by its side without the founder.
    expected = run_neighbor_joining(matrix, [*recording.cells, "!"])
    tree = reconstruct_colony(recording, "nj", bootstrap=0, binary=True).tree
    assert dict(zip(get_leaf_sets(tree), tree.length, strict=True)) == pytest.approx(expected, abs=1e-5)


def test_upgma_weights_identical_cells_by_multiplicity():
    distinct_rows = np.random.default_rng(0).integers(0, 3, (6, 301))
    recording = ck.Characters(np.repeat(distinct_rows, [9, 1, 1, 4, 1, 2], axis=0))
    tree = reconstruct_colony(recording, "upgma", bootstrap=0).tree
    expected = ck.upgma(ck.distances(recording))
    assert tree.root_distance.max() == pytest.approx(expected.root_distance.max())
    assert get_internal_clades(tree) <= get_internal_clades(expected)


@given(
    arrays(np.int32, array_shapes(min_dims=2, max_dims=2, max_side=17), elements=st.integers(-1, 2)),
    st.sampled_from(METHODS),
    st.sampled_from([None, 0, 1, 5]),
    st.booleans(),
)
def test_reconstruct_of_any_colony_returns_valid_tree(states, method, extra_generations, binary):
    min_generations = (len(states) - 1).bit_length()
    generations = None if extra_generations is None else min_generations + extra_generations
    recording = ck.Characters(states)
    tree, confidence = reconstruct_colony(
        recording, method, generations=generations, binary=binary, bootstrap=30
    )
    child_counts = np.bincount(tree.parent[1:], minlength=len(tree.parent))[~tree.is_leaf]
    assert sorted(tree.leaves) == sorted(recording.cells)
    assert 0 <= confidence <= 1
    assert (tree.length[1:] >= 0).all()
    if generations is not None:
        assert (tree.depth[tree.is_leaf] == generations).all()
        assert (tree.length[1:] == 1).all()
        assert (child_counts <= 2).all()
    elif method != "pairing":
        assert (child_counts == 2).all() if binary else (child_counts >= 2).all()


@pytest.mark.parametrize("method", ["nj", "upgma"])
def test_reconstruct_groups_identical_cells_into_polytomies_beyond_matrix_limit(method):
    recording = ck.Characters(np.tile([[1, 0, 1], [2, 0, 1], [0, 1, 0]], (20_000, 1)))
    tree, confidence = reconstruct_colony(recording, method)
    assert sorted(tree.size[~tree.is_leaf]) == [20_000] * 3 + [40_000, 60_000]
    assert np.isnan(confidence)


def test_nj_with_negative_branch_length_keeps_identical_cells_in_one_clade():
    distinct_rows = [[1, 1, 1], [0, 2, 0], [0, 2, 0], [-1, 1, 1]]
    recording = ck.Characters(np.repeat(distinct_rows, [3, 1, 1, 1], axis=0))
    tree = reconstruct_colony(recording, "nj", bootstrap=0).tree
    assert tree.length[get_leaf_sets(tree).index(frozenset("012"))] == 0


def test_nj_rejects_too_many_distinct_cells():
    with pytest.raises(ck.InputError, match="50,?001.*distance matrix|distance matrix.*50,?001"):
        reconstruct_colony(ck.Characters(np.arange(50_001)[:, None]), "nj")


@pytest.mark.parametrize("method", METHODS)
def test_bootstrap_of_tied_distances_gives_random_level_support(method):
    recording = ck.Characters(np.ones((8, 5), int))
    # Eight cells can be divided into two clades of four in 35 ways.
    assert reconstruct_colony(recording, method, generations=3).confidence == pytest.approx(1 / 35, abs=0.02)
    assert reconstruct_colony(recording, method, binary=True).confidence < 0.05


@pytest.mark.parametrize(("cell_count", "site_count"), [(5, 4), (100, 1800)])
def test_bootstrap_support_equals_probability_of_sampling_only_informative_site(cell_count, site_count):
    states = np.zeros((cell_count, site_count), int)
    states[:2, 0] = 1
    states[:, 1] = np.arange(cell_count) + 1
    tree, confidence = reconstruct_colony(ck.Characters(states), "nj", bootstrap=400)
    support = tree.support[get_leaf_sets(tree).index(frozenset("01"))]
    assert support == pytest.approx(1 - (1 - 1 / site_count) ** site_count, abs=0.07)
    assert confidence == pytest.approx(support / (cell_count - 2))


@pytest.mark.parametrize("method", METHODS)
def test_reconstruct_is_independent_of_thread_count_and_row_order(method):
    recording = generate_counts(130, 0)
    shuffled_tables = (
        pd.DataFrame(table).sample(frac=1, random_state=1)
        for table in (recording.total, recording.colocalized)
    )
    expected = reconstruct_colony(recording, method, bootstrap=60, threads=1)
    assert reconstruct_colony(ck.Counts(*shuffled_tables), method, bootstrap=60, threads=2) == expected
