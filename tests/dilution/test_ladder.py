import numpy as np
import pandas as pd
import pytest

from cellkin import InputError, dilution

PROPORTIONS = [0.04, 0.10, 0.20, 0.28, 0.22, 0.11, 0.05]
NO_UNDIVIDED_PROPORTIONS = [0, 0, 0, 0.1, 0.3, 0.4, 0.2]
FLOWFIT_FOLD_CHANGE = 3.545

with_and_without_unlabeled_control = pytest.mark.parametrize("has_unlabeled_control", [False, True])


def fit_simulated(events, *, has_unlabeled_control=False):
    unlabelled = events.unlabelled if has_unlabeled_control else None
    return dilution.fit(events.sample, control=events.control, unlabelled=unlabelled)


def get_fold_change(result):
    return result.summary.loc["fold_change"]


@with_and_without_unlabeled_control
@pytest.mark.parametrize(
    ("proportions", "simulation_options"),
    [
        (PROPORTIONS, {}),
        (PROPORTIONS, {"ratio": 0.45, "fading": 0.8}),
        (PROPORTIONS, {"ratio": 0.55, "width": 0.05, "fading": 1.25}),
        (PROPORTIONS, {"noise": 300, "unlabelled_share": 0.2, "outlier_share": 0.03}),
        (NO_UNDIVIDED_PROPORTIONS, {"fading": 0.85}),
        ([1], {}),
        ([0, 0, 0, 0, 0, 1], {}),
        ([0.3, 0.4, 0.3], {"unlabelled_share": 0.6}),
        ([0.5, 0.3, 0.2], {"autofluorescence": 3000}),
    ],
)
def test_ladder_recovers_proportions_and_fold_change(proportions, simulation_options, has_unlabeled_control):
    events = dilution.simulate(proportions, events=20_000, seed=1, **simulation_options)
    result = fit_simulated(events, has_unlabeled_control=has_unlabeled_control)
    labeled = result.proportions["estimate"][:-1]
    assert list(labeled[: len(proportions)] / labeled.sum()) == pytest.approx(proportions, abs=0.015)
    assert get_fold_change(result)["estimate"] == pytest.approx(events.fold_change, rel=0.04)


@pytest.mark.slow
def test_ladder_intervals_have_nominal_coverage():
    experiments = [
        dilution.simulate(NO_UNDIVIDED_PROPORTIONS if seed % 2 else PROPORTIONS, events=3000, seed=seed)
        for seed in range(100)
    ]
    intervals = pd.DataFrame(
        [get_fold_change(fit_simulated(events, has_unlabeled_control=True)) for events in experiments]
    )
    expected = [events.fold_change for events in experiments]
    assert 83 <= ((intervals["lower"] <= expected) & (expected <= intervals["upper"])).sum() <= 96
    assert (intervals["estimate"] / expected).mean() == pytest.approx(1, abs=0.01)


def test_ladder_with_doublets_is_unbiased():
    events = dilution.simulate([0.5, 0.3, 0.2], events=50_000)
    result = dilution.fit(np.append(events.sample, 2 * events.control[:1500]), control=events.control)
    assert get_fold_change(result)["estimate"] == pytest.approx(events.fold_change, rel=0.02)


def test_ladder_with_control_between_peaks_spans_both_numberings():
    events = dilution.simulate(NO_UNDIVIDED_PROPORTIONS, fading=0.7)
    result = fit_simulated(events)
    interval = get_fold_change(result)
    assert interval["lower"] < events.fold_change < 1.9 * events.fold_change < interval["upper"]
    assert "numbering is ambiguous" in repr(result)


@with_and_without_unlabeled_control
def test_ladder_with_mixed_dim_peak_brackets_fold_change(has_unlabeled_control):
    events = dilution.simulate([0.1, 0.2, 0.3, 0.1, *[0] * 8, 0.3], unlabelled_share=0.2)
    result = fit_simulated(events, has_unlabeled_control=has_unlabeled_control)
    upper_bound = result.summary.loc["fold_change_upper"]
    assert get_fold_change(result)["upper"] < events.fold_change < upper_bound["lower"]
    assert result.proportions["peak"].iloc[-1].endswith("or more, or unlabelled")
    assert result.proportions["estimate"].iloc[-1] == pytest.approx(0.44, abs=0.02)


def test_ladder_without_measured_background_treats_isolated_last_peak_as_dim():
    # The last peak has the mean and width of generation 10, but could equally be autofluorescence.
    events = dilution.simulate([0.1, 0.3, 0.4, 0.2, *[0] * 6, 0.4], autofluorescence=0, noise=2)
    result = fit_simulated(events)
    upper_bound = result.summary.loc["fold_change_upper"]
    assert result.proportions["estimate"].iloc[-1] == pytest.approx(0.4 / 1.4, abs=0.02)
    assert get_fold_change(result)["upper"] < events.fold_change < upper_bound["upper"]


def test_ladder_counts_several_resolved_peaks_after_gap_as_generations():
    events = dilution.simulate([0.1, *[0] * 6, 0.3, 0.4, 0.2], brightness=2e5, autofluorescence=10, noise=5)
    assert get_fold_change(fit_simulated(events))["estimate"] == pytest.approx(events.fold_change, rel=0.1)


