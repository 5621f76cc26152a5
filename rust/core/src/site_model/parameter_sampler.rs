//! The Markov chain state of the batch-level parameters, and the updates that all site models share.

use super::batch_model::BatchModel;
use super::parameters::{Parameter, ParameterTable};
use super::statistics::{
    EventCounts, TrialCounts, compute_beta_binomial_log_likelihood, compute_gamma_poisson_log_likelihood,
};
use crate::random::{RandomGenerator, accept_proposal, sample_gamma, sample_random_walk_step};

const METROPOLIS_STEP_COUNT: usize = 4;
/// The largest standard deviation of a random-walk step on the log scale.
const MAX_LOG_STEP_SIZE: f64 = 2.0;
/// The prior on the coefficient of variation of the edit rate between sites.
const SITE_RATE_SPREAD_PRIOR: LogNormalPrior = LogNormalPrior { median: 0.4, log_standard_deviation: 1.0 };

/// What to estimate.
#[derive(Debug, Clone)]
pub struct EstimationSettings {
    /// The parameters that keep their initial values.
    pub is_fixed: ParameterTable<bool>,
    /// Whether a state denotes the same edit in every colony, so that frequencies can be pooled.
    pub has_shared_alphabet: bool,
}

#[derive(Clone, Copy)]
struct LogNormalPrior {
    median: f64,
    log_standard_deviation: f64,
}

/// Samples a [`BatchModel`]. Each prior is centered on the parameter's value in `initial_model`.
pub(crate) struct ParameterSampler<'a> {
    pub model: BatchModel,
    pub initial_model: &'a BatchModel,
    pub settings: &'a EstimationSettings,
    pub rng: RandomGenerator,
    /// The coefficient of variation of the edit rate between sites.
    site_rate_spread: f64,
}

impl<'a> ParameterSampler<'a> {
    pub fn new(
        initial_model: &'a BatchModel,
        settings: &'a EstimationSettings,
        rng: RandomGenerator,
    ) -> Self {
        let site_rate_spread = SITE_RATE_SPREAD_PRIOR.median;
        Self { model: initial_model.clone(), initial_model, settings, rng, site_rate_spread }
    }

    pub fn is_free(&self, parameter: Parameter) -> bool {
        !self.settings.is_fixed[parameter]
    }

    pub fn set_if_free(&mut self, parameter: Parameter, value: f64) {
        if self.is_free(parameter) {
            self.model.parameters[parameter] = value;
        }
    }

    /// Updates a parameter that has a log-normal prior, unless it is fixed.
    pub fn update_log_normal_parameter(
        &mut self,
        parameter: Parameter,
        compute_log_likelihood: impl Fn(f64) -> f64,
    ) {
        if self.is_free(parameter) {
            let prior = LogNormalPrior {
                median: self.initial_model.parameters[parameter],
                log_standard_deviation: parameter.spec().prior_scale,
            };
            let value = &mut self.model.parameters[parameter];
            *value = run_random_walk_metropolis(*value, prior, compute_log_likelihood, &mut self.rng);
        }
    }

    /// Updates the `mean` and the `spread` of an error probability that varies between `groups`.
    pub(super) fn update_error_probability(
        &mut self,
        mean: Parameter,
        spread: Parameter,
        groups: &[TrialCounts],
    ) {
        let current_spread = self.model.parameters[spread];
        self.update_log_normal_parameter(mean, |mean| {
            compute_beta_binomial_log_likelihood(groups, mean, current_spread)
        });
        let current_mean = self.model.parameters[mean];
        self.update_log_normal_parameter(spread, |spread| {
            compute_beta_binomial_log_likelihood(groups, current_mean, spread)
        });
    }

    /// Samples a rate that has a gamma prior from its conjugate posterior.
    pub(super) fn update_shared_rate(&mut self, parameter: Parameter, counts: EventCounts) {
        let prior_shape = parameter.spec().prior_scale;
        let prior_rate = prior_shape / self.initial_model.parameters[parameter];
        let rate =
            sample_gamma(&mut self.rng, prior_shape + counts.event_count) / (prior_rate + counts.exposure);
        self.set_if_free(parameter, rate);
    }

    /// Updates the gamma distribution of the sites' edit rates, and then samples each site's rate.
    pub(super) fn update_site_rates(&mut self, site_counts: &[EventCounts]) {
        if !self.is_free(Parameter::Rate) {
            return;
        }
        let spread = self.site_rate_spread;
        self.update_log_normal_parameter(Parameter::Rate, |mean| {
            compute_gamma_poisson_log_likelihood(site_counts, mean, spread)
        });
        let mean = self.model.parameters[Parameter::Rate];
        let compute_log_likelihood = |spread| compute_gamma_poisson_log_likelihood(site_counts, mean, spread);
        self.site_rate_spread =
            run_random_walk_metropolis(spread, SITE_RATE_SPREAD_PRIOR, compute_log_likelihood, &mut self.rng);
        let shape = self.site_rate_spread.powi(-2);
        for (site, counts) in self.model.sites.iter_mut().zip(site_counts) {
            site.rate =
                sample_gamma(&mut self.rng, shape + counts.event_count) / (shape / mean + counts.exposure);
        }
    }
}

/// Takes [`METROPOLIS_STEP_COUNT`] steps on the log scale from a positive `value`.
fn run_random_walk_metropolis(
    mut value: f64,
    prior: LogNormalPrior,
    compute_log_likelihood: impl Fn(f64) -> f64,
    rng: &mut RandomGenerator,
) -> f64 {
    let compute_log_posterior = |value: f64| {
        let z_score = libm::log(value / prior.median) / prior.log_standard_deviation;
        compute_log_likelihood(value) - 0.5 * z_score.powi(2)
    };
    let mut log_posterior = compute_log_posterior(value);
    for _ in 0..METROPOLIS_STEP_COUNT {
        let proposal = value * libm::exp(sample_random_walk_step(rng, MAX_LOG_STEP_SIZE));
        let proposed_log_posterior = compute_log_posterior(proposal);
        if accept_proposal(rng, proposed_log_posterior - log_posterior) {
            value = proposal;
            log_posterior = proposed_log_posterior;
        }
    }
    value
}
