import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

import cellkin as ck
from cellkin.errors import NoEstimateWarning
from cellkin.switching import infer, simulate
from tests.reference import switching as reference

# A polytomy, a single-child node, a branch of length 0 and a single leaf.
IRREGULAR_TREES = [
    "((a:1,b:2):0.5,(c:1,(d:0.3):1,e:2):1);",
    "(a:1,b:0.7);",
    "((a:1,b:1):1,(c:0,d:1.5):2);",
    "a;",
]


def build_rate_matrix(rates, state_count):
    matrix = np.zeros((state_count, state_count))
    matrix[~np.eye(state_count, dtype=bool)] = rates
    return matrix - np.diag(matrix.sum(axis=1))


@pytest.mark.parametrize("unit", ["generations", "time"])
@pytest.mark.parametrize("state_count", [2, 3])
def test_likelihood_and_state_probabilities_match_enumeration(unit, state_count):
    trees = {f"k{index}": ck.Tree.from_newick(newick) for index, newick in enumerate(IRREGULAR_TREES * 12)}
    emission_options = {"means": [3, 40, 400][:state_count], "sizes": [4, 12, 12][:state_count]}
    expression = simulate(
        trees, unit=unit, rates=np.full((state_count, state_count), 0.15), **emission_options
    )
    expression["Esrrb"] = expression["Esrrb"].mask(expression.index % 7 == 3)
    result = infer(trees, expression, gene="Esrrb", unit=unit, states=state_count)
    rates = result.rates.pivot(index="from", columns="to", values="estimate").fillna(0)
    rates = rates.loc[result.states["state"], result.states["state"]].to_numpy()
    rate_matrix = rates - np.diag(rates.sum(axis=1))
    root_distribution = reference.compute_stationary_distribution(rate_matrix)
    means, sizes = result.states[["mean", "size"]].to_numpy().T

    def compute_transition_matrix(length):
        return linalg.expm(rate_matrix * length) if unit == "time" else np.eye(state_count) + rate_matrix

    log_likelihood = 0
    cell_marginals = []
    ancestor_marginals = []
    for colony, rows in expression.dropna().groupby("colony", sort=False):
        tree = trees[colony]
        emissions = {
            cell: reference.compute_negative_binomial_pmf(count, means, sizes)
            for cell, count in rows[["cell", "Esrrb"]].to_numpy()
        }
        likelihood, marginals = reference.enumerate_ancestral_states(
            tree, compute_transition_matrix, root_distribution, emissions
        )
        log_likelihood += np.log(likelihood)
        cell_marginals.append(marginals[tree.is_leaf])
        ancestor_marginals.append(marginals[~tree.is_leaf])
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=0.01)
    for table, expected in ((result.cells, cell_marginals), (result.ancestors, ancestor_marginals)):
        assert table.filter(like="p_").to_numpy() == pytest.approx(np.concatenate(expected), abs=2e-3)


@pytest.mark.parametrize("state_count", [2, 3])
def test_profile_deviance_at_interval_bounds_equals_chi_squared_quantile(state_count):
    trees = {index: ck.Tree.from_newick("(a,b);") for index in range(150)}
    expression = simulate(
        trees,
        unit="generations",
        rates=np.full((state_count, state_count), 0.08),
        means=[1, 2, 3][:state_count],
        sizes=[1] * state_count,
        seed=2,
    )
    result = infer(trees, expression, gene="true_state", unit="generations", level=0.9)
    sister_states = pd.Categorical(expression["true_state"], result.states["state"]).codes.reshape(-1, 2)

    def compute_deviance(rates):
        rate_matrix = build_rate_matrix(rates, state_count)
        transition_matrix = rate_matrix + np.eye(state_count)
        root_distribution = reference.compute_stationary_distribution(rate_matrix)
        pair_probabilities = transition_matrix.T @ np.diag(root_distribution) @ transition_matrix
        return 2 * (result.log_likelihood - np.log(pair_probabilities[*sister_states.T]).sum())

    estimates = result.rates["estimate"].to_numpy()
    assert compute_deviance(estimates) == pytest.approx(0, abs=0.01)
    quantile = stats.chi2.ppf(0.9, 1)
    for bound in result.rates.loc[0, ["lower", "upper"]]:
        profile = optimize.minimize(
            lambda other_rates, first_rate=bound: compute_deviance([first_rate, *other_rates]),
            estimates[1:],
            bounds=[(1e-9, 0.45)] * (len(estimates) - 1),
        )
        assert profile.fun == pytest.approx(quantile, abs=0.02) if bound else profile.fun < quantile


