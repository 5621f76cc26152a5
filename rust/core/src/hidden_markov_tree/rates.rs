//! The Gibbs update of a trait's rates and founder distribution.
//!
//! Given the histories, the rates have conjugate priors. In continuous time these are gamma distributions
//! whose common scale is also sampled. In discrete time, and for the founders, they are Dirichlet.

use super::history::{History, TraitTree};
use super::process::TraitProcess;
use super::trait_data::TraitData;
use crate::random::{RandomGenerator, sample_gamma};

/// The shape of the prior of each rate, and of each founder probability: that of Jeffreys.
const PRIOR_SHAPE: f64 = 0.5;
/// The rates out of a state imply at most this many transitions on the longest branch.
const MAX_BRANCH_TRANSITIONS: f64 = 100.0;
/// The initial rates imply this many transitions per branch of mean length.
const INITIAL_BRANCH_TRANSITIONS: f64 = 0.02;

/// Samples the process, given the histories of all colonies.
pub(super) struct ProcessSampler<'a> {
    data: &'a TraitData<'a>,
    is_discrete: bool,
    max_length: f64,
    total_length: f64,
    node_count: usize,
    rng: RandomGenerator,
}

impl<'a> ProcessSampler<'a> {
    pub fn new(
        data: &'a TraitData<'a>,
        trees: &[&TraitTree],
        is_discrete: bool,
        rng: RandomGenerator,
    ) -> Self {
        let possible_lengths = trees.iter().flat_map(|tree| tree.lengths.iter().copied());
        let branch_lengths =
            trees.iter().flat_map(|tree| (0..tree.parents.len()).map(|node| tree.get_length(node)));
        Self {
            data,
            is_discrete,
            max_length: possible_lengths.fold(f64::MIN_POSITIVE, f64::max),
            node_count: branch_lengths.clone().count(),
            total_length: branch_lengths.sum::<f64>().max(f64::EPSILON),
            rng,
        }
    }

    fn create_process(&self, mut rates: Vec<f64>, founder_weights: Vec<f64>) -> TraitProcess {
        let max_exit_rate = if self.is_discrete { 1.0 } else { MAX_BRANCH_TRANSITIONS / self.max_length };
        for row in rates.chunks_exact_mut(self.data.state_count) {
            let excess = (row.iter().sum::<f64>() / max_exit_rate).max(1.0);
            row.iter_mut().for_each(|rate| *rate /= excess);
        }
        let total_weight: f64 = founder_weights.iter().sum();
        let get_probability = |(state, weight): (usize, &f64)| {
            self.data.founder_state.map_or(weight / total_weight, |founder| f64::from(state == founder))
        };
        let founder_distribution = founder_weights.iter().enumerate().map(get_probability).collect();
        TraitProcess::new(rates, founder_distribution, self.is_discrete, self.max_length)
    }

    pub fn create_initial_process(&self, rate_factor: f64) -> TraitProcess {
        let state_count = self.data.state_count;
        let rate =
            INITIAL_BRANCH_TRANSITIONS * self.node_count as f64 / self.total_length / state_count as f64;
        let rates = self
            .data
            .is_allowed
            .iter()
            .map(|&is_allowed| f64::from(is_allowed) * rate * rate_factor)
            .collect();
        self.create_process(rates, vec![1.0; state_count])
    }

    pub fn sample_process<'h>(
        &mut self,
        previous: &TraitProcess,
        histories: impl Iterator<Item = &'h History>,
    ) -> TraitProcess {
        let state_count = self.data.state_count;
        let mut counts = vec![0.0; state_count * state_count];
        let mut exposures = vec![0.0; state_count];
        let mut founder_counts = vec![0.0; state_count];
        for history in histories {
            founder_counts[history.founder_state] += 1.0;
            exposures.iter_mut().zip(&history.exposures).for_each(|(sum, exposure)| *sum += exposure);
            for event in &history.events {
                counts[event.transition.source * state_count + event.transition.target] += 1.0;
            }
        }
        let rng = &mut self.rng;
        // The exponential prior of this value keeps the mean rate above one transition on all trees together.
        let allowed_count = self.data.is_allowed.iter().filter(|&&is_allowed| is_allowed).count() as f64;
        let prior_exposure = sample_gamma(rng, 1.0 + PRIOR_SHAPE * allowed_count)
            / (previous.rates.iter().sum::<f64>() + 1.0 / self.total_length);
        let mut rates = vec![0.0; counts.len()];
        for (source, row) in rates.chunks_exact_mut(state_count).enumerate() {
            let row_counts = &counts[source * state_count..][..state_count];
            for (target, rate) in row.iter_mut().enumerate() {
                if self.data.is_allowed[source * state_count + target] {
                    *rate = sample_gamma(rng, PRIOR_SHAPE + row_counts[target]);
                }
            }
            let normalizer = if self.is_discrete {
                let stay_count = (exposures[source] - row_counts.iter().sum::<f64>()).max(0.0);
                row.iter().sum::<f64>() + sample_gamma(rng, state_count as f64 + stay_count)
            } else {
                prior_exposure + exposures[source]
            };
            row.iter_mut().for_each(|rate| *rate /= normalizer);
        }
        let founder_weights =
            founder_counts.iter().map(|count| sample_gamma(rng, PRIOR_SHAPE + count)).collect();
        self.create_process(rates, founder_weights)
    }
}
