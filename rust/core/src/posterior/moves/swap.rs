//! The exchange of two subtrees whose branches cross the same height. Unlike a regraft, it changes no heights.

use rand::RngExt;

use crate::likelihood::TreeLikelihood;
use crate::posterior::diagnostics::MoveCounts;
use crate::posterior::state::ChainState;
use crate::random::{RandomGenerator, accept_proposal};
use crate::tree::BinaryTree;

const TIMED_SWAPS_PER_NODE: u32 = 1;
/// A synchronous tree gets more swaps, because it may have no free position for a regraft.
const MAX_SYNCHRONOUS_SWAPS_PER_NODE: u32 = 64;
/// In a timed tree, the exchanged branches cross a height at most this many steps below their common ancestor.
const MAX_TIMED_SWAP_DEPTH: u8 = 24;
/// No exchange changes a smaller clade.
const MIN_CLADE_SIZE: u32 = 3;

/// Proposes exchanges between the left and the right subtree of `ancestor`.
pub(in crate::posterior) fn swap_subtrees(
    state: &mut ChainState,
    likelihood: &mut TreeLikelihood,
    ancestor: u32,
    rng: &mut RandomGenerator,
) -> MoveCounts {
    let mut counts = MoveCounts::default();
    let cell_count = likelihood.get_leaf_count(ancestor);
    if cell_count < MIN_CLADE_SIZE || state.nodes[ancestor as usize].polytomy != 0 {
        return counts;
    }
    let ancestor_height = state.tree.heights[ancestor as usize];
    let (swap_count, min_height) = if state.grid.is_synchronous() {
        (cell_count.min(MAX_SYNCHRONOUS_SWAPS_PER_NODE), 0)
    } else {
        (TIMED_SWAPS_PER_NODE, ancestor_height.saturating_sub(MAX_TIMED_SWAP_DEPTH))
    };
    let clade = likelihood.prepare_clade(state, ancestor);
    let mut log_likelihood =
        likelihood.compute_local_log_likelihood(state, ancestor, likelihood.get_outside_partial(clade));
    let mut has_changed = false;
    for _ in 0..swap_count {
        let height = rng.random_range(min_height..ancestor_height);
        let [left, right] = state.tree.children[ancestor as usize]
            .map(|child| sample_descendant(&state.tree, child, height, rng));
        if state.tree.parents[left as usize] == state.tree.parents[right as usize]
            || state.tree.heights[left as usize].max(state.tree.heights[right as usize]) > height
        {
            continue;
        }
        let compute_prior_weight =
            |state: &ChainState| state.get_branch_weight(left) * state.get_branch_weight(right);
        let prior_weight = compute_prior_weight(state);
        state.tree.swap_subtrees(left, right);
        let mut proposal = likelihood.begin_proposal();
        let log_scale_increase =
            proposal.update_path(state, left, ancestor) + proposal.update_path(state, right, ancestor);
        let proposed_log_likelihood =
            proposal.compute_local_log_likelihood(state, ancestor, proposal.get_outside_partial(clade));
        let log_prior_ratio = libm::logf(compute_prior_weight(state) / prior_weight);
        let log_acceptance_ratio =
            proposed_log_likelihood + log_scale_increase - log_likelihood + log_prior_ratio;
        let is_accepted = accept_proposal(rng, log_acceptance_ratio.into());
        counts.record_proposal(is_accepted);
        if is_accepted {
            proposal.commit();
            log_likelihood = proposed_log_likelihood;
            has_changed = true;
        } else {
            state.tree.swap_subtrees(left, right);
        }
    }
    if has_changed {
        likelihood.invalidate_clade(&state.tree, clade, ancestor, ancestor);
    }
    counts
}

/// Descends from `node` through random children to the first node at or below `max_height`, or to a leaf.
fn sample_descendant(tree: &BinaryTree, mut node: u32, max_height: u8, rng: &mut RandomGenerator) -> u32 {
    while tree.heights[node as usize] > max_height && !tree.is_leaf(node) {
        node = tree.children[node as usize][usize::from(rng.random::<bool>())];
    }
    node
}
