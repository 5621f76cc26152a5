"""Bias and coverage of the fold change under model misspecification, with an independent simulator.

Usage: `python benches/dilution_robustness.py [EXPERIMENT_COUNT [CASE ...]]`. Each case changes the baseline.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import cellkin as ck

DEFAULT_EXPERIMENT_COUNT = 400
GENERATIONS = np.arange(7)
CONTROL_BRIGHTNESS = 50_000
CONTROL_EVENT_COUNT = 5000
STAINING_LOG_SD = 0.1
AUTOFLUORESCENCE_GAMMA_SHAPE = 6
SHOT_NOISE_FACTOR = 0.3

# Each experiment draws each parameter uniformly from its range.
BASELINE_RANGES = {
    "log10_event_count": (3.3, 4.5),
    "poisson_mean_divisions": (0.5, 3.5),
    "label_log_scale": (0.1, 0.24),
    "log2_signal_to_background": (8.5, 11),
    "partition_sd": (0.01, 0.01),
    "doublet_fraction": (0, 0),
    "t_degrees_of_freedom": (1000, 1000),
}
SAMPLE_DOUBLETS_CASE = "doublets in the sample only"
RANGES_BY_CASE = {
    "baseline": {},
    "few divisions": {"poisson_mean_divisions": (0.01, 0.4)},
    "150 to 800 events": {"log10_event_count": (2.2, 2.9)},
    "heavy-tailed peaks": {"t_degrees_of_freedom": (4, 8)},
    "uneven partitioning": {"partition_sd": (0.04, 0.07)},
    "0.5% to 6% doublets": {"doublet_fraction": (0.005, 0.06)},
    "doublets and heavy tails": {"doublet_fraction": (0.005, 0.06), "t_degrees_of_freedom": (4, 8)},
    SAMPLE_DOUBLETS_CASE: {"doublet_fraction": (0.005, 0.06)},
    "late peaks in autofluorescence": {"log2_signal_to_background": (5, 7.5)},
    "overlapping peaks": {"label_log_scale": (0.24, 0.34)},
    "no peaks": {"label_log_scale": (0.35, 0.6)},
}


def simulate_tube(divisions, brightness, parameters, rng):
    """Return one intensity per entry of `divisions`."""
    event_count = len(divisions)
    background_mean = CONTROL_BRIGHTNESS / 2 ** parameters["log2_signal_to_background"]
    deviates = rng.standard_t(parameters["t_degrees_of_freedom"], event_count)
    labels = brightness * np.exp(parameters["label_log_scale"] * deviates)
    for division_index in range(divisions.max()):
        inherited_fractions = rng.normal(0.5, parameters["partition_sd"], event_count)
        labels *= np.where(divisions > division_index, inherited_fractions, 1)
    shape = AUTOFLUORESCENCE_GAMMA_SHAPE
    fluorescence = labels + background_mean * rng.gamma(shape, 1 / shape, event_count)
    is_doublet = rng.random(event_count) < parameters["doublet_fraction"]
    fluorescence += is_doublet * rng.permutation(fluorescence)
    noise_sds = np.sqrt((background_mean / 2) ** 2 + SHOT_NOISE_FACTOR * fluorescence)
    return fluorescence + noise_sds * rng.standard_normal(event_count)


def run_experiment(case, seed):
    rng = np.random.default_rng(seed)
    ranges = BASELINE_RANGES | RANGES_BY_CASE[case]
    parameters = {name: rng.uniform(*bounds) for name, bounds in ranges.items()}
    proportions = stats.poisson.pmf(GENERATIONS, parameters["poisson_mean_divisions"])
    proportions /= proportions.sum()
    true_fold_change = 1 / (proportions @ 0.5**GENERATIONS)
    divisions = rng.choice(len(GENERATIONS), round(10 ** parameters["log10_event_count"]), p=proportions)
    no_divisions = np.zeros(CONTROL_EVENT_COUNT, int)
    control_parameters = parameters | {"doublet_fraction": 0} if case == SAMPLE_DOUBLETS_CASE else parameters
    summary = ck.dilution.fit(
        simulate_tube(divisions, CONTROL_BRIGHTNESS * rng.lognormal(0, STAINING_LOG_SD), parameters, rng),
        control=simulate_tube(no_divisions, CONTROL_BRIGHTNESS, control_parameters, rng),
        unlabelled=simulate_tube(no_divisions, 0, parameters, rng) if seed % 2 else None,
    ).summary
    interval = summary.loc["fold_change"]
    relative_error = interval["estimate"] / true_fold_change - 1
    return {
        "case": case,
        "bias": relative_error,
        "absolute error": abs(relative_error),
        "coverage": interval["lower"] <= true_fold_change <= interval["upper"],
        "joint coverage": interval["lower"] <= true_fold_change <= summary.loc["fold_change_upper", "upper"],
    }


def main(experiment_count, cases):
    scores = pd.DataFrame(run_experiment(case, seed) for case in cases for seed in range(experiment_count))
    print(scores.groupby("case", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_EXPERIMENT_COUNT, sys.argv[2:] or RANGES_BY_CASE)
