//! The unnamed tree that reconstruction methods build.

use super::NONE;
use super::preorder_tree::Tree;
use crate::{NameList, Result};

/// A rooted tree of any degree, or a forest while it is being built.
///
/// Nodes `0..cell_count` are the cells, in the colony's order. The internal nodes follow in any order.
#[derive(Debug, Clone)]
pub struct CellTree {
    /// The number of leaves.
    pub cell_count: usize,
    /// The parent of each node; [`NONE`] for a root.
    pub parents: Vec<u32>,
    /// The length of the branch above each node, or NaN if it has none.
    pub branch_lengths: Vec<f64>,
    /// The support of each node's clade, or NaN if it has none.
    pub supports: Vec<f64>,
}

impl CellTree {
    /// Creates `cell_count` unconnected leaves, with capacity for a binary tree.
    pub fn new(cell_count: usize) -> Self {
        let mut tree = Self {
            cell_count,
            parents: Vec::with_capacity(2 * cell_count),
            branch_lengths: Vec::with_capacity(2 * cell_count),
            supports: Vec::with_capacity(2 * cell_count),
        };
        tree.parents.resize(cell_count, NONE);
        tree.branch_lengths.resize(cell_count, f64::NAN);
        tree.supports.resize(cell_count, f64::NAN);
        tree
    }

    /// The number of nodes, including leaves.
    pub fn node_count(&self) -> usize {
        self.parents.len()
    }

    /// Finds the first node that has no parent, in linear time.
    pub fn find_root(&self) -> u32 {
        self.parents.iter().position(|&parent| parent == NONE).unwrap_or(0) as u32
    }

    /// Adds a node as the parent of `children`, each given with its branch length, and returns its index.
    pub fn add_parent(&mut self, children: impl IntoIterator<Item = (u32, f64)>) -> u32 {
        let parent = self.node_count() as u32;
        for (child, branch_length) in children {
            self.parents[child as usize] = parent;
            self.branch_lengths[child as usize] = branch_length;
        }
        self.parents.push(NONE);
        self.branch_lengths.push(f64::NAN);
        self.supports.push(f64::NAN);
        parent
    }

    /// Converts to a [`Tree`], and returns it with the index in `self` of each of its nodes.
    pub fn to_tree_with_order(&self, cell_names: &NameList) -> Result<(Tree, Vec<u32>)> {
        let get_name = |node: usize| if node < self.cell_count { &cell_names[node] } else { "" };
        Tree::from_parents(&self.parents, &self.branch_lengths, &self.supports, get_name)
    }

    /// Converts to a [`Tree`] whose leaves have `cell_names`. Fails unless there is exactly one root.
    pub fn to_tree(&self, cell_names: &NameList) -> Result<Tree> {
        self.to_tree_with_order(cell_names).map(|(tree, _)| tree)
    }
}
