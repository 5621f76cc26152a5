from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellkin import InputError, dilution
from cellkin.dilution.fitting.histogram import Histogram, build_arcsinh_edges
from cellkin.dilution.fitting.peak_model import compute_doublet_probabilities

PROPORTIONS = [0.1, 0.2, 0.4, 0.3]
NO_UNDIVIDED_PROPORTIONS = [0, 0, 0.3, 0.4, 0.3]
EVENTS = dilution.simulate(PROPORTIONS, unlabelled_share=0.1, events=5000)


def fit_events(events=EVENTS, **options):
    arguments = {"control": events.control, "unlabelled": events.unlabelled, "dirichlet": False}
    return dilution.fit(events.sample, **arguments | options)


def get_estimate(result, statistic="fold_change"):
    return result.summary.loc[statistic, "estimate"]


def add_doublets(intensities, fraction, rng):
    return intensities + (rng.random(len(intensities)) < fraction) * rng.permutation(intensities)


def test_fit_gives_one_numbering_to_tubes_that_differ_when_fitted_separately():
    tubes = [
        dilution.simulate(NO_UNDIVIDED_PROPORTIONS, fading=fading, events=4000, seed=seed)
        for seed, fading in enumerate((0.68, 0.75))
    ]
    tubes = [replace(tube, control=EVENTS.control) for tube in tubes]
    separate = [get_estimate(fit_events(tube)) for tube in tubes]
    assert separate[0] / separate[1] == pytest.approx(2, rel=0.1)
    joint = fit_events(replace(EVENTS, sample=[tube.sample for tube in tubes])).replicates["fold_change"]
    assert joint[0] == pytest.approx(joint[1], rel=0.05)


def test_fit_numbers_tube_without_undivided_cells_from_tube_with_them():
    divided = dilution.simulate(NO_UNDIVIDED_PROPORTIONS, fading=1.48, events=4000)
    resting = dilution.simulate([0.9, 0.1], fading=1.48, events=4000, seed=1)
    result = fit_events(replace(EVENTS, sample=[divided.sample, resting.sample]))
    assert result.replicates["fold_change"][0] == pytest.approx(divided.fold_change, rel=0.05)


def test_fit_places_small_tube_on_ladder_of_large_tube():
    large = dilution.simulate(PROPORTIONS, fading=0.8, width=0.24)
    small = dilution.simulate(PROPORTIONS, fading=0.8, width=0.24, events=300, seed=1)
    result = fit_events(replace(large, sample=[large.sample, small.sample]))
    assert list(result.replicates["of_control"]) == pytest.approx([0.8, 0.8], abs=0.05)


def test_fit_with_one_failed_replicate_lists_it_and_fits_the_others():
    samples = {"a": EVENTS.sample, "exhausted": EVENTS.unlabelled, "bright": 3 * EVENTS.sample}
    result = fit_events(replace(EVENTS, sample=samples))
    assert list(result.failures["animal"]) == ["exhausted", "bright"]
    assert get_estimate(result) == pytest.approx(EVENTS.fold_change, rel=0.04)
    assert "exclude 'exhausted', 'bright'" in result.notes[-1]


def test_doublet_probabilities_match_sums_of_random_pairs():
    rng = np.random.default_rng(1)
    singlets = dilution.simulate(PROPORTIONS, unlabelled_share=0.2, events=200_000).sample
    edges = build_arcsinh_edges(-50, 2e5, cofactor=100, bin_count=256)
    counts, expected = (
        Histogram.from_intensities(np.sort(values), edges).counts
        for values in (singlets, singlets + rng.permutation(singlets))
    )
    probabilities = compute_doublet_probabilities(counts, edges)
    assert probabilities.cumsum() == pytest.approx(expected.cumsum() / len(singlets), abs=0.005)


def test_fit_with_doublets_estimates_their_fraction_without_bias():
    rng = np.random.default_rng(1)
    events = dilution.simulate(PROPORTIONS, events=100_000)
    sample, control = (add_doublets(tube, 0.08, rng) for tube in (events.sample, events.control))
    result = fit_events(replace(events, sample=sample, control=control))
    assert result.replicates["doublets"].item() == pytest.approx(0.08, abs=0.015)
    assert get_estimate(result) == pytest.approx(events.fold_change, rel=0.015)


