//! The trees of a few colonies as one directed acyclic graph, in which identical subtrees are stored once.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::tree::{NONE, Tree};
use crate::{Error, ProgressMonitor, Result};

/// The branch above a founder, each row of whose matrix is the distribution of the founder's state.
pub(super) const FOUNDER_BRANCH: BranchKey =
    BranchKey { length_bits: f64::INFINITY.to_bits(), ends_in_division: false };

/// What the transition matrix of a branch depends on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct BranchKey {
    length_bits: u64,
    /// Whether the node below the branch has several children.
    pub ends_in_division: bool,
}

impl BranchKey {
    /// The length of the branch, which is infinite above a founder.
    pub fn length(self) -> f64 {
        f64::from_bits(self.length_bits)
    }
}

/// A weighted sample of the trees of one colony.
#[derive(Debug, Clone, Copy)]
pub struct CandidateTrees<'a> {
    /// The best tree. The order of its leaves is the order of the colony's cells.
    pub point_estimate: &'a Tree,
    /// The sampled trees, whose leaves must be leaves of `point_estimate`.
    pub trees: &'a [Arc<Tree>],
    /// The probability of each of `trees`.
    pub weights: &'a [f64],
    /// Whether each tree is one draw with an importance weight. Otherwise a weight is a fraction of the draws.
    pub is_reweighted: bool,
}

/// How the branch lengths of the model derive from those of a tree.
#[derive(Debug, Clone, Copy)]
pub enum BranchLengthRule {
    /// Every branch has this length, and the lengths of the tree are ignored.
    Constant(f64),
    /// The lengths of the tree are multiplied by this factor. That of the root is its distance from the
    /// founder. A missing length is 0 for the root, and otherwise 1.
    Scaled(f64),
}

impl BranchLengthRule {
    fn compute_length(self, tree: &Tree, node: usize) -> f64 {
        let default_length = f64::from(node > 0);
        match self {
            Self::Constant(length) => length * default_length,
            Self::Scaled(factor) if tree.branch_lengths()[node].is_nan() => factor * default_length,
            Self::Scaled(factor) => factor * tree.branch_lengths()[node],
        }
    }
}

/// Distinct values, indexed in order of first appearance.
#[derive(Debug, Default)]
pub(super) struct Interner<T> {
    pub values: Vec<T>,
    indices: FxHashMap<T, u32>,
}

