//! Regraft search under a cost matrix, by a bounded best-first search of the branches.
//!
//! A move changes Sankoff partials throughout the tree, so evaluating every branch would cost a full
//! rescoring per subtree. The cost of a regraft is exact if the matrix satisfies the triangle inequality; the
//! SPR search verifies each move in any case.

use super::SankoffModel;
use super::kernels::{SiteCosts, compute_regraft_cost, propagate_costs};
use crate::Result;
use crate::parsimony::best_first::BestFirstSearch;
use crate::parsimony::partials::allocate_partials;
use crate::parsimony::scored_tree::ScoredTree;
use crate::parsimony::search::{DetachedSubtree, RegraftSearch};
use crate::random::RandomGenerator;
use crate::simd::Real;

const MAX_EXPANDED_NODES: usize = 24;

pub(in crate::parsimony) struct SankoffRegraftSearch<T, const N: usize> {
    /// For each evaluated node, the partial of the tree outside its subtree.
    outside_partials: Vec<SiteCosts<T, N>>,
    best_first: BestFirstSearch,
}

/// Computes the cost of regrafting `subtree` above `node`, and the outside partial of `node` from its parent's.
fn evaluate_branch<T: Real, const N: usize>(
    tree: &ScoredTree<SankoffModel<T, N>>,
    outside_partials: &mut [SiteCosts<T, N>],
    subtree: usize,
    node: usize,
) -> f64 {
    let partials = tree.partials();
    let stride = partials.words_per_node;
    let mut cost = 0.0;
    for block in partials.iter_blocks() {
        let get_partial = |node: usize| &partials.get(node)[block.clone()];
        let get_range = |node: usize| node * stride + block.start..node * stride + block.end;
        if let Some((parent, sister)) = tree.get_parent_and_sister(node)
            && let Ok([parent_outside, outside]) =
                outside_partials.get_disjoint_mut([get_range(parent), get_range(node)])
        {
            propagate_costs(&partials.model.parent_to_child, parent_outside, get_partial(sister), outside);
        } else {
            outside_partials[get_range(node)].fill(SiteCosts::default());
        }
        cost +=
            compute_regraft_cost(&outside_partials[get_range(node)], get_partial(node), get_partial(subtree));
    }
    cost
}

impl<T: Real, const N: usize> RegraftSearch<SankoffModel<T, N>> for SankoffRegraftSearch<T, N> {
    fn new(tree: &ScoredTree<SankoffModel<T, N>>) -> Result<Self> {
        let outside_partials =
            allocate_partials::<SankoffModel<T, N>>(tree.node_count(), tree.partials().words_per_node)?;
        Ok(Self { outside_partials, best_first: BestFirstSearch::new(MAX_EXPANDED_NODES) })
    }

    fn choose_sister(
        &mut self,
        tree: &mut ScoredTree<SankoffModel<T, N>>,
        subtree: DetachedSubtree,
        generator: &mut RandomGenerator,
    ) -> Option<usize> {
        self.best_first.choose_sister(tree, subtree.original_sister, generator, |node| {
            evaluate_branch(tree, &mut self.outside_partials, subtree.root, node)
        })
    }
}
