//! The parsimony score as an objective for subtree exchanges on synchronous trees.

use super::model::ParsimonyModel;
use super::partials::PartialTable;
use crate::Result;
use crate::tree::NONE;
use crate::tree_search::{ExchangeObjective, LeafAssignment, StateMatrix};

const ROOT: usize = 1;

/// The partials of a complete binary tree in heap order: node `i` has the children `2i` and `2i + 1`.
pub(super) struct ParsimonyObjective<'a, M: ParsimonyModel> {
    /// The partials of the cells, then that of an empty leaf, and then those of the nodes from [`ROOT`].
    partials: PartialTable<'a, M>,
    /// Index in `partials` of the empty leaf. The partial of node `i` is at this index plus `i`.
    empty_leaf_index: usize,
    /// The cost that each internal node adds to the score.
    node_costs: Vec<f64>,
}

impl<'a, M: ParsimonyModel> ParsimonyObjective<'a, M> {
    pub fn new(model: &'a M, matrix: &StateMatrix, leaf_count: usize) -> Result<Self> {
        let empty_leaf_index = matrix.cell_count;
        let mut partials = PartialTable::new(model, matrix, empty_leaf_index + 2 * leaf_count)?;
        partials.set_leaf(empty_leaf_index, &[]);
        Ok(Self { partials, empty_leaf_index, node_costs: vec![0.0; leaf_count] })
    }

    /// Updates the partial of `node`, and returns the change in its cost.
    fn rescore_node(&mut self, node: usize) -> f64 {
        let offset = self.empty_leaf_index;
        let mut cost =
            self.partials.update_partial(offset + node, [offset + 2 * node, offset + 2 * node + 1]);
        if node == ROOT && M::HAS_FOUNDER {
            cost += self.partials.compute_root_cost(offset + node);
        }
        cost - std::mem::replace(&mut self.node_costs[node], cost)
    }

    /// Swaps the partials of two nodes of equal height, rescores their ancestors, and returns the change in
    /// score.
    fn exchange_nodes(&mut self, [mut first, mut second]: [usize; 2]) -> f64 {
        self.partials.swap_partials(self.empty_leaf_index + first, self.empty_leaf_index + second);
        let mut score_change = 0.0;
        while first > ROOT {
            first /= 2;
            second /= 2;
            score_change +=
                self.rescore_node(first) + if second == first { 0.0 } else { self.rescore_node(second) };
        }
        score_change
    }
}

impl<M: ParsimonyModel> ExchangeObjective for ParsimonyObjective<'_, M> {
    fn prepare_height(&mut self, assignment: &LeafAssignment, _height: u32) {
        let leaf_count = assignment.leaf_cells.len();
        for (leaf, &cell) in (leaf_count..).zip(&assignment.leaf_cells) {
            let source = if cell == NONE { self.empty_leaf_index } else { cell as usize };
            self.partials.copy_partial(source, self.empty_leaf_index + leaf);
        }
        for node in (ROOT..leaf_count).rev() {
            self.rescore_node(node);
        }
    }

    fn try_exchange(
        &mut self,
        assignment: &LeafAssignment,
        height: u32,
        positions: [usize; 2],
        is_acceptable: impl Fn(f64) -> bool,
    ) -> bool {
        let nodes = positions.map(|position| assignment.count_subtrees(height) + position);
        let is_accepted = is_acceptable(self.exchange_nodes(nodes));
        if !is_accepted {
            self.exchange_nodes(nodes);
        }
        is_accepted
    }
}
