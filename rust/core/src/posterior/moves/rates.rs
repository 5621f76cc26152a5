//! Gibbs updates of the rate multipliers. They have gamma priors with mean 1, which are conjugate.

use crate::likelihood::{BranchStatistics, ScaledTree};
use crate::posterior::state::ChainState;
use crate::random::{RandomGenerator, sample_gamma};
use crate::site_model::{EventCounts, Parameter, ParameterTable};

const MIN_RATE_MULTIPLIER: f32 = 1e-4;

/// The edits on the branch above `node`, and their expected number under the current state.
fn count_branch_edits(state: &ChainState, branches: &[BranchStatistics], node: usize) -> EventCounts {
    let BranchStatistics { edit_count, hazard } = branches[node];
    EventCounts {
        event_count: edit_count.into(),
        exposure: (hazard * state.scaled_branch_length(node as u32)).into(),
    }
}

/// The edits on all branches, and their expected number under the current state.
pub(in crate::posterior) fn count_colony_edits(
    state: &ChainState,
    branches: &[BranchStatistics],
) -> EventCounts {
    (0..branches.len()).map(|node| count_branch_edits(state, branches, node)).sum()
}

/// The sufficient statistics of the rate multiplier of the branch above `node`.
pub(in crate::posterior) fn compute_branch_multiplier_counts(
    state: &ChainState,
    branches: &[BranchStatistics],
    node: usize,
) -> EventCounts {
    divide_exposure(count_branch_edits(state, branches, node), state.nodes[node].rate_multiplier)
}

/// The sufficient statistics of the colony's rate multiplier.
pub(in crate::posterior) fn compute_colony_multiplier_counts(
    state: &ChainState,
    branches: &[BranchStatistics],
) -> EventCounts {
    divide_exposure(count_colony_edits(state, branches), state.colony_rate_multiplier)
}

fn divide_exposure(counts: EventCounts, multiplier: f32) -> EventCounts {
    EventCounts { exposure: counts.exposure / f64::from(multiplier), ..counts }
}

/// Samples the multiplier of each branch.
pub(in crate::posterior) fn update_branch_multipliers(
    state: &mut ChainState,
    branches: &[BranchStatistics],
    parameters: &ParameterTable,
    rng: &mut RandomGenerator,
) {
    if parameters[Parameter::CellSpread] > 0.0 {
        for node in 0..branches.len() {
            let counts = compute_branch_multiplier_counts(state, branches, node);
            state.nodes[node].rate_multiplier =
                sample_multiplier(parameters[Parameter::CellSpread], counts, rng);
        }
    }
}

/// Samples the multiplier of the colony, given its `counts`.
pub(in crate::posterior) fn sample_colony_multiplier(
    counts: EventCounts,
    parameters: &ParameterTable,
    rng: &mut RandomGenerator,
) -> f32 {
    let spread = parameters[Parameter::ColonySpread];
    if spread > 0.0 { sample_multiplier(spread, counts, rng) } else { 1.0 }
}

fn sample_multiplier(spread: f64, counts: EventCounts, rng: &mut RandomGenerator) -> f32 {
    let shape = spread.powi(-2);
    ((sample_gamma(rng, shape + counts.event_count) / (shape + counts.exposure)) as f32)
        .max(MIN_RATE_MULTIPLIER)
}
