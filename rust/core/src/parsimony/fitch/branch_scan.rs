//! Regraft search under Fitch costs. A branch is evaluated from the state sets of the tree rooted on it.

use std::ops::Range;

use rand::RngExt;

use super::FitchModel;
use crate::Result;
use crate::parsimony::best_first::BestFirstSearch;
use crate::parsimony::model::ParsimonyModel;
use crate::parsimony::partials::{PartialTable, allocate_partials, iter_blocks};
use crate::parsimony::scored_tree::ScoredTree;
use crate::parsimony::search::{DetachedSubtree, RegraftSearch};
use crate::random::RandomGenerator;
use crate::simd::multiversioned;
use crate::tree_search::SCORE_TOLERANCE;

/// Number of branches that are evaluated together.
const GROUP_SIZE: usize = 16;
/// Every branch is evaluated in a tree of up to this many nodes. A larger tree is searched in best-first order.
const MAX_SCANNED_NODES: usize = 8192;
const MAX_EXPANDED_NODES: usize = 48;

pub(in crate::parsimony) struct BranchScan {
    /// For each node, the partial of the tree outside its subtree.
    outside_partials: Vec<u64>,
    /// For each node, the partial of the whole tree rooted on the branch above it. The partials of each group
    /// of nodes are interleaved word by word, for SIMD.
    branch_partials: Vec<u64>,
    /// For each node, the cost of regrafting on the branch above it.
    regraft_costs: Vec<f64>,
    /// The partial of missing data, which is the outside partial of the root.
    missing_partial: Vec<u64>,
    scratch_partial: Vec<u64>,
    /// A traversal stack or a list of candidates. It is empty between calls.
    node_buffer: Vec<usize>,
    best_first: BestFirstSearch,
}

impl BranchScan {
    /// Updates the outside and branch partials from the root, skipping the subtrees in which none has
    /// changed.
    fn update_partials(&mut self, tree: &mut ScoredTree<FitchModel>) {
        let model = tree.partials().model;
        let stride = tree.partials().words_per_node;
        let combine_partials = |left: &[u64], right: &[u64], parent: &mut [u64]| {
            for block in iter_blocks(stride, model.words_per_block()) {
                model.combine_pair(&left[block.clone()], &right[block.clone()], &mut parent[block]);
            }
        };
        self.node_buffer.push(tree.root());
        while let Some(node) = self.node_buffer.pop() {
            match tree.get_parent_and_sister(node) {
                None => self.scratch_partial.copy_from_slice(&self.missing_partial),
                Some((parent, sister)) => combine_partials(
                    &self.outside_partials[parent * stride..],
                    tree.partials().get(sister),
                    &mut self.scratch_partial,
                ),
            }
            let outside_partial = &mut self.outside_partials[node * stride..][..stride];
            if !tree.take_dirty_flag(node) && *outside_partial == self.scratch_partial {
                continue;
            }
            outside_partial.copy_from_slice(&self.scratch_partial);
            combine_partials(outside_partial, tree.partials().get(node), &mut self.scratch_partial);
            let group = &mut self.branch_partials[node / GROUP_SIZE * GROUP_SIZE * stride..];
            for (word_index, &word) in self.scratch_partial.iter().enumerate() {
                group[word_index * GROUP_SIZE + node % GROUP_SIZE] = word;
            }
            self.node_buffer.extend(tree.get_children(node).into_iter().flatten());
        }
    }
}

impl RegraftSearch<FitchModel> for BranchScan {
    fn new(tree: &ScoredTree<FitchModel>) -> Result<Self> {
        let partials = tree.partials();
        let padded_node_count = tree.node_count().next_multiple_of(GROUP_SIZE);
        let mut missing_partial = allocate_partials::<FitchModel>(1, partials.words_per_node)?;
        for block in partials.iter_blocks() {
            partials.model.write_leaf_partial(&[], &mut missing_partial[block]);
        }
        Ok(Self {
            outside_partials: allocate_partials::<FitchModel>(padded_node_count, partials.words_per_node)?,
            branch_partials: allocate_partials::<FitchModel>(padded_node_count, partials.words_per_node)?,
            regraft_costs: vec![0.0; padded_node_count],
            scratch_partial: missing_partial.clone(),
            missing_partial,
            node_buffer: Vec::new(),
            best_first: BestFirstSearch::new(MAX_EXPANDED_NODES),
        })
    }

