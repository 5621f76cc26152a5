import numpy as np
import pytest
from scipy import stats

from cellkin import InputError, dilution
from cellkin.dilution.dirichlet import estimate_concentrations

COUNTS = [[300, 500, 150, 50], [200, 450, 280, 70], [260, 400, 300, 40]]


@pytest.mark.parametrize("concentrations", [[0.2, 3, 40], [900, 4000, 5, 1200]])
def test_estimate_concentrations_recovers_parameters(concentrations):
    draws = np.random.default_rng(0).dirichlet(concentrations, 100_000)
    assert estimate_concentrations(np.log(draws).mean(axis=0)) == pytest.approx(concentrations, rel=0.02)


@pytest.mark.parametrize("prior", [None, [9, 1, 1, 2]])
def test_credible_sets_match_conjugate_posterior(prior):
    credible_sets = dilution.from_counts(COUNTS, last_is_dim=True, prior=prior).dirichlet.dropna()
    concentrations = credible_sets["alpha"].to_numpy() + (np.array(prior) - 1 if prior else 0)
    marginals = stats.beta(concentrations, concentrations.sum() - concentrations)
    assert list(credible_sets["lower"]) == pytest.approx(marginals.ppf(0.05), abs=0.004)
    assert list(credible_sets["upper"]) == pytest.approx(marginals.ppf(0.95), abs=0.004)
    assert credible_sets["converged"].all()
    assert (credible_sets["effective_draws"] < 0.9 * credible_sets["draws"]).all() == bool(prior)


def test_credible_sets_accept_callable_prior():
    result = dilution.from_counts(COUNTS, last_is_dim=True, prior=lambda draws: 1.0 * (draws[:, 0] > 0.3))
    assert result.dirichlet.set_index("statistic").loc["share_0", "lower"] > 0.3


def test_credible_sets_reject_prior_of_wrong_length():
    with pytest.raises(InputError, match="prior must be one positive number, or 5"):
        dilution.from_counts(COUNTS, prior=[1, 2])
