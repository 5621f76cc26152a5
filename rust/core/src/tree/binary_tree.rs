//! The mutable rooted binary tree that tree searches and MCMC moves rearrange.

use serde::{Deserialize, Serialize};

use super::NONE;
use super::cell_tree::CellTree;
use super::estimate::round_for_output;

/// A rooted binary tree with integer node heights. Nodes `0..cell_count` are the cells.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BinaryTree {
    /// The parent of each node; [`NONE`] at the root.
    pub parents: Vec<u32>,
    /// The children of each node; both are [`NONE`] at a leaf.
    pub children: Vec<[u32; 2]>,
    /// The height of each node, in steps of the time grid before the end of the experiment. All 0 in an
    /// untimed tree.
    pub heights: Vec<u8>,
    /// The root node.
    pub root: u32,
}

impl BinaryTree {
    /// Creates `cell_count` unconnected leaves, with capacity for their ancestors.
    pub fn new(cell_count: usize) -> Self {
        fn allocate_nodes<T: Clone>(leaf_value: T, cell_count: usize) -> Vec<T> {
            let mut values = Vec::with_capacity(2 * cell_count);
            values.resize(cell_count, leaf_value);
            values
        }
        Self {
            parents: allocate_nodes(NONE, cell_count),
            children: allocate_nodes([NONE; 2], cell_count),
            heights: allocate_nodes(0, cell_count),
            root: 0,
        }
    }

    /// Creates an untimed tree with the node indices of `tree`, which must be binary.
    pub fn from_cell_tree(tree: &CellTree) -> Self {
        let mut children = vec![[NONE; 2]; tree.node_count()];
        for (&parent, node) in tree.parents.iter().zip(0..) {
            if let Some(sisters) = children.get_mut(parent as usize) {
                sisters[usize::from(sisters[0] != NONE)] = node;
            }
        }
        Self {
            parents: tree.parents.clone(),
            children,
            heights: vec![0; tree.node_count()],
            root: tree.find_root(),
        }
    }

    /// Adds and returns the parent of two parentless nodes, which becomes the root.
    pub fn add_parent(&mut self, children: [u32; 2], height: u8) -> u32 {
        self.root = self.node_count() as u32;
        for child in children {
            self.parents[child as usize] = self.root;
        }
        self.parents.push(NONE);
        self.children.push(children);
        self.heights.push(height);
        self.root
    }

    /// Number of nodes, including the leaves.
    #[inline]
    pub fn node_count(&self) -> usize {
        self.parents.len()
    }

    /// Number of leaves, once all of them are connected.
    #[inline]
    pub fn cell_count(&self) -> usize {
        self.node_count().div_ceil(2)
    }

    /// Whether `node` has no children.
    #[inline]
    pub fn is_leaf(&self, node: u32) -> bool {
        self.children[node as usize][0] == NONE
    }

    /// The heights of the parent of `node` and of `node`. The root's branch starts at `origin_height`.
    #[inline]
    pub fn get_branch_heights(&self, node: u32, origin_height: u8) -> (u8, u8) {
        let parent_height = self.heights.get(self.parents[node as usize] as usize);
        (parent_height.copied().unwrap_or(origin_height), self.heights[node as usize])
    }

    /// The other child of the parent of `node`, which must not be the root.
    #[inline]
    pub fn get_sister(&self, node: u32) -> u32 {
        let [left, right] = self.children[self.parents[node as usize] as usize];
        left ^ right ^ node
    }

