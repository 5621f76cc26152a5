import numpy as np
import pytest
from scipy import optimize, stats

from cellkin.stats.count_mixture import ValueCounts, count_values, decode_component_parameters, fit_mixture
from cellkin.stats.markov_chain import ContinuousTimeChain, DiscreteTimeChain
from cellkin.stats.ratios import Intervals, compare_estimates
from tests.reference.switching import compute_negative_binomial_pmf


def create_chain(kind, founders, is_allowed):
    if kind == "discrete":
        lengths = np.array([np.inf, 0, 1, 3, 1])
        return DiscreteTimeChain(is_allowed=is_allowed, branch_lengths=lengths, founders=founders)
    return ContinuousTimeChain(
        is_allowed=is_allowed,
        branch_lengths=np.array([np.inf, 0, 0.2, 3.0]),
        founders=founders,
        time_unit=1.5,
        division_rate=0.7 if kind == "growth" else None,
        ends_in_division=np.array([False, True, False, True]),
    )


@pytest.mark.parametrize("kind", ["discrete", "continuous", "growth"])
@pytest.mark.parametrize("founders", ["steady", "free", 1])
@pytest.mark.parametrize(
    "log_rates",
    [[-1.0] * 6, [0.3, -4, -5, 0.2, 0.1, -3], [-1, -2, 0.2, 0.1, -3]],
    ids=["tied", "cyclic", "forbidden"],
)
def test_transition_matrix_pullback_matches_finite_differences(kind, founders, log_rates):
    is_allowed = ~np.eye(3, dtype=bool)
    is_allowed[0, 2] = len(log_rates) == 6
    chain = create_chain(kind, founders, is_allowed)
    parameters = np.append(log_rates, np.linspace(0.2, 0.8, chain.parameter_count - len(log_rates)))
    matrices, pull_back = chain.compute_transition_matrices(np.array(parameters))
    weights = np.random.default_rng(0).normal(size=matrices.shape)

    def compute_weighted_sum(point):
        return (chain.compute_transition_matrices(point).value * weights).sum()

    expected = optimize.approx_fprime(parameters, compute_weighted_sum, 1e-6)
    assert pull_back(weights) == pytest.approx(expected, abs=1e-4)


def test_fit_mixture_on_exact_frequencies_recovers_components_and_misclassification():
    counts = np.arange(600.0)
    means = np.array([12.5, 80])
    sizes = np.array([1.5, 6])
    frequencies = 1e6 * compute_negative_binomial_pmf(counts[:, None], means, sizes) @ (np.array([2, 5]) / 7)
    mixture = fit_mixture(ValueCounts(counts, frequencies), 2)
    moments = decode_component_parameters(mixture.component_parameters)
    assert moments.means == pytest.approx(means, rel=2e-3)
    assert moments.sizes == pytest.approx(sizes, rel=2e-3)
    misclassification = mixture.compute_misclassification()
    assert misclassification == pytest.approx(np.array([[0.884, 0.047], [0.116, 0.953]]), abs=1e-3)
    assert misclassification.sum(axis=0) == pytest.approx(1)


@pytest.mark.parametrize(("weight", "means"), [(0.05, (1, 60)), (0.93, (5, 70)), (0.5, (0.02, 6))])
def test_fit_mixture_reaches_likelihood_of_scipy_started_at_true_parameters(weight, means):
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(4, 4 / (4 + np.where(rng.random(400) < weight, *means)))

    def compute_negative_log_likelihood(point):
        pmf = compute_negative_binomial_pmf(counts[:, None], np.exp(point[:2]), np.exp(point[2:4]))
        return -np.log(pmf @ stats.logistic.cdf([point[4], -point[4]])).sum()

    true_parameters = [*np.log([*means, 4, 4]), stats.logistic.ppf(weight)]
    baseline = optimize.minimize(compute_negative_log_likelihood, true_parameters, bounds=[(-9, 9)] * 5)
    value_counts, _ = count_values(counts.astype(float))
    mixture = fit_mixture(value_counts, 2)
    assert mixture.fit.value > -baseline.fun - 0.01
    assert mixture.component_parameters[0] < mixture.component_parameters[1]


def test_compare_estimates_of_poisson_rates_has_nominal_coverage_and_size():
    rng = np.random.default_rng(0)

    def estimate_mean(mean):
        roots = np.sqrt(rng.poisson(mean, 4000))
        return Intervals(roots**2, np.maximum(roots - 0.98, 0) ** 2, (roots + 0.98) ** 2)

    ratios, _ = compare_estimates(estimate_mean(30), estimate_mean(10), 0.95)
    assert ((ratios.lower_bounds < 3) & (ratios.upper_bounds > 3)).mean() == pytest.approx(0.95, abs=0.015)
    ratios, p_values = compare_estimates(estimate_mean(20), estimate_mean(20), 0.95)
    assert (p_values < 0.05).mean() == pytest.approx(0.05, abs=0.015)
    assert ((p_values < 0.05) == ((ratios.lower_bounds > 1) | (ratios.upper_bounds < 1))).all()
