//! Converts any tree to a synchronous one, in which every cell is the same number of divisions from the root.

use std::cmp::Reverse;
use std::ops::Range;

use super::NONE;
use super::cell_tree::CellTree;
use super::child_lists::ChildLists;
use super::editing::resolve_polytomies;
use crate::{Error, Result};

/// The maximum height of a synchronous tree.
pub const MAX_GENERATION_COUNT: u32 = 1000;

/// Computes the minimum number of generations that produces `cell_count` cells.
pub fn compute_min_generations(cell_count: usize) -> u32 {
    cell_count.next_power_of_two().ilog2()
}

/// Checks that `cell_count <= 2^generation_count`, and that `generation_count` is at most
/// [`MAX_GENERATION_COUNT`].
pub fn check_capacity(cell_count: usize, generation_count: u32) -> Result<()> {
    let min_count = compute_min_generations(cell_count);
    if (min_count..=MAX_GENERATION_COUNT).contains(&generation_count) {
        return Ok(());
    }
    Err(Error::InvalidInput(format!(
        "generations is {generation_count}, but {cell_count} cells require a value in \
         [{min_count}, {MAX_GENERATION_COUNT}]; correct generations"
    )))
}

/// Statistics of one node of the input tree.
#[derive(Clone, Copy, Default)]
struct CladeStatistics {
    cell_count: u32,
    /// The number of branches between the root and the node.
    depth: u32,
    /// The path length from the top of the stem to the node.
    root_distance: f64,
    /// The sum of the path lengths from the node to each of its cells.
    total_leaf_distance: f64,
    /// The minimum number of generations that preserves every clade under the node.
    min_generation_count: u32,
    /// The position of the node's first cell in [`LeafOrder::cells`].
    start: u32,
}

impl CladeStatistics {
    /// Estimates the fraction of the experiment's duration that follows the node's division.
    fn estimate_relative_age(&self) -> f64 {
        self.total_leaf_distance
            / (self.total_leaf_distance + self.root_distance * f64::from(self.cell_count))
    }
}

/// The cells of a tree from left to right, with the larger child of each node on the left.
struct LeafOrder {
    cells: Vec<u32>,
    /// For each position from 1, the MRCA of its cell and the previous one.
    mrcas: Vec<CladeStatistics>,
}

/// A subtree of the synchronous tree that is yet to be built.
struct PendingSubtree {
    /// The range of [`LeafOrder::cells`] that it contains.
    positions: Range<usize>,
    /// The number of generations between its root and its cells.
    height: u32,
    parent: u32,
}

/// Builds a tree in which every cell is `generation_count` branches of length 1 below the root, and every
/// internal node has one or two children.
///
/// Every clade of `tree` is preserved if the generations suffice. Otherwise, a child with too many cells
/// transfers its outermost subtrees to its sister. Branch lengths determine where unary nodes are inserted.
pub fn fit_to_generations(tree: &CellTree, generation_count: u32) -> Result<CellTree> {
    check_capacity(tree.cell_count, generation_count)?;
    let LeafOrder { cells, mrcas } = order_leaves(&resolve_polytomies(tree.clone()));
    let mut fitted = CellTree::new(tree.cell_count);
    let mut stack =
        vec![PendingSubtree { positions: 0..tree.cell_count, height: generation_count, parent: NONE }];
    while let Some(PendingSubtree { positions: Range { start, end }, height, parent }) = stack.pop() {
        let node = if height == 0 { cells[start] } else { fitted.add_parent([]) };
        if parent != NONE {
            fitted.parents[node as usize] = parent;
            fitted.branch_lengths[node as usize] = 1.0;
        }
        if height == 0 {
            continue;
        }
        let child_capacity = 1usize.checked_shl(height - 1).unwrap_or(usize::MAX).min(tree.cell_count);
        let feasible_splits =
            (start + 1).max(end.saturating_sub(child_capacity))..end.min(start + child_capacity + 1);
        let best_split =
            feasible_splits.min_by_key(|&split| (mrcas[split].depth, (2 * split).abs_diff(start + end)));
        let is_division_deferred = |mrca: &CladeStatistics| {
            end - start <= child_capacity
                && mrca.min_generation_count < height
                && mrca.estimate_relative_age() * f64::from(generation_count) < f64::from(height) - 0.5
        };
        let create_child = |positions| PendingSubtree { positions, height: height - 1, parent: node };
        match best_split.filter(|&split| !is_division_deferred(&mrcas[split])) {
            Some(split) => stack.extend([create_child(split..end), create_child(start..split)]),
            None => stack.push(create_child(start..end)),
        }
    }
    Ok(fitted)
}

fn order_leaves(tree: &CellTree) -> LeafOrder {
    let child_lists = ChildLists::from_parents(&tree.parents);
    let root = tree.find_root();
    let preorder = child_lists.compute_preorder(root);
    let get_length = |node: usize| tree.branch_lengths[node].max(0.0);

    let mut clades = vec![CladeStatistics::default(); tree.node_count()];
    for node in preorder.iter().rev().map(|&node| node as usize) {
        let mut clade = CladeStatistics { cell_count: (node < tree.cell_count).into(), ..Default::default() };
        let division_count = u32::from(child_lists.get(node).len() > 1);
        for &child in child_lists.get(node) {
            let CladeStatistics { cell_count, total_leaf_distance, min_generation_count, .. } =
                clades[child as usize];
            clade.cell_count += cell_count;
            clade.total_leaf_distance +=
                total_leaf_distance + f64::from(cell_count) * get_length(child as usize);
            clade.min_generation_count =
                clade.min_generation_count.max(min_generation_count + division_count);
        }
        clades[node] = clade;
    }

    clades[root as usize].root_distance = get_length(root as usize);
    let mut cells = vec![0; tree.cell_count];
    let mut mrcas = vec![CladeStatistics::default(); tree.cell_count];
    let mut children = Vec::new();
    for node in preorder {
        let clade = clades[node as usize];
        if (node as usize) < tree.cell_count {
            cells[clade.start as usize] = node;
        }
        children.clear();
        children.extend(child_lists.get(node as usize).iter().map(|&child| child as usize));
        children.sort_by_key(|&child| Reverse(clades[child].cell_count));
        let mut start = clade.start;
        for &child in &children {
            if start > clade.start {
                mrcas[start as usize] = clade;
            }
            clades[child].depth = clade.depth + 1;
            clades[child].root_distance = clade.root_distance + get_length(child);
            clades[child].start = start;
            start += clades[child].cell_count;
        }
    }
    LeafOrder { cells, mrcas }
}