def test_fit_with_heavy_tails_does_not_count_them_as_divisions():
    rng = np.random.default_rng(1)
    sample, control = 5e4 * np.exp(0.18 * rng.standard_t(5, (2, 30_000))) + rng.normal(60, 30, (2, 30_000))
    assert get_estimate(dilution.fit(sample, control=control), "percent_divided") < 1


@pytest.mark.parametrize("method", ["ladder", "mixture"])
def test_fit_with_fixed_undivided_intensity_overrides_control(method):
    result = fit_events(undivided=100_000, method=method)
    assert get_estimate(result) == pytest.approx(2 * EVENTS.fold_change, rel=0.05)


def test_fit_with_fixed_ladder_needs_no_control_and_keeps_values():
    options = {"undivided": 51_000, "peak_ratio": 0.49, "peak_width": 0.2, "generations": 3}
    result = fit_events(
        replace(EVENTS, sample=[EVENTS.sample, EVENTS.sample[:3000]]), control=None, **options
    )
    fitted = result.replicates[["undivided", "ratio", "width"]].to_numpy()
    assert fitted == pytest.approx(np.tile([51_000, 0.49, 0.2], (2, 1)), rel=0.002)
    assert list(result.proportions["divisions"]) == [0, 1, 2, 3]
    assert result.proportions["estimate"].iloc[-1] == pytest.approx(0.1 + 0.9 * 0.3, abs=0.03)


@pytest.mark.parametrize("method", ["ladder", "mixture"])
def test_fit_with_brightest_undivided_overrides_control(method):
    result = fit_events(control=2 * EVENTS.control, brightest_undivided=True, method=method)
    assert get_estimate(result) == pytest.approx(EVENTS.fold_change, rel=0.05)


def test_fit_with_all_labeled_counts_dim_peak_as_divided():
    events = dilution.simulate([0.1, 0.2, 0.3, 0.1, *[0] * 8, 0.3])
    estimates = fit_events(events, all_labeled=True).summary["estimate"]
    assert estimates["fold_change"] == estimates["fold_change_upper"]
    assert estimates["fold_change"] == pytest.approx(events.fold_change, rel=0.03)


def test_mixture_with_one_peak_and_no_dim_peak_reports_no_division():
    control = dilution.simulate([1]).control
    result = dilution.fit(control, control=control, method="mixture", peaks=1, dim_peak=False)
    assert list(result.summary.loc["fold_change", ["estimate", "lower", "upper"]]) == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"method": "mixture", "control_sd": 0.3}, "control_sd"),
        ({"method": "mixture", "generations": 4}, "generations"),
        ({"undivided": 5e4, "brightest_undivided": True}, "brightest_undivided"),
        ({"brightest_undivided": True, "control_sd": 0.3}, "control_sd"),
        ({"prior": [1, 2]}, "prior"),
    ],
)
def test_fit_rejects_option_without_effect(options, name):
    with pytest.raises(InputError, match=f"^{name} .* has no effect"):
        fit_events(**options)


@pytest.mark.parametrize(
    "options", [{"method": "mixture"}, {"control_sd": 0.3}, {"linear": True}, {"brightest_undivided": True}]
)
def test_precomputed_input_rejects_event_option(options):
    table = pd.DataFrame({"divisions": [0, 1], "count": [5, 5]})
    for function, values in ((dilution.from_counts, [5, 5]), (dilution.from_table, table)):
        with pytest.raises(InputError, match="has no effect with counts or proportions"):
            function(values, **options)


def test_fit_with_doublets_only_in_sample_estimates_their_fraction():
    rng = np.random.default_rng(100)
    tubes = [dilution.simulate(PROPORTIONS, events=30_000, seed=seed) for seed in range(5)]
    results = [fit_events(replace(tube, sample=add_doublets(tube.sample, 0.06, rng))) for tube in tubes]
    assert np.mean([result.replicates["doublets"] for result in results]) == pytest.approx(0.06, abs=0.02)


def test_fit_without_peaks_or_unlabeled_control_does_not_take_responders_for_background():
    events = dilution.simulate([0.4, 0.03, 0.07, 0.3, 0.15, 0.05], width=0.35)
    assert get_estimate(fit_events(events, unlabelled=None)) == pytest.approx(events.fold_change, rel=0.05)
