//! The distributions that the MCMC samplers draw from.

use rand::RngExt;
use rand_distr::{Distribution, Gamma, StandardNormal};

use super::seeding::RandomGenerator;

/// Keeps logarithms and ratios of gamma variates finite.
const MIN_GAMMA_VARIATE: f64 = 1e-12;
/// The smallest scale of a random walk step, as a fraction of the largest.
const MIN_STEP_FRACTION: f64 = 0.01;
/// A category whose log weight is this far below the maximum is treated as impossible.
const MAX_LOG_WEIGHT_DEFICIT: f32 = 20.0;

/// Draws a strictly positive gamma variate with the given `shape` and scale 1.
pub fn sample_gamma(generator: &mut RandomGenerator, shape: f64) -> f64 {
    Gamma::new(shape, 1.0).map_or(0.0, |gamma| gamma.sample(generator)).max(MIN_GAMMA_VARIATE)
}

/// Draws from the beta distribution with the shape parameters `alpha` and `beta`.
pub fn sample_beta(generator: &mut RandomGenerator, alpha: f64, beta: f64) -> f64 {
    let numerator = sample_gamma(generator, alpha);
    numerator / (numerator + sample_gamma(generator, beta))
}

/// Computes the shape parameters of the beta distribution that has this `mean` and, in the limit of a small
/// mean, this `coefficient_of_variation`. Returns `None` if the distribution is degenerate.
pub fn compute_beta_shapes(mean: f64, coefficient_of_variation: f64) -> Option<(f64, f64)> {
    let alpha = coefficient_of_variation.powi(-2);
    (mean > 0.0 && mean < 1.0 && coefficient_of_variation > 0.0).then(|| (alpha, alpha * (1.0 - mean) / mean))
}

/// Draws from the exponential distribution with mean 1.
pub fn sample_exponential(generator: &mut RandomGenerator) -> f32 {
    -libm::logf(1.0 - generator.random::<f32>())
}

/// Draws a normal step whose scale is log-uniform from 1% to 100% of `max_scale`, and so needs no tuning.
pub fn sample_random_walk_step(generator: &mut RandomGenerator, max_scale: f64) -> f64 {
    max_scale * libm::pow(MIN_STEP_FRACTION, generator.random()) * generator.sample::<f64, _>(StandardNormal)
}

/// Decides whether to accept a Metropolis-Hastings proposal.
pub fn accept_proposal(generator: &mut RandomGenerator, log_acceptance_ratio: f64) -> bool {
    log_acceptance_ratio >= 0.0 || -log_acceptance_ratio < f64::from(sample_exponential(generator))
}

/// Draws an index with probability proportional to its weight, and returns it with the sum of `weights`.
/// Returns `None` if every weight is 0.
#[inline]
pub fn sample_categorical(generator: &mut RandomGenerator, weights: &[f32]) -> Option<(usize, f32)> {
    let total_weight: f32 = weights.iter().sum();
    let mut remaining_weight = total_weight * generator.random::<f32>();
    let is_selected = |&weight: &f32| {
        remaining_weight -= weight;
        remaining_weight < 0.0
    };
    // Rounding can leave a remainder, which belongs to the last possible category.
    let index =
        weights.iter().position(is_selected).or_else(|| weights.iter().rposition(|&weight| weight > 0.0));
    Some((index?, total_weight))
}

/// Draws an index as [`sample_categorical`] does. Overwrites `log_weights` with the relative weights.
pub fn sample_categorical_from_logs(
    generator: &mut RandomGenerator,
    log_weights: &mut [f32],
) -> Option<usize> {
    let maximum = log_weights.iter().fold(f32::MIN, |maximum, &log_weight| maximum.max(log_weight));
    for weight in log_weights.iter_mut() {
        *weight =
            if *weight > maximum - MAX_LOG_WEIGHT_DEFICIT { libm::expf(*weight - maximum) } else { 0.0 };
    }
    sample_categorical(generator, log_weights).map(|(index, _)| index)
}
