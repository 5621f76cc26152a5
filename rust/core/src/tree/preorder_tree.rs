//! The immutable, named tree.

use std::sync::OnceLock;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::NONE;
use super::child_lists::ChildLists;
use super::mrca::MrcaIndex;
use crate::{Error, NameList, Result};

/// An immutable rooted tree whose nodes are numbered in preorder.
///
/// The root is node 0, a parent precedes its children, and each subtree is a contiguous range of nodes.
/// An ascending loop thus visits parents first, and a descending loop visits children first.
#[derive(Debug, Clone)]
pub struct Tree {
    parents: Vec<u32>,
    /// Allocated on first access if no node has a value, as is `supports`.
    branch_lengths: OnceLock<Vec<f64>>,
    supports: OnceLock<Vec<f64>>,
    names: NameList,
    mrca_index: OnceLock<MrcaIndex>,
}

impl Tree {
    /// Builds a tree from nodes in any order, and returns it with the input index of each of its nodes.
    ///
    /// Fails unless `parents` describes exactly one tree and all slices have the same length.
    pub fn from_parents<'a>(
        parents: &[u32],
        branch_lengths: &[f64],
        supports: &[f64],
        get_name: impl Fn(usize) -> &'a str,
    ) -> Result<(Self, Vec<u32>)> {
        let node_count = parents.len();
        if branch_lengths.len() != node_count || supports.len() != node_count {
            return Err(Error::InvalidInput(format!(
                "parent has {node_count} entries, but length has {} and support has {}; give one entry per node",
                branch_lengths.len(),
                supports.len()
            )));
        }
        let build_error = |cause: &str| {
            Error::InvalidInput(format!("parent {cause}; give one tree, with exactly one root and no cycle"))
        };
        if let Some(&parent) = parents.iter().find(|&&parent| parent != NONE && parent as usize >= node_count)
        {
            return Err(build_error(&format!(
                "contains {}, outside [-1, {node_count})",
                parent.cast_signed()
            )));
        }
        let root =
            parents.iter().position(|&parent| parent == NONE).ok_or_else(|| build_error("has no root"))?;
        let preorder = ChildLists::from_parents(parents).compute_preorder(root as u32);
        if preorder.len() != node_count {
            return Err(build_error(&format!(
                "connects only {} of {node_count} nodes to the root",
                preorder.len()
            )));
        }
        Ok((Self::gather_nodes(&preorder, parents, branch_lengths, supports, get_name), preorder))
    }

    /// Builds a tree without supports from nodes that are already in preorder.
    pub(crate) fn from_preorder(parents: Vec<u32>, branch_lengths: Vec<f64>, names: NameList) -> Self {
        Self::from_columns(parents, Some(branch_lengths), None, names)
    }

    /// Builds a tree from nodes in preorder. A column that is `None` is NaN for every node.
    pub(super) fn from_columns(
        parents: Vec<u32>,
        branch_lengths: Option<Vec<f64>>,
        supports: Option<Vec<f64>>,
        names: NameList,
    ) -> Self {
        Self {
            parents,
            branch_lengths: branch_lengths.map_or_else(OnceLock::new, OnceLock::from),
            supports: supports.map_or_else(OnceLock::new, OnceLock::from),
            names,
            mrca_index: OnceLock::new(),
        }
    }

    /// Builds the tree of the nodes in `preorder`, which must include the parent of each.
    fn gather_nodes<'a>(
        preorder: &[u32],
        parents: &[u32],
        branch_lengths: &[f64],
        supports: &[f64],
        get_name: impl Fn(usize) -> &'a str,
    ) -> Self {
        let mut new_indices = vec![0; parents.len()];
        for (new_index, &node) in (0..).zip(preorder) {
            new_indices[node as usize] = new_index;
        }
        let nodes = preorder.iter().map(|&node| node as usize);
        let get_new_parent = |node: usize| new_indices.get(parents[node] as usize).copied().unwrap_or(NONE);
        Self::from_columns(
            nodes.clone().map(get_new_parent).collect(),
            Some(nodes.clone().map(|node| branch_lengths[node]).collect()),
            Some(nodes.clone().map(|node| supports[node]).collect()),
            nodes.map(get_name).collect(),
        )
    }

    /// The number of nodes, including leaves.
    pub fn node_count(&self) -> usize {
        self.parents.len()
    }

    /// The parent of each node; [`NONE`] for the root.
    pub fn parents(&self) -> &[u32] {
        &self.parents
    }

    /// The length of the branch above each node, or NaN if it has none. The root's is the stem length.
    pub fn branch_lengths(&self) -> &[f64] {
        self.branch_lengths.get_or_init(|| vec![f64::NAN; self.node_count()])
    }

    /// The support of each node's clade, or NaN if it has none.
    pub fn supports(&self) -> &[f64] {
        self.supports.get_or_init(|| vec![f64::NAN; self.node_count()])
    }

    /// The name of each node, which is empty if it has none.
    pub fn names(&self) -> &NameList {
        &self.names
    }

    /// Whether `node` has no children.
    #[inline]
    pub fn is_leaf(&self, node: usize) -> bool {
        self.parents.get(node + 1) != Some(&(node as u32))
    }

    /// The leaves, from left to right.
    pub fn leaves(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.node_count()).filter(|&node| self.is_leaf(node))
    }

    /// The names of the leaves, from left to right.
    pub fn leaf_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.leaves().map(|leaf| &self.names[leaf])
    }

    /// Lists the nodes in postorder: each node follows its children, which are visited from left to right.
    pub fn compute_postorder(&self) -> Vec<u32> {
        let mut postorder = Vec::with_capacity(self.node_count());
        for leaf in self.leaves() {
            // A leaf completes each of its ancestors below the parent of the next node.
            let next_parent = self.parents.get(leaf + 1).copied().unwrap_or(NONE);
            let mut node = leaf as u32;
            while node != next_parent {
                postorder.push(node);
                node = self.parents[node as usize];
            }
        }
        postorder
    }

    /// Finds the most recent common ancestor of two nodes. A node counts as its own ancestor.
    ///
    /// The first call builds an index in time proportional to the tree's size. Later calls take constant time.
    ///
    /// # Panics
    ///
    /// May panic if a node is not below [`Self::node_count`].
    pub fn find_mrca(&self, first: usize, second: usize) -> u32 {
        let index = self.mrca_index.get_or_init(|| MrcaIndex::from_parents(&self.parents));
        index.find_mrca(&self.parents, first, second)
    }

    /// Counts the branches between the root and each node.
    pub fn compute_depths(&self) -> Vec<u32> {
        let mut depths = vec![0; self.node_count()];
        for node in 1..self.node_count() {
            depths[node] = depths[self.parents[node] as usize] + 1;
        }
        depths
    }

    /// Sums the branch lengths above each node, including the stem. A NaN length counts as 0.
    pub fn compute_root_distances(&self) -> Vec<f64> {
        let mut distances: Vec<f64> =
            self.branch_lengths().iter().map(|&length| if length.is_nan() { 0.0 } else { length }).collect();
        for node in 1..self.node_count() {
            distances[node] += distances[self.parents[node] as usize];
        }
        distances
    }

    /// Counts the leaves in the subtree of each node.
    pub fn compute_clade_sizes(&self) -> Vec<u32> {
        let mut sizes: Vec<u32> = (0..self.node_count()).map(|node| self.is_leaf(node).into()).collect();
        for node in (1..self.node_count()).rev() {
            sizes[self.parents[node] as usize] += sizes[node];
        }
        sizes
    }

    /// Maps each leaf name to its node. Fails if two leaves have the same name.
    pub fn build_leaf_index(&self) -> Result<FxHashMap<&str, u32>> {
        let mut leaf_index = FxHashMap::with_capacity_and_hasher(self.node_count() / 2 + 1, FxBuildHasher);
        for leaf in self.leaves() {
            let name = &self.names[leaf];
            if leaf_index.insert(name, leaf as u32).is_some() {
                return Err(build_duplicate_leaf_error(name));
            }
        }
        Ok(leaf_index)
    }

    /// Copies the named leaves and all their ancestors. Unary nodes are kept, so depths do not change.
    pub fn select_leaves<'a>(&self, leaf_names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let leaf_index = self.build_leaf_index()?;
        let mut is_selected = vec![false; self.node_count()];
        for name in leaf_names {
            let Some(&leaf) = leaf_index.get(name) else {
                return Err(Error::InvalidInput(format!(
                    "the tree has no leaf called {name:?}; give only names from tree.leaves"
                )));
            };
            is_selected[leaf as usize] = true;
        }
        for node in (1..self.node_count()).rev() {
            is_selected[self.parents[node] as usize] |= is_selected[node];
        }
        if !is_selected[0] {
            return Err(Error::InvalidInput("leaves is empty; give at least one leaf name".into()));
        }
        let preorder: Vec<u32> =
            (0..self.node_count() as u32).filter(|&node| is_selected[node as usize]).collect();
        let get_name = |node: usize| &self.names[node];
        Ok(Self::gather_nodes(&preorder, &self.parents, self.branch_lengths(), self.supports(), get_name))
    }
}

/// Builds the error for a tree in which two leaves have this `name`.
#[cold]
pub(crate) fn build_duplicate_leaf_error(name: &str) -> Error {
    Error::InvalidInput(format!("two leaves are called {name:?}; give each leaf a unique name"))
}
