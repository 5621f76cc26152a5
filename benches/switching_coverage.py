"""Bias, error and interval coverage of the switching rates, on simulated experiments.

Run `python benches/switching_coverage.py STUDY [REPLICATE_COUNT]`. The studies, with their default counts:

  true           the likelihood, on the true trees of 30 colonies of 8 cells (2,000)
  paper          the estimators of Frieda et al. (2017) on the same trees, with 200 resamples (1,000)
  reconstructed  108 such colonies, reconstructed from 13 noisy barcodes (300)
  founders       the default choice of founders against steady ones, on the trees of `true` (300)
  sorted         the same on 108 colonies whose founders are all low (150)

The first three assume steady founders. joint_coverage.py has the studies of timed and large colonies.
Each study yields the name and the table of rates of each estimator, for one seed.
"""

import sys
import warnings
from functools import partial

import pandas as pd

import cellkin as ck
from cellkin.errors import CellkinWarning
from cellkin.simulate import Synchronous, grow

TRUE_RATES = {"low": 0.10, "high": 0.04}


def simulate_expression(trees, seed, founder_state=None):
    rates = list(TRUE_RATES.values())
    return ck.switching.simulate(
        trees, unit="generations", rates=rates, founder_state=founder_state, seed=seed
    )


def estimate_rates(lineage, expression, founders="steady", **options):
    return ck.switching.infer(lineage, expression, gene="Esrrb", founders=founders, **options).rates


def run_true_tree_study(seed):
    trees = grow(Synchronous(3), colonies=30, seed=seed)
    yield "likelihood", estimate_rates(trees, simulate_expression(trees, seed), unit="generations")


def run_pair_study(seed):
    trees = grow(Synchronous(3), colonies=30, seed=seed)
    options = {"gene": "Esrrb", "unit": "generations", "method": "pairs", "resamples": 200, "seed": seed}
    methods = ck.switching.infer(trees, simulate_expression(trees, seed), **options).methods
    for (method, degree), rates in methods.dropna(subset="estimate").groupby(["method", "degree"]):
        yield f"{method}, degree {degree}", rates


def run_synchronous_study(seed, *, colony_count, generation_count):
    simulation = ck.simulate.colonies(colony_count, generations=generation_count, seed=seed)
    expression = simulate_expression(simulation.trees, seed)
    reconstruction = ck.reconstruct(simulation.recording, generations=generation_count, seed=seed)
    yield "true trees", estimate_rates(simulation.trees, expression, unit="generations")
    yield "posterior", estimate_rates(reconstruction, expression)
    yield "best tree", estimate_rates(reconstruction, expression, trust_trees=True)


def run_founder_study(seed, *, colony_count, founder_state):
    trees = grow(Synchronous(3), colonies=colony_count, seed=seed)
    expression = simulate_expression(trees, seed, founder_state)
    for founders in ("auto", "steady"):
        yield founders, estimate_rates(trees, expression, founders, unit="generations")


# Each study, with its default number of replicates.
STUDIES = {
    "true": (run_true_tree_study, 2000),
    "paper": (run_pair_study, 1000),
    "reconstructed": (partial(run_synchronous_study, colony_count=108, generation_count=3), 300),
    "founders": (partial(run_founder_study, colony_count=30, founder_state=None), 300),
    "sorted": (partial(run_founder_study, colony_count=108, founder_state="low"), 150),
}


def summarize_study(run_study, replicate_count):
    rates = pd.concat(
        table.assign(estimator=estimator)
        for seed in range(replicate_count)
        for estimator, table in run_study(seed)
    )
    true_rates = rates["from"].map(TRUE_RATES)
    errors = rates.assign(
        relative_error=rates["estimate"] / true_rates - 1,
        squared_error=(rates["estimate"] - true_rates) ** 2,
        is_covered=(rates["lower"] <= true_rates) & (true_rates <= rates["upper"]),
    )
    return errors.groupby(["estimator", "from", "to"], sort=False).agg(
        replicate_count=("relative_error", "size"),
        relative_bias=("relative_error", "mean"),
        bias_standard_error=("relative_error", "sem"),
        rmse=("squared_error", lambda squared_errors: squared_errors.mean() ** 0.5),
        coverage=("is_covered", "mean"),
    )


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in STUDIES:
        sys.exit(__doc__)
    run_study, default_count = STUDIES[sys.argv[1]]
    replicate_count = int(sys.argv[2]) if len(sys.argv) > 2 else default_count
    # A replicate without rates lowers the reported replicate count.
    warnings.simplefilter("ignore", CellkinWarning)
    print(summarize_study(run_study, replicate_count).round(4).to_string())


if __name__ == "__main__":
    main()
