//! Distance-based starting trees, with approximate node heights.

use crate::distance::DistanceMetric;
use crate::joining::{JoiningMethod, JoiningSettings};
use crate::recording::Colony;
use crate::tree::{BinaryTree, CellTree, ChildLists};
use crate::tree_prior::compute_origin_height;
use crate::{ColonyProgress, Result};

/// Builds the binary tree of `method` on the colony's time grid.
pub(super) fn build_distance_tree(
    method: JoiningMethod,
    colony: &Colony,
    progress: &ColonyProgress,
) -> Result<BinaryTree> {
    if colony.cell_count() == 1 {
        return Ok(BinaryTree::new(1));
    }
    let settings = JoiningSettings {
        method,
        metric: DistanceMetric::from_name(None, &colony.readout)?,
        is_binary: true,
    };
    Ok(assign_heights(
        &settings.build_tree(colony, colony.generation_count, progress)?,
        colony.generation_count,
    ))
}

/// The height of a clade of `clade_size` cells in a timed tree of `cell_count` cells, under exponential growth.
pub(super) fn estimate_clade_height(clade_size: u32, cell_count: usize, origin_height: u8) -> u8 {
    (f64::from(origin_height) * libm::log(clade_size.into()) / libm::log(2.0 * cell_count as f64)).ceil()
        as u8
}

/// Puts the topology of `source` on the time grid. A synchronous tree has one branch per generation.
pub(super) fn assign_heights(source: &CellTree, generation_count: Option<u32>) -> BinaryTree {
    /// The counterpart of a node of `source`.
    #[derive(Clone, Copy)]
    struct Subtree {
        node: u32,
        cell_count: u32,
        /// The number of branches of `source` down to the cells.
        depth: u8,
    }
    let mut tree = BinaryTree::new(source.cell_count);
    let children = ChildLists::from_parents(&source.parents);
    let mut subtrees: Vec<_> =
        (0..source.node_count() as u32).map(|node| Subtree { node, cell_count: 1, depth: 0 }).collect();
    for node in children.compute_preorder(source.find_root()).into_iter().rev().map(|node| node as usize) {
        let join_subtrees = |left: Subtree, right: Subtree| {
            let cell_count = left.cell_count + right.cell_count;
            let height = if generation_count.is_some() {
                left.depth + 1
            } else {
                estimate_clade_height(
                    cell_count,
                    source.cell_count,
                    compute_origin_height(source.cell_count, None),
                )
            };
            Subtree { node: tree.add_parent([left.node, right.node], height), cell_count, depth: left.depth }
        };
        if let Some(subtree) =
            children.get(node).iter().map(|&child| subtrees[child as usize]).reduce(join_subtrees)
        {
            subtrees[node] = Subtree { depth: subtree.depth.saturating_add(1), ..subtree };
        }
    }
    tree
}