    /// An iterator over `node` and then its ancestors.
    #[inline]
    pub fn iter_path_to_root(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |&node| {
            Some(self.parents[node as usize]).filter(|&parent| parent != NONE)
        })
    }

    /// Lists the nodes in depth-first preorder, so that each subtree is contiguous.
    pub fn compute_preorder(&self) -> Vec<u32> {
        self.collect_preorder(self.root, Vec::with_capacity(self.node_count()))
    }

    /// The same for the subtree of `root`.
    pub fn compute_subtree_preorder(&self, root: u32) -> Vec<u32> {
        self.collect_preorder(root, Vec::new())
    }

    fn collect_preorder(&self, root: u32, mut preorder: Vec<u32>) -> Vec<u32> {
        let mut stack = vec![root];
        while let Some(node) = stack.pop() {
            preorder.push(node);
            if !self.is_leaf(node) {
                stack.extend(self.children[node as usize]);
            }
        }
        preorder
    }

    /// Attaches `replacement` to the parent of `node` instead of `node`, or makes it the root.
    #[inline]
    pub fn replace_node(&mut self, node: u32, replacement: u32) {
        let parent = self.parents[node as usize];
        self.parents[replacement as usize] = parent;
        match self.children.get_mut(parent as usize) {
            Some(children) => children[usize::from(children[1] == node)] = replacement,
            None => self.root = replacement,
        }
    }

    /// Detaches the subtree of `node` together with its parent, which [`Self::regraft_subtree`] reuses.
    #[inline]
    pub fn prune_subtree(&mut self, node: u32) {
        self.replace_node(self.parents[node as usize], self.get_sister(node));
    }

    /// Reattaches the pruned `node` to the branch above `sister`, with their parent at `height`.
    #[inline]
    pub fn regraft_subtree(&mut self, node: u32, sister: u32, height: u8) {
        let parent = self.parents[node as usize];
        self.replace_node(sister, parent);
        self.parents[sister as usize] = parent;
        self.children[parent as usize] = [node, sister];
        self.heights[parent as usize] = height;
    }

    /// Exchanges two disjoint subtrees that have different parents.
    #[inline]
    pub fn swap_subtrees(&mut self, first: u32, second: u32) {
        let second_parent = self.parents[second as usize];
        self.replace_node(first, second);
        self.parents[first as usize] = second_parent;
        let children = &mut self.children[second_parent as usize];
        children[usize::from(children[1] == second)] = first;
    }

    /// Converts the topology alone, with no branch lengths or supports.
    pub fn to_cell_tree(&self) -> CellTree {
        CellTree {
            cell_count: self.cell_count(),
            parents: self.parents.clone(),
            branch_lengths: vec![f64::NAN; self.node_count()],
            supports: vec![f64::NAN; self.node_count()],
        }
    }

    /// Converts to a tree whose branch lengths are fractions of `origin_height`. The root's length is the
    /// stem.
    pub fn to_timed_tree(&self, origin_height: u8) -> CellTree {
        let mut tree = self.to_cell_tree();
        for (branch_length, node) in tree.branch_lengths.iter_mut().zip(0..) {
            let (parent_height, height) = self.get_branch_heights(node, origin_height);
            *branch_length = f64::from(parent_height - height) / f64::from(origin_height);
        }
        tree
    }

    /// Converts to a tree with one branch per generation, by inserting unary nodes.
    ///
    /// `get_support(node, height)` is the support for an ancestor at `height` with exactly the cells of
    /// `node`.
    pub fn to_synchronous_tree(
        &self,
        generation_count: u8,
        get_support: impl Fn(u32, u8) -> f64,
    ) -> CellTree {
        let mut tree = CellTree::new(self.cell_count());
        // For each node of `self`, the highest node of `tree` so far that has the same cells.
        let mut highest_copies: Vec<u32> = (0..self.node_count() as u32).collect();
        for node in self.compute_preorder().into_iter().rev() {
            let (parent_height, node_height) = self.get_branch_heights(node, generation_count + 1);
            for height in node_height.max(1)..parent_height {
                let ancestor = if height == node_height {
                    tree.add_parent(
                        self.children[node as usize].map(|child| (highest_copies[child as usize], 1.0)),
                    )
                } else {
                    tree.add_parent([(highest_copies[node as usize], 1.0)])
                };
                highest_copies[node as usize] = ancestor;
                if height < generation_count {
                    tree.supports[ancestor as usize] = round_for_output(get_support(node, height));
                }
            }
        }
        tree
    }
}
