//! Sufficient statistics of a stochastic mapping, and their marginal likelihoods.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::random::{RandomGenerator, compute_beta_shapes, sample_beta};

/// The largest error probability that a colony or cassette can have.
const MAX_ERROR_PROBABILITY: f64 = 0.99;
/// The smallest probability whose logarithm is taken.
const MIN_PROBABILITY: f64 = 1e-12;
/// `lgamma` is tabulated for event counts below this.
const TABULATED_EVENT_COUNT: u32 = 16;

/// The sufficient statistics of a Poisson rate.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct EventCounts {
    pub event_count: f64,
    /// The expected event count at rate 1.
    pub exposure: f64,
}

impl AddAssign for EventCounts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.event_count += other.event_count;
        self.exposure += other.exposure;
    }
}

impl Sum for EventCounts {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        let mut total = Self::default();
        terms.for_each(|term| total += term);
        total
    }
}

/// The variables of a colony's site model that the subproblems of one chain share.
#[derive(Default)]
pub(crate) struct ColonyVariables<'m> {
    /// The colony-level parameters.
    pub parameters: Vec<&'m mut f32>,
    /// Their sufficient statistics, which are sums over branches and cells.
    pub counts: Vec<&'m mut u32>,
}

/// The sufficient statistics of a Bernoulli probability.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TrialCounts {
    pub positive_count: u32,
    pub negative_count: u32,
}

impl TrialCounts {
    pub fn as_mut_array(&mut self) -> [&mut u32; 2] {
        [&mut self.positive_count, &mut self.negative_count]
    }

    #[inline]
    pub fn record_trial(&mut self, is_positive: bool) {
        self.positive_count += u32::from(is_positive);
        self.negative_count += u32::from(!is_positive);
    }

    /// Samples the probability from its posterior, under a beta prior with this `mean` and coefficient of
    /// variation `spread`. If `spread` is 0, the probability is `mean`.
    pub fn sample_probability(self, mean: f64, spread: f64, rng: &mut RandomGenerator) -> f32 {
        let Some((alpha, beta)) = compute_beta_shapes(mean, spread) else { return mean as f32 };
        let alpha = alpha + f64::from(self.positive_count);
        let beta = beta + f64::from(self.negative_count);
        sample_beta(rng, alpha, beta).min(MAX_ERROR_PROBABILITY) as f32
    }
}

/// The log-likelihood of Poisson counts whose rates are gamma distributed with this `mean` and
/// coefficient of variation `spread`, up to a constant.
pub(crate) fn compute_gamma_poisson_log_likelihood(groups: &[EventCounts], mean: f64, spread: f64) -> f64 {
    let shape = spread.powi(-2);
    let compute_log_gamma = |event_count: f64| libm::lgamma(shape + event_count);
    let log_gammas: Vec<f64> =
        (0..TABULATED_EVENT_COUNT).map(|count| compute_log_gamma(count.into())).collect();
    let compute_term = |&EventCounts { event_count, exposure }: &EventCounts| {
        let log_gamma =
            log_gammas.get(event_count as usize).copied().unwrap_or_else(|| compute_log_gamma(event_count));
        let log_rising_factorial = log_gamma - log_gammas[0];
        log_rising_factorial + event_count * libm::log(mean / shape)
            - (shape + event_count) * libm::log1p(mean * exposure / shape)
    };
    groups.iter().map(compute_term).sum()
}

/// The log-likelihood of groups of trials whose probabilities are beta distributed with this `mean` and
/// coefficient of variation `spread`, up to a constant.
pub(super) fn compute_beta_binomial_log_likelihood(groups: &[TrialCounts], mean: f64, spread: f64) -> f64 {
    if mean >= 1.0 {
        return f64::NEG_INFINITY;
    }
    let compute_log_beta = |a: f64, b: f64| libm::lgamma(a) + libm::lgamma(b) - libm::lgamma(a + b);
    let compute_term = |counts: &TrialCounts| {
        let positives = f64::from(counts.positive_count);
        let negatives = f64::from(counts.negative_count);
        match compute_beta_shapes(mean, spread) {
            Some((alpha, beta)) => {
                compute_log_beta(alpha + positives, beta + negatives) - compute_log_beta(alpha, beta)
            }
            None => positives * libm::log(mean.max(MIN_PROBABILITY)) + negatives * libm::log1p(-mean),
        }
    };
    groups.iter().map(compute_term).sum()
}
