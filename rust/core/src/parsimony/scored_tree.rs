//! A binary tree whose parsimony score is updated incrementally as it is rearranged.

use std::mem;

use super::model::ParsimonyModel;
use super::partials::PartialTable;
use crate::Result;
use crate::tree::{BinaryTree, CellTree, NONE};
use crate::tree_search::StateMatrix;

/// A [`BinaryTree`] and the partial of each of its nodes. Every move returns the change in score.
pub(super) struct ScoredTree<'a, M: ParsimonyModel> {
    topology: BinaryTree,
    /// One partial per node, and then one scratch partial.
    partials: PartialTable<'a, M>,
    /// The cost that each node adds to the score.
    node_costs: Vec<f64>,
    root_cost: f64,
    /// Whether each node's subtree was rearranged since [`Self::take_dirty_flag`] was last called on it.
    dirty_flags: Vec<bool>,
}

impl<'a, M: ParsimonyModel> ScoredTree<'a, M> {
    /// Scores `initial_tree`, which must be binary.
    pub fn new(model: &'a M, matrix: &StateMatrix, initial_tree: &CellTree) -> Result<Self> {
        let node_count = initial_tree.node_count();
        let mut tree = Self {
            topology: BinaryTree::from_cell_tree(initial_tree),
            partials: PartialTable::new(model, matrix, node_count + 1)?,
            node_costs: vec![0.0; node_count],
            root_cost: 0.0,
            dirty_flags: vec![true; node_count],
        };
        for node in tree.topology.compute_preorder().into_iter().rev().map(|node| node as usize) {
            if let Some(children) = tree.get_children(node) {
                tree.node_costs[node] = tree.partials.update_partial(node, children);
            }
        }
        tree.root_cost = tree.partials.compute_root_cost(tree.root());
        Ok(tree)
    }

    #[inline]
    pub fn partials(&self) -> &PartialTable<'a, M> {
        &self.partials
    }

    #[inline]
    pub fn root(&self) -> usize {
        self.topology.root as usize
    }

    #[inline]
    pub fn node_count(&self) -> usize {
        self.topology.node_count()
    }

    #[inline]
    pub fn get_children(&self, node: usize) -> Option<[usize; 2]> {
        let children = self.topology.children[node];
        (children[0] != NONE).then(|| children.map(|child| child as usize))
    }

    #[inline]
    pub fn get_parent(&self, node: usize) -> Option<usize> {
        let parent = self.topology.parents[node];
        (parent != NONE).then_some(parent as usize)
    }

    #[inline]
    pub fn get_parent_and_sister(&self, node: usize) -> Option<(usize, usize)> {
        Some((self.get_parent(node)?, self.topology.get_sister(node as u32) as usize))
    }

    /// Clears the dirty flag of `node`, and returns its previous value.
    #[inline]
    pub fn take_dirty_flag(&mut self, node: usize) -> bool {
        mem::take(&mut self.dirty_flags[node])
    }

    /// Lists the nodes so that each subtree is contiguous.
    pub fn compute_preorder(&self) -> Vec<u32> {
        self.topology.compute_preorder()
    }

    pub fn to_cell_tree(&self) -> CellTree {
        self.topology.to_cell_tree()
    }

    /// Detaches `subtree`, which must not be the root, together with its parent.
    pub fn prune_subtree(&mut self, subtree: usize) -> f64 {
        let parent = self.topology.parents[subtree] as usize;
        let sister = self.topology.get_sister(subtree as u32) as usize;
        self.topology.prune_subtree(subtree as u32);
        self.rescore_ancestors(sister) - mem::take(&mut self.node_costs[parent])
    }

    /// Reattaches the pruned `subtree` to the branch above `sister`.
    pub fn regraft_subtree(&mut self, subtree: usize, sister: usize) -> f64 {
        let parent = self.topology.parents[subtree] as usize;
        self.topology.regraft_subtree(subtree as u32, sister as u32, 0);
        self.node_costs[parent] = self.partials.update_partial(parent, [subtree, sister]);
        self.node_costs[parent] + self.rescore_ancestors(parent)
    }

    /// Applies the nearest-neighbor interchange that swaps `node` with the sister of its parent.
    pub fn apply_nni(&mut self, node: usize, parent_sister: usize) -> f64 {
        self.topology.swap_subtrees(parent_sister as u32, node as u32);
        self.rescore_ancestors(parent_sister) + self.rescore_ancestors(node)
    }

    /// Updates the partials of the ancestors of `node`, up to the first that is unchanged.
    fn rescore_ancestors(&mut self, mut node: usize) -> f64 {
        let scratch_index = self.node_count();
        let mut score_change = 0.0;
        let mut has_changed = true;
        self.dirty_flags[node] = true;
        while let Some((parent, sister)) = self.get_parent_and_sister(node) {
            if has_changed {
                let cost = self.partials.update_partial(scratch_index, [node, sister]);
                score_change += cost - mem::replace(&mut self.node_costs[parent], cost);
                has_changed = self.partials.get(scratch_index) != self.partials.get(parent);
                self.partials.swap_partials(scratch_index, parent);
            }
            // The ancestors of a dirty node are dirty already.
            if mem::replace(&mut self.dirty_flags[parent], true) && !has_changed {
                return score_change;
            }
            node = parent;
        }
        let root_cost = self.partials.compute_root_cost(self.root());
        score_change + root_cost - mem::replace(&mut self.root_cost, root_cost)
    }
}
