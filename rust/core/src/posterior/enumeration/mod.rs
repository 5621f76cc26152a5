//! The exact posterior of a synchronous colony of up to three generations.
//!
//! The colony is padded to 2^G cells with cells that have no data.

mod likelihoods;

use rand::RngExt;

use self::likelihoods::compute_log_likelihoods;
use crate::Result;
use crate::random::RandomGenerator;
use crate::recording::Colony;
use crate::simd::fast_exp;
use crate::site_model::BatchModel;
use crate::tree::{BinaryTree, Estimate, round_for_output};
use crate::tree_search::{BalancedSubtree, MAX_ENUMERATED_GENERATIONS, get_balanced_levels};

const MAX_CELL_COUNT: usize = 1 << MAX_ENUMERATED_GENERATIONS;

/// One value per set of cells, indexed by bit mask.
type SubsetTable = [f32; 1 << MAX_CELL_COUNT];
/// One table per height.
type CladeTable = [SubsetTable; MAX_ENUMERATED_GENERATIONS as usize + 1];

/// The posterior probability of every balanced tree.
pub(super) struct ExactPosterior {
    /// The subtrees of each height. The last level holds the whole trees.
    levels: &'static [Vec<BalancedSubtree>],
    cell_count: usize,
    /// One per tree of the last level.
    probabilities: Vec<f32>,
    /// The log of the likelihood summed over trees, up to a constant that depends only on the readout.
    pub log_evidence: f64,
}

/// A tree without its padding cells.
struct UnpaddedTree {
    tree: BinaryTree,
    /// The bit mask of the cells below each node.
    cell_masks: Vec<usize>,
}

