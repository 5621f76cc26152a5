//! Regrafts within each region of the tree in which the stochastic mapping has no edit.
//!
//! They need no partial likelihoods, and reach any branch of the region in constant time. Thousands of identical
//! cells would mix slowly under local regrafts alone.

use crate::hidden_markov_tree::{BranchModel, History, rearrange_tree};
use crate::likelihood::{BranchStatistics, ScaledTree};
use crate::posterior::state::ChainState;
use crate::random::RandomGenerator;
use crate::tree::NONE;
use crate::tree_prior::TimePoint;

/// The weights of a chain's branches, given its latest stochastic mapping.
struct MappedBranches<'s> {
    state: &'s ChainState,
    branches: &'s [BranchStatistics],
}

impl BranchModel for MappedBranches<'_> {
    fn origin_height(&self) -> u8 {
        self.state.root_parent.height
    }

    fn is_movable(&self, node: u32) -> bool {
        let parent = self.state.tree.parents[node as usize];
        self.branches[node as usize].edit_count == 0 && self.state.is_same_polytomy(parent, node)
    }

    #[inline]
    fn compute_weight(&self, parent: u32, node: u32, heights: (u8, u8)) -> f64 {
        let Self { state, branches } = *self;
        let statistics = branches[node as usize];
        let length = state.compute_scaled_length(state.nodes[node as usize].rate_multiplier, heights);
        // Dividing by the current length keeps a branch with many edits from underflowing.
        let current_length = state.scaled_branch_length(node);
        let likelihood = f64::from(length / current_length).powi(statistics.edit_count as i32)
            * libm::exp((statistics.hazard * (current_length - length)).into());
        let parent_point = if parent == NONE { state.root_parent } else { state.get_point(parent) };
        let prior_weight = state.time_model.prior.get_branch_weight(
            TimePoint { height: heights.0, ..parent_point },
            TimePoint { height: heights.1, ..state.get_point(node) },
        );
        likelihood * f64::from(prior_weight)
    }

    #[inline]
    fn count_steps(&self, heights: (u8, u8)) -> u8 {
        self.state.count_steps(heights)
    }
}

/// Proposes one such regraft per node. `history` holds the states of a trait in `preorder`.
pub(in crate::posterior) fn rearrange_unedited_regions(
    state: &mut ChainState,
    branches: &[BranchStatistics],
    preorder: &[u32],
    history: &History,
    rng: &mut RandomGenerator,
) {
    let mut tree = state.tree.clone();
    rearrange_tree(&mut tree, preorder, &MappedBranches { state, branches }, history, rng);
    state.tree = tree;
}
