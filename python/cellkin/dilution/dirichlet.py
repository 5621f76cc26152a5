"""The error analysis of Zhang et al. (2009): credible sets from a Dirichlet fit to the replicates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import digamma, polygamma

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_argument
from cellkin.dilution.arguments import as_finite_vector
from cellkin.dilution.fitting.sample_fit import SampleFit
from cellkin.dilution.proportions import normalize_weights, resize_generations
from cellkin.dilution.settings import DilutionSettings, PriorDensity, PriorLike
from cellkin.dilution.statistics import PRIMARY_STATISTICS, compute_statistics
from cellkin.errors import InputError

_INITIAL_DRAW_COUNT = 100_000

# The logistic-normal error model.
_EMPTY_PEAK_PSEUDOCOUNT = 0.5
_SD_EPSILON = 1e-12
_MAX_LOG_SD = 1

# The Dirichlet fit.
_ADDITIONAL_DRAW_COUNT = 10_000
_CONCENTRATION_RELATIVE_TOLERANCE = 0.001
_MIN_GEOMETRIC_MEAN_DEFICIT = 1e-9
_INITIAL_CONCENTRATION_OFFSET = 0.1
_MAX_NEWTON_ITERATIONS = 100
_NEWTON_RELATIVE_TOLERANCE = 1e-6

# Importance sampling. It stops when the 95% Monte Carlo interval of each mean is narrow enough.
_MAX_DRAWS = 1_000_000
_MIN_PROPORTION = 1e-100
_Z_95 = 1.96
_MAX_RELATIVE_HALF_WIDTH = 0.005
_MIN_EFFECTIVE_DRAWS = 1000


@dataclass(frozen=True)
class _LogisticNormal:
    """One replicate's fit error as a normal distribution of log proportions, so that no draw is negative."""

    log_means: FloatArray
    covariance_root: FloatArray

    @classmethod
    def from_fit(cls, fit: SampleFit, generation_count: int) -> Self:
        """Match the mean and the covariance of the fit error."""
        min_proportion = _EMPTY_PEAK_PSEUDOCOUNT / fit.event_count
        proportions = np.maximum(resize_generations(fit.proportions, generation_count), min_proportion)
        covariance = np.cov(resize_generations(fit.draws, generation_count).T)
        if not covariance.any():
            # One peak holds every event, so the only error is that of the pseudocounts.
            covariance = min_proportion**2 * np.eye(len(proportions))
        sds = np.sqrt(covariance.diagonal()) + _SD_EPSILON
        log_sds = np.minimum(np.sqrt(np.log1p((sds / proportions) ** 2)), _MAX_LOG_SD)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(log_sds / sds, log_sds / sds))
        return cls(np.log(proportions) - log_sds**2 / 2, eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))

    def sample_log_proportion_sums(self, draw_count: int, rng: np.random.Generator) -> FloatArray:
        """Return the Dirichlet sufficient statistic of new draws: the sum of each log proportion."""
        deviates = rng.standard_normal((len(self.log_means), draw_count))
        log_weights = self.log_means[:, None] + self.covariance_root @ deviates
        return np.asarray(log_weights.sum(axis=1) - np.log(np.exp(log_weights).sum(axis=0)).sum())


class _ImportanceSample(NamedTuple):
    """`values` has one column per draw, and one row per statistic and then per proportion."""

    values: FloatArray
    normalized_weights: FloatArray
    has_converged: bool


def build_credible_set_table(
    fits: Sequence[SampleFit], generation_count: int, settings: DilutionSettings
) -> pd.DataFrame:
    """Return the posterior mean and the equal-tailed credible set of each statistic and proportion."""
    rng = np.random.default_rng(settings.seed)
    concentrations = _fit_dirichlet([_LogisticNormal.from_fit(fit, generation_count) for fit in fits], rng)
    prior_density = _build_prior_density(settings.prior, len(concentrations))
    sample = _run_importance_sampling(concentrations, prior_density, rng)
    weights = sample.normalized_weights
    tail_probability = (1 - settings.level) / 2
    lower, upper = np.quantile(
        sample.values,
        [tail_probability, 1 - tail_probability],
        axis=1,
        weights=weights if np.ptp(weights) else None,  # Unweighted quantiles avoid a sort.
        method="inverted_cdf",
    )
    proportion_names = [f"share_{peak}" for peak in (*range(generation_count), "dim")]
    return pd.DataFrame(
        {
            "statistic": [*PRIMARY_STATISTICS, *proportion_names],
            "estimate": sample.values @ weights,
            "lower": lower,
            "upper": upper,
            "alpha": np.append(np.full(len(PRIMARY_STATISTICS), np.nan), concentrations),
            "draws": len(weights),
            "effective_draws": 1 / (weights @ weights),
            "converged": sample.has_converged,
        }
    )