    fn choose_sister(
        &mut self,
        tree: &mut ScoredTree<FitchModel>,
        subtree: DetachedSubtree,
        generator: &mut RandomGenerator,
    ) -> Option<usize> {
        self.update_partials(tree);
        let partials = tree.partials();
        if tree.node_count() > MAX_SCANNED_NODES {
            return self.best_first.choose_sister(tree, subtree.original_sister, generator, |node| {
                compute_regraft_cost(&self.branch_partials, partials, subtree.root, node)
            });
        }
        let costs = &mut self.regraft_costs;
        compute_regraft_costs(
            &self.branch_partials,
            partials.get(subtree.root),
            partials.model.words_per_block(),
            costs,
        );
        // Exclude the original branch, the padding, and the detached nodes.
        let max_cost = std::mem::replace(&mut costs[subtree.original_sister], f64::INFINITY);
        costs[tree.node_count()..].fill(f64::INFINITY);
        costs[tree.get_parent(subtree.root)?] = f64::INFINITY;
        self.node_buffer.push(subtree.root);
        while let Some(node) = self.node_buffer.pop() {
            costs[node] = f64::INFINITY;
            self.node_buffer.extend(tree.get_children(node).into_iter().flatten());
        }
        let candidates = &mut self.node_buffer;
        collect_min_cost_nodes(costs, max_cost, candidates);
        let sister =
            (!candidates.is_empty()).then(|| candidates[generator.random_range(0..candidates.len())]);
        candidates.clear();
        sister
    }
}

/// Computes the entry of `node` in the result of [`compute_regraft_costs`].
fn compute_regraft_cost(
    branch_partials: &[u64],
    partials: &PartialTable<FitchModel>,
    subtree: usize,
    node: usize,
) -> f64 {
    let group = &branch_partials.as_chunks::<GROUP_SIZE>().0[node / GROUP_SIZE * partials.words_per_node..];
    let count_disjoint_sites = |block: Range<usize>| {
        let words = group[block.clone()].iter().zip(&partials.get(subtree)[block]);
        words
            .fold(0, |mask, (branch_words, subtree_word)| {
                mask | branch_words[node % GROUP_SIZE] & subtree_word
            })
            .count_zeros()
    };
    partials.iter_blocks().map(count_disjoint_sites).sum::<u32>().into()
}

multiversioned!(
    /// Counts, for each branch, the sites at which its state set is disjoint from that of the subtree.
    fn compute_regraft_costs(
        branch_partials: &[u64],
        subtree_partial: &[u64],
        words_per_block: usize,
        costs: &mut [f64],
    ) {
        let groups = branch_partials.as_chunks::<GROUP_SIZE>().0.chunks_exact(subtree_partial.len());
        for (costs, group) in costs.as_chunks_mut::<GROUP_SIZE>().0.iter_mut().zip(groups) {
            *costs = [0.0; GROUP_SIZE];
            for block in iter_blocks(subtree_partial.len(), words_per_block) {
                let mut overlap_masks = [0u64; GROUP_SIZE];
                for (branch_words, &subtree_word) in group[block.clone()].iter().zip(&subtree_partial[block])
                {
                    for lane in 0..GROUP_SIZE {
                        overlap_masks[lane] |= branch_words[lane] & subtree_word;
                    }
                }
                for lane in 0..GROUP_SIZE {
                    costs[lane] += f64::from(overlap_masks[lane].count_zeros());
                }
            }
        }
    }
);

multiversioned!(
    /// Appends the nodes of minimum cost to `nodes`, if that cost is at most `max_cost`.
    fn collect_min_cost_nodes(costs: &[f64], mut max_cost: f64, nodes: &mut Vec<usize>) {
        for (group_index, costs) in costs.as_chunks::<GROUP_SIZE>().0.iter().enumerate() {
            // Unlike `any`, a fold without short-circuiting is vectorized.
            if costs
                .iter()
                .fold(false, |has_candidate, &cost| has_candidate | (cost <= max_cost + SCORE_TOLERANCE))
            {
                for (lane, &cost) in costs.iter().enumerate() {
                    if cost < max_cost - SCORE_TOLERANCE {
                        max_cost = cost;
                        nodes.clear();
                    }
                    nodes.extend(
                        (cost <= max_cost + SCORE_TOLERANCE).then_some(group_index * GROUP_SIZE + lane),
                    );
                }
            }
        }
    }
);
