import numpy as np
import pytest
from scipy import stats

from cellkin.dilution.fitting.histogram import build_arcsinh_edges
from cellkin.dilution.fitting.peak_model import (
    DOUBLET_PEAK_COUNT,
    BinnedPeakModel,
    PeakParameter,
    compute_peak_moments,
)
from tests.reference.dilution import compute_bin_probabilities

EDGES = build_arcsinh_edges(-200, 1e5, cofactor=100, bin_count=200)
UNDIVIDED_LABEL = 2e4
WIDTH = 0.2
WIDENING = 0.01
BACKGROUND_MEAN = 80
BACKGROUND_SD = 50


def build_parameters(*, background_shape, tail_weight):
    values = {
        PeakParameter.LOG_UNDIVIDED_LABEL: np.log(UNDIVIDED_LABEL),
        PeakParameter.LOG_RATIO: np.log(0.5),
        PeakParameter.BACKGROUND_MEAN: BACKGROUND_MEAN,
        PeakParameter.LOG_WIDTH: np.log(WIDTH),
        PeakParameter.LOG_WIDENING: np.log(WIDENING),
        PeakParameter.LOG_BACKGROUND_SD: np.log(BACKGROUND_SD),
        PeakParameter.LOG_BACKGROUND_SHAPE: np.log(background_shape),
        PeakParameter.LOG_RELATIVE_SKEW: 0,
        PeakParameter.LOG_TAIL_WEIGHT: np.log(tail_weight),
    }
    return np.array([values[parameter] for parameter in PeakParameter])


def test_bin_probabilities_approximate_exact_convolution():
    model = BinnedPeakModel(build_parameters(background_shape=1e-3, tail_weight=1e-3), 14, EDGES)
    for generation in range(12):
        expected = compute_bin_probabilities(
            EDGES,
            label_mean=UNDIVIDED_LABEL / 2**generation,
            label_log_sd=np.sqrt(WIDTH**2 + generation * WIDENING**2),
            background_mean=BACKGROUND_MEAN,
            background_sd=BACKGROUND_SD,
        )
        total_variation = (
            np.abs(model.bin_probabilities[DOUBLET_PEAK_COUNT + generation] - expected).sum() / 2
        )
        assert total_variation < 0.01


def test_peak_moments_match_simulated_uneven_partitioning():
    rng = np.random.default_rng(0)
    parameters = build_parameters(background_shape=1e-3, tail_weight=1e-3)
    parameters[PeakParameter.LOG_WIDENING] = np.log(0.2)
    parameters[PeakParameter.LOG_BACKGROUND_SD] = 0
    fractions = rng.normal(0.5, 0.5 * np.sqrt(np.expm1(0.2**2)), (2, 500_000))
    labels = UNDIVIDED_LABEL * rng.lognormal(-(WIDTH**2) / 2, WIDTH, 500_000) * fractions.prod(axis=0)
    _, sd, shape, _ = (values[DOUBLET_PEAK_COUNT + 2] for values in compute_peak_moments(parameters, 6))
    assert sd == pytest.approx(labels.std(), rel=0.01)
    assert shape**3 + 3 * shape == pytest.approx(stats.skew(labels), rel=0.03)


@pytest.mark.parametrize(("tail_weight", "log_relative_skew"), [(0.4, 0), (0.7, 1)])
def test_jacobian_matches_finite_differences(tail_weight, log_relative_skew):
    peak_count = 12
    step_size = 1e-5
    parameters = build_parameters(background_shape=0.3, tail_weight=tail_weight)
    parameters[PeakParameter.LOG_RELATIVE_SKEW] = log_relative_skew
    weights = np.random.default_rng(0).uniform(10, 100, peak_count + 3)
    jacobian = BinnedPeakModel(parameters, peak_count, EDGES).compute_jacobian(weights)
    for derivatives, step in zip(jacobian, step_size * np.eye(len(PeakParameter)), strict=True):
        upper = weights @ BinnedPeakModel(parameters + step, peak_count, EDGES).bin_probabilities
        lower = weights @ BinnedPeakModel(parameters - step, peak_count, EDGES).bin_probabilities
        assert derivatives == pytest.approx((upper - lower) / (2 * step_size), abs=1e-5)
