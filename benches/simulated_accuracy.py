"""Accuracy under default settings on simulated MEMOIR colonies, whose rows and cell names are shuffled.

It prints the table of docs/simulated-accuracy.md.
"""

from typing import NamedTuple

import numpy as np

import cellkin as ck
from cellkin.comparison.metrics import score_trees

TOTAL_COLONY_COUNT = 10_000
MAX_BATCH_COUNT = 200


class MemoirScenario(NamedTuple):
    barcode_count: int
    integration_count: int
    missing_count: int = 0
    # The model is estimated separately for each batch of this many colonies.
    batch_size: int = TOTAL_COLONY_COUNT


class MemoirScores(NamedTuple):
    """The mean relationship accuracy of three methods, and the mean confidence of the default method."""

    pairing: float
    oracle: float
    auto: float
    confidence: float


MEMOIR_SCENARIOS = [
    MemoirScenario(barcode_count=30, integration_count=1),
    MemoirScenario(barcode_count=13, integration_count=1),
    MemoirScenario(barcode_count=13, integration_count=2),
    MemoirScenario(barcode_count=13, integration_count=2, missing_count=2),
    MemoirScenario(barcode_count=13, integration_count=2, batch_size=100),
    MemoirScenario(barcode_count=13, integration_count=2, batch_size=10),
]


def score_memoir_batch(scenario: MemoirScenario, seed: int) -> MemoirScores:
    simulation = ck.simulate.colonies(
        scenario.batch_size,
        seed=seed,
        barcodes=scenario.barcode_count,
        integrations=scenario.integration_count,
        missing=scenario.missing_count,
    )
    readout = ck.simulate.SmFish()
    true_parameters = {
        "rate": -np.log(0.9),
        "stem": 0,
        "fade": 0,
        "integrations": scenario.integration_count,
        "intact_colocalization": readout.intact,
        "collapsed_colocalization": readout.collapsed,
        "expression_shape": readout.shape / scenario.integration_count,
    }
    method_options = {
        "pairing": {"method": "pairing", "bootstrap": 0},
        "oracle": {"fixed": true_parameters},
        "auto": {},
    }
    results = {
        name: ck.reconstruct(simulation.recording, generations=3, **options)
        for name, options in method_options.items()
    }
    accuracies = {
        name: score_trees(result.trees, simulation.trees)["relationship_accuracy"].mean()
        for name, result in results.items()
    }
    return MemoirScores(**accuracies, confidence=results["auto"].colonies["confidence"].mean())


def print_memoir_table() -> None:
    print("barcodes integrations missing  batch  pairing oracle   auto  confidence  error ratio")
    for scenario in MEMOIR_SCENARIOS:
        batch_count = min(TOTAL_COLONY_COUNT // scenario.batch_size, MAX_BATCH_COUNT)
        scores = MemoirScores(
            *np.mean([score_memoir_batch(scenario, seed) for seed in range(batch_count)], axis=0)
        )
        error_ratio = (1 - scores.auto) / (1 - scores.pairing)
        print(
            f"{scenario.barcode_count:8} {scenario.integration_count:12} {scenario.missing_count:7} "
            f"{scenario.batch_size:6} {scores.pairing:8.3f} {scores.oracle:6.3f} {scores.auto:6.3f} "
            f"{scores.confidence:11.3f} {error_ratio:12.2f}"
        )


if __name__ == "__main__":
    print_memoir_table()
