//! Regraft search under Camin-Sokal costs, by branch and bound outward from the original position.
//!
//! The partial of a node is the same wherever a subtree is regrafted below it. The cost of a branch is
//! therefore a sum along its path, and a clade whose edits conflict with the subtree is excluded early.
//! Misreads and missing data weaken that bound, so the number of expanded nodes has a budget.

use std::collections::VecDeque;

use rand::RngExt;

use super::{EDITED_PLANE, IrreversibleModel, OBSERVED_PLANE, compute_conflict_mask};
use crate::Result;
use crate::parsimony::partials::PartialTable;
use crate::parsimony::scored_tree::ScoredTree;
use crate::parsimony::search::{DetachedSubtree, RegraftSearch};
use crate::random::RandomGenerator;
use crate::simd::multiversioned;

/// Each search adds at least this many node expansions to the budget. Later searches inherit what it leaves.
const MIN_EXPANSIONS_PER_SEARCH: usize = 96;
/// The budget of one search per node. It makes every search exact in trees of up to 2,048 leaves.
const MIN_EXPANSIONS_PER_ROUND: usize = 1 << 23;

pub(in crate::parsimony) struct BranchAndBoundSearch {
    /// A branch is a candidate if it decreases the score by at least this much.
    pub min_improvement: i32,
    /// In order of distance from the original position, so that the budget excludes the farthest branches.
    queue: VecDeque<Expansion>,
    expansions_per_search: usize,
    remaining_expansions: usize,
}

/// A pending evaluation of the children of `parent`. A path cost is relative to the original sister's.
#[derive(Clone, Copy)]
enum Expansion {
    /// Moves away from the root. No descendant costs less than `lower_bound`.
    Descend { parent: usize, path_cost: i32, lower_bound: i32 },
    /// Moves toward the root, from the child `node`.
    Ascend { node: usize, path_cost: i32 },
}

/// The changes in score, at one node, from regrafting a subtree on or below its branch.
#[derive(Default, Clone, Copy)]
struct RegraftCosts {
    /// The node's path cost minus its parent's. It counts the edits of the parent that must then arise in
    /// both children, and those of the subtree that conflict with the parent and are missing in the node.
    step_cost: i32,
    /// The additional cost of regrafting on the node's own branch.
    attachment_cost: i32,
    /// A lower bound on the additional cost of regrafting on the branch of a descendant.
    descendant_lower_bound: i32,
}

/// Computes the costs of regrafting `subtree` at each of the `children` of `parent`.
#[inline(always)]
fn evaluate_children<const WEIGHT_BITS: usize, const PLANE_COUNT: usize>(
    partials: &PartialTable<IrreversibleModel<WEIGHT_BITS>>,
    subtree: &[u64],
    parent: usize,
    children: [usize; 2],
) -> [RegraftCosts; 2] {
    let count_edits = IrreversibleModel::<WEIGHT_BITS>::count_edits;
    let mut costs = [RegraftCosts::default(); 2];
    let plane_count = if PLANE_COUNT == 0 { partials.model.plane_count } else { PLANE_COUNT };
    let mut offset = 0;
    while offset < partials.words_per_node {
        let subtree = &subtree[offset..][..plane_count];
        let parent = partials.get_block(parent, offset, plane_count);
        let left = partials.get_block(children[0], offset, plane_count);
        let right = partials.get_block(children[1], offset, plane_count);
        offset += plane_count;
        let parent_conflicts = compute_conflict_mask(parent, subtree);
        let repeated_cost = count_edits(parent, parent_conflicts & left[EDITED_PLANE] & right[EDITED_PLANE]);
        for (costs, child) in costs.iter_mut().zip([left, right]) {
            let conflicts = compute_conflict_mask(child, subtree);
            costs.step_cost +=
                repeated_cost + count_edits(subtree, parent_conflicts & !child[OBSERVED_PLANE]);
            costs.attachment_cost += count_edits(subtree, conflicts);
            costs.descendant_lower_bound += count_edits(subtree, conflicts & child[EDITED_PLANE]);
        }
    }
    costs
}

/// Computes [`RegraftCosts::attachment_cost`] and [`RegraftCosts::descendant_lower_bound`] of any node.
#[inline(always)]
fn evaluate_node<const WEIGHT_BITS: usize, const PLANE_COUNT: usize>(
    partials: &PartialTable<IrreversibleModel<WEIGHT_BITS>>,
    subtree: &[u64],
    node: usize,
) -> RegraftCosts {
    evaluate_children::<WEIGHT_BITS, PLANE_COUNT>(partials, subtree, node, [node; 2])[0]
}

/// Chooses uniformly among the branches of minimum cost, by reservoir sampling.
struct MinCostSampler<'a> {
    min_cost: i32,
    tie_count: u32,
    node: Option<usize>,
    generator: &'a mut RandomGenerator,
}

