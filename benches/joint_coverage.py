"""Bias and coverage of switching rates and transition counts, by the independent `trait_simulator`.

    python -m benches.joint_coverage switching CELLS_PER_COLONY steady|sorted REPLICATES [TOTAL_CELLS]
    python -m benches.joint_coverage true-trees CELLS_PER_COLONY steady|sorted REPLICATES [TOTAL_CELLS]
    python -m benches.joint_coverage transitions CELLS_PER_COLONY REPLICATES

`switching` fits reconstructed and true trees, and `true-trees` only the latter, which is much faster. The
recorder's model is estimated once, on a separate experiment. For switching, the best trees come from a short
run, because the joint sampler does not use them.
"""

import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd

import cellkin as ck
from cellkin.errors import CellkinWarning
from tests.reference.trait_simulator import simulate_experiment

SWITCHING_RATES = np.array([[0, 0.10], [0.04, 0]])
FOUNDER_DISTRIBUTIONS = {"steady": [2 / 7, 5 / 7], "sorted": [1, 0]}
COUNT_MEANS = np.array([12.5, 80])
COUNT_SIZES = np.array([1.5, 6])
# Migrations from a primary site to three others, and more rarely between any two.
MIGRATION_RATES = np.array([[0, 4, 4, 4], [1, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 0]]) * 0.004
TOTAL_CELL_COUNT = 512
PILOT_SEED = 10**6
PILOT_CELL_COUNT = 256


def compute_duration(cell_count):
    """The duration, in cell cycles, after which a colony has about `cell_count` cells."""
    return np.log2(cell_count) - 0.1


@cache
def estimate_model(cell_count):
    rng = np.random.default_rng(PILOT_SEED)
    colony_count = max(PILOT_CELL_COUNT // cell_count, 1)
    pilot = simulate_experiment(rng, colony_count, compute_duration(cell_count), SWITCHING_RATES, [1, 0])
    return ck.reconstruct(ck.Counts.from_frame(pilot.readout), sampler=create_short_sampler()).model


def create_short_sampler():
    return ck.SamplerSettings(chain_count=2, burn_in_sweeps=0, sampling_sweeps=1, max_disagreement=1)


def simulate_switching_data(cell_count, founders, total_cell_count, seed):
    rng = np.random.default_rng([seed, cell_count, founders == "sorted"])
    experiment = simulate_experiment(
        rng,
        total_cell_count // cell_count,
        compute_duration(cell_count),
        SWITCHING_RATES,
        FOUNDER_DISTRIBUTIONS[founders],
    )
    means, sizes = COUNT_MEANS[experiment.cells["state"]], COUNT_SIZES[experiment.cells["state"]]
    return experiment, experiment.cells.assign(Esrrb=rng.negative_binomial(sizes, sizes / (sizes + means)))


def infer_rates(estimator, lineage, table, **options):
    rates = ck.switching.infer(lineage, table, gene="Esrrb", threads=1, **options).rates
    truths = rates["from"].map({"low": SWITCHING_RATES[0, 1], "high": SWITCHING_RATES[1, 0]})
    return rates.assign(estimator=estimator, quantity="from " + rates["from"], truth=truths)


def infer_on_true_trees(trees, table, founders):
    yield infer_rates("true trees", trees, table, unit="time")
    if founders == "steady":
        yield infer_rates("true trees, steady", trees, table, unit="time", founders="steady")


def run_true_tree_study(cell_count, founders, replicate_count, total_cell_count=TOTAL_CELL_COUNT):
    for seed in range(replicate_count):
        experiment, table = simulate_switching_data(cell_count, founders, total_cell_count, seed)
        yield from infer_on_true_trees(experiment.trees, table, founders)


def run_switching_study(cell_count, founders, replicate_count, total_cell_count=TOTAL_CELL_COUNT):
    model = estimate_model(cell_count)
    for seed in range(replicate_count):
        experiment, table = simulate_switching_data(cell_count, founders, total_cell_count, seed)
        recording = ck.Counts.from_frame(experiment.readout)
        run = ck.reconstruct(recording, model=model, sampler=create_short_sampler(), threads=1)
        yield from infer_on_true_trees(experiment.trees, table, founders)
        yield infer_rates("joint", run, table, duration=compute_duration(cell_count), seed=seed)


def count_fitch_changes(tree, states):
    """Count the changes of Fitch parsimony, as Hartigan generalized it to polytomies."""
    votes = np.zeros((len(tree.parent), len(MIGRATION_RATES)), int)
    votes[np.flatnonzero(tree.is_leaf), states[tree.leaves]] = 1
    change_count = 0
    child_counts = np.bincount(tree.parent[1:], minlength=len(votes))
    for node in reversed(range(len(votes))):
        change_count += 0 if tree.is_leaf[node] else child_counts[node] - votes[node].max()
        if node:
            votes[tree.parent[node]] += votes[node] == votes[node].max()
    return change_count


def run_transition_study(cell_count, replicate_count):
    sampler = ck.SamplerSettings(chain_count=2, burn_in_sweeps=30, sampling_sweeps=60, max_disagreement=1)
    model = estimate_model(cell_count)
    for seed in range(replicate_count):
        rng = np.random.default_rng([seed, cell_count])
        experiment = simulate_experiment(rng, 1, compute_duration(cell_count), MIGRATION_RATES, [1, 0, 0, 0])
        if experiment.cells["state"].nunique() < 2 or not (experiment.cells["state"] == 0).any():
            continue
        run = ck.reconstruct(
            ck.Counts.from_frame(experiment.readout), model=model, sampler=sampler, threads=1
        )
        common = {"quantity": "total", "truth": experiment.transition_count}
        for estimator, lineage in (("true trees", experiment.trees), ("joint", run)):
            result = ck.analysis.count_transitions(
                lineage, experiment.cells, column="state", founder_state="0", seed=seed, threads=1
            )
            yield result.total.assign(estimator=estimator, **common)
        change_count = count_fitch_changes(run.trees["colony0"], experiment.cells.set_index("cell")["state"])
        yield pd.DataFrame([{"estimate": change_count, "estimator": "Fitch, best tree", **common}])


def summarize_study(tables):
    rows = pd.concat(tables)
    errors = rows.assign(
        ratio=rows["estimate"] / rows["truth"] - 1,
        squared_error=(rows["estimate"] - rows["truth"]) ** 2,
        is_covered=(rows["lower"] <= rows["truth"]) & (rows["truth"] <= rows["upper"]),
    )
    return errors.groupby(["estimator", "quantity"], sort=False).agg(
        replicate_count=("ratio", "size"),
        truth=("truth", "mean"),
        relative_bias=("ratio", "mean"),
        bias_standard_error=("ratio", "sem"),
        median_bias=("ratio", "median"),
        rmse=("squared_error", lambda squared_errors: squared_errors.mean() ** 0.5),
        coverage=("is_covered", "mean"),
    )


def main():
    studies = {
        "switching": run_switching_study,
        "true-trees": run_true_tree_study,
        "transitions": run_transition_study,
    }
    if len(sys.argv) < 4 or sys.argv[1] not in studies:
        sys.exit(__doc__)
    arguments = [int(argument) if argument.isdecimal() else argument for argument in sys.argv[2:]]
    # A replicate without rates lowers the reported replicate count.
    warnings.simplefilter("ignore", CellkinWarning)
    print(summarize_study(studies[sys.argv[1]](*arguments)).round(3).to_string())


if __name__ == "__main__":
    main()
