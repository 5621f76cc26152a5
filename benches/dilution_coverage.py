"""Bias and interval coverage of the fold change, on simulated H2B-GFP experiments.

Usage: `python benches/dilution_coverage.py [EXPERIMENT_COUNT]`. Each has three animals and a control.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import cellkin as ck

DEFAULT_EXPERIMENT_COUNT = 1000
ANIMAL_COUNT = 3
MAX_DIVISIONS = 7
GENERATIONS = np.arange(MAX_DIVISIONS + 1)
# Log odds of each division: the range of the experiment's mean, and the SD between animals.
LOG_ODDS_RANGE = (-1.2, 0.2)
ANIMAL_LOG_ODDS_SD = 0.25
QUADRATURE_NODE_COUNT = 30
STRATIFICATION_COLUMNS = ["has undivided cells", "has unlabeled control"]


def compute_proportions(min_divisions, log_odds):
    """Return one row of proportions per value of `log_odds`: `min_divisions` plus a binomial count."""
    probabilities = 1 / (1 + np.exp(-np.atleast_1d(log_odds)))
    return stats.binom.pmf(GENERATIONS - min_divisions, MAX_DIVISIONS - min_divisions, probabilities[:, None])


def compute_population_fold_change(min_divisions, mean_log_odds):
    """Return the geometric mean of the fold change over all animals, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
    proportions = compute_proportions(min_divisions, mean_log_odds + ANIMAL_LOG_ODDS_SD * nodes)
    fold_changes = 1 / (proportions @ 0.5**GENERATIONS)
    return np.exp(np.average(np.log(fold_changes), weights=weights))


def sample_simulation_options(rng):
    return {
        "events": round(10 ** rng.uniform(3.3, 4.3)),
        "brightness": 10 ** rng.uniform(4.7, 5.1),
        "width": rng.uniform(0.1, 0.24),
        "widening": rng.uniform(0, 0.05),
        "ratio": rng.uniform(0.485, 0.515),
        "autofluorescence": rng.uniform(20, 100),
        "noise": rng.uniform(10, 50),
        "unlabelled_share": rng.uniform(0, 0.1),
        "outlier_share": rng.uniform(0, 0.004),
    }


def is_covered(value, interval):
    return interval["lower"] <= value <= interval["upper"]


def run_experiment(seed):
    """Fit the first animal alone and all animals together, and score both against their true fold change."""
    rng = np.random.default_rng(seed)
    min_divisions = rng.integers(1, 4) if seed % 3 == 0 else 0
    has_unlabeled_control = bool(seed % 2)
    mean_log_odds = rng.uniform(*LOG_ODDS_RANGE)
    options = sample_simulation_options(rng)
    animal_log_odds = mean_log_odds + rng.normal(0, ANIMAL_LOG_ODDS_SD, ANIMAL_COUNT)
    animals = [
        ck.dilution.simulate(proportions, fading=rng.uniform(0.85, 1.1), seed=rng.integers(2**32), **options)
        for proportions in compute_proportions(min_divisions, animal_log_odds)
    ]
    first = animals[0]
    controls = {"control": first.control, "unlabelled": first.unlabelled if has_unlabeled_control else None}
    single_interval = ck.dilution.fit(first.sample, **controls).summary.loc["fold_change"]
    group_result = ck.dilution.fit([animal.sample for animal in animals], dirichlet=False, **controls)
    group_interval = group_result.summary.loc["fold_change"]
    population_fold_change = compute_population_fold_change(min_divisions, mean_log_odds)
    single_error = single_interval["estimate"] / first.fold_change - 1
    return {
        "has undivided cells": min_divisions == 0,
        "has unlabeled control": has_unlabeled_control,
        "bias, one animal": single_error,
        "coverage, one animal": is_covered(first.fold_change, single_interval),
        "bias, three animals": group_interval["estimate"] / population_fold_change - 1,
        "coverage, three animals": is_covered(population_fold_change, group_interval),
        "max error, one animal": abs(single_error),
    }


def is_truth_within_bounds(seed):
    """Test a sample whose dim peak has 20% to 50% of the cells, unlabeled or divided 12 to 14 times."""
    rng = np.random.default_rng([seed, 1])
    highly_divided_fraction, unlabeled_fraction = rng.uniform(0.1, 0.3, 2)
    (resolved_proportions,) = compute_proportions(0, rng.uniform(*LOG_ODDS_RANGE))
    proportions = np.concatenate(
        [
            (1 - highly_divided_fraction) * resolved_proportions,
            np.zeros(4),
            np.full(3, highly_divided_fraction / 3),
        ]
    )
    options = sample_simulation_options(rng) | {"unlabelled_share": unlabeled_fraction}
    events = ck.dilution.simulate(proportions, seed=seed, **options)
    unlabelled = events.unlabelled if seed % 2 else None
    result = ck.dilution.fit(events.sample, control=events.control, unlabelled=unlabelled)
    estimates = result.summary["estimate"]
    return estimates["fold_change"] <= events.fold_change <= estimates["fold_change_upper"]


def main(experiment_count):
    scores = pd.DataFrame(map(run_experiment, range(experiment_count)))
    aggregations = dict.fromkeys(scores.columns.drop(STRATIFICATION_COLUMNS), "mean")
    aggregations["max error, one animal"] = "max"
    print(scores.agg(aggregations).round(4).to_string(), end="\n\n")
    for column in STRATIFICATION_COLUMNS:
        print(scores.groupby(column).agg(aggregations).round(4).to_string(), end="\n\n")
    sample_count = experiment_count // 5
    bracketed_count = sum(map(is_truth_within_bounds, range(sample_count)))
    print(
        f"The bounds bracket the truth in {bracketed_count} of {sample_count} samples with a mixed dim peak."
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_EXPERIMENT_COUNT)
