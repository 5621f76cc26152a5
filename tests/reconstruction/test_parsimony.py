"""Parsimony scores, ancestral states, and the search of asynchronous trees."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellkin as ck
from cellkin.io.costs import read_costs
from cellkin.simulate import CellCycles, Dropout, Edits, compose
from tests.reference import parsimony as reference
from tests.reference import trees
from tests.reference.parsimony import build_characters, simulate_characters

parse_newick = ck.Tree.from_newick
ASYMMETRIC_COSTS = np.abs(np.subtract.outer(range(11), range(11))) + 2.5 * np.tri(11, k=-1)
parametrize_costs = pytest.mark.parametrize(
    "costs", [None, "fitch", ASYMMETRIC_COSTS], ids=["irreversible", "fitch", "matrix"]
)


def generate_cost_matrices(extra_cost):
    return st.lists(st.tuples(*[st.sampled_from([0, 1, 2, extra_cost, np.inf])] * 3), min_size=3, max_size=3)


# Integer and fractional matrices are scored in different floating-point types.
COSTS_STRATEGY = st.sampled_from([None, "fitch"]) | generate_cost_matrices(7) | generate_cost_matrices(0.1)
SMALL_TREE_STRATEGY = st.integers(1, 5).flatmap(trees.trees).filter(lambda tree: len(tree.parent) < 10)


def run_search(characters, **options):
    """Return the tree and the row of statistics of a single colony."""
    result = ck.reconstruct(characters, **{"method": "parsimony", "bootstrap": 0, **options})
    return result.trees["colony"], result.colonies.iloc[0]


def find_min_score(characters, **options):
    _, statistics = run_search(characters, **options)
    return statistics["parsimony"]


@given(SMALL_TREE_STRATEGY, COSTS_STRATEGY, st.sampled_from([1, 9, 70]), st.integers(0, 99))
def test_parsimony_score_and_ancestral_states_match_brute_force(tree, costs, site_count, seed):
    characters = build_characters(np.random.default_rng(seed).integers(-1, 3, (tree.size[0], site_count)))
    expected = reference.compute_parsimony_score(tree, characters, costs, 3)
    assert ck.parsimony_score(tree, characters, costs=costs) == pytest.approx(expected)
    if np.isinf(expected):
        with pytest.raises(ck.InputError, match="costs forbids every assignment"):
            ck.ancestral_states(tree, characters, costs=costs)
        return
    history = ck.ancestral_states(tree, characters, costs=costs).to_numpy()
    assert reference.compute_history_costs(tree, history, costs).sum() == pytest.approx(expected)
    leaf_states = history[[tree.names.index(cell) for cell in characters.cells]]
    assert ((leaf_states == characters.states) | (characters.states < 0)).all()


@given(trees.trees(30), st.integers(0, 99))
def test_bit_parallel_models_match_equivalent_cost_matrices(tree, seed):
    rng = np.random.default_rng(seed)
    characters = simulate_characters(tree, 70, 0.2, rng, outcome_count=30, missing_probability=0.2)
    history = ck.ancestral_states(tree, characters, costs="fitch")
    assert history.equals(
        ck.ancestral_states(tree, characters, costs=reference.build_cost_matrix("fitch", 31))
    )
    # An unedited outgroup forces the root of a cost matrix to be unedited.
    outgroup_tree = parse_newick(f"(founder,{tree.to_newick()[:-1]});")
    outgroup_characters = build_characters([*characters.states, [0] * 70], [*characters.cells, "founder"])
    expected = ck.parsimony_score(
        outgroup_tree, outgroup_characters, costs=reference.build_cost_matrix(None, 31)
    )
    assert ck.parsimony_score(tree, characters) == expected


def test_parsimony_score_counts_edit_shared_by_all_cells_only_with_founder():
    tree = parse_newick("(t0,t1);")
    characters = build_characters([[999_999_999], [999_999_999]])
    assert ck.parsimony_score(tree, characters) == 1
    assert ck.parsimony_score(tree, characters, costs="fitch") == 0
    for costs in (None, "fitch"):
        assert (ck.ancestral_states(tree, characters, costs=costs) == 999_999_999).all(axis=None)


def test_parsimony_score_with_large_integer_costs_is_exact():
    costs = [[0, 2**40 + 1], [2**40 + 3, 0]]
    assert (
        ck.parsimony_score(parse_newick("(t0,t1);"), build_characters([[0], [1]]), costs=costs) == 2**40 + 1
    )


def test_ancestral_states_calls_counts_by_majority():
    counts = ck.Counts([[9, 9, 4, 0], [9, 9, 4, 9]], [[8, 4, 2, 0], [5, 5, 0, 0]])
    leaf_states = ck.ancestral_states(parse_newick("(0,1);"), counts).to_numpy()[1:]
    assert leaf_states.tolist() == [[0, 1, 0, 0], [0, 0, 1, 1]]


@parametrize_costs
def test_parsimony_score_handles_deep_caterpillar_tree(costs):
    cell_names = [f"t{index}" for index in range(50_000)]
    characters = build_characters((np.arange(50_000) < 100)[:, None].astype(int), cell_names)
    assert (
        ck.parsimony_score(parse_newick(trees.format_caterpillar_newick(cell_names)), characters, costs=costs)
        == 1
    )


@pytest.mark.parametrize(
    ("newick", "costs", "message"),
    [
        ("(t0,t1,t2);", None, 'no cell named "t2"'),
        ("(t0,x);", None, 'no leaf named "t1"'),
        ("(t0,t1,t1);", None, "two leaves"),
        ("(t0,t1);", "wagner", "costs must be one of"),
        ("(t0,t1);", [[0, 1]], "square matrix"),
        ("(t0,t1);", [[0, 1], [1]], "square matrix"),
        ("(t0,t1);", [[0, -1], [1, 0]], r"costs\[0, 1\] is -1"),
        ("(t0,t1);", [[0, 1], [np.nan, 0]], r"costs\[1, 0\] is nan"),
        ("(t0,t1);", [[0, 1], [1, 0]], "cell 't1', site '0': state 2 is not in costs"),
    ],
)
def test_parsimony_score_rejects_invalid_input(newick, costs, message):
    with pytest.raises(ck.InputError, match=message):
        ck.parsimony_score(parse_newick(newick), build_characters([[0], [2]]), costs=costs)


@parametrize_costs
@pytest.mark.parametrize("cell_count", [1, 2, 5, pytest.param(7, marks=pytest.mark.slow)])
def test_search_on_small_colony_finds_global_minimum(cell_count, costs):
    characters = build_characters(np.random.default_rng(cell_count).integers(-1, 4, (cell_count, 12)))
    tree, statistics = run_search(characters, costs=costs)
    expected = min(
        ck.parsimony_score(parse_newick(newick), characters, costs=costs)
        for newick in reference.enumerate_binary_trees(characters.cells)
    )
    assert statistics["parsimony"] == ck.parsimony_score(tree, characters, costs=costs) == expected
    assert statistics["parsimony"] == np.nansum(tree.length)
    assert statistics["exhaustive"] == (cell_count < 7)


@parametrize_costs
def test_search_on_simulated_colony_scores_no_worse_than_true_tree(costs):
    rng = np.random.default_rng(1)
    true_tree = parse_newick(trees.generate_yule_newick(80, rng))
    characters = simulate_characters(true_tree, 70, 0.05, rng, missing_probability=0.1)
    tree, statistics = run_search(characters, costs=costs)
    assert statistics["parsimony"] <= ck.parsimony_score(true_tree, characters, costs=costs)
    assert ck.robinson_foulds(tree, true_tree, normalize=True) < 0.3


@pytest.mark.parametrize("costs", [None, "fitch"])
def test_search_on_divided_colony_scores_no_worse_than_true_tree(costs):
    simulation = compose(CellCycles(cells=4500), Edits(sites=60), Dropout(0.1), seed=1)
    [true_tree] = simulation.trees.values()
    result = ck.reconstruct(simulation.recording, method="parsimony", costs=costs, threads=2)
    [tree] = result.trees.values()
    assert result.colonies["parsimony"][0] <= ck.parsimony_score(true_tree, simulation.recording, costs=costs)
    assert ck.robinson_foulds(tree, true_tree, normalize=True) < 0.25
    serial_result = ck.reconstruct(simulation.recording, method="parsimony", costs=costs, threads=1)
    assert serial_result.trees == result.trees


def test_search_on_cells_that_no_sample_represents_joins_each_pair():
    pair_count = 1100
    cell_indices = np.arange(2 * pair_count)
    characters = build_characters(np.column_stack([cell_indices // 2 + 1, cell_indices + 1]))
    assert find_min_score(characters) == 3 * pair_count


def test_search_with_oversized_partials_states_max_cell_count():
    characters = build_characters(np.random.default_rng(1).integers(0, 1000, (3000, 200)))
    with pytest.raises(ck.InputError, match=r"at most \d+ distinct cells .* got 3000"):
        run_search(characters, costs=1 - np.eye(1000))


def test_search_with_infinite_costs_avoids_forbidden_changes_or_raises():
    rng = np.random.default_rng(2)
    characters = simulate_characters(parse_newick(trees.generate_yule_newick(40, rng)), 20, 0.05, rng)
    assert (
        find_min_score(characters, costs=reference.build_cost_matrix(None, 11))
        <= find_min_score(characters) + 2
    )
    with pytest.raises(ck.InputError, match="no tree with a finite score"):
        run_search(characters, costs=np.where(np.eye(11), 0, np.inf))


@pytest.mark.parametrize("large_cost", [1e9, 1e100])
def test_search_with_large_finite_cost_matches_infinite_cost(large_cost):
    rng = np.random.default_rng(2)
    characters = simulate_characters(
        parse_newick(trees.generate_yule_newick(60, rng)), 30, 0.08, rng, missing_probability=0.1
    )
    costs = reference.build_cost_matrix(None, 11)
    assert find_min_score(characters, costs=np.minimum(costs, large_cost)) == find_min_score(
        characters, costs=costs
    )


def test_cost_table_with_permuted_axes_is_read_by_label(tmp_path):
    path = tmp_path / "costs.csv"
    costs = pd.DataFrame([[0, 1, 5], [np.inf, 0, 2.5], [7, 3, 0]])
    permuted_costs = costs.iloc[[2, 0, 1], [1, 0, 2]]
    for index_label in ("from", "parent", ""):
        permuted_costs.to_csv(path, index_label=index_label)
        np.testing.assert_array_equal(read_costs(path), costs)
    costs.rename(columns=float).to_csv(path)
    np.testing.assert_array_equal(read_costs(path), costs)
    costs.to_csv(path, index=False)
    with pytest.raises(ck.InputError, match="the rows have no labels"):
        read_costs(path)
    tree = parse_newick("((t0,t1),t2);")
    characters = build_characters([[0, 1], [2, 2], [1, 0]])
    expected = ck.parsimony_score(tree, characters, costs=costs.to_numpy())
    assert ck.parsimony_score(tree, characters, costs=permuted_costs) == expected


def test_search_collapses_zero_cost_branches_unless_binary():
    characters = build_characters([[1, 0]] * 4 + [[0, 0]] * 3 + [[0, 1]])
    tree, statistics = run_search(characters, bootstrap=100)
    assert trees.clades(tree) == {frozenset(["t0", "t1", "t2", "t3"])}
    assert statistics["ties"] == 1
    assert np.nanmax(tree.support) == pytest.approx(0.75, abs=0.15)
    binary_tree, _ = run_search(characters, binary=True)
    assert len(trees.clades(binary_tree)) == 6


@pytest.mark.parametrize("generations", [None, 5])
def test_search_is_independent_of_row_order_and_thread_count(generations):
    states = np.random.default_rng(3).integers(-1, 2, (20, 6))
    characters = build_characters(states)
    reversed_characters = build_characters(states[::-1], characters.cells[::-1])
    expected, _ = run_search(characters, threads=1, generations=generations, bootstrap=30)
    tree, _ = run_search(reversed_characters, threads=2, generations=generations, bootstrap=30)
    assert tree == expected
