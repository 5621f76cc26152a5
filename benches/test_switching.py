"""Switching rates with intervals. No other tool fits this model, so the targets are absolute times."""

import numpy as np
import pandas as pd
import pytest

import cellkin as ck

TARGET_SECONDS_BY_COLONY_COUNT = {30: 0.2, 108: 0.2, 10_000: 10}


@pytest.mark.parametrize(
    ("colony_count", "tree_source"),
    [(30, "trees"), (10_000, "trees"), (100_000, "trees"), (108, "posterior"), (10_000, "posterior")],
)
def test_infer_on_eight_cell_colonies(benchmark, record_measurement, colony_count, tree_source):
    if tree_source == "trees":
        lineage = true_trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=colony_count)
    else:
        simulation = ck.simulate.colonies(colony_count)
        lineage = ck.reconstruct(simulation.recording, generations=3)
        true_trees = simulation.trees
    expression = ck.switching.simulate(true_trees, unit="generations")
    options = {"gene": "Esrrb", "unit": "generations"}
    round_count = 5 if colony_count < 1000 else 1
    result = benchmark.pedantic(ck.switching.infer, (lineage, expression), options, rounds=round_count)
    seconds = benchmark.stats["min"]
    target = TARGET_SECONDS_BY_COLONY_COUNT.get(colony_count)
    status = f"   target {target} s {'met' if seconds < target else 'MISSED'}" if target else ""
    record_measurement(
        f"{seconds:.3f} s, {1e6 * seconds / len(expression):.1f} microseconds per cell{status}"
    )
    assert result.rates["estimate"].tolist() == pytest.approx([0.10, 0.04], rel=4 / colony_count**0.5)


def record_target(benchmark, record_measurement, target_seconds):
    seconds = benchmark.stats["min"]
    record_measurement(
        f"{seconds:.1f} s   target {target_seconds} s {'met' if seconds < target_seconds else 'MISSED'}"
    )


def test_infer_with_twenty_states(benchmark, record_measurement):
    trees = ck.simulate.grow(ck.simulate.Synchronous(5), colonies=108)
    table = ck.switching.simulate(
        trees, unit="generations", rates=np.full((20, 20), 0.006), means=range(1, 21), sizes=[1] * 20
    )
    result = benchmark.pedantic(
        ck.switching.infer, (trees, table), {"gene": "true_state", "unit": "generations"}
    )
    record_target(benchmark, record_measurement, 10)
    assert result.rates["estimate"].mean() == pytest.approx(0.006, rel=0.1)


@pytest.mark.parametrize("tree_source", ["trees", "posterior"])
def test_infer_with_thousand_genes(benchmark, record_measurement, tree_source):
    simulation = ck.simulate.colonies(108)
    tables = [ck.switching.simulate(simulation.trees, unit="generations", seed=seed) for seed in range(1000)]
    counts = pd.DataFrame({f"gene{index}": table["Esrrb"] for index, table in enumerate(tables)})
    table = tables[0][["colony", "cell"]].join(counts)
    lineage = (
        simulation.trees if tree_source == "trees" else ck.reconstruct(simulation.recording, generations=3)
    )
    result = benchmark.pedantic(ck.switching.infer, (lineage, table), {"gene": None, "unit": "generations"})
    record_target(benchmark, record_measurement, 60)
    assert result.rates.groupby("from")["estimate"].mean().tolist() == pytest.approx([0.04, 0.10], rel=0.1)
