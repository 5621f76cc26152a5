//! A bounded search of the branches on which to regraft a subtree, for models that have no lower bound.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::seq::IteratorRandom;

use super::model::ParsimonyModel;
use super::scored_tree::ScoredTree;
use crate::random::RandomGenerator;
use crate::tree_search::SCORE_TOLERANCE;

/// A node, and the cost of regrafting on the branch above it.
#[derive(Clone, Copy)]
struct EvaluatedBranch {
    node: usize,
    cost: f64,
}

/// An internal node whose children have not been evaluated. The greatest has the lowest cost, and then the
/// latest index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FrontierEntry {
    /// The bits of a nonnegative float have the same order as its value.
    cost_bits: Reverse<u64>,
    branch_index: usize,
}

/// Evaluates the branches along the path to the original position, and then others in best-first order.
pub(super) struct BestFirstSearch {
    /// Maximum number of nodes whose children are evaluated, in addition to those on the path.
    max_expansion_count: usize,
    branches: Vec<EvaluatedBranch>,
    frontier: BinaryHeap<FrontierEntry>,
}

impl BestFirstSearch {
    pub fn new(max_expansion_count: usize) -> Self {
        Self { max_expansion_count, branches: Vec::new(), frontier: BinaryHeap::new() }
    }

    /// Chooses as `RegraftSearch::choose_sister` does, among the evaluated branches. `compute_cost` gives the
    /// cost of regrafting above a node, and is called on a node only after its parent.
    pub fn choose_sister<M: ParsimonyModel>(
        &mut self,
        tree: &ScoredTree<M>,
        original_sister: usize,
        generator: &mut RandomGenerator,
        mut compute_cost: impl FnMut(usize) -> f64,
    ) -> Option<usize> {
        self.branches.clear();
        self.frontier.clear();
        let mut evaluate_branch = |search: &mut Self, node: usize, is_expandable: bool| {
            let cost = compute_cost(node);
            if is_expandable && tree.get_children(node).is_some() {
                let branch_index = search.branches.len();
                search
                    .frontier
                    .push(FrontierEntry { cost_bits: Reverse(cost.abs().to_bits()), branch_index });
            }
            search.branches.push(EvaluatedBranch { node, cost });
        };
        let path_to_root: Vec<usize> =
            std::iter::successors(Some(original_sister), |&node| tree.get_parent(node)).collect();
        for &node in path_to_root.iter().rev() {
            if let Some((_, sister)) = tree.get_parent_and_sister(node) {
                evaluate_branch(self, sister, true);
            }
            evaluate_branch(self, node, node == original_sister);
        }
        for _ in 0..self.max_expansion_count {
            let Some(entry) = self.frontier.pop() else { break };
            for child in tree.get_children(self.branches[entry.branch_index].node).into_iter().flatten() {
                evaluate_branch(self, child, true);
            }
        }
        // The minimum includes the original branch, so no candidate remains if all others cost more.
        let min_cost = self.branches.iter().fold(f64::INFINITY, |min_cost, branch| min_cost.min(branch.cost));
        let is_candidate = |branch: &&EvaluatedBranch| {
            branch.node != original_sister && branch.cost <= min_cost + SCORE_TOLERANCE
        };
        self.branches.iter().filter(is_candidate).choose(generator).map(|branch| branch.node)
    }
}
