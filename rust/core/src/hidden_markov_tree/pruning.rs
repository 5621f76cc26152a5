//! Felsenstein's pruning algorithm on a block: a postorder pass for the likelihood, and a preorder pass for
//! its gradient and the marginal state probabilities.

use super::block::{ColonyBlock, WeightedRoot};
use crate::tree::NONE;

/// A partial likelihood is rescaled when its sum leaves this range.
const UNSCALED_RANGE: std::ops::Range<f64> = 1e-20..1e20;
/// This many messages can be multiplied without underflow. Larger polytomies are multiplied in log space.
const MAX_LINEAR_CHILD_COUNT: usize = 8;

/// The transition and emission probabilities of a hidden Markov tree model.
#[derive(Debug, Clone, Copy)]
pub struct HiddenMarkovModel<'a> {
    /// The number of hidden states.
    pub state_count: usize,
    /// One row-major matrix of parent state by child state per distinct branch. No entry may be below
    /// [`Self::MIN_TRANSITION_PROBABILITY`].
    pub transitions: &'a [f64],
    /// A row-major matrix of likelihoods, observations by states. Each row is scaled to a maximum of 1.
    pub emissions: &'a [f64],
    /// The row of `emissions` of each cell.
    pub observations: &'a [u32],
}

impl HiddenMarkovModel<'_> {
    /// The lower bound on transition probabilities that keeps products of messages from underflowing.
    pub const MIN_TRANSITION_PROBABILITY: f64 = 1e-14;
}

#[derive(Debug)]
pub(super) struct PruningResult {
    pub log_likelihood: f64,
    /// The derivative with respect to each entry of the transition matrix of each branch of the block.
    pub transition_gradients: Vec<f64>,
    /// For each node and state, the posterior probability that the node is in the tree and has that state.
    pub marginals: Vec<f64>,
    /// The posterior probability of each tree of [`ColonyBlock::roots`].
    pub tree_probabilities: Vec<f64>,
}

/// Runs both passes. `matrix_indices` has one entry per branch of `block`, and `observations` has one
/// per cell.
pub(super) fn prune_block(
    block: &ColonyBlock,
    matrix_indices: &[u32],
    observations: &[u32],
    model: &HiddenMarkovModel,
) -> PruningResult {
    let create_pruner = |state_count| BlockPruner { block, matrix_indices, observations, model, state_count };
    // With a constant state count, the compiler unrolls the loops over states.
    match model.state_count {
        2 => create_pruner(2).run_passes(),
        3 => create_pruner(3).run_passes(),
        4 => create_pruner(4).run_passes(),
        state_count => create_pruner(state_count).run_passes(),
    }
}

struct BlockPruner<'a> {
    block: &'a ColonyBlock,
    matrix_indices: &'a [u32],
    observations: &'a [u32],
    model: &'a HiddenMarkovModel<'a>,
    state_count: usize,
}

/// The likelihood of the observations below each node, divided by the exponential of its log scale.
struct SubtreeLikelihoods {
    /// Nodes by states, conditional on the state of the node.
    partials: Vec<f64>,
    /// Nodes by states, conditional on the state of the node's parent.
    messages: Vec<f64>,
    log_scales: Vec<f64>,
}