impl MinCostSampler<'_> {
    #[inline(always)]
    fn add_branch(&mut self, node: usize, cost: i32) {
        if cost <= self.min_cost {
            self.tie_count = if cost < self.min_cost { 1 } else { self.tie_count + 1 };
            self.min_cost = cost;
            if self.generator.random_range(0..self.tie_count) == 0 {
                self.node = Some(node);
            }
        }
    }
}

impl<const WEIGHT_BITS: usize> RegraftSearch<IrreversibleModel<WEIGHT_BITS>> for BranchAndBoundSearch {
    fn new(tree: &ScoredTree<IrreversibleModel<WEIGHT_BITS>>) -> Result<Self> {
        Ok(Self {
            min_improvement: 0,
            queue: VecDeque::new(),
            expansions_per_search: MIN_EXPANSIONS_PER_SEARCH
                .max(MIN_EXPANSIONS_PER_ROUND / tree.node_count()),
            remaining_expansions: 0,
        })
    }

    fn choose_sister(
        &mut self,
        tree: &mut ScoredTree<IrreversibleModel<WEIGHT_BITS>>,
        subtree: DetachedSubtree,
        generator: &mut RandomGenerator,
    ) -> Option<usize> {
        self.remaining_expansions += self.expansions_per_search;
        match tree.partials().model.plane_count {
            6 => run_branch_and_bound::<WEIGHT_BITS, 6>(self, tree, subtree, generator),
            10 => run_branch_and_bound::<WEIGHT_BITS, 10>(self, tree, subtree, generator),
            _ => run_branch_and_bound::<WEIGHT_BITS, 0>(self, tree, subtree, generator),
        }
    }
}

multiversioned!(
    /// `PLANE_COUNT` is that of the model, which unrolls the loops over planes, or 0 for any model.
    fn run_branch_and_bound<const WEIGHT_BITS: usize, const PLANE_COUNT: usize>(
        search: &mut BranchAndBoundSearch,
        tree: &ScoredTree<IrreversibleModel<WEIGHT_BITS>>,
        subtree: DetachedSubtree,
        generator: &mut RandomGenerator,
    ) -> Option<usize> {
        let partials = tree.partials();
        let subtree_partial = partials.get(subtree.root);
        let origin = subtree.original_sister;
        let origin_costs = evaluate_node::<WEIGHT_BITS, PLANE_COUNT>(partials, subtree_partial, origin);
        let min_cost = origin_costs.attachment_cost - search.min_improvement;
        let mut sampler = MinCostSampler { min_cost, tie_count: 0, node: None, generator };
        let queue = &mut search.queue;
        queue.clear();
        queue.push_back(Expansion::Ascend { node: origin, path_cost: 0 });
        let lower_bound = origin_costs.descendant_lower_bound;
        queue.push_back(Expansion::Descend { parent: origin, path_cost: 0, lower_bound });
        let visit_subtree = |queue: &mut VecDeque<Expansion>,
                             sampler: &mut MinCostSampler,
                             node: usize,
                             parent_path_cost: i32,
                             costs: RegraftCosts| {
            let path_cost = parent_path_cost + costs.step_cost;
            let lower_bound = path_cost + costs.descendant_lower_bound;
            if lower_bound <= sampler.min_cost {
                sampler.add_branch(node, path_cost + costs.attachment_cost);
                queue.push_back(Expansion::Descend { parent: node, path_cost, lower_bound });
            }
        };
        while search.remaining_expansions > 0
            && let Some(expansion) = queue.pop_front()
        {
            match expansion {
                Expansion::Descend { parent, path_cost, lower_bound } => {
                    if lower_bound <= sampler.min_cost
                        && let Some(children) = tree.get_children(parent)
                    {
                        search.remaining_expansions -= 1;
                        let costs = evaluate_children::<WEIGHT_BITS, PLANE_COUNT>(
                            partials,
                            subtree_partial,
                            parent,
                            children,
                        );
                        visit_subtree(queue, &mut sampler, children[0], path_cost, costs[0]);
                        visit_subtree(queue, &mut sampler, children[1], path_cost, costs[1]);
                    }
                }
                Expansion::Ascend { node, path_cost } => {
                    let node_costs = if let Some((parent, sister)) = tree.get_parent_and_sister(node) {
                        search.remaining_expansions -= 1;
                        let [node_costs, sister_costs] = evaluate_children::<WEIGHT_BITS, PLANE_COUNT>(
                            partials,
                            subtree_partial,
                            parent,
                            [node, sister],
                        );
                        let parent_path_cost = path_cost - node_costs.step_cost;
                        queue.push_back(Expansion::Ascend { node: parent, path_cost: parent_path_cost });
                        visit_subtree(queue, &mut sampler, sister, parent_path_cost, sister_costs);
                        node_costs
                    } else {
                        evaluate_node::<WEIGHT_BITS, PLANE_COUNT>(partials, subtree_partial, node)
                    };
                    if node != origin {
                        sampler.add_branch(node, path_cost + node_costs.attachment_cost);
                    }
                }
            }
        }
        sampler.node
    }
);