impl<T: Copy + Eq + Hash> Interner<T> {
    /// Returns the index of `value`, and adds it if it is new.
    pub fn intern(&mut self, value: T) -> u32 {
        *self.indices.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

/// A subtree together with the branch above it.
#[derive(Debug, Clone)]
pub(super) struct SubtreeNode {
    /// Index of the branch in [`ColonyBlock::branches`].
    pub branch_index: u32,
    /// Index of the cell within the block, or [`NONE`] for an internal node.
    pub cell_index: u32,
    child_range: Range<u32>,
}

/// The founder of a tree, and the probability of that tree.
#[derive(Debug, Clone, Copy)]
pub(super) struct WeightedRoot {
    pub node_index: u32,
    pub weight: f64,
    /// The fraction of the draws that gave this tree.
    pub draw_fraction: f64,
    /// Whether the founder is an additional node above the root of the tree.
    pub has_stem: bool,
}

/// The graph of consecutive colonies, which is the unit of parallel work.
///
/// Children precede their parents. If a colony has one tree, it is stored whole, in reverse preorder.
#[derive(Debug, Default)]
pub(super) struct ColonyBlock {
    pub cell_count: usize,
    pub nodes: Vec<SubtreeNode>,
    child_indices: Vec<u32>,
    /// The distinct branches.
    pub branches: Vec<BranchKey>,
    pub roots: Vec<WeightedRoot>,
    /// The range of `roots` of each colony.
    pub colony_root_ranges: Vec<Range<usize>>,
    /// Whether some colony has more than one tree, so that a node may have several parents.
    pub has_shared_subtrees: bool,
}

impl ColonyBlock {
    pub fn new(
        colonies: &[CandidateTrees],
        length_rule: BranchLengthRule,
        monitor: &ProgressMonitor,
    ) -> Result<Self> {
        let mut builder = BlockBuilder {
            block: Self::default(),
            length_rule,
            branch_interner: Interner::default(),
            interned_nodes: FxHashMap::default(),
            stack: Vec::new(),
        };
        for colony in colonies {
            builder.add_colony(colony, monitor)?;
        }
        Ok(Self { branches: builder.branch_interner.values, ..builder.block })
    }

    #[inline(always)]
    pub fn children(&self, node: &SubtreeNode) -> &[u32] {
        &self.child_indices[node.child_range.start as usize..node.child_range.end as usize]
    }
}

/// A subtree that is in the block, and whose parent is not yet.
struct PendingSubtree {
    /// Index of the parent in the tree.
    tree_parent: u32,
    /// Index of the subtree's node in the block.
    node_index: u32,
}

struct BlockBuilder {
    block: ColonyBlock,
    length_rule: BranchLengthRule,
    branch_interner: Interner<BranchKey>,
    /// The nodes of the current colony, keyed by branch index, cell index and up to two sorted children.
    interned_nodes: FxHashMap<[u32; 4], u32>,
    stack: Vec<PendingSubtree>,
}

impl BlockBuilder {
    fn add_colony(&mut self, colony: &CandidateTrees, monitor: &ProgressMonitor) -> Result<()> {
        let cell_indices: FxHashMap<&str, u32> =
            colony.point_estimate.leaf_names().zip(self.block.cell_count as u32..).collect();
        self.block.cell_count += colony.point_estimate.leaves().count();
        let is_shareable = colony.trees.len() > 1;
        self.block.has_shared_subtrees |= is_shareable;
        self.interned_nodes.clear();
        let root_offset = self.block.roots.len();
        for (tree, &weight) in colony.trees.iter().zip(colony.weights) {
            monitor.check_cancelled()?;
            let has_stem = self.length_rule.compute_length(tree, 0) > 0.0;
            let node_index = self.add_tree(tree, &cell_indices, has_stem, is_shareable)?;
            let draw_fraction = if colony.is_reweighted { 1.0 / colony.trees.len() as f64 } else { weight };
            self.block.roots.push(WeightedRoot { node_index, weight, draw_fraction, has_stem });
        }
        self.block.colony_root_ranges.push(root_offset..self.block.roots.len());
        Ok(())
    }

    /// Adds the nodes of `tree` in reverse preorder, and returns the block index of its founder.
    fn add_tree(
        &mut self,
        tree: &Tree,
        cell_indices: &FxHashMap<&str, u32>,
        has_stem: bool,
        is_shareable: bool,
    ) -> Result<u32> {
        let mut node_index = NONE;
        for node in (0..tree.node_count()).rev() {
            let child_count =
                self.stack.iter().rev().take_while(|child| child.tree_parent == node as u32).count();
            let mut cell_index = NONE;
            if child_count == 0 {
                cell_index = *cell_indices.get(&tree.names()[node]).ok_or_else(|| {
                    Error::InvalidInput(
                        "each leaf of a sampled tree must be a leaf of its point estimate".into(),
                    )
                })?;
            }
            let length_bits = self.length_rule.compute_length(tree, node).to_bits();
            let branch = BranchKey { length_bits, ends_in_division: child_count > 1 };
            let branch = if node == 0 && !has_stem { FOUNDER_BRANCH } else { branch };
            node_index = self.add_node(child_count, branch, cell_index, is_shareable);
            self.stack.push(PendingSubtree { tree_parent: tree.parents()[node], node_index });
        }
        if has_stem {
            node_index = self.add_node(1, FOUNDER_BRANCH, NONE, is_shareable);
        }
        self.stack.clear();
        Ok(node_index)
    }

    /// Adds a node with its children from the stack. Returns its block index, or that of an equal node.
    fn add_node(
        &mut self,
        child_count: usize,
        branch: BranchKey,
        cell_index: u32,
        is_shareable: bool,
    ) -> u32 {
        let branch_index = self.branch_interner.intern(branch);
        let block = &mut self.block;
        let child_offset = block.child_indices.len();
        let children = self.stack.drain(self.stack.len() - child_count..);
        block.child_indices.extend(children.map(|child| child.node_index));
        let new_index = block.nodes.len() as u32;
        if is_shareable && child_count <= 2 {
            let get_child = |index| block.child_indices.get(child_offset + index).copied().unwrap_or(NONE);
            let [left, right]: [u32; 2] = std::array::from_fn(get_child);
            let key = [branch_index, cell_index, left.min(right), left.max(right)];
            let interned_index = *self.interned_nodes.entry(key).or_insert(new_index);
            if interned_index != new_index {
                block.child_indices.truncate(child_offset);
                return interned_index;
            }
        }
        let child_range = child_offset as u32..block.child_indices.len() as u32;
        block.nodes.push(SubtreeNode { branch_index, cell_index, child_range });
        new_index
    }
}