def test_ladder_without_peaks_conserves_gamma_distributed_label():
    rng = np.random.default_rng(0)
    control, initial_labels = 1e4 * rng.gamma(4, size=(2, 20_000))
    divisions = rng.choice(len(PROPORTIONS), 20_000, p=PROPORTIONS)
    result = dilution.fit(initial_labels / 2**divisions, control=control)
    interval = get_fold_change(result)
    assert interval["estimate"] == pytest.approx(5.182, rel=0.04)
    assert interval["upper"] / interval["lower"] > 1.4
    assert result.summary.loc["mean_divisions", "estimate"] == pytest.approx(3.07, abs=0.2)
    assert "No peaks" in result.notes[0]


def test_ladder_without_peaks_counts_cells_brighter_than_control_as_undivided():
    events = dilution.simulate([0.5, 0.3, 0.2], width=0.4, fading=1.3)
    result = fit_simulated(events, has_unlabeled_control=True)
    assert result.replicates["outliers"].item() < 0.01
    assert result.generations([np.quantile(events.sample, 0.99)])["peak"].item() == "0"


def test_ladder_with_normally_distributed_label_does_not_count_lower_tail_as_divisions():
    rng = np.random.default_rng(0)
    control, initial_labels = 1e4 * np.abs(rng.normal(1, 0.3, (2, 30_000))) + 20
    divisions = rng.choice(3, 30_000, p=[0.6, 0.3, 0.1])
    result = dilution.fit(initial_labels / 2**divisions, control=control)
    assert get_fold_change(result)["estimate"] == pytest.approx(1 / 0.775, rel=0.04)


def test_ladder_replicate_interval_includes_shared_control_error():
    animals = [dilution.simulate(PROPORTIONS, width=0.5, fading=0.85, seed=seed) for seed in range(3)]
    result = dilution.fit([animal.sample for animal in animals], control=animals[0].control, dirichlet=False)
    interval = get_fold_change(result)
    assert interval["lower"] < animals[0].fold_change < interval["upper"]


def test_ladder_with_log_amplifier_quantization_is_not_overdispersed():
    def quantize_intensities(intensities):
        return 10 ** (np.floor(64 * np.log10(intensities)) / 64)

    events = dilution.simulate(PROPORTIONS, brightness=3000, autofluorescence=3, noise=0, events=50_000)
    result = dilution.fit(quantize_intensities(events.sample), control=quantize_intensities(events.control))
    assert get_fold_change(result)["estimate"] == pytest.approx(events.fold_change, rel=0.02)
    assert result.replicates["dispersion"].item() < 3


def test_ladder_is_invariant_to_unit_and_event_order():
    events = dilution.simulate(PROPORTIONS)
    result = dilution.fit(events.sample[::-1] * 1e-3, control=events.control * 1e-3)
    expected = get_fold_change(fit_simulated(events))["estimate"]
    assert get_fold_change(result)["estimate"] == pytest.approx(expected, rel=1e-4)


def test_ladder_does_not_modify_input():
    events = dilution.simulate(PROPORTIONS)
    original = events.sample.copy()
    fit_simulated(events)
    assert np.array_equal(events.sample, original)


def test_ladder_with_brightest_undivided_recovers_fold_change():
    events = dilution.simulate(PROPORTIONS)
    result = dilution.fit(events.sample, brightest_undivided=True)
    assert get_fold_change(result)["estimate"] == pytest.approx(events.fold_change, rel=0.04)


def test_ladder_with_brightest_undivided_rejects_histogram_without_peaks():
    with pytest.raises(InputError, match="no peaks"):
        dilution.fit(dilution.simulate(PROPORTIONS, width=0.5).sample, brightest_undivided=True)


@with_and_without_unlabeled_control
def test_ladder_matches_flowfit_on_real_dyes(public_data, has_unlabeled_control):
    directory = public_data / "dye"

    def fit_dye(sample_stem, unlabeled_stem, channel):
        sample, control, unlabelled = (
            dilution.read_events(directory / f"{stem}.csv", channel)
            for stem in (sample_stem, "nonstim_all_dyes", unlabeled_stem)
        )
        return dilution.fit(sample, control=control, unlabelled=unlabelled if has_unlabeled_control else None)

    cfse_result = fit_dye("stim_cfse", "stim_cpd", "FITC-A")
    cpd_result = fit_dye("stim_cpd", "stim_cfse", "APC-A")
    expected = pd.read_csv(directory / "flowfit_vignette_cfse.csv")["proportion_renormalised"]
    assert cfse_result.proportions["estimate"].sub(expected, fill_value=0).abs().max() < 0.02
    cfse_interval = get_fold_change(cfse_result)
    cpd_interval = get_fold_change(cpd_result)
    assert cfse_interval["estimate"] == pytest.approx(FLOWFIT_FOLD_CHANGE, rel=0.05)
    assert cpd_interval["estimate"] == pytest.approx(FLOWFIT_FOLD_CHANGE, rel=0.15)
    assert cpd_interval["lower"] < cfse_interval["lower"] < FLOWFIT_FOLD_CHANGE < cpd_interval["upper"]
    assert "overlap" in cpd_result.notes[0]