def estimate_concentrations(mean_log_proportions: FloatArray) -> FloatArray:
    """Return the maximum likelihood parameters of a Dirichlet distribution, by Newton's method.

    The log likelihood is concave, and its Hessian is a diagonal matrix plus a constant.
    """
    geometric_means = np.exp(mean_log_proportions)
    deficit = max(1 - geometric_means.sum(), _MIN_GEOMETRIC_MEAN_DEFICIT)
    concentrations = (
        normalize_weights(geometric_means) * (len(geometric_means) - 1) / (2 * deficit)
        + _INITIAL_CONCENTRATION_OFFSET
    )
    for _ in range(_MAX_NEWTON_ITERATIONS):
        total = concentrations.sum()
        gradient = digamma(total) - digamma(concentrations) + mean_log_proportions
        curvature = polygamma(1, concentrations)
        rank_one_term = (gradient / curvature).sum() / (1 / polygamma(1, total) - (1 / curvature).sum())
        step = (gradient + rank_one_term) / curvature
        # Damp the step so that no concentration falls by more than half.
        concentrations = concentrations + step / max(1, (-2 * step / concentrations).max())
        if np.abs(step / concentrations).max() < _NEWTON_RELATIVE_TOLERANCE:
            break
    return np.asarray(concentrations)


def _fit_dirichlet(error_models: Sequence[_LogisticNormal], rng: np.random.Generator) -> FloatArray:
    """Fit a Dirichlet to equally many draws from each replicate, adding draws until it is stable."""
    log_proportion_sums = np.zeros(len(error_models[0].log_means))
    draw_count = 0
    previous = None
    while True:
        batch_size = _ADDITIONAL_DRAW_COUNT if draw_count else _INITIAL_DRAW_COUNT
        log_proportion_sums += sum(
            model.sample_log_proportion_sums(batch_size, rng) for model in error_models
        )
        draw_count += batch_size
        concentrations = estimate_concentrations(log_proportion_sums / (draw_count * len(error_models)))
        tolerance = _CONCENTRATION_RELATIVE_TOLERANCE * concentrations.mean()
        if previous is not None and np.abs(concentrations - previous).mean() < tolerance:
            return concentrations
        previous = concentrations


def _run_importance_sampling(
    concentrations: FloatArray, prior_density: PriorDensity, rng: np.random.Generator
) -> _ImportanceSample:
    """Draw from the Dirichlet with the prior density as weight, doubling the sample until it converges."""
    values = np.zeros((len(PRIMARY_STATISTICS) + len(concentrations), 0))
    weights = np.zeros(0)
    while True:
        batch_size = min(max(len(weights), _INITIAL_DRAW_COUNT), _MAX_DRAWS - len(weights))
        proportions = np.maximum(rng.dirichlet(concentrations, batch_size), _MIN_PROPORTION)
        statistics = compute_statistics(proportions)
        batch_values = np.vstack([*(statistics[name] for name in PRIMARY_STATISTICS), proportions.T])
        values = np.hstack([values, batch_values])
        weights = np.append(weights, _evaluate_prior(prior_density, proportions))
        normalized_weights = normalize_weights(weights)
        has_converged = _has_converged(values[: len(PRIMARY_STATISTICS)], normalized_weights)
        if has_converged or len(weights) >= _MAX_DRAWS:
            return _ImportanceSample(values, normalized_weights, has_converged)


def _has_converged(statistic_draws: FloatArray, normalized_weights: FloatArray) -> bool:
    means = statistic_draws @ normalized_weights
    standard_errors = np.sqrt((statistic_draws - means[:, None]) ** 2 @ normalized_weights**2)
    is_precise = (_Z_95 * standard_errors <= _MAX_RELATIVE_HALF_WIDTH * np.abs(means)).all()
    return bool(is_precise and normalized_weights @ normalized_weights < 1 / _MIN_EFFECTIVE_DRAWS)


def _build_prior_density(prior: PriorLike, peak_count: int) -> PriorDensity:
    if callable(prior):
        return prior
    concentrations = as_finite_vector("prior", np.atleast_1d(1.0 if prior is None else prior))
    if len(concentrations) not in (1, peak_count) or concentrations.min() <= 0:
        raise InputError(
            f"prior must be one positive number, or {peak_count} (one per generation and one for the dim "
            f"peak); got {format_argument(prior)}"
        )
    exponents = np.broadcast_to(concentrations - 1, peak_count)
    # Scaling the density to 1 at the prior mean prevents underflow under a concentrated prior.
    prior_mean = normalize_weights(exponents + 1)
    return lambda proportions: np.exp(np.log(proportions / prior_mean) @ exponents)


def _evaluate_prior(prior_density: PriorDensity, proportions: FloatArray) -> FloatArray:
    densities = as_finite_vector("the density of prior", prior_density(proportions))
    if len(densities) != len(proportions) or densities.min() < 0 or not densities.any():
        raise InputError(
            "prior must return one nonnegative density per row of proportions, and must be positive "
            "somewhere near the data; check it, or use a less concentrated prior"
        )
    return densities