@pytest.mark.slow
def test_likelihood_on_true_trees_has_low_bias_and_nominal_coverage(trees):
    tables = (simulate(trees, unit="generations", seed=seed) for seed in range(100))
    all_rates = pd.concat(infer(trees, table, gene="Esrrb", unit="generations").rates for table in tables)
    for state, true_rate, max_rmse in (("low", 0.10, 0.04), ("high", 0.04, 0.016)):
        rates = all_rates[all_rates["from"] == state]
        assert len(rates) == 100
        assert rates["estimate"].mean() == pytest.approx(true_rate, rel=0.12)
        assert np.sqrt(((rates["estimate"] - true_rate) ** 2).mean()) < max_rmse
        assert ((rates["lower"] < true_rate) & (true_rate < rates["upper"])).mean() >= 0.89


@pytest.mark.parametrize("branch_length", [1e-6, 3600])
def test_continuous_time_rates_scale_inversely_with_branch_length(trees, expression, branch_length):
    timed_trees = {
        colony: ck.Tree.from_parents(tree.parent, tree.names, length=branch_length)
        for colony, tree in trees.items()
    }
    probabilities = infer(trees, expression, gene="Esrrb", unit="generations").rates["estimate"].to_numpy()
    expected = -np.log(1 - probabilities.sum()) * probabilities / probabilities.sum() / branch_length
    for result in (
        infer(timed_trees, expression, gene="Esrrb", unit="time"),
        infer(trees, expression, gene="Esrrb", unit="generations", generation_time=branch_length),
    ):
        assert result.rates["estimate"].to_numpy() == pytest.approx(expected, rel=2e-3)
        assert result.unit == "rate per unit of time"


def test_likelihood_without_switches_gives_zero_rates_with_upper_bounds(trees, expression):
    expression["state"] = np.where(pd.factorize(expression["colony"])[0] < 10, "off", "on")
    rates = infer(trees, expression, gene="state", unit="generations").rates
    assert (rates[["estimate", "lower"]] == 0).all(axis=None)
    # The bound is about 1.92 switches in total, over 10 and 20 colonies of 14 branches.
    assert rates["upper"].tolist() == pytest.approx([1.92 / 280, 1.92 / 560], rel=0.2)


@pytest.mark.parametrize("unit", ["generations", "time"])
def test_likelihood_with_permuted_counts_notes_that_switching_is_too_fast(trees, expression, unit):
    expression["Esrrb"] = np.random.default_rng(0).permutation(expression["Esrrb"])
    result = infer(trees, expression, gene="Esrrb", unit=unit)
    assert "too fast" in result.notes[0]
    assert result.rates["upper"].sum() >= (np.inf if unit == "time" else 1)


def test_infer_with_single_negative_binomial_gives_no_rates(trees, expression):
    for seed in range(10):
        expression["Esrrb"] = np.random.default_rng(seed).negative_binomial(2, 0.05, len(expression))
        with pytest.warns(NoEstimateWarning, match="no evidence of two states"):
            assert infer(trees, expression, gene="Esrrb", unit="generations").rates.empty


def test_infer_with_unimodal_counts_fits_two_states_only_if_requested():
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=500)
    rng = np.random.default_rng(0)
    expression = simulate(trees, unit="generations").assign(Esrrb=rng.poisson(rng.lognormal(3, 0.7, 4000)))
    with pytest.warns(NoEstimateWarning, match="unimodal"):
        assert infer(trees, expression, gene="Esrrb", unit="generations").rates.empty
    assert "overlap widely" in infer(trees, expression, gene="Esrrb", unit="generations", states=2).notes[0]


@pytest.mark.parametrize("value", [0, 7, "on"])
def test_infer_with_constant_column_gives_no_rates(trees, expression, value):
    with pytest.warns(NoEstimateWarning, match="no rates"):
        assert infer(trees, expression.assign(Esrrb=value), gene="Esrrb", unit="generations").rates.empty


def test_likelihood_is_robust_to_outlier_count(trees, expression):
    expected = infer(trees, expression.drop(index=5), gene="Esrrb", unit="generations").rates["estimate"]
    expression.loc[5, "Esrrb"] = 10**6
    actual = infer(trees, expression, gene="Esrrb", unit="generations").rates["estimate"]
    assert actual.tolist() == pytest.approx(expected.tolist(), rel=0.01)


def test_likelihood_handles_deep_caterpillar_tree():
    depth = 20_000
    parents = np.concatenate([np.arange(-1, depth - 1), np.arange(depth)])
    tree = ck.Tree.from_parents(parents, [""] * depth + [f"c{leaf}" for leaf in range(depth)])
    rates = infer(tree, simulate(tree, unit="generations"), gene="true_state", unit="generations").rates
    assert rates["estimate"].tolist() == pytest.approx([0.10, 0.04], rel=0.1)


def test_likelihood_is_independent_of_thread_count_and_row_order():
    trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=2100)
    expression = simulate(trees, unit="generations")
    expected = infer(trees, expression, gene="Esrrb", unit="generations", threads=1)
    actual = infer(trees, expression[::-1], gene="Esrrb", unit="generations", threads=3)
    pd.testing.assert_frame_equal(actual.rates, expected.rates, check_exact=True)
