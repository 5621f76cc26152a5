import pytest

import cellkin as ck
from cellkin.switching import simulate


def test_simulate_matches_stationary_distribution_and_count_moments():
    trees = ck.simulate.grow(ck.simulate.Synchronous(1), colonies=10_000)
    counts = simulate(trees, unit="generations").groupby("true_state")["Esrrb"]
    assert counts.size()["low"] / 20_000 == pytest.approx(2 / 7, abs=0.015)
    assert counts.mean().to_dict() == pytest.approx({"low": 12.5, "high": 80}, rel=0.03)
    assert counts.var().to_dict() == pytest.approx({"low": 116.7, "high": 1146.7}, rel=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rates": (0, 0)}, "no unique stationary distribution"),
        ({"rates": (2, 1)}, "at most 1; got 2"),
        ({"rates": (0.1, 0.1, 0.1)}, "rates must have 2 values"),
        ({"means": (9, 1)}, "means must be strictly increasing"),
        ({"means": (1, 2, 3)}, "got 3 means and 2 sizes"),
        ({"gene": "cell"}, "gene must be a column name other than"),
    ],
)
def test_simulate_rejects_invalid_options(trees, options, message):
    with pytest.raises(ck.InputError, match=message):
        simulate(trees, unit="generations", **options)
