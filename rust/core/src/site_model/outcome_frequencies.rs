//! The frequencies of edit outcomes and of misread calls: given, sampled per colony, or pooled over colonies.

use std::collections::BTreeMap;

use super::batch_model::StateFrequencies;
use super::parameter_sampler::ParameterSampler;
use super::parameters::Parameter;
use crate::random::{RandomGenerator, sample_gamma};
use crate::recording::UNEDITED;

const MIN_OUTCOME_FREQUENCY: f64 = 1e-6;
/// The pseudocount of an outcome that a colony shows.
const OUTCOME_PSEUDOCOUNT: f64 = 0.5;
/// The smallest unnormalized weight of an outcome in a Dirichlet draw.
const MIN_OUTCOME_WEIGHT: f64 = 1e-4;
/// The prior probability that a misread shows an edit, which is then drawn from the outcome frequencies.
pub(super) const EDITED_MISREAD_PROBABILITY: f32 = 0.5;
/// The weight of that prior, in misreads per site.
const PRIOR_MISREAD_COUNT: f64 = 4.0;

/// For each site of the batch, the number of events that gave each state.
pub(super) type StateCounts = Vec<BTreeMap<i32, f64>>;

/// The frequency of each of `states`, and then of all others. Unlisted states share the remaining probability.
pub(super) fn look_up_frequencies(listed: &StateFrequencies, states: impl Iterator<Item = i32>) -> Vec<f32> {
    let find_frequency =
        |state| listed.binary_search_by_key(&state, |entry| entry.0).ok().map(|index| listed[index].1);
    let matches: Vec<Option<f64>> = states.map(find_frequency).collect();
    let unlisted_count = matches.iter().filter(|frequency| frequency.is_none()).count();
    let unlisted_frequency =
        (1.0 - listed.iter().map(|entry| entry.1).sum::<f64>()) / (unlisted_count + 1) as f64;
    let frequencies = matches.iter().map(|frequency| frequency.unwrap_or(unlisted_frequency));
    let remainder = 1.0 - frequencies.clone().sum::<f64>();
    frequencies.chain([remainder]).map(|frequency| frequency.max(MIN_OUTCOME_FREQUENCY) as f32).collect()
}

/// Samples `frequencies` from a Dirichlet process posterior with concentration `diversity`. The last of `counts`
/// is that of all unobserved outcomes together.
pub(super) fn sample_outcome_frequencies(
    counts: impl Iterator<Item = u32>,
    diversity: f64,
    frequencies: &mut [f32],
    rng: &mut RandomGenerator,
) {
    let last_index = frequencies.len() - 1;
    let mut total_weight = 0.0;
    for (index, (weight, count)) in frequencies.iter_mut().zip(counts.map(f64::from)).enumerate() {
        let shape = if index == last_index { count + diversity } else { count.max(OUTCOME_PSEUDOCOUNT) };
        *weight = sample_gamma(rng, shape).max(MIN_OUTCOME_WEIGHT) as f32;
        total_weight += f64::from(*weight);
    }
    frequencies.iter_mut().for_each(|weight| *weight /= total_weight as f32);
}

/// Updates the concentration `parameter` of the Dirichlet process, under the Ewens sampling formula.
/// Each item of `edit_counts` is one column, in the form that [`sample_outcome_frequencies`] takes.
pub(super) fn update_diversity<'a>(
    parameter: Parameter,
    edit_counts: impl Iterator<Item = &'a Vec<u32>>,
    sampler: &mut ParameterSampler,
) {
    struct SiteSummary {
        outcome_count: f64,
        edit_count: f64,
    }
    let summarize_site = |counts: &Vec<u32>| {
        let observed = &counts[..counts.len() - 1];
        SiteSummary {
            outcome_count: observed.iter().filter(|&&count| count > 0).count() as f64,
            edit_count: f64::from(observed.iter().sum::<u32>()),
        }
    };
    let sites: Vec<_> = edit_counts.map(summarize_site).collect();
    sampler.update_log_normal_parameter(parameter, |diversity| {
        let compute_term = |site: &SiteSummary| {
            site.outcome_count * libm::log(diversity) + libm::lgamma(diversity)
                - libm::lgamma(diversity + site.edit_count)
        };
        sites.iter().map(compute_term).sum()
    });
}

/// Sets each site's outcome and misread frequencies to their posterior means, given the counts of all colonies.
pub(super) fn pool_frequencies(
    edit_counts: &StateCounts,
    misread_counts: &StateCounts,
    sampler: &mut ParameterSampler,
) {
    let diversity = sampler.model.parameters[Parameter::Diversity];
    for (site_index, site) in sampler.model.sites.iter_mut().enumerate() {
        if sampler.initial_model.sites[site_index].outcome_frequencies.is_empty() {
            let edits = &edit_counts[site_index];
            let total = edits.values().map(|count| count + OUTCOME_PSEUDOCOUNT).sum::<f64>() + diversity;
            site.outcome_frequencies =
                edits.iter().map(|(&state, count)| (state, (count + OUTCOME_PSEUDOCOUNT) / total)).collect();
        }
        let misreads = &misread_counts[site_index];
        let total = misreads.values().sum::<f64>() + PRIOR_MISREAD_COUNT;
        let edited_probability = f64::from(EDITED_MISREAD_PROBABILITY);
        let edited_prior = site
            .outcome_frequencies
            .iter()
            .map(|&(state, frequency)| (state, edited_probability * frequency));
        let compute_posterior_mean = |(state, prior_mean): (i32, f64)| {
            (state, (misreads.get(&state).unwrap_or(&0.0) + prior_mean * PRIOR_MISREAD_COUNT) / total)
        };
        let prior = [(UNEDITED, 1.0 - edited_probability)].into_iter().chain(edited_prior);
        site.misread_frequencies = prior.map(compute_posterior_mean).collect();
    }
}