impl ExactPosterior {
    pub fn new(colony: &Colony, generation_count: u32, model: &BatchModel) -> Result<Self> {
        let levels = get_balanced_levels(generation_count);
        let cell_count = colony.cell_count();
        if generation_count == 0 {
            return Ok(Self { levels, cell_count, probabilities: vec![1.0], log_evidence: 0.0 });
        }
        let mut weights = compute_log_likelihoods(colony, levels, model)?;
        let max_log_likelihood = weights.iter().fold(f32::MIN, |max, &value| max.max(value));
        weights.iter_mut().for_each(|value| *value = fast_exp(*value - max_log_likelihood));
        let total_weight: f32 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total_weight);
        let log_evidence = f64::from(max_log_likelihood) + libm::log(total_weight.into());
        Ok(Self { levels, cell_count, probabilities: weights, log_evidence })
    }

    fn generation_count(&self) -> usize {
        self.levels.len() - 1
    }

    /// The bit mask of the cells of `subtree` that are not padding.
    fn get_observed_cells(&self, subtree: &BalancedSubtree) -> usize {
        usize::from(subtree.cell_mask) & ((1 << self.cell_count) - 1)
    }

    fn compute_clade_probabilities(&self) -> CladeTable {
        let mut clade_probabilities: CladeTable = [[0.0; _]; _];
        let mut subtree_probabilities = self.probabilities.clone();
        for height in (1..=self.generation_count()).rev() {
            let mut child_probabilities = vec![0.0; self.levels[height - 1].len()];
            for (subtree, probability) in self.levels[height].iter().zip(subtree_probabilities) {
                clade_probabilities[height][self.get_observed_cells(subtree)] += probability;
                subtree
                    .children
                    .iter()
                    .for_each(|&child| child_probabilities[usize::from(child)] += probability);
            }
            subtree_probabilities = child_probabilities;
        }
        clade_probabilities
    }

    /// The tree with the highest expected relationship accuracy, which is its confidence.
    pub fn estimate_tree(&self) -> Estimate {
        let generation_count = self.generation_count();
        let clade_probabilities = self.compute_clade_probabilities();
        // After the sum over supersets, a pair's entry is the probability that it has coalesced by that height.
        let mut coalescence_probabilities = clade_probabilities;
        for table in &mut coalescence_probabilities[1..] {
            for_each_subset_pair(table, |subset, superset| *subset += *superset);
        }
        let mut scores = vec![0.0f32; self.levels[0].len()];
        for height in 1..=generation_count {
            // A pair collects these gains from the height of its common ancestor upward. They telescope to the
            // probability that its common ancestor is at that height.
            let mut gains: SubsetTable = [0.0; _];
            for pair in
                (0..self.cell_count).flat_map(|second| (0..second).map(move |first| 1 << first | 1 << second))
            {
                let get_probability =
                    |height: usize| coalescence_probabilities[height.min(generation_count)][pair];
                gains[pair] =
                    2.0 * get_probability(height) - get_probability(height - 1) - get_probability(height + 1);
            }
            for_each_subset_pair(&mut gains, |subset, superset| *superset += *subset);
            let compute_score = |subtree: &BalancedSubtree| {
                gains[self.get_observed_cells(subtree)]
                    + subtree.children.map(|child| scores[usize::from(child)]).iter().sum::<f32>()
            };
            scores = self.levels[height].iter().map(compute_score).collect();
        }
        let best_index =
            (0..scores.len()).fold(0, |best, index| if scores[index] > scores[best] { index } else { best });
        let UnpaddedTree { tree, cell_masks } = self.build_tree(best_index);
        let get_support = |node: u32, height: u8| {
            clade_probabilities[usize::from(height)][cell_masks[node as usize]].into()
        };
        let pair_count = self.cell_count * (self.cell_count - 1) / 2;
        let confidence = if pair_count == 0 {
            1.0
        } else {
            (f64::from(scores[best_index]) / pair_count as f64).clamp(0.0, 1.0)
        };
        let log_likelihood = self.log_evidence + libm::log(self.probabilities[best_index].into());
        Estimate {
            tree: tree.to_synchronous_tree(generation_count as u8, get_support),
            confidence,
            statistics: vec![("log_likelihood", round_for_output(log_likelihood))],
        }
    }

    /// Systematic sampling: each tree with its number of draws, which is within 1 of the expected number.
    pub fn sample_trees(&self, draw_count: usize, rng: &mut RandomGenerator) -> Vec<(BinaryTree, f64)> {
        let total_probability: f64 = self.probabilities.iter().copied().map(f64::from).sum();
        let mut position = rng.random::<f64>();
        let mut drawn_count = 0;
        let mut trees = Vec::new();
        for (tree_index, &probability) in self.probabilities.iter().enumerate() {
            position += draw_count as f64 * f64::from(probability) / total_probability;
            if position as usize > drawn_count {
                trees.push((self.build_tree(tree_index).tree, (position as usize - drawn_count) as f64));
                drawn_count = position as usize;
            }
        }
        trees
    }

    fn build_tree(&self, tree_index: usize) -> UnpaddedTree {
        let cell_masks = (0..self.cell_count).map(|cell| 1 << cell).collect();
        let mut output = UnpaddedTree { tree: BinaryTree::new(self.cell_count), cell_masks };
        self.add_subtree(self.generation_count(), tree_index, &mut output);
        output
    }

    /// Adds a subtree of `self.levels[height]` to `output`, and returns its root unless it is all padding.
    fn add_subtree(&self, height: usize, subtree_index: usize, output: &mut UnpaddedTree) -> Option<u32> {
        if height == 0 {
            return (subtree_index < self.cell_count).then_some(subtree_index as u32);
        }
        let subtree = &self.levels[height][subtree_index];
        match subtree.children.map(|child| self.add_subtree(height - 1, child.into(), output)) {
            [Some(left), Some(right)] => {
                output.cell_masks.push(self.get_observed_cells(subtree));
                Some(output.tree.add_parent([left, right], height as u8))
            }
            [left, right] => left.or(right),
        }
    }
}

/// Calls `visit(subset, superset)` for all sets that differ in one cell, in the order of the zeta transform.
fn for_each_subset_pair(table: &mut SubsetTable, visit: impl Fn(&mut f32, &mut f32)) {
    for cell in 0..MAX_CELL_COUNT {
        for block in table.chunks_exact_mut(2 << cell) {
            let (subsets, supersets) = block.split_at_mut(1 << cell);
            subsets.iter_mut().zip(supersets).for_each(|(subset, superset)| visit(subset, superset));
        }
    }
}
