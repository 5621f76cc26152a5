//! Gibbs updates of all node heights and growth classes, and of the division count with those summed out.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::height_posterior::{HeightPosterior, HeightRange};
use crate::likelihood::BranchStatistics;
use crate::posterior::state::{ChainState, TimeModel};
use crate::random::{RandomGenerator, accept_proposal};
use crate::site_model::{Parameter, ParameterTable};

/// The smallest and largest standard deviation of a step of the division count.
const DIVISION_STEP_SIZES: (f64, f64) = (0.1, 1.0);

/// Samples all heights, each within `range` of its current value.
pub(in crate::posterior) fn update_node_heights(
    state: &mut ChainState,
    branches: &[BranchStatistics],
    range: HeightRange,
    rng: &mut RandomGenerator,
) {
    let windows = range.choose_windows(state, rng);
    HeightPosterior::new(state, branches, windows, state.time_model.clone()).sample_heights(state, rng);
}

/// Takes a Metropolis step on the division count of `current`. Returns the new posterior if it accepts the step.
pub(in crate::posterior) fn step_division_count(
    state: &ChainState,
    branches: &[BranchStatistics],
    current: &HeightPosterior,
    parameters: &ParameterTable,
    rng: &mut RandomGenerator,
) -> Option<HeightPosterior> {
    let (mean, spread) = (parameters[Parameter::Divisions], parameters[Parameter::DivisionsSpread]);
    let compute_log_posterior = |posterior: &HeightPosterior| {
        let z_score = libm::log(posterior.time_model.division_count / mean) / spread;
        posterior.log_marginal_likelihood - 0.5 * z_score.powi(2)
    };
    let (min_size, max_size) = DIVISION_STEP_SIZES;
    let step_size = min_size * libm::pow(max_size / min_size, rng.random()) / mean.max(1.0);
    let division_count =
        current.time_model.division_count * libm::exp(step_size * rng.sample::<f64, _>(StandardNormal));
    let proposal = state.grid.can_represent(division_count).then(|| {
        let prior = state.grid.build_prior(parameters, division_count);
        HeightPosterior::over_all_heights(
            state,
            branches,
            TimeModel { prior, division_count, ..current.time_model.clone() },
        )
    })?;
    accept_proposal(rng, compute_log_posterior(&proposal) - compute_log_posterior(current))
        .then_some(proposal)
}
