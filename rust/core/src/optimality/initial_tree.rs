//! The tree from which an SPR search starts, in O(n log n) time.
//!
//! A small set of cells is joined by neighbor joining. A larger one is divided by the clades of a sample's
//! tree, each cell following its nearest sampled cell, and each part is solved in the same way.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::joining::build_neighbor_joining_tree;
use crate::parsimony::find_nearest_references;
use crate::recording::{Colony, UNEDITED};
use crate::tree::{BinaryTree, CellTree, NONE};
use crate::tree_search::StateMatrix;
use crate::{ColonyProgress, Result};

/// Up to this many cells are joined without dividing them.
const MAX_JOINED_CELLS: usize = 2048;
const SAMPLE_SIZE: usize = 512;
/// A part is a maximal clade of at most this many sampled cells. The nearest of them then shares several more
/// divisions with a cell than the part requires.
const MAX_SAMPLED_CELLS_PER_PART: usize = 64;
/// A division fails if one part has more than this fraction of the cells. That bounds the recursion depth.
const MAX_PART_FRACTION: f64 = 0.75;
/// The cells between checks for cancellation.
const CELLS_PER_TASK: usize = 4096;
/// In a tree in postfix notation, the parent of the two preceding subtrees. Any other entry is a cell.
const JOIN: u32 = NONE;

/// Builds a binary tree of the cells of `colony`, whose order must be random.
pub(super) fn build_initial_tree(colony: &Colony, progress: &ColonyProgress) -> Result<CellTree> {
    if colony.cell_count() <= MAX_JOINED_CELLS {
        return build_neighbor_joining_tree(colony, progress);
    }
    let builder = InitialTreeBuilder { colony, matrix: StateMatrix::from_colony(colony), progress };
    let mut tree = CellTree::new(colony.cell_count());
    let mut subtrees = Vec::new();
    for entry in builder.build_postfix_tree(&Vec::from_iter(0..colony.cell_count()))? {
        let node = match entry {
            JOIN => tree.add_parent(subtrees.drain(subtrees.len() - 2..).map(|child| (child, f64::NAN))),
            cell => cell,
        };
        subtrees.push(node);
    }
    Ok(tree)
}

struct InitialTreeBuilder<'a> {
    colony: &'a Colony,
    matrix: StateMatrix<'a>,
    progress: &'a ColonyProgress<'a>,
}

impl InitialTreeBuilder<'_> {
    /// Builds the tree of `cells`, which are in ascending order, in postfix notation.
    fn build_postfix_tree(&self, cells: &[usize]) -> Result<Vec<u32>> {
        if let [cell] = cells {
            return Ok(vec![*cell as u32]);
        }
        if cells.len() <= MAX_JOINED_CELLS {
            let tree = self.join_cells(cells)?;
            let postorder = tree.compute_preorder().into_iter().rev();
            return Ok(postorder
                .map(|node| cells.get(node as usize).map_or(JOIN, |&cell| cell as u32))
                .collect());
        }
        let mut division = self.divide_by_sample(cells)?;
        if division.parts.iter().any(|part| part.len() as f64 > MAX_PART_FRACTION * cells.len() as f64) {
            division = self.divide_by_frequent_edits(cells);
        }
        let subtrees: Vec<Vec<u32>> =
            division.parts.par_iter().map(|part| self.build_postfix_tree(part)).collect::<Result<_>>()?;
        let get_entries = |&entry: &u32| subtrees.get(entry as usize).map_or(&[JOIN][..], Vec::as_slice);
        Ok(division.postfix_tree.iter().flat_map(get_entries).copied().collect())
    }

    fn join_cells(&self, cells: &[usize]) -> Result<BinaryTree> {
        let tree = build_neighbor_joining_tree(&self.colony.select_cells(cells), self.progress)?;
        Ok(BinaryTree::from_cell_tree(&tree))
    }

    fn divide_by_sample(&self, cells: &[usize]) -> Result<Division> {
        let (sample, other_cells) = cells.split_at(SAMPLE_SIZE);
        let (postfix_tree, part_indices) = cut_into_clades(&self.join_cells(sample)?);
        let find_references = |cells: &[usize]| {
            self.progress.check_cancelled()?;
            find_nearest_references(&self.matrix, cells, sample)
        };
        let references: Vec<Vec<usize>> =
            other_cells.par_chunks(CELLS_PER_TASK).map(find_references).collect::<Result<_>>()?;
        let mut parts = vec![Vec::new(); postfix_tree.len().div_ceil(2)];
        for (&cell, reference) in cells.iter().zip((0..SAMPLE_SIZE).chain(references.into_iter().flatten())) {
            parts[part_indices[reference] as usize].push(cell);
        }
        Ok(Division { parts, postfix_tree })
    }

    /// Halves `cells` so that those with the same most frequent edit stay together. This suits cells that share
    /// so few edits that a sample does not represent them.
    fn divide_by_frequent_edits(&self, cells: &[usize]) -> Division {
        let iter_edits = |cell: usize| {
            self.matrix.get_row(cell).iter().enumerate().filter(|(_, state)| **state > UNEDITED)
        };
        let mut cell_counts = FxHashMap::<_, usize>::default();
        for edit in cells.iter().flat_map(|&cell| iter_edits(cell)) {
            *cell_counts.entry(edit).or_default() += 1;
        }
        let half_count = cells.len() / 2;
        let mut sorted_cells = cells.to_vec();
        sorted_cells.sort_by_cached_key(|&cell| {
            let edits = iter_edits(cell).map(|edit| (cell_counts[&edit], edit));
            edits.filter(|&(cell_count, _)| cell_count <= half_count).max()
        });
        let mut parts = vec![sorted_cells.split_off(half_count), sorted_cells];
        parts.iter_mut().for_each(|part| part.sort_unstable());
        Division { parts, postfix_tree: vec![0, 1, JOIN] }
    }
}

/// A partition of some cells, and a tree of the parts.
struct Division {
    /// The cells of each part, in ascending order.
    parts: Vec<Vec<usize>>,
    /// Its leaves are indices of `parts`.
    postfix_tree: Vec<u32>,
}

/// Cuts `tree` into maximal clades of at most [`MAX_SAMPLED_CELLS_PER_PART`] leaves. Returns the tree of those
/// parts in postfix notation, and the part of each node.
fn cut_into_clades(tree: &BinaryTree) -> (Vec<u32>, Vec<u32>) {
    let preorder = tree.compute_preorder();
    let mut leaf_counts = vec![1; tree.node_count()];
    for &node in preorder.iter().rev().filter(|&&node| !tree.is_leaf(node)) {
        leaf_counts[node as usize] =
            tree.children[node as usize].iter().map(|&child| leaf_counts[child as usize]).sum();
    }
    let mut part_indices = vec![NONE; tree.node_count()];
    let mut postfix_tree = Vec::new();
    let mut part_count = 0;
    for node in preorder.into_iter().map(|node| node as usize) {
        let parent_part = part_indices.get(tree.parents[node] as usize).copied().unwrap_or(NONE);
        if leaf_counts[node] > MAX_SAMPLED_CELLS_PER_PART {
            postfix_tree.push(JOIN);
        } else if parent_part == NONE {
            part_indices[node] = part_count;
            postfix_tree.push(part_count);
            part_count += 1;
        } else {
            part_indices[node] = parent_part;
        }
    }
    postfix_tree.reverse();
    (postfix_tree, part_indices)
}
