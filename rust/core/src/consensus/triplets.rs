//! Rooted triplet probabilities, and the binary tree of minimum expected loss among those that sampled clades
//! can form. Sets of cells are bit masks, which limits this to small colonies.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::clades::CladeFrequencies;
use super::loss::compute_clade_gain;
use crate::tree::hash_clade;

/// Maximum number of cells of a mask.
pub(super) const MAX_MASK_CELLS: usize = u64::BITS as usize;
const MAX_CANDIDATE_CLADES: usize = 600;

/// Iterates over the cells of `mask` in ascending order.
pub(super) fn iter_mask_cells(mut mask: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let cell = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(cell)
    })
}

fn build_mask(cells: &[u32]) -> u64 {
    cells.iter().fold(0, |mask, cell| mask | 1 << cell)
}

pub(super) struct TripletProbabilities {
    cell_count: usize,
    /// Row-major array of shape `[cell_count; 3]`. The probability of the triplet `ab|c` is the sum of the
    /// entries `[a, b, c]` and `[b, a, c]`.
    probabilities: Vec<f32>,
}

/// The best binary tree of one candidate clade.
#[derive(Clone, Copy)]
struct OptimalResolution {
    /// The expected decrease in loss; negative infinity if the candidates cannot form a binary tree.
    gain: f64,
    /// Indices of the two candidates that are the children.
    children: Option<[usize; 2]>,
}

impl TripletProbabilities {
    pub fn new(clades: &CladeFrequencies) -> Self {
        let cell_count = clades.cell_count();
        let tree_weight = 1.0 / clades.trees.len() as f32;
        let mut probabilities = vec![0.0; cell_count.pow(3)];
        let mut outgroup_weights = vec![0.0; cell_count];
        for (tree, layout) in clades.trees.iter().zip(&clades.layouts) {
            for node in (cell_count as u32..tree.node_count() as u32).filter(|&node| node != tree.root) {
                outgroup_weights.fill(tree_weight);
                layout.get_clade_cells(node).iter().for_each(|&cell| outgroup_weights[cell as usize] = 0.0);
                let [left_cells, right_cells] =
                    tree.children[node as usize].map(|child| layout.get_clade_cells(child));
                for &left in left_cells {
                    for &right in right_cells {
                        let row = &mut probabilities
                            [(left as usize * cell_count + right as usize) * cell_count..][..cell_count];
                        row.iter_mut()
                            .zip(&outgroup_weights)
                            .for_each(|(probability, weight)| *probability += weight);
                    }
                }
            }
        }
        Self { cell_count, probabilities }
    }

    /// Computes, for each cell `c`, the expected number of pairs `a, b` in `mask` for which `ab|c` is true.
    pub fn count_pairs_by_outgroup(&self, mask: u64) -> Vec<f32> {
        let mut pair_counts = vec![0.0; self.cell_count];
        for first in iter_mask_cells(mask) {
            for second in iter_mask_cells(mask) {
                let row = &self.probabilities[(first * self.cell_count + second) * self.cell_count..]
                    [..self.cell_count];
                pair_counts.iter_mut().zip(row).for_each(|(count, probability)| *count += probability);
            }
        }
        pair_counts
    }

    /// Finds the masks of the clades of the best binary tree whose leaves are `groups`, by dynamic
    /// programming.
    pub fn find_optimal_clades(
        &self,
        clades: &CladeFrequencies,
        groups: &[Vec<u32>],
        triplet_weight: f64,
    ) -> Vec<u64> {
        let masks = select_candidate_clades(clades, groups);
        let indices_by_mask: FxHashMap<u64, usize> = masks.iter().copied().zip(0..).collect();
        let pair_counts: Vec<Vec<f32>> =
            masks.iter().map(|&mask| self.count_pairs_by_outgroup(mask)).collect();
        let mut resolutions: Vec<OptimalResolution> = Vec::with_capacity(masks.len());
        for (index, &mask) in masks.iter().enumerate() {
            let compute_child_gain = |child: usize, sister: usize| {
                let triplet_count: f32 =
                    iter_mask_cells(masks[sister]).map(|cell| pair_counts[child][cell]).sum();
                resolutions[child].gain + triplet_weight * f64::from(triplet_count)
            };
            // The left child contains the clade's first cell, so that each bipartition is evaluated once.
            let is_left_child =
                |&left: &usize| masks[left] & !mask == 0 && masks[left] >> mask.trailing_zeros() & 1 == 1;
            let is_group = index < groups.len();
            let mut best =
                OptimalResolution { gain: if is_group { 0.0 } else { f64::NEG_INFINITY }, children: None };
            for left in (0..index).filter(is_left_child) {
                let Some(&right) = indices_by_mask.get(&(mask ^ masks[left])) else { continue };
                let gain = compute_child_gain(left, right) + compute_child_gain(right, left);
                if gain > best.gain {
                    best = OptimalResolution { gain, children: Some([left, right]) };
                }
            }
            let clade_hash = hash_clade(iter_mask_cells(mask).map(|cell| cell as u32));
            best.gain += compute_clade_gain(clades.get_probability(clade_hash));
            resolutions.push(best);
        }
        let mut optimal_masks = Vec::new();
        let mut stack = vec![masks.len() - 1];
        while let Some(index) = stack.pop() {
            optimal_masks.push(masks[index]);
            stack.extend(resolutions[index].children.into_iter().flatten());
        }
        optimal_masks
    }
}

/// Selects the masks of `groups`, and then of the most frequent sampled clades in ascending order of size.
/// In each sampled tree, a group is moved to the location of its first cell.
fn select_candidate_clades(clades: &CladeFrequencies, groups: &[Vec<u32>]) -> Vec<u64> {
    let mut masks: Vec<u64> = groups.iter().map(|group| build_mask(group)).collect();
    let mut masks_by_first_cell = vec![0; clades.cell_count()];
    for (group, &mask) in groups.iter().zip(&masks) {
        masks_by_first_cell[group[0] as usize] = mask;
    }
    let mut counts: FxHashMap<u64, usize> = FxHashMap::default();
    for (tree_index, (tree, layout)) in clades.trees.iter().zip(&clades.layouts).enumerate() {
        // The clades of the first tree are always selected, so that the candidates form at least one binary
        // tree.
        let weight = if tree_index == 0 { clades.trees.len() } else { 1 };
        for children in &tree.children[clades.cell_count()..] {
            let [left_mask, right_mask] = children.map(|child| {
                layout
                    .get_clade_cells(child)
                    .iter()
                    .fold(0, |mask, &cell| mask | masks_by_first_cell[cell as usize])
            });
            if left_mask != 0 && right_mask != 0 {
                *counts.entry(left_mask | right_mask).or_default() += weight;
            }
        }
    }
    let mut frequent_masks: Vec<u64> = counts.keys().copied().collect();
    frequent_masks.sort_unstable_by_key(|mask| (Reverse(counts[mask]), *mask));
    frequent_masks.truncate(MAX_CANDIDATE_CLADES);
    frequent_masks.sort_unstable_by_key(|&mask| (mask.count_ones(), mask));
    masks.extend(frequent_masks);
    masks
}
