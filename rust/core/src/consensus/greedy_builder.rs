//! Greedy consensus: clades are added in turn, each only if it is compatible with those already added.

use super::clades::CladeFrequencies;
use crate::tree::{CellTree, NONE};

/// Adds to `tree` the sampled `clades` that are compatible with it, in descending order of probability. The
/// nodes of `tree` keep their indices.
pub fn refine_tree(tree: &CellTree, clades: &CladeFrequencies) -> CellTree {
    let mut builder = GreedyConsensusBuilder::from_tree(tree.clone());
    clades.iter_by_probability(0.0).for_each(|cells| builder.add_clade(cells));
    builder.into_tree()
}

pub(super) struct GreedyConsensusBuilder {
    tree: CellTree,
    child_counts: Vec<u32>,
    /// For each node, the number of its children that the clade being added contains. All 0 between calls.
    contained_child_counts: Vec<u32>,
}

impl GreedyConsensusBuilder {
    /// Starts from the star tree.
    pub fn new(cell_count: usize) -> Self {
        let mut tree = CellTree::new(cell_count);
        tree.add_parent((0..cell_count as u32).map(|cell| (cell, f64::NAN)));
        Self::from_tree(tree)
    }

    fn from_tree(tree: CellTree) -> Self {
        let mut child_counts = vec![0; tree.node_count()];
        for &parent in tree.parents.iter().filter(|&&parent| parent != NONE) {
            child_counts[parent as usize] += 1;
        }
        Self { contained_child_counts: vec![0; tree.node_count()], child_counts, tree }
    }

    /// Adds the clade of `cells` unless it is incompatible or already present, in time linear in its size.
    pub fn add_clade(&mut self, cells: &[u32]) {
        let mut contained_nodes = cells.to_vec();
        for index in 0.. {
            let Some(&node) = contained_nodes.get(index) else { break };
            let parent = self.tree.parents[node as usize];
            if parent != NONE {
                self.contained_child_counts[parent as usize] += 1;
                if self.contained_child_counts[parent as usize] == self.child_counts[parent as usize] {
                    contained_nodes.push(parent);
                }
            }
        }
        let get_parent = |node: &u32| self.tree.parents[*node as usize] as usize;
        let is_maximal = |node: &&u32| {
            self.contained_child_counts.get(get_parent(node)) != self.child_counts.get(get_parent(node))
        };
        let maximal_nodes: Vec<u32> = contained_nodes.iter().filter(is_maximal).copied().collect();
        for parent in contained_nodes.iter().map(get_parent).filter(|&parent| parent != NONE as usize) {
            self.contained_child_counts[parent] = 0;
        }
        // The clade is compatible if the maximal subtrees that it contains have the same parent.
        if let [first, _, ..] = &maximal_nodes[..]
            && let parent = get_parent(first)
            && maximal_nodes.iter().all(|node| get_parent(node) == parent)
        {
            let clade_node = self.tree.add_parent(maximal_nodes.iter().map(|&node| (node, f64::NAN)));
            self.tree.parents[clade_node as usize] = parent as u32;
            self.child_counts[parent] -= maximal_nodes.len() as u32 - 1;
            self.child_counts.push(maximal_nodes.len() as u32);
            self.contained_child_counts.push(0);
        }
    }

    pub fn into_tree(self) -> CellTree {
        self.tree
    }
}
