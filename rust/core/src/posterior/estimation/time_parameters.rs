//! Estimation of the parameters of the clock and the tree prior, by stochastic expectation maximization.
//!
//! Each iteration takes a Newton step on one parameter, given the topologies and their mappings. The node heights
//! are summed out, because they would pin these parameters. A random walk would need many times the iterations to
//! average over their broad and correlated posterior.

use rayon::prelude::*;

use crate::posterior::moves::height_posterior::HeightPosterior;
use crate::posterior::stepwise_addition::GrowingChain;
use crate::site_model::{Parameter, ParameterSampler, ParameterTable};

const SYNCHRONOUS_PARAMETERS: &[Parameter] = &[Parameter::Fade, Parameter::Stem];
/// The node times depend most on `fade`, so it is updated most often.
const TIMED_PARAMETERS: &[Parameter] = &[
    Parameter::Fade,
    Parameter::Sampled,
    Parameter::CycleSpread,
    Parameter::Death,
    Parameter::Fade,
    Parameter::GrowthRatio,
    Parameter::GrowthChange,
];
/// The spacing of the finite differences and the largest step, on the unconstrained scale and in prior scales.
const DIFFERENCE_SPACING: f64 = 0.25;
const MAX_STEP: f64 = 0.75;
/// The iterations per update of each colony's own division count.
const DIVISION_UPDATE_INTERVAL: usize = 2;

/// Updates the parameter whose turn `iteration` is, and then the node heights of each of the `chains`.
pub(super) fn update_time_parameters(
    chains: &mut [GrowingChain],
    sampler: &mut ParameterSampler,
    iteration: usize,
) {
    let is_synchronous = chains[0].state().grid.is_synchronous();
    let all_parameters = if is_synchronous { SYNCHRONOUS_PARAMETERS } else { TIMED_PARAMETERS };
    let mut parameters =
        all_parameters.iter().copied().filter(|&parameter| sampler.is_free(parameter)).cycle();
    let current = sampler.model.parameters;
    let mut posteriors = None;
    if let Some(parameter) = parameters.nth(iteration) {
        let spec = parameter.spec();
        let prior_location = spec.prior.unconstrain(sampler.initial_model.parameters[parameter]);
        let can_shift_divisions = !is_synchronous && sampler.is_free(Parameter::Divisions);
        let evaluate_step = |step: f64| {
            let coordinate = spec.prior.unconstrain(current[parameter]) + step * spec.prior_scale;
            let mut table = current;
            table[parameter] = spec.prior.constrain(coordinate).clamp(spec.lower_bound, spec.upper_bound);
            // The size of a colony is known, so the division count compensates for the other parameters.
            if can_shift_divisions {
                table[Parameter::Divisions] = compute_division_count(&table, &current);
            }
            let posteriors = compute_posteriors(
                chains,
                &table,
                table[Parameter::Divisions] - current[Parameter::Divisions],
            )?;
            let log_prior = spec.prior.compute_log_density((coordinate - prior_location) / spec.prior_scale);
            Some((sum_log_likelihoods(&posteriors) + log_prior, table, posteriors))
        };
        let mut points = Vec::from([-1.0, 0.0, 1.0].map(|offset| evaluate_step(offset * DIFFERENCE_SPACING)));
        if let [Some((lower, ..)), Some((center, ..)), Some((upper, ..))] = points[..] {
            let slope = (upper - lower) / (2.0 * DIFFERENCE_SPACING);
            let curvature = (2.0 * center - lower - upper) / DIFFERENCE_SPACING.powi(2);
            points.push(evaluate_step(slope / curvature.max(slope.abs() / MAX_STEP).max(f64::MIN_POSITIVE)));
        }
        if let Some((_, table, best)) =
            points.into_iter().flatten().max_by(|first, second| first.0.total_cmp(&second.0))
        {
            sampler.model.parameters = table;
            posteriors = Some(best);
        }
    }
    let posteriors = posteriors.or_else(|| compute_posteriors(chains, &current, 0.0)).unwrap_or_default();
    let parameters = iteration.is_multiple_of(DIVISION_UPDATE_INTERVAL).then_some(&sampler.model.parameters);
    chains
        .par_iter_mut()
        .zip(posteriors)
        .for_each(|(chain, posterior)| chain.sample_heights(posterior, parameters));
}

/// The growth rate of the log2 population size per mean cell cycle, from the Euler-Lotka equation for gamma cycles.
fn compute_growth_rate(parameters: &ParameterTable) -> f64 {
    let variance = parameters[Parameter::CycleSpread].powi(2).max(1e-6);
    let log_offspring_count = libm::log(2.0 * (1.0 - parameters[Parameter::Death])).max(0.1);
    libm::expm1(variance * log_offspring_count) / variance / std::f64::consts::LN_2
}

/// The division count at which `proposal` gives as many sampled cells as `current` does.
fn compute_division_count(proposal: &ParameterTable, current: &ParameterTable) -> f64 {
    let log_sampling_ratio = libm::log2(current[Parameter::Sampled] / proposal[Parameter::Sampled]);
    (current[Parameter::Divisions] * compute_growth_rate(current) + log_sampling_ratio)
        / compute_growth_rate(proposal)
}

fn compute_posteriors(
    chains: &[GrowingChain],
    parameters: &ParameterTable,
    division_shift: f64,
) -> Option<Vec<HeightPosterior>> {
    let compute_posterior = |chain: &GrowingChain| {
        chain.compute_height_posterior(parameters, chain.state().time_model.division_count + division_shift)
    };
    chains.par_iter().map(compute_posterior).collect()
}

fn sum_log_likelihoods(posteriors: &[HeightPosterior]) -> f64 {
    posteriors.iter().map(|posterior| posterior.log_marginal_likelihood).sum()
}
