import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin.errors import NoEstimateWarning
from cellkin.switching import infer, simulate
from cellkin.switching.pair_estimators import (
    correct_misclassification,
    solve_covariance_decay,
    solve_matrix_root,
)
from tests.reference.switching import enumerate_pair_frequencies

TRANSITION_MATRIX = np.array([[0.90, 0.10], [0.04, 0.96]])
STATIONARY_DISTRIBUTION = np.array([2, 5]) / 7
SECOND_COUSIN_FREQUENCIES = np.array([[0.164197, 0.121517], [0.121517, 0.592769]])


def test_matrix_root_of_exact_frequencies_recovers_transition_matrix():
    exact_frequencies = np.diag(STATIONARY_DISTRIBUTION) @ np.linalg.matrix_power(TRANSITION_MATRIX, 6)
    assert exact_frequencies == pytest.approx(SECOND_COUSIN_FREQUENCIES, abs=1e-6)
    assert solve_matrix_root(SECOND_COUSIN_FREQUENCIES, 3).matrices == pytest.approx(
        TRANSITION_MATRIX, abs=1e-5
    )


def test_correct_misclassification_recovers_true_frequencies():
    misclassification = np.array([[0.88, 0.04], [0.12, 0.96]])
    observed = misclassification @ SECOND_COUSIN_FREQUENCIES @ misclassification.T
    assert correct_misclassification(observed, misclassification) == pytest.approx(SECOND_COUSIN_FREQUENCIES)


def test_covariance_decay_without_stationarity_recovers_transition_matrix():
    frequencies = np.array([[0.3, 0.1], [0.1, 0.5]])
    next_frequencies = TRANSITION_MATRIX.T @ frequencies @ TRANSITION_MATRIX
    assert solve_covariance_decay(frequencies, next_frequencies).matrices == pytest.approx(TRANSITION_MATRIX)


def test_matrix_root_with_negative_eigenvalue_is_invalid():
    assert not solve_matrix_root(np.array([[0.2, 0.3], [0.3, 0.2]]), 1).is_valid


def test_matrix_root_with_negative_frequency_is_clipped_to_boundary():
    solution = solve_matrix_root(np.array([[0.41, -0.01], [-0.01, 0.61]]), 2)
    assert solution.is_valid
    assert solution.is_on_boundary
    assert solution.matrices == pytest.approx(np.eye(2))


def test_pair_frequencies_match_enumeration_of_pairs():
    trees = ck.simulate.grow(ck.simulate.CellCycles(duration=4.5, shape=4), colonies=12, loss=0.2)
    expression = simulate(trees, unit="time").sample(frac=0.9, random_state=0)
    result = infer(trees, expression, gene="Esrrb", unit="time", method="pairs", resamples=20)
    cells = result.cells.dropna().set_index(["colony", "cell"]).filter(like="p_")
    probabilities = dict(zip(cells.index, cells.to_numpy(), strict=True))
    assert len(result.kinship) >= 4
    assert result.unit == "probability per generation"
    for row in result.kinship.itertuples():
        expected, pair_count = enumerate_pair_frequencies(trees, probabilities, row.degree)
        actual = result.frequencies.query(f"degree == {row.degree}")["frequency"]
        assert (row.pairs, *actual) == pytest.approx((pair_count, *expected.ravel()))
        assert row.counting_error == pytest.approx(
            np.sqrt(row.same_state * (1 - row.same_state) / pair_count)
        )


def test_all_methods_recover_rates_from_large_experiment():
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=2000)
    expression = simulate(trees, unit="generations")
    result = infer(
        trees, expression, gene="Esrrb", unit="generations", method="decay", all_methods=True, resamples=60
    )
    methods = result.methods
    true_rates = methods["from"].map({"low": 0.10, "high": 0.04})
    standard_errors = (methods["upper"] - methods["lower"]) / 4
    assert len(methods) == 12
    assert (abs(methods["estimate"] - true_rates) < 3 * standard_errors).all()
    assert (standard_errors < 0.02).all()
    assert methods["monte_carlo_error"][2:].between(0.3 * standard_errors[2:], 4 * standard_errors[2:]).all()
    assert result.rates["estimate"].tolist() == methods["estimate"].tail(2).tolist()
    assert result.kinship["p_value"].tolist() == pytest.approx([1 / 61, 1 / 61, 1])
    assert result.consistency > 0.01


def test_consistency_test_rejects_trees_with_swapped_sisters():
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=400)
    expression = simulate(trees, unit="generations")
    expression["cell"] = expression["cell"].to_numpy().reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()
    result = infer(trees, expression, gene="true_state", unit="generations", method="pairs", resamples=100)
    assert result.consistency < 0.001
    assert "different rates" in result.notes[0]


def test_bootstrap_intervals_are_determined_by_seed(trees, expression):
    options = {"gene": "Esrrb", "unit": "generations", "method": "pairs", "resamples": 30}
    first, repeated, reseeded = (infer(trees, expression, seed=seed, **options).rates for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, repeated)
    assert not first.equals(reseeded)


def test_pairs_on_real_tree_without_matrix_root_gives_no_rates(public_data):
    trees = ck.read_trees(public_data / "states/tree115.nwk")
    cell_path = public_data / "states/cells.tsv"
    with pytest.warns(NoEstimateWarning, match="sisters.* no valid matrix root"):
        result = infer(trees, cell_path, gene="state", unit="time", method="pairs", degree=1, resamples=20)
    assert result.rates.empty
    frequencies = result.frequencies.query("degree == 1").pivot(
        index="first", columns="second", values="frequency"
    )
    states = ["Stem", "AC", "MES"]
    expected_counts = np.array([[2, 3, 0], [3, 2, 5], [0, 5, 4]])
    assert 24 * frequencies.loc[states, states].to_numpy() == pytest.approx(expected_counts)
    assert len(infer(trees, cell_path, gene="state", unit="time").rates) == 6


def test_kinship_with_polytomy_omits_its_pairs():
    trees = {index: ck.Tree.from_newick("(((a,b),(c,d)),(e,f,g,(h,i)));") for index in range(20)}
    expression = simulate(trees, unit="generations")
    result = infer(trees, expression, gene="true_state", unit="generations", all_methods=True, resamples=20)
    assert result.kinship["pairs"].tolist() == [3 * 20, 4 * 20]
    assert any("polytomy hides some relationships of 56%" in note for note in result.notes)
