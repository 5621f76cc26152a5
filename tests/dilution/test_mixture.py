import numpy as np
import pytest
from sklearn import mixture as sklearn_mixture

from cellkin import dilution
from cellkin.dilution.fitting.gaussian_mixture import compute_log_ratio_covariance, run_em
from cellkin.dilution.fitting.histogram import Histogram

MEANS = np.array([2.0, 1.0, 0.0])
EDGES = np.linspace(-1.5, 3.5, 257)
NONBINDING_MAX_SDS = np.full(len(EDGES) - 1, 10.0)


def simulate_overlapping_peaks(seed):
    rng = np.random.default_rng(seed)
    return np.sort(rng.normal(rng.choice(MEANS, 4000, p=[0.2, 0.5, 0.3]), 0.3))


def fit_mixture(sample, control, peaks):
    return dilution.fit(sample, control=control, method="mixture", peaks=peaks, dirichlet=False)


def test_run_em_on_histogram_matches_scikit_learn_on_events():
    values = simulate_overlapping_peaks(seed=0)
    mixture = run_em(Histogram.from_intensities(values, EDGES), MEANS, NONBINDING_MAX_SDS)
    expected = sklearn_mixture.GaussianMixture(
        3, means_init=MEANS[:, None], tol=1e-8, max_iter=1000, random_state=0
    ).fit(values[:, None])
    assert mixture.proportions == pytest.approx(expected.weights_, abs=0.005)
    assert mixture.means == pytest.approx(expected.means_.ravel(), abs=0.005)


@pytest.mark.slow
def test_log_ratio_covariance_matches_sampling_variance():
    log_ratios = []
    variances = []
    for seed in range(600):
        histogram = Histogram.from_intensities(simulate_overlapping_peaks(seed), EDGES)
        mixture = run_em(histogram, MEANS, NONBINDING_MAX_SDS)
        log_ratios.append(np.log(mixture.proportions[:2] / mixture.proportions[2]))
        variances.append(compute_log_ratio_covariance(mixture, histogram).diagonal())
    assert np.sqrt(np.mean(variances, axis=0)) == pytest.approx(np.std(log_ratios, axis=0), rel=0.15)


@pytest.mark.parametrize("peaks", [4, [12_500, 6000, 3000, 60], "bic", "aic"])
def test_mixture_numbers_generations_from_control(peaks):
    events = dilution.simulate([0, 0, 0.3, 0.5, 0.2], width=0.12, unlabelled_share=0.1)
    result = fit_mixture(events.sample, events.control, peaks)
    assert result.summary.loc["fold_change", "estimate"] == pytest.approx(events.fold_change, rel=0.03)
    assert result.proportions["estimate"].iloc[-1] == pytest.approx(0.1, abs=0.04)


def test_mixture_is_robust_to_extreme_outlier():
    events = dilution.simulate([0.3, 0.4, 0.3], unlabelled_share=0.1)
    result = fit_mixture(np.append(events.sample, 1e9), events.control, peaks=4)
    assert result.summary.loc["fold_change", "estimate"] == pytest.approx(events.fold_change, rel=0.03)


@pytest.mark.parametrize("peaks", [7, 8, "bic"])
def test_mixture_matches_flowfit_on_heavy_tailed_real_peaks(public_data, peaks):
    sample = dilution.read_events(public_data / "dye" / "stim_cfse.csv", "FITC-A")
    control = dilution.read_events(public_data / "dye" / "nonstim_all_dyes.csv", "FITC-A")
    result = fit_mixture(sample, control, peaks)
    assert result.summary.loc["fold_change_upper", "estimate"] == pytest.approx(3.545, rel=0.05)
