//! How much a colony's chains disagree.

use rayon::prelude::*;

use super::doublets::{MIN_SINGLET_COUNT, prune_doublets};
use crate::consensus::{CladeFrequencies, compute_excess_distances};
use crate::recording::Colony;
use crate::site_model::group_indistinguishable_cells;
use crate::tree::BinaryTree;

/// A cell with a larger probability of being a doublet or an outlier has no single position for the chains to agree on.
const MAX_IRREGULAR_PROBABILITY: f32 = 0.5;

/// The average standard deviation of split frequencies for a synchronous colony, and otherwise the larger
/// excess distance. `trees` is the concatenation of `chain_count` chains of equal length.
pub(super) fn measure_disagreement(
    colony: &Colony,
    trees: &[BinaryTree],
    chain_count: usize,
    cell_probabilities: &[[f32; 2]],
) -> f64 {
    if colony.generation_count.is_some() {
        return CladeFrequencies::new(trees).compute_asdsf(chain_count);
    }
    let is_regular: Vec<bool> = cell_probabilities
        .iter()
        .map(|[doublet, outlier]| doublet + outlier <= MAX_IRREGULAR_PROBABILITY)
        .collect();
    let regular_cells: Vec<usize> = (0..is_regular.len()).filter(|&cell| is_regular[cell]).collect();
    if !(MIN_SINGLET_COUNT..is_regular.len()).contains(&regular_cells.len()) {
        return compute_max_excess(colony, trees, chain_count);
    }
    let pruned_trees: Vec<_> = trees.par_iter().map(|tree| prune_doublets(tree, &is_regular)).collect();
    compute_max_excess(&colony.select_cells(&regular_cells), &pruned_trees, chain_count)
}

fn compute_max_excess(colony: &Colony, trees: &[BinaryTree], chain_count: usize) -> f64 {
    // No summary tree resolves identical cells, so the triplets consist of distinct ones.
    let groups = group_indistinguishable_cells(colony);
    let excess = compute_excess_distances(trees, chain_count, groups.representatives());
    excess.clades.max(excess.triplets)
}
