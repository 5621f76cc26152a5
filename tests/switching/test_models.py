import numpy as np
import pytest

import cellkin as ck
from cellkin.errors import NoEstimateWarning
from cellkin.switching import infer, simulate
from tests.reference.trait_simulator import simulate_experiment

OPTIONS = {"gene": "true_state", "unit": "generations"}


@pytest.fixture(scope="module")
def many_trees():
    return ck.simulate.grow(ck.simulate.Synchronous(3), colonies=300)


def assert_intervals_contain(table, expected):
    assert ((table["lower"] <= expected) & (expected <= table["upper"])).all(), table


@pytest.mark.parametrize(
    ("founder_state", "model"), [(None, "founders of one state"), ("low", "known founders")]
)
def test_infer_with_sorted_founders_recovers_rates(many_trees, founder_state, model):
    expression = simulate(many_trees, unit="generations", founder_state="low")
    result = infer(many_trees, expression, founder_state=founder_state, **OPTIONS)
    assert_intervals_contain(result.rates, [0.10, 0.04])
    assert result.models.query("reported")["model"].tolist() == [model]
    assert result.stationarity["founders"].tolist() == pytest.approx([1, 0], abs=0.03)
    assert (result.stationarity["p_value"] < 1e-6).all()
    assert result.goodness_of_fit["reproduced"].all()


def test_infer_with_steady_founders_keeps_steady_model(many_trees):
    expression = simulate(many_trees, unit="generations")
    result = infer(many_trees, expression, **OPTIONS)
    assert result.rates.equals(infer(many_trees, expression, founders="steady", **OPTIONS).rates)
    assert result.stationarity["inflow"].tolist() == pytest.approx(
        result.stationarity["outflow"].tolist(), rel=0.4
    )
    assert result.notes == ()


def test_infer_with_wrong_founder_state_fails_check_and_gives_no_rates(many_trees):
    expression = simulate(many_trees, unit="generations", rates=(0.02, 0.02))
    with pytest.warns(NoEstimateWarning, match="does not reproduce the frequency"):
        result = infer(
            many_trees, expression, founders="steady", forbidden_transitions=[("high", "low")], **OPTIONS
        )
    assert result.rates.empty
    assert result.methods["status"].tolist() == ["rejected"]


def test_infer_with_forbidden_transition_reports_other_rates_and_tests_constraint(many_trees):
    options = {"forbidden_transitions": [("high", "low")], **OPTIONS}
    one_way = infer(
        many_trees, simulate(many_trees, unit="generations", rates=(0.1, 0), founder_state="low"), **options
    )
    assert one_way.rates[["from", "to"]].to_numpy().tolist() == [["low", "high"]]
    assert_intervals_contain(one_way.rates, 0.1)
    assert one_way.models.set_index("model").loc["all transitions", "p_value"] > 0.05
    reversible = infer(many_trees, simulate(many_trees, unit="generations", rates=(0.1, 0.1)), **options)
    assert any("forbidden transitions fits better" in note for note in reversible.notes)


@pytest.mark.parametrize("cycle_means", [(1, 1), (1, 0.6)])
def test_infer_with_state_growth_recovers_ratio_of_division_rates(cycle_means):
    rates = [[0, 0.05], [0.05, 0]]
    experiment = simulate_experiment(np.random.default_rng(0), 40, 3.5, rates, [0.5, 0.5], cycle_means)
    result = infer(
        experiment.trees, experiment.cells, gene="state", labels=True, unit="time", state_growth=True
    )
    slow, fast = result.division_rates["estimate"]
    assert slow / fast == pytest.approx(cycle_means[1], rel=0.12)
    assert (result.models.query("reported")["p_value"].item() < 0.01) == (cycle_means[1] < 1)
    assert_intervals_contain(result.rates, 0.05)


def test_infer_with_many_states_has_wald_intervals_that_cover():
    trees = ck.simulate.grow(ck.simulate.Synchronous(4), colonies=200)
    expression = simulate(
        trees, unit="generations", rates=np.full((8, 8), 0.02), means=range(1, 9), sizes=[1] * 8
    )
    result = infer(trees, expression, **OPTIONS)
    assert result.heritability["intervals"].item() == "wald"
    assert ((result.rates["lower"] < 0.02) & (result.rates["upper"] > 0.02)).mean() > 0.85
    assert result.rates["estimate"].mean() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"founder_state": "medium"}, "founder_state must name one of the states 'low', 'high'"),
        ({"founder_state": "low", "founders": "steady"}, "contradicts"),
        ({"forbidden_transitions": ("high", "low")}, "must list pairs"),
        ({"forbidden_transitions": [("high", "low"), ("low", "high")]}, "allow at least one"),
        ({"forbidden_transitions": [("low", "high")], "founder_state": "low"}, "cannot be reached"),
        ({"state_growth": True}, "requires binary trees whose branch lengths are times"),
        ({"founder_state": "low", "method": "pairs"}, "use method='likelihood'"),
    ],
)
def test_infer_rejects_invalid_model(trees, expression, options, message):
    with pytest.raises(ck.InputError, match=message):
        infer(trees, expression, **OPTIONS, **options)


def test_intervals_span_steady_and_sorted_founders_if_both_fit():
    trees = ck.simulate.grow(ck.simulate.Synchronous(6), colonies=2)
    table = ck.switching.simulate(trees, unit="generations", founder_state="high", seed=1)
    options = {"gene": "true_state", "unit": "generations"}
    result = ck.switching.infer(trees, table, **options)
    assert any("span both" in note for note in result.notes)
    known = ck.switching.infer(trees, table, founder_state="high", **options).rates
    steady = ck.switching.infer(trees, table, founders="steady", **options).rates
    assert result.rates["estimate"].tolist() == pytest.approx(known["estimate"].tolist(), rel=1e-2)
    assert (result.rates["lower"] <= 1.01 * known["lower"]).all()
    assert (result.rates["upper"] >= 0.99 * known["upper"]).all()
    assert steady["estimate"].between(result.rates["lower"], result.rates["upper"]).all()