impl BlockPruner<'_> {
    #[inline(always)]
    fn run_passes(&self) -> PruningResult {
        let likelihoods = self.run_postorder_pass();
        let mut result = self.sum_over_trees(&likelihoods);
        self.run_preorder_pass(likelihoods, &mut result);
        result
    }

    #[inline(always)]
    fn get_transition_matrix(&self, branch_index: u32) -> &[f64] {
        let matrix_index = self.matrix_indices[branch_index as usize];
        get_row(self.model.transitions, matrix_index, self.state_count * self.state_count)
    }

    #[inline(always)]
    fn run_postorder_pass(&self) -> SubtreeLikelihoods {
        let state_count = self.state_count;
        let nodes = &self.block.nodes;
        let mut partials = vec![1.0; nodes.len() * state_count];
        let mut messages = vec![0.0; nodes.len() * state_count];
        let mut log_scales: Vec<f64> = Vec::with_capacity(nodes.len());
        for (node_index, (node, partial)) in
            nodes.iter().zip(partials.chunks_exact_mut(state_count)).enumerate()
        {
            let children = self.block.children(node);
            let mut log_scale: f64 = children.iter().map(|&child| log_scales[child as usize]).sum();
            if node.cell_index != NONE {
                let observation = self.observations[node.cell_index as usize];
                partial.copy_from_slice(get_row(self.model.emissions, observation, state_count));
            } else if children.len() > MAX_LINEAR_CHILD_COUNT {
                log_scale += multiply_in_log_space(children, &messages, partial);
            } else {
                for &child in children {
                    multiply_assign(partial, get_row(&messages, child, state_count));
                }
                let total: f64 = partial.iter().sum();
                if !UNSCALED_RANGE.contains(&total) {
                    partial.iter_mut().for_each(|likelihood| *likelihood /= total);
                    log_scale += libm::log(total);
                }
            }
            let transition_rows = self.get_transition_matrix(node.branch_index).chunks_exact(state_count);
            let message = get_row_mut(&mut messages, node_index as u32, state_count);
            for (entry, transition_row) in message.iter_mut().zip(transition_rows) {
                let terms = transition_row.iter().zip(&*partial);
                *entry = terms.map(|(probability, likelihood)| probability * likelihood).sum();
            }
            log_scales.push(log_scale);
        }
        SubtreeLikelihoods { partials, messages, log_scales }
    }

    /// Computes the log-likelihood, and stores each tree's posterior weight in its root's first marginal.
    #[inline(always)]
    fn sum_over_trees(&self, likelihoods: &SubtreeLikelihoods) -> PruningResult {
        let state_count = self.state_count;
        let block = self.block;
        let mut result = PruningResult {
            log_likelihood: 0.0,
            transition_gradients: vec![0.0; block.branches.len() * state_count * state_count],
            marginals: vec![0.0; block.nodes.len() * state_count],
            tree_probabilities: Vec::with_capacity(block.roots.len()),
        };
        let get_log_scale = |root: &WeightedRoot| likelihoods.log_scales[root.node_index as usize];
        for root_range in &block.colony_root_ranges {
            let roots = &block.roots[root_range.clone()];
            let max_log_scale = roots.iter().map(get_log_scale).fold(f64::MIN, f64::max);
            result.tree_probabilities.extend(roots.iter().map(|root| {
                let log_ratio = get_log_scale(root) - max_log_scale;
                let scale = if log_ratio == 0.0 { 1.0 } else { libm::exp(log_ratio) };
                // The matrix above a founder has equal rows, so each entry of its message is the likelihood.
                root.weight * scale * likelihoods.messages[root.node_index as usize * state_count]
            }));
            let probabilities = &mut result.tree_probabilities[root_range.clone()];
            let mean: f64 = probabilities.iter().sum();
            for (root, probability) in roots.iter().zip(probabilities) {
                *probability /= mean;
                result.marginals[root.node_index as usize * state_count] += *probability;
            }
            result.log_likelihood += max_log_scale + libm::log(mean);
        }
        result
    }

    /// Until a node is visited, its row of `result.marginals` accumulates the marginals of its parents.
    #[inline(always)]
    fn run_preorder_pass(&self, mut likelihoods: SubtreeLikelihoods, result: &mut PruningResult) {
        let state_count = self.state_count;
        for (node_index, node) in self.block.nodes.iter().enumerate().rev() {
            let (earlier_marginals, later_marginals) =
                result.marginals.split_at_mut(node_index * state_count);
            let marginal = &mut later_marginals[..state_count];
            // The node's message is overwritten with the outside probability of each parent state.
            let outside = get_row_mut(&mut likelihoods.messages, node_index as u32, state_count);
            for (entry, parent_marginal) in outside.iter_mut().zip(marginal.iter_mut()) {
                *entry = std::mem::take(parent_marginal) / *entry;
            }
            let partial = get_row(&likelihoods.partials, node_index as u32, state_count);
            let transition_rows = self.get_transition_matrix(node.branch_index).chunks_exact(state_count);
            let gradient_rows =
                get_row_mut(&mut result.transition_gradients, node.branch_index, state_count * state_count)
                    .chunks_exact_mut(state_count);
            for ((gradient_row, transition_row), &weight) in gradient_rows.zip(transition_rows).zip(&*outside)
            {
                add_scaled(gradient_row, weight, partial);
                add_scaled(marginal, weight, transition_row);
            }
            multiply_assign(marginal, partial);
            for &child in self.block.children(node) {
                add_assign(get_row_mut(earlier_marginals, child, state_count), marginal);
            }
        }
    }
}

/// Writes the product of the messages of `children`, scaled to a maximum of 1, and returns its log scale.
fn multiply_in_log_space(children: &[u32], messages: &[f64], product: &mut [f64]) -> f64 {
    let state_count = product.len();
    for (state, entry) in product.iter_mut().enumerate() {
        *entry =
            children.iter().map(|&child| libm::log(messages[child as usize * state_count + state])).sum();
    }
    let log_scale = product.iter().copied().fold(f64::MIN, f64::max);
    product.iter_mut().for_each(|entry| *entry = libm::exp(*entry - log_scale));
    log_scale
}

#[inline(always)]
fn get_row(matrix: &[f64], row_index: u32, column_count: usize) -> &[f64] {
    &matrix[row_index as usize * column_count..][..column_count]
}

#[inline(always)]
pub(super) fn get_row_mut(matrix: &mut [f64], row_index: u32, column_count: usize) -> &mut [f64] {
    &mut matrix[row_index as usize * column_count..][..column_count]
}

#[inline(always)]
pub(super) fn add_assign(sums: &mut [f64], terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

#[inline(always)]
fn add_scaled(sums: &mut [f64], weight: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
}

#[inline(always)]
fn multiply_assign(products: &mut [f64], factors: &[f64]) {
    products.iter_mut().zip(factors).for_each(|(product, factor)| *product *= factor);
}
