//! Hill climbing on synchronous trees that are too numerous to enumerate.
//!
//! The cells are assigned to the leaves of a complete binary tree, and a move exchanges two subtrees of equal
//! height. A subtree is identified by its height and its *position*: its index among the subtrees of that
//! height.

use std::cell::Cell;

use super::SCORE_TOLERANCE;
use crate::tree::{CellTree, ChildLists, NONE};
use crate::{ColonyProgress, Result};

/// Maximum number of generations of a [`LeafAssignment`] that is searched.
pub const MAX_EXCHANGE_GENERATIONS: u32 = 12;

/// Subtrees are exchanged only within aligned groups of this many, which share an ancestor 5 generations up.
pub const SWAP_NEIGHBORHOOD_SIZE: usize = 32;

/// Maximum score increase of a plateau move. It is far below [`SCORE_TOLERANCE`] so that moves cannot cycle.
const PLATEAU_TOLERANCE: f64 = 1e-3 * SCORE_TOLERANCE;

/// A score to minimize, which is updated incrementally as subtrees are exchanged.
pub trait ExchangeObjective {
    /// Prepares to evaluate exchanges of the subtrees of `height`. Heights are visited in order from 0.
    fn prepare_height(&mut self, assignment: &LeafAssignment, height: u32);

    /// Evaluates the exchange of the subtrees at `positions`, and commits it if `is_acceptable` holds for
    /// the change in score. Returns whether it was committed; the caller then updates `assignment`.
    fn try_exchange(
        &mut self,
        assignment: &LeafAssignment,
        height: u32,
        positions: [usize; 2],
        is_acceptable: impl Fn(f64) -> bool,
    ) -> bool;
}

/// An assignment of cells to the leaves of a complete binary tree.
#[derive(Debug, Clone)]
pub struct LeafAssignment {
    /// The cell index at each leaf, or [`NONE`] at an empty leaf. The length is a power of two.
    pub leaf_cells: Vec<u32>,
}

impl LeafAssignment {
    /// Embeds a synchronous `tree` of `generation_count` generations in the complete tree.
    pub fn from_tree(tree: &CellTree, generation_count: u32) -> Self {
        let child_lists = ChildLists::from_parents(&tree.parents);
        let get_padded_children = |node: u32| {
            let children = if node == NONE { &[] } else { child_lists.get(node as usize) };
            [0, 1].map(|index| children.get(index).copied().unwrap_or(NONE))
        };
        let mut level = vec![tree.find_root()];
        for _ in 0..generation_count {
            level = level.into_iter().flat_map(get_padded_children).collect();
        }
        Self { leaf_cells: level }
    }

    /// Converts to a synchronous tree with unit branch lengths, omitting the subtrees that have no cells.
    pub fn to_cell_tree(&self) -> CellTree {
        let mut tree = CellTree::new(self.iter_cells(self.generation_count(), 0).count());
        let mut level = self.leaf_cells.clone();
        while level.len() > 1 {
            let add_parent = |sisters: &[u32]| match sisters {
                [NONE, NONE] => NONE,
                _ => tree.add_parent(sisters.iter().filter(|&&node| node != NONE).map(|&node| (node, 1.0))),
            };
            level = level.chunks(2).map(add_parent).collect();
        }
        tree
    }

    /// Height of the complete tree.
    pub fn generation_count(&self) -> u32 {
        self.leaf_cells.len().ilog2()
    }

    /// Counts the subtrees of `height`, including the empty ones.
    pub fn count_subtrees(&self, height: u32) -> usize {
        self.leaf_cells.len() >> height
    }

    /// Iterates over the cell indices of one subtree.
    pub fn iter_cells(&self, height: u32, position: usize) -> impl Iterator<Item = usize> + Clone {
        let leaves = &self.leaf_cells[position << height..(position + 1) << height];
        leaves.iter().filter(|&&cell| cell != NONE).map(|&cell| cell as usize)
    }

    /// Exchanges the subtrees of `height` at two positions.
    pub fn exchange_subtrees(&mut self, height: u32, [first, second]: [usize; 2]) {
        for offset in 0..1 << height {
            self.leaf_cells.swap((first << height) + offset, (second << height) + offset);
        }
    }

    /// Minimizes `objective` by hill climbing.
    ///
    /// Returns a local optimum, followed by the equally scoring tree after each of `plateau_round_count`
    /// rounds of plateau moves. A round that improves the score restarts this list.
    pub fn minimize_objective(
        mut self,
        objective: &mut impl ExchangeObjective,
        plateau_round_count: usize,
        progress: &ColonyProgress,
    ) -> Result<Vec<CellTree>> {
        let mut optimal_trees = Vec::new();
        while optimal_trees.len() <= plateau_round_count {
            if self.run_exchange_round(objective, !optimal_trees.is_empty(), progress)? {
                optimal_trees.clear();
            } else {
                optimal_trees.push(self.to_cell_tree());
            }
        }
        Ok(optimal_trees)
    }

    /// Tries every exchange once, and returns whether the score decreased.
    fn run_exchange_round(
        &mut self,
        objective: &mut impl ExchangeObjective,
        allows_plateau_moves: bool,
        progress: &ColonyProgress,
    ) -> Result<bool> {
        let has_improved = Cell::new(false);
        let is_acceptable = |score_change: f64| {
            let is_improvement = score_change < -SCORE_TOLERANCE;
            has_improved.set(has_improved.get() || is_improvement);
            is_improvement || (allows_plateau_moves && score_change < PLATEAU_TOLERANCE)
        };
        for height in 0..self.generation_count().saturating_sub(1) {
            objective.prepare_height(self, height);
            let subtree_count = self.count_subtrees(height);
            for first in 0..subtree_count {
                progress.check_cancelled()?;
                let neighborhood_end = subtree_count.min((first | (SWAP_NEIGHBORHOOD_SIZE - 1)) + 1);
                // Exchanging two sisters would not change the topology.
                for second in (first | 1) + 1..neighborhood_end {
                    let has_cells = self
                        .iter_cells(height, first)
                        .chain(self.iter_cells(height, second))
                        .next()
                        .is_some();
                    if has_cells && objective.try_exchange(self, height, [first, second], is_acceptable) {
                        self.exchange_subtrees(height, [first, second]);
                    }
                }
            }
        }
        Ok(has_improved.get())
    }
}
